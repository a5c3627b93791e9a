"""The layers that slide a window over 1 to 3 axes. Their input may lack its batch axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.libraries.table import Sizes
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    functional,
    has_shape,
    held,
    like,
    no_more,
    ranked,
    torch,
    unless_empty,
    whole_number,
)
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.analysis.libraries.torch.norms import per_group
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.basics import need_rank, product, unify
from dimtensor.shapes.rules.resizing import merge
from dimtensor.shapes.spec import Kind, Spec, show
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic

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


def _windows(count: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[Dims]:
    """The span, the stride and the padding along each axis."""
    kernels, steps = per_axis(kernel, count, "kernel_size"), per_axis(dilation, count, "dilation")
    spans = [step * (size - 1) + 1 for size, step in zip(kernels, steps, strict=True)]
    strides, pads = per_axis(stride, count, "stride"), per_axis(padding, count, "padding")
    if 0 in strides:
        raise ShapeError("the stride cannot be 0")
    return list(zip(spans, strides, pads, strict=True))


def _places(sizes: Sequence[Extent], *settings: Any, ceil: bool = False) -> list[Extent]:
    """How many places a window takes. With `ceil` it may overhang, but not start in the padding."""
    places = []
    for size, (span, stride, padding) in zip(sizes, _windows(len(sizes), *settings), strict=True):
        slack = 2 * padding - span
        if ceil:
            a, b = slack + stride - 1, padding - 1
            slack = a if at_least(b, a) else b if at_least(a, b) else UNKNOWN
        if at_least(-1, size + slack):
            padded = show(size + 2 * padding)
            raise ShapeError(f"the window spans {show(span)}, but the padded input only {padded}")
        places.append((size + slack) // stride + 1)
    return places


def _same_channels(input: Spec, channels: Extent, wanted: Extent) -> None:
    last = wanted is not UNKNOWN and input.dims[-1] == wanted
    hint = "channels come before the other axes: is a transpose missing?" * last
    unify(channels, wanted, "the input's channels and in_channels", hint)


def _settings(count: int, **settings: Any) -> Attributes:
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
        places = (
            sizes
            if way == "same"
            else _places(sizes, kernel, stride, 0 if way else padding, dilation)
        )
        return Spec([*batch, outputs, *places], min(input.kind, weight.kind))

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
        kept = _settings(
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
        windows = _windows(count, kernel, stride, padding, dilation)
        extras = per_axis(output_padding, count, "output_padding")
        grown = [
            (size - 1) * step - 2 * pad + span + extra
            for size, (span, step, pad), extra in zip(sizes, windows, extras, strict=True)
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
        kept = _settings(count, kernel_size=kernel_size, stride=stride, dilation=dilation)
        kept |= _settings(count, padding=padding, output_padding=output_padding)
        weight = held(True, in_channels, per_group(out_channels, groups), *kept["kernel_size"])
        return kept | {"weight": weight, "bias": held(bias, out_channels)}


def _with_indices(values: Spec, return_indices: Any) -> Spec | tuple[Spec, Spec]:
    return (values, like(values, Kind.INT)) if flag(return_indices) else values


def _enter_pools(count: int) -> None:
    @torch.function(functional(f"max_pool{count}d"))
    def max_pool(
        input: Spec,
        kernel_size: Sizes,
        stride: Sizes = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: Any = False,
        return_indices: Any = False,
    ) -> Spec | tuple[Spec, Spec]:
        batch, channels, sizes = image(input, count)
        stride = kernel_size if stride in (None, (), []) else stride
        for span, _, pad in _windows(count, kernel_size, stride, padding, dilation):
            no_more(2 * pad, span, "twice the padding")
        places = _places(sizes, kernel_size, stride, padding, dilation, ceil=flag(ceil_mode))
        return _with_indices(Spec([*batch, channels, *places], input.kind), return_indices)

    @torch.function(functional(f"avg_pool{count}d"))
    def avg_pool(
        input: Spec,
        kernel_size: Sizes,
        stride: Sizes = None,
        padding: Sizes = 0,
        ceil_mode: Any = False,
        *_: Any,
        **__: Any,
    ) -> Spec | tuple[Spec, Spec]:
        return max_pool(input, kernel_size, stride, padding, 1, ceil_mode)

    def forward(
        input: Spec,
        *,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: Any,
        return_indices: Any,
    ) -> Spec | tuple[Spec, Spec]:
        return max_pool(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)

    @torch.layer(f"nn.MaxPool{count}d", forward)
    def max_pool_layer(
        kernel_size: Sizes,
        stride: Sizes = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: Any = False,
        ceil_mode: Any = False,
    ) -> Attributes:
        return {"stride": kernel_size} if stride is None else {}

    @torch.layer(f"nn.AvgPool{count}d", forward)
    def avg_pool_layer(
        kernel_size: Sizes,
        stride: Sizes = None,
        padding: Sizes = 0,
        ceil_mode: Any = False,
        *_: Any,
        **__: Any,
    ) -> Attributes:
        stride = kernel_size if stride is None else stride
        kept = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        return (_settings(1, **kept) if count == 1 else kept) | _PLAIN_POOL


_PLAIN_POOL = {"dilation": 1, "return_indices": False}


def _enter_adaptive_pools(count: int) -> None:
    @torch.function(functional(f"adaptive_avg_pool{count}d adaptive_max_pool{count}d"))
    def pool(input: Spec, output_size: Sizes, return_indices: Any = False) -> Any:
        """A size of None keeps its axis. An average to one place takes any batch axes."""
        asked = output_size if isinstance(output_size, tuple | list) else [output_size] * count
        if len(asked) != count:
            raise ShapeError(f"output_size must be one size, or {count} of them, not {len(asked)}")
        if count > 1 and all(size == 1 or isinstance(size, Symbolic) for size in asked):
            need_rank(input, count)
        else:
            image(input, count)
        pairs = zip(input.dims[-count:], asked, strict=True)
        sizes = [old if new is None else whole_number(new) for old, new in pairs]
        return _with_indices(Spec([*input.dims[:-count], *sizes], input.kind), return_indices)

    def forward(input: Spec, *, output_size: Sizes, return_indices: Any) -> Any:
        return pool(input, output_size, return_indices)

    @torch.layer(f"nn.AdaptiveAvgPool{count}d nn.AdaptiveMaxPool{count}d", forward)
    def layer(output_size: Sizes, return_indices: Any = False) -> None:
        return None


for _count in (1, 2, 3):
    _enter_convolution(_count)
    _enter_transposed_convolution(_count)
    _enter_pools(_count)
    _enter_adaptive_pools(_count)


@torch.function(functional("unfold"))
def unfold(
    input: Spec, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Spec:
    batch, channels, sizes = image(input, 2)
    patch = merge(channels, *per_axis(kernel_size, 2, "kernel_size"))
    places = _places(sizes, kernel_size, stride, padding, dilation)
    return Spec([*batch, patch, merge(*places)], input.kind)


@torch.function(functional("fold"))
def fold(
    input: Spec,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Spec:
    batch, patch, (patches,) = image(input, 1)
    sizes = per_axis(output_size, 2, "output_size")
    places = _places(sizes, kernel_size, stride, padding, dilation)
    unify(patches, product(places), "the number of patches and that of the window's places")
    channels = per_group(patch, product(per_axis(kernel_size, 2, "kernel_size")))
    return Spec([*batch, channels, *sizes], input.kind)


def _unfold(
    input: Spec, *, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Spec:
    return unfold(input, kernel_size, dilation, padding, stride)


@torch.layer("nn.Unfold", _unfold)
def unfold_layer(
    kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> None:
    return None


def _fold(
    input: Spec,
    *,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Spec:
    return fold(input, output_size, kernel_size, dilation, padding, stride)


@torch.layer("nn.Fold", _fold)
def fold_layer(
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> None:
    return None
