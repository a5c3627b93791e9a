"""Shapes and sizes as the user reads them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.facts import Facts
from dimtensor.analysis.state.origins import NAMELESS, Standing, is_nameless, origin_of
from dimtensor.analysis.state.sizes import made_in
from dimtensor.analysis.state.values import (
    ITEMS,
    Array,
    Instance,
    List,
    Many,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, substitute, symbol, symbols
from dimtensor.shapes.spec import Run, show
from dimtensor.shapes.unknown import Extent

MAX_ITEMS = 6
_PLAIN = (int, str, Poly, Instance)


@dataclass(frozen=True)
class Seen:
    """The value of an assignment or a return, on one path."""

    node: ast.stmt
    texts: tuple[str, ...]
    is_tensor: bool
    reason: str
    """Why it is not known in full, if it is not."""
    annotated: bool
    each: str = ""
    """What each name gets, if a tensor is unpacked."""


def shape_text(facts: Facts, dims: Iterable[Any]) -> str:
    labels = [
        (dim.label() if isinstance(dim, Run) else NAMELESS) if is_nameless(dim) else show(dim)
        for dim in facts.resolve_all(dims)
    ]
    return f"({', '.join(labels)}{',' * (len(labels) == 1 and labels[0][0] not in '.*')})"


def provenance(*sizes: Extent) -> str:
    """Where the symbols in some sizes came from, as the end of a message."""
    parts = sorted({part for size in sizes for part in symbols(size)}, key=lambda s: str(s.key))
    told = [f"{part.name} is {origin_of(part).where}" for part in parts if _needs_telling(part)]
    origins = [(part.name, origin_of(part)) for part in parts]
    if all(origin.where and origin.default is not None for _, origin in origins):
        told = [f"{name} is {one.where}, {one.default} by default" for name, one in origins]
    return f" ({'; '.join(told)})" if told else ""


def if_equal(a: Extent, b: Extent) -> str:
    """What to write if two settings are always equal, as the end of a message."""
    sides = [symbols(a), symbols(b)]
    are_settings = all(origin_of(s).standing is Standing.SETTING for s in sides[0] | sides[1])
    is_possible = all(sides) and not sides[0] & sides[1]
    return "; if they are always equal, assert that" * (are_settings and is_possible)


def _needs_telling(part: Any) -> bool:
    return origin_of(part).where not in ("", "a parameter") and ".shape[" not in part.name


def record(m: Machine, node: ast.stmt, value: Value) -> None:
    """Note the value of an assignment or a return, if it may hold tensors."""
    if m.is_showing and not isinstance(value, _PLAIN):
        reader = _Reader(m)
        texts = reader.options(value, 0)
        if reader.is_tensor or reader.reason:
            annotated = bool(m.frame.scope.slots.get(ANNOTATED))
            each = reader.rows(value) if _unpacks(node) else ""
            m.shown.append(Seen(node, texts, reader.is_tensor, reader.reason, annotated, each))


def _unpacks(node: ast.stmt) -> bool:
    targets: list[ast.expr] = getattr(node, "targets", [])
    return len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)


class Explained(NamedTuple):
    texts: tuple[str, ...]
    is_tensor: bool
    reason: str
    sizes: dict[str, Symbol]
    """The symbols in the texts, by their labels."""


def explain(m: Machine, value: Value) -> Explained:
    """A value as `record` would show it, or a size. Later labels are as they would have been."""
    labels = m.frame.labels
    m.frame.labels = {name: [*holders] for name, holders in labels.items()}
    try:
        reader = _Explainer(m)
        texts = reader.options(value, 0)
    finally:
        m.frame.labels = labels
    return Explained(texts, reader.is_tensor, reader.reason, reader.sizes)


ANNOTATED = "<annotated>"
"""A slot in the scope of a function whose signature has shapes."""


def _numbered(name: str, place: int) -> str:
    return re.sub(r"^\w+", rf"\g<0>_{place + 1}", name) if place else name


class _Reader:
    def __init__(self, facts: Machine) -> None:
        self.facts = facts
        self.is_tensor = False
        self.reason = ""

    def options(self, value: Value, depth: int) -> tuple[str, ...]:
        value = self.facts.narrow(value)
        return tuple(dict.fromkeys(self._text(leaf, depth) for leaf in leaves(value)))

    def rows(self, value: Value) -> str:
        """The shape of a tensor's items, if that is known."""
        is_tensor = type(value := self.facts.narrow(value)) is Array
        dims = self.facts.resolve_all(value.dims) if is_tensor else ()
        if not dims or type(dims[0]) is Run:
            return ""
        return shape_text(self.facts, [self._unmistakable(dim) for dim in dims[1:]])

    def _unmistakable(self, dim: Any) -> Any:
        """A size in which no name is also that of another size in this function."""
        others = {}
        for part in symbols(dim):
            if (label := self._label(part)) != part.name or part.loose:
                others[part] = symbol(label, part.key)
        return substitute(dim, others) if others else dim

    def _label(self, part: Symbol) -> str:
        """Its name, or else `config.width` in full, or `width_2`."""
        m, where = self.facts, origin_of(part).where
        if part.name == NAMELESS:
            if not (label := origin_of(part).label or NAMELESS)[0].isidentifier():
                return label
            first = m.frame.scope.types.get((label, False))
            holders = m.frame.labels.setdefault(label, [first] * isinstance(first, Poly))
            return _numbered(label, self._place(part, holders))
        own = m.frame.scope.slots.get(part.name)
        is_taken = isinstance(own, int | Poly) and as_atom(m.resolve(own)) != part
        if is_taken and where.endswith(f".{part.name}"):
            return where
        first = m.frame.scope.types.get((part.name, False))
        holders = m.frame.labels.setdefault(part.name, [first] * isinstance(first, Poly))
        if (place := self._place(part, holders)) and where.endswith(f".{part.name}"):
            return where
        if place and not part.name[0].isidentifier():
            return NAMELESS
        return _numbered(part.name, place)

    def _place(self, part: Symbol, holders: list[Any]) -> int:
        """Its place among the sizes that have been shown under one name."""
        sizes = [as_atom(self.facts.resolve(holder)) for holder in holders]
        if part in sizes:
            return sizes.index(part)
        # What an earlier pass of a loop made is gone, and leaves its label free.
        place = next((i for i, h in enumerate(holders) if made_in(h).over), len(holders))
        holders[place : place + 1] = [symbol(*part)]
        return place

    def _text(self, value: Value, depth: int) -> str:
        if type(value) is Array:
            self.is_tensor = True
            dims = tuple(map(self._unmistakable, self.facts.resolve_all(value.dims)))
            if any(
                is_nameless(d) and not (type(d) is Run and origin_of(d).is_declared) for d in dims
            ):
                self.reason = self.reason or value.reason or "a size depends on the data"
            text = shape_text(self.facts, dims)
            return NAMELESS if text == "(...)" and not origin_of(dims[0]).is_declared else text
        if type(value) is Unknown:
            if (tensor := value.derived.get(Array)) and (value, Array) in self.facts.known.slots:
                return self._text(tensor, depth)
            is_number = unknowns.is_number(value) or unknowns.is_one_size(value)
            is_plain = is_number or str in value.derived or ITEMS in value.derived
            if not (is_plain or value.name in ("device", "dtype")):
                self.reason = self.reason or value.reason or "it is not followed"
                return NAMELESS
        if type(value) is Many:
            return f"{' | '.join(self.options(value.item, depth))}, ..."
        if depth < 3 and type(value) is List:
            return " | ".join(self.options(value.slots[ITEMS], depth + 1))
        if depth < 3 and isinstance(value, tuple):
            items = [" | ".join(self.options(item, depth + 1)) for item in value]
            text = ", ".join(items if len(items) <= MAX_ITEMS else [*items[:MAX_ITEMS], "..."])
            return f"[{text}]" if depth else text
        return "None" if value is None else "_"


class _Explainer(_Reader):
    def __init__(self, facts: Machine) -> None:
        super().__init__(facts)
        self.sizes: dict[str, Symbol] = {}

    def _label(self, part: Symbol) -> str:
        self.sizes[label := super()._label(part)] = part
        return label

    def _text(self, value: Value, depth: int) -> str:
        if type(value) is Unknown and unknowns.is_size(value):
            value = unknowns.as_size(value)
        if isinstance(value, Poly) or type(value) in (int, Run):
            dims = [self._unmistakable(dim) for dim in self.facts.resolve_all([value])]
            return shape_text(self.facts, dims)[1:-1].removesuffix(",")
        return super()._text(value, depth)
