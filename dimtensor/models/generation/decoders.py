"""Feeds a `Decoder`, which takes padding and has a cache that knows its tokens."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import Dyn, ShapeError, Tensor, nn
from dimtensor.compiler.automatic import Steps
from dimtensor.models.config import DecoderConfig
from dimtensor.models.decoder_cache import PADDING
from dimtensor.models.generation.options import as_list
from dimtensor.models.generation.reading import Reader, as_tensor

_PIECE = 128  # the most tokens of a prompt that are read at once, which bounds the activations


class Model(Protocol):
    """What generation needs of a model. `Decoder` says what each of these does."""

    @property
    def config(self) -> DecoderConfig[Dyn, Dyn, Dyn]: ...
    @property
    def generation_defaults(self) -> Any: ...  # to pyright, a cached property is no dict
    def parameters(self) -> Iterable[Tensor]: ...
    def modules(self) -> Iterable[nn.Module]: ...
    def new_cache(self, capacity: int) -> Any: ...
    def hidden_states(self, ids: Any, *, key_mask: Any, cache: Any) -> object: ...
    def next_logits(self, ids: Any, *, key_mask: Any, cache: Any) -> Tensor[Dyn, Dyn]: ...


class DecoderSource:
    """A decoder, and the cache that the call gave it, if any."""

    defaults_name = "model.generation_defaults"

    def __init__(self, model: Model, cache: Any = None) -> None:
        self.model, self.cache, self.defaults = model, cache, model.generation_defaults
        self.vocab_size = size = int(model.config.vocab_size)
        self.end_tokens = [t for t in as_list(model.config.eos_token_id) if 0 <= t < size]

    @property
    def device(self) -> Any:
        return next(iter(self.model.parameters())).device

    def check(self, prompts: list[list[int]], max_new_tokens: int) -> None:
        width, limit = max(map(len, prompts)), self.model.config.max_position_embeddings
        if width + max_new_tokens > limit:
            room = limit - width
            fix = f"lower max_new_tokens to {room}" if room > 0 else "shorten the prompt"
            raise ShapeError(
                f"generate: a prompt of {width} tokens and {max_new_tokens} new ones "
                f"are past the context length of {limit}; {fix}"
            )
        if self.cache is not None and not self.continues(prompts):
            raise ValueError(
                "generate: the prompts do not start as the cache does; give each whole "
                "conversation, not only what is new, or use a new_cache"
            )

    def continues(self, prompts: list[list[int]]) -> bool:
        """Whether each prompt has the first token of its row of the cache, unless that is empty."""
        if not self.cache.length:
            return True
        firsts = [row[row != PADDING][:1].tolist() for row in _held(self.cache)]
        return firsts == [prompt[:1] for prompt in prompts]

    def reader(
        self, prompts: list[list[int]], only: int | None, device: Any, room: int, use_cache: bool
    ) -> Reader:
        chosen = prompts if only is None else [prompts[only]]
        cache = self.cache if len(chosen) == len(prompts) else None
        if cache is None:
            cache = self.model.new_cache(max(map(len, chosen)) + room)
        return _DecoderReader(self.model, chosen, device, cache, use_cache)


class _DecoderReader(Reader):
    def __init__(
        self, model: Model, prompts: list[list[int]], device: Any, cache: Any, use_cache: bool
    ) -> None:
        super().__init__(prompts, model.modules())
        self.model, self.device, self.cache = model, device, cache
        self.rereads = not (use_cache or model.config.is_causal)  # else it would change nothing
        self.steps: Steps | None = None
        self.left: tuple[int, object] = (0, None)  # the `_mark` of the cache, after this reader

    def _pick(self, places: list[int]) -> None:
        self.cache = copy.copy(self.cache)  # the caller's keeps its one row
        self.cache.reorder(places)
        self.left, self.steps = _mark(self.cache), None

    def logits(self, *, undisturbed: bool = False) -> NDArray[np.floating]:
        if self.steps is not None and self.steps.steady and self._is_up_to_date():
            self.newest._data[:, 0] = [row[-1] for row in self.rows]
            if (logits := self.steps.again(undisturbed=undisturbed)) is not None:
                self.left = _mark(self.cache)
                return logits._data  # type: ignore[no-any-return]
        return super().logits()

    def _read(self) -> Tensor[Dyn, Dyn]:
        if self._is_up_to_date():
            if self.steps is None:
                self.steps = Steps(self.model.next_logits, key_mask=None, cache=self.cache)
            self.newest = as_tensor([row[-1:] for row in self.rows], self.device)
            logits: Tensor[Dyn, Dyn] = self.steps(self.newest)
        else:
            logits, self.steps = self._catch_up(), None
        self.left = _mark(self.cache)
        return logits

    def _is_up_to_date(self) -> bool:
        """Between two steps of a stream, the caller may have used the cache for something else."""
        length, memory = _mark(self.cache)
        return not self.rereads and length == self.left[0] and memory is self.left[1]

    def _catch_up(self) -> Tensor[Dyn, Dyn]:
        """Read the rows, padded on the left, from where they part from what the cache holds."""
        padded = np.full((len(self.rows), max(map(len, self.rows))), PADDING, np.int64)
        for place, row in enumerate(self.rows):
            padded[place, -len(row) :] = row
        causal = self.model.config.is_causal
        known = _in_common(self.cache, padded[:, :-1]) if causal else 0
        self.cache.truncate(known)
        unread = padded[:, known:]
        # Pieces of nearly one size reuse each other's memory.
        *pieces, last = np.array_split(unread, math.ceil(len(unread[0]) / _PIECE) ** causal, axis=1)
        for piece in pieces:
            self.model.hidden_states(**self._inputs(piece))
        return self.model.next_logits(**self._inputs(last))

    def _inputs(self, padded: NDArray[np.int64]) -> dict[str, Any]:
        real = padded != PADDING
        key_mask = None if real.all() else dt.asarray(real, device=self.device)
        ids = as_tensor(np.where(real, padded, 0), self.device)
        return {"ids": ids, "key_mask": key_mask, "cache": self.cache}


def _held(cache: Any) -> NDArray[np.int64]:
    """The tokens that a cache has read."""
    return np.asarray(cache._tokens.keys[:, 0, :, 0], np.int64)


def _mark(cache: Any) -> tuple[int, object]:
    """A change to a cache gives it another length, or else other memory."""
    tokens = cache._tokens
    return tokens._length, tokens._room or tokens._held


def _in_common(cache: Any, padded: NDArray[np.int64]) -> int:
    """With how many of the same tokens all rows start in both."""
    if not cache.length or len(held := _held(cache)) != len(padded):
        return 0
    width = min(held.shape[1], padded.shape[1])
    return int((held[:, :width] == padded[:, :width]).all(axis=0).cumprod().sum())
