"""`assert_type`, as far as it is about shapes and kinds. Where it says Dyn, any size will do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dimtensor.analysis.declared import hinting, hints, solving
from dimtensor.analysis.declared.hints import (
    ClassHint,
    Hint,
    ItemsHint,
    MappingHint,
    SizeHint,
    TensorHint,
    TupleHint,
    UnionHint,
)
from dimtensor.analysis.findings import Severity
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.display import shape_text
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import (
    Array,
    Dict,
    Instance,
    List,
    Many,
    Node,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import fulfils, symbols
from dimtensor.shapes.spec import Kind, Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN

_CLASSES = {Kind.INT: "an IntTensor", Kind.BOOL: "a BoolTensor"}

Pair = tuple[tuple[Any, ...], tuple[Any, ...]]
"""The dims that are wanted, and those that are found."""


def assert_type(m: Machine, value: Value, hint: Hint, node: Node) -> None:
    """Report an error if a shape is another, and a warning if it is not known."""
    problems = list(_problems(m, hint, value))
    for text, severity in sorted(problems, key=lambda problem: problem[1])[:1]:
        m.report(node, "assert-type", text, severity)


def _problems(m: Machine, hint: Hint, value: Value) -> Iterator[tuple[str, Severity]]:
    for leaf in leaves(m.narrow(value.item if type(value) is Many else value)):
        leaf = unknowns.settled(m, leaf)
        if has_failed(leaf):
            continue
        if isinstance(hint, UnionHint):
            options = [option for option in hint.options if _is_like(option, leaf)]
            yield from min((list(_problems(m, one, leaf)) for one in options), key=len, default=())
        for part, item in _parts(m, hint, leaf):
            yield from _problems(m, part, item)
        if pair := _dims(m, hint, leaf):
            wanted = m.resolve_all(hints.filled(pair[0], m.frame.scope.types))
            verdicts = set(_compare(wanted, found := m.resolve_all(pair[1])))
            ours, theirs = show_shape(wanted), shape_text(m, found)
            if False in verdicts:
                yield f"the shape is {theirs}, not {ours}", "error"
            elif None in verdicts:
                yield f"the shape is {theirs}, and is not known to be {ours}", "warning"
        if isinstance(hint, TensorHint) and type(leaf) is Array and _kinds_differ(hint, leaf):
            ours, theirs = (_CLASSES.get(one.kind, "a plain Tensor") for one in (hint, leaf))
            yield f"it is {theirs}, not {ours}", "error"


def _kinds_differ(hint: TensorHint, array: Array) -> bool:
    is_known = hint.library == array.library == "dimtensor" and not (hint.untyped or array.untyped)
    return is_known and _CLASSES.get(hint.kind) != _CLASSES.get(array.kind)


def _is_like(hint: Hint, value: Value) -> bool:
    """Whether a value may be of one option of a union, shapes aside."""
    if type(value) is Array:
        return isinstance(hint, TensorHint)
    return value is not None and hint.has_shapes and not isinstance(hint, TensorHint)


def _parts(m: Machine, hint: Hint, value: Value) -> Iterator[tuple[Hint, Value]]:
    """The items of a container, each with its annotation."""
    is_cell = type(value) in (List, Dict)
    for items in leaves(m.narrow(value.items)) if is_cell else [value] * isinstance(value, tuple):
        if isinstance(hint, MappingHint) and type(value) is Dict:
            pairs = (pair.item if type(pair) is Many else pair for pair in items)
            yield from ((hint.item, pair[1]) for pair in pairs if type(pair) is tuple)
        elif isinstance(hint, ItemsHint):
            yield from ((hint.item, item) for item in items)
        elif isinstance(hint, TupleHint) and [*map(type, hint.items)] == [Many]:
            yield from ((hint.items[0].item, item) for item in items)
        elif isinstance(hint, TupleHint) and not any(map(is_stretch, (*hint.items, *items))):
            yield from zip(hint.items, items, strict=False)


def _dims(m: Machine, hint: Hint, value: Value) -> Pair | None:
    if isinstance(hint, TensorHint) and hint.dims is not None and type(value) in (Array, Unknown):
        return hint.dims, value.dims if type(value) is Array else (Run(),)
    if isinstance(hint, SizeHint) and (size := as_extent(m, value)) is not None:
        return (hint.dim,), (size,)
    if isinstance(hint, ClassHint) and hint.arguments and type(value) in (Instance, Unknown):
        own = solving.arguments_of(m, value, hint.cls) if type(value) is Instance else {}
        listed = hinting.paired(hint.cls.parameters, hint.arguments).items()
        sizes = [(hints.as_dims(a)[0], own.get(p, UNKNOWN)) for p, a in listed if not p.is_variadic]
        return tuple(wanted for wanted, _ in sizes), tuple(found for _, found in sizes)
    return None


def _compare(wanted: tuple[Any, ...], found: tuple[Any, ...]) -> Iterator[bool | None]:
    runs = [[axis for axis, dim in enumerate(dims) if type(dim) is Run] for dims in (wanted, found)]
    if runs[0] and wanted[runs[0][0]].name is None:
        after = len(wanted) - runs[0][0] - 1
        pairs = [*zip(wanted[: runs[0][0]], found, strict=False)]
        pairs += zip(wanted[::-1][:after], found[::-1], strict=False)
    elif runs[1] and (found[runs[1][0]].loose or found[runs[1][0]].name is None):
        yield wanted == found or None
        return
    else:
        yield len(wanted) == len(found)
        pairs = [*zip(wanted, found, strict=False)]
    for ours, theirs in pairs:
        if ours is UNKNOWN or ours is theirs or ours == theirs:
            continue
        if Run in (type(ours), type(theirs)):
            yield None if type(theirs) is Run and theirs.loose else False
        elif theirs is UNKNOWN or any(
            origin_of(s).standing < Standing.NAMED for s in symbols(theirs)
        ):
            yield None
        else:
            yield fulfils(theirs, ours) is not False
