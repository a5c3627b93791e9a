"""The three products of a convolution, of sequences or of images.

They relate images `[N, C, *sizes]`, a weight `[O, C / groups, *kernel]` and responses
`[N, O, *places]`. Each takes two of those, and the shape of the third.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dimtensor.kernels._memory import FLOAT32, Array, empty
from dimtensor.kernels._runtime import runtime

Slides: TypeAlias = Sequence[tuple[int, int, int]]
"""The stride, padding and dilation of each axis that the kernel slides along."""

Shape: TypeAlias = tuple[int, ...]

_STILL = (1, 0, 1)


def convolution(
    shape: Shape, images: Array, weight: Array, bias: Array | None, slides: Slides
) -> Array | None:
    """The responses, plus a bias `[O]`."""
    return _product("convolution", shape, slides, images, weight, bias)


def convolution_images(
    shape: Shape, responses: Array, weight: Array, slides: Slides
) -> Array | None:
    """The adjoint of `convolution` in its images."""
    return _product("convolution_images", shape, slides, responses, weight)


def convolution_weight(
    shape: Shape, responses: Array, images: Array, slides: Slides
) -> Array | None:
    """The adjoint of `convolution` in its weight."""
    return _product("convolution_weight", shape, slides, responses, images)


def _product(
    name: str, shape: Shape, slides: Slides, a: Array, b: Array, *more: Array | None
) -> Array | None:
    if (native := runtime.native) is None or a.dtype != FLOAT32:
        return None
    out = empty(shape)
    arrays = [out, _dense(a), _dense(b)]
    if len(slides) == 1:  # a sequence is an image of one row
        arrays, slides = [x[:, :, None] for x in arrays], [_STILL, *slides]
    return out if getattr(native, name)(*arrays, *more, *slides[0], *slides[1]) else None


def _dense(x: Array) -> Array:
    """NumPy copies faster than the extension where rows are short, or broadcast as a mean's are."""
    if x.flags.c_contiguous or x.dtype != FLOAT32:
        return x
    copy = empty(x.shape)
    np.copyto(copy, x)
    return copy
