"""What every model that predicts the next token can do."""

from __future__ import annotations

import abc
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Unpack, overload

from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, ShapeError, Tensor, nn
from dimtensor.models.config import DecoderConfig
from dimtensor.models.generation.loop import Generation
from dimtensor.models.generation.options import Options
from dimtensor.models.inputs import check_context, check_inputs, positions_of

B = TypeVar("B")  # batch
S = TypeVar("S")  # new tokens
K = TypeVar("K")  # cached and new tokens
V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
C = TypeVar("C", bound=DecoderConfig[Dyn, Dyn, Dyn], default=Dyn)


class DecoderCache:
    """What a `Decoder` has read of one batch so far. Make one with `new_cache`."""

    def __init__(self, layers: int, capacity: int) -> None:
        self._layers = [nn.KVCache(capacity) for _ in range(layers)]
        self._batch: int | None = None
        self._key_mask: BoolTensor[Dyn, Dyn] | None = None

    @property
    def length(self) -> int:
        """The number of tokens in each row, padding included."""
        return self._layers[0].length

    def __copy__(self) -> DecoderCache:
        """A cache that continues by itself, as a beam of a search does."""
        fork = DecoderCache(0, 0)
        fork._layers = [copy.copy(layer) for layer in self._layers]
        fork._batch, fork._key_mask = self._batch, self._key_mask
        return fork

    def _of_rows(self, places: IntTensor[B]) -> DecoderCache:
        """A cache of these rows, with room for the one token that a search adds before it asks."""
        chosen = DecoderCache(len(self._layers), self.length + 1)
        for old, new in zip(self._layers, chosen._layers, strict=True):
            keys, values = old._tensors()
            new.append(keys[places], values[places])
        chosen._batch = len(places)
        chosen._key_mask = None if self._key_mask is None else self._key_mask[places]
        return chosen

    def _mask_with(
        self, ids: IntTensor[B, S], key_mask: BoolTensor[B, S] | None
    ) -> BoolTensor[B, Dyn] | None:
        """The mask over the cached tokens and the new ones, if any of them needs one."""
        if self._batch not in (None, len(ids)):
            raise ShapeError(f"the cache holds a batch of {self._batch}, but ids has {len(ids)}")
        if key_mask is None and self._key_mask is None:
            return None
        old = self._key_mask
        if old is None:
            old = dt.ones((ids.dims[0], dt.dyn(self.length)), dtype=dt.bool, device=ids.device)
        new = dt.ones_like(ids, dtype=dt.bool) if key_mask is None else key_mask
        return dt.concat((old, new), axis=1)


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
        if not isinstance(cache, DecoderCache | None):
            raise TypeError(f"cache must come from new_cache, not be a {type(cache).__name__}")
        past = 0 if cache is None else cache.length
        check_context(self, past + ids.shape[1], self.config.max_position_embeddings)
        if cache is None:
            caches = [None] * self.config.num_hidden_layers
            return self.transform(ids, _positions(ids, key_mask, 0), key_mask, caches)
        if len(cache._layers) != self.config.num_hidden_layers:
            raise ValueError("the cache was made by another model; use this one's new_cache")
        mask = cache._mask_with(ids, key_mask)
        with nn.KVCache.transaction(*cache._layers):
            x = self.transform(ids, _positions(ids, mask, past), mask, cache._layers)
        cache._batch, cache._key_mask = len(ids), mask
        return x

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
        **options: Unpack[Options],
    ) -> IntTensor[B, Dyn]: ...

    @overload
    def generate(
        self, ids: list[list[int]], *, max_new_tokens: int, **options: Unpack[Options]
    ) -> list[list[int]]: ...

    def generate(
        self,
        ids: IntTensor[B, S] | list[list[int]],
        *,
        max_new_tokens: int,
        key_mask: BoolTensor[B, S] | None = None,
        **options: Unpack[Options],
    ) -> IntTensor[B, Dyn] | list[list[int]]:
        """Continue each prompt, and return prompts and continuations. Dropout is off meanwhile.

        A tensor gives a tensor, in which a row that ends early repeats its end token. Lists, which
        may differ in length, give lists. A prompt gets the same tokens in a batch as alone.

        An option that is left out comes from `generation_defaults`. docs/models.md lists them all.

        Options:
            temperature: 0 takes the likeliest token. Above 0, tokens are sampled.
            top_k: Sample among only this many of the likeliest tokens.
            top_p: Sample among only the fewest likeliest tokens that have this much probability.
            eos_token_id: The token, or tokens, that end a row: the config's, or none for `()`.
            seed: Fixes the samples. Without one they follow `dt.random.seed`.
        """
        run = Generation(self, ids, key_mask, max_new_tokens, options)
        return run.as_lists() if isinstance(ids, list | tuple) else run.appended_to(ids)

    def stream(
        self,
        ids: IntTensor[B, S] | list[list[int]],
        *,
        max_new_tokens: int,
        key_mask: BoolTensor[B, S] | None = None,
        **options: Unpack[Options],
    ) -> Iterator[IntTensor[B]]:
        """As `generate`, but yields the next token of every row as soon as it is chosen."""
        run = Generation(self, ids, key_mask, max_new_tokens, options)
        batch = dt.dyn(len(ids)) if isinstance(ids, list | tuple) else ids.dims[0]
        return (run.as_tensor(tokens).realize((batch,)) for tokens in run.steps())


def _positions(ids: IntTensor[B, S], mask: BoolTensor[B, K] | None, past: int) -> IntTensor[B, S]:
    """For each new token, how many tokens come before it, padding aside."""
    if mask is None:
        return positions_of(ids, past)
    counts = dt.cumulative_sum(mask.astype(dt.int64), axis=1)[:, past:]
    return dt.maximum(counts - 1, 0).realize(ids.dims)
