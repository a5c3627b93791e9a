"""Ops that move, add or drop axes. Each returns a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from dimtensor.core.fast import always
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Data, Operand, Tensor
from dimtensor.ops.constructors.data import as_operand
from dimtensor.shapes.rules.shaping import axes as rules
from dimtensor.shapes.rules.shaping import joining

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "expand_dims",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "squeeze",
    "swapaxes",
    "transpose",
]


def reshaped_back(g: Any, x: Any) -> Any:
    """The gradient of an op that keeps the elements and their order."""
    return g.reshape(x.dims)


def _order(axes: Any, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))[::-1]
    return tuple(axis % rank for axis in (axes if isinstance(axes, Sequence) else [axes]))


def _permuted_back(xp: Any, g: Any, axes: Any) -> Any:
    return xp.permute_dims(g, tuple(map(_order(axes, g.ndim).index, range(g.ndim))))


@op(rules.transpose, Does.VIEW, grad={"x": _permuted_back})
def permute_dims(xp: Namespace, x: Tensor, /, axes: Sequence[int]) -> AnyTensor:
    """`x` with its axes in a new order: axis `i` of the result is axis `axes[i]` of `x`.

    >>> dt.permute_dims(dt.zeros((Batch(2), Seq(3), 4)), (2, 0, 1)).dims
    (Const(4), Batch(2), Seq(3))
    """
    return xp.permute_dims(x, _order(axes, x.ndim))


@op(rules.transpose, Does.VIEW, grad={"x": _permuted_back})
def transpose(xp: Namespace, x: Data, /, axes: Sequence[int] | None = None) -> AnyTensor:
    """As `permute_dims`; without `axes` they are reversed. PyTorch's `transpose` is `swapaxes`."""
    x = xp.asarray(x)
    return xp.permute_dims(x, _order(axes, x.ndim))


@op(
    rules.swapaxes,
    Does.VIEW,
    grad={"x": lambda g, axis1, axis2: g.swapaxes(axis1, axis2)},
    fast=always(lambda x, axis1, axis2: x.swapaxes(axis1, axis2)),
)
def swapaxes(xp: Namespace, x: Tensor, /, axis1: int, axis2: int) -> AnyTensor:
    """`x` with two axes exchanged. PyTorch equivalent: `x.transpose(axis1, axis2)`."""
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return xp.permute_dims(x, tuple(order))


@op(rules.matrix_transpose, Does.VIEW, grad={"x": lambda g: g.swapaxes(-1, -2)})
def matrix_transpose(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`x.mT`: `[*B, M, N]` becomes `[*B, N, M]`."""
    return x.mT if xp is np else xp.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@op(rules.transpose_matrix, Does.VIEW, name="T", grad={"x": lambda g: g.swapaxes(0, 1)})
def transpose_matrix(xp: Namespace, x: Data, /) -> AnyTensor:
    """`x.T`: `[M, N]` becomes `[N, M]`. Any other rank is an error."""
    return cast(Tensor, x).T if xp is np else xp.permute_dims(x, (1, 0))


@op(
    rules.moveaxis,
    Does.VIEW,
    grad={"x": lambda xp, g, source, destination: xp.moveaxis(g, destination, source)},
)
def moveaxis(
    xp: Namespace, x: Tensor, /, source: int | Sequence[int], destination: int | Sequence[int]
) -> AnyTensor:
    """`x` with the axes at `source` moved to `destination`. The others keep their order."""
    return xp.permute_dims(x, tuple(rules.moved_order(x.ndim, source, destination)))


@op(rules.expand_dims, Does.VIEW, grad={"x": reshaped_back})
def expand_dims(xp: Namespace, x: Data, /, axis: int | tuple[int, ...] = 0) -> AnyTensor:
    """`x` with a new axis of Const 1 at each position in `axis`, counted in the result.

    >>> dt.expand_dims(dt.zeros((Batch(2), 3)), axis=1).dims
    (Batch(2), Const(1), Const(3))
    """
    return xp.expand_dims(x, axis=axis)


@op(rules.squeeze, Does.VIEW, grad={"x": reshaped_back})
def squeeze(xp: Namespace, x: Data, /, axis: int | tuple[int, ...]) -> AnyTensor:
    """`x` without the axes in `axis`, which have size 1.

    They must be named: dropping every such axis would drop a batch of one too.
    """
    return xp.squeeze(x, axis=axis)


def raised(xp: Namespace, x: Any, rank: int) -> AnyTensor:
    """`x` with axes of size 1 added, up to `rank`."""
    x = as_operand(xp, x)
    return xp.reshape(x, joining.padded_shape(x.shape, rank))


@op(joining.at_least(1), Does.VIEW, grad={"x": reshaped_back})
def atleast_1d(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`x`, or `[1]` if it is a scalar."""
    return raised(xp, x, 1)


@op(joining.at_least(2), Does.VIEW, grad={"x": reshaped_back})
def atleast_2d(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`x` with at least two axes: `[N]` becomes `[1, N]`."""
    return raised(xp, x, 2)


@op(joining.at_least(3), Does.VIEW, grad={"x": reshaped_back})
def atleast_3d(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`x` with at least three axes: `[N]` becomes `[1, N, 1]`, and `[M, N]` becomes `[M, N, 1]`."""
    return raised(xp, x, 3)
