"""The rules of ops on the diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ConstDim, DynDim, ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.ordering import clamped
from dimtensor.shapes.rules.basics import axis_indices, need_rank, tensor_spec
from dimtensor.shapes.rules.creation import is_const
from dimtensor.shapes.rules.indexing import setitem
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent


def diagonal_length(rows: Extent, columns: Extent, offset: Any) -> Extent:
    """How many elements lie on a diagonal of a matrix."""
    if not isinstance(offset, int):
        return UNKNOWN
    if offset == 0 and is_const(offset) and rows == columns and type(rows) is type(columns):
        return rows
    a, b = rows + min(offset, 0), columns - max(offset, 0)
    if isinstance(a, int) and isinstance(b, int):
        const = all(map(is_const, (rows, columns, offset)))
        return (ConstDim if const else DynDim)(max(0, min(a, b)))
    shorter = a if at_least(b, a) else b if at_least(a, b) else UNKNOWN
    return clamped(shorter)


def _other_dims(x: Spec, axis1: Any, axis2: Any) -> tuple[list[Extent], Extent, Extent]:
    need_rank(tensor_spec(x), 2)
    axes = axis_indices((axis1, axis2), x.rank)
    return [d for i, d in enumerate(x.dims) if i not in axes], x.dims[axes[0]], x.dims[axes[1]]


def diagonal(x: Spec, offset: Any, axis1: Any, axis2: Any) -> Spec:
    others, rows, columns = _other_dims(x, axis1, axis2)
    return Spec([*others, diagonal_length(rows, columns, offset)], x.kind)


def trace(x: Spec, axis1: Any, axis2: Any, **_: Any) -> Spec:
    return Spec(_other_dims(x, axis1, axis2)[0], max(x.kind, Kind.INT))


def diag(x: Spec, k: Any) -> Spec:
    if tensor_spec(x).rank == 2:
        return diagonal(x, k, 0, 1)
    if x.rank != 1:
        raise ShapeError("the input must be a vector or a matrix; for a batch, use diagonal")
    side = x.dims[0]
    if not (isinstance(k, int) and k == 0 and is_const(k)):
        side = side + max(k, -k) if isinstance(k, int) else UNKNOWN
    return Spec([side, side], x.kind)


def fill_diagonal(x: Spec, value: Any) -> Spec:
    if tensor_spec(x).rank != 2:
        raise ShapeError("the input must be a matrix")
    setitem(Spec([diagonal_length(x.dims[0], x.dims[1], 0)], x.kind), ..., value)
    return Spec(x.dims, x.kind)
