"""Resizing of images."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Grad, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.windows import Pair, each_axis
from dimtensor.shapes.rules import windows as rules

__all__ = ["interpolate"]

Mode: TypeAlias = Literal["nearest", "bilinear"]


def check_mode(mode: str, align_corners: bool) -> None:
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"interpolate: mode must be 'nearest' or 'bilinear', got {mode!r}")
    if align_corners and mode == "nearest":
        raise ValueError("interpolate: align_corners is for mode='bilinear'")


def _taken(xp: Namespace, x: Array, indices: Array, axis: int) -> Array:
    return xp.take(x, xp.asarray(indices, device=x.device), axis=axis)


def _blended(xp: Namespace, x: Array, axis: int, count: int, align_corners: bool) -> Array:
    """`count` points along an axis, each between its two nearest neighbours."""
    last, points = x.shape[axis] - 1, np.arange(count)
    if align_corners:
        sources = points * last / max(count - 1, 1)
    else:
        sources = np.clip((points + 0.5) * x.shape[axis] / count - 0.5, 0, last)
    below = sources.astype(np.int64)
    shares = (sources - below).reshape(count, *[1] * (3 - axis))
    share = xp.asarray(shares, dtype=x.dtype, device=x.device)
    above = np.minimum(below + 1, last)
    return _taken(xp, x, below, axis) * (1 - share) + _taken(xp, x, above, axis) * share


@op(rules.interpolate, grad=Grad.DERIVED)
def interpolate(
    xp: Namespace,
    x: Tensor,
    /,
    size: Pair | None = None,
    scale_factor: Pair | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> AnyTensor:
    """Resize images `[B, C, H, W]` to `size`, or by a whole `scale_factor`.

    With `align_corners`, the centres of the corner pixels stay in place, not the image's edges.

    >>> dt.nn.interpolate(dt.asarray([[[[0.0, 4.0]]]]), (1, 4), mode="bilinear").tolist()
    [[[[0.0, 1.0, 3.0, 4.0]]]]
    """
    check_mode(mode, align_corners)
    y: AnyTensor = xp.asarray(x)
    for axis, given in zip((2, 3), each_axis(size or scale_factor, 2), strict=True):
        count = given if size else given * x.shape[axis]
        if mode == "nearest":
            y = _taken(xp, y, np.arange(count) * x.shape[axis] // count, axis)
        else:
            y = _blended(xp, y, axis, count, align_corners)
    return y
