"""What every model that predicts the next token can do."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Unpack, overload

from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor, nn
from dimtensor.models.config import DecoderConfig
from dimtensor.models.decoder_cache import DecoderCache as DecoderCache
from dimtensor.models.generation.decoders import DecoderSource
from dimtensor.models.generation.loop import Generation
from dimtensor.models.generation.options import Options
from dimtensor.models.inputs import check_context, check_inputs, made_up_text, positions_of

B = TypeVar("B")  # batch
S = TypeVar("S")  # new tokens
K = TypeVar("K")  # cached and new tokens
V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
C = TypeVar("C", bound=DecoderConfig[Dyn, Dyn, Dyn], default=Dyn)


class Decoder(nn.Module, Generic[V, D, C], abc.ABC):
    """The base of `GPT2` and `Llama`, which give it a `config` (a `C`), `transform` and a `head`.

    A `key_mask` is False on padding, which may be on either side of a row: it is not attended to,
    and takes up no position.
    """

    config: C
    head: nn.Linear[D, V]

    @functools.cached_property
    def generation_defaults(self) -> dict[str, Any]:
        """Options of `generate` for calls that leave them out: a checkpoint's, at first."""
        return {}

    @abc.abstractmethod
    def transform(
        self,
        ids: IntTensor[B, S],
        positions: IntTensor[B, S],
        key_mask: BoolTensor[B, K] | None,
        caches: Sequence[nn.KVCache | None],
    ) -> Tensor[B, S, D]:
        """Run the layers, each with its cache, on inputs that have been checked."""

    def __call__(
        self,
        ids: IntTensor[B, S],
        *,
        key_mask: BoolTensor[B, S] | None = None,
        cache: DecoderCache | None = None,
    ) -> Tensor[B, S, V]:
        """The logits of the token that follows each position."""
        return self.head(self.hidden_states(ids, key_mask=key_mask, cache=cache))

    def next_logits(
        self,
        ids: IntTensor[B, S],
        *,
        key_mask: BoolTensor[B, S] | None = None,
        cache: DecoderCache | None = None,
    ) -> Tensor[B, V]:
        """The logits at each row's last token, padding aside, without computing the others."""
        x = self.hidden_states(ids, key_mask=key_mask, cache=cache)
        if key_mask is None:
            return self.head(x[:, -1])
        last = dt.max(dt.where(key_mask, positions_of(ids), 0), axis=1)
        return self.head(dt.take_along_axis(x, last[:, None, None], axis=1)[:, 0])

    def hidden_states(
        self,
        ids: IntTensor[B, S],
        *,
        key_mask: BoolTensor[B, S] | None = None,
        cache: DecoderCache | None = None,
    ) -> Tensor[B, S, D]:
        """What the head reads. With a `cache`, `ids` follow the tokens in it, and join them."""
        check_inputs(self, ids, key_mask)
        self._check_cache(cache)
        past = 0 if cache is None else cache.length
        check_context(self, past + ids.shape[1], self.config.max_position_embeddings)
        if cache is None:
            caches = [None] * self.config.num_hidden_layers
            return self.transform(ids, _positions(ids, key_mask, 0), key_mask, caches)
        with nn.KVCache.transaction(cache._tokens, *cache._layers):
            mask = cache._note(ids, key_mask)
            x = self.transform(ids, _positions(ids, mask, past), mask, cache._layers)
        return x

    def _exercise(self, ids: IntTensor[B, S] | None = None, /) -> None:
        """Run what `nn.quantize` watches."""
        context = self.config.max_position_embeddings
        self.hidden_states(made_up_text(self.config.vocab_size, context) if ids is None else ids)

    def _check_cache(self, cache: DecoderCache | None) -> None:
        if not isinstance(cache, DecoderCache | None):
            raise TypeError(f"cache must come from new_cache, not be a {type(cache).__name__}")
        if cache is not None and len(cache._layers) != self.config.num_hidden_layers:
            raise ValueError("the cache was made by another model; use this one's new_cache")

    def new_cache(self, capacity: int = 0) -> DecoderCache:
        """An empty cache, which starts with room for `capacity` tokens and grows as needed."""
        return DecoderCache(self.config.num_hidden_layers, capacity)

    @overload
    def generate(
        self,
        ids: IntTensor[B, S],
        *,
        max_new_tokens: int,
        key_mask: BoolTensor[B, S] | None = None,
        cache: DecoderCache | None = None,
        **options: Unpack[Options],
    ) -> IntTensor[B, Dyn]: ...

    @overload
    def generate(
        self,
        ids: list[list[int]],
        *,
        max_new_tokens: int,
        cache: DecoderCache | None = None,
        **options: Unpack[Options],
    ) -> list[list[int]]: ...

    def generate(
        self,
        ids: IntTensor[B, S] | list[list[int]],
        *,
        max_new_tokens: int,
        key_mask: BoolTensor[B, S] | None = None,
        cache: DecoderCache | None = None,
        **options: Unpack[Options],
    ) -> IntTensor[B, Dyn] | list[list[int]]:
        """Continue each prompt, and return prompts and continuations. Dropout is off meanwhile.

        A tensor gives a tensor, in which a row that ends early repeats its end token. Lists, which
        may differ in length, give lists. A prompt gets the same tokens in a batch as alone.

        With a `cache`, `ids` are still the whole conversation, and what it holds of their start is
        not read again. Options that are left out come from `generation_defaults`.
        docs/generation.md lists them all.

        Options:
            temperature: 0 takes the likeliest token. Above 0, tokens are sampled.
            top_k: Sample among only this many of the likeliest tokens.
            top_p: Sample among only the fewest likeliest tokens that have this much probability.
            eos_token_id: The token, or tokens, that end a row: the config's, or none for `()`.
            seed: Fixes the samples. Without one they follow `dt.random.seed`.
        """
        self._check_cache(cache)
        run = Generation(DecoderSource(self, cache), ids, key_mask, max_new_tokens, options)
        return run.as_lists() if isinstance(ids, list | tuple) else run.appended_to(ids)

    def stream(
        self,
        ids: IntTensor[B, S] | list[list[int]],
        *,
        max_new_tokens: int,
        key_mask: BoolTensor[B, S] | None = None,
        cache: DecoderCache | None = None,
        **options: Unpack[Options],
    ) -> Iterator[IntTensor[B]]:
        """As `generate`, but yields the next token of every row as soon as it is chosen."""
        self._check_cache(cache)
        run = Generation(DecoderSource(self, cache), ids, key_mask, max_new_tokens, options)
        return run.as_tensors(ids)


def _positions(ids: IntTensor[B, S], mask: BoolTensor[B, K] | None, past: int) -> IntTensor[B, S]:
    """For each new token, how many tokens come before it, padding aside."""
    if mask is None:
        return positions_of(ids, past)
    counts = dt.cumulative_sum(mask.astype(dt.int64), axis=1)[:, past:]
    return dt.maximum(counts - 1, 0).realize(ids.dims)
