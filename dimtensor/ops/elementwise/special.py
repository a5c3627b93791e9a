"""The error function, which NumPy lacks.

Its polynomials are fitted to `math.erf` and `math.erfc` on first use, which takes a millisecond.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.kernels import activate
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import real_float

__all__ = ["erf"]

_SLOPE = 2 / math.sqrt(math.pi)
_TAYLOR = [_SLOPE * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]

# Past these, erf rounds to 1.
_SINGLE_LIMIT = 4.0
_DOUBLE_LIMIT = 6.0

_BLOCK = 16384  # elements; so few that the many passes over them stay in the cache


def _kernel(x: Any, /) -> Array:
    return activate(x, "erf") if getattr(x, "dtype", None) == np.float32 else None


@op(
    elementwise(real_float),
    Does.MAP,
    fast=_kernel,
    grad={"x": lambda xp, g, x: g * _SLOPE * xp.exp(-x * x)},
)
def erf(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The error function, to a relative error of 1e-6 in float32 and 1e-14 in float64.

    >>> round(dt.erf(dt.asarray(1.0)), 6)
    0.842701
    """
    a = as_float(xp, x)
    if xp is not NUMPY or a.size <= _BLOCK:
        return _erf(xp, a)
    flat = a.reshape(-1)
    blocks = [_erf(xp, flat[start : start + _BLOCK]) for start in range(0, a.size, _BLOCK)]
    return xp.reshape(xp.concat(blocks), a.shape)


def _erf(xp: Namespace, a: Array) -> AnyTensor:
    if a.dtype == xp.float64:
        return _double(xp, a)
    return xp.astype(_single(xp, xp.astype(a, xp.float32, copy=False)), a.dtype, copy=False)


def _single(xp: Namespace, x: Array) -> AnyTensor:
    """`tanh(x * p(x**2))`, which needs no branch."""
    x = xp.clip(x, -2 * _SINGLE_LIMIT, 2 * _SINGLE_LIMIT)  # room for tanh to reach exactly 1
    return xp.tanh(x * _polynomial(_tanh_coefficients(), xp.minimum(x * x, _SINGLE_LIMIT**2)))


def _double(xp: Namespace, x: Array) -> AnyTensor:
    """The Taylor series up to 1, and past it `1 - exp(-x**2) * p(_tail_variable(x))`."""
    near, far = xp.clip(x, -1.0, 1.0), xp.clip(xp.abs(x), 1.0, _DOUBLE_LIMIT)
    tail = xp.exp(-(far * far)) * _polynomial(_tail_coefficients(), _tail_variable(far))
    series = near * _polynomial(_TAYLOR, near * near)
    return xp.where(xp.abs(x) < 1, series, xp.copysign(1 - tail, x))


def _tail_variable(x: Array) -> Array:
    """Maps 1 to 6 onto -1 to 1, so that `erfc(x) * exp(x**2)` is close to a straight line."""
    return (11 * x - 26) / (5 * x + 10)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's scheme, in one buffer. The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


@functools.cache
def _tanh_coefficients() -> list[float]:
    x = np.linspace(0.01, _SINGLE_LIMIT, 400)
    y = np.array([math.erf(value) for value in x])
    weights = x * (1 - y * y) / y + 1e-4  # how far an error in p moves the result, relatively
    fitted = np.polyfit(x * x, np.arctanh(y) / x, 6, w=weights)
    return [float(coefficient) for coefficient in fitted[::-1]]


@functools.cache
def _tail_coefficients() -> list[float]:
    x = np.geomspace(1, _DOUBLE_LIMIT, 200)
    scaled = [math.erfc(value) * math.exp(value * value) for value in x]
    return [float(coefficient) for coefficient in np.polyfit(_tail_variable(x), scaled, 17)[::-1]]
