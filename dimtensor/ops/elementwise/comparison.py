"""Comparisons and tests of values. Integers are compared exactly, never as float32."""

from __future__ import annotations

import math
from typing import Any

from dimtensor.core.facts import free
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_array, as_float, comparable, promote_to_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.ops.ufuncs import with_ufunc_methods
from dimtensor.shapes.rules import elementwise as rules
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import boolean, real_boolean

__all__ = [
    "allclose",
    "array_equal",
    "equal",
    "greater",
    "greater_equal",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "less",
    "less_equal",
    "not_equal",
    "signbit",
]


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, symbol="==", grad=Grad.ZERO, cost=free)
def equal(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 == x2`."""
    return xp.equal(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, symbol="!=", grad=Grad.ZERO, cost=free)
def not_equal(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 != x2`."""
    return xp.not_equal(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, symbol="<", grad=Grad.ZERO, cost=free)
def less(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 < x2`."""
    return xp.less(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, symbol="<=", grad=Grad.ZERO, cost=free)
def less_equal(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 <= x2`."""
    return xp.less_equal(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, symbol=">", grad=Grad.ZERO, cost=free)
def greater(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 > x2`."""
    return xp.greater(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, symbol=">=", grad=Grad.ZERO, cost=free)
def greater_equal(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 >= x2`."""
    return xp.greater_equal(*comparable(xp, x1, x2))


@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def isnan(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where `x` is NaN."""
    return xp.isnan(as_array(xp, x))


@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def isinf(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where `x` is infinite."""
    return xp.isinf(as_array(xp, x))


@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def isfinite(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where `x` is neither infinite nor NaN."""
    return xp.isfinite(as_array(xp, x))


@op(elementwise(real_boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def isposinf(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where `x` is positive infinity."""
    return xp.equal(as_float(xp, x), math.inf)


@op(elementwise(real_boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def isneginf(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where `x` is negative infinity."""
    return xp.equal(as_float(xp, x), -math.inf)


@op(elementwise(real_boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def signbit(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where the sign bit is set, as it is in -0.0."""
    return xp.signbit(as_float(xp, x))


@op(rules.close, Does.MAP, grad=Grad.ZERO, cost=free)
def isclose(
    xp: Namespace,
    a: Operand,
    b: Operand,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    *,
    equal_nan: bool = False,
) -> AnyTensor:
    """Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.

    >>> dt.isclose(dt.asarray([1.0, 2.0]), 1.000001).tolist()
    [True, False]
    """
    return _close(xp, a, b, rtol, atol, equal_nan)


@op(rules.all_close, Does.COMPUTE, grad=Grad.ZERO)
def allclose(
    xp: Namespace,
    a: Operand,
    b: Operand,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    *,
    equal_nan: bool = False,
) -> bool:
    """Whether `isclose` holds everywhere. The shapes must broadcast."""
    return bool(xp.all(_close(xp, a, b, rtol, atol, equal_nan)))


@op(rules.any_operands, Does.COMPUTE, grad=Grad.ZERO)
def array_equal(xp: Namespace, a1: Operand, a2: Operand, /, *, equal_nan: bool = False) -> bool:
    """Whether the sizes and the elements are the same. The names of dims are not compared."""
    a, b = comparable(xp, a1, a2)
    if getattr(a, "shape", ()) != getattr(b, "shape", ()):
        return False
    same = xp.equal(a, b)
    return bool(xp.all(same | ((a != a) & (b != b)) if equal_nan else same))


def _close(xp: Namespace, a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> AnyTensor:
    a, b = comparable(xp, a, b)
    if xp is NUMPY:
        return xp.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    a, b = map(xp.asarray, promote_to_float(xp, a, b))
    close = ((xp.abs(a - b) <= atol + rtol * xp.abs(b)) & xp.isfinite(b)) | (a == b)
    return xp.logical_or(close, xp.isnan(a) & xp.isnan(b) & equal_nan)
