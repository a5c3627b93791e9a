"""Norms of vectors and matrices. At a zero, their gradient is 0."""

from __future__ import annotations

import math
from typing import Any, Literal

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Axes, Data, Tensor
from dimtensor.ops.accumulation import norm_of, total
from dimtensor.ops.fused import widened
from dimtensor.ops.reductions.reduction import with_axes
from dimtensor.shapes.rules import linalg as rules
from dimtensor.shapes.spec import Kind
from dimtensor.system.forks import uses_blas

MatrixOrder = float | Literal["fro", "nuc"]


def _vector_norm_gradient(xp: Any, g: Tensor, out: Tensor, x: Tensor, axis: Any, ord: float) -> Any:
    if ord == 0:
        return None
    g, out = widened(xp, with_axes(g, x.shape, axis)), with_axes(out, x.shape, axis)
    if math.isinf(ord):
        extreme = xp.abs(x) == out
        return g * xp.sign(x) * extreme / xp.sum(extreme, axis=axis, keepdims=True)
    if ord == 1:
        return g * xp.sign(x)
    divisor = xp.where(out == 0, 1, out)
    if ord == 2:
        return g / divisor * x
    ratio = widened(xp, x) / divisor
    flat = (ratio == 0) | (out == 0)
    return xp.where(flat, 0, g * xp.sign(x) * xp.where(flat, 1, xp.abs(ratio)) ** (ord - 1))


@op(rules.vector_norm, Does.COMPUTE, grad={"x": _vector_norm_gradient})
def vector_norm(
    xp: Namespace, x: Data, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> AnyTensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`, or over all axes.

    With `ord=inf` it is the largest magnitude, with `-inf` the least, and with 0 the count of
    elements that are not 0.

    >>> dt.linalg.vector_norm(dt.asarray([[3.0, 4.0]]), axis=-1).tolist()
    [5.0]
    """
    return norm_of(xp, as_float(xp, x), axis, keepdims, ord)


@op(rules.matrix_norm, Does.COMPUTE, grad=Grad.DERIVED, validates=Kind.ANY)
def matrix_norm(
    xp: Namespace, x: Data, /, *, keepdims: bool = False, ord: MatrixOrder = "fro"
) -> AnyTensor:
    """A norm of each matrix: `[*B, M, N]` to `[*B]`.

    `ord` is "fro" for the Euclidean norm of the elements, "nuc" for the sum of the singular values
    and 2 for the largest, 1 for the largest column sum and `inf` for the largest row sum. A
    negative one takes the least instead.
    """
    result = _matrix_norm(xp, as_float(xp, x), ord)
    return xp.reshape(result, (*result.shape, 1, 1)) if keepdims else result


@uses_blas
def _matrix_norm(xp: Namespace, x: Array, ord: MatrixOrder) -> AnyTensor:
    if ord == "fro":
        return norm_of(xp, x, (-2, -1))
    if ord == "nuc":
        return xp.sum(xp.linalg.svdvals(x), axis=-1)
    if ord in (2, -2):
        candidates = xp.linalg.svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        candidates = total(xp, xp.abs(x), -2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f'a matrix norm\'s ord is "fro", "nuc", ±1, ±2 or ±inf, not {ord!r}')
    return norm_of(xp, candidates, -1, ord=math.copysign(math.inf, float(ord)))


@op(rules.norm, Does.COMPUTE, grad=Grad.DERIVED, validates=Kind.ANY)
def norm(
    xp: Namespace,
    x: Data,
    /,
    ord: MatrixOrder | None = None,
    axis: Axes = None,
    *,
    keepdims: bool = False,
) -> AnyTensor:
    """NumPy's `norm`: `vector_norm` over one axis, and `matrix_norm` over two.

    With neither `ord` nor `axis`, it is the Euclidean norm of all the elements.

    >>> dt.linalg.norm(dt.ones((Batch(2), 9)), axis=1)
    Tensor([3., 3.], dims=(Batch=2,), dtype=float32)
    """
    a = as_float(xp, x)
    axes = tuple(range(a.ndim)) if axis is None else (axis,) if isinstance(axis, int) else axis
    if ord is None or len(axes) == 1:
        if isinstance(ord, str):
            raise ValueError(f"norm: ord={ord!r} is for matrices, and this is a vector's norm")
        return norm_of(xp, a, axis, keepdims, 2 if ord is None else ord)
    result = _matrix_norm(xp, xp.moveaxis(a, axes, (-2, -1)), ord)
    return xp.expand_dims(result, axis=axes) if keepdims else result


@op(rules.cond, Does.COMPUTE, grad=Grad.DERIVED, validates=Kind.ANY)
@uses_blas
def cond(xp: Namespace, x: Data, /, p: MatrixOrder | None = None) -> AnyTensor:
    """The condition number in the matrix norm `p`, by default 2: `[*B, M, N]` to `[*B]`."""
    a = as_float(xp, x)
    if xp is NUMPY:
        return xp.real(xp.linalg.cond(a, p))  # older NumPy keeps a complex dtype
    if p is None or p in (2, -2):
        values = xp.linalg.svdvals(a)
        largest, least = values[..., 0], values[..., -1]
        return least / largest if p == -2 else largest / least
    return _matrix_norm(xp, a, p) * _matrix_norm(xp, xp.linalg.inv(a), p)
