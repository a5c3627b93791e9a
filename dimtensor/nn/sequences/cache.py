"""The keys and values that attention has seen, kept between the steps of decoding."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.backends.devices import one_namespace
from dimtensor.core.access import RECORDER, is_traced, is_tracked
from dimtensor.core.growing import Growing, restore, shadow_of, states_of
from dimtensor.core.layout import Cache, Layout, layout_of
from dimtensor.core.namespace import NUMPY
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import IntTensor, Tensor, Version, with_layout
from dimtensor.core.weights.formulas import version_of
from dimtensor.dims import Dyn, DynDim, ShapeError
from dimtensor.kernels import empty_on_lines
from dimtensor.shapes.rules.basics import unify
from dimtensor.shapes.spec import show_shape

__all__ = ["KVCache"]

B = TypeVar("B", default=Dyn)
G = TypeVar("G", default=Dyn)
Dh = TypeVar("Dh", default=Dyn)
Dv = TypeVar("Dv", default=Dh)
Length = TypeVar("Length", default=Dyn)  # always Dyn: signatures add it to the length of a mask
S = TypeVar("S")

_LEAST_ROOM = 16


class _Fit(NamedTuple):
    """The layouts of new keys and values, and the dims but the length that they lead to."""

    keys: Layout | None
    values: Layout | None
    dims: list[tuple[Any, ...]]
    names: tuple[type, ...]
    form: str = ""


class _Source(NamedTuple):
    """What the keys and values of cross-attention were projected from."""

    memory: Tensor | None
    values: Any  # a copy of the memory's, if they can be read
    writes: list[tuple[Version, int]]  # of the weights; and of the memory, if they cannot


_STATE = "_length", "_held", "_room", "_last_fit", "_source"
_ATTRIBUTES = frozenset({*_STATE, "_capacity", "__orig_class__"})
_NO_FIT = _Fit(None, None, [], ())
_LAYOUTS: Cache[object, list[Layout]] = Cache()  # of what is held, which every layer has alike


class KVCache(Growing, Generic[B, G, Dh, Dv, Length]):
    """Keys `[B, G, Dyn, Dh]` and values `[B, G, Dyn, Dv]` that grow along their Dyn length.

    The first `append` fixes the other dims and the dtype. Room doubles as it runs out, so an
    append takes amortised constant time; `capacity` positions are reserved from the start.

    >>> cache, k = dt.nn.KVCache(), dt.zeros((Batch(2), 4, 3, 8))
    >>> _ = cache.append(k, k)
    >>> keys, values = cache.append(k, k)
    >>> keys.dims
    (Batch(2), Const(4), Dyn(6), Const(8))
    """

    _source: _Source | None = None
    _state = property(operator.attrgetter(*_STATE))

    def __init__(self, capacity: int = 0) -> None:
        self._capacity = capacity
        self._length = 0
        self._held: tuple[Tensor, ...] | None = ()  # keys and values; None if only the room has all
        self._room = ()
        self._last_fit = _NO_FIT  # decoding repeats it

    @property
    def length(self) -> int:
        """The number of positions held."""
        return (shadow_of(self) or self)._length

    @property
    def keys(self) -> Tensor[B, G, Dyn, Dh]:
        """The keys that are held, after any norm and rotation. Later calls leave them alone."""
        return self._read()[0]

    @property
    def values(self) -> Tensor[B, G, Dyn, Dv]:
        """The values that are held."""
        return self._read()[1]

    def _read(self) -> tuple[Tensor, ...]:
        if not (held := (shadow_of(self) or self)._tensors()):
            raise ValueError("KVCache: it is empty, and has no dims yet; test its length first")
        return held

    def append(
        self, keys: Tensor[B, G, S, Dh], values: Tensor[B, G, S, Dv]
    ) -> tuple[Tensor[B, G, Dyn, Dh], Tensor[B, G, Dyn, Dv]]:
        """Add positions, and return all that are held, as tensors that later calls leave alone."""
        if not (isinstance(keys, Tensor) and isinstance(values, Tensor)):
            raise TypeError("KVCache: keys and values must be tensors; use dt.asarray")
        if shadow := shadow_of(self):
            return shadow.append(keys, values)  # type: ignore[no-any-return]
        self._extend(keys, values)
        all_keys, all_values = self._tensors()
        return all_keys, all_values

    def _extend(self, keys: Tensor, values: Tensor) -> None:
        if ACTIVE.get() is None and keys._spec.xp is NUMPY:
            self._reserve(keys._spec, values._spec)
            room, start, stop = self._room, self._length, self._length + keys.shape[2]
            room[0][:, :, start:stop], room[1][:, :, start:stop] = keys._data, values._data
            self._advance(keys.shape[2])
        else:  # a tape must see the step, and another library's arrays may not be writable
            fitted, stop = self._fit(keys._spec, values._spec), self._length + keys.shape[2]
            parts = zip(*filter(None, (self._tensors(), (keys, values))), strict=True)
            joined = [dt.concat(part, axis=2) for part in parts]
            held = tuple(map(Tensor.realize, joined, _with_length(fitted, stop)))
            self._length, self._held, self._room = stop, held, ()

    def truncate(self, length: int = 0) -> None:
        """Keep only the first `length` positions. Once empty, the cache takes any dims again."""
        _untraced(self, "truncates")
        if not 0 <= length <= self._length:
            raise ValueError(f"KVCache: cannot truncate {self._length} positions to {length}")
        if length < self._length or not length:
            # The room is given up, as tensors that were handed out still read the rest of it.
            held = tuple(x[:, :, : dt.dyn(length)] for x in self._tensors() if length)
            self._length, self._held, self._room = int(length), held, ()

    def reorder(self, rows: IntTensor[B] | Sequence[int]) -> None:
        """Keep these rows of the batch, as beam search does. A row may be named more than once."""
        _untraced(self, "reorders")
        if not (held := self._tensors()):
            return
        batch, device = held[0].dims[0], held[0].device
        if not isinstance(rows, Tensor):
            rows = dt.asarray(rows, dtype=None if len(rows) else dt.int64)
            rows = rows.realize((batch if len(rows) == batch else DynDim(len(rows)),))
        if not isinstance(rows, IntTensor) or rows.ndim != 1:
            raise TypeError("KVCache: rows must be ints along one axis")
        places = rows.to_device(device)
        chosen = KVCache(max(self._capacity, self._length + 1))
        chosen.append(held[0][places], held[1][places])
        if source := self._source:  # only its values can still tell that a memory is the same
            values = None if source.values is None else source.values[np.asarray(rows)]
            source = _Source(None, values, [] if values is None else source.writes)
        vars(self).update(vars(chosen), _capacity=self._capacity, _source=source)

    @staticmethod
    def transaction(*caches: KVCache | None) -> AbstractContextManager[None]:
        """If the block raises, put the caches back as they were."""
        return _Transaction(caches)

    def _last_appended(self) -> tuple[Any, ...]:
        """The layouts of the keys and the values that `append` was last given."""
        return self._last_fit[:2]

    def _append_by(
        self, kernel: Callable[..., Any], given: tuple[Any, ...], layouts: tuple[Layout, Layout]
    ) -> Any:
        """Have `kernel(*given, room, length)` write keys and values of these layouts in place.

        This returns its result. If that is None, nothing is appended.
        """
        self._reserve(*layouts)
        if (result := kernel(*given, self._room, self._length)) is not None:
            self._advance(layouts[0].shape[2])
        return result

    def _reserve(self, keys: Layout, values: Layout) -> None:
        fit, room = self._last_fit, self._room
        same = self._length and keys is fit.keys and values is fit.values
        if not (same and room and self._length + keys.shape[2] <= room[0].shape[2]):
            self._make_room(keys, values)

    def _advance(self, count: int) -> None:
        self._length, self._held = self._length + count, None

    def _restore(self, state: Any) -> None:
        self._length, self._held, self._room, self._last_fit, self._source = state
        self._tensors()
        self._room = ()  # tensors that were handed out may read the rest of it

    def _form(self) -> str | None:
        if not (held := self._held):
            return self._last_fit.form if held is None else None
        return _form_of([(*x.dims[:2], x.dims[3]) for x in held], held[0]._spec)

    def _is_ordinary(self) -> bool:
        return type(self) is KVCache and _ATTRIBUTES.issuperset(vars(self))

    def _names(self) -> tuple[type, ...]:
        """The classes of the batch, the heads and the two head sizes that are held."""
        if not self._held:
            return self._last_fit.names if self._held is None else ()
        (batch, heads, _, size), values = self._held[0].dims, self._held[1].dims
        return type(batch), type(heads), type(size), type(values[3])

    def _seen(self, memory: Tensor, weights: list[Tensor]) -> int:
        """How much of `memory` `[B, S, D]` is held, as `weights` project it. The rest goes."""
        _untraced(self, "keeps a memory in")
        source, length = self._source, self._length
        handler: object = ACTIVE.get()
        # Another library may have no values yet, but its writes are counted as a weight's are.
        readable = memory._spec.xp is NUMPY and handler is RECORDER.get() and not is_traced()
        counted = map(version_of, weights if readable else [*weights, memory])
        writes = [(version, version.writes) for version in counted]
        if same := source is not None and source.writes == writes:
            if readable and source.values is not None:
                same = np.array_equal(source.values[:, :length], memory._data[:, :length])
            if handler is not None:  # gradients must reach this very tensor, and the weights
                followed = is_tracked(*self._tensors()) == is_tracked(memory, *weights)
                same = same and followed and source.memory is memory
        if source is not None and not same:
            self.truncate()
        if not same or length < memory.shape[1]:
            self._source = _Source(memory, memory._data.copy() if readable else None, writes)
        return self._length

    def _tensors(self) -> tuple[Tensor, ...]:
        if self._held is None:
            keys, values = self._room[0][:, :, : self._length], self._room[1][:, :, : self._length]
            case = keys.shape, values.shape, keys.dtype, self._last_fit.names
            if (layouts := _LAYOUTS.get(case)) is None:
                dims = _with_length(self._last_fit.dims, self._length)
                layouts = _LAYOUTS.keep(case, list(map(layout_of, (keys, values), dims)))
            self._held = with_layout(keys, layouts[0]), with_layout(values, layouts[1])
        return self._held

    def _fit(self, keys: Layout, values: Layout) -> list[tuple[Any, ...]]:
        """`_fitted`, for what is held."""
        if self._length and self._last_fit[:2] == (keys, values):
            return self._last_fit.dims
        dims = self._fitted([x._spec for x in self._tensors()], keys, values)
        names = tuple(map(type, (*dims[0], dims[1][2])))
        self._last_fit = _Fit(keys, values, dims, names, _form_of(dims, keys))
        return dims

    @staticmethod
    def _fitted(held: list[Any], keys: Any, values: Any) -> list[tuple[Any, ...]]:
        old_keys, old_values = held or (keys, values)
        one_namespace("KVCache", (x.xp for x in (old_keys, keys, values)))
        if not keys.dtype == values.dtype == old_keys.dtype:
            raise TypeError(
                f"KVCache: got {keys.dtype} keys and {values.dtype} values, but both must be "
                f"{old_keys.dtype}; convert them with astype"
            )
        try:
            if len(keys.dims) != 4 or len(values.dims) != 4:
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
            after = f" after keys {show_shape(old_keys.dims)}" if held else ""
            raise ShapeError(f"KVCache: {shapes}{after}: {reason}") from None
        return [(batch, heads, size) for size in sizes]

    def _make_room(self, keys: Layout, values: Layout) -> None:
        """Have `_room` begin with what is held, and be long enough for these too."""
        fitted, room = self._fit(keys, values), self._room
        stop = self._length + keys.shape[2]
        if not self._length or not room or stop > room[0].shape[2]:
            length = self._capacity if self._capacity >= stop else max(2 * stop, _LEAST_ROOM)
            room = tuple(empty_on_lines((b, g, length, size), keys.dtype) for b, g, size in fitted)
            for array, x in zip(room, self._tensors(), strict=False):
                array[:, :, : self._length] = x._data
            self._room = room

    def __getstate__(self) -> dict[str, Any]:
        _untraced(self, "copies")
        # A copy, as beam search makes, must not append into the room of its original.
        return {**vars(self), "_held": self._tensors(), "_room": (), "_last_fit": _NO_FIT}

    def __repr__(self) -> str:
        _untraced(self, "prints")
        held = self._tensors()
        return f"KVCache(keys: {show_shape(held[0].dims)})" if held else "KVCache()"


def _with_length(fitted: list[tuple[Any, ...]], length: int) -> list[tuple[Any, ...]]:
    return [(batch, heads, DynDim(length), size) for batch, heads, size in fitted]


def _form_of(fitted: list[tuple[Any, ...]], like: Layout) -> str:
    """A string, as that keeps its hash."""
    return str([like.dtype, id(like.xp), *[(id(type(n)), int(n)) for dims in fitted for n in dims]])


def _untraced(cache: Growing, what: str) -> None:
    if shadow := shadow_of(cache):
        shadow.refuse(what)


class _Transaction:
    """A class, as a generator would take several times as long for every token."""

    def __init__(self, caches: tuple[KVCache | None, ...]) -> None:
        self._caches = caches

    def __enter__(self) -> None:
        self._before = states_of(self._caches)

    def __exit__(self, raised: object, *_: object) -> None:
        if raised:
            restore(self._before)
