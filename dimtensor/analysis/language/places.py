"""Where a layer and the arguments of its call keep their sizes, as `self.out.weight.-1`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.values import (
    ITEMS,
    Array,
    Choice,
    Dict,
    Function,
    Instance,
    List,
    Many,
    Partial,
    Unknown,
    Value,
)
from dimtensor.shapes.algebra import Poly, factors_of
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN

MAX_PLACES, MAX_DEPTH = 3000, 24


class Unlike(Exception):
    """Something cannot be put in terms of places, or is not what a summary has there."""


class Places:
    """A look at a layer and its arguments, before it runs."""

    def __init__(self, m: Machine, arguments: dict[str, Value]) -> None:
        self.m = m
        self.sizes: dict[str, Any] = {}
        """Each size and run, and each unknown value, which may turn out to be a size."""
        self.axes: list[str] = []
        """The places of the axes of arguments that are known in part, if ranks are being tried.
        Otherwise those whose rank is known."""
        self._form: list[Hashable] = []
        self._seen: set[Instance] = set()
        self._constants = 0
        (_, layer), *others = arguments.items()
        self._add_object(layer, "self", 0)
        self.build = (layer.cls.node, *self._form)
        """All but the sizes of the layer: its parts, their flags, and the ranks of its weights."""
        self.axes.clear()
        self._constants, start = 0, len(self._form)
        shaped: list[Hashable] = []
        for name, value in others:
            known, axes = len(self._form), len(self.axes)
            self._add(value, name, 0)
            shaped += self._form[known:] if self.axes[axes:] else ()
        self.arguments, self.shaped = tuple(self._form[start:]), tuple(shaped)
        """The same for the arguments, and for those of them that have `axes`."""
        self.has_constants = self._constants > 0
        """Whether an argument is a flag or a number that is known."""

    def _add(self, value: Value, place: str, depth: int) -> None:
        m = self.m
        kind: Any = None
        cls: type = type(value)
        if cls is Choice or cls is Unknown:
            cls = type(value := unknowns.settled(m, m.narrow(value)))
        if cls is Unknown and Array in value.derived:  # its rank may have been chosen, or shown
            tensor = value.derived[Array]
            if m.resolve_all(tensor.dims) != tensor.dims:
                cls, value = Array, tensor
        if depth > MAX_DEPTH or len(self.sizes) > MAX_PLACES:
            raise Unlike
        if cls is bool or cls is str or cls is int:
            self._constants += 1
            kind = (cls, value) if m.is_guessing or cls is not int else None
        if cls is int or cls is Unknown or isinstance(value, Poly):
            if has_failed(value):
                raise Unlike
            if not place.endswith(("?", "!")):  # another layer's test may have other sides
                is_size = cls is Unknown and unknowns.is_size(value)
                self.sizes[place] = m.resolve(unknowns.as_size(value) if is_size else value)
        elif cls is Array:
            kind = self._add_axes(value, place)
        elif cls is Instance and not value.given:
            kind = self._add_object(value, place, depth)
        elif cls is Function:
            kind = value.node
        elif cls is Choice:
            self._add(value.yes, f"{place}?", depth + 1)
            self._add(value.no, f"{place}!", depth + 1)
        elif cls in (List, Dict, Many, Partial) or isinstance(value, tuple):
            for name, item in (parts := _parts(value)):
                self._add(item, f"{place}.{name}", depth + 1)
            kind = isinstance(value, tuple) and len(parts)
        if kind:
            self._form += place, kind

    def _add_object(self, instance: Instance, place: str, depth: int) -> Any:
        if instance.pending or any(instance.arguments.values()):
            raise Unlike
        if instance not in self._seen:
            self._seen.add(instance)
            for name, value in instance.slots.items():
                if value is not None and type(name) is str and name != "<changed>":
                    self._add(value, f"{place}.{name}", depth + 1)
        return instance.cls.node or instance.cls.name

    def _add_axes(self, array: Array, place: str) -> Any:
        dims = self.m.resolve_all(array.dims)
        own = {f"{place}.{axis}": dim for axis, dim in enumerate(dims, -len(dims))}
        self.sizes |= own
        if Run in map(type, dims) and not (self.m.is_guessing and dims[1:]):
            return None
        self.axes += own or [place]
        return (array.library, *map(_kind_of_axis, dims)) if self.m.is_guessing else None


def _kind_of_axis(dim: Any) -> object:
    """What may decide a finding, beside how it is related to other sizes."""
    if isinstance(dim, Poly) or dim is UNKNOWN:
        return Poly, len(factors_of(dim))
    return int(dim) if isinstance(dim, int) else type(dim)


def _parts(value: Value) -> list[tuple[object, Value]]:
    if type(value) is Partial:
        return [("function", value.function), *enumerate(value.args), *value.kwargs.items()]
    if type(value) is Many:
        return [("each", value.item), ("count", value.count)]
    if isinstance(value, tuple):
        return [*enumerate(value)]
    items = value.slots[ITEMS]
    if type(value) is Dict and type(items) is tuple:
        named = (type(pair) is tuple and type(pair[0]) is str for pair in items)
        return [pair if next(named) else (place, pair) for place, pair in enumerate(items)]
    return [("items", items)]
