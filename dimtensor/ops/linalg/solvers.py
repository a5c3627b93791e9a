"""Linear systems, inverses and determinants."""

from __future__ import annotations

from typing import Any, NamedTuple

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float, promote_to_float
from dimtensor.core.tensor import AnyTensor, Data, IntTensor, Tensor
from dimtensor.ops.accumulation import sum_of_squares
from dimtensor.shapes.rules import linalg as rules
from dimtensor.shapes.spec import Kind
from dimtensor.system.forks import uses_blas


class SlogdetResult(NamedTuple):
    sign: AnyTensor
    logabsdet: AnyTensor


class LstsqResult(NamedTuple):
    solution: AnyTensor
    residuals: AnyTensor
    rank: AnyTensor
    singular_values: AnyTensor


def _solve_gradients(xp: Any, g: Tensor, out: Tensor, x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    vector = x2.ndim == 1
    right = xp.linalg.solve(x1.mT, g[..., None] if vector else g)
    left = -right @ (out[..., None, :] if vector else out.mT)
    return left, right[..., 0] if vector else right


@op(rules.solve, Does.COMPUTE, grad={("x1", "x2"): _solve_gradients}, validates=Kind.ANY)
@uses_blas
def solve(xp: Namespace, x1: Data, x2: Data, /) -> AnyTensor:
    """The `y` for which `x1 @ y` is `x2`. `x1` is `[*B, N, N]`, and `x2` is `[N]` or `[*B, N, K]`.

    >>> dt.linalg.solve(dt.asarray([[2.0, 0.0], [0.0, 4.0]]), dt.ones(2)).tolist()
    [0.5, 0.25]
    """
    return xp.linalg.solve(*promote_to_float(xp, x1, x2))


@op(
    rules.same_square,
    Does.COMPUTE,
    grad={"x": lambda g, out: -out.mT @ g @ out.mT},
    validates=Kind.ANY,
)
@uses_blas
def inv(xp: Namespace, x: Data, /) -> AnyTensor:
    """The inverse of `[*B, N, N]`. A singular matrix raises `LinAlgError`."""
    return xp.linalg.inv(as_float(xp, x))


def _det_gradient(xp: Any, g: Tensor, x: Tensor) -> Any:
    # The cofactors. Unlike `det(x) * inv(x).mT`, this holds for a singular matrix too.
    u, s, vh = xp.linalg.svd(x)
    others = xp.prod(xp.where(xp.eye(s.shape[-1], dtype=xp.bool), 1, s[..., None, :]), axis=-1)
    signed = g * xp.sign(xp.linalg.det(u) * xp.linalg.det(vh))
    return signed[..., None, None] * ((u * others[..., None, :]) @ vh)


@op(rules.det, Does.COMPUTE, grad={"x": _det_gradient})
@uses_blas
def det(xp: Namespace, x: Data, /) -> AnyTensor:
    """The determinant: `[*B, N, N]` to `[*B]`."""
    return xp.linalg.det(as_float(xp, x))


@op(
    rules.slogdet,
    Does.COMPUTE,
    grad={"x": lambda xp, g, x: g[1][..., None, None] * xp.linalg.inv(x).mT},
)
@uses_blas
def slogdet(xp: Namespace, x: Data, /) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude, each `[*B]`."""
    return SlogdetResult(*xp.linalg.slogdet(as_float(xp, x)))


def _through_pseudoinverse(g: Tensor, x: Tensor, inverse: Tensor) -> Tensor:
    """The gradient of `x`, from that of its pseudoinverse, while its rank stays the same."""
    beyond_columns = g.mT - x @ (inverse @ g.mT)
    beyond_rows = g.mT - (g.mT @ inverse) @ x
    return (
        beyond_columns @ inverse @ inverse.mT
        + inverse.mT @ (inverse @ beyond_rows)
        - inverse.mT @ g @ inverse.mT
    )


@op(
    rules.pinv,
    Does.COMPUTE,
    grad={"x": lambda g, out, x: _through_pseudoinverse(g, x, out), "rtol": lambda: None},
    validates=Kind.ANY,
)
@uses_blas
def pinv(xp: Namespace, x: Data, /, *, rtol: float | Tensor | None = None) -> AnyTensor:
    """The pseudoinverse: `[*B, M, N]` to `[*B, N, M]`.

    Singular values up to `rtol` times the largest count as zero. The default is `max(M, N) * eps`.
    """
    return xp.linalg.pinv(as_float(xp, x), rtol=rtol)


@op(rules.matrix_rank, Does.COMPUTE, grad=Grad.ZERO, validates=Kind.ANY)
@uses_blas
def matrix_rank(xp: Namespace, x: Data, /, *, rtol: float | Tensor | None = None) -> IntTensor:
    """How many singular values are above `rtol` times the largest: `[*B, M, N]` to `[*B]`."""
    x = xp.asarray(x)
    if 0 in x.shape:
        return xp.zeros(x.shape[:-2], dtype=xp.int64)
    return xp.linalg.matrix_rank(as_float(xp, x), rtol=rtol)


def _cutoff(xp: Any, a: Array, rcond: float | None) -> float:
    """The share of the largest singular value, up to which `lstsq` counts one as zero."""
    eps = float(xp.finfo(a.dtype).eps)
    return eps * max(a.shape) if rcond is None else eps if rcond < 0 else rcond


def _lstsq_gradients(
    xp: Any, g: Any, out: Any, a: Any, b: Any, rcond: float | None
) -> tuple[Tensor, Tensor]:
    a, b = (xp.asarray(side, dtype=out[0].dtype) for side in (a, b))
    vector = b.ndim == 1
    b, solution, g_solution = (y[:, None] if vector else y for y in (b, out[0], g[0]))
    inverse = xp.linalg.pinv(a, rtol=_cutoff(xp, a, rcond))
    u, _, vh = xp.linalg.svd(a, full_matrices=False)
    of_a = _through_pseudoinverse(g_solution @ b.mT, a, inverse) + (u * g[3]) @ vh
    of_b = inverse.mT @ g_solution
    if g[1].size:
        weighted = 2 * (b - a @ solution) * g[1]
        of_a, of_b = of_a - weighted @ solution.mT, of_b + weighted
    return of_a, of_b[:, 0] if vector else of_b


@op(rules.lstsq, Does.COMPUTE, grad={("a", "b"): _lstsq_gradients}, validates=Kind.ANY)
@uses_blas
def lstsq(xp: Namespace, a: Data, b: Data, /, rcond: float | None = None) -> LstsqResult:
    """The least-squares solution of `a @ y = b`, for `a` `[M, N]` and `b` `[M]` or `[M, K]`.

    As in NumPy the results are: the solution, `[N]` or `[N, K]`; each column's sum of squared
    residuals, empty unless `a` is tall and of full rank, and so `[Dyn]`; the rank of `a`; and its
    `min(M, N)` singular values. Those up to `rcond` times the largest count as zero; the default
    is `max(M, N) * eps`.

    >>> a = dt.asarray([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> dt.linalg.lstsq(a, dt.asarray([1.0, 3.0, 5.0])).solution.round(4).tolist()
    [1.0, 2.0]
    """
    left, right = promote_to_float(xp, a, b)
    if xp is NUMPY:
        solution, residuals, rank, values = xp.linalg.lstsq(left, right, _cutoff(xp, left, rcond))
        return LstsqResult(solution, residuals, xp.astype(xp.asarray(rank), xp.int64), values)
    rtol = _cutoff(xp, left, rcond)
    solution, rank = xp.linalg.pinv(left, rtol=rtol) @ right, xp.linalg.matrix_rank(left, rtol=rtol)
    residuals = xp.reshape(sum_of_squares(xp, right - left @ solution, 0, False), (-1,))
    kept = left.shape[0] > left.shape[1] == int(rank)
    return LstsqResult(solution, residuals[: None if kept else 0], rank, xp.linalg.svdvals(left))
