"""A tensor whose shape and dtype are known, and whose values are yet to be read, as from a file."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dimtensor.core.arguments import unmasked
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor
from dimtensor.kernels import Quantized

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
    levels: Callable[[], Quantized] | None = None  # which then reads it at that size

    @staticmethod
    def by_rows(
        shape: tuple[int, ...],
        dtype: str,
        read_from: Callable[[int, NDArray[Any]], None],
        bits: int = 32,
        levels: Callable[[], Quantized] | None = None,
    ) -> Stored:
        return Stored(shape, dtype, functools.partial(read_from, 0), read_from, bits, levels)

    @staticmethod
    def of(array: NDArray[Any]) -> Stored:
        def read_from(start: int, out: NDArray[Any]) -> None:
            np.copyto(out, array[start : start + len(out)] if out.ndim else array, "unsafe")

        return Stored.by_rows(array.shape, array.dtype.name, read_from)

    @staticmethod
    def of_levels(levels: Quantized) -> Stored:
        def read_from(start: int, out: NDArray[Any]) -> None:
            out[...] = levels.values(slice(start, start + len(out)))

        return Stored.by_rows(levels.shape, "float32", read_from, levels.bits, lambda: levels)

    @staticmethod
    def within(x: Tensor) -> Stored:
        """The values of a weight, which stays in the form that it has."""
        if levels := levels_of(x):
            return Stored.of_levels(levels)

        def read_from(start: int, out: NDArray[Any]) -> None:
            if isinstance(x, Parameter) and (held := x._packed) and not held[1]:
                out[...] = held[0].gather(np.arange(start, start + len(out)))
            else:
                data = np.asarray(x._data)
                out[...] = data[start : start + len(out)] if out.ndim else data

        return Stored.by_rows(x.shape, x.dtype.name, read_from)

    def through(self, dtype: np.dtype[Any] | None) -> Stored:
        """The values that it has after a stay in `dtype`."""
        if dtype is None or (dtype.name == self.dtype and not self.levels):
            return self

        def read_into(out: NDArray[Any]) -> None:
            out[...] = self.read(dtype)

        def read_from(start: int, out: NDArray[Any]) -> None:
            out[...] = self.rows(start, start + len(out), dtype)

        return Stored(self.shape, dtype.name, read_into, self.read_from and read_from)

    def read(self, dtype: DTypeLike) -> NDArray[Any]:
        """The values, in new storage that is aligned for the kernels."""
        size = math.prod(self.shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        out = memory[start : start + size].view(dtype).reshape(self.shape)
        self.read_into(out)
        return out

    def rows(self, start: int, stop: int, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """Some rows of a tensor that has `read_from`, by default in its own dtype."""
        assert self.read_from is not None
        out = np.empty((stop - start, *self.shape[1:]), dtype or self.dtype)
        self.read_from(start, out)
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
            yield start, self.rows(start, min(start + step, self.shape[0]), dtype)

    def equals(self, other: Stored, dtype: DTypeLike) -> bool:
        """Whether they read the same in `dtype`. Only one of the two is in memory at a time."""
        return self is other or self._digest(dtype) == other._digest(dtype)

    def _digest(self, dtype: DTypeLike) -> bytes:
        digest = hashlib.sha256()
        for _, block in self.blocks(dtype):
            digest.update(block.reshape(-1).view(np.uint8).data)
        return digest.digest()


def levels_of(x: object) -> Quantized | None:
    return x._levels() if isinstance(x, Parameter) else None


def array_of(key: str, value: object) -> NDArray[Any]:
    """A tensor's values. A quantized one stays as it is, and gives a copy."""
    if not (isinstance(key, str) and hasattr(value, "dtype")):
        hint = f"; to load it, pass source[{key!r}]" if isinstance(value, Mapping) else ""
        raise TypeError(f"expected tensors by key, but {key!r} is a {type(value).__name__}{hint}")
    if levels := levels_of(value):
        return levels.values()
    return np.asarray(value.detach() if isinstance(value, Tensor) else unmasked(value))


def can_hold_levels(x: Tensor) -> bool:
    """Whether a weight takes a quantized matrix as it is, and so becomes float32."""
    return isinstance(x, Parameter) and x.dtype.itemsize <= 4
