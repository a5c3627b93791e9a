"""The activations that have a native kernel."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, TypeAlias

from dimtensor import kernels
from dimtensor.core.facts import (
    per_result,
)
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.elementwise.special import erf
from dimtensor.ops.fused import at_least_float32, narrowed, widened
from dimtensor.shapes.rules import layers as rules

__all__ = ["gelu", "relu", "silu", "swiglu"]

Approximation: TypeAlias = Literal["none", "tanh"]

_TANH_SCALE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715
_SATURATED = 40.0
"""Past this, GELU's gate is exactly 0 or 1 even in float64. Clipping to it keeps powers finite."""


def logistic(xp: Any, x: Array) -> Array:
    """`1 / (1 + exp(-x))`, which neither overflows nor loses the small values."""
    return xp.exp(xp.clip(x, None, 0.0)) / (1 + xp.exp(-xp.abs(x)))


def gelu_variant(approximate: str) -> kernels.Activation:
    """The kernels' name for a form of GELU."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return "gelu" if approximate == "none" else "gelu_tanh"


def _saturating(xp: Any, gate: Array, x: Array) -> Array:
    """The gate, exactly -1 far below zero, where a huge `x` would multiply its rounding error."""
    return xp.where(x <= -_SATURATED, -1.0, gate)


def _gelu_tanh(xp: Any, x: Array) -> Array:
    return xp.tanh(x * (_TANH_SCALE + _TANH_SCALE * _TANH_CUBIC * (x * x)))


def _gelu_kernel(x: Array, approximate: str = "none") -> Array | None:
    return kernels.activate(x, gelu_variant(approximate))


def _slope_of_gelu(xp: Any, x: Array, activation: kernels.Activation) -> Array:
    x = xp.clip(x, -_SATURATED, _SATURATED)
    if activation == "gelu":
        gate = _saturating(xp, op_of(erf).body(xp, x * math.sqrt(0.5)), x)
        slope = _TANH_SCALE * xp.exp(-0.5 * x * x)
    else:
        gate = _gelu_tanh(xp, x)
        slope = (1 - gate * gate) * (_TANH_SCALE + 3 * _TANH_SCALE * _TANH_CUBIC * (x * x))
    return 0.5 * (1 + gate + x * slope)


def _slope_of_silu(xp: Any, x: Array) -> Array:
    gate = logistic(xp, x)
    return gate * (1 + x * (1 - gate))


@op(
    rules.activation,
    Does.COMPUTE,
    grad=Grad.MISSING,
    fast=kernels.activate_backward,
    dtype=at_least_float32,
)
def activation_backward(
    xp: Namespace, g: Tensor, x: Tensor, activation: kernels.Activation, /
) -> AnyTensor:
    """`g` times the slope of an activation at `x`."""
    g, x = widened(xp, g), widened(xp, x)
    if activation == "relu":
        return xp.where(x <= 0, 0.0, g)
    slope = _slope_of_silu(xp, x) if activation == "silu" else _slope_of_gelu(xp, x, activation)
    return xp.multiply(g, slope)


@op(
    rules.activation,
    Does.MAP,
    grad={"x": lambda g, x, approximate: activation_backward(g, x, gelu_variant(approximate))},
    fast=_gelu_kernel,
)
def gelu(xp: Namespace, x: Tensor, /, approximate: Approximation = "none") -> AnyTensor:
    """`x` times the normal distribution's CDF at `x`. GPT-2 uses the "tanh" approximation.

    >>> round(dt.nn.gelu(dt.asarray(1.0)).item(), 4)
    0.8413
    """
    wide = widened(xp, x)
    if gelu_variant(approximate) == "gelu":
        y: Array = _saturating(xp, op_of(erf).body(xp, wide * math.sqrt(0.5)), wide)
    else:
        y = _gelu_tanh(xp, xp.clip(wide, -_SATURATED, _SATURATED))
    y += 1
    y *= 0.5
    y *= wide
    return narrowed(xp, y, x)


_relu_kernel = functools.partial(kernels.activate, activation="relu")


@op(
    rules.activation,
    Does.MAP,
    grad={"x": lambda g, out: activation_backward(g, out, "relu")},
    fast=_relu_kernel,
)
def relu(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`max(x, 0)`.

    >>> dt.nn.relu(dt.asarray([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return xp.maximum(x, xp.zeros((), dtype=x.dtype, device=x.device))


_silu_kernel = functools.partial(kernels.activate, activation="silu")


def _silu(xp: Namespace, x: Array) -> AnyTensor:
    wide = widened(xp, x)
    return narrowed(xp, wide * logistic(xp, wide), x)


@op(
    rules.activation,
    Does.MAP,
    grad={"x": lambda g, x: activation_backward(g, x, "silu")},
    fast=_silu_kernel,
)
def silu(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`x * sigmoid(x)`, also called swish.

    >>> round(dt.nn.silu(dt.asarray(1.0)).item(), 4)
    0.7311
    """
    return _silu(xp, x)


@op(
    lambda g, gate, up: (rules.gated(gate, up),) * 2,
    Does.COMPUTE,
    grad=Grad.MISSING,
    fast=kernels.swiglu_backward,
    dtype=at_least_float32,
)
def swiglu_backward(
    xp: Namespace, g: Tensor, gate: Tensor, up: Tensor, /
) -> tuple[AnyTensor, AnyTensor]:
    """The gradients of `swiglu`."""
    g, gate, up = (widened(xp, x) for x in (g, gate, up))
    return g * up * _slope_of_silu(xp, gate), g * _silu(xp, gate)


@op(
    rules.gated,
    Does.COMPUTE,
    grad={("gate", "up"): lambda g, gate, up: swiglu_backward(g, gate, up)},
    fast=kernels.swiglu,
    cost=per_result,
)
def swiglu(xp: Namespace, gate: Tensor, up: Tensor, /) -> AnyTensor:
    """`silu(gate) * up`, for two tensors of one shape.

    >>> round(dt.nn.swiglu(dt.asarray(1.0), dt.asarray(2.0)).item(), 4)
    1.4621
    """
    return xp.multiply(_silu(xp, gate), up)
