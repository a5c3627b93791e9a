"""GPT-2, from "Language Models are Unsupervised Multitask Learners" (Radford et al., 2019)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from os import PathLike
from typing import Generic, TypeVar

from dimtensor import BoolTensor, Dyn, IntTensor, Tensor, nn
from dimtensor.models.config import GPT2Config
from dimtensor.models.decoder import Decoder
from dimtensor.models.feed_forward import FeedForward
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


class Block(nn.Module, Generic[D, H]):
    """Attention, then a feed-forward network. Each reads a normalised `x` and adds to it."""

    def __init__(self, config: GPT2Config[V, D, H]) -> None:
        width, heads = config.hidden_size, config.num_attention_heads
        inner = config.intermediate_size or 4 * width
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.attention = nn.MultiheadAttention(width, heads, config.attention_dropout)
        self.mlp_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.mlp = FeedForward(width, inner, config.gelu_approximation)
        self.dropout = nn.Dropout(config.hidden_dropout)
        self.causal = config.is_causal

    def __call__(
        self, x: Tensor[B, S, D], key_mask: BoolTensor[B, K] | None, cache: nn.KVCache | None
    ) -> Tensor[B, S, D]:
        y = self.attention_norm(x)
        x = x + self.dropout(self.attention(y, key_mask=key_mask, causal=self.causal, cache=cache))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class GPT2(Decoder[V, D, GPT2Config[V, D, H]], Pretrained, Generic[V, D, H]):
    """Maps token ids `[B, S]` to logits `[B, S, V]`. See `Decoder` for what it can do.

    >>> from dimtensor.models import GPT2, GPT2Config
    >>> config = GPT2Config(
    ...     vocab_size=65, hidden_size=32, num_attention_heads=4,
    ...     num_hidden_layers=2, max_position_embeddings=16,
    ... )
    >>> GPT2(config)(dt.zeros((Batch(2), Seq(5)), dtype=dt.int64)).dims
    (Batch(2), Seq(5), Const(65))
    """

    _task = formats.LOGITS

    def __init__(self, config: GPT2Config[V, D, H]) -> None:
        self.config = config
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.dropout = nn.Dropout(config.embedding_dropout)
        self.blocks = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.head.weight = self.tokens.weight
        initialize(self, config.initializer_range)
        shrunk = config.initializer_range / math.sqrt(2 * config.num_hidden_layers)
        for block in self.blocks:  # what adds to the residual stream starts smaller
            initialize(block.attention.out_proj, shrunk)
            initialize(block.mlp.down_proj, shrunk)

    def transform(
        self,
        ids: IntTensor[B, S],
        positions: IntTensor[B, S],
        key_mask: BoolTensor[B, K] | None,
        caches: Sequence[nn.KVCache | None],
    ) -> Tensor[B, S, D]:
        x = self.dropout(self.tokens(ids) + self.positions(positions))
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, key_mask, cache)
        return self.norm(x)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | PathLike[str],
        *,
        dtype: pretrained.Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> GPT2[Dyn, Dyn, Dyn]:
        """Load a model from the Hugging Face Hub or a folder, in eval mode.

        16-bit matrices keep that size and compute in float32; `dtype=dt.float32` widens them.
        `bits` gives what `nn.quantize` would, without ever holding the model at full size.
        A checkpoint with a PEFT adapter or code of its own is refused; `plain` leaves those out.
        """
        source = Source(name_or_folder, revision).expect("GPT2")
        return pretrained.load(cls, source, dtype, bits, plain)

    def _rebuilt(self) -> nn.Module:
        return GPT2(self.config)
