"""Tensor's operators. Each forwards to its op, unless the other operand takes over."""

# `self` is declared to be the one subclass, which mypy would refuse. `OPS_FOR` has no types.
# mypy: disable-error-code="misc, no-any-return"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dimtensor.core.deferring import OPS_FOR
from dimtensor.core.forwarding import ops
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Unsure

if TYPE_CHECKING:
    from dimtensor.core.tensor import AnyTensor, Operand, Tensor

T = TypeVar("T", bound="Tensor")


class TensorOperators:
    """A base of `Tensor` and of nothing else."""

    __slots__ = ()

    def __neg__(self: Tensor) -> AnyTensor:
        return ops.negative(self)

    def __pos__(self: Tensor) -> AnyTensor:
        return ops.positive(self)

    def __abs__(self: Tensor) -> AnyTensor:
        return ops.abs(self)

    def __invert__(self: Tensor) -> AnyTensor:
        return ops.bitwise_invert(self)

    def __add__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].add(self, other)

    def __radd__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].add(other, self)

    def __iadd__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].iadd(self, other)

    def __sub__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].subtract(self, other)

    def __rsub__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].subtract(other, self)

    def __isub__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].isub(self, other)

    def __mul__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].multiply(self, other)

    def __rmul__(self: Tensor, other: Operand, /) -> AnyTensor:
        if type(other) in (list, tuple) and self._spec.kind is Kind.INT and not self.ndim:
            return NotImplemented  # `[0] * x.sum()` repeats the list, as with NumPy's scalars
        return OPS_FOR[type(other)].multiply(other, self)

    def __imul__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].imul(self, other)

    def __truediv__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].divide(self, other)

    def __rtruediv__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].divide(other, self)

    def __itruediv__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].itruediv(self, other)

    def __floordiv__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].floor_divide(self, other)

    def __rfloordiv__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].floor_divide(other, self)

    def __ifloordiv__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].ifloordiv(self, other)

    def __mod__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].remainder(self, other)

    def __rmod__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].remainder(other, self)

    def __imod__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].imod(self, other)

    def __pow__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].pow(self, other)

    def __rpow__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].pow(other, self)

    def __ipow__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].ipow(self, other)

    def __matmul__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].matmul(self, other)

    def __rmatmul__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].matmul(other, self)

    def __imatmul__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].imatmul(self, other)

    def __and__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_and(self, other)

    def __rand__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_and(other, self)

    def __iand__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].iand(self, other)

    def __or__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_or(self, other)

    def __ror__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_or(other, self)

    def __ior__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].ior(self, other)

    def __xor__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_xor(self, other)

    def __rxor__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_xor(other, self)

    def __ixor__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].ixor(self, other)

    def __lshift__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_left_shift(self, other)

    def __rlshift__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_left_shift(other, self)

    def __ilshift__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].ilshift(self, other)

    def __rshift__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_right_shift(self, other)

    def __rrshift__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].bitwise_right_shift(other, self)

    def __irshift__(self: T, other: Operand, /) -> T:
        return OPS_FOR[type(other)].irshift(self, other)

    def __divmod__(self: Tensor, other: Operand, /) -> tuple[AnyTensor, AnyTensor]:
        return _divmod(self, other, type(other))

    def __rdivmod__(self: Tensor, other: Operand, /) -> tuple[AnyTensor, AnyTensor]:
        return _divmod(other, self, type(other))

    def __lt__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].less(self, other)

    def __le__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].less_equal(self, other)

    def __gt__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].greater(self, other)

    def __ge__(self: Tensor, other: Operand, /) -> AnyTensor:
        return OPS_FOR[type(other)].greater_equal(self, other)

    def __eq__(self: Tensor, other: Any, /) -> AnyTensor:  # type: ignore[override]
        return OPS_FOR[type(other)].equal(self, other) if _compares(other) else NotImplemented

    def __ne__(self: Tensor, other: Any, /) -> AnyTensor:  # type: ignore[override]
        return OPS_FOR[type(other)].not_equal(self, other) if _compares(other) else NotImplemented

    def __contains__(self: Tensor, value: Any, /) -> bool:
        return isinstance(value, _COMPARABLE) and bool(ops.any(ops.equal(self, value)))


def _divmod(a: Any, b: Any, other: type) -> Any:
    if OPS_FOR[other] is not ops:
        return OPS_FOR[other].divmod(a, b)
    return ops.floor_divide(a, b), ops.remainder(a, b)


def _compares(other: Any) -> bool:
    return isinstance(other, _COMPARABLE) or OPS_FOR[type(other)] is not ops


_COMPARABLE: Any = (
    TensorOperators,
    int,
    float,
    complex,
    np.ndarray,
    np.number,
    np.bool_,
    list,
    tuple,
    Unsure,
)
"""What `==` compares element by element. Anything else, such as None, is simply unequal."""
