"""Matrix decompositions. Where a shape has K, it is `min(M, N)`."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, cast

from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Data, Tensor
from dimtensor.shapes.rules import linalg as rules
from dimtensor.shapes.spec import Kind
from dimtensor.system.forks import uses_blas


class EigResult(NamedTuple):
    eigenvalues: AnyTensor
    eigenvectors: AnyTensor


class QRResult(NamedTuple):
    Q: AnyTensor
    R: AnyTensor


class SVDResult(NamedTuple):
    U: AnyTensor
    S: AnyTensor
    Vh: AnyTensor


def _onto_lower_triangle(xp: Any, g: Tensor) -> Any:
    """The gradient of a symmetric matrix, gathered on the triangle that was read."""
    return xp.tril(g) + xp.tril(g.mT, k=-1)


def _over_gaps(xp: Any, top: Tensor, values: Tensor) -> Any:
    """`top[i, j] / (values[j] - values[i])`, and 0 on the diagonal and wherever `top` is 0.

    So a repeated value does no harm to a loss that does not depend on its vectors.
    """
    unused = (top == 0) | xp.eye(values.shape[-1], dtype=xp.bool)
    gaps = values[..., None, :] - values[..., :, None]
    return xp.where(unused, 0, top / xp.where(unused, 1, gaps))


def _leading(xp: Any, name: str, g: Tensor, count: int) -> Tensor:
    """The gradient of the first `count` columns. The others only complete a basis."""
    if xp.any(g[..., count:] != 0):
        raise RuntimeError(
            f"{name}: the vectors that complete the basis are not unique, and have no gradient; "
            "use the reduced decomposition"
        )
    return g[..., :count]


def _cholesky_gradient(xp: Any, g: Tensor, out: Tensor, upper: bool) -> Any:
    factor, g = (out.mT, g.mT) if upper else (out, g)
    inner = factor.mT @ g
    inner = (xp.tril(inner) + xp.tril(inner, k=-1)) / 2
    inverse = xp.linalg.inv(factor)
    lower = _onto_lower_triangle(xp, inverse.mT @ inner @ inverse)
    return lower.mT if upper else lower


@op(rules.same_square, Does.COMPUTE, grad={"x": _cholesky_gradient}, validates=Kind.ANY)
@uses_blas
def cholesky(xp: Namespace, x: Data, /, *, upper: bool = False) -> AnyTensor:
    """The lower triangular `L` for which `L @ L.mT` is the positive definite `x`, `[*B, N, N]`.

    With `upper`, it is `L.mT`. Only that triangle of `x` is read, and only it has a gradient.
    """
    return xp.linalg.cholesky(as_float(xp, x), upper=upper)


def _eigh_gradient(xp: Any, g: Any, out: Any) -> Any:
    values, vectors = out
    turned = vectors @ _over_gaps(xp, vectors.mT @ g[1], values)
    return _onto_lower_triangle(xp, (vectors * g[0][..., None, :] + turned) @ vectors.mT)


@op(rules.eigh, Does.COMPUTE, grad={"x": _eigh_gradient}, validates=Kind.ANY)
@uses_blas
def eigh(xp: Namespace, x: Data, /) -> EigResult:
    """The eigenvalues `[*B, N]`, ascending, and eigenvectors (columns) of a Hermitian matrix.

    Only the lower triangle is read, and only it has a gradient.

    >>> dt.linalg.eigh(dt.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    return EigResult(*xp.linalg.eigh(as_float(xp, x)))


def _eigvalsh_gradient(xp: Any, g: Tensor, x: Tensor) -> Any:
    vectors = xp.linalg.eigh(x).eigenvectors
    return _onto_lower_triangle(xp, (vectors * g[..., None, :]) @ vectors.mT)


@op(rules.eigvalsh, Does.COMPUTE, grad={"x": _eigvalsh_gradient}, validates=Kind.ANY)
@uses_blas
def eigvalsh(xp: Namespace, x: Data, /) -> AnyTensor:
    """The eigenvalues that `eigh` gives."""
    return xp.linalg.eigvalsh(as_float(xp, x))


def _as_complex(xp: Namespace, x: Array) -> AnyTensor:
    """NumPy returns real eigenvalues when it can; the standard's dtype does not depend on data."""
    return xp.astype(x, xp.result_type(x.dtype, xp.complex64), copy=False)


@op(rules.eig, Does.COMPUTE, grad=Grad.MISSING, validates=Kind.ANY)
@uses_blas
def eig(xp: Namespace, x: Data, /) -> EigResult:
    """The eigenvalues `[*B, N]` and eigenvectors (columns) of any square matrix, always complex."""
    return EigResult(*(_as_complex(xp, part) for part in xp.linalg.eig(as_float(xp, x))))


@op(rules.eigvals, Does.COMPUTE, grad=Grad.MISSING, validates=Kind.ANY)
@uses_blas
def eigvals(xp: Namespace, x: Data, /) -> AnyTensor:
    """The eigenvalues that `eig` gives."""
    return _as_complex(xp, xp.linalg.eigvals(as_float(xp, x)))


def _qr_gradient(xp: Any, g: Any, out: Any) -> Any:
    k = min(out[1].shape[-2:])
    q, r = out[0][..., :k], out[1][..., :k, :]
    g_q, g_r = _leading(xp, "qr", g[0], k), g[1][..., :k, :]
    # A wide matrix is a square one beside further columns, which are `q @ r[..., k:]`.
    g_q = g_q + q @ r[..., k:] @ g_r[..., k:].mT
    square = r[..., :k]
    inner = square @ g_r[..., :k].mT - g_q.mT @ q
    mirrored = xp.tril(inner) + xp.tril(inner, k=-1).mT
    first = xp.linalg.solve(square, (g_q + q @ mirrored).mT).mT
    return xp.concat([first, q @ g_r[..., k:]], axis=-1)


@op(rules.qr, Does.COMPUTE, grad={"x": _qr_gradient})
@uses_blas
def qr(xp: Namespace, x: Data, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`x` `[*B, M, N]` as an orthonormal `Q` `[*B, M, K]` times a triangular `R` `[*B, K, N]`.

    In the "complete" mode, K is M.
    """
    return QRResult(*xp.linalg.qr(as_float(xp, x), mode=mode))


def _svd_gradient(xp: Any, g: Any, out: Any, x: Tensor, compute_uv: bool) -> Any:
    if not compute_uv:
        return _svdvals_gradient(xp, g, x)
    s = out[1]
    k = s.shape[-1]
    u, v = out[0][..., :k], out[2].mT[..., :k]
    g_u, g_v = _leading(xp, "svd", g[0], k), _leading(xp, "svd", g[2].mT, k)
    left, right = u.mT @ g_u, v.mT @ g_v
    turned = (left - left.mT) * s[..., None, :] + s[..., :, None] * (right - right.mT)
    result = (u * g[1][..., None, :] + u @ _over_gaps(xp, turned, s * s)) @ v.mT

    def outside(part: Tensor) -> Any:  # what leaves the span of the singular vectors
        return part / xp.where(part == 0, 1, s[..., None, :])

    if u.shape[-2] > k:
        result = result + outside(g_u - u @ left) @ v.mT
    if v.shape[-2] > k:
        result = result + u @ outside(g_v - v @ right).mT
    return result


@op(rules.svd, Does.COMPUTE, grad={"x": _svd_gradient}, validates=Kind.ANY)
@uses_blas
def svd(
    xp: Namespace, x: Data, /, full_matrices: bool = True, *, compute_uv: bool = True
) -> SVDResult:
    """`x` `[*B, M, N]` as `U` `[*B, M, M]`, descending values `S` `[*B, K]` and `Vh` `[*B, N, N]`.

    Without `full_matrices`, `U` is `[*B, M, K]` and `Vh` is `[*B, K, N]`. Without `compute_uv`
    the result is `S` alone, which `svdvals` gives too.

    >>> [part.shape for part in dt.linalg.svd(dt.ones((5, 3)), full_matrices=False)]
    [(5, 3), (3,), (3, 3)]
    """
    if not compute_uv:
        return cast(SVDResult, xp.linalg.svdvals(as_float(xp, x)))
    return SVDResult(*xp.linalg.svd(as_float(xp, x), full_matrices=full_matrices))


def _svdvals_gradient(xp: Any, g: Tensor, x: Tensor) -> Any:
    u, _, vh = xp.linalg.svd(x, full_matrices=False)
    return (u * g[..., None, :]) @ vh


@op(rules.svdvals, Does.COMPUTE, grad={"x": _svdvals_gradient}, validates=Kind.ANY)
@uses_blas
def svdvals(xp: Namespace, x: Data, /) -> AnyTensor:
    """The singular values `[*B, K]`, descending."""
    return xp.linalg.svdvals(as_float(xp, x))
