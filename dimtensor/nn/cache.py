"""The keys and values that attention has seen, kept between the steps of decoding."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.core.devices import one_namespace
from dimtensor.core.layout import Cache, Layout, layout_of
from dimtensor.core.namespace import NUMPY
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import Tensor, with_layout
from dimtensor.dims import Dyn, DynDim, ShapeError
from dimtensor.shapes.rules.basics import unify
from dimtensor.shapes.spec import show_shape

B = TypeVar("B", default=Dyn)
G = TypeVar("G", default=Dyn)
Dh = TypeVar("Dh", default=Dyn)
Dv = TypeVar("Dv", default=Dh)
Length = TypeVar("Length", default=Dyn)  # always Dyn: signatures add it to the length of a mask
S = TypeVar("S")

_LEAST_ROOM = 16

_Fit = tuple[object, object, list[tuple[Any, ...]], object]
"""The specs of new keys and values, the dims but the length that they lead to, and their names."""

_NO_FIT: _Fit = (None, None, [], None)
_LAYOUTS: Cache[object, list[Layout]] = Cache()  # of what is held, which every layer has alike


class KVCache(Generic[B, G, Dh, Dv, Length]):
    """Keys `[B, G, Dyn, Dh]` and values `[B, G, Dyn, Dv]` that grow along their Dyn length.

    The first `append` fixes the other dims and the dtype. Room doubles as it runs out, so an
    append takes amortised constant time; `capacity` positions are reserved from the start.

    >>> cache, k = dt.nn.KVCache(), dt.zeros((Batch(2), 4, 3, 8))
    >>> _ = cache.append(k, k)
    >>> keys, values = cache.append(k, k)
    >>> keys.dims
    (Batch(2), Const(4), Dyn(6), Const(8))
    """

    def __init__(self, capacity: int = 0) -> None:
        self._capacity = capacity
        self._held: tuple[Tensor, ...] = ()  # the keys and the values
        self._room: tuple[Any, ...] = ()  # the arrays that they are the start of, if there are any
        self._last_fit = _NO_FIT  # decoding repeats it

    @property
    def length(self) -> int:
        """The number of positions held."""
        return self._held[0]._spec.shape[2] if self._held else 0

    def append(
        self, keys: Tensor[B, G, S, Dh], values: Tensor[B, G, S, Dv]
    ) -> tuple[Tensor[B, G, Dyn, Dh], Tensor[B, G, Dyn, Dv]]:
        """Add positions, and return all that are held, as tensors that later calls leave alone."""
        fitted = self._fit(keys, values)
        if ACTIVE.get() is None and keys._spec.xp is NUMPY:
            self._write(keys._data, values._data, fitted)
        else:  # a tape must see the step, and another library's arrays may not be writable
            dims = _with_length(fitted, self.length + keys.shape[2])
            parts = zip(*filter(None, (self._held, (keys, values))), strict=True)
            joined = [dt.concat(part, axis=2) for part in parts]
            self._held, self._room = tuple(map(Tensor.realize, joined, dims)), ()
        return self._held[0], self._held[1]

    def truncate(self, length: int = 0) -> None:
        """Keep only the first `length` positions. Once empty, the cache takes any dims again."""
        if not 0 <= length <= self.length:
            raise ValueError(f"KVCache: cannot truncate {self.length} positions to {length}")
        if length < self.length:
            # The room is given up, as tensors that were handed out still read the rest of it.
            self._held = tuple(x[:, :, : dt.dyn(length)] for x in self._held if length)
            self._room = ()

    @staticmethod
    def transaction(*caches: KVCache | None) -> AbstractContextManager[None]:
        """If the block raises, put the caches back as they were."""
        return _Transaction(caches)

    def _fit(self, keys: Tensor, values: Tensor) -> list[tuple[Any, ...]]:
        """The dims but the length that keys and values have after these are appended."""
        if not (isinstance(keys, Tensor) and isinstance(values, Tensor)):
            raise TypeError("KVCache: keys and values must be tensors; use dt.asarray")
        if self._held and self._last_fit[:2] == (keys._spec, values._spec):
            return self._last_fit[2]
        old_keys, old_values = self._held or (keys, values)
        one_namespace("KVCache", (x._spec.xp for x in (old_keys, keys, values)))
        if not keys.dtype == values.dtype == old_keys.dtype:
            raise TypeError(
                f"KVCache: got {keys.dtype} keys and {values.dtype} values, but both must be "
                f"{old_keys.dtype}; convert them with astype"
            )
        try:
            if keys.ndim != 4 or values.ndim != 4:
                raise ShapeError("both must have the axes (batch, heads, length, head size)")
            (b, g, s, dh), (vb, vg, vs, dv) = keys.dims, values.dims
            old_b, old_g, _, old_dh = old_keys.dims
            unify(s, vs, "the lengths")
            batch = unify(unify(old_b, b, "the batches"), vb, "the batches")
            heads = unify(unify(old_g, g, "the heads"), vg, "the heads")
            sizes = (
                unify(old_dh, dh, "the head sizes"),
                unify(old_values.dims[3], dv, "the head sizes"),
            )
        except ShapeError as reason:
            shapes = f"keys {show_shape(keys.dims)}, values {show_shape(values.dims)}"
            held = f" after keys {show_shape(old_keys.dims)}" if self._held else ""
            raise ShapeError(f"KVCache: {shapes}{held}: {reason}") from None
        names = tuple(map(type, (batch, heads, *sizes)))
        self._last_fit = keys._spec, values._spec, [(batch, heads, size) for size in sizes], names
        return self._last_fit[2]

    def _write(self, keys: Any, values: Any, fitted: list[tuple[Any, ...]]) -> None:
        start, room = self.length, self._room
        stop = start + keys.shape[2]
        if not room or stop > room[0].shape[2]:
            length = self._capacity if self._capacity >= stop else max(2 * stop, _LEAST_ROOM)
            room = tuple(np.empty((b, g, length, size), keys.dtype) for b, g, size in fitted)
            for array, x in zip(room, self._held, strict=False):
                array[:, :, :start] = x._data
        room[0][:, :, start:stop], room[1][:, :, start:stop] = keys, values
        keys, values = room[0][:, :, :stop], room[1][:, :, :stop]
        case = keys.shape, values.shape, keys.dtype, self._last_fit[3]
        if (layouts := _LAYOUTS.get(case)) is None:
            pairs = zip((keys, values), _with_length(fitted, stop), strict=True)
            layouts = _LAYOUTS.keep(case, [layout_of(*pair) for pair in pairs])
        self._held = with_layout(keys, layouts[0]), with_layout(values, layouts[1])
        self._room = room

    def __getstate__(self) -> dict[str, Any]:
        # A copy, as beam search makes, must not append into the room of its original.
        return {**vars(self), "_room": (), "_last_fit": _NO_FIT}

    def __repr__(self) -> str:
        return f"KVCache(keys: {show_shape(self._held[0].dims)})" if self._held else "KVCache()"


def _with_length(fitted: list[tuple[Any, ...]], length: int) -> list[tuple[Any, ...]]:
    return [(batch, heads, DynDim(length), size) for batch, heads, size in fitted]


class _Transaction:
    """A class, as a generator would take several times as long in every layer of every token."""

    def __init__(self, caches: tuple[KVCache | None, ...]) -> None:
        self._caches = caches

    def __enter__(self) -> None:
        self._before = []
        for cache in self._caches:
            if isinstance(cache, KVCache):
                self._before.append((cache, cache._held))
            elif cache is not None:
                raise TypeError("a layer's cache is one KVCache")

    def __exit__(self, raised: object, *_: object) -> None:
        if raised:
            for cache, held in self._before:
                cache._held, cache._room, cache._last_fit = held, (), _NO_FIT
