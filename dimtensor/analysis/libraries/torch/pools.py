"""The layers that pool windows, or lay them out side by side."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Sizes
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    functional,
    has_shape,
    like,
    no_more,
    torch,
    whole_number,
)
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.analysis.libraries.torch.norms import per_group
from dimtensor.analysis.libraries.torch.windows import as_tuples, image, per_axis, places, windows
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import need_rank, product, unify
from dimtensor.shapes.rules.shaping.resizing import merge
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Symbolic

_PLAIN_POOL = {"dilation": 1, "return_indices": False}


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
        for span, _, pad in windows(count, kernel_size, stride, padding, dilation):
            no_more(2 * pad, span, "twice the padding")
        counts = places(sizes, kernel_size, stride, padding, dilation, ceil=flag(ceil_mode))
        return _with_indices(Spec([*batch, channels, *counts], input.kind), return_indices)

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
        return (as_tuples(1, **kept) if count == 1 else kept) | _PLAIN_POOL


def _enter_unpools(count: int) -> None:
    @torch.function(functional(f"max_unpool{count}d"))
    def unpool(
        input: Spec,
        indices: Spec,
        kernel_size: Sizes,
        stride: Sizes = None,
        padding: Sizes = 0,
        output_size: Sizes = None,
    ) -> Spec:
        batch, channels, sizes = image(input, count)
        has_shape(indices, input.dims, "the indices")
        if output_size is None:
            steps = windows(
                count, kernel_size, kernel_size if stride is None else stride, padding, 1
            )
            pairs = zip(sizes, steps, strict=True)
            output_size = [(size - 1) * step - 2 * pad + span for size, (span, step, pad) in pairs]
        elif not isinstance(output_size, tuple | list) or len(output_size) < count:
            output_size = [UNKNOWN] * count
        return Spec([*batch, channels, *output_size[-count:]], input.kind)

    def forward(
        input: Spec,
        indices: Spec,
        output_size: Sizes = None,
        *,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
    ) -> Spec:
        return unpool(input, indices, kernel_size, stride, padding, output_size)

    @torch.layer(f"nn.MaxUnpool{count}d", forward)
    def unpool_layer(kernel_size: Sizes, stride: Sizes = None, padding: Sizes = 0) -> Attributes:
        return {"stride": kernel_size} if stride is None else {}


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
    _enter_pools(_count)
    _enter_unpools(_count)
    _enter_adaptive_pools(_count)


@torch.function(functional("unfold"))
def unfold(
    input: Spec, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Spec:
    batch, channels, sizes = image(input, 2)
    patch = merge(channels, *per_axis(kernel_size, 2, "kernel_size"))
    counts = places(sizes, kernel_size, stride, padding, dilation)
    return Spec([*batch, patch, merge(*counts)], input.kind)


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
    counts = places(sizes, kernel_size, stride, padding, dilation)
    unify(patches, product(counts), "the number of patches and that of the window's places")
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
