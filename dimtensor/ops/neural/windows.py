"""A window that slides over the last axes of an array: what convolution and pooling are made of.

Both loop over the window's *taps*, its few offsets, and take every place of the window at once.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from dimtensor.core.namespace import Array, Namespace

Pair: TypeAlias = int | tuple[int, int]
"""One size for both axes of an image, or one for the height and one for the width."""

Triple: TypeAlias = int | tuple[int, int, int]
"""One size for all axes of a volume, or one each for the depth, the height and the width."""


def each_axis(value: Any, count: int) -> tuple[int, ...]:
    """A setting that its rule has checked, as a plain int for each axis."""
    return tuple(map(operator.index, value if isinstance(value, tuple | list) else [value] * count))


class Window:
    """How a window moves along the last axes of an array, which have `sizes` before padding.

    It takes as many `places` along each as there is `room` for, unless they are given.
    """

    def __init__(
        self, sizes: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, places: Any = None
    ) -> None:
        settings = (sizes, kernel, kernel if stride is None else stride, padding, dilation)
        axes = list(zip(*(each_axis(value, len(sizes)) for value in settings), strict=True))
        self.borders = [(n, p) for n, _, _, p, _ in axes]
        self.slides = [(s, p, d) for _, _, s, p, d in axes]
        self.room = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
        self.places: tuple[int, ...] = places or self.room
        covered = [
            [slice(start, start + (count - 1) * s + 1, s) for start in range(0, k * d, d)]
            for count, (_, k, s, _, d) in zip(self.places, axes, strict=True)
        ]
        self.taps: list[Any] = list(itertools.product(*covered))  # keys into the padded array

    def gather(self, xp: Namespace, x: Array, fill: float = 0.0) -> list[Array]:
        """A view `[..., *places]` for each tap, of `x` padded with `fill`."""
        for axis, (_, padding) in enumerate(self.borders, x.ndim - len(self.borders)):
            if padding:
                shape = (*x.shape[:axis], padding, *x.shape[axis + 1 :])
                border = xp.full(shape, fill, dtype=x.dtype, device=x.device)
                x = xp.concat([border, x, border], axis=axis)
        return [x[(..., *tap)] for tap in self.taps]

    def scatter(self, xp: Namespace, parts: Iterable[Array]) -> Array:
        """The adjoint of `gather`: each tap's values, summed where they came from."""
        total: Array = None
        for tap, part in zip(self.taps, parts, strict=True):
            if total is None:
                shape = (*part.shape[: -len(tap)], *(n + 2 * p for n, p in self.borders))
                total = xp.zeros(shape, dtype=part.dtype, device=part.device)
            if isinstance(total, np.ndarray):
                total[(..., *tap)] += part
            else:  # other libraries' arrays may not be writable
                total = total + _placed(xp, part, tap, total.shape)
        return total[(..., *(slice(p, p + n) for n, p in self.borders))]


def _placed(xp: Namespace, part: Array, tap: tuple[slice, ...], shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with `part` where the slices of `tap` point."""
    for axis, where in enumerate(tap, len(shape) - len(tap)):
        count = part.shape[axis]
        sources = np.full(shape[axis], count)  # the row of zeros that is added below
        sources[where] = np.arange(count)
        zeros = xp.zeros_like(part[(*[slice(None)] * axis, slice(0, 1), ...)])
        indices = xp.asarray(sources, device=part.device)
        part = xp.take(xp.concat([part, zeros], axis=axis), indices, axis=axis)
    return part
