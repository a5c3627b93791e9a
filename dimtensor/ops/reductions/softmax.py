"""Softmax and its logarithms, stable on large and infinite inputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import in_wide_floats
from dimtensor.core.tensor import AnyTensor, Axes, Data
from dimtensor.matmul.scores import shifted_exp
from dimtensor.ops.accumulation import total
from dimtensor.ops.fused import widened
from dimtensor.ops.reductions.reduction import with_axes
from dimtensor.shapes.rules import reduction as rules
from dimtensor.shapes.rules.basics import floating

__all__ = ["log_softmax", "logsumexp", "softmax"]


def _native_softmax(x: Array, axis: Axes = -1) -> Array | None:
    return kernels.softmax(x) if axis in (-1, x.ndim - 1) else None


def _softmax_gradient(xp: Any, g: Any, out: Any, axis: Axes) -> Any:
    g = widened(xp, g)
    return out * (g - (g * out).sum(axis=axis, keepdims=True))


def _log_softmax_gradient(xp: Any, g: Any, out: Any, axis: Axes) -> Any:
    return g - xp.exp(widened(xp, out)) * widened(xp, g).sum(axis=axis, keepdims=True)


@op(rules.normalized, Does.REDUCE, grad={"x": _softmax_gradient}, fast=_native_softmax)
def softmax(xp: Namespace, x: Data, /, axis: Axes = -1) -> AnyTensor:
    """`exp(x) / sum(exp(x))` along `axis`. A row that is all -inf gives NaN.

    >>> dt.softmax(dt.asarray([1000.0, 1000.0, -dt.inf])).tolist()
    [0.5, 0.5, 0.0]
    """
    (wide,), dtype = in_wide_floats(xp, x)
    with np.errstate(invalid="ignore", over="ignore"):
        weights, _ = shifted_exp(xp, wide, axis)
        sums = total(xp, weights, axis, True)
        weights /= xp.where(sums == math.inf, math.nan, sums)
    return xp.astype(weights, dtype, copy=False)


@op(rules.normalized, Does.REDUCE, grad={"x": _log_softmax_gradient})
def log_softmax(xp: Namespace, x: Data, /, axis: Axes = -1) -> AnyTensor:
    """`x - logsumexp(x)` along `axis`."""
    (wide,), dtype = in_wide_floats(xp, x)
    with np.errstate(all="ignore"):
        weights, shift = shifted_exp(xp, wide, axis)
        result = (wide - shift) - xp.log(total(xp, weights, axis, True))
    return xp.astype(result, dtype, copy=False)


@op(
    rules.reduction(floating),
    Does.REDUCE,
    grad={"x": lambda xp, g, x, axis: with_axes(g, x.shape, axis) * xp.softmax(x, axis)},
)
def logsumexp(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """`log(sum(exp(x)))` over `axis`, or over all axes."""
    (wide,), dtype = in_wide_floats(xp, x)
    with np.errstate(all="ignore"):
        weights, shift = shifted_exp(xp, wide, axis)
        logs = xp.log(total(xp, weights, axis, keepdims))
    return xp.astype(logs + xp.reshape(shift, logs.shape), dtype, copy=False)
