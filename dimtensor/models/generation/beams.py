"""Beam search, with the scores and the rules for stopping that transformers has."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dimtensor.models.generation.ending import Ending
from dimtensor.models.generation.reading import Reader
from dimtensor.models.generation.sampling import check_best, greatest
from dimtensor.models.generation.steering import Scores, Steering


def search(
    reader: Reader,
    read: Callable[[Reader, int], Scores],
    steer: Steering,
    ends: Ending,
    encoded: list[int],
) -> list[int]:
    """The best continuation that is found for the reader's one prompt."""
    options, limit = steer.options, steer.max_new_tokens
    width, penalty = options.get("num_beams") or 1, options.get("length_penalty")
    penalty, stopping = 1.0 if penalty is None else penalty, options.get("early_stopping")
    start, totals = len(reader.rows[0]), np.zeros(1)  # the log-probability of each beam
    finished: list[tuple[float, list[int]]] = []  # with their scores, the best first
    for length in range(1, limit + 1):
        logits = read(reader, length - 1)
        scores = _next_scores(logits, reader.rows, steer, length - 1, encoded) + totals[:, None]
        # So many that a full set of beams is left, even if each has all end tokens among them.
        places = greatest(scores.ravel(), max(2, 1 + len(ends.tokens)) * width)
        places = places[np.argsort(-scores.flat[places], kind="stable")]
        running: list[tuple[int, int]] = []
        for rank, place in enumerate(places[scores.flat[places] > -math.inf].tolist()):
            beam, token = divmod(place, scores.shape[1])
            if length < limit and not ends(reader.rows[beam], token):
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


def _next_scores(
    logits: Scores, rows: list[list[int]], steer: Steering, new: int, encoded: list[int]
) -> Scores:
    """Log-probabilities `[beams, V]`, as the options have moved them."""
    scores = _log_softmax(logits.astype(np.float64))
    if steer.active:
        scores = np.stack(
            [steer(x, row, new, encoded) for x, row in zip(scores, rows, strict=True)]
        )
    if not scores.max() < math.inf:
        check_best(scores.max())
    return _log_softmax(scores) if steer.options.get("renormalize_logits") else scores


def _log_softmax(scores: Scores) -> Scores:
    """A row in which every token is ruled out stays so."""
    with np.errstate(all="ignore"):
        shifted = scores - scores.max(axis=1, keepdims=True)
        shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return np.where(scores == -math.inf, scores, shifted)
