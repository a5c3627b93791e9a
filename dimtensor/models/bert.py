"""BERT, from "Pre-training of Deep Bidirectional Transformers" (Devlin et al., 2018).

RoBERTa, XLM-RoBERTa and DistilBERT are the same model, but for what `BertConfig` lists.
"""

from __future__ import annotations

from os import PathLike
from typing import Generic, TypeVar

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor, nn
from dimtensor.models.config import BertConfig
from dimtensor.models.feed_forward import FeedForward
from dimtensor.models.from_scratch import initialize
from dimtensor.models.inputs import (
    check_context,
    check_inputs,
    first_unmasked,
    made_up_text,
    positions_of,
)
from dimtensor.models.loading import formats, pretrained
from dimtensor.models.loading.saving import Pretrained
from dimtensor.models.loading.source import Source

B = TypeVar("B")  # batch
S = TypeVar("S")  # tokens
V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
H = TypeVar("H")  # heads


class Block(nn.Module, Generic[D, H]):
    """Attention, then a feed-forward network. Each adds to `x`, which is then normalised."""

    drops_attention = True

    def __init__(self, config: BertConfig[V, D, H]) -> None:
        width, heads = config.hidden_size, config.num_attention_heads
        self.attention = nn.MultiheadAttention(width, heads, config.attention_dropout)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.mlp = FeedForward(width, config.intermediate_size, config.gelu_approximation)
        self.mlp_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout)
        self.drops_attention = config.model_type != "distilbert"
        self.causal = config.is_causal

    def __call__(self, x: Tensor[B, S, D], key_mask: BoolTensor[B, S] | None) -> Tensor[B, S, D]:
        y = self.attention(x, key_mask=key_mask, causal=self.causal)
        x = self.attention_norm(x + (self.dropout(y) if self.drops_attention else y))
        return self.mlp_norm(x + self.dropout(self.mlp(x)))


class Bert(Pretrained, Generic[V, D, H]):
    """Maps token ids `[B, S]` to hidden states `[B, S, D]`.

    >>> from dimtensor.models import Bert, BertConfig
    >>> config = BertConfig(
    ...     vocab_size=65, hidden_size=32, num_attention_heads=4, intermediate_size=64,
    ...     num_hidden_layers=2, max_position_embeddings=16,
    ... )
    >>> Bert(config)(dt.zeros((Batch(2), Seq(5)), dtype=dt.int64)).dims
    (Batch(2), Seq(5), Const(32))
    """

    _task = formats.STATES

    def __init__(self, config: BertConfig[V, D, H]) -> None:
        self.config = config
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        if config.model_type != "distilbert":
            self.token_types = nn.Embedding(config.type_vocab_size, config.hidden_size)
        padding = config.pad_token_id if config.is_roberta else None
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size, padding)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout)
        self.blocks = [Block(config) for _ in range(config.num_hidden_layers)]
        initialize(self, config.initializer_range)

    def __call__(
        self,
        ids: IntTensor[B, S],
        *,
        key_mask: BoolTensor[B, S] | None = None,
        token_type_ids: IntTensor[B, S] | None = None,
    ) -> Tensor[B, S, D]:
        """`key_mask` is False on padding. `token_type_ids` is 1 on the second text of a pair."""
        check_inputs(self, ids, key_mask, token_type_ids)
        check_context(self, ids.shape[1], self.config.max_tokens)
        x = self.tokens(ids)
        if self.config.model_type != "distilbert":
            types = dt.zeros_like(ids) if token_type_ids is None else token_type_ids
            x = x + self.token_types(types)
        x = self.dropout(self.norm(x + self.positions(self._positions(ids, key_mask))))
        for block in self.blocks:
            x = block(x, key_mask)
        return x

    def _exercise(self, ids: IntTensor[B, S] | None = None, /) -> None:
        """Run what `nn.quantize` watches."""
        self(made_up_text(self.config.vocab_size, self.config.max_tokens) if ids is None else ids)

    def _positions(
        self, ids: IntTensor[B, S], key_mask: BoolTensor[B, S] | None
    ) -> IntTensor[B, S]:
        """A row's text starts after any padding. RoBERTa counts all tokens but its pad token."""
        places = positions_of(ids)
        if key_mask is not None:
            places = places - first_unmasked(key_mask)[:, None]
        if not self.config.is_roberta:
            return places if key_mask is None else dt.maximum(places, 0)
        pad = int(self.config.pad_token_id or 0)
        counted = ((ids != pad) & (places >= 0)).astype(dt.int64)
        return pad + dt.cumulative_sum(counted, axis=1) * counted

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | PathLike[str],
        *,
        dtype: pretrained.Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> Bert[Dyn, Dyn, Dyn]:
        """As `GPT2.from_pretrained`. A checkpoint's pooler and task head are left out."""
        source = Source(name_or_folder, revision).expect("Bert")
        return pretrained.load(cls, source, dtype, bits, plain)

    def _rebuilt(self) -> nn.Module:
        return Bert(self.config)
