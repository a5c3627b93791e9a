"""Beam search, with the scores and the rules for stopping that transformers has."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dimtensor.models.generation.ending import Ending
from dimtensor.models.generation.reading import Reader
from dimtensor.models.generation.sampling import Sampler, check_best, greatest
from dimtensor.models.generation.steering import Scores, Steering


@dataclass(frozen=True)
class Search:
    """The search for one prompt, which is `row` of those that `sample` was made for."""

    steer: Steering
    ends: Ending
    sample: Sampler
    row: int
    encoded: list[int]

    @property
    def choices(self) -> int:
        """How many tokens for each beam are sure to leave a full set that has not ended."""
        return max(2, 1 + len(self.ends.tokens))

    def scores(self, logits: Scores, rows: list[list[int]], new: int) -> Scores:
        """Log-probabilities `[beams, V]`, as the options have moved them."""
        scores = _log_softmax(logits.astype(np.float64))
        if self.steer.active:
            both = zip(scores, rows, strict=True)
            scores = np.stack([self.steer(x, row, new, self.encoded) for x, row in both])
        if not scores.max() < math.inf:
            check_best(scores.max())
        if self.sample.temperature:
            scores = np.stack([self.sample.narrowed(x, self.choices) for x in scores])
        return _log_softmax(scores) if self.steer.options.get("renormalize_logits") else scores

    def candidates(self, scores: Scores, width: int) -> list[int]:
        """Places in the flattened scores, with the best first."""
        keys = scores = scores.ravel()
        if self.sample.temperature:  # this noise makes the greatest a sample without replacement
            keys = scores + self.sample.generators[self.row].gumbel(size=len(scores))
        places = greatest(keys, self.choices * width)
        places = places[np.argsort(-scores[places], kind="stable")]
        return list(places[scores[places] > -math.inf].tolist())


def best(search: Search, reader: Reader, read: Callable[[Reader, int], Scores]) -> list[int]:
    """The best continuation that is found for the reader's one prompt."""
    options, limit = search.steer.options, search.steer.max_new_tokens
    width, penalty = options.get("num_beams") or 1, options.get("length_penalty")
    penalty, stopping = 1.0 if penalty is None else penalty, options.get("early_stopping")
    start, totals = len(reader.rows[0]), np.zeros(1)  # the log-probability of each beam
    finished: list[tuple[float, list[int]]] = []  # with their scores, the best first
    for length in range(1, limit + 1):
        scores = search.scores(read(reader, length - 1), reader.rows, length - 1) + totals[:, None]
        running: list[tuple[int, int]] = []
        for rank, place in enumerate(search.candidates(scores, width)):
            beam, token = divmod(place, scores.shape[1])
            if length < limit and not search.ends(reader.rows[beam], token, length - 1):
                running.append((beam, token))
            elif rank < width:
                tokens = [*reader.rows[beam][start:], token]
                finished.append((scores[beam, token] / length**penalty, tokens))
        finished = sorted(finished, key=lambda entry: -entry[0])[:width]
        if not running:
            break
        beams, tokens = map(list, zip(*running[:width], strict=True))
        totals = scores[beams, tokens]
        hope = totals[0] / (limit if stopping == "never" and penalty > 0 else length) ** penalty
        if len(finished) == width and (stopping is True or hope <= finished[-1][0]):
            break
        reader.keep(beams)
        reader.append(tokens)
    if limit and not finished:
        check_best(-math.inf)
    return finished[0][1] if finished else []


def _log_softmax(scores: Scores) -> Scores:
    """A row in which every token is ruled out stays so."""
    with np.errstate(all="ignore"):
        shifted = scores - scores.max(axis=1, keepdims=True)
        shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return np.where(scores == -math.inf, scores, shifted)
