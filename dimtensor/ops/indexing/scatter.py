"""Sums values into positions that may repeat, as the gradient of indexing and `bincount` do."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor.backends.arrays import Foreign
from dimtensor.core.namespace import Array, Namespace

LONG_SUM = 2048
"""So many float32 values, added in a row, still give five right digits."""


def sum_at(xp: Namespace, positions: Array, values: Array, size: int) -> Array:
    """A vector `[size]` whose item `i` is the sum of the `values` whose position is `i`.

    Portable: it writes to no array, and sums each run of the sorted values by doubling.
    """
    count = positions.shape[0]
    if count == 0:
        return xp.zeros(size, dtype=values.dtype)
    order = xp.argsort(positions)
    positions, values = xp.take(positions, order), xp.take(values, order)
    for step in (2**i for i in range((count - 1).bit_length())):
        same_run = positions[step:] == positions[:-step]
        ahead = xp.where(same_run, values[step:], xp.zeros_like(values[step:]))
        values = xp.concat([values[:-step] + ahead, values[-step:]])
    wanted = xp.arange(size)
    starts = xp.clip(xp.searchsorted(positions, wanted), max=count - 1)
    sums = xp.take(values, starts)
    return xp.where(xp.take(positions, starts) == wanted, sums, xp.zeros_like(sums))


def scatter_add(
    xp: Namespace, shape: tuple[int, ...], key: tuple[Any, ...], values: Array
) -> Array:
    """Zeros of `shape`, with `values` added at `key`."""
    dtype = _adding_dtype(values.dtype, [entry for entry in key if _may_repeat(entry)])
    if dtype == values.dtype:
        return _sums(xp, shape, key, values)
    return xp.astype(_sums(xp, shape, key, xp.astype(values, dtype)), values.dtype)


def _adding_dtype(dtype: Any, indices: list[Any]) -> Any:
    """Values are added one by one, so a long sum needs more digits than its result has."""
    if not indices or dtype.kind not in "fV" or dtype.itemsize > 4:  # V is bfloat16's kind
        return dtype
    shape = np.broadcast_shapes(*map(np.shape, indices))
    long = math.prod(shape) > LONG_SUM and all(_repeats_often(x, shape) for x in indices)
    return np.dtype(np.float64 if long else np.float32)


def _repeats_often(index: Any, shape: tuple[int, ...]) -> bool:
    if type(index) is Foreign:
        return True  # counting would have to wait for the values
    flat = np.asarray(index, np.intp).ravel()
    return bool(np.bincount(flat - flat.min()).max() * (math.prod(shape) // flat.size) > LONG_SUM)


def _sums(xp: Namespace, shape: tuple[int, ...], key: tuple[Any, ...], values: Array) -> Array:
    size = math.prod(shape)
    if type(values) is Foreign and (found := values.xp.scatter_add(shape, key, values)) is not None:
        return found
    if not isinstance(values, np.ndarray):
        numbered: Array = xp.reshape(xp.arange(size), shape)
        flat = (xp.reshape(array, (-1,)) for array in (numbered[key], values))
        return xp.reshape(sum_at(xp, next(flat), next(flat), size), shape)
    result = np.zeros(shape, values.dtype)
    if not any(map(_may_repeat, key)):
        result[key] = values
    elif isinstance(key[0], np.ndarray) and all(map(_is_whole_axis, key[1:])) and size:
        # Rows, as of an embedding table. `add.at` is several times quicker on flat positions.
        width = size // shape[0]
        rows = key[0].astype(np.intp).reshape(-1, 1) % shape[0]
        np.add.at(result.reshape(-1), (rows * width + np.arange(width)).ravel(), values.ravel())
    else:
        np.add.at(result, key, values)
    return result


def _may_repeat(entry: Any) -> bool:
    array = np.asarray(entry) if isinstance(entry, list | tuple | range) else entry
    return isinstance(array, np.ndarray | Foreign) and array.dtype != bool


def _is_whole_axis(entry: Any) -> bool:
    return entry is ... or (isinstance(entry, slice) and entry == slice(None))
