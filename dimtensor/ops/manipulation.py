"""Ops that rearrange a tensor's elements."""

from __future__ import annotations

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import op
from dimtensor.core.tensor import AnyTensor, ShapeLike, Tensor
from dimtensor.shapes.rules import axes, reshaping

__all__ = ["reshape", "swapaxes"]


@op(reshaping.reshape, grad={"x": lambda g, x: g.reshape(x.shape)})
def reshape(
    xp: Namespace, x: Tensor, /, shape: ShapeLike, *, copy: bool | None = None
) -> AnyTensor:
    """The same elements in a new shape. One size may be -1. An untouched axis keeps its name.

    >>> dt.reshape(dt.zeros((Batch(2), 6)), (2, 3, -1)).dims
    (Batch(2), Const(3), Const(2))
    """
    return xp.reshape(x, tuple(shape) if isinstance(shape, tuple | list) else (shape,), copy=copy)


@op(axes.swapaxes, grad={"x": lambda g, axis1, axis2: g.swapaxes(axis1, axis2)})
def swapaxes(xp: Namespace, x: Tensor, /, axis1: int, axis2: int) -> AnyTensor:
    """A view of `x` with two axes exchanged. PyTorch equivalent: `x.transpose(axis1, axis2)`."""
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return xp.permute_dims(x, tuple(order))
