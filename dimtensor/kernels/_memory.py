"""Memory for the kernels' results and for packed weights."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

FLOAT32 = np.dtype(np.float32)
CACHE_LINE = 64


def empty(shape: tuple[int, ...]) -> Array:
    """An uninitialised float32 array."""
    return np.empty(shape, FLOAT32)


def zero_bytes(shape: tuple[int, ...]) -> Array:
    """Zeros that start on a cache line, and take memory only once they are written."""
    size = math.prod(shape)
    block = np.zeros(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].reshape(shape)
