"""Ops that turn a tensor over, or add, remove or set items along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.core.facts import by_trial
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Count, Data, Operand, Tensor
from dimtensor.dims import ShapeError, ShapeIndexError
from dimtensor.ops.indexing.keys import along, along_lines, setitem
from dimtensor.ops.shaping.joining import alike
from dimtensor.shapes.rules.shaping import editing as rules

__all__ = ["delete", "fliplr", "flipud", "insert", "put_along_axis", "rot90"]


@op(rules.of_rank(2), Does.VIEW, grad=Grad.DERIVED)
def fliplr(xp: Namespace, x: Data, /) -> AnyTensor:
    """`flip(x, axis=1)`."""
    return xp.flip(x, axis=1)


@op(rules.of_rank(1), Does.VIEW, grad=Grad.DERIVED)
def flipud(xp: Namespace, x: Data, /) -> AnyTensor:
    """`flip(x, axis=0)`."""
    return xp.flip(x, axis=0)


@op(rules.rot90, Does.VIEW, grad=Grad.DERIVED)
def rot90(xp: Namespace, x: Data, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> AnyTensor:
    """`x` turned `k` quarters, from the first of `axes` to the second: `[H, W]` gives `[W, H]`.

    >>> dt.rot90(dt.asarray([[1, 2]])).tolist()
    [[2], [1]]
    """
    x = xp.asarray(x)
    first, second = axes
    order = list(range(x.ndim))
    if k % 2:
        order[first], order[second] = order[second], order[first]
    reversed_axes = ((), (second,), (first, second), (first,))[k % 4]
    return xp.permute_dims(xp.flip(x, axis=reversed_axes), tuple(order))


def _line(xp: Namespace, x: Array, axis: int | None) -> tuple[Array, int]:
    return (xp.reshape(x, (-1,)), 0) if axis is None else (x, axis % x.ndim)


@op(rules.delete, Does.COMPUTE, grad=Grad.DERIVED, sizes=by_trial)
def delete(
    xp: Namespace,
    x: Data,
    /,
    obj: int | slice | Sequence[int | Tensor] | Tensor,
    axis: int | None = None,
) -> AnyTensor:
    """A copy of `x`, flattened unless `axis` is given, without the items that `obj` indexes.

    One index leaves `N - 1` of `N`. Several leave Dyn, as they may repeat.
    """
    x = xp.asarray(x)
    source, axis = _line(xp, x, axis)
    if type(obj) is int and -source.shape[axis] <= obj < source.shape[axis]:
        sides = slice(obj), slice(obj % source.shape[axis] + 1, None)
        return xp.concat([source[along(axis, source.ndim, side)] for side in sides], axis=axis)
    kept: Array = xp.ones(source.shape[axis], dtype=xp.bool)
    try:
        kept[list(obj) if isinstance(obj, tuple) else obj] = False
    except IndexError as error:
        raise ShapeIndexError(f"delete: {tuple(x.shape)}: {error}") from None
    if xp is NUMPY:
        return xp.delete(source, ~kept, axis)
    return xp.take(source, xp.nonzero(kept)[0], axis=axis)


@op(rules.insert, Does.COMPUTE, grad=Grad.DERIVED)
def insert(
    xp: Namespace,
    x: Data,
    /,
    obj: Count,
    values: Operand | Sequence[Any],
    axis: int | None = None,
) -> AnyTensor:
    """A copy of `x`, flattened unless `axis` is given, with `values` before the one index `obj`.

    `values` is one item, or several along its first axis. Unlike NumPy's, the dtypes are promoted.

    >>> dt.insert(dt.zeros((Batch(2), 3)), 0, 1, axis=1).dims
    (Batch(2), Const(4))
    """
    x = xp.asarray(x)
    source, new = alike(xp, (x, values))
    source, axis = _line(xp, source, axis)
    if abs(index := int(obj)) > source.shape[axis]:  # one in a tensor, which the rule cannot check
        raise ShapeIndexError(f"insert: {tuple(x.shape)}: index {index} is out of range")
    count = new.shape[0] if new.ndim == source.ndim else 1
    try:
        block = xp.broadcast_to(new, (count, *source.shape[:axis], *source.shape[axis + 1 :]))
    except ValueError:  # a list has a size that the rule does not know
        raise ShapeError(f"insert: {tuple(x.shape)}: values {new.shape} do not fit") from None
    before, after = (
        source[along(axis, source.ndim, s)] for s in (slice(index), slice(index, None))
    )
    return xp.concat([before, xp.moveaxis(block, 0, axis), after], axis=axis)


@op(rules.put_along_axis, Does.WRITE, grad=Grad.MISSING)
def put_along_axis(
    xp: Namespace, x: Tensor, indices: Tensor, /, values: Operand, axis: int
) -> AnyTensor:
    """Set the elements that `take_along_axis` picks, in place, and return `x`.

    >>> dt.put_along_axis(dt.zeros((2, 2)), dt.asarray([[1], [0]]), 1, axis=1).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return xp.asarray(op_of(setitem).body(xp, x, along_lines(xp, x.shape, indices, axis), values))
