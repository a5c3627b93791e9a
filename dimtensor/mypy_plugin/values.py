"""What the analysis knows of each expression, as far as it concerns dimtensor's types."""

from __future__ import annotations

import ast
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from mypy.nodes import Context

from dimtensor.analysis.declared import hints, solving
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.findings import Report
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.state import values
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import ITEMS, Many, Value, is_stretch, leaves
from dimtensor.shapes.algebra import Poly, symbols
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_DEPTH = 3
"""How many containers deep a value is looked into."""


@dataclass(frozen=True)
class Tensor:
    dims: tuple[Extent | Run, ...]
    kind: Kind | None
    """None if its dtype came from untyped code."""


@dataclass(frozen=True)
class Size:
    dim: Extent


@dataclass(frozen=True)
class Items:
    """A tuple or a list, or the values of a dict."""

    items: tuple[Options, ...]
    is_counted: bool
    """Whether there are just so many."""
    is_tuple: bool


@dataclass(frozen=True)
class Layer:
    """An instance of a generic class, with the dims of each type parameter that has some."""

    dims: tuple[tuple[str, tuple[Extent | Run, ...]], ...]
    fields: Items | None


@dataclass(frozen=True)
class Function:
    parameters: tuple[tuple[str, Options], ...]
    """By name, or for a `Callable` by place."""
    result: Options


Known: TypeAlias = Tensor | Size | Items | Layer | Function | None
"""None stands for anything else."""
Options: TypeAlias = tuple[Known, ...]
"""What a value is on each path."""


def describe(m: Machine, node: Any, value: Value) -> Options:
    """What `Project.check` keeps of an expression."""
    return _options(m, value, MAX_DEPTH)


def _options(m: Machine, value: Value, depth: int) -> Options:
    return tuple(known for leaf in leaves(m.narrow(value)) for known in _known(m, leaf, depth))


def _known(m: Machine, value: Value, depth: int) -> Options:
    cls = type(value)
    if cls is values.Array and value.library == "dimtensor":
        kind = None if value.untyped and value.kind is Kind.ANY else value.kind
        return (Tensor(_dims(m, value.dims), kind),)
    if cls is int or isinstance(value, Poly):
        return (Size(_static(m.resolve(value))),)
    if cls is Many:
        return _options(m, value.item, depth)
    function = value.function if cls is values.Partial else value
    if type(function) is values.Function and depth == MAX_DEPTH and "reveal_type" in _text(m):
        signature = signature_of(m, function)
        parameters = tuple((one.name, _declared(one.hint)) for one in signature.named)
        return (Function(parameters, _declared(signature.result)),)
    if cls is hints.Signed:
        solved = {
            key: hints.DimHint(_dims(m, dims if key.is_variadic else (dims,)))
            for key, dims in value.solution.items()
            if isinstance(key, hints.Variable)
        }
        hint = hints.replaced(value.hint, solved)
        places = tuple((str(i), _declared(one)) for i, one in enumerate(hint.parameters or ()))
        return (Function(places, _declared(hint.result)),)
    if not depth:
        return (None,)
    if isinstance(value, tuple):
        return (_items(m, value, depth, is_tuple=True),)
    if cls is values.List or cls is values.Dict:
        return tuple(
            _items(m, map(_entry, items) if cls is values.Dict else items, depth, is_tuple=False)
            for items in leaves(m.narrow(value.slots[ITEMS]))
        )
    return (_layer(m, value, depth) if cls is values.Instance else None,)


def _text(m: Machine) -> str:
    source = m.frame.scope.module.source
    return source.text if source else ""


def _entry(pair: Value) -> Value:
    pair = pair.item if type(pair) is Many else pair
    return Many(pair[1] if type(pair) is tuple else pair)


def _items(m: Machine, items: Iterable[Value], depth: int, is_tuple: bool) -> Items:
    items = tuple(items)
    is_counted = not any(map(is_stretch, items))
    return Items(tuple(_options(m, item, depth - 1) for item in items), is_counted, is_tuple)


def _layer(m: Machine, instance: values.Instance, depth: int) -> Layer:
    own = solving.arguments_of(m, instance, instance.cls) if instance.cls.parameters else {}
    dims = tuple(
        (p.name, _dims(m, own[p] if p.is_variadic else (own[p],)))
        for p in instance.cls.parameters
        if p in own
    )
    fields = [instance.slots.get(name) for name in instance.slots.get("<tuple>", ())]
    return Layer(dims, _items(m, fields, depth, is_tuple=True) if fields else None)


def _dims(m: Machine, dims: Iterable[Any]) -> tuple[Extent | Run, ...]:
    return tuple(map(_static, m.resolve_all(dims)))


def _static(dim: Any) -> Any:
    """A dim as a type can have it. One that rests on a size without a name in a type is Dyn."""
    if type(dim) is Run:
        return dim if dim.name and origin_of(dim).standing >= Standing.NAMED else Run()
    if isinstance(dim, Poly):
        is_named = all(origin_of(part).standing >= Standing.NAMED for part in symbols(dim))
        return dim if is_named else UNKNOWN
    return dim if isinstance(dim, int) else UNKNOWN


def _declared(hint: Any) -> Options:
    """What an annotation says, in its own variables."""
    match hint:
        case hints.TensorHint(library="dimtensor"):
            return (Tensor((Run(),) if hint.dims is None else hint.dims, hint.kind),)
        case hints.SizeHint():
            return (Size(hint.dim),)
        case hints.UnionHint():
            return tuple(known for option in hint.options for known in _declared(option))
        case hints.TupleHint():
            is_counted = not any(map(is_stretch, hint.items))
            return (Items(tuple(map(_declared, hint.items)), is_counted, is_tuple=True),)
        case hints.ItemsHint() | hints.MappingHint():
            return (Items((_declared(hint.item),), is_counted=False, is_tuple=False),)
        case Many():
            return _declared(hint.item)
        case hints.ClassHint():
            pairs = zip(hint.cls.parameters, hint.arguments, strict=False)
            return (Layer(tuple((p.name, hints.as_dims(one)) for p, one in pairs), None),)
    return (None,)


Place: TypeAlias = tuple[int, int, int, int]


_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _place(node: Context) -> Place:
    return node.line, node.column, node.end_line or 0, node.end_column or 0


class Record:
    """The values in one module, by mypy's expressions."""

    def __init__(self, source: Source, report: Report) -> None:
        self._values: dict[Place, Options] = {}
        self._shifted: dict[int, list[tuple[Place, int]]] = defaultdict(list)
        """By line, the places after characters outside ASCII, with the extra bytes of those."""
        for span, paths in report.values.items():
            place = span.line, span.column - 1, span.end_line, span.end_column - 1
            self._values[place] = tuple(known for path in paths for known in path)
            before = (
                source.lines[span.line - 1][: place[1]] + source.lines[place[2] - 1][: place[3]]
            )
            if not before.isascii():
                self._shifted[span.line].append((place, len(before.encode()) - len(before)))
        spans = (finding.span for finding in report.findings if finding.code == "shape")
        self._open = {line for span in spans for line in range(span.line, span.end_line + 1)}
        """The lines with a finding, which mypy would repeat, or a `*rest`, which may be empty."""
        self._rebinding: set[int] = set()
        """Those that assign to a variable that has another assignment."""
        self._note_assignments(source.tree)

    def of(self, node: Context) -> Options:
        """Nothing, if the analysis never came to it."""
        own = _place(node)
        # mypy's parsers differ in how they count other characters, by up to their extra bytes.
        near = [
            place
            for place, slack in self._shifted.get(node.line, ())
            if place[2] == own[2] and max(abs(place[1] - own[1]), abs(place[3] - own[3])) <= slack
        ]
        alike = [place for place in near if place[3] - place[1] == own[3] - own[1]] or near
        if alike and (own in near or own not in self._values):
            return self._values[alike[0]] if len(alike) == 1 else (None,)
        return self._values.get(own, ())

    def tensors(self, node: Context) -> list[Tensor]:
        """What an expression is on each path, if that is always a tensor."""
        options = self.of(node)
        tensors = [known for known in options if isinstance(known, Tensor)]
        return tensors if len(tensors) == len(options) else []

    def has_tensors(self, definition: Context | None) -> bool:
        """Whether there is a tensor in a class or a function, or else in the file."""
        first, last = (definition.line, definition.end_line or 0) if definition else (0, math.inf)
        return any(first <= line <= last for line in self._lines_with_tensors)

    @functools.cached_property
    def _lines_with_tensors(self) -> set[int]:
        return {place[0] for place, known in self._values.items() if Tensor in map(type, known)}

    def needs_any_length(self, line: int, may_redefine: bool) -> bool:
        """Whether a shape on a line would get an error from mypy if it had a fixed length."""
        return line in self._open or (line in self._rebinding and not may_redefine)

    def _note_assignments(self, scope: ast.AST) -> None:
        inside = list(_in_scope(scope))
        names = (node for node in inside if isinstance(node, ast.Name))
        counts = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
        for node in inside:
            if isinstance(node, _SCOPES):
                self._note_assignments(node)
            for target in node.targets if isinstance(node, ast.Assign) else ():
                lines = range(node.lineno, (node.end_lineno or 0) + 1)
                if counts[getattr(target, "id", "")] > 1:
                    self._rebinding.update(lines)
                elif ast.Starred in map(type, getattr(target, "elts", ())):
                    self._open.update(lines)


def _in_scope(scope: ast.AST) -> Iterable[Any]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)
