"""The operators that write in place, such as `+=`. Only Tensor's methods reach them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from dimtensor.core.access import is_scalar
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import Operand, Tensor
from dimtensor.matmul.products import matmul
from dimtensor.ops.elementwise import arithmetic, logic
from dimtensor.shapes.rules.basics import unify_shapes
from dimtensor.shapes.rules.broadcasting import update
from dimtensor.shapes.spec import Spec

__all__ = [
    "iadd",
    "iand",
    "ifloordiv",
    "ilshift",
    "imatmul",
    "imod",
    "imul",
    "ior",
    "ipow",
    "irshift",
    "isub",
    "itruediv",
    "ixor",
]

T = TypeVar("T", bound=Tensor)


class InPlace(Protocol):
    def __call__(self, x: T, other: Operand, /) -> T: ...


def _in_place(pure: Callable[..., Any]) -> InPlace:
    """The op that writes the result of `pure` into its first operand.

    On a scalar it makes a new tensor instead.
    """
    plain = op_of(pure)
    parameters = list(plain.signature.parameters)[:2]
    ufunc = getattr(np, plain.name)

    def rule(x: Spec, other: Any) -> Spec:
        result = plain.rule(**dict(zip(parameters, (x, other), strict=True)))
        if ufunc.signature:  # a matrix product can shrink an axis, or drop one
            unify_shapes(x.dims, result.dims, "the result does not fit in place")
        return update(x, result)

    def write(xp: Namespace, x: Any, other: Any, /) -> Any:
        a, b = promote(xp, x, other)
        if xp is NUMPY and a is x and not ufunc.signature:
            return ufunc(x, b, out=x)
        x[...] = plain.body(xp, x, other)
        return x

    symbol, name, cost = f"{plain.symbol}=", plain.name, plain.cost
    function = op(rule, Does.WRITE, grad=Grad.MISSING, cost=cost, symbol=symbol, name=name)(write)
    op_of(function).out_of_place = pure

    def apply(x: Any, other: Any, /) -> Any:
        if not is_scalar(x):
            return function(x, other)
        op_of(function).plan((x, other), {})  # what could not be written is refused here too
        result = pure(x, other)
        if result.dtype != x.dtype:
            result = result.astype(x.dtype)
        result._scalar = True
        return result

    return apply


iadd = _in_place(arithmetic.add)
isub = _in_place(arithmetic.subtract)
imul = _in_place(arithmetic.multiply)
itruediv = _in_place(arithmetic.divide)
ifloordiv = _in_place(arithmetic.floor_divide)
imod = _in_place(arithmetic.remainder)
ipow = _in_place(arithmetic.pow)
imatmul = _in_place(matmul)
iand = _in_place(logic.bitwise_and)
ior = _in_place(logic.bitwise_or)
ixor = _in_place(logic.bitwise_xor)
ilshift = _in_place(logic.bitwise_left_shift)
irshift = _in_place(logic.bitwise_right_shift)
