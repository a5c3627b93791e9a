"""The values that a tape keeps for its backward pass, and how it knows that they are unchanged."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dimtensor.core.libraries.arrays import Foreign
from dimtensor.core.namespace import Array
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.dims import Dim

WHOLE = 4096
"""A saved array of up to so many elements is compared in full with what it was."""

SAMPLES = 61
"""So many elements of a larger one are compared. A prime, so that they fall in all columns."""

WRITTEN = (
    "a value that its gradient needs was written to after it was used; take the gradients before "
    "an optimizer step or a load, and write x = x + y for x += y"
)

_ARRAYS = (Tensor, np.ndarray)
_PLAIN = frozenset({bool, float, int, str, type(None)})

Seal = tuple[Array, object]
"""A saved array, and its fingerprint when it was saved."""


class Outline(NamedTuple):
    """What is kept of a tensor whose elements no gradient reads."""

    shape: tuple[int, ...]
    dtype: Any

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def outline(value: Any) -> Any:
    """An argument's shape and dtype, without its data."""
    if isinstance(value, _ARRAYS):
        return Outline(value.shape, value.dtype)
    return value


def without_names(value: Any, convert: Callable[[Any], Any]) -> Any:
    """An argument with plain ints for its dims, and `convert` applied to its tensors and arrays."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, _ARRAYS):
        return convert(value)
    if isinstance(value, Dim):
        return int(value)
    if isinstance(value, tuple | list):
        items = [without_names(item, convert) for item in value]
        return getattr(value, "_make", tuple if isinstance(value, tuple) else list)(items)
    if isinstance(value, slice):
        return slice(*without_names((value.start, value.stop, value.step), convert))
    return value


class Seals(list[Seal]):
    """The arrays that one step saved."""

    __slots__ = ()

    def save(self, value: Tensor | Array) -> Tensor:
        """Seal an array, and return it as a tensor without names."""
        data = value._data if isinstance(value, Tensor) else np.asarray(value)
        if isinstance(data, np.ndarray | Foreign):
            self.append((data, _fingerprint(data)))
        return tensor(data)


def _fingerprint(data: Array) -> object:
    if type(data) is Foreign:
        return data.writes, data.xp.version(data.raw)
    sample = data if data.size <= WHOLE else data.flat[:: data.size // SAMPLES | 1]
    fingerprint: bytes = sample.tobytes()
    return fingerprint


class WriteLog:
    """The ranges of memory that were written to while a tape held values, and when.

    Addresses see through every kind of view. A saved array is alive from the time of its step, so
    a later write to its addresses cannot have been meant for another array.
    """

    def __init__(self) -> None:
        self._times: dict[tuple[int, int], int] = {}
        self._table: Array = None

    def __len__(self) -> int:
        return len(self._times)

    def add(self, data: Array, time: int) -> None:
        if isinstance(data, np.ndarray) and data.size:
            self._times[byte_bounds(data)] = time
            self._table = None

    def spoiled(self, seals: Seals, since: int) -> bool:
        """Whether any of these arrays was written to after the time when they were sealed."""
        for data, fingerprint in seals:  # for writes that were not logged, as through an ndarray
            if _fingerprint(data) != fingerprint:
                return True
        return bool(self._times) and self.logged([data for data, _ in seals], since)

    def logged(self, arrays: list[Array], since: int) -> bool:
        """Whether the log has a write to any of these arrays after a time."""
        if not self._times:
            return False
        if (table := self._table) is None:
            rows = [(*bounds, time) for bounds, time in self._times.copy().items()]
            table = self._table = np.array(rows, np.uint64).T
        starts, ends, times = table
        spans = (byte_bounds(data) for data in arrays if type(data) is not Foreign and data.size)
        return any(
            ((times > since) & (starts < end) & (ends > start)).any() for start, end in spans
        )
