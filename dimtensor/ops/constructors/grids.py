"""Coordinate grids, and NumPy's `mgrid`, `ogrid`, `r_` and `c_`, which take brackets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from dimtensor.core.arguments import unwrap
from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Data, IntTensor, ShapeLike, Tensor
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.constructors.ranges import arange, linspace
from dimtensor.ops.shaping.axes import raised
from dimtensor.ops.shaping.joining import alike, as_columns
from dimtensor.shapes.rules import grids as rules
from dimtensor.shapes.rules.basics import listed

__all__ = ["c_", "indices", "ix_", "meshgrid", "mgrid", "ogrid", "r_"]


def _lines(xp: Namespace, vectors: Sequence[Array], indexing: str = "ij") -> tuple[AnyTensor, ...]:
    """Each vector along an axis of its own."""
    axes = rules.grid_axes(len(vectors), indexing)
    return tuple(
        xp.reshape(vector, rules.line_shape(vector.shape[0], axis, len(axes)))
        for vector, axis in zip(vectors, axes, strict=True)
    )


def _stretched(xp: Namespace, lines: Sequence[Array]) -> list[Array]:
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    return [xp.broadcast_to(line, shape) for line in lines]


@op(rules.meshgrid, Does.COMPUTE, grad=Grad.DERIVED)
def meshgrid(
    xp: Namespace, *arrays: Data, indexing: str = "xy", sparse: bool = False
) -> tuple[AnyTensor, ...]:
    """Coordinate grids of vectors: `[X]` and `[Y]` give two of `[Y, X]`, or with "ij" `[X, Y]`.

    With `sparse` they are left to broadcast: `[1, X]` and `[Y, 1]`.

    >>> [grid.shape for grid in dt.meshgrid(dt.arange(2), dt.arange(3))]
    [(3, 2), (3, 2)]
    """
    lines = _lines(xp, [as_operand(xp, array) for array in arrays], indexing)
    return tuple(xp.asarray(x, copy=True) for x in (lines if sparse else _stretched(xp, lines)))


@op(rules.indices, Does.COMPUTE, grad=Grad.ZERO)
def indices(
    xp: Namespace, dimensions: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """The index of each element along each axis: the shape `(H, W)` gives `[2, H, W]`."""
    dtype = xp.int64 if dtype is None else dtype
    lines = _lines(xp, [xp.arange(int(size), dtype=dtype) for size in listed(dimensions)])
    return xp.stack(_stretched(xp, lines)) if lines else xp.zeros(0, dtype=dtype)


@op(rules.ix, Does.COMPUTE, grad=Grad.ZERO)
def ix_(
    xp: Namespace, *vectors: Tensor | np.ndarray[Any, Any] | Sequence[int]
) -> tuple[IntTensor, ...]:
    """The index that picks a block: `x[ix_(rows, columns)]` is `[R, C]`. A vector may be a mask.

    >>> dt.arange(9).reshape(3, 3)[dt.ix_([0, 2], [1, 2])].tolist()
    [[1, 2], [7, 8]]
    """
    given = [as_operand(xp, vector) for vector in vectors]
    picks = [xp.nonzero(v)[0] if v.dtype == xp.bool else xp.astype(v, xp.int64) for v in given]
    return _lines(xp, picks)


def _ranged(xp: Namespace, entry: slice) -> Array:
    start, stop, step = (
        np.asarray(bound) if isinstance(bound, Tensor) else unwrap(bound)
        for bound in (entry.start, entry.stop, entry.step)
    )
    start = 0 if start is None else start
    if isinstance(step, complex):
        return op_of(linspace).body(xp, start, stop, int(abs(step)))
    return op_of(arange).body(xp, start, stop, 1 if step is None else step)


def _pieces(xp: Namespace, key: Any) -> Sequence[Array]:
    """The entries in brackets as arrays of one dtype, with a range for each slice."""
    parts = alike(xp, [_ranged(xp, e) if isinstance(e, slice) else e for e in rules.entries(key)])
    return [xp.astype(part, xp.result_type(*parts), copy=False) for part in parts]


@op(rules.mgrid, Does.COMPUTE, name="mgrid", grad=Grad.ZERO)
def _mgrid(xp: Namespace, key: Any, /) -> AnyTensor:
    """A grid for each slice, stacked: `mgrid[:h, :w]` is `[2, H, W]`.

    >>> dt.mgrid[0:2, 0:1:3j][1].tolist()
    [[0.0, 0.5, 1.0], [0.0, 0.5, 1.0]]
    """
    lines = _lines(xp, _pieces(xp, key))
    return xp.stack(_stretched(xp, lines)) if isinstance(key, tuple) else lines[0]


@op(rules.ogrid, Does.COMPUTE, name="ogrid", grad=Grad.ZERO)
def _ogrid(xp: Namespace, key: Any, /) -> Any:
    """As `mgrid`, but a tuple that is left to broadcast: `ogrid[:h, :w]` is `[H, 1]`, `[1, W]`."""
    lines = _lines(xp, _pieces(xp, key))
    return lines if isinstance(key, tuple) else lines[0]


def _with_ranges(promoted: Any, key: Any) -> Any:
    """A slice takes part in promotion as the tensor that it stands for."""
    slices = [entry for entry in rules.entries(key) if isinstance(entry, slice)]
    if promoted.kind in "iu":
        return np.result_type(promoted, np.int64) if slices else promoted
    inexact = any(isinstance(n, float | complex) for s in slices for n in (s.start, s.stop, s.step))
    return np.result_type(promoted, np.float32) if inexact else promoted


@op(rules.rows, Does.COMPUTE, name="r_", grad=Grad.DERIVED, dtype=_with_ranges)
def _rows(xp: Namespace, key: Any, /) -> AnyTensor:
    """Tensors, numbers and ranges, joined along the first axis: `r_[0, x]` is `[N + 1]`.

    >>> dt.r_[9, dt.arange(2), 5:7].tolist()
    [9, 0, 1, 5, 6]
    """
    return xp.concat([raised(xp, piece, 1) for piece in _pieces(xp, key)], axis=0)


@op(rules.columns, Does.COMPUTE, name="c_", grad=Grad.DERIVED, dtype=_with_ranges)
def _columns(xp: Namespace, key: Any, /) -> AnyTensor:
    """As `r_`, along the last axis, where a vector is a column: `c_[v, x]` is `[N, D + 1]`."""
    return xp.concat(as_columns(xp, _pieces(xp, key)), axis=-1)


# A class for each, since the analysis finds the op behind a pair of brackets in the class body.


class _MGrid:
    __getitem__ = staticmethod(_mgrid)


class _OGrid:
    __getitem__ = staticmethod(_ogrid)


class _Rows:
    __getitem__ = staticmethod(_rows)


class _Columns:
    __getitem__ = staticmethod(_columns)


mgrid: Final = _MGrid()
"""A grid for each slice, stacked: `mgrid[:h, :w]` is `[2, H, W]`. A step `5j` asks for 5 points."""

ogrid: Final = _OGrid()
"""As `mgrid`, but a tuple that is left to broadcast: `ogrid[:h, :w]` is `[H, 1]` and `[1, W]`."""

r_: Final = _Rows()
"""Tensors, numbers and ranges, joined along the first axis: `r_[0, x]` is `[N + 1]`."""

c_: Final = _Columns()
"""As `r_`, along the last axis, where a vector is a column: `c_[v, x]` is `[N, D + 1]`."""
