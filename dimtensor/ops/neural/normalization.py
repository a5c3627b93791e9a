"""Normalisation: over the last axis, and of channels by given statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.facts import (
    like,
)
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.accumulation import DOT, cast_to, norm_of, sum_of_squares, total
from dimtensor.ops.fused import along_channels, as_rows, narrowed, sum_per_channel, widened
from dimtensor.shapes.rules import layers as rules
from dimtensor.shapes.rules.reduction import normalized
from dimtensor.shapes.spec import Spec

__all__ = ["batch_norm", "layer_norm", "normalize", "rms_norm"]


def _mean(xp: Any, x: Array) -> Array:
    return total(xp, x, -1, True) / max(x.shape[-1], 1)


def _standardized(xp: Any, x: Array, eps: float, *, center: bool) -> tuple[Array, Array]:
    """A new array of the rows of `x` at unit scale, and the factor that brought each there."""
    x = widened(xp, x)
    if center:
        x = x - _mean(xp, x)
    length = x.shape[-1]
    squares = xp.vecdot(x, x)[..., None] if length <= DOT else sum_of_squares(xp, x, -1, True)
    factor = 1 / xp.sqrt(squares / max(length, 1) + float(eps))
    return x * factor, factor


def _normalized(
    xp: Namespace, x: Array, weight: Array, bias: Array, eps: float, *, center: bool
) -> AnyTensor:
    y, _ = _standardized(xp, x, eps, center=center)
    if weight is not None:
        y *= widened(xp, weight)
    if bias is not None:
        y += widened(xp, bias)
    return narrowed(xp, y, x)


def _backward_rule(x: Spec, **_: Any) -> tuple[Spec, ...]:
    return tuple(Spec(dims, x.kind) for dims in (x.dims, x.dims[-1:], x.dims[-1:]))


@op(
    _backward_rule,
    Does.COMPUTE,
    grad=Grad.MISSING,
    fast=kernels.norm_backward,
    dtype=lambda _, x, **__: np.result_type(x.dtype, np.float32),
)
def norm_backward(
    xp: Namespace, g: Tensor, x: Tensor, weight: Tensor | None, eps: float, center: bool, /
) -> tuple[AnyTensor, ...]:
    """The gradients of the input, the weight and the bias of `layer_norm` or `rms_norm`."""
    unit, factor = _standardized(xp, x, eps, center=center)
    g = cast_to(xp, g, unit.dtype)
    scaled = g if weight is None else g * cast_to(xp, weight, unit.dtype)
    along = unit * _mean(xp, scaled * unit)
    of_x = (scaled - along - _mean(xp, scaled) if center else scaled - along) * factor
    return of_x, *(total(xp, xp.reshape(rows, as_rows(g)), 0) for rows in (g * unit, g))


def _layer_norm_gradients(g: Any, x: Any, weight: Any, eps: float) -> Any:
    return norm_backward(g, x, weight, float(eps), True)


@op(
    rules.norm,
    Does.REDUCE,
    grad={("x", "weight", "bias"): _layer_norm_gradients},
    fast=kernels.layer_norm,
    dtype=like("x"),
)
def layer_norm(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> AnyTensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for x `[*B, D]`, weight and bias `[D]`.

    >>> dt.nn.layer_norm(dt.asarray([1.0, 5.0]), eps=0.0).tolist()
    [-1.0, 1.0]
    """
    return _normalized(xp, x, weight, bias, eps, center=True)


def _rms_eps(xp: Any, x: Array, eps: float | None) -> float:
    return (
        float(xp.finfo(xp.float64 if x.dtype == xp.float64 else xp.float32).eps)
        if eps is None
        else eps
    )


def _rms_norm_gradients(xp: Any, g: Any, x: Any, weight: Any, eps: float | None) -> Any:
    return norm_backward(g, x, weight, float(_rms_eps(xp, x, eps)), False)[:2]


def _rms_norm_kernel(x: Any, weight: Any = None, eps: float | None = None) -> Any:
    return kernels.rms_norm(x, weight, None, _rms_eps(np, x, eps))


@op(
    rules.norm,
    Does.REDUCE,
    grad={("x", "weight"): _rms_norm_gradients},
    fast=_rms_norm_kernel,
    dtype=like("x"),
)
def rms_norm(
    xp: Namespace, x: Tensor, /, weight: Tensor | None = None, eps: float | None = None
) -> AnyTensor:
    """`x / sqrt(mean(x**2) + eps) * weight`, for x `[*B, D]` and weight `[D]`.

    As in PyTorch, `eps` defaults to the machine epsilon of the dtype that it computes in.

    >>> dt.nn.rms_norm(dt.asarray([-2.0, 2.0]), eps=0.0).tolist()
    [-1.0, 1.0]
    """
    return _normalized(xp, x, weight, None, _rms_eps(xp, x, eps), center=False)


def _channel_factor(xp: Any, var: Array, weight: Array, eps: float) -> Array:
    return (1 if weight is None else widened(xp, weight)) / xp.sqrt(widened(xp, var) + float(eps))


def _batch_norm_gradients(
    xp: Any, g: Any, x: Any, mean: Any, var: Any, weight: Any, eps: float
) -> Any:
    factor, summed = _channel_factor(xp, var, weight, eps), sum_per_channel(g)
    moment = sum_per_channel(g * (x - along_channels(xp, mean, x)))
    spread = widened(xp, var) + eps
    d_var = -0.5 * moment * factor / spread
    return (
        g * along_channels(xp, factor, x),
        -summed * factor,
        d_var,
        moment / xp.sqrt(spread),
        summed,
    )


@op(
    rules.per_channel,
    Does.REDUCE,
    grad={("x", "mean", "var", "weight", "bias"): _batch_norm_gradients},
    dtype=like("x"),
)
def batch_norm(
    xp: Namespace,
    x: Tensor,
    /,
    mean: Tensor,
    var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> AnyTensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for x `[B, C, ...]` and the others `[C]`.

    >>> dt.nn.batch_norm(dt.asarray([[5.0]]), dt.asarray([1.0]), dt.asarray([4.0]), eps=0.0).item()
    2.0
    """
    y = widened(xp, x) - along_channels(xp, mean, x)
    y *= along_channels(xp, _channel_factor(xp, var, weight, eps), x)
    if bias is not None:
        y += along_channels(xp, bias, x)
    return narrowed(xp, y, x)


@op(lambda x, axis, eps: normalized(x, axis), Does.REDUCE, grad=Grad.DERIVED)
def normalize(xp: Namespace, x: Tensor, /, *, axis: int = -1, eps: float = 1e-12) -> AnyTensor:
    """`x / max(norm(x), eps)`, by the Euclidean norm along `axis`.

    The product of two such vectors is their cosine similarity.

    >>> dt.nn.normalize(dt.asarray([[0.0, -3.0], [0.0, 0.0]])).tolist()
    [[0.0, -1.0], [0.0, 0.0]]
    """
    x = as_float(xp, x)
    wide = widened(xp, x)
    norm = norm_of(xp, wide, axis, True)
    return narrowed(xp, wide / xp.clip(norm, float(eps), None), x)
