"""The rules of ops that make coordinate grids, and of those that are written with brackets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import as_shape, dtype_kind, promoted
from dimtensor.shapes.rules.creation import arange
from dimtensor.shapes.rules.indexing import index_spec
from dimtensor.shapes.rules.searching import vector
from dimtensor.shapes.rules.shaping.joining import at_least, column_shape, concat
from dimtensor.shapes.spec import Kind, KindError, Spec, operand
from dimtensor.shapes.unknown import SOME_COMPLEX, SOMETHING, UNKNOWN, Undecided


def line_shape(size: Any, axis: int, rank: int) -> tuple[Any, ...]:
    """The shape of a vector that lies along one of `rank` axes."""
    return (*[1] * axis, size, *[1] * (rank - 1 - axis))


def grid_axes(count: int, indexing: str) -> list[int]:
    """The axis along which each of a grid's vectors lies."""
    axes = list(range(count))
    return [*axes[:2][::-1], *axes[2:]] if indexing == "xy" else axes


def _grid(vectors: Sequence[Spec], sparse: Any, indexing: str = "ij") -> tuple[Spec, ...]:
    axes = grid_axes(len(vectors), indexing)
    if not sparse:
        return tuple(Spec([vectors[axis].dims[0] for axis in axes], v.kind) for v in vectors)
    return tuple(
        Spec(line_shape(v.dims[0], axis, len(axes)), v.kind, spelled=True)
        for v, axis in zip(vectors, axes, strict=True)
    )


def meshgrid(arrays: Any, indexing: Any, sparse: Any) -> tuple[Spec, ...]:
    if indexing not in ("xy", "ij"):
        raise KindError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    return _grid([vector(array, "each input") for array in arrays], sparse, indexing)


def indices(dimensions: Any, dtype: Any, **_: Any) -> Spec:
    dims = as_shape(dimensions)
    return Spec([len(dims), *dims], dtype_kind(dtype, Kind.INT))


def ix(vectors: Any) -> tuple[Spec, ...]:
    specs = [vector(index_spec(v, Kind.INT, Kind.BOOL), "each input") for v in vectors]
    picks = [Spec([UNKNOWN] if s.kind is Kind.BOOL else s.dims, Kind.INT) for s in specs]
    return _grid(picks, sparse=True)


def entries(key: Any) -> tuple[Any, ...]:
    """What stands between the commas in brackets."""
    if key is SOMETHING:
        raise Undecided
    return key if isinstance(key, tuple) else (key,)


def _ranged(entry: Any) -> Spec:
    """`start:stop:step` as `arange`. An imaginary step is a count, as `linspace` takes."""
    if entry is SOMETHING:
        raise Undecided
    if not isinstance(entry, slice) or entry.stop is None:
        raise ShapeError("each entry must be a slice with an end, as in [0:4, 0:1:5j]")
    if entry.step is SOME_COMPLEX:
        return Spec([UNKNOWN], Kind.FLOAT)
    start, step = 0 if entry.start is None else entry.start, 1 if entry.step is None else entry.step
    return arange(start, entry.stop, step, None)


def _ranges(key: Any) -> list[Spec]:
    if not (specs := list(map(_ranged, entries(key)))):
        raise ShapeError("there must be at least one slice")
    return [Spec(spec.dims, promoted(*(s.kind for s in specs))) for spec in specs]


def mgrid(key: Any) -> Spec:
    grid, *others = _grid(_ranges(key), sparse=False)
    return Spec([1 + len(others), *grid.dims], grid.kind) if isinstance(key, tuple) else grid


def ogrid(key: Any) -> Spec | tuple[Spec, ...]:
    lines = _grid(_ranges(key), sparse=True)
    return lines if isinstance(key, tuple) else lines[0]


def _pieces(key: Any) -> list[Spec]:
    if any(isinstance(entry, str) for entry in entries(key)):
        raise KindError("a string to choose the axis is not offered; use concat or stack")
    return [_ranged(e) if isinstance(e, slice) else operand(e) for e in entries(key)]


def rows(key: Any) -> Spec:
    joined = concat(list(map(at_least(1), _pieces(key))), 0)
    return Spec(joined.dims, joined.kind)


def columns(key: Any) -> Spec:
    return concat([Spec(column_shape(s.dims), s.kind) for s in _pieces(key)], -1)
