"""The matrix product on arrays, arranged so that NumPy makes the fewest calls to BLAS."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dimtensor.core.namespace import Array, Namespace

SMALL = 4096
"""Up to this many elements an operand is cheaper to copy than to inspect."""

_BLAS_TYPES = "fdFD"


def small_product(a: Array, b: Array) -> Callable[[Array, Array], Array] | None:
    """NumPy's quickest call for these operands, if they are small vectors or matrices."""
    small = a.ndim < 3 > b.ndim and a.size <= SMALL >= b.size and a.dtype.char in _BLAS_TYPES
    return np.ndarray.dot if small else None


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
        return np.matmul(a, b)
    return _gemm(a, b, np.dtype(np.float32)).astype(dtype)  # BLAS has no 16-bit floats


def _gemm(a: Array, b: Array, dtype: np.dtype) -> Array:
    if a.ndim == 1:
        return _gemm(a[None], b, dtype)[..., 0, :] if b.ndim > 1 else np.dot(a, b).astype(dtype)
    if b.ndim == 1:
        return _gemm(a, b[:, None], dtype)[..., 0]
    if a.ndim == b.ndim == 2:
        return np.matmul(_readable(a, dtype), _readable(b, dtype))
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
        result = np.matmul(_readable(a, dtype), _readable(b, dtype))
    if result.size == math.prod(shape):
        return result.reshape(shape)
    return np.broadcast_to(result, shape).copy()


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
