"""The functions that reshape an array, reorder its axes or lengthen them."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    axis_of,
    integer,
    length,
    like,
    numpy,
    position,
)
from dimtensor.analysis.libraries.table import Effect, Shape, may_be_one
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import as_shape, as_size, axis_indices, listed, unmerged
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.rules.shaping import axes as moving
from dimtensor.shapes.rules.shaping import editing, joining, reshaping, resizing
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.spec import Spec, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided

MAX_UNSURE_AXES = 3
"""How many axes that may be 1 are tried both ways by `squeeze`."""


@numpy.function("reshape")
def reshape(a: Spec, shape: Shape, order: Any = "C", *, copy: Any = None) -> Spec:
    sizes = [-1 if isinstance(size, int) and size < 0 else size for size in shape]
    if order is None or (isinstance(order, str) and order == "C"):
        return reshaping.reshape(a, sizes)
    # In another order the parts of an axis lie differently, so only the count is checked.
    flat = Spec([UNKNOWN if 0 in a.dims else unmerged(resizing.merge(*a.dims))], a.kind)
    return Spec(map(unmerged, reshaping.reshape(flat, sizes).dims), a.kind, spelled=True)


@numpy.method("reshape")
def reshape_method(a: Spec, *shape: Shape, order: Any = "C", copy: Any = None) -> Spec:
    return reshape(a, shape, order)  # type: ignore[arg-type]


@numpy.function("ravel", method=True)
@numpy.method("flatten")
def ravel(a: Spec, order: Any = "C") -> Spec:
    flat = resizing.flatten(a)
    return (
        flat if isinstance(order, str) and order == "C" else Spec(map(unmerged, flat.dims), a.kind)
    )


@numpy.function("resize")
def resize(a: Spec, new_shape: Shape) -> Spec:
    return Spec(as_shape(new_shape), a.kind, spelled=True)


@numpy.method("resize", effect=Effect.RESHAPES)
def resize_method(a: Spec, *new_shape: Shape, refcheck: Any = True) -> Spec:
    return Spec(as_shape(new_shape), a.kind, spelled=True)


@numpy.function("transpose permute_dims")
def transpose(a: Spec, axes: Any = None) -> Spec:
    if axes is None:
        return moving.reordered(a, range(a.rank)[::-1])
    if axes is SOMETHING or isinstance(axes, Spec):
        return Spec([UNKNOWN] * a.rank, a.kind)
    if len(order := listed(axes)) != a.rank:
        return moving.transpose(a, order)  # which says why not
    if not all(isinstance(axis, int) for axis in order):
        return Spec(
            [a.dims[position(i, a.rank)] if type(i) is int else UNKNOWN for i in order], a.kind
        )
    return moving.reordered(a, axis_indices(order, a.rank))


@numpy.method("transpose")
def transpose_method(a: Spec, *axes: Any) -> Spec:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@numpy.attribute("T")
def reversed_(a: Spec) -> Spec:
    return transpose(a)


@numpy.function("swapaxes", method=True)
def swapaxes(a: Spec, axis1: Any, axis2: Any) -> Spec:
    order, i, j = list(range(a.rank)), position(axis1, a.rank), position(axis2, a.rank)
    order[i], order[j] = j, i
    return moving.reordered(a, order)


@numpy.attribute("mT")
@numpy.function("matrix_transpose linalg.matrix_transpose")
def matrix_transpose(x: Spec) -> Spec:
    return moving.matrix_transpose(x)


@numpy.function("moveaxis")
def moveaxis(a: Spec, source: Any, destination: Any) -> Spec:
    for one in (*listed(source), *listed(destination)):
        if not isinstance(one, int):
            return Spec([UNKNOWN] * a.rank, a.kind)
    return moving.reordered(a, moving.moved_order(a.rank, source, destination))


@numpy.function("rollaxis")
def rollaxis(a: Spec, axis: Any, start: Any = 0) -> Spec:
    axis = position(axis, a.rank)
    start = a.rank if integer(start) == a.rank else position(start, a.rank)
    return moveaxis(a, axis, start - (axis < start))


@numpy.function("expand_dims")
def expand_dims(a: Spec, axis: Any) -> Spec:
    return moving.expand_dims(a, axis)


@numpy.function("squeeze", method=True)
def squeeze(a: Spec, axis: Any = None) -> Spec:
    if axis is not None:
        return moving.squeeze(a, axis) if a.rank or axis not in (0, -1) else like(a)
    if sum(map(may_be_one, a.dims)) > MAX_UNSURE_AXES:
        raise Undecided
    return Spec([d for d in a.dims if d != 1 and not (may_be_one(d) and choose((0, 1)))], a.kind)


def _enter_at_least(rank: int) -> None:
    @numpy.function(f"atleast_{rank}d")
    def at_least_nd(*arys: Spec) -> Spec | tuple[Spec, ...]:
        raised = tuple(x if x.rank >= rank else joining.at_least(rank)(x) for x in arys)
        return raised[0] if len(raised) == 1 else raised


for _rank in (1, 2, 3):
    _enter_at_least(_rank)


@numpy.function("broadcast_to")
def broadcast_to(array: Spec, shape: Shape, subok: Any = False) -> Spec:
    return resizing.broadcast_to(array, shape)


@numpy.function("broadcast_arrays")
def broadcast_arrays(*args: Spec, subok: Any = False) -> tuple[Spec, ...]:
    return resizing.broadcast_arrays(args)


@numpy.function("flip")
def flip(m: Spec, axis: Any = None) -> Spec:
    return like(m) if axis is SOMETHING else moving.along(m, axis)


@numpy.function("flipud")
def flipud(m: Spec) -> Spec:
    return flip(m, 0)


@numpy.function("fliplr")
def fliplr(m: Spec) -> Spec:
    return flip(m, 1)


@numpy.function("rot90")
def rot90(m: Spec, k: Any = 1, axes: Any = (0, 1)) -> Spec:
    return editing.rot90(m, integer(k), axes)


@numpy.function("roll")
def roll(a: Spec, shift: Any, axis: Any = None) -> Spec:
    return like(a) if axis is SOMETHING else resizing.roll(a, shift, axis)


@numpy.function("tile")
def tile(A: Spec, reps: Shape) -> Spec:
    return resizing.tile(A, reps)


@numpy.function("repeat", method=True)
def repeat(a: Spec, repeats: Any, axis: Any = None) -> Spec:
    line = resizing.flatten(a) if axis is None or not a.rank else a
    axis = 0 if axis is None else axis_of(axis, line)
    if isinstance(repeats, Extent) and 0 not in line.dims:
        return with_dim(line, axis, resizing.merge(line.dims[axis], as_size(repeats)))
    if isinstance(repeats, Spec):
        stretch(repeats.dims, [line.dims[axis]])
    return with_dim(line, axis, UNKNOWN)


@numpy.function("pad")
def pad(array: Spec, pad_width: Any, mode: Any = "constant", **_: Any) -> Spec:
    if not array.rank or pad_width is SOMETHING or isinstance(pad_width, Spec):
        return Spec([UNKNOWN] * array.rank, array.kind)
    rows = listed(pad_width)
    # An unknown row may be a pair, and a list of unknown length may be shorter than any tried.
    is_open = length(rows) is UNKNOWN and len(rows) != array.rank == 1
    if is_open or any(row is SOMETHING or isinstance(row, Spec) for row in rows):
        return Spec([UNKNOWN] * array.rank, array.kind)
    return resizing.pad(array, rows)


@numpy.function("trim_zeros")
def trim_zeros(filt: Spec, trim: Any = "fb") -> Any:
    return Spec([UNKNOWN] * filt.rank, filt.kind)


@numpy.function("lib.stride_tricks.as_strided")
def as_strided(x: Spec, shape: Shape | None = None, *_: Any, **__: Any) -> Spec:
    return like(x) if shape is None else resize(x, shape)


@numpy.function("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Spec, window_shape: Shape, axis: Any = None, **_: Any) -> Spec:
    dims, window = list(x.dims), as_shape(window_shape)
    axes = range(x.rank) if axis is None else [position(one, x.rank) for one in listed(axis)]
    if len(axes) != len(window):
        raise ShapeError(f"{len(window)} window sizes are given for {len(axes)} axes")
    for i, size in zip(axes, window, strict=True):
        if at_least(size, dims[i] + 1):
            raise ShapeError(f"the window is {show(size)}, but axis {i} is only {show(dims[i])}")
        dims[i] = dims[i] - size + 1
    return Spec(dims + window, x.kind)
