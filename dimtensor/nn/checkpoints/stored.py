"""A tensor of a checkpoint: its shape and dtype are known, and its values are not yet read."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

__all__ = ["CheckpointError"]

_ALIGNMENT = 64  # a cache line, and the widest vector


class CheckpointError(ValueError):
    """A checkpoint that cannot be read, or that does not fit the model."""


@dataclass(frozen=True)
class Stored:
    """`read_into` fills an array of this shape, whatever that array's dtype and strides."""

    shape: tuple[int, ...]
    dtype: str
    read_into: Callable[[NDArray[Any]], None]

    @staticmethod
    def of(array: NDArray[Any]) -> Stored:
        return Stored(array.shape, array.dtype.name, lambda out: np.copyto(out, array, "unsafe"))

    def read(self, dtype: DTypeLike) -> NDArray[Any]:
        """The values, in new storage that is aligned for the kernels."""
        size = math.prod(self.shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        out = memory[start : start + size].view(dtype).reshape(self.shape)
        self.read_into(out)
        return out

    def equals(self, other: Stored, dtype: DTypeLike) -> bool:
        """Whether they read the same in `dtype`. Only one of the two is in memory at a time."""
        return self is other or self._digest(dtype) == other._digest(dtype)

    def _digest(self, dtype: DTypeLike) -> bytes:
        return hashlib.sha256(self.read(dtype).reshape(-1).view(np.uint8).data).digest()
