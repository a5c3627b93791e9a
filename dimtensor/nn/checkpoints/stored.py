"""A tensor of a checkpoint: its shape and dtype are known, and its values are not yet read."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor

__all__ = ["CheckpointError"]

_ALIGNMENT = 64  # a cache line, and the widest vector
_BLOCK_ITEMS = 1 << 20


class CheckpointError(ValueError):
    """A checkpoint that cannot be read, or that does not fit the model."""


@dataclass(frozen=True)
class Stored:
    """`read_into` fills an array of this shape, whatever that array's dtype and strides."""

    shape: tuple[int, ...]
    dtype: str
    read_into: Callable[[NDArray[Any]], None]
    read_from: Callable[[int, NDArray[Any]], None] | None = None  # the same for rows, from this one
    bits: int = 32  # fewer only if it is quantized

    @staticmethod
    def by_rows(
        shape: tuple[int, ...],
        dtype: str,
        read_from: Callable[[int, NDArray[Any]], None],
        bits: int = 32,
    ) -> Stored:
        return Stored(shape, dtype, functools.partial(read_from, 0), read_from, bits)

    @staticmethod
    def of(array: NDArray[Any]) -> Stored:
        def read_from(start: int, out: NDArray[Any]) -> None:
            np.copyto(out, array[start : start + len(out)] if out.ndim else array, "unsafe")

        return Stored.by_rows(array.shape, array.dtype.name, read_from)

    @staticmethod
    def within(x: Tensor) -> Stored:
        """The values of a weight, which stays in the form that it has."""
        levels, held = (x._levels(), x._packed) if isinstance(x, Parameter) else (None, None)

        def read_from(start: int, out: NDArray[Any]) -> None:
            if levels:
                out[...] = levels.values(slice(start, start + len(out)))
            elif held and not held[1]:
                out[...] = held[0].gather(np.arange(start, start + len(out)))
            else:
                data = np.asarray(x._data)
                out[...] = data[start : start + len(out)] if out.ndim else data

        return Stored.by_rows(x.shape, x.dtype.name, read_from, levels.bits if levels else 32)

    def read(self, dtype: DTypeLike) -> NDArray[Any]:
        """The values, in new storage that is aligned for the kernels."""
        size = math.prod(self.shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        out = memory[start : start + size].view(dtype).reshape(self.shape)
        self.read_into(out)
        return out

    def blocks(
        self, dtype: DTypeLike, size: int = _BLOCK_ITEMS
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Runs of rows of about `size` items, each after the number of its first row."""
        step = max(1, size // max(1, math.prod(self.shape[1:])))
        if self.read_from is None or not self.shape:
            whole = np.atleast_1d(self.read(dtype))
            yield from ((i, whole[i : i + step]) for i in range(0, len(whole), step))
            return
        for start in range(0, self.shape[0], step):
            block = np.empty((min(step, self.shape[0] - start), *self.shape[1:]), dtype)
            self.read_from(start, block)
            yield start, block

    def equals(self, other: Stored, dtype: DTypeLike) -> bool:
        """Whether they read the same in `dtype`. Only one of the two is in memory at a time."""
        return self is other or self._digest(dtype) == other._digest(dtype)

    def _digest(self, dtype: DTypeLike) -> bytes:
        digest = hashlib.sha256()
        for _, block in self.blocks(dtype):
            digest.update(block.reshape(-1).view(np.uint8).data)
        return digest.digest()
