"""The activations that have no native kernel: the sigmoid, and the kin of ReLU."""

from __future__ import annotations

from typing import Any

from dimtensor.core.facts import (
    like,
    per_result,
)
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.fused import along_channels, narrowed, sum_per_channel, widened
from dimtensor.ops.indexing.keys import along
from dimtensor.ops.neural.activation import logistic
from dimtensor.shapes.rules import layers as rules
from dimtensor.shapes.rules.basics import axis_index
from dimtensor.shapes.spec import Kind, Spec

__all__ = ["elu", "glu", "hardswish", "leaky_relu", "mish", "prelu", "relu6", "sigmoid", "softplus"]


@op(rules.activation, Does.MAP, grad={"x": lambda g, out: g * out * (1 - out)})
def sigmoid(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`1 / (1 + exp(-x))`.

    >>> dt.nn.sigmoid(dt.asarray([-1000.0, 0.0, 1000.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return narrowed(xp, logistic(xp, widened(xp, x)), x)


def _glu_rule(x: Any, dim: Any) -> Spec:
    dims = list(rules.floats(x).dims)
    axis = axis_index(dim, x.rank)
    dims[axis] = rules.half_of(dims[axis], f"the size of axis {axis}")
    return Spec(dims, Kind.FLOAT)


def _halves(xp: Any, x: Array, dim: int) -> tuple[Array, Array]:
    wide, half, axis = widened(xp, x), x.shape[dim] // 2, dim % x.ndim
    return wide[along(axis, x.ndim, slice(half))], wide[along(axis, x.ndim, slice(half, None))]


def _glu_gradient(xp: Any, g: Any, x: Any, dim: int) -> Any:
    values, gates = _halves(xp, x, dim)
    passed = g * (gate := sigmoid(gates))
    return xp.concat([passed, passed * values * (1 - gate)], axis=dim)


@op(_glu_rule, Does.COMPUTE, grad={"x": _glu_gradient}, cost=per_result)
def glu(xp: Namespace, x: Tensor, /, dim: int = -1) -> AnyTensor:
    """The first half of `x` along the axis `dim`, times the sigmoid of the second half.

    >>> dt.nn.glu(dt.asarray([2.0, 4.0, 0.0, 1000.0])).tolist()
    [1.0, 4.0]
    """
    values, gates = _halves(xp, x, dim)
    return narrowed(xp, values * logistic(xp, gates), x)


def _relu6_gradient(xp: Any, g: Any, out: Any) -> Any:
    return xp.where((out <= 0) | (out >= 6), 0.0, g)


@op(rules.activation, Does.MAP, grad={"x": _relu6_gradient})
def relu6(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`clip(x, 0, 6)`.

    >>> dt.nn.relu6(dt.asarray([-1.0, 2.0, 7.0])).tolist()
    [0.0, 2.0, 6.0]
    """
    return narrowed(xp, xp.clip(widened(xp, x), 0.0, 6.0), x)


def _leaky_gradient(xp: Any, g: Any, x: Any, negative_slope: float) -> Any:
    if 0 < negative_slope <= 1:
        return g * xp.clip(xp.astype(x > 0, g.dtype), negative_slope, None)
    return xp.where(x > 0, g, g * negative_slope)


@op(rules.activation, Does.MAP, grad={"x": _leaky_gradient})
def leaky_relu(xp: Namespace, x: Tensor, /, negative_slope: float = 0.01) -> AnyTensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    >>> dt.nn.leaky_relu(dt.asarray([-2.0, 2.0]), 0.25).tolist()
    [-0.5, 2.0]
    """
    sloped = x * float(negative_slope)
    if 0 < negative_slope <= 1:  # NumPy's `where` is several times slower when the signs are mixed
        return narrowed(xp, xp.maximum(x, sloped), x)
    return narrowed(xp, xp.where(x > 0, x, sloped), x)


def _slopes(xp: Any, x: Array, weight: Array) -> Array:
    return widened(xp, weight)[0] if weight.shape[0] == 1 else along_channels(xp, weight, x)


def _slope_gradient(xp: Any, g: Any, x: Any, weight: Any) -> Any:
    each = xp.where(x > 0, 0.0, g * x)
    return each.sum()[None] if weight.shape[0] == 1 else sum_per_channel(each)


@op(
    rules.prelu,
    Does.COMPUTE,
    grad={
        "x": lambda xp, g, x, weight: xp.where(x > 0, g, g * _slopes(xp, x, weight)),
        "weight": _slope_gradient,
    },
    cost=per_result,
    dtype=like("x"),
)
def prelu(xp: Namespace, x: Tensor, /, weight: Tensor) -> AnyTensor:
    """`leaky_relu` with slopes `[1]` for all of `x`, or `[C]` for the channels of `[B, C, ...]`.

    >>> dt.nn.prelu(dt.asarray([[-2.0, -2.0]]), dt.asarray([0.5, 0.25])).tolist()
    [[-1.0, -0.5]]
    """
    return narrowed(xp, xp.where(x > 0, x, x * _slopes(xp, x, weight)), x)


def _elu_gradient(xp: Any, g: Any, x: Any, alpha: float) -> Any:
    return xp.where(x > 0, g, g * alpha * xp.exp(xp.clip(x, None, 0.0)))


@op(rules.activation, Does.MAP, grad={"x": _elu_gradient})
def elu(xp: Namespace, x: Tensor, /, alpha: float = 1.0) -> AnyTensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    >>> dt.nn.elu(dt.asarray([-1000.0, 2.0])).tolist()
    [-1.0, 2.0]
    """
    return narrowed(xp, xp.where(x > 0, x, float(alpha) * xp.expm1(xp.clip(x, None, 0.0))), x)


def _softplus(xp: Any, x: Array) -> Array:
    return xp.clip(x, 0.0, None) + xp.log1p(xp.exp(-xp.abs(x)))


@op(rules.activation, Does.MAP, grad={"x": lambda g, x, beta: g * sigmoid(x * beta)})
def softplus(xp: Namespace, x: Tensor, /, beta: float = 1.0) -> AnyTensor:
    """`log(1 + exp(beta * x)) / beta`, which does not overflow.

    >>> dt.nn.softplus(dt.asarray([-1000.0, 1000.0])).tolist()
    [0.0, 1000.0]
    """
    return narrowed(xp, _softplus(xp, widened(xp, x) * float(beta)) / float(beta), x)


def _mish_gradient(xp: Any, g: Any, x: Any) -> Any:
    gate = xp.tanh(softplus(x))
    return g * (gate + x * sigmoid(x) * (1 - gate * gate))


@op(rules.activation, Does.MAP, grad={"x": _mish_gradient})
def mish(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`x * tanh(softplus(x))`.

    >>> round(dt.nn.mish(dt.asarray(1.0)).item(), 4)
    0.8651
    """
    return narrowed(xp, x * xp.tanh(_softplus(xp, widened(xp, x))), x)


def _hardswish_gradient(xp: Any, g: Any, x: Any) -> Any:
    """At -3 and 3 it is the slope of the straight side, as in PyTorch."""
    return xp.where(x <= -3, 0.0, xp.where(x >= 3, g, g * (widened(xp, x) / 3 + 0.5)))


@op(rules.activation, Does.MAP, grad={"x": _hardswish_gradient})
def hardswish(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """`x * clip(x / 6 + 1 / 2, 0, 1)`.

    >>> dt.nn.hardswish(dt.asarray([1.5, 4.0])).tolist()
    [1.125, 4.0]
    """
    wide = widened(xp, x)
    return narrowed(xp, wide * xp.clip(wide / 6 + 0.5, 0.0, 1.0), x)
