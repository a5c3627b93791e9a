"""Memory for packed weights.

Decoding streams through every weight for each token, and is faster from huge pages. Most matrices
are too small to fill one, so they are cut one after another from large shared mappings.
"""

import contextlib
import mmap
import threading
import weakref

import numpy as np

from dimtensor.kernels._memory import CACHE_LINE, Array, aligned

MAPPING_BYTES = 256 << 20  # of addresses; each mapping wastes up to one huge page of memory
SMALLEST_MAPPED = 128 << 10


class Arena(threading.local):
    """The mapping that this thread is filling. It is unmapped when no matrix is left in it."""

    def __init__(self) -> None:
        self.current: weakref.ref[mmap.mmap] | None = None
        self.used = 0

    def cut(self, size: int) -> Array:
        length = size + -size % mmap.PAGESIZE
        mapping = self.current() if self.current else None
        if mapping is None or self.used + length > len(mapping):
            mapping = _new_mapping(max(length, MAPPING_BYTES))
            self.current, self.used = weakref.ref(mapping), 0
        start, self.used = self.used, self.used + length
        piece = np.frombuffer(mapping, np.uint8, size, start)
        weakref.finalize(piece, _advise, mapping, "MADV_DONTNEED", start, length).atexit = False
        return piece


def _new_mapping(length: int) -> mmap.mmap:
    try:
        mapping = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"no memory for {length} bytes of packed weights") from error
    _advise(mapping, "MADV_HUGEPAGE", 0, length)
    return mapping


def _advise(mapping: mmap.mmap, advice: str, start: int, length: int) -> None:
    with contextlib.suppress(AttributeError, OSError):  # not every system takes every advice
        mapping.madvise(getattr(mmap, advice), start, length)


_arena = Arena()


def zero_bytes(size: int) -> Array:
    """Zeros that start on a cache line. Many of them take memory only as they are written."""
    if size >= SMALLEST_MAPPED:
        return _arena.cut(size)
    return aligned(np.zeros(size + CACHE_LINE, np.uint8), size)
