"""The rules of ops that turn a tensor over, or add, remove or set items along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError, ShapeIndexError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import (
    as_size,
    axis_index,
    axis_indices,
    listed,
    need_rank,
    promoted,
    tensor_spec,
)
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.rules.indexing import getitem, setitem, take_along_axis
from dimtensor.shapes.rules.shaping.axes import reordered
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import KindError, Spec, operand, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Symbolic


def of_rank(least: int) -> Callable[..., Spec]:
    """The rule of an op that keeps shape and kind, and needs so many axes."""

    def rule(x: Spec, **_: Any) -> Spec:
        need_rank(tensor_spec(x), least)
        return Spec(x.dims, x.kind, spelled=x.spelled)

    return rule


def rot90(x: Spec, k: Any, axes: Any) -> Spec:
    order = list(range(tensor_spec(x).rank))
    if len(listed(axes)) != 2:
        raise ShapeError("axes must name the two axes of the plane")
    first, second = axis_indices(axes, x.rank)
    if isinstance(k, Spec):
        raise KindError("k decides the shape, so it must be an int; convert it with int()")
    if k % 2 if isinstance(k, int) else choose((False, True)):
        order[first], order[second] = second, first
    return reordered(x, order)


def _line(x: Spec, axis: Any) -> tuple[Spec, int]:
    return (flatten(x), 0) if axis is None else (x, axis_index(axis, tensor_spec(x).rank))


def delete(x: Spec, obj: Any, axis: Any) -> Spec:
    x, axis = _line(x, axis)
    if obj is SOMETHING:
        return with_dim(x, axis, UNKNOWN)
    key = (*[slice(None)] * axis, list(obj) if isinstance(obj, tuple) else obj)
    picked = getitem(x, key)
    if isinstance(obj, slice):
        return with_dim(x, axis, x.dims[axis] - picked.dims[axis])
    return with_dim(x, axis, x.dims[axis] - 1 if picked.rank < x.rank else UNKNOWN)


def insert(x: Spec, obj: Any, values: Any, axis: Any) -> Spec:
    x, axis = _line(x, axis)
    dim, new = x.dims[axis], operand(values)
    index = as_size(obj) if isinstance(obj, Spec) and not obj.dims else obj
    if not isinstance(index, int | Symbolic):
        raise KindError("the index must be one int")
    if at_least(index, dim + 1) or at_least(-index, dim + 1):
        raise ShapeIndexError(
            f"index {show(index)} is out of range for axis {axis}, of {show(dim)}"
        )
    count = new.dims[0] if new.rank == x.rank else 1
    stretch(new.dims, [count, *x.dims[:axis], *x.dims[axis + 1 :]])
    return Spec(with_dim(x, axis, dim + count).dims, promoted(x.kind, new.kind))


def put_along_axis(x: Spec, indices: Any, values: Any, axis: Any) -> Spec:
    setitem(take_along_axis(x, indices, axis), ..., values)
    return Spec(x.dims, x.kind)
