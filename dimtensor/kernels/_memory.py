"""Memory for the kernels' results.

malloc hands large freed blocks back to the system, and faulting their pages in again can take as
long as the kernel that fills them. So a bounded amount of freed memory is kept for the next result.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

FLOAT32 = np.dtype(np.float32)
CACHE_LINE = 64

SMALLEST_KEPT = 128 << 10  # in bytes; malloc keeps smaller blocks itself
LARGEST_KEPT = 32 << 20  # larger ones get huge pages from NumPy, which fault in quickly
TOTAL_KEPT = 80 << 20


def aligned(block: Array, size: int) -> Array:
    """`size` bytes that start on a cache line, from a block that is CACHE_LINE longer."""
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size]


def empty_on_lines(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.empty`, but it starts on a cache line, so that no vector of a row straddles two."""
    size = math.prod(shape) * dtype.itemsize
    return aligned(np.empty(size + CACHE_LINE, np.uint8), size).view(dtype).reshape(shape)


class Recycler:
    """Free blocks by size. It takes no lock, since a block may come back in the middle of any
    Python code; each list operation is atomic, and a race can only skew the count."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.loans: dict[int, object] = {}  # a weak reference must live for its callback to run
        self.clear()

    def clear(self) -> None:
        self.free: dict[int, list[memoryview]] = {}
        self.kept = 0
        self.overflowed = False

    def take(self, size: int) -> memoryview:
        try:
            block = self.free[size].pop()
        except LookupError:
            if self.overflowed:  # we are full of sizes that nobody asks for
                self.clear()
            return aligned(np.empty(size + CACHE_LINE, np.uint8), size).data
        self.kept -= size
        return block

    def give_back(self, block: memoryview) -> None:
        size = len(block)
        if self.kept + size > self.limit:
            self.overflowed = True
        else:
            self.kept += size
            self.free.setdefault(size, []).append(block)


recycler = Recycler(TOTAL_KEPT)


def empty(shape: tuple[int, ...]) -> Array:
    """An uninitialised float32 array."""
    return allocator(shape)()


@functools.lru_cache(maxsize=256)
def allocator(shape: tuple[int, ...]) -> Callable[[], Array]:
    """What `empty` calls. Kernels that run for every token call it themselves, to save a frame."""
    size = 4 * math.prod(shape)
    if size < SMALLEST_KEPT or size > LARGEST_KEPT:
        return functools.partial(np.empty, shape, FLOAT32)
    step = 1 << (size.bit_length() - 4)  # eight sizes an octave, so that near sizes share blocks
    return functools.partial(_recycled, shape, size + -size % step)


class _Loan(weakref.ref[Array]):
    """Gives a block back when its array dies, in fewer steps than `weakref.finalize`."""

    __slots__ = ("block", "lender")

    block: memoryview
    lender: Recycler

    def end(self) -> None:
        del self.lender.loans[id(self)]
        self.lender.give_back(self.block)


def _recycled(shape: tuple[int, ...], size: int) -> Array:
    block = recycler.take(size)
    # `flat` is the base of the result and of all its views, so it dies only with the last of them.
    flat = np.frombuffer(block, FLOAT32, math.prod(shape))
    loan = _Loan(flat, _Loan.end)
    loan.block, loan.lender = block, recycler
    recycler.loans[id(loan)] = loan
    return flat.reshape(shape)
