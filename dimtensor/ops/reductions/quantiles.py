"""Medians, quantiles and percentiles, also of what is not NaN. Of integers, each is float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from dimtensor.core.facts import like
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Axes, Data, Operand
from dimtensor.ops.accumulation import is_half, reduced_count
from dimtensor.shapes.rules import reduction as rules
from dimtensor.shapes.rules.basics import axis_indices
from dimtensor.shapes.spec import Kind

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

Method = Literal["linear", "lower", "higher", "nearest", "midpoint"]


def _interpolated(xp: Namespace, ordered: Array, position: Array, method: Method) -> Array:
    """The values of sorted columns `[N, M]` at rows `[Q, M]` or `[Q, 1]` that need not be whole."""
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
    at: Any = np if isinstance(position, np.ndarray) else xp
    down, up = at.floor(position), at.ceil(position)
    rounded = {"lower": down, "higher": up, "nearest": at.round(position), "linear": position}
    position = (down + up) / 2 if method == "midpoint" else rounded[method]
    low, high = (
        xp.take_along_axis(ordered, xp.asarray(at.astype(rank(position), at.int64)), axis=0)
        for rank in (at.floor, at.ceil)
    )
    share = xp.asarray(position % 1, dtype=ordered.dtype)
    finite = xp.isfinite(low) & xp.isfinite(high)  # else their difference would turn to NaN
    with np.errstate(invalid="ignore"):
        return xp.where(finite, low + (high - low) * share, low + high)


def _quantile(
    xp: Namespace,
    x: Array,
    q: Any,
    axis: Axes,
    keepdims: bool,
    method: Method,
    skip_nan: bool = False,
) -> AnyTensor:
    x, fractions = as_float(xp, x), np.asarray(q, dtype=np.float64)
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("quantiles lie from 0 to 1, and percentiles from 0 to 100")
    if is_half(x):  # which would round the position among the sorted elements too
        wide = _quantile(xp, xp.astype(x, xp.float32), q, axis, keepdims, method, skip_nan)
        return xp.astype(wide, x.dtype)
    # NumPy selects, where the way below sorts; but along an axis it leaves out NaN line by line.
    if xp is NUMPY and (not skip_nan or (axis is None and np.any(x == x))):
        select = np.nanquantile if skip_nan else np.quantile
        found = select(x, q if np.ndim(q) else float(q), axis, method=method, keepdims=keepdims)
        return xp.asarray(found, dtype=x.dtype)
    axes, count = axis_indices(axis, x.ndim), reduced_count(x.shape, axis)
    kept = [i for i in range(x.ndim) if i not in axes]
    table = xp.reshape(xp.permute_dims(x, (*axes, *kept)), (count, math.prod(x.shape) // count))
    ordered, column = xp.sort(table, axis=0, stable=False), fractions.reshape(-1, 1)  # NaN is last
    if skip_nan:
        last = xp.astype(xp.maximum(xp.count_nonzero(table == table, axis=0) - 1, 0), xp.float64)
        result = _interpolated(xp, ordered, xp.asarray(column) * last, method)
    else:
        result = _interpolated(xp, ordered, column * (count - 1), method)
        result = xp.where(xp.any(xp.isnan(table), axis=0), math.nan, result)
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i in kept]
    return xp.reshape(result, (*fractions.shape, *shape))


@op(rules.quantile, Does.REDUCE, grad=Grad.DERIVED, dtype=like("x"), validates=Kind.ANY)
def quantile(
    xp: Namespace,
    x: Data,
    /,
    q: Operand | Sequence[float],
    axis: Axes = None,
    *,
    method: Method = "linear",
    keepdims: bool = False,
) -> AnyTensor:
    """The value below which the fraction `q` of the elements lie. The axes of `q` come first.

    >>> dt.quantile(dt.asarray([1, 2, 3, 4, 5]), [0.25, 0.875]).tolist()
    [2.0, 4.5]
    """
    return _quantile(xp, x, q, axis, keepdims, method)


@op(rules.quantile, Does.REDUCE, grad=Grad.DERIVED, dtype=like("x"), validates=Kind.ANY)
def percentile(
    xp: Namespace,
    x: Data,
    /,
    q: Operand | Sequence[float],
    axis: Axes = None,
    *,
    method: Method = "linear",
    keepdims: bool = False,
) -> AnyTensor:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile(xp, x, np.asarray(q) / 100, axis, keepdims, method)


@op(rules.median, Does.REDUCE, grad=Grad.DERIVED)
def median(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The middle element, or the mean of the middle two."""
    x = xp.asarray(x)
    if xp is NUMPY and x.size:  # right beside an infinity too, where interpolation gives NaN
        return xp.median(as_float(xp, x), axis=axis, keepdims=keepdims)
    return _quantile(xp, x, 0.5, axis, keepdims, "linear")


@op(rules.quantile, Does.REDUCE, grad=Grad.DERIVED, dtype=like("x"), validates=Kind.ANY)
def nanquantile(
    xp: Namespace,
    x: Data,
    /,
    q: Operand | Sequence[float],
    axis: Axes = None,
    *,
    method: Method = "linear",
    keepdims: bool = False,
) -> AnyTensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile(xp, x, q, axis, keepdims, method, skip_nan=True)


@op(rules.quantile, Does.REDUCE, grad=Grad.DERIVED, dtype=like("x"), validates=Kind.ANY)
def nanpercentile(
    xp: Namespace,
    x: Data,
    /,
    q: Operand | Sequence[float],
    axis: Axes = None,
    *,
    method: Method = "linear",
    keepdims: bool = False,
) -> AnyTensor:
    """`percentile` of the elements that are not NaN."""
    return _quantile(xp, x, np.asarray(q) / 100, axis, keepdims, method, skip_nan=True)


@op(rules.median, Does.REDUCE, grad=Grad.DERIVED)
def nanmedian(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """`median` of the elements that are not NaN."""
    x = as_float(xp, x)
    if xp is NUMPY and axis is None and np.any(x == x):
        return xp.asarray(np.nanmedian(x, keepdims=keepdims))
    return _quantile(xp, x, 0.5, axis, keepdims, "linear", skip_nan=True)
