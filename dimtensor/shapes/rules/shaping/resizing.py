"""The rules of ops that merge, stretch or lengthen axes."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import merged
from dimtensor.shapes.rules.basics import (
    as_shape,
    as_size,
    axis_index,
    listed,
    product,
    tensor_spec,
)
from dimtensor.shapes.rules.broadcasting import broadcast, broadcast_dim, stretch
from dimtensor.shapes.rules.creation import is_const
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.spec import Kind, KindError, Spec, operand
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent


def merge(*dims: Extent) -> Extent:
    """The one axis made of these, outermost first. A Const 1 leaves a neighbour as it is."""
    wide = [dim for dim in dims if not (dim == 1 and is_const(dim))]
    return wide[0] if len(wide) == 1 else merged(product(wide), wide)


def flatten(x: Spec, start_axis: Any = 0, end_axis: Any = -1) -> Spec:
    dims = tensor_spec(x).dims or (1,)
    first, last = axis_index(start_axis, len(dims)), axis_index(end_axis, len(dims))
    if first > last:
        raise ShapeError(f"start_axis, {first}, lies after end_axis, {last}")
    return Spec([*dims[:first], merge(*dims[first : last + 1]), *dims[last + 1 :]], x.kind)


def broadcast_to(x: Any, shape: Any) -> Spec:
    spec, dims = operand(x), as_shape(shape)
    stretch(spec.dims, dims)
    for axis in range(-spec.rank, 0):
        if dims[axis] != 1 and spec.dims[axis] == dims[axis]:  # an untouched axis keeps its name
            dims[axis] = broadcast_dim(spec.dims[axis], dims[axis], f"the dims of axis {axis}")
    return Spec(dims, spec.kind, spelled=True)


def broadcast_arrays(arrays: Any) -> tuple[Spec, ...]:
    specs = [operand(array) for array in arrays]
    dims = broadcast(*(spec.dims for spec in specs))
    return tuple(Spec(dims, spec.kind, spelled=True) for spec in specs)


def repeat(x: Any, repeats: Any, axis: Any) -> Spec:
    x = operand(x)
    if axis is None:
        x, axis = flatten(x), 0
    axis = axis_index(axis, tensor_spec(x).rank)
    if repeats is SOMETHING:
        return with_dim(x, axis, UNKNOWN)
    if not isinstance(repeats, Spec | list | tuple):
        return with_dim(x, axis, merge(x.dims[axis], as_size(repeats)))
    counts = operand(repeats)
    if repeats and counts.kind in (Kind.FLOAT, Kind.COMPLEX):
        raise KindError("the counts must be ints")
    stretch(counts.dims, [x.dims[axis]])
    return with_dim(x, axis, UNKNOWN)


def tile(x: Spec, reps: Any) -> Spec:
    counts, dims = as_shape(reps), tensor_spec(x).dims
    rank = max(len(counts), len(dims))
    pairs = zip([*[1] * rank, *counts][len(counts) :], [*[1] * rank, *dims][x.rank :], strict=True)
    return Spec([merge(count, dim) for count, dim in pairs], x.kind, spelled=True)


def roll(x: Spec, shift: Any, axis: Any) -> Spec:
    rank = tensor_spec(x).rank
    if axis is not None:
        axes = [axis_index(one, rank) for one in listed(axis)]  # an axis may be named twice
        if isinstance(shift, tuple | list) and len(shift) not in (1, len(axes)) and len(axes) != 1:
            raise ShapeError(f"{len(shift)} shifts are given for {len(axes)} axes")
    return Spec(x.dims, x.kind, spelled=x.spelled)


def pad_widths(pad_width: Any, rank: int) -> list[tuple[Any, Any]]:
    """NumPy's forms of `pad_width` as one (before, after) for each axis."""
    if isinstance(pad_width, Spec):
        raise KindError("pad_width must be an int or a tuple, not a tensor")
    rows = listed(pad_width)
    pairs = (
        [listed(row) for row in rows] if any(isinstance(r, list | tuple) for r in rows) else [rows]
    )
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        forms = f"an int, (before, after), or one such pair for each of the {rank} axes"
        raise ShapeError(f"pad_width must be {forms}")
    return [(pair[0], pair[-1]) for pair in (pairs * rank)[:rank]]


def pad(x: Spec, pad_width: Any, **_: Any) -> Spec:
    dims = list(tensor_spec(x).dims)
    for axis, pair in enumerate(pad_widths(pad_width, x.rank)):
        extra = as_size(pair[0]) + as_size(pair[1])
        if not (extra == 0 and is_const(extra)):
            dims[axis] = dims[axis] + extra
    return Spec(dims, x.kind)
