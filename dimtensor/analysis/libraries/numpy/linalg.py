"""Products of arrays, and `numpy.linalg`."""

from __future__ import annotations

from typing import Any, NamedTuple

from dimtensor.analysis.libraries.factors import QR, SVD, Eigen
from dimtensor.analysis.libraries.numpy.conventions import (
    flag,
    integer,
    into,
    kind_of,
    like,
    numpy,
    option,
)
from dimtensor.analysis.libraries.numpy.elementwise import fits
from dimtensor.analysis.libraries.numpy.reductions import reduced
from dimtensor.analysis.libraries.table import Specs
from dimtensor.shapes.rules import einsum, linalg, matmul
from dimtensor.shapes.rules.basics import floating, need_rank, promoted, unify
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.shaping import diagonals
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, Undecided, Unsure


class Slogdet(NamedTuple):
    sign: Spec
    logabsdet: Spec


@numpy.function("matmul linalg.matmul")
@numpy.method("__matmul__")
def matmul_(x1: Spec, x2: Spec, out: Any = None, *, dtype: Any = None) -> Spec:
    product = matmul.matmul(x1, x2)
    if isinstance(out, Spec):  # whose batch may stretch the operands'
        dims = product.dims[max(product.rank - out.rank, 0) :]
        fits(Spec(dims, out.kind), out, "for out, the result")
        return like(out)
    return into(out, like(product, kind_of(dtype, product.kind)))


@numpy.method("__rmatmul__")
def reflected(x2: Spec, x1: Spec) -> Spec:
    return matmul.matmul(x1, x2)


@numpy.method("__imatmul__")
def update(x1: Spec, x2: Spec) -> Spec:
    return matmul_(x1, x2, x1)


@numpy.function("dot", method=True)
def dot(a: Spec, b: Spec, out: Any = None) -> Spec:
    is_matmul = 0 < a.rank <= 2 and 0 < b.rank <= 2  # whose message is the better one
    return into(out, matmul.matmul(a, b) if is_matmul else matmul.dot(a, b))


@numpy.function("inner")
def inner(a: Spec, b: Spec) -> Spec:
    return matmul.inner(a, b)


@numpy.function("outer linalg.outer")
def outer(a: Spec, b: Spec, out: Any = None) -> Spec:
    return into(out, matmul.outer(flatten(a), flatten(b)))


@numpy.function("vdot")
def vdot(a: Spec, b: Spec) -> Spec:
    return linalg.vdot(a, b)


@numpy.function("vecdot linalg.vecdot")
def vecdot(x1: Spec, x2: Spec, *, axis: Any = -1) -> Spec:
    return matmul.vecdot(x1, x2, axis)


@numpy.function("tensordot linalg.tensordot")
def tensordot(a: Spec, b: Spec, axes: Any = 2) -> Spec:
    if isinstance(axes, int) and axes < 0:
        raise Undecided
    return matmul.tensordot(a, b, axes)


@numpy.function("kron")
def kron(a: Spec, b: Spec) -> Spec:
    return matmul.kron(a, b)


@numpy.function("einsum")
def einsum_(subscripts: Any, *operands: Spec, out: Any = None, dtype: Any = None, **_: Any) -> Spec:
    result = einsum.einsum(subscripts, operands)
    if out is not None:
        raise Undecided
    return like(result, kind_of(dtype, result.kind))


@numpy.function("cross linalg.cross")
def cross(a: Spec, b: Spec) -> Spec:
    need_rank(a, 1)
    need_rank(b, 1)
    batch, lengths = broadcast(a.dims[:-1], b.dims[:-1]), (a.dims[-1], b.dims[-1])
    for length in lengths:
        if isinstance(length, int) and length != 2:
            unify(length, 3, "a vector's length and that of a cross product")
    if 3 not in lengths and lengths != (2, 2):
        raise Undecided
    return Spec(batch + [3] * (3 in lengths), promoted(a.kind, b.kind))


@numpy.function("trace", method=True)
def trace(a: Spec, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Spec:
    total = diagonals.trace(a, integer(axis1), integer(axis2))
    return like(total, kind_of(dtype, total.kind))


@numpy.function("linalg.trace")
def batched_trace(x: Spec, *, offset: Any = 0, dtype: Any = None) -> Spec:
    return trace(x, offset, -2, -1, dtype)


@numpy.function("linalg.diagonal")
def diagonal(x: Spec, *, offset: Any = 0) -> Spec:
    return linalg.diagonal(x, integer(offset))


@numpy.function("linalg.multi_dot")
def multi_dot(arrays: Specs) -> Spec:
    if len(arrays) < 2 or any(x.rank != 2 for x in arrays[1:-1]) or not all(x.rank for x in arrays):
        raise Undecided
    result = arrays[0]
    for array in arrays[1:]:
        result = dot(result, array)
    return result


@numpy.function("linalg.inv linalg.cholesky")
def inv(a: Spec, *, upper: Any = False) -> Spec:
    return linalg.same_square(a)


@numpy.function("linalg.matrix_power")
def matrix_power(a: Spec, n: Any) -> Spec:
    return linalg.matrix_power(a, integer(n))


@numpy.function("linalg.det")
def det(a: Spec) -> Spec:
    return linalg.det(a)


@numpy.function("linalg.slogdet")
def slogdet(a: Spec) -> Slogdet:
    return Slogdet(*linalg.slogdet(a))


@numpy.function("linalg.solve")
def solve(a: Spec, b: Spec) -> Spec:
    return linalg.solve(a, b)


@numpy.function("linalg.lstsq")
def lstsq(a: Spec, b: Spec, rcond: Any = None) -> tuple[Spec, ...]:
    return linalg.lstsq(a, b)


@numpy.function("linalg.pinv")
def pinv(a: Spec, *_: Any, **__: Any) -> Spec:
    return like(linalg.pinv(a, None), a.kind if 0 in a.dims else floating(a.kind))


@numpy.function("linalg.matrix_rank")
def matrix_rank(A: Spec, *_: Any, **__: Any) -> Spec:
    return Spec(A.dims[:-2], Kind.INT)


@numpy.function("linalg.eigvalsh")
def eigvalsh(a: Spec, UPLO: Any = "L") -> Spec:
    return linalg.eigvalsh(a)


@numpy.function("linalg.eigh")
def eigh(a: Spec, UPLO: Any = "L") -> Eigen:
    return Eigen(*linalg.eigh(a))


@numpy.function("linalg.eigvals")
def eigvals(a: Spec) -> Spec:
    """They are real if the data makes them so."""
    return like(linalg.eigvals(a), Kind.ANY)


@numpy.function("linalg.eig")
def eig(a: Spec) -> Eigen:
    return Eigen(eigvals(a), like(inv(a), Kind.ANY))


@numpy.function("linalg.qr")
def qr(a: Spec, mode: Any = "reduced") -> QR | Spec:
    mode = option(mode, "reduced", "complete", "r")
    factors = QR(*linalg.qr(a, "complete" if mode == "complete" else "reduced"))
    return factors.R if mode == "r" else factors


@numpy.function("linalg.svdvals")
def svdvals(x: Spec) -> Spec:
    return linalg.svdvals(x)


@numpy.function("linalg.svd")
def svd(a: Spec, full_matrices: Any = True, compute_uv: Any = True) -> SVD | Spec:
    factors = linalg.svd(a, flag(full_matrices), flag(compute_uv))
    return factors if isinstance(factors, Spec) else SVD(*factors)


@numpy.function("linalg.norm")
def norm(x: Spec, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Spec:
    order = SOMETHING if isinstance(ord, Unsure | Spec) else ord
    return linalg.norm(x, order, axis, flag(keepdims))


@numpy.function("linalg.vector_norm")
def vector_norm(x: Spec, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Spec:
    return reduced(x, axis, keepdims, Kind.FLOAT)


@numpy.function("linalg.matrix_norm")
def matrix_norm(x: Spec, *, keepdims: Any = False, ord: Any = "fro") -> Spec:
    return linalg.matrix_norm(x, None, flag(keepdims))


@numpy.function("linalg.cond")
def cond(x: Spec, p: Any = None) -> Spec:
    return like(matrix_norm(x), Kind.ANY if x.kind >= Kind.COMPLEX else Kind.FLOAT)
