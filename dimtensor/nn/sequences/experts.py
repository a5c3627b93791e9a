"""A mixture of experts: each token goes through a few of many feed-forward blocks."""

from __future__ import annotations

import itertools
import math
from typing import Any, Generic, TypeVarTuple

import numpy as np
from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.tracing import Tracer
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import BoolTensor, IntTensor, Tensor
from dimtensor.dims import Dyn, Size
from dimtensor.infer.placeholders import Placeholder
from dimtensor.nn import checks
from dimtensor.nn.dense import Linear, SwiGLU
from dimtensor.nn.module import Module
from dimtensor.ops.reductions.softmax import softmax

__all__ = ["MixtureOfExperts"]

B = TypeVarTuple("B")
D = TypeVar("D", default=Dyn)
F = TypeVar("F", default=Dyn)
E = TypeVar("E", default=Dyn)


class MixtureOfExperts(Module, Generic[D, F, E]):
    """`E` SwiGLU `experts`, of which `gate` picks `top_k` for each token, as in Mixtral and Qwen3.

    Their results are weighted by the gate's softmax: over the chosen experts if `normalize`, and
    else over all. No token is dropped, and an expert computes only for its own.

    >>> layer = dt.nn.MixtureOfExperts(16, 32, num_experts=8, top_k=2)
    >>> y, logits = layer.route(dt.zeros((Batch(2), Seq(5), 16)))
    >>> y.dims, layer.balancing_loss(logits).item()
    ((Batch(2), Seq(5), Const(16)), 2.0)
    """

    gate: Linear[D, E]
    experts: list[SwiGLU[D, F]]

    _delicate = ("gate",)

    def __init__(
        self,
        features: Size[D],
        hidden_features: Size[F],
        num_experts: Size[E],
        top_k: int,
        *,
        normalize: bool = True,
    ) -> None:
        checks.sizes(self, num_experts=num_experts, top_k=top_k)
        if not 1 <= top_k <= num_experts:
            raise ValueError(f"MixtureOfExperts: cannot pick {top_k} of {num_experts} experts")
        self.top_k, self.normalize = int(top_k), normalize
        self.gate = Linear(features, num_experts, bias=False)
        self.experts = [SwiGLU(features, hidden_features) for _ in range(num_experts)]

    def __call__(self, x: Tensor[*B, D]) -> Tensor[*B, D]:
        return self.route(x)[0]

    def route(self, x: Tensor[*B, D]) -> tuple[Tensor[*B, D], Tensor[*B, E]]:
        """The result, and the gate's logits, which `balancing_loss` takes."""
        checks.expect(self, x, any_batch=True, features=self.gate.in_features)
        if isinstance(ACTIVE.get(), Tracer):
            raise Unprovable("routes tokens to experts by their values")
        logits = self.gate(x)
        weights, chosen = dt.top_k(_probabilities(logits), self.top_k)
        if self.normalize:
            weights = weights / weights.sum(axis=-1, keepdims=True)
        mixed = (self._results(x, chosen) * weights[..., None]).sum(axis=-2)
        return mixed.astype(x.dtype, copy=False), logits

    def _results(self, x: Tensor, chosen: IntTensor) -> Tensor:
        """What the `chosen` experts `[*B, k]` make of `x`: `[*B, k, D]`."""
        if isinstance(x, Placeholder):  # any experts have the same shapes and cost
            return dt.stack([expert(x) for expert in self.experts[: self.top_k]], axis=-2)
        xp: Any = chosen._spec.xp
        if not chosen.size or not (xp is np or xp.has_values(chosen._data.raw)):
            every = dt.stack([expert(x) for expert in self.experts], axis=-2)
            return dt.take_along_axis(every, chosen[..., None], axis=-2)
        picks = np.asarray(chosen).reshape(-1)
        order = np.argsort(picks, kind="stable")
        present, counts = np.unique(picks, return_counts=True)
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        grouped = rows.take(dt.asarray(order // self.top_k, device=x.device), axis=0)
        shares = dt.split(grouped, list(itertools.accumulate(counts[:-1].tolist())))
        made = [self.experts[i](share) for i, share in zip(present.tolist(), shares, strict=True)]
        back = dt.concat(made).take(dt.asarray(np.argsort(order), device=x.device), axis=0)
        return back.reshape(*chosen.shape, x.shape[-1]).realize((*chosen.dims, x.dims[-1]))

    def balancing_loss(
        self, *logits: Tensor[*B, E], mask: BoolTensor[*B] | None = None
    ) -> Tensor[()]:
        """Switch Transformer's loss for uneven use of the experts. It is `top_k` if that is even.

        It is `E` times the sum, over the experts, of the share of the tokens that chose one times
        its mean probability. `mask` is True for the tokens that count. The logits of several
        layers are pooled, as transformers does; to balance each layer, add up their losses.
        """
        if not logits:
            raise TypeError("MixtureOfExperts: balancing_loss takes the logits that route gives")
        for x in logits:
            checks.expect(self, x, any_batch=True, experts=self.gate.out_features)
        probabilities = _probabilities(dt.stack(logits))
        axes, count = tuple(range(probabilities.ndim - 1)), len(self.experts)
        chosen = dt.top_k(probabilities, self.top_k)[1]
        used = (chosen[..., None] == dt.arange(count, device=chosen.device)).any(axis=-2)
        real = dt.ones_like(used[..., :1])
        if mask is not None:
            if not isinstance(mask, BoolTensor):
                raise TypeError("MixtureOfExperts: mask must be a BoolTensor; pass mask != 0")
            real = real & mask.realize(logits[0].dims[:-1])[..., None]
        tokens = dt.maximum(real.sum(), 1).astype(probabilities.dtype)
        shares = (used & real).sum(axis=axes).astype(probabilities.dtype) / tokens
        means = dt.where(real, probabilities, 0.0).sum(axis=axes) / tokens
        loss: Tensor[()] = count * (shares * means).sum()
        return loss


def _probabilities(logits: Tensor) -> Tensor:
    """In at least 32 bits, as fewer would make ties."""
    return softmax(logits.astype(dt.float32) if logits.itemsize == 2 else logits, axis=-1)
