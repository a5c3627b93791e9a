"""PyTorch's initialisers. Each fills a tensor in place, and returns it.

Inside `nn.uninitialized()` they leave a parameter as it is. The fans of a weight
`[Out, In, *kernel]` are `In` and `Out`, each times the size of the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

import dimtensor as dt
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor
from dimtensor.nn.state import UNINITIALIZED
from dimtensor.system.generator import GENERATOR

__all__ = [
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)

Fan: TypeAlias = Literal["fan_in", "fan_out"]
Nonlinearity: TypeAlias = Literal["leaky_relu", "relu", "linear", "sigmoid", "tanh", "selu"]

_GAINS = {"relu": math.sqrt(2), "linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "selu": 0.75}


def _filled(x: T, values: Callable[[], Any]) -> T:
    if not isinstance(x, Tensor):
        raise TypeError(f"init: expected a tensor, such as layer.weight, got {type(x).__name__}")
    if not (UNINITIALIZED.get() and isinstance(x, Parameter)):
        x.detach()[...] = dt.asarray(values(), device=x.device)
    return x


def constant_(x: T, /, val: float) -> T:
    """Fill `x` with one value.

    >>> dt.nn.init.constant_(dt.nn.Linear(3, 2).bias, 0.5).tolist()
    [0.5, 0.5]
    """
    return _filled(x, lambda: np.asarray(val))


def zeros_(x: T, /) -> T:
    """Fill `x` with 0."""
    return constant_(x, 0)


def ones_(x: T, /) -> T:
    """Fill `x` with 1."""
    return constant_(x, 1)


def uniform_(x: T, /, a: float = 0.0, b: float = 1.0) -> T:
    """Draw each element evenly from `[a, b)`."""
    return _filled(x, lambda: dt.random.uniform(a, b, x.shape))


def normal_(x: T, /, mean: float = 0.0, std: float = 1.0) -> T:
    """Draw each element from a normal distribution."""
    return _filled(x, lambda: dt.random.normal(mean, std, x.shape))


def trunc_normal_(
    x: T, /, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> T:
    """Draw each element from the part of a normal distribution that lies from `a` to `b`."""
    normal = NormalDist(mean, std)
    low, high = normal.cdf(a), normal.cdf(b)
    if not low < high:
        raise ValueError(f"trunc_normal_: nothing of the distribution lies from {a} to {b}")

    def draw() -> Any:
        values = GENERATOR.normal(mean, std, x.shape)
        outside = (values < a) | (values > b)  # only these need the slow inverse
        shares = np.clip(GENERATOR.uniform(low, high, outside.sum()), 1e-300, 1 - 1e-16)
        values[outside] = np.clip(list(map(normal.inv_cdf, shares)), a, b)
        return values

    return _filled(x, draw)


def _fans(x: Tensor) -> dict[str, int]:
    if x.ndim < 2:
        raise dt.ShapeError(f"init: {x.shape}: this is for a weight of two or more axes")
    kernel = math.prod(x.shape[2:])
    return {"fan_in": max(x.shape[1] * kernel, 1), "fan_out": max(x.shape[0] * kernel, 1)}


def _even(x: T, std: float) -> T:
    return uniform_(x, -math.sqrt(3) * std, math.sqrt(3) * std)


def _glorot(x: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(x).values()))


def xavier_uniform_(x: T, /, gain: float = 1.0) -> T:
    """Draw evenly, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _even(x, _glorot(x, gain))


def xavier_normal_(x: T, /, gain: float = 1.0) -> T:
    """As `xavier_uniform_`, from a normal distribution."""
    return normal_(x, std=_glorot(x, gain))


def _he(x: Tensor, slope: float, mode: Fan, nonlinearity: Nonlinearity) -> float:
    fans, gains = _fans(x), {"leaky_relu": math.sqrt(2 / (1 + slope**2)), **_GAINS}
    for name, value, known in ("mode", mode, fans), ("nonlinearity", nonlinearity, gains):
        if value not in known:
            raise ValueError(f"init: {name} must be one of {', '.join(known)}; got {value!r}")
    return gains[nonlinearity] / math.sqrt(fans[mode])


def kaiming_uniform_(
    x: T, /, a: float = 0.0, mode: Fan = "fan_in", nonlinearity: Nonlinearity = "leaky_relu"
) -> T:
    """Draw evenly, with a standard deviation of the nonlinearity's gain over `sqrt(fan)`.

    `a` is the negative slope of "leaky_relu".
    """
    return _even(x, _he(x, a, mode, nonlinearity))


def kaiming_normal_(
    x: T, /, a: float = 0.0, mode: Fan = "fan_in", nonlinearity: Nonlinearity = "leaky_relu"
) -> T:
    """As `kaiming_uniform_`, from a normal distribution."""
    return normal_(x, std=_he(x, a, mode, nonlinearity))


def orthogonal_(x: T, /, gain: float = 1.0) -> T:
    """Draw `x`, as a matrix `[Out, fan_in]`, with orthogonal rows or columns of length `gain`."""
    columns = _fans(x)["fan_in"]

    def draw() -> Any:
        rows = len(x)
        q, r = np.linalg.qr(GENERATOR.standard_normal((max(rows, columns), min(rows, columns))))
        q *= gain * np.sign(np.diagonal(r))  # QR's own signs are not random
        return (q if rows >= columns else q.T).reshape(x.shape)

    return _filled(x, draw)
