"""The parts of complex numbers. A real tensor is its own real part and conjugate."""

from __future__ import annotations

import math
from typing import Any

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


@op(elementwise(real_part), Does.PICK, grad={"x": lambda g: g}, complex_grad=True)
def real(xp: Namespace, x: Operand, /) -> AnyTensor:
    """A view of the real part."""
    a = as_array(xp, x)
    return xp.real(a) if kind_of(a.dtype) is Kind.COMPLEX else xp.asarray(a)


def _imag_gradient(g: Any, x: Any) -> Any:
    return g * -1j if x.dtype.kind == "c" else None


@op(elementwise(real_part), Does.PICK, grad={"x": _imag_gradient}, complex_grad=True)
def imag(xp: Namespace, x: Operand, /) -> AnyTensor:
    """A view of the imaginary part, or zeros for a real tensor."""
    a = as_array(xp, x)
    return xp.imag(a) if kind_of(a.dtype) is Kind.COMPLEX else xp.zeros_like(a)


@op(elementwise(promoted), Does.COMPUTE, grad={"x": lambda xp, g: xp.conj(g)}, complex_grad=True)
def conj(xp: Namespace, x: Operand, /) -> AnyTensor:
    """The complex conjugate."""
    a = as_array(xp, x)
    return xp.conj(a) if kind_of(a.dtype) is Kind.COMPLEX else xp.asarray(a, copy=True)


def _angle_gradient(xp: Any, g: Any, x: Any, deg: bool) -> Any:
    if x.dtype.kind != "c":
        return None
    return g * (-180j / math.pi if deg else -1j) * (x != 0) / xp.where(x == 0, 1, x)


@op(rules.of_x(rules.phase), Does.COMPUTE, grad={"x": _angle_gradient}, complex_grad=True)
def angle(xp: Namespace, x: Operand, /, *, deg: bool = False) -> AnyTensor:
    """The angle from the positive real axis, in radians from -pi to pi, or else in degrees."""
    a = as_float(xp, x)
    is_complex = kind_of(a.dtype) is Kind.COMPLEX
    radians = xp.atan2(xp.imag(a), xp.real(a)) if is_complex else xp.atan2(xp.zeros_like(a), a)
    return radians * (180 / math.pi) if deg else radians


# NumPy's names.
conjugate = conj
