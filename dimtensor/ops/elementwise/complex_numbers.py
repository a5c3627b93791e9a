"""The parts of complex numbers. A real tensor is its own real part and conjugate."""

from __future__ import annotations

import math

from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import as_array, as_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.shapes.rules import elementwise as rules
from dimtensor.shapes.rules.basics import promoted
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import real_part
from dimtensor.shapes.spec import Kind

__all__ = ["angle", "conj", "conjugate", "imag", "real"]


@op(elementwise(real_part), Does.PICK, grad={"x": lambda g: g})
def real(xp: Namespace, x: Operand, /) -> AnyTensor:
    """A view of the real part."""
    a = as_array(xp, x)
    return xp.real(a) if kind_of(a.dtype) is Kind.COMPLEX else xp.asarray(a)


@op(elementwise(real_part), Does.PICK, grad={"x": lambda: None})
def imag(xp: Namespace, x: Operand, /) -> AnyTensor:
    """A view of the imaginary part, or zeros for a real tensor."""
    a = as_array(xp, x)
    return xp.imag(a) if kind_of(a.dtype) is Kind.COMPLEX else xp.zeros_like(a)


@op(elementwise(promoted), Does.COMPUTE, grad={"x": lambda g: g})
def conj(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The complex conjugate."""
    a = as_array(xp, x)
    return xp.conj(a) if kind_of(a.dtype) is Kind.COMPLEX else xp.asarray(a, copy=True)


@op(rules.of_x(rules.phase), Does.COMPUTE, grad={"x": lambda: None})
def angle(xp: Namespace, x: Operand, /, *, deg: bool = False) -> AnyTensor:
    """The angle from the positive real axis, in radians from -pi to pi, or else in degrees."""
    a = as_float(xp, x)
    is_complex = kind_of(a.dtype) is Kind.COMPLEX
    radians = xp.atan2(xp.imag(a), xp.real(a)) if is_complex else xp.atan2(xp.zeros_like(a), a)
    return radians * (180 / math.pi) if deg else radians


# NumPy's names.
conjugate = conj
