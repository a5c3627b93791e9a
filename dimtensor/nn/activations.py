"""The activations as modules, for `Sequential`. Each calls the function of the same name."""

from __future__ import annotations

from typing import Generic, Literal, TypeVarTuple, overload

from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Const, Div
from dimtensor.nn.module import Module
from dimtensor.ops.neural import activation, rectifiers

__all__ = [
    "ELU",
    "GELU",
    "GLU",
    "Hardswish",
    "Identity",
    "LeakyReLU",
    "LogSoftmax",
    "Mish",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
]

Dims = TypeVarTuple("Dims")
B = TypeVar("B")
C = TypeVar("C")
Axis = TypeVar("Axis", default=Const[0])  # 0 stands for the last


class Identity(Module):
    """Returns its input."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return x


class ReLU(Module):
    """`max(x, 0)`."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return activation.relu(x)


class ReLU6(Module):
    """`clip(x, 0, 6)`."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.relu6(x)


class GLU(Module, Generic[Axis]):
    """Halves the axis `dim`: its first half times the sigmoid of its second.

    mypy follows it on the last axis and on axis 1; the function `glu` is typed for every axis.

    >>> dt.nn.GLU(1)(dt.zeros((Batch(2), 6, 5))).dims
    (Batch(2), Const(3), Const(5))
    """

    @overload
    def __init__(self: GLU[Const[0]], dim: Literal[-1] = -1) -> None: ...
    @overload
    def __init__(self: GLU[Const[1]], dim: Literal[1]) -> None: ...
    @overload
    def __init__(self: GLU[None], dim: int) -> None: ...
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    @overload
    def __call__(self: GLU[Const[0]], x: Tensor[*Dims, C]) -> Tensor[*Dims, Div[C, Const[2]]]: ...
    @overload
    def __call__(
        self: GLU[Const[1]], x: Tensor[B, C, *Dims]
    ) -> Tensor[B, Div[C, Const[2]], *Dims]: ...
    @overload
    def __call__(self, x: Tensor) -> Tensor: ...
    def __call__(self, x: Tensor) -> Tensor:
        return rectifiers.glu(x, self.dim)


class GELU(Module):
    """`x` times the normal distribution's CDF, or with "tanh" GPT-2's approximation of that."""

    def __init__(self, approximate: activation.Approximation = "none") -> None:
        self.approximate: activation.Approximation = approximate

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return activation.gelu(x, self.approximate)


class SiLU(Module):
    """`x * sigmoid(x)`."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return activation.silu(x)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.sigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return dt.tanh(x)


class LeakyReLU(Module):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.elu(x, self.alpha)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.softplus(x, self.beta)


class Mish(Module):
    """`x * tanh(softplus(x))`."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.mish(x)


class Hardswish(Module):
    """`x * clip(x / 6 + 1 / 2, 0, 1)`."""

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return rectifiers.hardswish(x)


class Softmax(Module):
    """Turns the axis `dim` into probabilities."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return dt.softmax(x, axis=self.dim)


class LogSoftmax(Module):
    """Turns the axis `dim` into logarithms of probabilities."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return dt.log_softmax(x, axis=self.dim)
