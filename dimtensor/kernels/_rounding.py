"""Rounds weights to levels, of which every 32 in a row share a bfloat16 scale.

A group's scale is its largest weight over a *reach*. Several reaches are tried, and the one with
the least error is kept. Where a layer's inputs are known, each input's error counts by its
importance, and a weight also makes up for the errors of those before it in its row, as in GPTQ
(Frantar et al., 2022), but only along the few directions that hold most of the inputs' energy.
A row that levels can hold as it is keeps its values, so rounding twice changes nothing.

csrc/kernels/products/quantize.h takes the same steps in the same order, and gives the same bits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dimtensor.kernels._memory import Array
from dimtensor.kernels._packed import GROUP
from dimtensor.kernels._runtime import runtime

DIRECTIONS = 16


class Grid(NamedTuple):
    """The values that so many bits can hold."""

    lowest: int
    highest: int
    largest_scale: int  # the bits of the last bfloat16 with which every level is finite
    blind: tuple[float, ...]  # the reaches where the inputs are unknown
    guided: tuple[float, ...]


# The largest weight of a group is often the one that matters. With nothing to say so, a reach is a
# whole level, which keeps that weight as it is.
GRIDS = {
    8: Grid(-127, 127, 0x7C01, (127,), tuple(range(127, 111, -1))),
    4: Grid(
        -8,
        7,
        0x7DFF,
        (-8, -7, -6),
        (-8, -9, -8.7, -8.3, -7.7, -7.4, -7, -6.6, -6, 6.6, 7.4, 7.8),
    ),
}


class Guide(NamedTuple):
    """What errors cost in one matrix. Each is float32, with a first axis for the inputs."""

    importance: Array
    directions: Array | None = None  # how an input's error adds to the drift, `[DIRECTIONS]`
    remedies: Array | None = None  # how far the drift moves its weight


def round_rows(weights: Array, bits: int, guide: Guide | None = None) -> tuple[Array, Array]:
    """The int8 levels of finite float32 `[rows, inputs]`, and the uint16 bits of their scales."""
    grid, (rows, inputs) = GRIDS[bits], weights.shape
    reaches = np.array(grid.guided if guide else grid.blind, np.float32)
    guide = guide or Guide(np.ones(inputs, np.float32))
    if (native := runtime.native) is not None:
        levels = np.empty((rows, inputs), np.uint8)
        scales = np.empty((rows, -(-inputs // GROUP)), np.uint16)
        if native.quantize(levels, scales, weights, reaches, *guide, *grid[:3]):
            return levels.view(np.int8), scales
    with np.errstate(all="ignore"):
        return _in_numpy(weights, grid, reaches, guide)


def widened_scales(scales: Array) -> Array:
    """float32, from the bits of bfloat16s."""
    return np.left_shift(scales, 16, dtype=np.uint32).view(np.float32)


def _in_numpy(weights: Array, grid: Grid, reaches: Array, guide: Guide) -> tuple[Array, Array]:
    rows, inputs = weights.shape
    groups = _in_groups(weights.T)
    levels, scales = np.zeros(groups.shape, np.int8), np.zeros((len(groups), rows), np.float32)
    drift = np.zeros((DIRECTIONS, rows), np.float32)
    for i, importance in enumerate(_in_groups(guide.importance[:, None])):
        group, span = groups[i], slice(i * GROUP, (i + 1) * GROUP)
        if guide.directions is None or guide.remedies is None:
            scales[i] = _best_scale(grid, reaches, group, importance)
            levels[i] = _levels(grid, group, scales[i])
            continue
        directions, remedies = guide.directions[span, :, None], guide.remedies[span, :, None]
        aims = group.copy()
        aims[: len(remedies)] -= _sum_by_halves(remedies.swapaxes(0, 1) * drift[:, None])
        scale = scales[i] = _best_scale(grid, reaches, aims, importance)
        for k, remedy in enumerate(remedies):
            level = levels[i, k] = _levels(grid, group[k] - _sum_by_halves(remedy * drift), scale)
            drift += directions[k] * (level * scale - group[k])
    fitting = np.arange(rows)
    for part in groups[:1], groups:  # the first group rules out most rows
        fits, exact_levels, exact_scales = _fit(grid, part[..., fitting])
        fitting = fitting[kept := fits.all(axis=0)]
    levels[..., fitting], scales[:, fitting] = exact_levels[..., kept], exact_scales[:, kept]
    flat = levels.reshape(len(groups) * GROUP, rows)[:inputs]
    return flat.T.copy(), (scales.T.view(np.uint32) >> 16).astype(np.uint16, order="C")


def _in_groups(columns: Array) -> Array:
    """`[inputs, rows]` as `[groups, GROUP, rows]`, padded with zeros."""
    padded = np.zeros((len(columns) + -len(columns) % GROUP, columns.shape[1]), np.float32)
    padded[: len(columns)] = columns
    return padded.reshape(len(padded) // GROUP, GROUP, columns.shape[1])


def _sum_by_halves(terms: Array) -> Array:
    while half := len(terms) // 2:
        terms = terms[:half] + terms[half:]
    total: Array = terms[0]
    return total


def _nearest_level(grid: Grid, x: Array) -> Array:
    level: Array = np.rint(np.fmin(np.fmax(x, grid.lowest), grid.highest))
    return level


def _levels(grid: Grid, weights: Array, scale: Array) -> Array:
    return np.where(scale == 0, np.float32(0), _nearest_level(grid, weights / scale))


def _nearest_scale(grid: Grid, x: Array) -> Array:
    size, limit = np.abs(x), widened_scales(np.array(grid.largest_scale, np.uint16))
    carry = np.where(size < np.finfo(np.float32).tiny, np.uint32(0xFFFF), np.uint32(0x8000))
    scale = ((size.view(np.uint32) + carry) & np.uint32(0xFFFF0000)).view(np.float32)
    scale = np.where(size < limit, scale, limit)
    return np.where(x < 0, -scale, scale)


def _largest_weight(grid: Grid, groups: Array) -> Array:
    first = np.fmax(np.abs(groups), 0).argmax(axis=-2, keepdims=True)
    top = np.take_along_axis(groups, first, axis=-2).squeeze(-2)
    top[np.isnan(top)] = 0
    return np.abs(top) if grid.lowest == -grid.highest else top


def _best_scale(grid: Grid, reaches: Array, group: Array, importance: Array) -> Array:
    top = _largest_weight(grid, group)
    scales = _nearest_scale(grid, top / reaches[:, None])
    best: Array = scales[0]
    if len(scales) == 1:
        return best
    shares, least = group / top, np.full_like(top, np.inf)
    for scale, reach in zip(scales, top / scales, strict=True):
        miss = (exact := shares * reach) - _nearest_level(grid, exact)
        error = _sum_by_halves(miss * miss * importance) / (reach * reach)
        best, least = np.where(error < least, scale, best), np.fmin(error, least)
    return best


def _fit(grid: Grid, groups: Array) -> tuple[Array, Array, Array]:
    """Which groups some scale holds as they are, with their levels and those scales."""
    top = _largest_weight(grid, groups)
    top = -top if grid.lowest == -grid.highest else top
    fits, scales = np.zeros(top.shape, bool), np.zeros_like(top)
    for reach in range(grid.lowest, 0):
        tried = top / np.float32(reach)
        tried[top == 0] = 0
        bits = tried.view(np.uint32)
        group, row = np.nonzero(~fits & (bits & 0xFFFF == 0))
        if len(row):
            weights, scale = groups[group, :, row], tried[group, row, None]
            exact = (_levels(grid, weights, scale) * scale == weights).all(axis=1)
            fits[group, row] = exact & (bits[group, row] << 1 >> 17 <= grid.largest_scale)
            scales[group, row] = scale[:, 0]
        if fits.all():
            break
    return fits, _levels(grid, groups, scales[:, None]).astype(np.int8), scales
