"""Pooling: the maximum or the mean of each window of each channel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.accumulation import added, mean_of
from dimtensor.ops.fused import narrowed, on_arrays, widened
from dimtensor.ops.neural.windows import Pair, Window, each_axis
from dimtensor.shapes.rules import windows as rules

__all__ = [
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "max_pool1d",
    "max_pool2d",
]


def _maximum(xp: Namespace, x: Array, *settings: Any) -> AnyTensor:
    first, *others = Window(x.shape[2:], *settings).gather(xp, x, -math.inf)
    return functools.reduce(xp.maximum, others, xp.asarray(first, copy=True))


def _kept(xp: Namespace, x: Array, mask: Array) -> Array:
    """`where(mask, x, 0)`. NumPy multiplies bits several times faster than it chooses."""
    if xp is NUMPY and x.itemsize <= 8:
        return (x.view(f"i{x.itemsize}") * mask).view(x.dtype)
    return xp.where(mask, x, 0.0)


def _to_maxima(xp: Namespace, g: Array, x: Array, out: Array, window: Window) -> Array:
    """As in PyTorch, the first of equal maxima takes a window's whole gradient."""
    g = widened(xp, g)

    def shares() -> Iterator[Array]:
        undecided = xp.ones_like(out, dtype=xp.bool)
        for tap in window.gather(xp, x, math.nan):  # the padding equals nothing
            won = (tap == out) & undecided
            yield _kept(xp, g, won)
            undecided = undecided ^ won

    return window.scatter(xp, shares())


def _maximum_gradient(
    g: Any, x: Any, out: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> Tensor:
    return on_arrays(
        _to_maxima, g, x, out, Window(x.shape[2:], kernel_size, stride, padding, dilation)
    )


@op(rules.pooling(1), Does.REDUCE, grad={"x": _maximum_gradient})
def max_pool1d(
    xp: Namespace,
    x: Tensor,
    /,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    dilation: int = 1,
) -> AnyTensor:
    """The maximum of each window of sequences `[B, C, L]`. See `max_pool2d`.

    >>> dt.nn.max_pool1d(dt.asarray([[[1.0, 3.0, 4.0, 2.0]]]), 2).tolist()
    [[[3.0, 4.0]]]
    """
    return _maximum(xp, x, kernel_size, stride, padding, dilation)


@op(rules.pooling(2), Does.REDUCE, grad={"x": _maximum_gradient})
def max_pool2d(
    xp: Namespace,
    x: Tensor,
    /,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> AnyTensor:
    """The maximum of each window of images `[B, C, H, W]`. The stride defaults to the kernel.

    The sizes change as in `conv2d`.

    >>> dt.nn.max_pool2d(dt.zeros((Batch(2), 3, 28, 28)), 2).dims
    (Batch(2), Const(3), Const(14), Const(14))
    """
    return _maximum(xp, x, kernel_size, stride, padding, dilation)


def _counts(xp: Namespace, like: Array, window: Window, count_include_pad: bool) -> Array:
    """What the sum of each window is divided by."""
    if count_include_pad:
        return len(window.taps)
    ones = xp.ones([size for size, _ in window.borders], dtype=like.dtype, device=like.device)
    return added(window.gather(xp, ones))


def _mean(
    xp: Namespace, x: Array, count_include_pad: bool, kernel: Any, stride: Any, padding: Any
) -> AnyTensor:
    window = Window(x.shape[2:], kernel, stride, padding, 1)
    total = added(window.gather(xp, widened(xp, x)))
    return narrowed(xp, total / _counts(xp, total, window, count_include_pad), x)


def _shared_out(xp: Namespace, g: Array, window: Window, count_include_pad: bool) -> Array:
    g = widened(xp, g)
    return window.scatter(xp, [g / _counts(xp, g, window, count_include_pad)] * len(window.taps))


def _mean_gradient(
    g: Any, x: Any, kernel_size: Any, stride: Any, padding: Any, count_include_pad: bool
) -> Tensor:
    window = Window(x.shape[2:], kernel_size, stride, padding, 1)
    return on_arrays(_shared_out, g, window, count_include_pad)


@op(rules.pooling(1), Does.REDUCE, grad={"x": _mean_gradient})
def avg_pool1d(
    xp: Namespace,
    x: Tensor,
    /,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    count_include_pad: bool = True,
) -> AnyTensor:
    """The mean of each window of sequences `[B, C, L]`. See `avg_pool2d`.

    >>> dt.nn.avg_pool1d(dt.asarray([[[1.0, 3.0, 4.0, 2.0]]]), 2).tolist()
    [[[2.0, 3.0]]]
    """
    return _mean(xp, x, count_include_pad, kernel_size, stride, padding)


@op(rules.pooling(2), Does.REDUCE, grad={"x": _mean_gradient})
def avg_pool2d(
    xp: Namespace,
    x: Tensor,
    /,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    count_include_pad: bool = True,
) -> AnyTensor:
    """The mean of each window of images `[B, C, H, W]`. The stride defaults to the kernel.

    The zeros of the padding count towards the mean, unless `count_include_pad` is False.

    >>> dt.nn.avg_pool2d(dt.asarray([[[[1.0, 2.0], [3.0, 6.0]]]]), 2).item()
    3.0
    """
    return _mean(xp, x, count_include_pad, kernel_size, stride, padding)


def _adaptive(
    xp: Namespace, x: Array, output_size: Pair, reduce: Callable[[Array, int], Array]
) -> AnyTensor:
    """Reduce the bins of the width, then those of the height. Neighbouring bins may overlap."""
    y = widened(xp, x)
    for axis, count in zip((3, 2), each_axis(output_size, 2)[::-1], strict=True):
        size = x.shape[axis]
        bins = [slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        y = xp.concat([reduce(y[(*[slice(None)] * axis, b, ...)], axis) for b in bins], axis=axis)
    return narrowed(xp, y, x)


@op(rules.adaptive_pooling, Does.REDUCE, grad=Grad.DERIVED)
def adaptive_avg_pool2d(xp: Namespace, x: Tensor, /, output_size: Pair) -> AnyTensor:
    """The means of windows that are sized to bring images `[B, C, H, W]` to `output_size`.

    >>> dt.nn.adaptive_avg_pool2d(dt.zeros((Batch(2), 3, 9, 7)), 1).dims
    (Batch(2), Const(3), Const(1), Const(1))
    """
    return _adaptive(xp, x, output_size, lambda part, axis: mean_of(xp, part, axis, True))


@op(rules.adaptive_pooling, Does.REDUCE, grad=Grad.DERIVED)
def adaptive_max_pool2d(xp: Namespace, x: Tensor, /, output_size: Pair) -> AnyTensor:
    """The maxima of windows that are sized to bring images `[B, C, H, W]` to `output_size`.

    >>> dt.nn.adaptive_max_pool2d(dt.asarray([[[[1.0, 5.0], [3.0, 2.0]]]]), (1, 2)).tolist()
    [[[[3.0, 5.0]]]]
    """

    def first_maximum(part: Array, axis: int) -> Array:  # `max` would share out a tie's gradient
        return xp.take_along_axis(part, xp.argmax(part, axis=axis, keepdims=True), axis=axis)

    return _adaptive(xp, x, output_size, first_maximum)
