"""The rules of `dimtensor.linalg`. A matrix is the last two axes; those before it are a batch."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import at_least, equal
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import (
    axis_index,
    dtype_kind,
    floating,
    listed,
    need_rank,
    product,
    square_side,
    tensor_spec,
    unify,
)
from dimtensor.shapes.rules.broadcasting import broadcast, stretch
from dimtensor.shapes.rules.elementwise import signed
from dimtensor.shapes.rules.reduction import counted, reduction
from dimtensor.shapes.rules.shaping import diagonals
from dimtensor.shapes.spec import Kind, KindError, Spec, operand
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Symbolic

Dims = tuple[Extent, ...]


def _matrix(x: Any) -> tuple[Dims, Extent, Extent]:
    """The batch, the rows and the columns."""
    need_rank(tensor_spec(x), 2, "a matrix")
    return x.dims[:-2], x.dims[-2], x.dims[-1]


def _square(x: Any) -> tuple[Dims, Extent]:
    batch, rows, columns = _matrix(x)
    return batch, square_side(rows, columns)


def _lesser(a: Extent, b: Extent) -> Extent:
    """`min(a, b)`, which is a new axis unless both are the same one."""
    if isinstance(a, Dim) and isinstance(b, Dim):
        if a == b and type(a) is type(b):
            return a
        return (ConstDim if a.is_const and b.is_const else DynDim)(min(a, b))
    return b if at_least(a, b) else a if at_least(b, a) else UNKNOWN


def _flag(value: Any, options: tuple[Any, ...], name: str) -> Any:
    """An argument that picks one of `options`. One that is not known is tried as each."""
    if value is SOMETHING or isinstance(value, Symbolic):
        return choose(options)
    if value not in options:
        raise ShapeError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def same_square(x: Any, **_: Any) -> Spec:
    batch, n = _square(x)
    return Spec((*batch, n, n), floating(x.kind))


def matrix_power(x: Any, n: Any) -> Spec:
    batch, size = _square(x)
    if not isinstance(n, int | Symbolic) and n is not SOMETHING:
        raise KindError("the power must be an int; convert it with int()")
    inverted = n < 0 if isinstance(n, int) else choose((False, True))
    return Spec((*batch, size, size), floating(x.kind) if inverted else x.kind)


def det(x: Any) -> Spec:
    return Spec(_square(x)[0], floating(x.kind))


def slogdet(x: Any) -> tuple[Spec, Spec]:
    return det(x), Spec(x.dims[:-2], Kind.FLOAT)


def solve(x1: Any, x2: Any) -> Spec:
    batch, n = _square(x1)
    need_rank(tensor_spec(x2), 1, "the right-hand side")
    kind, what = floating(x1.kind, x2.kind), "the rows of the two sides"
    if x2.rank == 1:
        return Spec((*batch, unify(n, x2.dims[0], what)), kind)
    hint = "for a batch of vectors, write b[..., None]" * (equal(n, x2.dims[-1]) is True)
    rows = unify(n, x2.dims[-2], what, hint)
    return Spec((*broadcast(batch, x2.dims[:-2]), rows, x2.dims[-1]), kind)


def lstsq(a: Any, b: Any, **_: Any) -> tuple[Spec, Spec, Spec, Spec]:
    if tensor_spec(a).rank != 2 or tensor_spec(b).rank not in (1, 2):
        raise ShapeError("needs a matrix, and a vector or a matrix; for a batch, use pinv(a) @ b")
    rows = unify(a.dims[0], b.dims[0], "the rows of the two sides")
    return (
        Spec((a.dims[1], *b.dims[1:]), floating(a.kind, b.kind)),
        Spec((UNKNOWN,), Kind.FLOAT),  # empty unless the data has full rank
        Spec((), Kind.INT),
        Spec((_lesser(rows, a.dims[1]),), Kind.FLOAT),
    )


def _per_matrix(batch: Dims, rtol: Any) -> None:
    if isinstance(rtol, Spec | list | tuple):
        stretch(operand(rtol).dims, batch)


def pinv(x: Any, rtol: Any) -> Spec:
    batch, rows, columns = _matrix(x)
    _per_matrix(batch, rtol)
    return Spec((*batch, columns, rows), floating(x.kind))


def matrix_rank(x: Any, rtol: Any) -> Spec:
    batch = _matrix(x)[0]
    _per_matrix(batch, rtol)
    return Spec(batch, Kind.INT)


def eigvalsh(x: Any) -> Spec:
    batch, n = _square(x)
    return Spec((*batch, n), Kind.FLOAT)


def eigh(x: Any) -> tuple[Spec, Spec]:
    return eigvalsh(x), same_square(x)


def eigvals(x: Any) -> Spec:
    return Spec(eigvalsh(x).dims, Kind.COMPLEX)


def eig(x: Any) -> tuple[Spec, Spec]:
    return eigvals(x), Spec(same_square(x).dims, Kind.COMPLEX)


def qr(x: Any, mode: Any) -> tuple[Spec, Spec]:
    batch, rows, columns = _matrix(x)
    complete = _flag(mode, ("reduced", "complete"), "mode") == "complete"
    inner, kind = rows if complete else _lesser(rows, columns), floating(x.kind)
    return Spec((*batch, rows, inner), kind), Spec((*batch, inner, columns), kind)


def svdvals(x: Any) -> Spec:
    batch, rows, columns = _matrix(x)
    return Spec((*batch, _lesser(rows, columns)), Kind.FLOAT)


def svd(x: Any, full_matrices: Any, compute_uv: Any) -> Spec | tuple[Spec, Spec, Spec]:
    batch, rows, columns = _matrix(x)
    values, kind = svdvals(x), floating(x.kind)
    if not _flag(compute_uv, (True, False), "compute_uv"):
        return values
    full = _flag(full_matrices, (True, False), "full_matrices")
    left, right = (rows, columns) if full else (values.dims[-1],) * 2
    return Spec((*batch, rows, left), kind), values, Spec((*batch, right, columns), kind)


def diagonal(x: Any, offset: Any) -> Spec:
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, dtype: Any, **_: Any) -> Spec:
    return Spec(_matrix(x)[0], dtype_kind(dtype, counted(x.kind)))


def cross(x1: Any, x2: Any, axis: Any) -> Spec:
    ranks = tensor_spec(x1).rank, tensor_spec(x2).rank
    if not min(ranks):
        raise ShapeError("needs vectors of 3 elements")
    if isinstance(axis, int) and axis >= 0 and ranks[0] != ranks[1]:
        raise ShapeError("where the ranks differ, count the axis from the end")
    back = axis_index(axis, min(ranks)) - min(ranks)
    first, second = list(x1.dims), list(x2.dims)
    length = unify(first[back], second[back], "the lengths of the vectors")
    unify(length, 3, "the vectors' length and that of a cross product")
    first[back] = second[back] = 3
    dims = broadcast(first, second)
    dims[back] = 3 if length is UNKNOWN else length
    return Spec(dims, signed(x1.kind, x2.kind))


def vdot(x1: Any, x2: Any) -> Spec:
    a, b = operand(x1), operand(x2)
    unify(product(a.dims), product(b.dims), "the numbers of elements")
    return Spec((), max(a.kind, b.kind))


_magnitude = reduction(lambda _: Kind.FLOAT)


def vector_norm(x: Any, axis: Any, keepdims: Any, ord: Any) -> Spec:
    if isinstance(ord, str):
        raise ShapeError(f"ord={ord!r} is for matrices")
    return _magnitude(x=x, axis=axis, keepdims=keepdims)


def matrix_norm(x: Any, ord: Any, keepdims: Any = False) -> Spec:
    _matrix(x)
    return _magnitude(x=x, axis=(-2, -1), keepdims=keepdims)


def cond(x: Any, p: Any) -> Spec:
    return matrix_norm(x, p)


def norm(x: Any, ord: Any, axis: Any, keepdims: Any) -> Spec:
    count = tensor_spec(x).rank if axis is None else len(listed(axis))
    if count not in (1, 2) and (axis is not None or (ord is not None and ord is not SOMETHING)):
        raise ShapeError(f"needs one axis or two, not {count}; vector_norm takes any number")
    return vector_norm(x, axis, keepdims, None if count == 2 else ord)
