"""Products over chosen axes. Each is one matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dimtensor.core.dtypes import kind_of
from dimtensor.core.facts import (
    count,
    dims_of,
    over_last_axis,
)
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.matmul.blas import product
from dimtensor.shapes.rules import matmul as rules
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent

__all__ = ["dot", "inner", "kron", "outer", "tensordot", "vecdot"]


def _contract(xp: Namespace, x1: Any, x2: Any, axes: Any) -> AnyTensor:
    a, b = promote(xp, x1, x2)
    if not (_rank(a) and _rank(b)):
        return xp.multiply(a, b)
    left, right = rules.contracted_axes(a.ndim, b.ndim, axes)
    rows = [axis for axis in range(a.ndim) if axis not in left]
    columns = [axis for axis in range(b.ndim) if axis not in right]
    flat = product(xp, _matrix(xp, a, rows, left), _matrix(xp, b, right, columns))
    return xp.reshape(flat, (*(a.shape[i] for i in rows), *(b.shape[j] for j in columns)))


def _matrix(xp: Namespace, x: Any, rows: Sequence[int], columns: Sequence[int]) -> AnyTensor:
    shape = tuple(math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns))
    return xp.reshape(xp.permute_dims(x, (*rows, *columns)), shape)


def _rank(x: Any) -> int:
    return len(getattr(x, "shape", ()))


def _tensordot_cost(out: Any, x1: Any, x2: Any, axes: Any) -> Extent:
    summed, _ = rules.contracted_axes(len(dims_of(x1)), len(dims_of(x2)), axes)
    return 2 * count(out) * math.prod(dims_of(x1)[axis] for axis in summed)


@op(rules.tensordot, Does.COMPUTE, grad=Grad.DERIVED, cost=_tensordot_cost)
def tensordot(
    xp: Namespace, x1: Operand, x2: Operand, /, axes: int | Sequence[int | Sequence[int]] = 2
) -> AnyTensor:
    """Sum products over the last `axes` axes of `x1` and the first of `x2`, or over two lists.

    >>> dt.tensordot(dt.zeros((2, 3, 5)), dt.zeros((5, 7, 3)), axes=((1, 2), (2, 0))).shape
    (2, 7)
    """
    return _contract(xp, x1, x2, axes)


@op(rules.dot, Does.COMPUTE, grad=Grad.DERIVED, cost=over_last_axis)
def dot(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """NumPy's `dot`: `@` for vectors and matrices, but batch axes are not matched up."""
    a, b = promote(xp, x1, x2)
    if 0 < _rank(a) <= 2 and 0 < _rank(b) <= 2:
        return xp.asarray(product(xp, a, b))
    return _contract(xp, a, b, (-1, max(_rank(b) - 2, 0)))


@op(rules.inner, Does.COMPUTE, grad=Grad.DERIVED, cost=over_last_axis)
def inner(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """Sum products over the last axis of each: `[*A, K]` and `[*B, K]` give `[*A, *B]`."""
    return _contract(xp, x1, x2, (-1, -1))


@op(rules.outer, Does.COMPUTE, grad=Grad.DERIVED, cost=lambda out, **_: 2 * count(out))
def outer(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """Every product of two vectors' elements: `[M]` and `[N]` give `[M, N]`."""
    a, b = promote(xp, x1, x2)
    return xp.multiply(a[:, None], b[None, :])


def _vecdot_cost(out: Any, x1: Any, x2: Any, axis: int) -> Extent:
    return 2 * count(out) * max(dims_of(x1), dims_of(x2), key=len)[axis]


@op(rules.vecdot, Does.COMPUTE, grad=Grad.DERIVED, cost=_vecdot_cost)
def vecdot(xp: Namespace, x1: Operand, x2: Operand, /, *, axis: int = -1) -> AnyTensor:
    """The dot product along one axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (xp.moveaxis(x, axis, -1) for x in promote(xp, x1, x2))
    if kind_of(a.dtype) is Kind.COMPLEX:
        a = xp.conj(a)
    result: AnyTensor = product(xp, a[..., None, :], b[..., None])[..., 0, 0]
    return result


@op(rules.kron, Does.COMPUTE, grad=Grad.DERIVED, cost=lambda out, **_: 2 * count(out))
def kron(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The Kronecker product: `[M, N]` and `[P, Q]` give `[M * P, N * Q]`."""
    a, b = promote(xp, x1, x2)
    if not (_rank(a) and _rank(b)):
        return xp.multiply(a, b)
    rank = max(a.ndim, b.ndim)
    outers, inners = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = xp.reshape(a, tuple(size for n in outers for size in (n, 1)))
    b = xp.reshape(b, tuple(size for n in inners for size in (1, n)))
    return xp.reshape(a * b, tuple(m * n for m, n in zip(outers, inners, strict=True)))
