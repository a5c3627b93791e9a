"""The matrix product on arrays, arranged so that NumPy makes the fewest calls to BLAS."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.namespace import Array, Namespace
from dimtensor.system.forks import uses_blas

SMALL = 4096
"""Up to this many elements an operand is cheaper to copy than to inspect."""

PIECE_PRODUCTS = 1 << 34
"""BLAS does not hear Ctrl-C, so one call gets at most so many multiplications for each thread."""

_BLAS_TYPES = "fdFD"
_ON_ONE_THREAD = {"f": 1 << 18, "d": 1 << 18, "F": 1 << 15, "D": 1 << 15}  # products, in OpenBLAS
_INTEGER_COST = 64  # NumPy's own loop is so much slower than BLAS
_CHAIN = 1 << 13  # how many float32 products BLAS may add one after another
_DOT_CHAINS = 32  # a dot product keeps about so many totals
_NARROWEST_PIECE = 256  # of rows or columns; BLAS is slow on fewer

_threaded_dot = uses_blas(np.ndarray.dot)


def small_product(a: Array, b: Array) -> Callable[[Array, Array], Array] | None:
    """NumPy's quickest call for these operands, if they are small vectors or matrices."""
    alone = a.ndim < 3 > b.ndim and a.size <= SMALL >= b.size and _ON_ONE_THREAD.get(a.dtype.char)
    if not alone:
        return None
    return np.ndarray.dot if b.ndim < 2 or a.size * b.shape[1] <= alone else _threaded_dot


def product(xp: Namespace | object, a: Array, b: Array) -> Array:
    """`a @ b` for arrays of `xp`, whose shapes have been checked."""
    if xp is not np:
        return a @ b
    if dot := small_product(a, b):
        return dot(a, b)
    dtype = a.dtype if a.dtype is b.dtype else np.result_type(a, b)
    if dtype.char in _BLAS_TYPES:
        return _gemm(a, b, dtype)
    if dtype.kind in "biu":
        return _matmul(a, b, _INTEGER_COST) if a.ndim > 1 < b.ndim else np.matmul(a, b)
    return _gemm(a, b, np.dtype(np.float32)).astype(dtype)  # BLAS has no 16-bit floats


def _gemm(a: Array, b: Array, dtype: np.dtype) -> Array:
    if a.ndim == 1:
        if b.ndim == 1 and len(a) <= _CHAIN * _DOT_CHAINS:
            return _threaded_dot(a, b).astype(dtype)
        rows = _gemm(a[None], b, dtype)
        return rows[..., 0, :] if b.ndim > 1 else rows[0]
    if b.ndim == 1:
        return _gemm(a, b[:, None], dtype)[..., 0]
    if a.ndim == b.ndim == 2:
        return _matmul(_readable(a, dtype), _readable(b, dtype))
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns)
    a, b = _unstretched(a), _unstretched(b)
    if math.prod(b.shape[:-2]) == 1:
        flat = _gemm(a.reshape(math.prod(a.shape[:-1]), inner), b.reshape(inner, columns), dtype)
        result = flat.reshape(*a.shape[:-1], columns)
    elif math.prod(a.shape[:-2]) == 1 and rows > columns:
        # Transposing the batch moves less memory than reading the matrix once for each item.
        result = _gemm(b.mT, a.reshape(rows, inner).T, dtype).mT
    else:
        result = _matmul(_readable(a, dtype), _readable(b, dtype))
    if result.size == math.prod(shape):
        return result.reshape(shape)
    return np.broadcast_to(result, shape).copy()


def _matmul(a: Array, b: Array, cost: int = 1) -> Array:
    """`np.matmul` of matrices or batches of them."""
    if a.size <= SMALL >= b.size and a.size * b.shape[-1] <= _ON_ONE_THREAD["D"]:
        return np.matmul(a, b)
    return _large_matmul(a, b, cost)


@uses_blas
def _large_matmul(a: Array, b: Array, cost: int) -> Array:
    """The product, in pieces if it would take long."""
    if a.shape[-1] > 4 * _CHAIN and 1 in (a.shape[-2], b.shape[-1]) and a.dtype.char in "fF":
        return _by_vector(a, b)
    if a.size * b.size * cost <= PIECE_PRODUCTS:
        return np.matmul(a, b)
    most = PIECE_PRODUCTS * kernels.get_num_threads() // cost
    batch = a.shape[:-2]
    if batch != b.shape[:-2]:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if math.prod(shape) * a.shape[-1] <= most:
        return np.matmul(a, b)
    out = np.empty(shape, np.result_type(a, b))
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    _fill(out, a, b, most)
    return out


def _by_vector(a: Array, b: Array) -> Array:
    """A long product with one row or column, in blocks: BLAS's running totals would lose digits."""
    step = _CHAIN * (_DOT_CHAINS if a.shape[-2] == b.shape[-1] else 1)
    total: Any = np.float64(0)
    for start in range(0, a.shape[-1], step):
        total = total + np.matmul(a[..., start : start + step], b[..., start : start + step, :])
    return total.astype(a.dtype)


def _fill(out: Array, a: Array, b: Array, most: int) -> None:
    """`out[...] = a @ b`, halved until no call has more than `most` multiplications."""
    *batch, rows, columns = out.shape
    if out.size * a.shape[-1] <= most or (not batch and max(rows, columns) < 2 * _NARROWEST_PIECE):
        np.matmul(a, b, out=out)
    elif batch and len(out) == 1:
        _fill(out[0], a[0], b[0], most)
    elif not batch and a.__array_interface__ == b.T.__array_interface__:
        top, rest = slice(rows // 2), slice(rows // 2, None)  # symmetric, which halves the work
        for down, across in (top, top), (top, rest), (rest, rest):
            _fill(out[down, across], a[down], b[:, across], most)
        out[rest, top] = out[top, rest].T
    elif batch or rows >= columns:
        for half in slice(len(out) // 2), slice(len(out) // 2, None):
            _fill(out[half], a[half], b[half] if batch else b, most)
    else:
        for half in slice(columns // 2), slice(columns // 2, None):
            _fill(out[:, half], a, b[:, half], most)


def _unstretched(x: Array) -> Array:
    """`x` with each batch axis that only repeats one matrix cut down to size 1."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.strides[:-2])]


def _readable(x: Array, dtype: np.dtype) -> Array:
    """`x` itself if BLAS can read its matrices, by rows or by columns, or else a copy."""
    (rows, columns), (down, across), item = x.shape[-2:], x.strides[-2:], x.itemsize
    by_rows = across == item and (rows == 1 or down >= columns * item)
    by_columns = down == item and (columns == 1 or across >= rows * item)
    if x.dtype == dtype and x.flags.aligned and (by_rows or by_columns):
        return x
    return np.array(x, dtype, order="C")
