"""Exponentials and logarithms. An integer tensor gives float32."""

from __future__ import annotations

import math

import numpy as np

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import as_float, promote_to_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.ops.ufuncs import with_ufunc_methods
from dimtensor.shapes.rules.basics import floating
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import real_float

__all__ = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp"]


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: g * out})
def exp(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`e ** x`.

    >>> dt.exp(dt.asarray([0, 0])).tolist()
    [1.0, 1.0]
    """
    return xp.exp(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: g * out * math.log(2)})
def exp2(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`2 ** x`."""
    a = as_float(xp, x)
    return xp.exp2(a) if xp is np else xp.pow(2.0, a)


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g * xp.exp(x)})
def expm1(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`exp(x) - 1`, accurate for small `x`."""
    return xp.expm1(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, x: g / x})
def log(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The natural logarithm."""
    return xp.log(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, x: g / (1 + x)})
def log1p(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`log(1 + x)`, accurate for small `x`."""
    return xp.log1p(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, x: g / (x * math.log(2))})
def log2(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The logarithm to base 2."""
    return xp.log2(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, x: g / (x * math.log(10))})
def log10(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The logarithm to base 10."""
    return xp.log10(as_float(xp, x))


@with_ufunc_methods
@op(
    elementwise(real_float),
    Does.MAP,
    grad={
        "x1": lambda xp, g, out, x1: g * xp.exp(x1 - out),
        "x2": lambda xp, g, out, x2: g * xp.exp(x2 - out),
    },
)
def logaddexp(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`log(exp(x1) + exp(x2))`, without overflow on the way."""
    return xp.logaddexp(*promote_to_float(xp, x1, x2))
