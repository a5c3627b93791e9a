"""Resizing of sequences, images and volumes."""

from __future__ import annotations

import functools
import operator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.fused import narrowed, on_arrays, widened
from dimtensor.ops.neural.windows import each_axis
from dimtensor.shapes.rules import windows as rules

__all__ = ["interpolate"]

Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear"]


def check_mode(mode: str, align_corners: bool) -> None:
    if mode not in (modes := ("nearest", *rules.LINEAR_MODES)):
        raise ValueError(f"interpolate: mode must be one of {', '.join(modes)}, got {mode!r}")
    if align_corners and mode == "nearest":
        raise ValueError("interpolate: align_corners is for the linear modes")


class _Blend(NamedTuple):
    """A linear map along one axis. Item `i` of its result is the sum over `j` of
    `shares[j, i] * x[sources[j, i]]`, and all shares are 1 if there are none."""

    sources: Array
    shares: Array | None = None

    def __call__(self, xp: Namespace, x: Array, axis: int) -> Array:
        terms = (xp.take(x, xp.asarray(row, device=x.device), axis=axis) for row in self.sources)
        if self.shares is not None:
            shaped = self.shares.reshape(*self.shares.shape, *[1] * (x.ndim - 1 - axis))
            shares = (xp.asarray(row, dtype=x.dtype, device=x.device) for row in shaped)
            terms = (term * share for term, share in zip(terms, shares, strict=True))
        return functools.reduce(operator.add, terms)

    def adjoint(self, size: int) -> _Blend:
        """The transposed map, back to `size` items. It gathers too, as scattering is slow."""
        order = np.argsort(self.sources, axis=None, kind="stable")
        items = self.sources.ravel()[order]
        terms = np.arange(len(items)) - np.searchsorted(items, items)
        shape = (terms.max() + 1, size)
        sources, shares = np.zeros(shape, np.int64), np.zeros(shape)
        sources[terms, items] = order % self.sources.shape[1]
        shares[terms, items] = 1 if self.shares is None else self.shares.ravel()[order]
        return _Blend(sources, None if (shares == 1).all() else shares)


def _resizing(size: int, count: int, mode: Mode, align_corners: bool) -> _Blend:
    """From `size` points along an axis to `count`."""
    last, points = size - 1, np.arange(count)
    if mode == "nearest":
        # PyTorch steps in float32, so a point on the edge of two pixels may fall to either side.
        steps = points.astype(np.float32) * (np.float32(size) / np.float32(count or 1))
        return _Blend(np.minimum(steps.astype(np.int64), last)[None])
    if align_corners:
        sources = points * last / max(count - 1, 1)
    else:
        sources = np.clip((points + 0.5) * size / count - 0.5, 0, last)
    below = sources.astype(np.int64)
    above, share = np.minimum(below + 1, last), sources - below
    return _Blend(np.stack([below, above]), np.stack([1 - share, share]))


def _adjoint(xp: Namespace, g: Array, shape: Any, mode: Mode, align_corners: bool) -> Array:
    g = widened(xp, g)
    for axis in range(2, g.ndim):
        back = _resizing(shape[axis], g.shape[axis], mode, align_corners).adjoint(shape[axis])
        g = back(xp, g, axis)
    return g


def _gradient(g: Any, x: Any, mode: Mode, align_corners: bool) -> Tensor:
    return on_arrays(_adjoint, g, x.shape, mode, align_corners)


@op(rules.interpolate, Does.COMPUTE, grad={"x": _gradient})
def interpolate(
    xp: Namespace,
    x: Tensor,
    /,
    size: int | tuple[int, ...] | None = None,
    scale_factor: int | tuple[int, ...] | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> AnyTensor:
    """Resize the axes after `[B, C]` to `size`, or by a whole `scale_factor`.

    "linear" is for sequences `[B, C, L]`, "bilinear" for images, and "trilinear" for volumes.
    With `align_corners`, the centres of the corner pixels stay in place, not the image's edges.

    >>> dt.nn.interpolate(dt.asarray([[[[0.0, 4.0]]]]), (1, 4), mode="bilinear").tolist()
    [[[[0.0, 1.0, 3.0, 4.0]]]]
    """
    check_mode(mode, align_corners)
    y: Array = xp.asarray(x) if mode == "nearest" else widened(xp, x)
    given = each_axis(size or scale_factor, x.ndim - 2)
    for axis in range(x.ndim - 1, 1, -1):  # the last is the slowest to gather along: do it first
        count = given[axis - 2] * (1 if size else x.shape[axis])
        y = _resizing(x.shape[axis], count, mode, align_corners)(xp, y, axis)
    return narrowed(xp, y, x)
