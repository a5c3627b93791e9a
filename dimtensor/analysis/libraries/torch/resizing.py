"""The layers that pad, resample or regroup the axes of an image."""

from __future__ import annotations

import math
from typing import Any

from dimtensor.analysis.libraries.table import Shape, Sizes, Specs
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    functional,
    has_shape,
    ranked,
    torch,
    unless_empty,
    whole_number,
    within,
)
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.analysis.libraries.torch.norms import per_group
from dimtensor.analysis.libraries.torch.windows import image
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import exact_div
from dimtensor.shapes.rules.basics import as_shape, as_size, need_rank, unify
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic, Undecided


@torch.function(functional("pad"))
def pad(input: Spec, pad: Shape, mode: Any = "constant", value: Any = None) -> Spec:
    """The sizes come in pairs, from the last axis backwards. A negative one crops."""
    count, odd = divmod(len(pad), 2)
    if odd or count > input.rank:
        raise ShapeError(f"pad has {len(pad)} sizes, but needs a pair for each axis that it pads")
    if isinstance(mode, str) and mode != "constant" and count:
        image(input, count)
    dims = list(input.dims)
    for i in range(count):
        if (extra := pad[2 * i] + pad[2 * i + 1]) != 0:
            dims[-1 - i] = as_size(dims[-1 - i] + extra)
    return Spec(dims, input.kind, spelled=input.spelled)


def _enter_padding(count: int, ways: str, mode: str) -> None:
    def forward(input: Spec, *, padding: Shape) -> Spec:
        return pad(input, padding, mode)

    @torch.layer(" ".join(f"nn.{way}Pad{count}d" for way in ways.split()), forward)
    def layer(padding: Sizes, value: Any = 0.0) -> Attributes:
        return {"padding": (padding,) * 2 * count if isinstance(padding, Extent) else padding}


for _count in (1, 2, 3):
    _enter_padding(_count, "Zero Constant", "constant")
    _enter_padding(_count, "Reflection Replication Circular", "edge")

_RANKS = {"linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,)}


def _scaled(size: Extent, factor: Any) -> Extent:
    if isinstance(factor, Symbolic):
        return size * factor
    if not isinstance(factor, int | float) or not 0 < factor < math.inf:
        return UNKNOWN
    if isinstance(size, int):
        return math.floor(size * factor)
    top, bottom = factor.as_integer_ratio()
    return size * top // bottom if bottom <= 1024 else UNKNOWN  # else rounding has a say


def _for_each(value: Any, count: int, name: str) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value] * count
    if len(values) != count:
        raise ShapeError(f"{name} has {len(values)} items, for {count} axes after the channels")
    return values


@torch.function(functional("interpolate upsample"))
def interpolate(
    input: Spec,
    size: Sizes = None,
    scale_factor: float | None = None,
    mode: Any = "nearest",
    *_: Any,
    **__: Any,
) -> Spec:
    ranks = _RANKS.get(mode if isinstance(mode, str) else "", (3, 4, 5))
    batch, channels, *sizes = ranked(input, *ranks)
    if size is not None:
        # A size that is not known may be None, and leave the factor to decide.
        given = UNKNOWN if isinstance(scale_factor, int | float | tuple) else size
        sizes = list(map(whole_number, _for_each(given, len(sizes), "size")))
    else:
        sizes = list(map(_scaled, sizes, _for_each(scale_factor, len(sizes), "scale_factor")))
    return Spec([batch, channels, *sizes], input.kind)


def _upsample(input: Spec, *, size: Sizes, scale_factor: float | None, mode: Any) -> Spec:
    return interpolate(input, size, scale_factor, mode)


@torch.layer(within("nn", "Upsample UpsamplingNearest2d UpsamplingBilinear2d"), _upsample)
def upsample_layer(
    size: Sizes = None,
    scale_factor: float | None = None,
    mode: Any = "nearest",
    *_: Any,
    **__: Any,
) -> None:
    return None


@torch.function(f"pixel_shuffle {functional('pixel_shuffle')}")
def pixel_shuffle(input: Spec, upscale_factor: Extent) -> Spec:
    need_rank(input, 3)
    unless_empty(input)
    *batch, channels, height, width = input.dims
    channels = per_group(channels, upscale_factor * upscale_factor)
    return Spec([*batch, channels, height * upscale_factor, width * upscale_factor], input.kind)


@torch.function(f"pixel_unshuffle {functional('pixel_unshuffle')}")
def pixel_unshuffle(input: Spec, downscale_factor: Extent) -> Spec:
    need_rank(input, 3)
    unless_empty(input)
    sizes = [exact_div(size, downscale_factor) for size in input.dims[-2:]]
    channels = input.dims[-3] * downscale_factor * downscale_factor
    return Spec([*input.dims[:-3], channels, *sizes], input.kind)


def _pixel_shuffle(input: Spec, *, upscale_factor: Extent) -> Spec:
    return pixel_shuffle(input, upscale_factor)


def _pixel_unshuffle(input: Spec, *, downscale_factor: Extent) -> Spec:
    return pixel_unshuffle(input, downscale_factor)


@torch.layer("nn.PixelShuffle", _pixel_shuffle)
def pixel_shuffle_layer(upscale_factor: Extent) -> None:
    return None


@torch.layer("nn.PixelUnshuffle", _pixel_unshuffle)
def pixel_unshuffle_layer(downscale_factor: Extent) -> None:
    return None


@torch.function(functional("grid_sample"))
def grid_sample(input: Spec, grid: Spec, *_: Any, **__: Any) -> Spec:
    batch, channels, *sizes = ranked(input, 4, 5)
    grids, *places, coordinates = ranked(grid, input.rank, what="the grid")
    unify(coordinates, len(sizes), "the grid's last dim and the number of coordinates")
    return Spec([unify(batch, grids, "the batch sizes"), channels, *places], Kind.FLOAT)


@torch.function(functional("affine_grid"))
def affine_grid(theta: Spec, size: Shape, align_corners: Any = None) -> Spec:
    if len(size) not in (4, 5):
        raise ShapeError("size must be (batch, channels) and 2 or 3 more")
    batch, _, *sizes = as_shape(size)
    has_shape(theta, [batch, len(sizes), len(sizes) + 1], "theta")
    return Spec([batch, *sizes, len(sizes)], Kind.FLOAT)


@torch.function("nn.utils.rnn.pad_sequence")
def pad_sequence(sequences: Specs, batch_first: Any = False, *_: Any, **__: Any) -> Spec:
    if not sequences:
        raise Undecided
    first = sequences[0]
    need_rank(first, 1, "a sequence")
    longest = first.dims[0] if all(s.dims[:1] == first.dims[:1] for s in sequences) else UNKNOWN
    leading = [len(sequences), longest][:: 1 if flag(batch_first) else -1]
    return Spec([*leading, *first.dims[1:]], first.kind)
