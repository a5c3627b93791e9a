"""Kernels that work on each element, or along the last axis, of an array of any rank."""

from typing import Literal, TypeAlias

from dimtensor.kernels._memory import FLOAT32, Array, empty
from dimtensor.kernels._runtime import runtime

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "silu", "erf"]

# As in csrc/kernels/activation.h.
ACTIVATION_CODES = {None: 0, "gelu": 1, "gelu_tanh": 2, "relu": 3, "silu": 4, "erf": 5}


def activate(x: Array, activation: Activation) -> Array | None:
    """The function of each element. "gelu" is the exact one, and "gelu_tanh" GPT-2's."""
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    out = empty(x.shape)
    return out if native.activation(out, x, ACTIVATION_CODES[activation]) else None


def add(a: Array, b: Array) -> Array | None:
    """`a + b`, for two arrays of one shape."""
    if (native := runtime.native) is None or a.dtype != FLOAT32:
        return None
    out = empty(a.shape)
    return out if native.add(out, a, b) else None


def softmax(x: Array) -> Array | None:
    """Softmax over the last axis. A row that holds NaN or +inf, or only -inf, is all NaN."""
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    out = empty(x.shape)
    return out if native.softmax(out, x) else None


def layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array | None:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for x `[..., D]`, weight and bias `[D]`."""
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    out = empty(x.shape)
    return out if native.norm(out, x, weight, bias, eps, True) else None


def rms_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array | None:
    """`x / sqrt(mean(x**2) + eps) * weight + bias`, for x `[..., D]`, weight and bias `[D]`."""
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    out = empty(x.shape)
    return out if native.norm(out, x, weight, bias, eps, False) else None


def swiglu(gate: Array, up: Array) -> Array | None:
    """`silu(gate) * up`, for two arrays of one shape."""
    if (native := runtime.native) is None or gate.dtype != FLOAT32:
        return None
    out = empty(gate.shape)
    return out if native.swiglu(out, gate, up) else None


def rotary(x: Array, cos: Array, sin: Array) -> Array | None:
    """Turns feature `i` of x `[..., S, D]` with feature `i + D / 2`, as Llama does.

    cos and sin broadcast to `[..., S, D / 2]`. The gradient is `rotary(grad, cos, -sin)`.
    """
    if (native := runtime.native) is None or x.dtype != FLOAT32 or x.ndim < 2:
        return None
    out = empty(x.shape)
    return out if native.rotary(out, x, cos, sin) else None
