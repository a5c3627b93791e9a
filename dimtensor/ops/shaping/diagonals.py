"""Ops on the diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.facts import in_64_bits
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Count, Data, Operand, Tensor
from dimtensor.ops.accumulation import total
from dimtensor.ops.indexing.keys import setitem
from dimtensor.shapes.rules.shaping import diagonals as rules
from dimtensor.shapes.rules.shaping.editing import of_rank

__all__ = ["diag", "diagonal", "fill_diagonal", "trace", "tril", "triu"]


@op(of_rank(2), Does.COMPUTE, grad={"x": lambda xp, g, k: xp.tril(g, k=k)})
def tril(xp: Namespace, x: Data, /, k: Count = 0) -> AnyTensor:
    """Matrices `[*B, M, N]` with zeros above diagonal `k`."""
    return xp.tril(x, k=k)


@op(of_rank(2), Does.COMPUTE, grad={"x": lambda xp, g, k: xp.triu(g, k=k)})
def triu(xp: Namespace, x: Data, /, k: Count = 0) -> AnyTensor:
    """Matrices `[*B, M, N]` with zeros below diagonal `k`.

    >>> np.asarray(dt.triu(dt.full((2, 2), 7), k=1)).tolist()
    [[0, 7], [0, 0]]
    """
    return xp.triu(x, k=k)


def diagonal_of(xp: Namespace, x: Array, offset: Any, axis1: int, axis2: int) -> AnyTensor:
    """A diagonal of an array, as its last axis."""
    if isinstance(x, np.ndarray):
        return xp.diagonal(x, offset, axis1, axis2)
    x = xp.moveaxis(x, (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    length = int(rules.diagonal_length(rows, columns, offset))
    first = offset if offset >= 0 else -offset * columns
    flat = xp.reshape(x, (*batch, rows * columns))
    return xp.take(flat, xp.arange(length) * (columns + 1) + first, axis=-1)


@op(rules.diagonal, Does.PICK, grad=Grad.DERIVED)
def diagonal(
    xp: Namespace, x: Data, /, offset: Count = 0, axis1: int = 0, axis2: int = 1
) -> AnyTensor:
    """A diagonal of two axes, as the last axis: `[N, N, D]` gives `[D, N]`. It is read-only."""
    return diagonal_of(xp, x, offset, axis1, axis2)


@op(rules.trace, Does.COMPUTE, grad=Grad.DERIVED, dtype=in_64_bits)
def trace(
    xp: Namespace, x: Data, /, offset: Count = 0, axis1: int = 0, axis2: int = 1
) -> AnyTensor:
    """The sum of a diagonal of two axes: `[N, N]` gives a scalar."""
    return total(xp, diagonal_of(xp, x, offset, axis1, axis2), -1)


@op(rules.diag, Does.PICK, grad=Grad.DERIVED)
def diag(xp: Namespace, x: Data, /, k: Count = 0) -> AnyTensor:
    """The matrix `[N, N]` with the vector `[N]` on its diagonal, or a matrix's diagonal `k`.

    >>> dt.diag(dt.ones(Seq(3))).dims
    (Seq(3), Seq(3))
    """
    x = xp.asarray(x)
    if x.ndim == 2:
        return diagonal_of(xp, x, k, 0, 1)
    if isinstance(x, np.ndarray):
        return xp.diag(x, k)
    margin: Any = xp.zeros(abs(k), dtype=x.dtype)
    columns = xp.concat([margin, x] if k > 0 else [x, margin])
    on_diagonal = xp.eye(columns.shape[0], k=k, dtype=xp.bool)
    return xp.where(on_diagonal, columns, xp.zeros((), dtype=x.dtype))


@op(rules.fill_diagonal, Does.WRITE, grad=Grad.MISSING)
def fill_diagonal(xp: Namespace, x: Tensor, value: Operand, /) -> AnyTensor:
    """Set the diagonal of a matrix to a number or a vector, in place, and return the matrix.

    >>> dt.fill_diagonal(dt.ones((2, 2)), 0).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    positions = xp.arange(min(x.shape))
    return xp.asarray(op_of(setitem).body(xp, x, (positions, positions), value))
