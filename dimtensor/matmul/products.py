"""`@` and `gemm`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor.core.facts import (
    over_last_axis,
)
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import promote, promote_to_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.kernels import StandIn
from dimtensor.matmul.blas import product, small_product
from dimtensor.shapes.rules import matmul as rules

__all__ = ["gemm", "matmul"]


def _as_matrices(xp: Any, g: Any, x1: Any, x2: Any) -> tuple[Any, Any, Any]:
    """The gradient and the operands, with the axes that a vector leaves out put back."""
    x1, x2 = xp.asarray(x1), xp.asarray(x2)
    if x2.ndim == 1:
        g, x2 = g[..., None], x2[:, None]
    if x1.ndim == 1:
        g, x1 = g[..., None, :], x1[None]
    return g, x1, x2


def _left_gradient(xp: Any, g: Any, x1: Any, x2: Any) -> Any:
    g, _, b = _as_matrices(xp, g, x1, x2)
    return (g @ b.mT)[..., 0, :] if x1.ndim == 1 else g @ b.mT


def _right_gradient(xp: Any, g: Any, x1: Any, x2: Any) -> Any:
    g, a, b = _as_matrices(xp, g, x1, x2)
    if b.ndim == 2 < a.ndim:  # one GEMM sums over the batch
        rows = math.prod(a.shape[:-1])
        a, g = a.reshape(rows, a.shape[-1]), g.reshape(rows, g.shape[-1])
    return (a.mT @ g)[..., 0] if x2.ndim == 1 else a.mT @ g


def _fast_product(a: Any, b: Any) -> Any:
    alike = type(a) is type(b) is StandIn and a.dtype == b.dtype  # else NumPy would widen
    return small_product(a, b) if alike else None


@op(
    rules.matmul,
    Does.COMPUTE,
    symbol="@",
    fast=_fast_product,
    grad={"x1": _left_gradient, "x2": _right_gradient},
    cost=over_last_axis,
)
def matmul(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The matrix product `x1 @ x2`: `[*B, M, K]` and `[*B, K, N]` give `[*B, M, N]`.

    The batch axes broadcast. A vector on the left is one row, and on the right one column; that
    axis is left out of the result. Floats go to BLAS, and a batch against one matrix is one GEMM.

    >>> dt.matmul(dt.zeros((Batch(2), Seq(16), 768)), dt.zeros((768, 64))).dims
    (Batch(2), Seq(16), Const(64))
    """
    result: AnyTensor = product(xp, *promote(xp, x1, x2))
    return result


@op(rules.gemm, Does.COMPUTE, grad=Grad.DERIVED, cost=over_last_axis)
def gemm(
    xp: Namespace,
    a: Operand,
    b: Operand,
    z: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> AnyTensor:
    """`beta * z + alpha * (a @ b)`, as one GEMM. PyTorch equivalent: `torch.addmm(z, a, b)`.

    `z` and the product broadcast against each other. With `beta=0` the values of `z` are ignored,
    NaN included, but its shape still counts.

    >>> dt.gemm(dt.ones((1, 3)), dt.ones((3, 2)), dt.asarray([[0.0], [10.0]]), alpha=2).tolist()
    [[6.0, 6.0], [16.0, 16.0]]
    """
    left, right, *rest = promote_to_float(xp, a, b, *(() if z is None else (z,)))
    result: Any = product(xp, left, right)
    if alpha != 1:
        result *= float(alpha)
    for addend in rest:
        if beta == 0:
            addend = xp.zeros_like(addend) if hasattr(addend, "shape") else 0
        elif beta != 1:
            addend = addend * float(beta)
        result = _add_into(xp, result, addend)
    return xp.asarray(result)


def _add_into(xp: object, fresh: Any, addend: Any) -> Any:
    """`fresh + addend`, in the memory of `fresh` where the sum has its shape and dtype."""
    if xp is np and np.result_type(fresh, addend) == fresh.dtype:
        stretched = np.broadcast_shapes(fresh.shape, np.shape(addend)) != fresh.shape
        if fresh.ndim and not stretched:
            return np.add(fresh, addend, out=fresh)
    return fresh + addend
