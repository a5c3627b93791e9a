"""`x[key]`, assignment to it, and the functions that pick or drop items."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    arraylike,
    axis_of,
    element,
    integer,
    into,
    like,
    numpy,
    vector,
)
from dimtensor.analysis.libraries.table import Shape, Specs
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules import grids, indexing
from dimtensor.shapes.rules.basics import as_size, need_rank
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.shaping import diagonals
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided

MAX_UNKNOWN_ENTRIES = 2

_ANY_ENTRY = (
    UNKNOWN,
    slice(UNKNOWN, UNKNOWN),
    Spec([UNKNOWN] * 2, Kind.INT),
    Spec([UNKNOWN] * 2, Kind.BOOL),
    None,
)
"""What is tried for an entry of a key that is not known."""


def _entry(entry: Any) -> Any:
    """An entry of a key, as the shared rule takes it."""
    if entry is SOMETHING:
        return choose(_ANY_ENTRY)
    if isinstance(entry, list | tuple):
        spec = arraylike(entry)
        entry = like(spec, Kind.INT) if 0 in spec.dims else spec
    if isinstance(entry, Spec) and entry.kind is Kind.ANY:
        return choose((like(entry, Kind.INT), Spec([UNKNOWN] * entry.rank, Kind.BOOL)))
    return entry


def _picked(x: Spec, key: Any) -> Spec:
    entries = grids.entries(key)
    if sum(entry is SOMETHING for entry in entries) > MAX_UNKNOWN_ENTRIES:
        raise Undecided
    if not x.rank and x.kind is Kind.ANY:  # it may be a string or a record
        raise Undecided
    parts = tuple(map(_entry, entries))
    picked = indexing.getitem(x, parts)
    if any(type(entry) is list for entry in entries) and 0 not in picked.dims:
        # The shared rule checks the bounds of a list, though it does not measure it.
        pairs = zip(entries, parts, strict=True)
        indexing.getitem(
            x, tuple(e if type(e) is list and p.kind is Kind.INT else p for e, p in pairs)
        )
    return picked


@numpy.method("__getitem__")
def getitem(x: Spec, key: Any) -> Any:
    picked = _picked(x, key)
    return picked if any(entry is ... for entry in grids.entries(key)) else element(picked)


@numpy.method("__setitem__")
def setitem(x: Spec, key: Any, value: Spec) -> None:
    target = _picked(x, key)
    if value is None or (x.kind is Kind.ANY and value.rank > target.rank):
        return  # an array of objects or of records takes a sequence as one item
    extra = max(value.rank - target.rank, 0)
    dims = [
        UNKNOWN if i < extra and not isinstance(d, int) else d for i, d in enumerate(value.dims)
    ]
    indexing.setitem(like(target, Kind.ANY), ..., Spec(dims, Kind.ANY))


@numpy.function("take", method=True)
def take(a: Spec, indices: Spec, axis: Any = None, out: Any = None, mode: Any = None) -> Any:
    line = a if a.rank else flatten(a)
    return element(into(out, indexing.take(line, like(indices, Kind.INT), axis)))


@numpy.function("take_along_axis")
def take_along_axis(arr: Spec, indices: Spec, axis: Any = -1) -> Spec:
    line, axis = (flatten(arr), 0) if axis is None else (arr, axis)
    return indexing.take_along_axis(line, like(indices, Kind.INT), axis)


@numpy.function("put_along_axis")
def put_along_axis(arr: Spec, indices: Spec, values: Spec, axis: Any) -> None:
    setitem(take_along_axis(arr, indices, axis), ..., values)


@numpy.function("compress")
def compress(condition: Any, a: Spec, axis: Any = None) -> Spec:
    if axis is None or not a.rank:
        return vector(a.kind)
    return with_dim(a, axis_of(axis, a), UNKNOWN)


@numpy.method("compress")
def compress_method(a: Spec, condition: Any, axis: Any = None) -> Spec:
    return compress(condition, a, axis)


@numpy.function("extract")
def extract(condition: Any, arr: Spec) -> Spec:
    return vector(arr.kind)


@numpy.function("delete")
def delete(arr: Spec, obj: Any, axis: Any = None) -> Spec:
    line = flatten(arr) if axis is None else arr
    axis = 0 if axis is None else axis_of(axis, line)
    dim = line.dims[axis]
    if isinstance(obj, slice):
        return with_dim(line, axis, dim - getitem(vector(Kind.INT, dim), obj).dims[0])
    if isinstance(obj, Extent) and not isinstance(obj, bool):
        indexing.check_bounds(obj, dim, axis)
        return with_dim(line, axis, dim - 1)
    return with_dim(line, axis, UNKNOWN)


@numpy.function("insert")
def insert(arr: Spec, obj: Spec, values: Spec, axis: Any = None) -> Spec:
    line = flatten(arr) if axis is None else arr
    axis = 0 if axis is None else axis_of(axis, line)
    count: Extent = UNKNOWN
    if not obj.rank and obj.kind is Kind.INT and values.rank <= line.rank:
        count = values.dims[0] if values.rank == line.rank else 1
    return with_dim(line, axis, line.dims[axis] + count)


@numpy.function("diagonal", method=True)
def diagonal(a: Spec, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Spec:
    return diagonals.diagonal(a, integer(offset), integer(axis1), integer(axis2))


@numpy.function("fill_diagonal")
def fill_diagonal(a: Spec, val: Any, wrap: Any = False) -> None:
    need_rank(a, 2)


@numpy.function("ix_")
def ix(*args: Spec) -> tuple[Spec, ...]:
    unsure = [Spec([UNKNOWN] * x.rank, Kind.INT) for x in args]
    return grids.ix([x if x.kind is Kind.INT else y for x, y in zip(args, unsure, strict=True)])


@numpy.function("diag_indices")
def diag_indices(n: Extent) -> tuple[Spec, ...]:
    return (vector(Kind.INT, as_size(n) if at_least(n, 0) else UNKNOWN),) * 2


@numpy.function("triu_indices tril_indices triu_indices_from tril_indices_from")
def triangle_indices(*_: Any, **__: Any) -> tuple[Spec, ...]:
    return (vector(Kind.INT),) * 2


@numpy.function("unravel_index")
def unravel_index(indices: Spec, shape: Shape, order: Any = "C") -> tuple[Spec, ...]:
    return (like(indices, Kind.INT),) * len(shape)


@numpy.function("ravel_multi_index")
def ravel_multi_index(multi_index: Specs, *_: Any, **__: Any) -> Spec:
    return Spec(broadcast(*(index.dims for index in multi_index)), Kind.INT)
