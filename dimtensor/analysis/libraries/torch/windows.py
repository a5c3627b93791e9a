"""Windows that slide over 1 to 3 axes, and convolutions. The input may lack its batch axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.libraries.table import Sizes
from dimtensor.analysis.libraries.torch.conventions import (
    functional,
    has_shape,
    held,
    ranked,
    torch,
    unless_empty,
    whole_number,
)
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.analysis.libraries.torch.norms import per_group
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.basics import unify
from dimtensor.shapes.spec import Spec, show
from dimtensor.shapes.unknown import UNKNOWN, Extent

Dims = tuple[Extent, ...]


def per_axis(value: Any, count: int, name: str) -> Dims:
    """A setting for each of `count` axes, from one for all or one for each."""
    values = value if isinstance(value, tuple | list) else [value]
    if len(values) not in (1, count):
        raise ShapeError(f"{name} must be one size, or {count} of them, not {len(values)}")
    return tuple(map(whole_number, values)) * (count // len(values))


def image(input: Spec, count: int) -> tuple[Dims, Extent, Dims]:
    """The batch axis if there is one, the channels, and the `count` axes after them."""
    dims = ranked(input, count + 1, count + 2)
    return dims[: -count - 1], dims[-count - 1], dims[-count:]


def windows(count: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[Dims]:
    """The span, the stride and the padding along each axis."""
    kernels, steps = per_axis(kernel, count, "kernel_size"), per_axis(dilation, count, "dilation")
    spans = [step * (size - 1) + 1 for size, step in zip(kernels, steps, strict=True)]
    strides, pads = per_axis(stride, count, "stride"), per_axis(padding, count, "padding")
    if 0 in strides:
        raise ShapeError("the stride cannot be 0")
    return list(zip(spans, strides, pads, strict=True))


def places(sizes: Sequence[Extent], *settings: Any, ceil: bool = False) -> list[Extent]:
    """How many places a window takes. With `ceil` it may overhang, but not start in the padding."""
    counts = []
    for size, (span, stride, padding) in zip(sizes, windows(len(sizes), *settings), strict=True):
        slack = 2 * padding - span
        if ceil:
            a, b = slack + stride - 1, padding - 1
            slack = a if at_least(b, a) else b if at_least(a, b) else UNKNOWN
        if at_least(-1, size + slack):
            padded = show(size + 2 * padding)
            raise ShapeError(f"the window spans {show(span)}, but the padded input only {padded}")
        counts.append((size + slack) // stride + 1)
    return counts


def _same_channels(input: Spec, channels: Extent, wanted: Extent) -> None:
    last = wanted is not UNKNOWN and input.dims[-1] == wanted
    hint = "channels come before the other axes: is a transpose missing?" * last
    unify(channels, wanted, "the input's channels and in_channels", hint)


def as_tuples(count: int, **settings: Any) -> Attributes:
    """A convolution keeps its settings as tuples."""
    return {
        name: value if isinstance(value, str) else per_axis(value, count, name)
        for name, value in settings.items()
    }


def _enter_convolution(count: int) -> None:
    @torch.function(f"conv{count}d {functional(f'conv{count}d')}")
    def convolve(
        input: Spec,
        weight: Spec,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: Extent = 1,
    ) -> Spec:
        unless_empty(weight)
        batch, channels, sizes = image(input, count)
        outputs, inputs, *kernel = ranked(weight, count + 2, what="the weight")
        _same_channels(input, channels, inputs * groups)
        has_shape(bias, [outputs], "the bias")
        way = padding if isinstance(padding, str) else ""
        counts = (
            sizes
            if way == "same"
            else places(sizes, kernel, stride, 0 if way else padding, dilation)
        )
        return Spec([*batch, outputs, *counts], min(input.kind, weight.kind))

    def forward(
        input: Spec, *, weight: Spec, stride: Sizes, padding: Sizes, dilation: Sizes, groups: Extent
    ) -> Spec:
        return convolve(input, weight, None, stride, padding, dilation, groups)

    @torch.layer(f"nn.Conv{count}d", forward)
    def layer(
        in_channels: Extent,
        out_channels: Extent,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: Extent = 1,
        bias: Any = True,
        *_: Any,
        **__: Any,
    ) -> Attributes:
        per_group(out_channels, groups)
        kept = as_tuples(
            count, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
        )
        weight = held(True, out_channels, per_group(in_channels, groups), *kept["kernel_size"])
        return kept | {"weight": weight, "bias": held(bias, out_channels)}


def _enter_transposed_convolution(count: int) -> None:
    @torch.function(f"conv_transpose{count}d {functional(f'conv_transpose{count}d')}")
    def convolve(
        input: Spec,
        weight: Spec,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: Extent = 1,
        dilation: Sizes = 1,
    ) -> Spec:
        unless_empty(weight)
        batch, channels, sizes = image(input, count)
        inputs, outputs, *kernel = ranked(weight, count + 2, what="the weight")
        _same_channels(input, channels, inputs)
        each = windows(count, kernel, stride, padding, dilation)
        extras = per_axis(output_padding, count, "output_padding")
        grown = [
            (size - 1) * step - 2 * pad + span + extra
            for size, (span, step, pad), extra in zip(sizes, each, extras, strict=True)
        ]
        if any(at_least(-1, size) for size in grown):
            raise ShapeError("the padding leaves nothing of the output")
        return Spec([*batch, outputs * groups, *grown], min(input.kind, weight.kind))

    def forward(
        input: Spec,
        output_size: Any = None,
        *,
        weight: Spec,
        stride: Sizes,
        padding: Sizes,
        output_padding: Sizes,
        groups: Extent,
        dilation: Sizes,
    ) -> Spec:
        extra = output_padding if output_size is None else UNKNOWN
        return convolve(input, weight, None, stride, padding, extra, groups, dilation)

    @torch.layer(f"nn.ConvTranspose{count}d", forward)
    def layer(
        in_channels: Extent,
        out_channels: Extent,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: Extent = 1,
        bias: Any = True,
        dilation: Sizes = 1,
        **_: Any,
    ) -> Attributes:
        per_group(in_channels, groups)
        kept = as_tuples(count, kernel_size=kernel_size, stride=stride, dilation=dilation)
        kept |= as_tuples(count, padding=padding, output_padding=output_padding)
        weight = held(True, in_channels, per_group(out_channels, groups), *kept["kernel_size"])
        return kept | {"weight": weight, "bias": held(bias, out_channels)}


for _count in (1, 2, 3):
    _enter_convolution(_count)
    _enter_transposed_convolution(_count)
