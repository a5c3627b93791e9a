"""Llama, from "Open and Efficient Foundation Language Models" (Touvron et al., 2023).

Mistral, Qwen2 and Qwen3 are the same model, but for the few things that `LlamaConfig` lists.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from os import PathLike
from typing import Generic, TypeVar

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor, nn
from dimtensor.models.config import LlamaConfig
from dimtensor.models.decoder import Decoder
from dimtensor.models.from_scratch import initialize
from dimtensor.models.loading import formats, pretrained
from dimtensor.models.loading.saving import Pretrained
from dimtensor.models.loading.source import Source

B = TypeVar("B")  # batch
S = TypeVar("S")  # new tokens
K = TypeVar("K")  # cached and new tokens
V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
H = TypeVar("H")  # heads


def rotary_positions(config: LlamaConfig[V, D, H]) -> nn.RotaryEmbedding[Dyn]:
    """Pair `i` of a head's features turns by `theta ** (-2i / head_dim)` at each position."""
    head_dim = config.head_dim or config.hidden_size // config.num_attention_heads
    frequencies = [config.rope_theta ** (-i / head_dim) for i in range(0, head_dim, 2)]
    if config.rope_scaling:
        frequencies = [config.rope_scaling.scale(frequency) for frequency in frequencies]
    return nn.RotaryEmbedding(head_dim, frequencies=dt.asarray(frequencies, dtype=dt.float64))


def _near(
    positions: IntTensor[B, S], key_mask: BoolTensor[B, K], window: int
) -> BoolTensor[Dyn, Dyn, Dyn, Dyn] | None:
    """The keys within the window of each new token, if padding lies between any two tokens."""
    counts = dt.cumulative_sum(key_mask.astype(dt.int64), axis=1)
    if not dt.any(key_mask[:, 1:] & ~key_mask[:, :-1] & (counts[:, 1:] > 1)):
        return None
    return (counts - 1)[:, None, None, :] > (positions - window)[:, None, :, None]


class Block(nn.Module, Generic[D, H]):
    """Grouped-query attention, then SwiGLU. Each reads a normalised `x` and adds to it."""

    def __init__(
        self, config: LlamaConfig[V, D, H], rotary: nn.RotaryEmbedding[Dyn], window: int | None
    ) -> None:
        normed = config.model_type == "qwen3"
        self.attention_norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.attention = nn.MultiheadAttention(
            config.hidden_size,
            config.num_attention_heads,
            config.attention_dropout,
            bias=config.attention_bias or config.model_type == "qwen2",
            out_bias=config.attention_bias,
            num_kv_heads=config.num_key_value_heads,
            head_dim=rotary.head_dim,
            rotary=rotary,
            window=window,
            q_norm=nn.RMSNorm(rotary.head_dim, config.rms_norm_eps) if normed else None,
            k_norm=nn.RMSNorm(rotary.head_dim, config.rms_norm_eps) if normed else None,
        )
        self.mlp_norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = nn.SwiGLU(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.causal = config.is_causal

    def __call__(
        self,
        x: Tensor[B, S, D],
        positions: IntTensor[B, S],
        key_mask: BoolTensor[B, K] | None,
        cache: nn.KVCache | None,
        near: BoolTensor[Dyn, Dyn, Dyn, Dyn] | None = None,
    ) -> Tensor[B, S, D]:
        """`near` takes the place of the window, if this block has one."""
        y, attention = self.attention_norm(x), self.attention
        if near is None or attention.window is None:
            near = None
        else:
            attention = copy.copy(attention)
            attention.window = None
        x = x + attention(
            y, mask=near, key_mask=key_mask, causal=self.causal, cache=cache, positions=positions
        )
        return x + self.mlp(self.mlp_norm(x))


class Llama(Decoder[V, D, LlamaConfig[V, D, H]], Pretrained, Generic[V, D, H]):
    """Maps token ids `[B, S]` to logits `[B, S, V]`. See `Decoder` for what it can do.

    >>> from dimtensor.models import Llama, LlamaConfig
    >>> config = LlamaConfig(
    ...     vocab_size=65, hidden_size=32, num_attention_heads=4, num_key_value_heads=2,
    ...     intermediate_size=64, num_hidden_layers=2, max_position_embeddings=16,
    ... )
    >>> Llama(config).generate(dt.asarray([[1, 2, 3]]), max_new_tokens=4).shape
    (1, 7)
    """

    _task = formats.LOGITS

    def __init__(self, config: LlamaConfig[V, D, H]) -> None:
        self.config = config
        rotary = rotary_positions(config)
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.blocks = [
            Block(config, rotary, config.window(i)) for i in range(config.num_hidden_layers)
        ]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.head.weight = self.tokens.weight
        initialize(self, config.initializer_range)

    def transform(
        self,
        ids: IntTensor[B, S],
        positions: IntTensor[B, S],
        key_mask: BoolTensor[B, K] | None,
        caches: Sequence[nn.KVCache | None],
    ) -> Tensor[B, S, D]:
        # Attention's window counts padding, of which none may therefore lie between two tokens.
        window, near = self.config.sliding_window, None
        if key_mask is not None and window is not None and key_mask.shape[1] > window:
            if caches[0] is None:
                return self._closed_up(ids, positions, key_mask.realize(ids.dims))
            near = _near(positions, key_mask, window)
        x = self.tokens(ids)
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, positions, key_mask, cache, near)
        return self.norm(x)

    def _closed_up(
        self, ids: IntTensor[B, S], positions: IntTensor[B, S], key_mask: BoolTensor[B, S]
    ) -> Tensor[B, S, D]:
        """Run the layers with all padding at the end, which unlike `_near` reads no values."""
        order = dt.argsort((~key_mask).astype(dt.int32), axis=1, stable=True)
        x = self.tokens(dt.take_along_axis(ids, order, axis=1))
        positions = dt.take_along_axis(positions, order, axis=1)
        key_mask = dt.take_along_axis(key_mask, order, axis=1)
        for block in self.blocks:
            x = block(x, positions, key_mask, None)
        return dt.take_along_axis(self.norm(x), dt.argsort(order, axis=1)[:, :, None], axis=1)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | PathLike[str],
        *,
        dtype: pretrained.Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> Llama[Dyn, Dyn, Dyn]:
        """As `GPT2.from_pretrained`."""
        source = Source(name_or_folder, revision).expect("Llama")
        return pretrained.load(cls, source, dtype, bits, plain)

    def _rebuilt(self) -> nn.Module:
        return Llama(self.config)
