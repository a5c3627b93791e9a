"""NumPy's indexing, from a library's plain slices and `take`. Every index's range is checked."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dimtensor.backends.arrays import Array, Foreign
from dimtensor.dims import ShapeIndexError


def check_range(subject: str, axis: int, size: int, xp: Any, indices: Array) -> None:
    """Refuse indices that lie outside an axis. `subject` begins the message."""
    for index in (int(xp.min(indices)), int(xp.max(indices))) if all(indices.shape) else ():
        if not -size <= index < size:
            reason = f"index {index} is out of range for axis {axis}, of {size}"
            raise ShapeIndexError(f"{subject}: {reason}")


def _entries(xp: Any, key: Any) -> list[Any]:
    """The entries of a key, with an array for each that is no int, slice, None or `...`."""

    def entry(item: Any) -> Any:
        if item is None or item is ... or isinstance(item, slice):
            return item
        if isinstance(item, int | np.integer) and not isinstance(item, bool):
            return int(item)
        array = xp.asarray(item)
        return array if array.dtype.kind == "b" else xp.asarray(array, np.int64)

    return [entry(item) for item in (key if isinstance(key, tuple) else (key,))]


def _is_mask(entry: Any) -> bool:
    return type(entry) is Foreign and entry.dtype.kind == "b"


def _as_slice(span: range) -> slice:
    """The slice of a range, with bounds that lie within the axis, as the standard asks."""
    if not span:
        return slice(0, 0, 1)
    stop = span[-1] + (1 if span.step > 0 else -1)
    return slice(span[0], stop if stop >= 0 else None, span.step)


class _Selection:
    """A key, as what it picks from each axis of `shape`: an int, a range or an index array.

    `shape` is that of the array with an axis of size 1 for each None in the key.
    """

    def __init__(self, xp: Any, name: str, shape: tuple[int, ...], key: Any) -> None:
        self.xp, self.subject = xp, f"{name}: {shape}"
        self.shape: list[int] = []
        self.picks: list[Any] = []
        self.own: list[int] = []  # which of the axes the array has itself
        self.may_repeat = False
        entries = _entries(xp, key)
        advanced = any(type(entry) is Foreign for entry in entries)
        used = sum(e.ndim if _is_mask(e) else e is not None and e is not ... for e in entries)
        if not any(entry is ... for entry in entries):
            entries.append(...)
        places = [i for i, entry in enumerate(entries) if type(entry) in (int, Foreign)]
        together = advanced and places[-1] - places[0] < len(places)
        self.place = 0  # where the axes of the index arrays go in the result
        for i, entry in enumerate(entries):
            if together and i == places[0]:
                self.place = len(self.picks)
            for item in [slice(None)] * (len(shape) - used) if entry is ... else [entry]:
                self._add(shape, item)
        self.arrays = {  # beside an index array, an int counts as one too
            axis: xp.asarray(pick)
            for axis, pick in enumerate(self.picks)
            if advanced and type(pick) is not range
        }
        self.spans = [pick for pick in self.picks if type(pick) is range]
        try:
            self.joint = np.broadcast_shapes(*(array.shape for array in self.arrays.values()))
        except ValueError as error:
            raise IndexError(f"the index arrays do not broadcast: {error}") from None
        sizes = tuple(map(len, self.spans))
        self.result = (*sizes[: self.place], *self.joint, *sizes[self.place :])

    def _add(self, shape: tuple[int, ...], entry: Any) -> None:
        axis = len(self.own)
        if entry is None or (_is_mask(entry) and not entry.ndim):
            self.picks.append(range(1) if entry is None else self.xp.nonzero(entry[None])[0])
            self.shape.append(1)
            return
        if _is_mask(entry):
            if entry.shape != shape[axis : axis + entry.ndim]:
                raise IndexError(f"a mask of {entry.shape} does not fit at axis {axis}")
            picks = list(self.xp.nonzero(entry))
        elif isinstance(entry, slice):
            picks = [range(shape[axis])[entry]]
        else:
            check = functools.partial(check_range, self.subject, axis, shape[axis])
            if type(entry) is int:
                check(np, np.asarray(entry))
            else:
                entry = self.xp.checked(entry, check)
                self.may_repeat |= entry.size > 1
            picks = [entry % max(shape[axis], 1)]
        for pick in picks:
            self.shape.append(shape[len(self.own)])
            self.own.append(len(self.picks))
            self.picks.append(pick)

    def basic_key(self, *, ascending: bool = False) -> tuple[Any, ...]:
        """The ints and slices, for the array's own axes. An index array leaves its axis whole."""

        def entry(axis: int) -> Any:
            pick = range(self.shape[axis]) if axis in self.arrays else self.picks[axis]
            if type(pick) is not range:
                return pick
            return _as_slice(pick[::-1] if ascending and pick.step < 0 else pick)

        return tuple(map(entry, self.own))

    def merged(self) -> Array:
        """The index arrays as one, into their axes taken together."""
        self._check_count(math.prod(self.shape[axis] for axis in self.arrays))
        (_, total), *others = self.arrays.items()
        for axis, array in others:
            total = total * self.shape[axis] + array
        return total

    def _check_count(self, count: int) -> None:
        if count > np.iinfo(dtype := self.xp.stored(np.int64)).max:
            raise NotImplementedError(f"its {dtype} cannot number {count} positions")

    def last_mentions(self) -> Array:
        """For each element of the result, in order, whether no later one has its position."""
        xp, index = self.xp, self.xp.reshape(self.merged(), -1)
        last = xp.last_equal(index, math.prod(self.shape[axis] for axis in self.arrays))
        shape = (*self.joint, *[1] * (len(self.spans) - self.place))
        mask = xp.reshape(last == xp.arange(index.size), shape)
        return xp.reshape(xp.broadcast_to(mask, self.result), -1)

    def positions(self) -> Array:
        """The flat position in the array of each element of the result, in the result's order."""
        self._check_count(math.prod(self.shape))
        xp, rank = self.xp, len(self.result)
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        total = sum(array * strides[axis] for axis, array in self.arrays.items())
        total = xp.reshape(total, (*self.joint, *[1] * (len(self.spans) - self.place)))
        spanned = [axis for axis in range(len(self.shape)) if axis not in self.arrays]
        for i, (axis, span) in enumerate(zip(spanned, self.spans, strict=True)):
            after = rank - 1 - i - (0 if i < self.place else len(self.joint))
            steps = xp.arange(span.start, span.stop, span.step) * strides[axis]
            total = total + xp.reshape(steps, (len(span), *[1] * after))
        return xp.reshape(total, -1)


def getitem(xp: Any, x: Foreign, key: Any) -> Array:
    """`x[key]`."""
    if key is ...:
        return x
    chosen = _Selection(xp, "index", x.shape, key)
    if not math.prod(chosen.result):
        return xp.zeros(chosen.result, x.dtype)
    part = xp.lift(xp.sliced(x.raw, chosen.basic_key())) if x.ndim else x
    if not chosen.arrays:  # in NumPy an element is a copy, unless the key has `...`
        element = not chosen.result and not (isinstance(key, tuple) and ... in key)
        return xp.reshape(part, chosen.result, copy=element)
    # The indexed axes are merged into one, from which `take` picks.
    axes, sizes = list(chosen.arrays), list(map(len, chosen.spans))
    whole = [n if i in axes else len(chosen.picks[i]) for i, n in enumerate(chosen.shape)]
    part = xp.moveaxis(xp.reshape(part, whole), axes, range(chosen.place, chosen.place + len(axes)))
    part = xp.reshape(part, (*sizes[: chosen.place], -1, *sizes[chosen.place :]))
    return xp.take(part, chosen.merged(), axis=chosen.place)


def _fitted(xp: Any, value: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    value = xp.asarray(value, dtype)
    extra = value.shape[: max(value.ndim - len(shape), 0)]
    if math.prod(extra) == 1:  # NumPy drops leading axes of size 1
        value = xp.reshape(value, value.shape[len(extra) :])
    return xp.broadcast_to(value, shape)


def _written(xp: Any, x: Foreign, chosen: _Selection, value: Any) -> Array:
    value = xp.asarray(value, x.dtype)
    contested = chosen.may_repeat and value.size > 1  # threads would race for a repeated position
    value = _fitted(xp, value, x.dtype, chosen.result)
    if not value.size:
        return x
    if not chosen.arrays:
        spans = [chosen.picks[a] for a in chosen.own if type(chosen.picks[a]) is range]
        value = xp.reshape(value, list(map(len, spans)))
        if backwards := [axis for axis, span in enumerate(spans) if span.step < 0]:
            value = xp.flip(value, backwards)  # PyTorch and Dask cannot write backwards
        return xp.lift(xp.assigned(x.raw, chosen.basic_key(ascending=True), value.raw))
    positions, values = chosen.positions(), xp.reshape(value, -1)
    kept = chosen.last_mentions().raw if contested else None
    if (found := xp.put(x.raw, positions.raw, values.raw, kept)) is not None:
        return xp.lift(found)
    # Each element looks for the last value that is meant for it.
    order, wanted = xp.argsort(positions), xp.arange(x.size)
    last = xp.take(order, xp.searchsorted(xp.take(positions, order), wanted, side="right") - 1)
    flat = xp.where(xp.take(positions, last) == wanted, xp.take(values, last), xp.reshape(x, -1))
    return setitem(xp, x, ..., xp.reshape(flat, x.shape))


def setitem(xp: Any, x: Foreign, key: Any, value: Any) -> Array:
    """`x` after `x[key] = value`: the same memory, unless the library's arrays are immutable."""
    if _is_mask(key) and key.shape == x.shape[: key.ndim] and np.ndim(value) == 0:
        # No size depends on the data, so this stays lazy, and can be traced.
        mask = xp.reshape(key, (*key.shape, *[1] * (x.ndim - key.ndim)))
        key, value = ..., xp.where(mask, xp.asarray(value, x.dtype), x)
    return _written(xp, x, _Selection(xp, "assign", x.shape, key), value)


def scatter_add(xp: Any, shape: tuple[int, ...], key: Any, values: Array) -> Array | None:
    """Zeros of `shape`, with `values` added at `key`. None if the library has no call for it."""
    chosen = _Selection(xp, "index", tuple(shape), key)
    if not (chosen.may_repeat and values.size):
        return _written(xp, xp.zeros(shape, values.dtype), chosen, values)
    values = xp.reshape(_fitted(xp, values, values.dtype, chosen.result), -1)
    sums = xp.summed_at(math.prod(shape), chosen.positions().raw, values.raw)
    return None if sums is None else xp.reshape(xp.lift(sums), shape)
