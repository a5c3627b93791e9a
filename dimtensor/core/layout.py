"""The spec of a tensor that has data. Equal ones are one object, so caches key on identity."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from dimtensor.backends.arrays import Foreign
from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import Array
from dimtensor.dims import DynDim
from dimtensor.shapes.spec import Spec, show_shape

K = TypeVar("K")
V = TypeVar("V")


class Cache(dict[K, V]):
    """A dict that starts over when it is full: bounded, and as quick to read as any dict."""

    LIMIT = 4096

    def keep(self, key: K, value: V) -> V:
        if len(self) >= self.LIMIT:
            self.clear()
        self[key] = value
        return value


class Layout(Spec):
    """A `Spec` whose dims are all `Dim`s, with the dtype and the namespace of the data."""

    __slots__ = ("dtype", "shape", "xp")

    def __init__(self, dims: Iterable[int], data: Array) -> None:
        super().__init__(dims, kind_of(data.dtype))
        self.shape: tuple[int, ...] = tuple(data.shape)
        self.dtype: Any = data.dtype
        self.xp: Any = data.xp if type(data) is Foreign else np


_LAYOUTS: Cache[object, Layout] = Cache()


def layout_of(data: Array, dims: tuple[int, ...] | None = None) -> Layout:
    """The layout of `data` with these dims, or else with Dyn ones."""
    names = None if dims is None else tuple(map(type, dims))  # Batch(4), Seq(4) and 4 hash alike
    if names is not None and all(name is DynDim for name in names):
        names = None
    key = (data.shape, names, data.dtype, type(data) is Foreign and data.xp)
    if (layout := _LAYOUTS.get(key)) is None:
        layout = _LAYOUTS.keep(key, Layout(dims or map(DynDim, data.shape), data))
    return layout


def show_tensor(name: str, data: Array, layout: Layout) -> str:
    """A tensor's repr. The values follow NumPy's print options."""
    prefix = f"{name}("
    values, device = "...", ""  # showing a lazy tensor does not compute it
    if layout.xp is np or layout.xp.has_values(data.raw):
        values = np.array2string(np.asarray(data), separator=", ", prefix=prefix, suffix=",")
    if layout.xp is not np:
        device = f", device={data.device!r}"
    head = f"{prefix}{values},"
    tail = f"dims={show_shape(layout.dims)}, dtype={layout.dtype}{device})"
    fits = len(head.rpartition("\n")[2]) + len(tail) < np.get_printoptions()["linewidth"]
    return head + (" " if fits else "\n" + " " * len(prefix)) + tail
