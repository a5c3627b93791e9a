"""The decoding loop, and the checks that come before it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, ShapeError, Tensor, nn
from dimtensor.dims import ShapeIndexError
from dimtensor.models.inputs import check_inputs
from dimtensor.models.sampling import Options, Sampler, check_count

if TYPE_CHECKING:
    from dimtensor.models.decoder import Decoder, DecoderCache

B = TypeVar("B")
S = TypeVar("S")

_PIECE = 128  # the most tokens of a prompt that are read at once, which bounds the activations
_RESERVED_TOKENS = 1024  # of continuation; a generous max_new_tokens is seldom reached


class Generation:
    """One call of `generate` or `stream`. Making it checks the arguments, and runs nothing."""

    def __init__(
        self,
        model: Decoder[Dyn, Dyn, Dyn],
        ids: IntTensor[B, S] | list[list[int]],
        key_mask: BoolTensor[B, S] | None,
        max_new_tokens: int,
        options: Options,
    ) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"generate: there is no option {min(unknown)}, only {known}")
        check_count("max_new_tokens", max_new_tokens, 0)
        self.model, self.max_new_tokens = model, int(max_new_tokens)
        self.prompts = _prompts(model, ids, key_mask)
        self.device = (ids if isinstance(ids, Tensor) else model.head.weight).device
        self.width = max(map(len, self.prompts))
        self._check_length()
        for row, prompt in enumerate(self.prompts):
            if not prompt:
                raise ValueError(f"generate: prompt {row} is empty; give at least one token")
            self._check_tokens(prompt, f"prompt {row}")
        end = options.get("eos_token_id")
        self.end_tokens = _as_list(model.config.eos_token_id if end is None else end)
        if end is not None:
            self._check_tokens(self.end_tokens, "eos_token_id")
        self.sample = Sampler(self.prompts, options)

    def _check_length(self) -> None:
        limit = self.model.config.max_position_embeddings
        if self.width + self.max_new_tokens > limit:
            room = limit - self.width
            fix = f"lower max_new_tokens to {room}" if room > 0 else "shorten the prompt"
            raise ShapeError(
                f"generate: a prompt of {self.width} tokens and {self.max_new_tokens} new ones "
                f"are past the context length of {limit}; {fix}"
            )

    def _check_tokens(self, tokens: Sequence[object], place: str) -> None:
        size = self.model.config.vocab_size
        for token in tokens:
            if isinstance(token, bool) or not isinstance(token, numbers.Integral):
                raise TypeError(f"generate: {place} holds {token!r}, but token ids are integers")
            if not 0 <= int(token) < size:
                raise ShapeIndexError(
                    f"generate: {place} holds the token id {token}, "
                    f"which is outside the vocabulary of {size}"
                )

    def steps(self) -> Iterator[list[int]]:
        """The next token of every row. A row that has ended repeats its end token."""
        ids, key_mask = self._padded_on_the_left()
        cache = self.model.new_cache(self.width + min(self.max_new_tokens, _RESERVED_TOKENS))
        training = [module for module in self.model.modules() if module.training]
        ended: dict[int, int] = {}  # the end token of each row that has one
        for _ in range(self.max_new_tokens):
            try:  # for one step at a time, as the caller may train between two
                _set_training(training, False)
                logits = self._read(ids, key_mask, cache)
            finally:
                _set_training(training, True)
            # Lists, as after each pass over the weights all of NumPy has left the caches.
            chosen = self.sample(np.asarray(logits.detach()))
            tokens = [ended.get(row, token) for row, token in enumerate(chosen)]
            ended = {row: token for row, token in enumerate(tokens) if token in self.end_tokens}
            ids, key_mask = self.as_tensor([[token] for token in tokens]), None
            yield tokens
            if len(ended) == len(tokens):
                return

    def as_tensor(self, tokens: list[int] | list[list[int]]) -> IntTensor:
        made: IntTensor = dt.asarray(np.array(tokens, np.int64))
        return made if self.device == "cpu" else made.to_device(self.device)

    def _read(
        self, ids: IntTensor[B, Dyn], key_mask: BoolTensor[B, Dyn] | None, cache: DecoderCache
    ) -> Tensor[B, Dyn]:
        """Add tokens to the cache, and return the logits of the one that follows."""
        # Pieces of nearly one size reuse each other's memory.
        piece = math.ceil(ids.shape[1] / math.ceil(ids.shape[1] / _PIECE))
        while ids.shape[1] > piece:
            mask = None if key_mask is None else key_mask[:, :piece]
            self.model.hidden_states(ids[:, :piece], key_mask=mask, cache=cache)
            ids, key_mask = ids[:, piece:], None if key_mask is None else key_mask[:, piece:]
        return self.model.next_logits(ids, key_mask=key_mask, cache=cache)

    def _padded_on_the_left(self) -> tuple[IntTensor[Dyn, Dyn], BoolTensor[Dyn, Dyn] | None]:
        ids = np.zeros((len(self.prompts), self.width), np.int64)
        real = np.zeros(ids.shape, np.bool_)
        for row, prompt in enumerate(self.prompts):
            ids[row, -len(prompt) :] = prompt
            real[row, -len(prompt) :] = True
        mask = None if real.all() else dt.asarray(real, device=self.device)
        return dt.asarray(ids, device=self.device), mask

    def _continuations(self) -> NDArray[np.int64]:
        return np.array(list(self.steps()), np.int64).reshape(-1, len(self.prompts)).T

    def appended_to(self, ids: IntTensor[B, S]) -> IntTensor[B, Dyn]:
        tokens = np.concatenate([np.asarray(ids, np.int64), self._continuations()], axis=1)
        return dt.asarray(tokens, device=self.device).realize(
            (ids.dims[0], dt.dyn(tokens.shape[1]))
        )

    def as_lists(self) -> list[list[int]]:
        rows = []
        for prompt, new in zip(self.prompts, self._continuations().tolist(), strict=True):
            ends = (i + 1 for i, token in enumerate(new) if token in self.end_tokens)
            rows.append([*map(int, prompt), *new[: next(ends, None)]])
        return rows


def _prompts(model: object, ids: object, key_mask: object) -> list[list[int]]:
    """Each row's tokens, without padding."""
    if isinstance(ids, str):
        raise TypeError("generate: ids must be token ids, not text; encode it with a tokenizer")
    if isinstance(ids, list | tuple):
        if not ids or not all(isinstance(prompt, list | tuple) for prompt in ids):
            raise ValueError("generate: ids must be a list of one or more lists, as [[15, 496]]")
        if key_mask is not None:
            raise TypeError("generate: lists have no padding, so they take no key_mask")
        return [list(prompt) for prompt in ids]
    check_inputs(model, ids, key_mask)
    rows = np.asarray(ids)
    real = np.ones(rows.shape, bool) if key_mask is None else np.asarray(key_mask)
    return [row[kept].tolist() for row, kept in zip(rows, real, strict=True)]


def _as_list(tokens: int | Sequence[int] | None) -> list[int]:
    if tokens is None:
        return []
    if isinstance(tokens, Tensor | np.ndarray):
        return list(tokens.reshape(-1).tolist())
    return list(tokens) if isinstance(tokens, Iterable) else [tokens]


def _set_training(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        module.training = training
