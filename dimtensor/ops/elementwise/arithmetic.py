"""Elementwise arithmetic, with broadcasting."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.backends.arrays import Foreign
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_array, as_float, promote, promote_to_float
from dimtensor.core.tensor import AnyTensor, Operand, Tensor
from dimtensor.ops.ufuncs import with_ufunc_methods
from dimtensor.shapes.rules.basics import floating, promoted
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import (
    numeric,
    real_float,
    real_numeric,
    real_part,
    signed,
    whole,
)
from dimtensor.shapes.spec import Kind

__all__ = [
    "abs",
    "absolute",
    "add",
    "cbrt",
    "copysign",
    "divide",
    "fabs",
    "floor_divide",
    "fmod",
    "gcd",
    "heaviside",
    "hypot",
    "lcm",
    "mod",
    "multiply",
    "negative",
    "positive",
    "pow",
    "power",
    "reciprocal",
    "remainder",
    "rsqrt",
    "sign",
    "sqrt",
    "square",
    "subtract",
    "true_divide",
]


_FLOATS = (float, np.floating)
_ARRAYS = (np.ndarray, Foreign)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SPLIT = 256  # cuts a 32-bit integer into two that float32 holds
_EXACT = 1 << 24  # float32 holds every integer below it
_SMALL = 512  # elements, below which NumPy's call is the quicker


def _on_floats(ufunc: np.ufunc) -> Callable[..., np.ufunc | None]:
    """For operands that NumPy promotes as dimtensor does: floats of one dtype, and numbers.

    So do integers of one dtype, where no number is among them and the result is whole.
    """

    def fast(*operands: Any) -> np.ufunc | None:
        if not all(type(x) is kernels.StandIn for x in operands):
            return None
        found = [x.dtype for x in operands]
        dtypes = set(found) - {None}
        whole = ufunc in (np.add, np.subtract) and all(dtype is not None for dtype in found)
        return ufunc if len(dtypes) == 1 and dtypes.pop().char in "fd" + "ilq" * whole else None

    return fast


def _offset(xp: Namespace, function: Any, x1: Any, x2: Any) -> AnyTensor:
    """An op whose result may be far smaller than its operands, as a timestamp less its start is.

    So where integers meet floats, it is the result that is rounded, and not the integers.
    """
    dtype = None if type(x2) is int else _float_beside(x1, x2) or _float_beside(x2, x1)
    if dtype is None:
        return function(*promote(xp, x1, x2))  # type: ignore[no-any-return]
    if xp is NUMPY:
        return function(x1, x2, dtype=np.float64).astype(dtype)  # type: ignore[no-any-return]
    a, b = (xp.asarray(x, dtype=xp.float64) for x in (x1, x2))
    result = function(a, b)
    if a.dtype != xp.float64 and function in (xp.add, xp.subtract):  # the device has no float64
        result = result + function(_rounded_off(xp, x1, a), _rounded_off(xp, x2, b))
    return xp.astype(result, dtype)


def _rounded_off(xp: Namespace, exact: Any, rounded: Array) -> Any:
    """What an operand lost on becoming float32."""
    if isinstance(exact, _FLOATS):
        number = float(exact)
        return number - float(np.float32(number)) if builtins.abs(number) < _FLOAT32_MAX else 0.0
    if exact.dtype.kind not in "iu" or exact.dtype.itemsize < 4:
        return xp.zeros_like(rounded)
    low = exact % _SPLIT
    return xp.astype(exact - low, rounded.dtype) - rounded + xp.astype(low, rounded.dtype)


def _float_beside(whole: Any, other: Any) -> Any:
    """The result's dtype, if an array of integers meets floats of fewer than 64 bits."""
    if type(whole) not in _ARRAYS or whole.dtype.kind not in "iu":
        return None
    if type(other) in _ARRAYS:
        return other.dtype.type if other.dtype.char in "eEf" else None
    return np.float32 if isinstance(other, _FLOATS) else None


def _kernel_or(ufunc: np.ufunc, symbol: str) -> Callable[..., Any]:
    """Between other kernels NumPy's machinery has left the cache, and theirs has not."""

    def fast(a: Any, b: Any) -> Any:
        planned = [kernels.are_planned(x) for x in (a, b)]
        if any(planned):
            numbers = [
                type(x) is float or (isinstance(x, int) and -_EXACT < x < _EXACT) for x in (a, b)
            ]
            fits = all(planned) or any(numbers)
            return kernels.arithmetic(symbol, a, b, any_order=True) if fits else None
        arrays = type(a) is type(b) is kernels.StandIn
        alike = arrays and a.shape == b.shape and a.dtype == b.dtype == np.float32
        residual = ufunc is np.add and alike and a.size >= _SMALL
        return (kernels.arithmetic(symbol, a, b) if residual else None) or _on_floats(ufunc)(a, b)

    return fast


@with_ufunc_methods
@op(
    elementwise(promoted),
    Does.MAP,
    symbol="+",
    fast=_kernel_or(np.add, "+"),
    grad={"x1": lambda g: g, "x2": lambda g: g},
    complex_grad=True,
)
def add(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 + x2`.

    >>> dt.add(dt.zeros((Batch(2), 1)), dt.zeros(3)).dims
    (Batch(2), Const(3))
    """
    return _offset(xp, xp.add, x1, x2)


@with_ufunc_methods
@op(
    elementwise(signed),
    Does.MAP,
    symbol="-",
    fast=_kernel_or(np.subtract, "-"),
    grad={"x1": lambda g: g, "x2": lambda g: -g},
    complex_grad=True,
)
def subtract(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 - x2`."""
    return _offset(xp, xp.subtract, x1, x2)


def _has_mask(a: Any, b: Any) -> bool:
    return type(a) is np.ndarray and (a.dtype.kind == "b" or b.dtype.kind == "b")


@with_ufunc_methods
@op(
    elementwise(promoted),
    Does.MAP,
    symbol="*",
    fast=_kernel_or(np.multiply, "*"),
    grad={"x1": lambda g, x2: g * x2, "x2": lambda g, x1: g * x1},
    complex_grad=True,
)
def multiply(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 * x2`."""
    if xp is NUMPY and type(x1) is type(x2) and _has_mask(x1, x2):
        return xp.multiply(x1, x2)  # NumPy converts a mask as it goes, and makes no copy of it
    return xp.multiply(*promote(xp, x1, x2))


@with_ufunc_methods
@op(
    elementwise(floating),
    Does.MAP,
    symbol="/",
    fast=_kernel_or(np.divide, "/"),
    grad={"x1": lambda g, x2: g / x2, "x2": lambda g, out, x2: -g * out / x2},
    complex_grad=True,
)
def divide(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 / x2`. The quotient of integers is float32.

    >>> dt.divide(dt.asarray([1, 2]), 4).dtype
    dtype('float32')
    """
    return xp.divide(*promote_to_float(xp, x1, x2))


@op(elementwise(real_numeric), Does.MAP, symbol="//", grad=Grad.ZERO)
def floor_divide(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 // x2`, the quotient rounded down."""
    return xp.floor_divide(*promote(xp, x1, x2))


@op(
    elementwise(real_numeric),
    Does.MAP,
    symbol="%",
    grad={"x1": lambda g: g, "x2": lambda xp, g, x1, x2: -g * xp.floor_divide(x1, x2)},
)
def remainder(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return _offset(xp, xp.remainder, x1, x2)


@op(
    elementwise(real_numeric),
    Does.MAP,
    grad={"x1": lambda g: g, "x2": lambda xp, g, out, x1, x2: -g * xp.round((x1 - out) / x2)},
)
def fmod(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The remainder that has the sign of `x1`, as in C."""
    if xp is NUMPY:
        return _offset(xp, xp.fmod, x1, x2)
    a, b = promote(xp, x1, x2)
    magnitude = xp.remainder(builtins.abs(a), builtins.abs(b))
    return xp.where(xp.asarray(a < 0), -magnitude, magnitude)


def _base_gradient(xp: Any, g: Tensor, x1: Tensor, x2: Any) -> Any:
    # x ** 0 is flat even at x = 0, where x ** -1 would turn the product into NaN.
    if isinstance(x2, int | float):
        return g * x2 * x1 ** (x2 - 1 if x2 else 0)
    exponent = xp.asarray(x2, dtype=g.dtype)
    return g * exponent * x1 ** xp.where(exponent == 0, 0, exponent - 1)


def _exponent_gradient(xp: Any, g: Tensor, out: Tensor, x1: Any) -> Any:
    base = xp.asarray(x1, dtype=out.dtype)
    return g * out * xp.log(xp.where(base == 0, 1, base))


@with_ufunc_methods
@op(
    elementwise(numeric),
    Does.MAP,
    symbol="**",
    grad={"x1": _base_gradient, "x2": _exponent_gradient},
    validates=Kind.INT,
)
def pow(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 ** x2`."""
    base, exponent = promote(xp, x1, x2)
    # NumPy's operator, unlike its function, has quick paths for squares and square roots.
    quick = type(exponent) in (int, float) and base.dtype in (xp.float32, xp.float64)
    return base**exponent if quick else xp.pow(base, exponent)


@op(elementwise(signed), Does.MAP, grad={"x": lambda g: -g}, complex_grad=True)
def negative(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`-x`."""
    return xp.negative(as_array(xp, x))


@op(elementwise(signed), Does.MAP, grad={"x": lambda g: g})
def positive(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`+x`, a copy."""
    return xp.positive(as_array(xp, x))


def _abs_gradient(xp: Any, g: Any, x: Any) -> Any:
    return g * xp.sign(xp.conj(x) if x.dtype.kind == "c" else x)


@op(elementwise(real_part), Does.MAP, grad={"x": _abs_gradient}, complex_grad=True)
def abs(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The absolute value, which is real for a complex `x`. Its gradient at 0 is 0."""
    return xp.abs(as_array(xp, x))


@op(elementwise(real_float), Does.MAP, grad=Grad.DERIVED)
def fabs(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The absolute value of a real number, always as a float."""
    return xp.abs(as_float(xp, x))


@op(elementwise(real_float), Does.MAP, grad=Grad.DERIVED)
def heaviside(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The step function: 0 where `x1` is negative, 1 where it is positive, and `x2` at 0."""
    a, b = promote_to_float(xp, x1, x2)
    if xp is NUMPY:
        return xp.heaviside(a, b)
    a = xp.asarray(a, dtype=xp.result_type(a, b))
    return xp.where(a == 0, b, xp.where(xp.isnan(a), a, xp.astype(a > 0, a.dtype)))


@op(
    elementwise(signed), Does.MAP, grad={"x": lambda: None}
)  # not ZERO, as it is smooth for complex x
def sign(xp: Namespace, x: Operand, /) -> AnyTensor:
    """-1, 0 or 1; for a complex number, `x / abs(x)`."""
    return xp.sign(as_array(xp, x))


@op(
    elementwise(real_float),
    Does.MAP,
    grad={
        "x1": lambda xp, g, out, x1: g * xp.sign(x1) * xp.sign(out),
        "x2": lambda: None,
    },
)
def copysign(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return xp.copysign(*promote_to_float(xp, x1, x2))


@op(elementwise(numeric), Does.MAP, grad={"x": lambda g, x: 2 * g * x})
def square(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`x * x`."""
    return xp.square(as_array(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: g / (2 * out)})
def sqrt(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The square root."""
    return xp.sqrt(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: -0.5 * g * out * out * out})
def rsqrt(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`1 / sqrt(x)`.

    >>> dt.rsqrt(dt.asarray([4, 16])).tolist()
    [0.5, 0.25]
    """
    return xp.reciprocal(xp.sqrt(as_float(xp, x)))


@op(elementwise(real_float), Does.MAP, grad={"x": lambda g, out: g / (3 * out * out)})
def cbrt(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The real cube root."""
    a = as_float(xp, x)
    return xp.cbrt(a) if xp is NUMPY else xp.copysign(xp.abs(a) ** (1 / 3), a)


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: -g * out * out})
def reciprocal(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`1 / x`, a float for an integer too."""
    return xp.reciprocal(as_float(xp, x))


@with_ufunc_methods
@op(
    elementwise(real_float),
    Does.MAP,
    grad={
        "x1": lambda xp, g, out, x1: g * x1 / xp.where(out == 0, 1, out),
        "x2": lambda xp, g, out, x2: g * x2 / xp.where(out == 0, 1, out),
    },
)
def hypot(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way."""
    return xp.hypot(*promote_to_float(xp, x1, x2))


def _gcd(xp: Namespace, a: Array, b: Array) -> AnyTensor:
    if xp is NUMPY:
        return xp.gcd(a, b)
    a, b = xp.abs(a + 0 * b), xp.abs(b + 0 * a)
    while xp.any(going := b != 0):
        a, b = xp.where(going, b, a), xp.where(going, a % xp.where(going, b, 1), 0)
    return xp.asarray(a)


@with_ufunc_methods
@op(elementwise(whole), Does.MAP, grad=Grad.ZERO)
def gcd(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The greatest common divisor of two integers."""
    return _gcd(xp, *promote(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(whole), Does.MAP, grad=Grad.ZERO)
def lcm(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The least common multiple of two integers."""
    a, b = promote(xp, x1, x2)
    return xp.abs(a // xp.maximum(_gcd(xp, a, b), 1) * b)


# NumPy's names.
absolute = abs
mod = remainder
power = pow
true_divide = divide
