"""Circular and hyperbolic functions. Angles are in radians, and an integer tensor gives float32."""

from __future__ import annotations

import math

import numpy as np

from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float, promote_to_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.ops.dtype_info import finfo
from dimtensor.shapes.rules.basics import floating
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import real_float

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "rad2deg",
    "radians",
    "sin",
    "sinc",
    "sinh",
    "tan",
    "tanh",
]


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g * xp.cos(x)})
def sin(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The sine."""
    return xp.sin(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: -g * xp.sin(x)})
def cos(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The cosine."""
    return xp.cos(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: g * (1 + out * out)})
def tan(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The tangent."""
    return xp.tan(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g / xp.sqrt(1 - x * x)})
def asin(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The inverse sine."""
    return xp.asin(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: -g / xp.sqrt(1 - x * x)})
def acos(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The inverse cosine."""
    return xp.acos(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, x: g / (1 + x * x)})
def atan(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The inverse tangent."""
    return xp.atan(as_float(xp, x))


@op(
    elementwise(real_float),
    Does.MAP,
    grad={
        "x1": lambda xp, g, x1, x2: g * x2 / xp.square(xp.hypot(x1, x2)),
        "x2": lambda xp, g, x1, x2: -g * x1 / xp.square(xp.hypot(x1, x2)),
    },
)
def atan2(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The angle of the point `(x2, x1)`, from -pi to pi."""
    return xp.atan2(*promote_to_float(xp, x1, x2))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g * xp.cosh(x)})
def sinh(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The hyperbolic sine."""
    return xp.sinh(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g * xp.sinh(x)})
def cosh(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The hyperbolic cosine."""
    return xp.cosh(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, out: g * (1 - out * out)})
def tanh(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The hyperbolic tangent."""
    return xp.tanh(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g / xp.hypot(x, 1)})
def asinh(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The inverse hyperbolic sine."""
    return xp.asinh(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda xp, g, x: g / xp.sqrt(x * x - 1)})
def acosh(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The inverse hyperbolic cosine."""
    return xp.acosh(as_float(xp, x))


@op(elementwise(floating), Does.MAP, grad={"x": lambda g, x: g / (1 - x * x)})
def atanh(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The inverse hyperbolic tangent."""
    return xp.atanh(as_float(xp, x))


@op(elementwise(real_float), Does.MAP, grad={"x": lambda g: g * (math.pi / 180)})
def deg2rad(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Degrees as radians."""
    return xp.multiply(as_float(xp, x), math.pi / 180)


@op(elementwise(real_float), Does.MAP, grad={"x": lambda g: g * (180 / math.pi)})
def rad2deg(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Radians as degrees."""
    return xp.multiply(as_float(xp, x), 180 / math.pi)


@op(elementwise(floating), Does.MAP, grad=Grad.DERIVED)
def sinc(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    a = as_float(xp, x)
    if xp is NUMPY and a.ndim:  # makes two arrays, where the way below makes six
        angles = a * math.pi
        angles[angles == 0] = finfo(a.dtype).eps
        sines: AnyTensor = np.sin(angles)
        sines /= angles
        return sines
    angle = math.pi * xp.where(a == 0, 1, a)
    return xp.where(a == 0, 1, xp.sin(angle) / angle)


# NumPy's names.
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
degrees = rad2deg
radians = deg2rad
