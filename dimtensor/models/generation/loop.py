"""The decoding loop, and the checks that come before it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor
from dimtensor.models.generation import beams
from dimtensor.models.generation.ending import Ending
from dimtensor.models.generation.options import Options, as_list, check, check_tokens, settled
from dimtensor.models.generation.reading import Reader, Source, as_tensor
from dimtensor.models.generation.sampling import Sampler, Seen
from dimtensor.models.generation.steering import Steering
from dimtensor.models.inputs import check_inputs

B = TypeVar("B")
S = TypeVar("S")

_RESERVED_TOKENS = 1024  # of continuation; a generous max_new_tokens is seldom reached


class Generation:
    """One call of `generate` or `stream`. Making it checks the arguments, and runs nothing."""

    def __init__(
        self,
        source: Source,
        ids: IntTensor[B, S] | list[list[int]],
        key_mask: BoolTensor[B, S] | None,
        max_new_tokens: int,
        options: Options,
        source_ids: list[list[int]] | None = None,
        *,
        replies: bool = False,
        seen: Seen | None = None,
    ) -> None:
        check("max_new_tokens", max_new_tokens)
        self.source, self.given, self.max_new_tokens = source, options, int(max_new_tokens)
        self.prompts = _prompts(ids, key_mask)
        self.encoded = self.prompts if source_ids is None else _prompts(source_ids, None)
        if len(self.encoded) != len(self.prompts):
            raise ValueError("generate: source_ids must have a row for each prompt")
        self.device = ids.device if isinstance(ids, Tensor) else source.device
        self.options = self._checked(source.vocab_size or sys.maxsize)
        source.check(self.prompts, self.max_new_tokens)
        ends = as_list(self.options.get("eos_token_id", source.end_tokens))
        self.ends = Ending(self.options, ends, replies)
        self.steer = Steering(self.options, ends, self.max_new_tokens)
        self.sample = Sampler(self.prompts, self.options, seen)
        self.undisturbed = False  # whether the caller's code cannot run between two steps
        self.lengths: dict[int, int] = {}  # of the continuation of each row that has ended

    def _checked(self, vocab_size: int) -> Options:
        source = self.source
        options = settled(self.given, source.defaults, source.defaults_name, vocab_size)
        for row, (prompt, encoded) in enumerate(zip(self.prompts, self.encoded, strict=True)):
            if not prompt:
                raise ValueError(f"generate: prompt {row} is empty; give at least one token")
            check_tokens(prompt, f"prompt {row}", vocab_size)
            if encoded is not prompt:
                check_tokens(encoded, "source_ids", vocab_size)
        return options

    def steps(self) -> Iterator[list[int]]:
        """The next token of every row. A row that has ended repeats its end token."""
        return self._searched() if (self.options.get("num_beams") or 1) > 1 else self._chosen()

    def _chosen(self) -> Iterator[list[int]]:
        reader = self._reader(None, min(self.max_new_tokens, _RESERVED_TOKENS))
        ended: dict[int, int] = {}  # what fills each row that has ended
        for new in range(self.max_new_tokens):
            logits = self._logits(reader, new)
            if self.steer.active:
                rows = enumerate(zip(logits, reader.rows, self.encoded, strict=True))
                logits = np.stack(
                    [x if i in ended else self.steer(x, y, new, z) for i, (x, y, z) in rows]
                )
            # Lists, as after each pass over the weights all of NumPy has left the caches.
            tokens = [ended.get(row, token) for row, token in enumerate(self.sample(logits))]
            for row, token in enumerate(tokens):
                if row not in ended and self.ends(reader.rows[row], token, new):
                    ended[row], self.lengths[row] = self._filler(token), new + 1
            reader.append(tokens)
            yield tokens
            if len(ended) == len(tokens):
                return

    def _searched(self) -> Iterator[list[int]]:
        rows = []
        for row, encoded in enumerate(self.encoded):
            search = beams.Search(self.steer, self.ends, self.sample, row, encoded)
            rows.append(beams.best(search, self._reader(row, 1), self._logits))
        self.lengths = dict(enumerate(map(len, rows)))
        for step in range(max(map(len, rows))):
            yield [row[step] if step < len(row) else self._filler(row[-1]) for row in rows]

    def _reader(self, only: int | None, room: int) -> Reader:
        use_cache = bool(self.options.get("use_cache", True))
        return self.source.reader(self.prompts, only, self.device, room, use_cache)

    def _logits(self, reader: Reader, new: int) -> NDArray[np.floating]:
        logits = reader.logits(undisturbed=self.undisturbed)
        if not new and self.source.vocab_size is None:
            self._checked(logits.shape[1])
        return logits

    def _filler(self, last: int) -> int:
        """What follows a row's last token, which after a stop string is no end token."""
        return last if last in self.ends.tokens else next(iter(self.ends.tokens), last)

    def as_tensors(self, ids: IntTensor[B, S] | list[list[int]]) -> Iterator[IntTensor[B]]:
        batch = dt.dyn(len(ids)) if isinstance(ids, list | tuple) else ids.dims[0]
        return (as_tensor(tokens, self.device).realize((batch,)) for tokens in self.steps())

    def _continuations(self) -> NDArray[np.int64]:
        self.undisturbed = True
        return np.array(list(self.steps()), np.int64).reshape(-1, len(self.prompts)).T

    def appended_to(self, ids: IntTensor[B, S]) -> IntTensor[B, Dyn]:
        tokens = np.concatenate([np.asarray(ids, np.int64), self._continuations()], axis=1)
        return dt.asarray(tokens, device=self.device).realize(
            (ids.dims[0], dt.dyn(tokens.shape[1]))
        )

    def as_lists(self) -> list[list[int]]:
        rows = enumerate(zip(self.prompts, self._continuations().tolist(), strict=True))
        return [[*map(int, old), *new[: self.lengths.get(row)]] for row, (old, new) in rows]


def _prompts(ids: object, key_mask: object) -> list[list[int]]:
    """Each row's tokens, without padding."""
    if isinstance(ids, str):
        raise TypeError("generate: ids must be token ids, not text; encode it with a tokenizer")
    if isinstance(ids, list | tuple):
        if not ids or not all(isinstance(prompt, list | tuple) for prompt in ids):
            raise ValueError("generate: ids must be a list of one or more lists, as [[15, 496]]")
        if key_mask is not None:
            raise TypeError("generate: lists have no padding, so they take no key_mask")
        return [list(prompt) for prompt in ids]
    check_inputs("generate", ids, key_mask)
    rows = np.asarray(ids)
    real = np.ones(rows.shape, bool) if key_mask is None else np.asarray(key_mask)
    return [row[kept].tolist() for row, kept in zip(rows, real, strict=True)]
