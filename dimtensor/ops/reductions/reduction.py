"""Ops that remove axes by combining their elements. Without `axis`, each removes them all."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.facts import in_64_bits
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Axes, BoolTensor, Data, IntTensor
from dimtensor.ops.accumulation import accumulated, total
from dimtensor.ops.fused import widened
from dimtensor.shapes.rules.basics import axis_indices, promoted
from dimtensor.shapes.rules.reduction import counted, reduction
from dimtensor.shapes.spec import Kind

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "min",
    "prod",
    "ptp",
    "sum",
]


def with_axes(reduced: Any, shape: tuple[int, ...], axis: Axes) -> Any:
    """The result of reducing a tensor of this shape, with size 1 for each axis that it lost."""
    axes = axis_indices(axis, len(shape))
    return reduced.reshape(tuple(1 if i in axes else size for i, size in enumerate(shape)))


def _extreme_gradient(xp: Any, g: Any, out: Any, x: Any, axis: Axes) -> Any:
    """Elements that tie share the gradient."""
    chosen = (x == with_axes(out, x.shape, axis)) | (x != x)
    return widened(xp, with_axes(g, x.shape, axis)) / chosen.sum(axis=axis, keepdims=True) * chosen


def _product_gradient(xp: Any, g: Any, x: Any, axis: Axes) -> Any:
    """The product of the other elements, found without dividing by a zero."""
    zero = x == 0
    nonzero = xp.where(zero, 1, widened(xp, x))
    others = nonzero.prod(axis=axis, keepdims=True) / nonzero
    other_zeros = zero.sum(axis=axis, keepdims=True) - zero
    return with_axes(g, x.shape, axis) * xp.where(other_zeros == 0, others, 0)


@op(
    reduction(counted),
    Does.REDUCE,
    grad={"x": lambda xp, g, x, axis: xp.broadcast_to(with_axes(g, x.shape, axis), x.shape)},
    dtype=in_64_bits,
)
def sum(
    xp: Namespace,
    x: Data,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> AnyTensor:
    """The sum. Booleans and narrow integers are summed as 64-bit integers.

    >>> dt.sum(dt.ones((Batch(2), 3)), axis=-1, keepdims=True).dims
    (Batch(2), Const(1))
    """
    return total(xp, x, axis, keepdims, dtype)


@op(reduction(counted), Does.REDUCE, grad={"x": _product_gradient}, dtype=in_64_bits)
def prod(
    xp: Namespace,
    x: Data,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> AnyTensor:
    """The product."""
    function = np.multiply.reduce if xp is NUMPY else xp.prod
    return accumulated(xp, function, x, axis, dtype, keepdims=keepdims)


@op(reduction(promoted, picks=True), Does.REDUCE, grad={"x": _extreme_gradient})
def max(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The greatest element, or NaN if there is one."""
    return xp.max(x, axis=axis, keepdims=keepdims)


@op(reduction(promoted, picks=True), Does.REDUCE, grad={"x": _extreme_gradient})
def min(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The least element, or NaN if there is one."""
    return xp.min(x, axis=axis, keepdims=keepdims)


amax, amin = max, min


@op(reduction(promoted, picks=True), Does.REDUCE, grad=Grad.DERIVED)
def ptp(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The greatest element minus the least."""
    return xp.max(x, axis=axis, keepdims=keepdims) - xp.min(x, axis=axis, keepdims=keepdims)


@op(reduction(lambda _: Kind.INT, picks=True), Does.REDUCE, grad=Grad.ZERO)
def argmax(
    xp: Namespace, x: Data, /, axis: int | None = None, *, keepdims: bool = False
) -> IntTensor:
    """The index of the first greatest element; without `axis`, among the flattened elements."""
    return xp.argmax(x, axis=axis, keepdims=keepdims)


@op(reduction(lambda _: Kind.INT, picks=True), Does.REDUCE, grad=Grad.ZERO)
def argmin(
    xp: Namespace, x: Data, /, axis: int | None = None, *, keepdims: bool = False
) -> IntTensor:
    """The index of the first least element; without `axis`, among the flattened elements."""
    return xp.argmin(x, axis=axis, keepdims=keepdims)


@op(reduction(lambda _: Kind.INT), Does.REDUCE, grad=Grad.ZERO)
def count_nonzero(
    xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False
) -> IntTensor:
    """How many elements are not zero."""
    count = xp.count_nonzero(x, axis=axis, keepdims=keepdims)
    return xp.asarray(count, dtype=np.intp) if isinstance(count, int) else count


@op(reduction(lambda _: Kind.BOOL), Does.REDUCE, grad=Grad.ZERO)
def all(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> BoolTensor:
    """Whether no element is zero."""
    return xp.all(x, axis=axis, keepdims=keepdims)


@op(reduction(lambda _: Kind.BOOL), Does.REDUCE, grad=Grad.ZERO)
def any(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> BoolTensor:
    """Whether some element is not zero."""
    return xp.any(x, axis=axis, keepdims=keepdims)
