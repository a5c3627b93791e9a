"""Kernels that work on each element, or along the last axis, of an array of any rank."""

from typing import Any, Literal, TypeAlias

import numpy as np

from dimtensor.kernels._launch import launch, launch_into
from dimtensor.kernels._memory import FLOAT32, Array, allocator

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "silu", "erf"]

# As in csrc/kernels/activation.h.
ACTIVATION_CODES = {None: 0, "gelu": 1, "gelu_tanh": 2, "relu": 3, "silu": 4, "erf": 5}


def activate(x: Array, activation: Activation) -> Array | None:
    """The function of each element. "gelu" is the exact one, and "gelu_tanh" GPT-2's."""
    return launch("activation", x.shape, x, ACTIVATION_CODES[activation])


def arithmetic(symbol: str, a: Any, b: Any, *, any_order: bool = False) -> Any:
    """`a + b`, `a - b`, `a * b` or `a / b`, of which one may be a number.

    None if NumPy would warn; or, unless `any_order`, if an array is not C-contiguous.
    """
    arrays = [x if getattr(x, "dtype", None) is not None else None for x in (a, b)]
    number = a if arrays[0] is None else b if arrays[1] is None else 0.0
    if any(x.dtype != FLOAT32 for x in arrays if x is not None):
        return None
    shape = np.broadcast_shapes(*[x.shape for x in arrays if x is not None])
    code = "+-*/".index(symbol)
    return launch_into("arithmetic", allocator(shape), *arrays, number, code, any_order)


def lookup(table: Array, ids: Array) -> Array | None:
    """`table[ids]`, for a table `[V, D]` and int64 ids; None unless every id is in `[0, V)`."""
    shape = (*ids.shape, table.shape[-1])
    return launch("lookup", shape, table, ids)


def softmax(x: Array) -> Array | None:
    """Softmax over the last axis. A row that holds NaN or +inf, or only -inf, is all NaN."""
    return launch("softmax", x.shape, x)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array | None:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for x `[..., D]`, weight and bias `[D]`."""
    return launch("norm", x.shape, x, weight, bias, eps, True)


def rms_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array | None:
    """`x / sqrt(mean(x**2) + eps) * weight + bias`, for x `[..., D]`, weight and bias `[D]`."""
    return launch("norm", x.shape, x, weight, bias, eps, False)


def swiglu(gate: Array, up: Array) -> Array | None:
    """`silu(gate) * up`, for two arrays of one shape."""
    return launch("swiglu", gate.shape, gate, up)


def rotary(x: Array, cos: Array, sin: Array) -> Array | None:
    """Turns feature `i` of x `[..., S, D]` with feature `i + D / 2`, as Llama does.

    cos and sin broadcast to `[..., S, D / 2]`. The gradient is `rotary(grad, cos, -sin)`.
    """
    return launch("rotary", x.shape, x, cos, sin) if x.ndim >= 2 else None
