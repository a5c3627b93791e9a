"""The rules of ops that move, add or drop axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ShapeError, ShapeIndexError
from dimtensor.shapes.algebra import equal, mismatch
from dimtensor.shapes.cases import warn
from dimtensor.shapes.rules.basics import (
    axis_index,
    axis_indices,
    is_one,
    listed,
    need_rank,
    tensor_spec,
)
from dimtensor.shapes.spec import KindError, Spec, show


def reordered(x: Spec, order: Sequence[int]) -> Spec:
    """`x` with its axes in this order."""
    return Spec([x.dims[axis] for axis in order], x.kind, spelled=x.spelled)


def permuted(x: Spec, order: Sequence[int], hint: str) -> Spec:
    """`x` with its axes in this order, and a warning if that is the order they had."""
    if list(order) == list(range(x.rank)):
        warn("shape-transpose", f"this changes nothing; {hint}")
    return reordered(x, order)


def swapaxes(x: Spec, axis1: Any, axis2: Any) -> Spec:
    order = list(range(tensor_spec(x).rank))
    first, second = axis_index(axis1, x.rank), axis_index(axis2, x.rank)
    order[first], order[second] = second, first
    return permuted(x, order, "both arguments name the same axis")


def transpose(x: Spec, axes: Any) -> Spec:
    """`axes` is the new order of all the axes. None reverses them."""
    rank = tensor_spec(x).rank
    if axes is None:
        return permuted(x, range(rank)[::-1], "to make a column of a vector, write x[:, None]")
    if isinstance(axes, Spec):
        raise KindError("the axes decide the shape, so they must be ints; convert with tolist")
    given = listed(axes)
    hint = "the arguments are the new order of all the axes"
    if len(given) == 2:
        hint += f"; to exchange two, use swapaxes({given[0]}, {given[1]})"
    if len(given) != rank:
        raise ShapeError(f"{len(given)} axes are given for rank {rank}: {hint}")
    return permuted(x, axis_indices(given, rank), hint)


def matrix_transpose(x: Spec) -> Spec:
    need_rank(tensor_spec(x), 2)
    return swapaxes(x, -1, -2)


def transpose_matrix(x: Spec) -> Spec:
    if tensor_spec(x).rank < 2:
        raise ShapeError("x.T needs a matrix; to make a column of a vector, write x[:, None]")
    if x.rank > 2:
        raise ShapeError("x.T needs a matrix; x.mT exchanges the last two axes of any tensor")
    return reordered(x, (1, 0))


def moved_order(rank: int, source: Any, destination: Any) -> list[int]:
    """The order of the axes once those at `source` stand at `destination`."""
    old, new = axis_indices(listed(source), rank), axis_indices(listed(destination), rank)
    if len(old) != len(new):
        raise ShapeError(f"source names {len(old)} axes, but destination {len(new)}")
    order = [axis for axis in range(rank) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        order.insert(position, axis)
    return order


def moveaxis(x: Spec, source: Any, destination: Any) -> Spec:
    order = moved_order(tensor_spec(x).rank, source, destination)
    return permuted(x, order, "source and destination are the same")


def expand_dims(x: Spec, axis: Any) -> Spec:
    dims = list(tensor_spec(x).dims)
    try:
        positions = axis_indices(listed(axis), x.rank + len(listed(axis)))
    except ShapeError as error:  # the standard asks for an IndexError on a repeated axis too
        raise ShapeIndexError(str(error)) from None
    for position in sorted(positions):
        dims.insert(position, 1)
    return Spec(dims, x.kind, spelled=True)


def squeeze(x: Spec, axis: Any) -> Spec:
    dims = tensor_spec(x).dims
    if axis is None:
        ones = tuple(i for i, dim in enumerate(dims) if is_one(dim))
        example = f", as in axis={ones[0] if len(ones) == 1 else ones}" if ones else ""
        raise ShapeError(f"name the axes to drop{example}, or a batch of one would be dropped too")
    axes = axis_indices(axis, x.rank)
    for i in axes:
        if equal(dims[i], 1) is False:
            reason = f"axis {i} is {show(dims[i])}, not 1; x[0] takes one item of any axis"
            raise mismatch(reason, dims[i], 1)
    return Spec([dim for i, dim in enumerate(dims) if i not in axes], x.kind)


def along(x: Spec, axis: Any = None, **_: Any) -> Spec:
    """An op that works along `axis`, which may be several or None, and keeps shape and kind."""
    axis_indices(axis, tensor_spec(x).rank)
    return Spec(x.dims, x.kind, spelled=x.spelled)
