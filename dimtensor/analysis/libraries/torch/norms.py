"""The layers that normalise."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Shape, Sizes
from dimtensor.analysis.libraries.torch.conventions import (
    functional,
    has_shape,
    held,
    ranked,
    torch,
)
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import exact_div
from dimtensor.shapes.rules.basics import listed, need_rank, product, unify
from dimtensor.shapes.spec import Kind, Spec, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent


@torch.function(f"layer_norm {functional('layer_norm')}")
def layer_norm(
    input: Spec,
    normalized_shape: Shape,
    weight: Any = None,
    bias: Any = None,
    eps: Any = None,
) -> Spec:
    need_rank(input, max(len(normalized_shape), 1))
    dims = list(input.dims)
    for axis in range(-len(normalized_shape), 0):
        what = f"axis {axis} of the input and of normalized_shape"
        dims[axis] = unify(dims[axis], normalized_shape[axis], what)
    has_shape(weight, normalized_shape, "the weight")
    has_shape(bias, normalized_shape, "the bias")
    return Spec(dims, Kind.FLOAT)


@torch.function(f"rms_norm {functional('rms_norm')}")
def rms_norm(input: Spec, normalized_shape: Shape, weight: Any = None, eps: Any = None) -> Spec:
    return layer_norm(input, normalized_shape, weight)


def _layer_norm(input: Spec, *, normalized_shape: Shape) -> Spec:
    return layer_norm(input, normalized_shape)


@torch.layer("nn.LayerNorm nn.RMSNorm", _layer_norm)
def layer_norm_layer(
    normalized_shape: Sizes,
    eps: Any = 1e-5,
    elementwise_affine: Any = True,
    bias: Any = True,
    **_: Any,
) -> Attributes:
    if normalized_shape is UNKNOWN:  # of any rank
        return {"normalized_shape": SOMETHING, "weight": SOMETHING, "bias": SOMETHING}
    dims = tuple(listed(normalized_shape))
    weight = held(elementwise_affine, *dims)
    bias = held(bias, *dims) if isinstance(weight, Spec) else weight
    return {"normalized_shape": dims, "weight": weight, "bias": bias}


def _per_channel(input: Spec, *vectors: Any, axis: int = 1) -> Spec:
    need_rank(input, axis + 1)
    dims = list(input.dims)
    for vector in vectors:
        if isinstance(vector, Spec) and 0 not in dims:
            count = product(vector.dims)
            hint = "channels come second, before the other axes" * (dims[-1] == count)
            dims[axis] = unify(dims[axis], count, "the input's and the layer's channels", hint)
    return Spec(dims, Kind.FLOAT)


@torch.function(functional("batch_norm instance_norm"))
def batch_norm(
    input: Spec,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    *_: Any,
    **__: Any,
) -> Spec:
    return _per_channel(input, running_mean, running_var, weight, bias)


def _statistics(count: Extent, affine: Any, tracked: Any) -> Attributes:
    running = held(tracked, count)
    weight = held(affine, count)
    return {"weight": weight, "bias": SOMETHING, "running_mean": running, "running_var": running}


def _enter_batch_norm(name: str, *ranks: int) -> None:
    def forward(input: Spec, *, weight: Any, running_mean: Any) -> Spec:
        if ranks:
            ranked(input, *ranks)
        return _per_channel(input, weight, running_mean)

    @torch.layer(name, forward)
    def layer(
        num_features: Extent,
        eps: Any = 1e-5,
        momentum: Any = 0.1,
        affine: Any = True,
        track_running_stats: Any = True,
        *_: Any,
        **__: Any,
    ) -> Attributes:
        return _statistics(num_features, affine, track_running_stats)


def _enter_instance_norm(count: int) -> None:
    def forward(input: Spec, *, weight: Any) -> Spec:
        ranked(input, count + 1, count + 2)
        return _per_channel(input, weight, axis=input.rank - count - 1)

    @torch.layer(f"nn.InstanceNorm{count}d", forward)
    def layer(
        num_features: Extent,
        eps: Any = 1e-5,
        momentum: Any = 0.1,
        affine: Any = False,
        track_running_stats: Any = False,
        **_: Any,
    ) -> Attributes:
        return _statistics(num_features, affine, track_running_stats)


_enter_batch_norm("nn.BatchNorm1d", 2, 3)
_enter_batch_norm("nn.BatchNorm2d", 4)
_enter_batch_norm("nn.BatchNorm3d", 5)
_enter_batch_norm("nn.SyncBatchNorm")
for _count in (1, 2, 3):
    _enter_instance_norm(_count)


def per_group(channels: Extent, groups: Extent) -> Extent:
    try:
        return exact_div(channels, groups)
    except ShapeError:
        raise ShapeError(f"{show(channels)} channels do not make {show(groups)} groups") from None


@torch.function(functional("group_norm"))
def group_norm(
    input: Spec, num_groups: Extent, weight: Any = None, bias: Any = None, eps: Any = None
) -> Spec:
    result = _per_channel(input, weight, bias)
    per_group(result.dims[1], num_groups)
    return result


def _group_norm(input: Spec, *, num_groups: Extent, weight: Any) -> Spec:
    return group_norm(input, num_groups, weight)


@torch.layer("nn.GroupNorm", _group_norm)
def group_norm_layer(
    num_groups: Extent, num_channels: Extent, eps: Any = 1e-5, affine: Any = True, **_: Any
) -> Attributes:
    per_group(num_channels, num_groups)
    return {"weight": held(affine, num_channels)}
