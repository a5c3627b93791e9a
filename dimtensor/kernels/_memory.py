"""Memory for the kernels' results.

malloc hands large freed blocks back to the system, and faulting their pages in again can take as
long as the kernel that fills them. So a bounded amount of freed memory is kept for the next result.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

FLOAT32 = np.dtype(np.float32)
CACHE_LINE = 64

SMALLEST_KEPT = 128 << 10  # in bytes; malloc keeps smaller blocks itself
LARGEST_KEPT = 32 << 20  # larger ones get huge pages from NumPy, which fault in quickly
TOTAL_KEPT = 80 << 20

Block: TypeAlias = tuple[Array, int]  # its owner, and the address of its first cache line


class Recycler:
    """Free blocks by size. It takes no lock, since a block may come back in the middle of any
    Python code; each list operation is atomic, and a race can only skew the count."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.clear()

    def clear(self) -> None:
        self.free: dict[int, list[Block]] = {}
        self.kept = 0
        self.overflowed = False

    def take(self, size: int) -> Block:
        try:
            block = self.free[size].pop()
        except LookupError:
            if self.overflowed:  # we are full of sizes that nobody asks for
                self.clear()
            owner = np.empty(size + CACHE_LINE, np.uint8)
            return owner, -(-owner.ctypes.data // CACHE_LINE) * CACHE_LINE
        self.kept -= size
        return block

    def give_back(self, size: int, block: Block) -> None:
        if self.kept + size > self.limit:
            self.overflowed = True
        else:
            self.kept += size
            self.free.setdefault(size, []).append(block)


class Lease:
    """The base of an array and of all its views, so it dies only when the last of them has."""

    __slots__ = ("__array_interface__", "block", "size")
    recycler = Recycler(TOTAL_KEPT)

    def __init__(self, shape: tuple[int, ...], size: int, block: Block) -> None:
        self.size, self.block = size, block
        self.__array_interface__ = {
            "shape": shape,
            "typestr": FLOAT32.str,
            "data": (block[1], False),
            "version": 3,
        }

    def __del__(self) -> None:
        self.recycler.give_back(self.size, self.block)


def empty(shape: tuple[int, ...]) -> Array:
    """An uninitialised float32 array."""
    size = 4 * math.prod(shape)
    if not SMALLEST_KEPT <= size <= LARGEST_KEPT:
        return np.empty(shape, FLOAT32)
    step = 1 << (size.bit_length() - 4)  # eight sizes an octave, so that near sizes share blocks
    size += -size % step
    # A view, so that the result and its own views have the same `base`.
    return np.asarray(Lease(shape, size, Lease.recycler.take(size)))[...]
