"""Chooses the next token from the logits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor.models.generation.options import Options

Weights: TypeAlias = NDArray[np.float64]  # probabilities, but for their sum
Places: TypeAlias = NDArray[np.intp]
Seen: TypeAlias = Counter[int]  # how often each prompt has been given, by its hash

_TOP_H_TOKENS = 100  # how many of the likeliest `top_h` looks at


class Sampler:
    """Draws the tokens of one batch of prompts. `seen` counts those of a call's earlier batches."""

    def __init__(self, prompts: list[list[int]], options: Options, seen: Seen | None = None):
        self.temperature = float(options.get("temperature", 0.0))
        self.top_h, self.top_k = options.get("top_h"), options.get("top_k")
        values: dict[str, Any] = dict(options)
        self.filters = [
            (keep, values[name])
            for name, keep, off in _FILTERS
            if values.get(name, off[0]) not in off
        ]
        self.generators = (
            _generators(prompts, options.get("seed"), seen) if self.temperature else []
        )

    def __call__(self, logits: NDArray[np.floating]) -> list[int]:
        """Map logits `[B, V]` to tokens `[B]`."""
        best: list[int] = logits.argmax(axis=1).tolist()  # a NaN counts as the greatest
        for row, token in enumerate(best):
            check_best(logits.item(row, token))
        if not self.temperature:
            return best
        rows = zip(logits, self.generators, strict=True)
        return [self._draw(row, generator.random()) for row, generator in rows]

    def _draw(self, logits: NDArray[np.floating], uniform: float) -> int:
        tokens, weights = self.candidates(logits)
        totals = np.cumsum(weights)
        return int(tokens[np.searchsorted(totals, uniform * totals[-1], side="right")])

    def candidates(self, logits: NDArray[np.floating]) -> tuple[Places, Weights]:
        """They stay in the order of their ids, so rounding seldom changes the draw."""
        count = self.top_k or len(logits)
        if self.top_h is not None:
            likeliest = self._weights(logits[greatest(logits, _TOP_H_TOKENS)])
            count = min(count, _within_entropy(likeliest, self.top_h))
        tokens = greatest(logits, count)
        weights = self._weights(logits[tokens])
        for keep, value in self.filters:
            kept = keep(weights, value)
            tokens, weights = tokens[kept], weights[kept]
        return tokens, weights

    def narrowed(self, scores: NDArray[np.floating], least: int) -> NDArray[np.floating]:
        """Scores at the temperature, with all ruled out but the candidates and the `least` best."""
        narrow = np.full_like(scores, -math.inf)
        if scores.max() > -math.inf:
            kept = np.union1d(self.candidates(scores)[0], greatest(scores, least))
            narrow[kept] = scores[kept] / self.temperature
        return narrow

    def _weights(self, logits: NDArray[np.floating]) -> Weights:
        with np.errstate(over="ignore"):
            weights: Weights = np.exp((logits.astype(np.float64) - logits.max()) / self.temperature)
        return weights


def check_best(score: float) -> None:
    """Refuse to choose if this, the greatest of the scores, is not finite."""
    if score == -math.inf:
        raise ValueError("generate: the options rule out every token; loosen one of them")
    if not math.isfinite(score):
        raise FloatingPointError("generate: the logits are not finite; have weights diverged?")


def greatest(values: NDArray[np.floating], count: int) -> Places:
    """The places of this many of the greatest values, from first place to last."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(values, -count)[-count:])


def _entropies(weights: Weights) -> Weights:
    """What each token adds to the entropy."""
    shares = weights / weights.sum()
    terms: Weights = -shares * np.log(np.where(shares > 0, shares, 1))
    return terms


def _within_entropy(weights: Weights, share: float) -> int:
    """How many of the likeliest tokens make up no more than this share of the entropy."""
    totals = np.cumsum(_entropies(np.sort(weights)[::-1]))
    return max(1, int(np.searchsorted(totals, share * totals[-1], side="right")))


def _nucleus(weights: Weights, share: float) -> Places:
    """The fewest weights that make up this share of their sum."""
    total = weights.sum()
    # Weights below this cannot together reach the rest of the sum, so they need no sorting.
    places = np.flatnonzero(weights >= (1 - share) * total / len(weights))
    places = places[np.argsort(-weights[places], kind="stable")]
    return np.sort(places[: np.searchsorted(np.cumsum(weights[places]), share * total) + 1])


def _near_the_best(weights: Weights, ratio: float) -> Places:
    return np.flatnonzero(weights >= ratio * weights.max())


def _typical(weights: Weights, share: float) -> Places:
    """Those whose surprise is nearest to the entropy, until they make up this share."""
    shares = weights / weights.sum()
    with np.errstate(divide="ignore"):
        distances = abs(np.log(shares) + _entropies(weights).sum())
    order = np.argsort(distances)
    last = np.searchsorted(np.cumsum(shares[order])[:-1], share)
    return np.flatnonzero(distances <= distances[order[last]])


def _above(weights: Weights, probability: float) -> Places:
    return np.flatnonzero(weights >= min(probability * weights.sum(), weights.max()))


def _above_eta(weights: Weights, epsilon: float) -> Places:
    return _above(weights, min(epsilon, math.sqrt(epsilon) * math.exp(-_entropies(weights).sum())))


# In the order in which they apply: the option, what it keeps, and the values that turn it off.
_FILTERS: list[tuple[str, Callable[[Weights, float], Places], tuple[int, ...]]] = [
    ("top_p", _nucleus, (1,)),
    ("min_p", _near_the_best, (0,)),
    ("typical_p", _typical, (1,)),
    ("epsilon_cutoff", _above, (0, 1)),
    ("eta_cutoff", _above_eta, (0, 1)),
]


def _generators(
    prompts: list[list[int]], seed: int | None, seen: Seen | None
) -> list[np.random.Generator]:
    """A stream for each prompt that does not depend on its neighbours. Repeats get their own."""
    if seed is None or seen is None:
        seen = Counter()
    if seed is None:
        seed = int(dt.random.integers(0, 2**62, ()))
    generators = []
    for prompt in map(tuple, prompts):
        seen[key := hash(prompt)] += 1
        generators.append(np.random.default_rng([seed, seen[key], len(prompt), *prompt]))
    return generators
