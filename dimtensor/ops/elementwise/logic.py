"""Logical and bitwise ops."""

from __future__ import annotations

from dimtensor.core.facts import free
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_array, comparable, promote
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.ops.ufuncs import with_ufunc_methods
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import bitwise, boolean, integral

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "invert",
    "left_shift",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "right_shift",
]


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def logical_and(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """Where both are true."""
    return xp.logical_and(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def logical_or(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """Where either is true."""
    return xp.logical_or(*comparable(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def logical_xor(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """Where exactly one is true."""
    return xp.logical_xor(*comparable(xp, x1, x2))


@op(elementwise(boolean), Does.MAP, grad=Grad.ZERO, cost=free)
def logical_not(xp: Namespace, x: Operand, /) -> AnyTensor:
    """Where `x` is false."""
    return xp.logical_not(as_array(xp, x))


@with_ufunc_methods
@op(elementwise(bitwise), Does.MAP, symbol="&", grad=Grad.ZERO, cost=free)
def bitwise_and(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 & x2`, of integers or booleans."""
    return xp.bitwise_and(*promote(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(bitwise), Does.MAP, symbol="|", grad=Grad.ZERO, cost=free)
def bitwise_or(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 | x2`, of integers or booleans."""
    return xp.bitwise_or(*promote(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(bitwise), Does.MAP, symbol="^", grad=Grad.ZERO, cost=free)
def bitwise_xor(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 ^ x2`, of integers or booleans."""
    return xp.bitwise_xor(*promote(xp, x1, x2))


@op(elementwise(integral), Does.MAP, symbol="<<", grad=Grad.ZERO, cost=free)
def bitwise_left_shift(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 << x2`, of integers."""
    return xp.bitwise_left_shift(*promote(xp, x1, x2))


@op(elementwise(integral), Does.MAP, symbol=">>", grad=Grad.ZERO, cost=free)
def bitwise_right_shift(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 >> x2`, of integers."""
    return xp.bitwise_right_shift(*promote(xp, x1, x2))


@op(elementwise(bitwise), Does.MAP, grad=Grad.ZERO, cost=free)
def bitwise_invert(xp: Namespace, x: Operand, /) -> AnyTensor:
    """`~x`, of integers or booleans."""
    return xp.bitwise_invert(as_array(xp, x))


# NumPy's names.
invert = bitwise_invert
left_shift = bitwise_left_shift
right_shift = bitwise_right_shift
