"""`torch.linalg`. A matrix is the last two axes; those before it are a batch."""

from __future__ import annotations

from typing import Any, NamedTuple

from dimtensor.analysis.libraries.factors import QR, SVD, Eigen
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    like,
    ranked,
    torch,
    unless_empty,
    within,
)
from dimtensor.analysis.libraries.torch.reductions import reduced
from dimtensor.analysis.libraries.torch.views import matrix_transpose
from dimtensor.dims import ShapeError
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules import linalg
from dimtensor.shapes.rules.basics import listed, need_rank, unify
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.reduction import counted
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Undecided


class OldSVD(NamedTuple):
    U: Spec
    S: Spec
    V: Spec


class LogDeterminant(NamedTuple):
    sign: Spec
    logabsdet: Spec


class Cholesky(NamedTuple):
    L: Spec
    info: Spec


class LeastSquares(NamedTuple):
    solution: Spec
    residuals: Any
    rank: Any
    singular_values: Any


@torch.function("inverse cholesky_inverse matrix_exp matrix_power", method=True)
@torch.function(within("linalg", "inv cholesky matrix_exp matrix_power"))
def same_square(input: Spec, *_: Any, **__: Any) -> Spec:
    return like(linalg.same_square(input), input.kind)


@torch.function("linalg.cholesky_ex")
def cholesky_ex(input: Spec, **_: Any) -> Cholesky:
    return Cholesky(same_square(input), Spec(input.dims[:-2], Kind.INT))


@torch.function("det logdet linalg.det", method=True)
def det(input: Spec) -> Spec:
    return linalg.det(input)


@torch.function("slogdet linalg.slogdet", method=True)
def slogdet(input: Spec) -> LogDeterminant:
    return LogDeterminant(*linalg.slogdet(input))


@torch.function("pinverse linalg.pinv", method=True)
def pinv(input: Spec, *_: Any, **__: Any) -> Spec:
    return linalg.pinv(input, None)


@torch.function("linalg.matrix_rank")
def matrix_rank(input: Spec, *, hermitian: Any = False) -> Spec:
    return linalg.matrix_rank(input, None)


@torch.function("trace", method=True)
def trace(input: Spec) -> Spec:
    ranked(input, 2)
    return Spec((), counted(input.kind))


@torch.function("linalg.diagonal")
def diagonal(A: Spec, *, offset: Any = 0) -> Spec:
    return linalg.diagonal(A, offset)


@torch.function("linalg.eigh")
def eigh(input: Spec, UPLO: Any = "L") -> Eigen:
    return Eigen(*linalg.eigh(input))


@torch.function("linalg.eig")
def eig(input: Spec) -> Eigen:
    return Eigen(*linalg.eig(input))


@torch.function("linalg.eigvalsh")
def eigvalsh(input: Spec, UPLO: Any = "L") -> Spec:
    return linalg.eigvalsh(input)


@torch.function("linalg.eigvals")
def eigvals(input: Spec) -> Spec:
    return linalg.eigvals(input)


@torch.function("linalg.qr")
def qr(A: Spec, mode: Any = "reduced") -> QR:
    mode = choose(("reduced", "complete", "r")) if mode is SOMETHING else mode
    q, r = linalg.qr(A, "complete" if mode == "complete" else "reduced")
    return QR(Spec([0], q.kind) if mode == "r" else q, r)


@torch.function("linalg.svd")
def svd(A: Spec, full_matrices: Any = True, *, driver: Any = None) -> SVD:
    parts: Any = linalg.svd(A, flag(full_matrices), True)
    return SVD(*parts)


@torch.function("svd", method=True)
def old_svd(input: Spec, some: Any = True) -> OldSVD:
    u, s, vh = svd(input, not flag(some))
    return OldSVD(u, s, matrix_transpose(vh))


@torch.function("linalg.svdvals")
def svdvals(A: Spec, *, driver: Any = None) -> Spec:
    return linalg.svdvals(A)


def _solved(matrix: Spec, sides: Spec, left: bool) -> Spec:
    """The X of `matrix @ X = sides`, or else of `X @ matrix = sides`."""
    need_rank(sides, 2, "the right-hand side")
    *batch, _, size = same_square(matrix).dims
    dims = [*broadcast(batch, sides.dims[:-2]), *sides.dims[-2:]]
    axis = -2 if left else -1
    dims[axis] = unify(size, dims[axis], f"the {'rows' if left else 'columns'} of the two sides")
    return Spec(dims, matrix.kind)


def _are_vectors(A: Spec, B: Spec) -> bool:
    """Whether `B` holds vectors: it is one, or has the shape of `A` without its last axis."""
    if B.rank == 1 or B.dims == A.dims[:-1]:
        return B.rank == 1 or UNKNOWN not in B.dims or choose((True, False))
    pairs = zip(A.dims, B.dims, strict=False)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return B.rank == A.rank - 1 and not differ and choose((True, False))


@torch.function("linalg.solve")
def solve(A: Spec, B: Spec, *, left: Any = True) -> Spec:
    if not _are_vectors(A, B):
        return _solved(A, B, flag(left))
    return Spec(_solved(A, Spec([*B.dims, 1], B.kind), True).dims[:-1], A.kind)


@torch.function("linalg.solve_triangular")
def solve_triangular(input: Spec, B: Spec, *, left: Any = True, **_: Any) -> Spec:
    return _solved(input, B, flag(left))


@torch.function("cholesky_solve", method=True)
def cholesky_solve(input: Spec, input2: Spec, upper: Any = False) -> Spec:
    return _solved(input2, input, True)


@torch.function("linalg.lstsq")
def lstsq(input: Spec, b: Spec, rcond: Any = None, *, driver: Any = None) -> LeastSquares:
    need_rank(input, 2, "a matrix")
    need_rank(b, 1, "the right-hand side")
    unless_empty(input)
    vectors = b.rank < input.rank
    if b.rank != input.rank - vectors:
        raise Undecided
    rows = b.rank - 2 + vectors
    unify(input.dims[-2], b.dims[rows], "the rows of the two sides")
    dims = [*broadcast(input.dims[:-2], b.dims[:rows]), input.dims[-1], *b.dims[rows + 1 :]]
    return LeastSquares(Spec(dims, input.kind), SOMETHING, SOMETHING, SOMETHING)


@torch.function("linalg.vector_norm")
def vector_norm(
    x: Spec,
    ord: Any = 2,
    dim: Any = None,
    keepdim: Any = False,
    *,
    dtype: Any = None,
) -> Spec:
    return reduced(x, dim, keepdim, Kind.FLOAT)


@torch.function("linalg.matrix_norm")
def matrix_norm(
    input: Spec, ord: Any = "fro", dim: Any = (-2, -1), keepdim: Any = False, *, dtype: Any = None
) -> Spec:
    need_rank(input, 2, "a matrix")
    return reduced(input, dim, keepdim, Kind.FLOAT)


@torch.function("linalg.norm")
def norm(
    input: Spec,
    ord: Any = None,
    dim: Any = None,
    keepdim: Any = False,
    *,
    dtype: Any = None,
    axis: Any = None,
    keepdims: Any = None,
) -> Spec:
    dim = dim if axis is None else axis
    if dim is None and ord is not None and ord is not SOMETHING:
        ranked(input, 1, 2, what="with ord and no dim, the input")
    elif dim is not None and len(listed(dim)) > 2:
        raise ShapeError("needs one axis or two; vector_norm takes any number")
    return reduced(input, dim, keepdim if keepdims is None else keepdims, Kind.FLOAT)
