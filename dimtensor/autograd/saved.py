"""The values that a tape keeps for its backward pass, and how it keeps them unchanged."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dimtensor.backends.arrays import Foreign
from dimtensor.core.namespace import Array
from dimtensor.core.sharing import is_shared, owner_of
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.derived import base_of
from dimtensor.dims import Dim

WRITTEN = (
    "a value that its gradient needs was written to by another library after it was used; take "
    "the gradients first, or write to a copy"
)

_SHARED_FROM = 4096  # elements; fewer are copied sooner than compared
_ARRAYS = (Tensor, np.ndarray)
_PLAIN = frozenset({bool, float, int, str, type(None)})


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


class Seal(NamedTuple):
    """A saved tensor of another library, which may write to it without our knowing."""

    saved: Tensor
    data: Array
    version: tuple[int, int]

    def is_broken(self) -> bool:
        return self.saved._data is self.data and _version(self.data) != self.version


def _version(data: Array) -> tuple[int, int]:
    return data.writes, data.xp.version(data.raw)


class Vault:
    """The values that one tape saved. Each is copied out just before its memory is written to."""

    def __init__(self) -> None:
        self._held: dict[int, list[weakref.ref[Tensor]]] = {}  # by the id of the memory's owner
        self._copies: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def save(self, seals: list[Seal], value: Tensor | Array) -> Tensor:
        """The value as it is now, as a tensor without names."""
        if not isinstance(value, Tensor):
            return tensor(self._copy(np.asarray(value)))
        data = value._data
        if type(data) is Foreign:
            owner = base_of(value)._data
            seals.append(Seal(saved := tensor(data), data, _version(data)))
        elif is_shared(data):
            return tensor(self._copy(data))
        else:
            owner, saved = data if data.base is None else owner_of(data), tensor(data)
        self._held.setdefault(id(owner), []).append(weakref.ref(saved))
        return saved

    def _copy(self, data: Array) -> Array:
        """A copy of memory that may change unseen. Uses of the same values share one."""
        if data.size < _SHARED_FROM:
            return data.copy()
        known = self._copies.get(id(data))
        if known is None or known.dtype != data.dtype or not np.array_equal(known, data):
            known = self._copies[id(data)] = _copy_of(data)
        return known

    def protect(self, x: Tensor) -> None:
        """Give storage of its own to each saved value that a write to `x` would change."""
        if not self._held:
            return
        data = x._data
        foreign = type(data) is Foreign
        key, copies, apart = id(base_of(x)._data if foreign else owner_of(data)), {}, []
        for reference in self._held.pop(key, ()):
            if (saved := reference()) is None or foreign != (type(old := saved._data) is Foreign):
                continue
            if not foreign and not np.may_share_memory(old, data):
                apart.append(reference)
                continue
            if id(old) not in copies:
                copies[id(old)] = old, old.copy() if foreign else _copy_of(old)
            saved._data = copies[id(old)][1]
        if apart:
            self._held.setdefault(key, []).extend(apart)


def _copy_of(data: Array) -> Array:
    """A copy that takes no more memory than the original, if that is broadcast."""
    if 0 not in data.strides or not data.size:
        return data.copy("K")
    once = data[tuple(slice(None) if stride else slice(1) for stride in data.strides)]
    return np.broadcast_to(once.copy("K"), data.shape)
