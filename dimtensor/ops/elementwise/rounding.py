"""Rounding. But for `rint`, the result keeps the dtype of the input."""

from __future__ import annotations

from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_array, as_float, promote_to_float
from dimtensor.core.tensor import AnyTensor, Count, Operand
from dimtensor.shapes.rules import elementwise as rules
from dimtensor.shapes.rules.basics import floating, promoted
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import real_float, real_valued
from dimtensor.shapes.spec import Kind

__all__ = ["around", "ceil", "floor", "nextafter", "rint", "round", "trunc"]


@op(elementwise(real_valued), Does.MAP, grad=Grad.ZERO)
def floor(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The greatest whole number that is not above `x`."""
    return xp.floor(as_array(xp, x))


@op(elementwise(real_valued), Does.MAP, grad=Grad.ZERO)
def ceil(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The least whole number that is not below `x`."""
    return xp.ceil(as_array(xp, x))


@op(elementwise(real_valued), Does.MAP, grad=Grad.ZERO)
def trunc(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`x` rounded towards zero."""
    return xp.trunc(as_array(xp, x))


@op(rules.of_x(promoted), Does.MAP, grad=Grad.ZERO)
def round(xp: Namespace, x: Operand, /, decimals: Count = 0) -> AnyTensor:
    """`x` rounded to so many decimal places. A tie goes to the even neighbour.

    >>> dt.round(dt.asarray([0.5, 1.5, 2.6])).tolist()
    [0.0, 2.0, 3.0]
    """
    a = as_array(xp, x)
    kind = kind_of(a.dtype)
    if kind is Kind.BOOL or (kind is Kind.INT and decimals >= 0):
        return xp.asarray(a, copy=True)
    if not decimals:
        return xp.round(a)
    if xp is NUMPY:
        return xp.round(a, decimals)
    return xp.astype(xp.round(a * 10.0**decimals) / 10.0**decimals, a.dtype)


@op(elementwise(floating), Does.MAP, grad=Grad.ZERO)
def rint(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The nearest whole number, always as a float. A tie goes to the even neighbour."""
    return xp.round(as_float(xp, x))


@op(elementwise(real_float), Does.MAP, grad={"x1": lambda g: g, "x2": lambda: None})
def nextafter(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The next float after `x1`, in the direction of `x2`."""
    return xp.nextafter(*promote_to_float(xp, x1, x2))


# NumPy's names.
around = round
