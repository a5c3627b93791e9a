"""Moves the scores of the next token by what a row holds so far: penalties, biases and bans."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dimtensor.models.generation.options import Options, as_list

Scores: TypeAlias = NDArray[np.floating]

_STEERING = {
    "sequence_bias",
    "encoder_repetition_penalty",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "encoder_no_repeat_ngram_size",
    "bad_words_ids",
    "min_length",
    "min_new_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "remove_invalid_values",
    "exponential_decay_length_penalty",
    "suppress_tokens",
    "begin_suppress_tokens",
}


class Steering:
    """Applies the options in the order that transformers does. Padding is no part of a row."""

    def __init__(self, options: Options, end_tokens: list[int], max_new_tokens: int) -> None:
        self.options, self.end_tokens, self.max_new_tokens = options, end_tokens, max_new_tokens
        self.active = not _STEERING.isdisjoint(options)
        self.biases = _Biases(options.get("sequence_bias") or ())
        words = options.get("bad_words_ids") or ()
        self.bad_words = _Biases(
            (word, -math.inf) for word in words if len(word) > 1 or word[0] not in end_tokens
        )

    def __call__(self, scores: Scores, row: list[int], new: int, encoded: list[int]) -> Scores:
        """The scores `[V]` of what follows `row`, whose last `new` tokens were generated.

        `encoded` is what an encoder has read, or else the prompt.
        """
        options, prompt = self.options, row[: len(row) - new]
        scores = scores.copy()
        self.biases.add(scores, row)
        if penalty := options.get("encoder_repetition_penalty"):
            _penalize(scores, encoded, 1 / penalty)
        if penalty := options.get("repetition_penalty"):
            _penalize(scores, row, penalty)
        scores[_repeats(row, row, options.get("no_repeat_ngram_size"))] = -math.inf
        scores[_repeats(encoded, row, options.get("encoder_no_repeat_ngram_size"))] = -math.inf
        self.bad_words.add(scores, row)
        least = options.get("min_new_tokens")
        if new < ((options.get("min_length") or 0) - len(prompt) if least is None else least):
            scores[self.end_tokens] = -math.inf
        forced_first = as_list(options.get("forced_bos_token_id")) if len(prompt) == 1 else []
        if new == 0:
            _force(scores, forced_first)
        if new == self.max_new_tokens - 1:
            _force(scores, as_list(options.get("forced_eos_token_id")))
        if options.get("remove_invalid_values"):
            np.nan_to_num(scores, copy=False)
        decay = options.get("exponential_decay_length_penalty")
        if decay is not None and new > decay[0]:
            _raise_by(scores, self.end_tokens, np.float64(decay[1]), new - decay[0])
        scores[as_list(options.get("suppress_tokens"))] = -math.inf
        if new == bool(forced_first):
            scores[as_list(options.get("begin_suppress_tokens"))] = -math.inf
        return scores


class _Biases:
    """Each is for the last token of a run, once the row ends in the rest of that run."""

    def __init__(self, runs: Iterable[tuple[Sequence[int], float]]) -> None:
        self.after: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        for (*start, last), bias in runs:
            self.after[tuple(start)][last] = bias
        self.lengths = set(map(len, self.after))

    def add(self, scores: Scores, row: list[int]) -> None:
        for length in self.lengths:
            if length <= len(row) and (biases := self.after.get(tuple(row[len(row) - length :]))):
                scores[list(biases)] += list(biases.values())


def _penalize(scores: Scores, tokens: list[int], penalty: float) -> None:
    old = scores[tokens]
    scores[tokens] = np.where(old < 0, old * penalty, old / penalty)


def _repeats(text: list[int], row: list[int], size: int | None) -> list[int]:
    """The tokens that would make `row` end in a run of this size that `text` has."""
    if not size or len(text) < size or len(row) < size - 1:
        return []
    runs = sliding_window_view(text, size)
    return list(runs[(runs[:, :-1] == row[len(row) - size + 1 :]).all(axis=1), -1])


def _force(scores: Scores, tokens: list[int]) -> None:
    if tokens:
        scores[:] = -math.inf
        scores[tokens] = 0


def _raise_by(scores: Scores, tokens: list[int], factor: np.float64, times: int) -> None:
    """Add to each score its size times `factor ** times - 1`. One that is ruled out stays so."""
    tokens = [token for token in tokens if math.isfinite(scores[token])]
    with np.errstate(over="ignore", invalid="ignore"):
        raised = scores[tokens] + abs(scores[tokens]) * (factor**times - 1)
        scores[tokens] = np.nan_to_num(raised.astype(scores.dtype))
