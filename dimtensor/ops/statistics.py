"""Means, spreads and correlations. Of integers, each is float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dimtensor.core.dtypes import DTypeLike, kind_of
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Grad, op
from dimtensor.core.promotion import promote_to_float
from dimtensor.core.tensor import AnyTensor, Axes, Data, Operand
from dimtensor.ops.data import as_operand
from dimtensor.ops.reduction import reduced_count, with_axes
from dimtensor.shapes.rules import reduction as rules
from dimtensor.shapes.rules.basics import axis_indices, floating
from dimtensor.shapes.spec import Kind

__all__ = ["average", "corrcoef", "cov", "mean", "std", "var"]


def moment(xp: Namespace, function: Any, x: Array, **options: Any) -> AnyTensor:
    """Apply a mean or a spread. Integers are added up in float64, which float32 would round."""
    x = xp.asarray(x)
    if kind_of(x.dtype) >= Kind.FLOAT:
        return xp.asarray(function(x, **options))
    wide = x if xp is NUMPY else xp.astype(x, xp.float64)  # NumPy widens as it goes
    return xp.astype(xp.asarray(function(wide, **options)), xp.float32)


def widened(xp: Namespace, x: Array) -> Array:
    """`x` in floats that its sums need: float32 would round integers, and float16 overflow."""
    if kind_of(x.dtype) < Kind.FLOAT:
        return xp.astype(x, xp.float64)
    return xp.astype(x, xp.float32) if xp.finfo(x.dtype).bits < 32 else x


def float_dtype(xp: Namespace, *arrays: Array) -> Any:
    """The dtype of a result of these arrays that is never whole."""
    floats = [x.dtype for x in arrays if kind_of(x.dtype) >= Kind.FLOAT]
    return xp.result_type(*floats) if floats else xp.float32


def _mean_gradient(xp: Any, g: Any, x: Any, axis: Axes) -> Any:
    share = with_axes(g, x.shape, axis) / max(reduced_count(x.shape, axis), 1)
    return xp.broadcast_to(share, x.shape)


def _var_gradient(g: Any, x: Any, axis: Axes, correction: float, ddof: float) -> Any:
    freedom = reduced_count(x.shape, axis) - _correction(correction, ddof)
    return with_axes(g, x.shape, axis) * 2 / freedom * (x - x.mean(axis=axis, keepdims=True))


def _std_gradient(
    xp: Any, g: Any, out: Any, x: Any, axis: Axes, correction: float, ddof: float
) -> Any:
    """Where all elements are equal the gradient is taken to be 0, as in PyTorch."""
    return _var_gradient(g / xp.where(out == 0, math.inf, 2 * out), x, axis, correction, ddof)


def _correction(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("correction and ddof are two names for one option; give only one")
    return correction or ddof


@op(rules.reduction(floating), grad={"x": _mean_gradient})
def mean(
    xp: Namespace,
    x: Data,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> AnyTensor:
    """The mean over `axis`, or over all axes, with `dtype` as the type of the result.

    >>> dt.mean(dt.asarray([[1, 2], [3, 5]]), axis=0).tolist()
    [2.0, 3.5]
    """
    if dtype is None:
        return moment(xp, xp.mean, x, axis=axis, keepdims=keepdims)
    if xp is NUMPY:
        return xp.mean(x, axis=axis, dtype=dtype, keepdims=keepdims)
    found = moment(xp, xp.mean, xp.astype(x, dtype), axis=axis, keepdims=keepdims)
    return xp.astype(found, dtype)


@op(rules.reduction(lambda _: Kind.FLOAT), grad={"x": _var_gradient})
def var(
    xp: Namespace,
    x: Data,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> AnyTensor:
    """The variance, whose divisor is the count minus `correction` (in NumPy, `ddof`)."""
    correction = _correction(correction, ddof)
    return moment(xp, xp.var, x, axis=axis, correction=correction, keepdims=keepdims)


@op(rules.reduction(lambda _: Kind.FLOAT), grad={"x": _std_gradient})
def std(
    xp: Namespace,
    x: Data,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> AnyTensor:
    """The standard deviation: the square root of `var`."""
    correction = _correction(correction, ddof)
    return moment(xp, xp.std, x, axis=axis, correction=correction, keepdims=keepdims)


@op(rules.average, grad=Grad.DERIVED)
def average(
    xp: Namespace,
    x: Data,
    /,
    axis: Axes = None,
    weights: Operand | Sequence[float] | None = None,
    *,
    keepdims: bool = False,
) -> AnyTensor:
    """The weighted mean. `weights` has the shape of `x`, or is a vector along the one `axis`."""
    if weights is None:
        return moment(xp, xp.mean, x, axis=axis, keepdims=keepdims)
    values, shares = promote_to_float(xp, x, weights)
    if shares.ndim != values.ndim:
        (position,) = axis_indices(axis, values.ndim)
        shares = xp.reshape(shares, (shares.shape[0], *[1] * (values.ndim - 1 - position)))
    total = xp.sum(xp.broadcast_to(shares, values.shape), axis=axis, keepdims=keepdims)
    return xp.divide(xp.sum(values * shares, axis=axis, keepdims=keepdims), total)


def _covariance(xp: Namespace, x: Any, y: Any, rowvar: bool, ddof: float) -> tuple[Array, Any]:
    """The matrix in floats that are wide enough, and the dtype to give it."""
    given = [as_operand(xp, table) for table in (x, y) if table is not None]
    rows = [t[None, :] if t.ndim == 1 else t if rowvar else xp.matrix_transpose(t) for t in given]
    table = xp.concat([widened(xp, row) for row in rows], axis=0)
    table = table - xp.mean(table, axis=1, keepdims=True)
    products = xp.matmul(table, xp.conj(xp.matrix_transpose(table)))
    return xp.divide(products, max(table.shape[1] - ddof, 0)), float_dtype(xp, *given)


@op(rules.covariance, grad=Grad.DERIVED)
def cov(
    xp: Namespace,
    x: Data,
    y: Data | None = None,
    /,
    *,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
) -> AnyTensor:
    """The covariance matrix of the variables in the rows of `x` and `y`, or in their columns.

    The divisor is the count minus `ddof`, which is by default 1, or with `bias` 0.
    One vector gives a scalar. A matrix always gives a matrix, even with a single variable.
    """
    x = xp.asarray(x)
    matrix, dtype = _covariance(xp, x, y, rowvar, int(not bias) if ddof is None else ddof)
    return xp.astype(matrix[0, 0] if y is None and x.ndim == 1 else matrix, dtype, copy=False)


@op(rules.covariance, grad=Grad.DERIVED)
def corrcoef(xp: Namespace, x: Data, y: Data | None = None, /, *, rowvar: bool = True) -> AnyTensor:
    """The correlation matrix: `cov`, with each variable scaled to variance 1."""
    x = xp.asarray(x)
    matrix, dtype = _covariance(xp, x, y, rowvar, 0)
    spread = xp.sqrt(xp.real(xp.linalg.diagonal(matrix)))
    matrix = matrix / spread[:, None] / spread[None, :]
    if kind_of(matrix.dtype) is Kind.FLOAT:  # rounding may have passed the limits
        matrix = xp.clip(matrix, -1, 1)
    return xp.astype(matrix[0, 0] if y is None and x.ndim == 1 else matrix, dtype, copy=False)
