"""Layers that normalise each vector of features."""

from __future__ import annotations

from typing import Generic, TypeVarTuple

from typing_extensions import TypeVar

from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dyn, Size
from dimtensor.nn import checks, defaults
from dimtensor.nn.module import Module
from dimtensor.ops.neural.normalization import layer_norm, rms_norm

__all__ = ["LayerNorm", "RMSNorm"]

B = TypeVarTuple("B")
D = TypeVar("D", default=Dyn)


class LayerNorm(Module, Generic[D]):
    """Brings the last axis to mean 0 and variance 1, then scales and shifts it.

    `scale` and `shift` are the initial weight and bias: one value, or one for each feature.

    >>> dt.nn.LayerNorm(3, scale=0.5).weight.tolist()
    [0.5, 0.5, 0.5]
    """

    weight: Tensor[D]
    bias: Tensor[D]

    def __init__(
        self,
        normalized_shape: Size[D],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        scale: float | Tensor[()] | Tensor[D] = 1.0,
        shift: float | Tensor[()] | Tensor[D] = 0.0,
    ) -> None:
        checks.sizes(self, normalized_shape=normalized_shape)
        self.normalized_shape = normalized_shape
        self.eps = eps
        self.weight = self.bias = defaults.ABSENT
        if elementwise_affine:
            self.weight = defaults.per_feature(self, normalized_shape, scale=scale)
        if elementwise_affine and bias:
            self.bias = defaults.per_feature(self, normalized_shape, shift=shift)

    def __call__(self, x: Tensor[*B, D]) -> Tensor[*B, D]:
        if self.weight is None:
            checks.expect(self, x, any_batch=True, features=self.normalized_shape)
        return layer_norm(x, self.weight, self.bias, self.eps)


class RMSNorm(Module, Generic[D]):
    """Brings the last axis to a root mean square of 1, then scales it.

    `scale` is the initial weight: one value, or one for each feature.
    """

    weight: Tensor[D]

    def __init__(
        self,
        normalized_shape: Size[D],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        scale: float | Tensor[()] | Tensor[D] = 1.0,
    ) -> None:
        checks.sizes(self, normalized_shape=normalized_shape)
        self.normalized_shape = normalized_shape
        self.eps = eps
        self.weight = defaults.ABSENT
        if elementwise_affine:
            self.weight = defaults.per_feature(self, normalized_shape, scale=scale)

    def __call__(self, x: Tensor[*B, D]) -> Tensor[*B, D]:
        if self.weight is None:
            checks.expect(self, x, any_batch=True, features=self.normalized_shape)
        return rms_norm(x, self.weight, self.eps)
