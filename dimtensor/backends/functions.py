"""Functions: the namespace that a body gets. It adds those that move elements, and the extensions.

Each brings a call into the narrow form on which all libraries agree.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dimtensor.backends import indexing
from dimtensor.backends.arithmetic import Arithmetic, as_shape
from dimtensor.backends.arrays import Array
from dimtensor.shapes.rules.shaping.axes import moved_order


def outline(x: Array) -> np.ndarray[Any, Any]:
    """An ndarray like `x` that takes no memory, on which NumPy tells a shape or finds a fault."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


class Functions(Arithmetic):
    getitem = indexing.getitem
    setitem = indexing.setitem
    scatter_add = indexing.scatter_add

    @functools.cached_property
    def linalg(self) -> Linalg:
        return Linalg(self)

    @functools.cached_property
    def fft(self) -> Fourier:
        return Fourier(self)

    def reshape(self, x: Array, shape: Any, *, copy: bool | None = None) -> Array:
        x, shape = self.asarray(x), as_shape(shape)
        if -1 in shape:
            shape = outline(x).reshape(shape).shape
        result = x if shape == x.shape else self.call("reshape", x, shape)
        return result.copy() if copy else result

    def expand_dims(self, x: Array, axis: Any = 0) -> Array:
        return self.reshape(x, np.expand_dims(outline(x), axis).shape)

    def squeeze(self, x: Array, axis: Any) -> Array:
        return self.reshape(x, outline(x).squeeze(axis).shape)

    def broadcast_to(self, x: Array, shape: Any) -> Array:
        x, shape = self.asarray(x), np.broadcast_to(outline(x), as_shape(shape)).shape
        return x if x.shape == shape else self.call("broadcast_to", x, shape)

    def moveaxis(self, x: Array, source: Any, destination: Any) -> Array:
        order = moved_order(
            x.ndim, *(normalize_axis_tuple(a, x.ndim) for a in (source, destination))
        )
        return x if order == sorted(order) else self.permute_dims(x, tuple(order))

    def matrix_transpose(self, x: Array) -> Array:
        return self.moveaxis(x, -1, -2)

    def unstack(self, x: Array, axis: int = 0) -> tuple[Array, ...]:
        return tuple(self.moveaxis(x, axis, 0))

    def concat(self, arrays: Sequence[Any], axis: int | None = 0) -> Array:
        parts = [self.reshape(x, -1) if axis is None else x for x in self.alike(*arrays)]
        return self.call("concat", parts, axis=axis or 0)

    def stack(self, arrays: Sequence[Any], axis: int = 0) -> Array:
        return self.call("stack", self.alike(*arrays), axis=axis)

    def flip(self, x: Array, axis: Any = None) -> Array:
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]

    def roll(self, x: Array, shift: Any, axis: Any = None) -> Array:
        if axis is None:
            return self.reshape(self.roll(self.reshape(x, -1), shift, 0), x.shape)
        result = x
        for steps, along in np.broadcast(np.asarray(shift), np.asarray(axis, int)):
            if x.size:
                result = self.call("roll", result, steps % x.shape[along], axis=along)
        return x.copy() if result is x else result

    def repeat(self, x: Array, repeats: Any, axis: int | None = None) -> Array:
        x, axis = (self.reshape(x, -1), 0) if axis is None else (x, axis % x.ndim)
        if not isinstance(repeats, int):  # they decide the shape, so they are needed here
            return self.take(x, np.repeat(np.arange(x.shape[axis]), np.asarray(repeats)), axis)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        wide = self.expand_dims(x, axis + 1)
        wide = self.broadcast_to(wide, (*before, x.shape[axis], repeats, *after))
        return self.reshape(wide, (*before, x.shape[axis] * repeats, *after), copy=True)

    def tile(self, x: Array, repetitions: Sequence[int]) -> Array:
        counts = (*[1] * (x.ndim - len(repetitions)), *repetitions)
        x = self.reshape(x, (*[1] * (len(counts) - x.ndim), *x.shape))
        return self.call("tile", x, counts) if counts else x.copy()

    def _above_diagonal(self, rows: int, columns: int) -> Array:
        return self.arange(columns) - self.arange(rows)[:, None]

    def eye(
        self, rows: int, columns: Any = None, k: int = 0, dtype: Any = float, *, device: Any = None
    ) -> Array:
        return (self._above_diagonal(rows, rows if columns is None else columns) == k).astype(dtype)

    def tril(self, x: Array, k: int = 0) -> Array:
        return self.where(self._above_diagonal(*x.shape[-2:]) <= k, x, x.dtype.type(0))

    def triu(self, x: Array, k: int = 0) -> Array:
        return self.where(self._above_diagonal(*x.shape[-2:]) >= k, x, x.dtype.type(0))

    def take(self, x: Array, indices: Any, axis: int | None = None) -> Array:
        """The range of the indices is the caller's to check."""
        axis, indices = (axis or 0) % x.ndim, self.asarray(indices, np.int64)
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if not math.prod(shape):
            return self.zeros(shape, x.dtype)
        flat = self.reshape(indices, -1) % x.shape[axis]
        return self.reshape(self.call("take", x, flat, axis=axis), shape)

    def take_along_axis(self, x: Array, indices: Array, axis: int = -1) -> Array:
        axis %= x.ndim
        sizes = enumerate(zip(x.shape, indices.shape, strict=True))
        shape = [m if i == axis or n == 1 else n for i, (n, m) in sizes]
        if not math.prod(shape):
            return self.zeros(shape, x.dtype)
        indices = self.broadcast_to(self.asarray(indices, np.int64) % x.shape[axis], shape)
        shape[axis] = x.shape[axis]
        return self.call("take_along_axis", self.broadcast_to(x, shape), indices, axis=axis)

    def sort(self, x: Array, axis: int = -1, stable: bool = True) -> Array:
        return self.asarray(self.call("sort", self.numeric(x), axis=axis), x.dtype)

    def argsort(self, x: Array, axis: int = -1, stable: bool = True) -> Array:
        return self.call("argsort", self.numeric(x), axis=axis, stable=True)

    def searchsorted(self, x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Array:
        line, values = map(self.numeric, self.alike(x1, x2))
        line = line if sorter is None else line[self.asarray(sorter)]
        if not (line.size and values.size):
            return self.zeros(values.shape, np.int64)
        found = self.call("searchsorted", line, self.reshape(values, -1), side=side)
        return self.reshape(self.asarray(found, np.int64), values.shape)

    def last_equal(self, index: Array, bound: int) -> Array:
        """For each item of a vector of ints from 0 up to `bound`, where it occurs last."""
        order = self.argsort(index)
        return self.take(order, self.searchsorted(self.take(index, order), index, "right") - 1)

    def isin(self, x1: Any, x2: Any, invert: bool = False) -> Array:
        values, members = map(self.numeric, self.alike(x1, x2))
        if not (values.size and members.size):
            return self.full(values.shape, invert, bool)
        line = self.sort(self.reshape(members, -1))
        nearest = self.take(line, self.searchsorted(line, values))
        return nearest != values if invert else nearest == values

    def nonzero(self, x: Array) -> tuple[Array, ...]:
        return tuple(self.call("nonzero", self.asarray(x, bool)))

    def unique_all(self, x: Array) -> SimpleNamespace:
        """By sorting, as PyTorch's tells no first occurrences. Each NaN is distinct."""
        flat = self.reshape(x, -1)
        order = self.argsort(flat)
        ordered = self.take(flat, order)
        new = self.concat([self.ones(min(flat.size, 1), bool), ordered[1:] != ordered[:-1]])
        (starts,) = self.nonzero(new)
        return SimpleNamespace(
            values=self.take(ordered, starts),
            indices=self.take(order, starts),
            inverse_indices=self.take(self.cumulative_sum(new) - 1, self.argsort(order)),
            counts=self.concat([starts, self.full(1, flat.size)])[1:] - starts,
        )


class _Extension:
    prefix: str

    def __init__(self, xp: Functions) -> None:
        self.xp = xp

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return functools.partial(self.xp.call, f"{self.prefix}.{name}")


class Linalg(_Extension):
    prefix = "linalg"

    def solve(self, a: Array, b: Array) -> Array:
        a, b = self.xp.alike(a, b)
        right = b[:, None] if b.ndim == 1 else b
        batch = np.broadcast_shapes(a.shape[:-2], right.shape[:-2])
        both = [self.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, right)]
        found = self.xp.call("linalg.solve", *both)
        return found[..., 0] if b.ndim == 1 else found

    def cross(self, x1: Array, x2: Array, axis: int = -1) -> Array:
        a, b = (self.xp.unstack(x, axis) for x in self.xp.alike(x1, x2))
        parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
        return self.xp.stack(parts, axis)

    def diagonal(self, x: Array) -> Array:
        index = self.xp.arange(min(x.shape[-2:]))
        return x[..., index, index]

    def vector_norm(
        self, x: Array, axis: Any = None, keepdims: bool = False, ord: Any = 2
    ) -> Array:
        xp, sizes = self.xp, abs(x)
        if math.isinf(ord) and x.size:
            return (xp.max if ord > 0 else xp.min)(sizes, axis, keepdims)
        if ord == 0 or math.isinf(ord):
            return xp.sum(sizes != 0, axis, sizes.dtype, keepdims)
        return xp.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)

    def _cutoff(self, x: Array, rtol: Any) -> Array:
        return max(x.shape[-2:]) * float(np.finfo(x.dtype).eps) if rtol is None else rtol

    def _significant(self, values: Array, rtol: Any) -> Array:
        return values > values[..., :1] * self.xp.asarray(rtol, values.dtype)[..., None]

    def matrix_rank(self, x: Array, rtol: Any = None) -> Array:
        return self.xp.count_nonzero(self._significant(self.svdvals(x), self._cutoff(x, rtol)), -1)

    def pinv(self, x: Array, rtol: Any = None) -> Array:
        xp = self.xp
        if not x.size:
            return xp.matrix_transpose(x).copy()
        u, values, vh = self.svd(xp.conj(x), full_matrices=False)
        kept = self._significant(values, self._cutoff(x, rtol))
        inverses = xp.where(kept, 1 / xp.where(kept, values, 1), 0)
        return xp.matrix_transpose((u * inverses[..., None, :]) @ vh)


class Fourier(_Extension):
    prefix = "fft"

    def __getattr__(self, name: str) -> Callable[..., Array]:
        def transform(x: Array, **options: Any) -> Array:
            xp = self.xp
            wide = np.result_type(x.dtype, np.complex64)
            real = np.finfo(wide).dtype
            given = real if name in ("rfft", "rfftn", "ihfft") else wide
            result = real if name in ("irfft", "irfftn", "hfft") else wide
            return xp.asarray(xp.call(f"fft.{name}", xp.asarray(x, given), **options), result)

        return transform

    def fftfreq(self, n: int, d: float) -> Array:
        return self.xp.asarray(np.fft.fftfreq(n, d))

    def rfftfreq(self, n: int, d: float) -> Array:
        return self.xp.asarray(np.fft.rfftfreq(n, d))

    def fftshift(self, x: Array, axes: Any = None, sign: int = 1) -> Array:
        axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
        return self.xp.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)

    ifftshift = functools.partialmethod(fftshift, sign=-1)
