"""The encoder and the decoder of the original transformer, laid out as in PyTorch.

Their type parameters are the width `D`, the heads `H` and the feed-forward width `F`. Inputs are
batch first, and in masks True means attend.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from dimtensor.core.tensor import BoolTensor, Tensor
from dimtensor.dims import Add, Const, Div, Dyn, Size
from dimtensor.nn import checks, defaults
from dimtensor.nn.dense import Linear
from dimtensor.nn.dropping import Dropout
from dimtensor.nn.module import Module
from dimtensor.nn.norms import LayerNorm, RMSNorm
from dimtensor.nn.sequences.attention import Mask, MultiheadAttention, Past
from dimtensor.nn.sequences.cache import KVCache
from dimtensor.nn.state import UNINITIALIZED, parameter
from dimtensor.ops.neural.activation import gelu, relu

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

D = TypeVar("D", default=Dyn)
H = TypeVar("H", default=Dyn)
F = TypeVar("F", default=Const[2048])
B = TypeVar("B")
S = TypeVar("S")
T = TypeVar("T")
Layer = TypeVar("Layer", bound=Module)

Activation: TypeAlias = Literal["relu", "gelu"] | Callable[[Tensor], Tensor]


def _activation(activation: Activation) -> Callable[[Tensor], Tensor]:
    if callable(activation):
        return activation
    if activation not in ("relu", "gelu"):
        raise ValueError(f"activation must be 'relu', 'gelu' or a function, got {activation!r}")
    return relu if activation == "relu" else gelu


class _Layer(Module, Generic[D, H, F]):
    """What an encoder layer and a decoder layer have in common."""

    def __init__(
        self,
        d_model: Size[D],
        nhead: Size[H],
        dim_feedforward: Size[F] = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        *,
        batch_first: Literal[True] = True,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        checks.batch_first(batch_first)
        self.norm_first = norm_first
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.activation = _activation(activation)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)

    def _residual(
        self,
        x: Tensor[B, S, D],
        norm: LayerNorm[D],
        block: Callable[[Tensor[B, S, D]], Tensor[B, S, D]],
    ) -> Tensor[B, S, D]:
        if self.norm_first:
            return x + self.dropout(block(norm(x)))
        return norm(x + self.dropout(block(x)))

    def _feed_forward(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer[D, H, F]):
    """Self-attention, then a feed-forward block, each with a residual connection and a norm.

    With `norm_first` and `causal=True` it is a block of GPT.

    >>> dt.nn.TransformerEncoderLayer(16, 4, 32)(dt.zeros((Batch(2), Seq(5), 16))).dims
    (Batch(2), Seq(5), Const(16))
    """

    def __call__(
        self,
        x: Tensor[B, S, D],
        *,
        cache: KVCache[B, H, Div[D, H], Div[D, H], Past] | None = None,
        mask: Mask[S, Add[Past, S]] | None = None,
        key_mask: BoolTensor[B, Add[Past, S]] | None = None,
        causal: bool = False,
    ) -> Tensor[B, S, D]:
        def attend(y: Tensor[B, S, D]) -> Tensor[B, S, D]:
            return self.self_attn(y, mask=mask, key_mask=key_mask, causal=causal, cache=cache)

        with KVCache.transaction(cache):
            x = self._residual(x, self.norm1, attend)
            return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer[D, H, F]):
    """Self-attention, attention to the encoder's `memory`, then a feed-forward block."""

    def __init__(
        self,
        d_model: Size[D],
        nhead: Size[H],
        dim_feedforward: Size[F] = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        *,
        batch_first: Literal[True] = True,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            layer_norm_eps,
            batch_first=batch_first,
            norm_first=norm_first,
            bias=bias,
        )
        self.multihead_attn = MultiheadAttention(d_model, nhead, dropout, bias)
        self.norm3 = LayerNorm(d_model, layer_norm_eps, bias=bias)

    def __call__(
        self,
        x: Tensor[B, T, D],
        memory: Tensor[B, S, D],
        *,
        cache: KVCache[B, H, Div[D, H], Div[D, H], Past] | None = None,
        memory_cache: KVCache[B, H, Div[D, H]] | None = None,
        mask: Mask[T, Add[Past, T]] | None = None,
        key_mask: BoolTensor[B, Add[Past, T]] | None = None,
        memory_mask: Mask[T, S] | None = None,
        memory_key_mask: BoolTensor[B, S] | None = None,
        causal: bool = False,
    ) -> Tensor[B, T, D]:
        """`memory_cache` keeps the keys and values of `memory`, until it is given another."""

        def attend(y: Tensor[B, T, D]) -> Tensor[B, T, D]:
            return self.self_attn(y, mask=mask, key_mask=key_mask, causal=causal, cache=cache)

        def recall(y: Tensor[B, T, D]) -> Tensor[B, T, D]:
            return self.multihead_attn(
                y, memory, mask=memory_mask, key_mask=memory_key_mask, memory_cache=memory_cache
            )

        with KVCache.transaction(cache, memory_cache):
            x = self._residual(x, self.norm1, attend)
            x = self._residual(x, self.norm2, recall)
            return self._residual(x, self.norm3, self._feed_forward)


def _copy(layer: Layer) -> Layer:
    """A deep copy, which inside `uninitialized()` leaves the weights' memory alone."""
    blank = {id(x): parameter(x) for x in layer.parameters()} if UNINITIALIZED.get() else {}
    return copy.deepcopy(layer, blank)


def _one_each(caches: Sequence[KVCache] | None, count: int) -> Sequence[KVCache | None]:
    if caches is None:
        return [None] * count
    if not isinstance(caches, Sequence) or not len(caches) == len(set(caches)) == count:
        raise ValueError(
            f"each layer needs a cache of its own: [KVCache() for _ in range({count})]"
        )
    return caches


class TransformerEncoder(Module, Generic[D, H, F]):
    """`num_layers` copies of an encoder layer, then an optional norm."""

    def __init__(
        self,
        encoder_layer: TransformerEncoderLayer[D, H, F],
        num_layers: int,
        norm: LayerNorm[D] | RMSNorm[D] | None = None,
    ) -> None:
        self.layers = [_copy(encoder_layer) for _ in range(num_layers)]
        self.norm = norm

    def __call__(
        self,
        x: Tensor[B, S, D],
        *,
        caches: Sequence[KVCache[B, H, Div[D, H], Div[D, H], Past]] | None = None,
        mask: Mask[S, Add[Past, S]] | None = None,
        key_mask: BoolTensor[B, Add[Past, S]] | None = None,
        causal: bool = False,
    ) -> Tensor[B, S, D]:
        each = _one_each(caches, len(self.layers))
        with KVCache.transaction(*each):
            for layer, cache in zip(self.layers, each, strict=True):
                x = layer(x, mask=mask, key_mask=key_mask, causal=causal, cache=cache)
            return x if self.norm is None else self.norm(x)


class TransformerDecoder(Module, Generic[D, H, F]):
    """`num_layers` copies of a decoder layer, then an optional norm."""

    def __init__(
        self,
        decoder_layer: TransformerDecoderLayer[D, H, F],
        num_layers: int,
        norm: LayerNorm[D] | RMSNorm[D] | None = None,
    ) -> None:
        self.layers = [_copy(decoder_layer) for _ in range(num_layers)]
        self.norm = norm

    def __call__(
        self,
        x: Tensor[B, T, D],
        memory: Tensor[B, S, D],
        *,
        caches: Sequence[KVCache[B, H, Div[D, H], Div[D, H], Past]] | None = None,
        memory_caches: Sequence[KVCache] | None = None,
        mask: Mask[T, Add[Past, T]] | None = None,
        key_mask: BoolTensor[B, Add[Past, T]] | None = None,
        memory_mask: Mask[T, S] | None = None,
        memory_key_mask: BoolTensor[B, S] | None = None,
        causal: bool = False,
    ) -> Tensor[B, T, D]:
        own, recalled = (_one_each(given, len(self.layers)) for given in (caches, memory_caches))
        with KVCache.transaction(*own, *recalled):
            for layer, cache, memory_cache in zip(self.layers, own, recalled, strict=True):
                x = layer(
                    x,
                    memory,
                    mask=mask,
                    key_mask=key_mask,
                    memory_mask=memory_mask,
                    memory_key_mask=memory_key_mask,
                    causal=causal,
                    cache=cache,
                    memory_cache=memory_cache,
                )
            return x if self.norm is None else self.norm(x)


class Transformer(Module, Generic[D, H, F]):
    """An encoder and a decoder, from source `[B, S, D]` and target `[B, T, D]` to `[B, T, D]`.

    >>> model = dt.nn.Transformer(16, 4, 1, 1, 32)
    >>> model(dt.zeros((Batch(2), 7, 16)), dt.zeros((Batch(2), 5, 16)), causal=True).dims
    (Batch(2), Const(5), Const(16))
    """

    def __init__(
        self,
        d_model: Size[D] = 512,
        nhead: Size[H] = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: Size[F] = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: Literal[True] = True,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        checks.batch_first(batch_first)
        settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)
        self.encoder = TransformerEncoder(
            TransformerEncoderLayer(*settings, norm_first=norm_first, bias=bias),
            num_encoder_layers,
            LayerNorm(d_model, layer_norm_eps, bias=bias),
        )
        self.decoder = TransformerDecoder(
            TransformerDecoderLayer(*settings, norm_first=norm_first, bias=bias),
            num_decoder_layers,
            LayerNorm(d_model, layer_norm_eps, bias=bias),
        )
        for weight in self.parameters():
            if weight.ndim > 1 and not UNINITIALIZED.get():
                weight[...] = defaults.xavier(weight.dims).detach()

    def __call__(
        self,
        src: Tensor[B, S, D],
        tgt: Tensor[B, T, D],
        *,
        src_mask: Mask[S, S] | None = None,
        tgt_mask: Mask[T, T] | None = None,
        memory_mask: Mask[T, S] | None = None,
        src_key_mask: BoolTensor[B, S] | None = None,
        tgt_key_mask: BoolTensor[B, T] | None = None,
        causal: bool = False,
    ) -> Tensor[B, T, D]:
        """`src_key_mask` hides the source's padding from both halves. `causal` is the target's."""
        return self.decoder(
            tgt,
            self.encoder(src, mask=src_mask, key_mask=src_key_mask),
            mask=tgt_mask,
            key_mask=tgt_key_mask,
            memory_mask=memory_mask,
            memory_key_mask=src_key_mask,
            causal=causal,
        )
