"""Means, spreads and correlations. Of integers, each is float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dimtensor.core.dtypes import DTypeLike, kind_of
from dimtensor.core.facts import count, dims_of
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import promote_to_float
from dimtensor.core.tensor import AnyTensor, Axes, Data, Operand
from dimtensor.ops.accumulation import (
    is_half,
    mean_of,
    reduced_count,
    sum_of_squares,
    summable,
    total,
)
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.fused import widened
from dimtensor.ops.reductions.reduction import with_axes
from dimtensor.shapes.rules import reduction as rules
from dimtensor.shapes.rules.basics import axis_indices, floating
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent
from dimtensor.system.forks import uses_blas

__all__ = ["average", "corrcoef", "cov", "mean", "std", "var"]


def _of_integers(xp: Namespace, function: Any, x: Array, **options: Any) -> AnyTensor:
    """A mean or a spread, as float32. It is found in float64, as float32 would round the terms."""
    wide = x if xp is NUMPY else xp.astype(x, xp.float64)  # NumPy widens as it goes
    return xp.astype(xp.asarray(function(wide, **options)), xp.float32)


def _mean(xp: Namespace, x: Array, axis: Axes, keepdims: bool) -> AnyTensor:
    x = xp.asarray(x)
    if kind_of(x.dtype) < Kind.FLOAT:
        return _of_integers(xp, xp.mean, x, axis=axis, keepdims=keepdims)
    return mean_of(xp, x, axis, keepdims)


def _spread(
    xp: Namespace, x: Array, axis: Axes, correction: float, keepdims: bool, *, root: bool
) -> AnyTensor:
    """The variance, or its root."""
    x, plain = xp.asarray(x), xp.std if root else xp.var
    options = {"axis": axis, "correction": correction, "keepdims": keepdims}
    if kind_of(x.dtype) < Kind.FLOAT:
        return _of_integers(xp, plain, x, **options)
    if is_half(x):
        wide = _spread(xp, summable(xp, x), axis, correction, keepdims, root=root)
        return xp.astype(xp.asarray(wide), x.dtype)
    count = reduced_count(x.shape, axis)
    if not x.size or count <= correction:
        return plain(x, **options)
    deviations = x - mean_of(xp, x, axis, True)
    # Far from 0, the rounding of the mean is no small part of them. Their sum tells what it was.
    drift = abs(total(xp, deviations, axis, keepdims))
    squares = sum_of_squares(xp, deviations, axis, keepdims, spare=True) - drift * (drift / count)
    variance = xp.maximum(squares / (count - float(correction)), 0.0)
    return xp.sqrt(variance) if root else variance


def float_dtype(xp: Namespace, *arrays: Array) -> Any:
    """The dtype of a result of these arrays that is never whole."""
    floats = [x.dtype for x in arrays if kind_of(x.dtype) >= Kind.FLOAT]
    return xp.result_type(*floats) if floats else xp.float32


def _mean_gradient(xp: Any, g: Any, x: Any, axis: Axes) -> Any:
    share = widened(xp, with_axes(g, x.shape, axis)) / max(reduced_count(x.shape, axis), 1)
    return xp.broadcast_to(share, x.shape)


def _var_gradient(xp: Any, g: Any, x: Any, axis: Axes, correction: float, ddof: float) -> Any:
    freedom = reduced_count(x.shape, axis) - _correction(correction, ddof)
    g, x = widened(xp, g), widened(xp, x)
    return with_axes(g, x.shape, axis) * 2 / freedom * (x - x.mean(axis=axis, keepdims=True))


def _std_gradient(
    xp: Any, g: Any, out: Any, x: Any, axis: Axes, correction: float, ddof: float
) -> Any:
    """Where all elements are equal the gradient is taken to be 0, as in PyTorch."""
    of_variance = g / xp.where(out == 0, math.inf, 2 * widened(xp, out))
    return _var_gradient(xp, of_variance, x, axis, correction, ddof)


def _correction(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("correction and ddof are two names for one option; give only one")
    return correction or ddof


@op(rules.reduction(floating), Does.REDUCE, grad={"x": _mean_gradient})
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
        return _mean(xp, x, axis, keepdims)
    if xp is NUMPY and np.dtype(dtype).char not in "eEfF":  # the floats that a long sum outgrows
        return xp.mean(x, axis=axis, dtype=dtype, keepdims=keepdims)
    found = _mean(xp, xp.astype(xp.asarray(x), dtype, copy=False), axis, keepdims)
    return xp.astype(xp.asarray(found), dtype, copy=False)


@op(rules.reduction(lambda _: Kind.FLOAT), Does.REDUCE, grad={"x": _var_gradient})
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
    return _spread(xp, x, axis, _correction(correction, ddof), keepdims, root=False)


@op(rules.reduction(lambda _: Kind.FLOAT), Does.REDUCE, grad={"x": _std_gradient})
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
    return _spread(xp, x, axis, _correction(correction, ddof), keepdims, root=True)


@op(rules.average, Does.REDUCE, grad=Grad.DERIVED)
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
        return _mean(xp, x, axis, keepdims)
    values, shares = promote_to_float(xp, x, weights)
    dtype = xp.result_type(values.dtype, shares.dtype)
    values, shares = summable(xp, values), summable(xp, shares)
    if shares.ndim != values.ndim:
        (position,) = axis_indices(axis, values.ndim)
        shares = xp.reshape(shares, (shares.shape[0], *[1] * (values.ndim - 1 - position)))
    whole = total(xp, xp.broadcast_to(shares, values.shape), axis, keepdims)
    found = xp.divide(total(xp, values * shares, axis, keepdims), whole)
    return xp.astype(xp.asarray(found), dtype, copy=False)


def _covariance(xp: Namespace, x: Any, y: Any, rowvar: bool, ddof: float) -> tuple[Array, Any]:
    """The matrix in floats that are wide enough, and the dtype to give it."""
    given = [as_operand(xp, table) for table in (x, y) if table is not None]
    rows = [t[None, :] if t.ndim == 1 else t if rowvar else xp.matrix_transpose(t) for t in given]
    table = xp.concat([summable(xp, row) for row in rows], axis=0)
    for _ in range(2):  # the second pass takes out the rounding of the first mean
        table = table - mean_of(xp, table, 1, True)
    products = xp.matmul(table, xp.conj(xp.matrix_transpose(table)))
    return xp.divide(products, max(table.shape[1] - ddof, 0)), float_dtype(xp, *given)


def _cost(out: Any, x: Any, rowvar: bool, **_: Any) -> Extent:
    return 2 * count(out) * dims_of(x)[-1 if rowvar else 0]


@op(rules.covariance, Does.REDUCE, grad=Grad.DERIVED, cost=_cost)
@uses_blas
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


@op(rules.covariance, Does.REDUCE, grad=Grad.DERIVED, cost=_cost)
@uses_blas
def corrcoef(xp: Namespace, x: Data, y: Data | None = None, /, *, rowvar: bool = True) -> AnyTensor:
    """The correlation matrix: `cov`, with each variable scaled to variance 1."""
    x = xp.asarray(x)
    matrix, dtype = _covariance(xp, x, y, rowvar, 0)
    spread = xp.sqrt(xp.real(xp.linalg.diagonal(matrix)))
    matrix = matrix / spread[:, None] / spread[None, :]
    if kind_of(matrix.dtype) is Kind.FLOAT:  # rounding may have passed the limits
        matrix = xp.clip(matrix, -1, 1)
    return xp.astype(matrix[0, 0] if y is None and x.ndim == 1 else matrix, dtype, copy=False)
