"""The decoding loop, and the checks that come before it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, ShapeError, Tensor
from dimtensor.models.generation import beams
from dimtensor.models.generation.options import Options, as_list, check, check_tokens, settled
from dimtensor.models.generation.reading import Model, Reader, as_tensor
from dimtensor.models.generation.sampling import Sampler
from dimtensor.models.generation.steering import Steering
from dimtensor.models.inputs import check_inputs

B = TypeVar("B")
S = TypeVar("S")

_RESERVED_TOKENS = 1024  # of continuation; a generous max_new_tokens is seldom reached


class Generation:
    """One call of `generate` or `stream`. Making it checks the arguments, and runs nothing."""

    def __init__(
        self,
        model: Model,
        ids: IntTensor[B, S] | list[list[int]],
        key_mask: BoolTensor[B, S] | None,
        max_new_tokens: int,
        options: Options,
    ) -> None:
        size = int(model.config.vocab_size)
        self.options = settled(options, model.generation_defaults, size)
        check("max_new_tokens", max_new_tokens)
        self.model, self.max_new_tokens = model, int(max_new_tokens)
        self.prompts = _prompts(model, ids, key_mask)
        self.device = (ids if isinstance(ids, Tensor) else model.head.weight).device
        self.width = max(map(len, self.prompts))
        self._check_length()
        for row, prompt in enumerate(self.prompts):
            if not prompt:
                raise ValueError(f"generate: prompt {row} is empty; give at least one token")
            check_tokens(prompt, f"prompt {row}", size)
        ends = as_list(self.options.get("eos_token_id", model.config.eos_token_id))
        self.end_tokens = [token for token in ends if 0 <= token < size]  # a config's may not be
        self.steer = Steering(self.options, self.end_tokens, self.max_new_tokens)
        self.sample = Sampler(self.prompts, self.options)

    def _check_length(self) -> None:
        limit = self.model.config.max_position_embeddings
        if self.width + self.max_new_tokens > limit:
            room = limit - self.width
            fix = f"lower max_new_tokens to {room}" if room > 0 else "shorten the prompt"
            raise ShapeError(
                f"generate: a prompt of {self.width} tokens and {self.max_new_tokens} new ones "
                f"are past the context length of {limit}; {fix}"
            )

    def steps(self) -> Iterator[list[int]]:
        """The next token of every row. A row that has ended repeats its end token."""
        return self._searched() if (self.options.get("num_beams") or 1) > 1 else self._chosen()

    def _chosen(self) -> Iterator[list[int]]:
        reader = self._reader(self.prompts, min(self.max_new_tokens, _RESERVED_TOKENS))
        ended: dict[int, int] = {}  # the end token of each row that has one
        for new in range(self.max_new_tokens):
            logits = reader.logits()
            if self.steer.active:
                rows = enumerate(zip(logits, reader.rows, strict=True))
                logits = np.stack(
                    [x if i in ended else self.steer(x, y, new) for i, (x, y) in rows]
                )
            # Lists, as after each pass over the weights all of NumPy has left the caches.
            tokens = [ended.get(row, token) for row, token in enumerate(self.sample(logits))]
            ended = {row: token for row, token in enumerate(tokens) if token in self.end_tokens}
            reader.append(tokens)
            yield tokens
            if len(ended) == len(tokens):
                return

    def _searched(self) -> Iterator[list[int]]:
        rows = [beams.search(self._reader([prompt], 1), self.steer) for prompt in self.prompts]
        for step in range(max(map(len, rows))):
            yield [row[min(step, len(row) - 1)] for row in rows]

    def _reader(self, prompts: list[list[int]], room: int) -> Reader:
        use_cache = bool(self.options.get("use_cache", True))
        return Reader(self.model, prompts, self.device, self.width + room, use_cache)

    def as_tensor(self, tokens: list[int]) -> IntTensor:
        return as_tensor(tokens, self.device)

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
