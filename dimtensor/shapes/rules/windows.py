"""The rules of ops on sequences and images: convolution, pooling and resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least, exact_div
from dimtensor.shapes.cases import warnings
from dimtensor.shapes.rules.basics import as_size, unify
from dimtensor.shapes.rules.layers import floats, of_rank, per_feature, weight_for
from dimtensor.shapes.spec import Kind, KindError, Spec, show
from dimtensor.shapes.unknown import Extent, Undecided

_SPATIAL = {1: "length", 2: "height, width", 3: "depth, height, width"}


def per_axis(value: Any, count: int, name: str, least: int = 1) -> tuple[Any, ...]:
    """A setting for each of `count` axes, from one size for all or one for each."""
    if isinstance(value, str):
        raise KindError(f"{name} must be a size here, not {value!r}")
    values = list(value) if isinstance(value, tuple | list) else [value] * count
    if len(values) != count:
        raise ShapeError(f"{name} must be one size, or {count} of them, not {len(values)}")
    if any(isinstance(size, int) and size < least for size in values):
        raise ShapeError(f"{name} must be at least {least}, not {value}")
    try:
        return tuple(map(as_size, values))
    except KindError:
        raise KindError(f"{name} must be an int, or {count} of them") from None


def _image(x: Any, count: int) -> tuple[Extent, ...]:
    return of_rank(floats(x), f"batch, channels, {_SPATIAL[count]}")


def _settings(count: int, stride: Any, padding: Any, dilation: Any) -> list[tuple[Extent, ...]]:
    return [
        per_axis(stride, count, "stride"),
        per_axis(padding, count, "padding", least=0),
        per_axis(dilation, count, "dilation"),
    ]


def _slid(sizes: Sequence[Extent], kernel: Sequence[Extent], *settings: Any) -> list[Extent]:
    """How many places a window takes along each axis."""
    places = []
    for size, k, stride, padding, dilation in zip(
        sizes, kernel, *_settings(len(sizes), *settings), strict=True
    ):
        padded, span = size + 2 * padding, dilation * (k - 1) + 1
        if at_least(span, padded + 1):
            raise ShapeError(
                f"the window spans {show(span)}, but the padded input only {show(padded)}"
            )
        places.append((padded - span) // stride + 1)
    return places


def _per_group(channels: Extent, groups: Any) -> Extent:
    (count,) = per_axis(groups, 1, "groups")
    try:
        return exact_div(channels, count)
    except ShapeError:
        raise ShapeError(f"{show(channels)} channels do not make {show(count)} groups") from None


def _same_channels(x: Spec, wanted: Extent) -> None:
    hint = "channels come second, before the other axes" * (x.dims[-1] == wanted)
    unify(x.dims[1], wanted, "the input's and the layer's channels", hint)


def convolution(count: int) -> Callable[..., Spec]:
    """The rule of a convolution over `count` axes."""

    def rule(
        x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any
    ) -> Spec:
        batch, _, *sizes = _image(x, count)
        outputs, inputs, *kernel = weight_for(x, weight, f"outputs, inputs, {_SPATIAL[count]}")
        _per_group(outputs, groups)
        _same_channels(x, inputs if groups == 1 else inputs * groups)
        places = _slid(sizes, per_axis(kernel, count, "the kernel"), stride, padding, dilation)
        return Spec((batch, per_feature(x, outputs, bias=bias), *places), Kind.FLOAT)

    return rule


def transposed_convolution(count: int) -> Callable[..., Spec]:
    """The rule of a transposed convolution over `count` axes."""

    def rule(
        x: Any, weight: Any, bias: Any, output_padding: Any, groups: Any, **settings: Any
    ) -> Spec:
        batch, _, *sizes = _image(x, count)
        inputs, outputs, *kernel = weight_for(x, weight, f"inputs, outputs, {_SPATIAL[count]}")
        _per_group(inputs, groups)
        _same_channels(x, inputs)
        grown = []
        for size, k, extra, s, p, d in zip(
            per_axis(sizes, count, "the image"),
            per_axis(kernel, count, "the kernel"),
            per_axis(output_padding, count, "output_padding", least=0),
            *_settings(count, **settings),
            strict=True,
        ):
            if at_least(extra, s) and at_least(extra, d):
                raise ShapeError("output_padding must be less than the stride or the dilation")
            grown.append((size - 1) * s - 2 * p + d * (k - 1) + extra + 1)
            if at_least(0, grown[-1]):
                raise ShapeError(f"a padding of {show(p)} leaves nothing of the output")
        outputs = outputs if groups == 1 else outputs * groups
        return Spec((batch, per_feature(x, outputs, bias=bias), *grown), Kind.FLOAT)

    return rule


def pooling(count: int) -> Callable[..., Spec]:
    """The rule of pooling over `count` axes."""

    def rule(
        x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1, **_: Any
    ) -> Spec:
        batch, channels, *sizes = _image(x, count)
        kernel = per_axis(kernel_size, count, "kernel_size")
        for k, p in zip(kernel, per_axis(padding, count, "padding", least=0), strict=True):
            if at_least(2 * p, k + 1):
                raise ShapeError(f"the padding, {show(p)}, is more than half the kernel, {show(k)}")
        places = _slid(sizes, kernel, kernel if stride is None else stride, padding, dilation)
        return Spec((batch, channels, *places), Kind.FLOAT)

    return rule


def adaptive_pooling(x: Any, output_size: Any) -> Spec:
    batch, channels, *sizes = _image(x, 2)
    per_axis(sizes, 2, "the image")
    return Spec((batch, channels, *per_axis(output_size, 2, "output_size")), Kind.FLOAT)


LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}
"""The number of axes that each of these modes of `interpolate` is for."""


def interpolate(x: Any, size: Any, scale_factor: Any, mode: Any, **_: Any) -> Spec:
    count = LINEAR_MODES.get(mode, 0) if isinstance(mode, str) else 0
    if not count and (count := floats(x).rank - 2) not in _SPATIAL:
        raise ShapeError("the input must have a batch, channels, and one to three more axes")
    batch, channels, *sizes = of_rank(
        floats(x), f"batch, channels, {_SPATIAL[count]}", f"for mode={mode!r}, the input"
    )
    if (size is None) == (scale_factor is None):
        if warnings() is not None:  # a checker may have paired two branches that never meet
            raise Undecided
        raise ShapeError("give either size or scale_factor")
    old = per_axis(sizes, count, "the image")
    if size is not None:
        return Spec((batch, channels, *per_axis(size, count, "size")), Kind.FLOAT)
    factors = per_axis(scale_factor, count, "scale_factor")
    scaled = [n * factor for n, factor in zip(old, factors, strict=True)]
    return Spec((batch, channels, *scaled), Kind.FLOAT)
