"""Layers with weights for each channel, which is axis 1 of `[B, C, ...]`."""

from __future__ import annotations

import math
from typing import Generic, TypeVarTuple, overload

from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.core.tensor import IntTensor, Tensor
from dimtensor.dims import Const, Div, Dyn, Size
from dimtensor.nn import checks, defaults
from dimtensor.nn.defaults import per_feature
from dimtensor.nn.module import Module
from dimtensor.nn.state import buffer
from dimtensor.ops.accumulation import is_half
from dimtensor.ops.neural.normalization import batch_norm, layer_norm
from dimtensor.ops.neural.rectifiers import prelu

__all__ = ["BatchNorm1d", "BatchNorm2d", "Bias2d", "GroupNorm", "PReLU"]

B = TypeVar("B")
C = TypeVar("C", default=Dyn)
G = TypeVar("G", default=Dyn)
H = TypeVar("H")
W = TypeVar("W")
Slopes = TypeVar("Slopes", default=Const[1])
Rest = TypeVarTuple("Rest")


class _BatchNorm(Module, Generic[C]):
    weight: Tensor[C]
    bias: Tensor[C]
    running_mean: Tensor[C]
    running_var: Tensor[C]
    num_batches_tracked: IntTensor[()]
    _statistics = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: Size[C],
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        scale: float | Tensor[()] | Tensor[C] = 1.0,
        shift: float | Tensor[()] | Tensor[C] = 0.0,
    ) -> None:
        checks.sizes(self, num_features=num_features)
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.track_running_stats = track_running_stats
        self.weight = per_feature(self, num_features, scale=scale) if affine else defaults.ABSENT
        self.bias = per_feature(self, num_features, shift=shift) if affine else defaults.ABSENT
        if track_running_stats:
            self.running_mean = buffer(dt.zeros(num_features))
            self.running_var = buffer(dt.ones(num_features))
            self.num_batches_tracked = buffer(dt.zeros((), dtype=dt.int64))

    def _normalize(self, x: Tensor[B, C, *Rest]) -> Tensor[B, C, *Rest]:
        if self.track_running_stats and not self.training:
            return batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        axes = (0, *range(2, x.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        if count < 2:
            raise dt.ShapeError(
                f"{type(self).__name__}: {x.shape}: the statistics of a batch need more than one "
                "value for each channel; use a larger batch, or call eval()"
            )
        wide = x.astype(dt.float32) if is_half(x) else x  # 16 bits would round the statistics
        # Far from 0 a mean is rounded by much of the spread, so the true one is taken of the rest.
        origin = wide.detach().mean(axis=axes, keepdims=True)
        rest = wide - origin
        mean, length = rest.mean(axis=axes), dt.linalg.vector_norm(rest, axis=axes)
        var = dt.clip(dt.square(length) / count - dt.square(mean), 0.0, None)
        y = batch_norm(rest, mean, var, self.weight, self.bias, eps=self.eps)
        if self.track_running_stats:
            centre = origin.reshape(mean.dims) + mean.detach()
            self._track(centre, var.detach() * (count / (count - 1)))
        return y if wide is x else y.astype(x.dtype)

    def _track(self, mean: Tensor[C], var: Tensor[C]) -> None:
        self.num_batches_tracked += 1
        count = self.num_batches_tracked
        share = 1 / count.astype(mean.dtype) if self.momentum is None else self.momentum
        for running, new in ((self.running_mean, mean), (self.running_var, var)):
            running[...] = running + share * (new - running)


class BatchNorm1d(_BatchNorm[C]):
    """Normalises each channel of `[B, C]` or `[B, C, L]` over the batch. See `BatchNorm2d`."""

    def __call__(self, x: Tensor[B, C, *Rest]) -> Tensor[B, C, *Rest]:
        length = {"length": None} if x.ndim > 2 else {}
        checks.expect(self, x, any_batch=False, batch=None, channels=self.num_features, **length)
        return self._normalize(x)


class BatchNorm2d(_BatchNorm[C]):
    """Normalises each channel of images `[B, C, H, W]` over the batch.

    In training mode it uses the batch's statistics, and moves its running ones towards them by
    `momentum`, or keeps their plain average if that is None. Otherwise it uses the running ones.
    `scale` and `shift` are the initial weight and bias: one value, or one for each channel.
    """

    def __call__(self, x: Tensor[B, C, H, W]) -> Tensor[B, C, H, W]:
        checks.expect(self, x, batch=None, channels=self.num_features, height=None, width=None)
        return self._normalize(x)


class GroupNorm(Module, Generic[G, C]):
    """Normalises each item of `[B, C, ...]` in groups of channels, then scales and shifts it."""

    weight: Tensor[C]
    bias: Tensor[C]
    group_size: Size[Div[C, G]]

    def __init__(
        self,
        num_groups: Size[G],
        num_channels: Size[C],
        eps: float = 1e-5,
        affine: bool = True,
        *,
        scale: float | Tensor[()] | Tensor[C] = 1.0,
        shift: float | Tensor[()] | Tensor[C] = 0.0,
    ) -> None:
        checks.divides(self, num_channels=num_channels, num_groups=num_groups)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.group_size = num_channels // num_groups
        self.eps = eps
        self.weight = per_feature(self, num_channels, scale=scale) if affine else defaults.ABSENT
        self.bias = per_feature(self, num_channels, shift=shift) if affine else defaults.ABSENT

    def __call__(self, x: Tensor[B, C, *Rest]) -> Tensor[B, C, *Rest]:
        rest = dict.fromkeys(f"axis {axis}" for axis in range(2, x.ndim))
        checks.expect(self, x, any_batch=False, batch=None, channels=self.num_channels, **rest)
        groups = (x.shape[0], self.num_groups, self.group_size * math.prod(x.shape[2:]))
        y: Tensor = layer_norm(x.reshape(groups), eps=self.eps).reshape(x.dims)
        if self.weight is None:
            return y
        # A batch norm by mean 0 and variance 1 only scales and shifts each channel.
        zeros = dt.zeros(self.num_channels, dtype=x.dtype, device=x.device)
        return batch_norm(y, zeros, zeros + 1, self.weight, self.bias, eps=0.0)


class PReLU(Module, Generic[Slopes]):
    """A leaky ReLU that learns its slope: one for all, or one for each channel of `[B, C, ...]`.

    >>> dt.nn.PReLU(3, init=0.5).weight.tolist()
    [0.5, 0.5, 0.5]
    """

    weight: Tensor[Slopes]

    def __init__(
        self, num_parameters: Size[Slopes] = 1, init: float | Tensor[()] | Tensor[Slopes] = 0.25
    ) -> None:
        checks.sizes(self, num_parameters=num_parameters)
        self.num_parameters = num_parameters
        self.weight = per_feature(self, num_parameters, init=init)

    @overload
    def __call__(self, x: Tensor[B, Slopes, *Rest]) -> Tensor[B, Slopes, *Rest]: ...
    @overload
    def __call__(self: PReLU[Const[1]], x: Tensor[*Rest]) -> Tensor[*Rest]: ...
    def __call__(self, x: Tensor) -> Tensor:
        return prelu(x, self.weight)


class Bias2d(Module, Generic[C]):
    """Adds a learned value, at first `shift`, to each channel of images `[B, C, H, W]`."""

    bias: Tensor[C]

    def __init__(self, channels: Size[C], shift: float | Tensor[()] | Tensor[C] = 0.0) -> None:
        checks.sizes(self, channels=channels)
        self.bias = per_feature(self, channels, shift=shift)

    def __call__(self, x: Tensor[B, C, H, W]) -> Tensor[B, C, H, W]:
        checks.expect(self, x, batch=None, channels=self.bias.dims[0], height=None, width=None)
        checks.same_dtype(self, x, self.bias)
        return x + self.bias.astype(x.dtype)[:, None, None]
