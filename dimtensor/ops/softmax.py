"""Softmax and its logarithms, stable on large and infinite inputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Axes, Tensor
from dimtensor.ops.reduction import with_axes
from dimtensor.shapes.rules import reduction as rules
from dimtensor.shapes.rules.basics import floating

__all__ = ["log_softmax", "logsumexp", "softmax"]


def shifted_exp(xp: Any, x: Array, axis: Axes) -> tuple[Array, Array]:
    """`exp(x - shift)` and the shift, which is the maximum wherever that is finite."""
    if 0 in x.shape:
        return x, xp.sum(x, axis=axis, keepdims=True)
    shift = xp.max(x, axis=axis, keepdims=True)
    shift = xp.where(xp.isinf(shift), 0, shift)
    shifted = x - shift
    return (np.exp(shifted, out=shifted) if xp is np and x.ndim else xp.exp(shifted)), shift


def _widened(xp: Namespace, x: Array) -> tuple[Array, Any]:
    """`x` in a float of at least 32 bits, in which a long sum is safe, and the result's dtype."""
    x = as_float(xp, x)
    return xp.astype(x, xp.result_type(x.dtype, xp.float32), copy=False), x.dtype


@op(
    rules.normalized,
    grad={"x": lambda g, out, axis: out * (g - (g * out).sum(axis=axis, keepdims=True))},
)
def softmax(xp: Namespace, x: Tensor, /, axis: Axes = -1) -> AnyTensor:
    """`exp(x) / sum(exp(x))` along `axis`. A row that is all -inf gives NaN.

    >>> dt.softmax(dt.asarray([1000.0, 1000.0, -dt.inf])).tolist()
    [0.5, 0.5, 0.0]
    """
    wide, dtype = _widened(xp, x)
    with np.errstate(invalid="ignore", over="ignore"):
        weights, _ = shifted_exp(xp, wide, axis)
        total = xp.sum(weights, axis=axis, keepdims=True)
        weights /= xp.where(total == math.inf, math.nan, total)
    return xp.astype(weights, dtype, copy=False)


@op(
    rules.normalized,
    grad={"x": lambda xp, g, out, axis: g - xp.exp(out) * g.sum(axis=axis, keepdims=True)},
)
def log_softmax(xp: Namespace, x: Tensor, /, axis: Axes = -1) -> AnyTensor:
    """`x - logsumexp(x)` along `axis`."""
    wide, dtype = _widened(xp, x)
    with np.errstate(all="ignore"):
        weights, shift = shifted_exp(xp, wide, axis)
        result = (wide - shift) - xp.log(xp.sum(weights, axis=axis, keepdims=True))
    return xp.astype(result, dtype, copy=False)


@op(
    rules.reduction(floating),
    grad={"x": lambda xp, g, x, axis: with_axes(g, x.shape, axis) * xp.softmax(x, axis)},
)
def logsumexp(
    xp: Namespace, x: Tensor, /, axis: Axes = None, *, keepdims: bool = False
) -> AnyTensor:
    """`log(sum(exp(x)))` over `axis`, or over all axes."""
    wide, dtype = _widened(xp, x)
    with np.errstate(all="ignore"):
        weights, shift = shifted_exp(xp, wide, axis)
        total = xp.log(xp.sum(weights, axis=axis, keepdims=keepdims))
    return xp.astype(total + xp.reshape(shift, total.shape), dtype, copy=False)
