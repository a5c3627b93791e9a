"""Chooses the next token from the logits."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt


class Options(TypedDict, total=False):
    """See `Decoder.generate`."""

    temperature: float
    top_k: int | None
    top_p: float | None
    eos_token_id: int | Sequence[int] | None
    seed: int | None


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"generate: {name} must be an int of {least} or more, not {value!r}")


class Sampler:
    """Draws the tokens of one batch of prompts."""

    def __init__(self, prompts: list[list[int]], options: Options) -> None:
        self.temperature = options.get("temperature", 0.0)
        self.top_k, self.top_p = options.get("top_k"), options.get("top_p")
        seed = options.get("seed")
        if self.temperature is None or not 0 <= self.temperature < math.inf:
            raise ValueError(f"generate: temperature must be 0 or more, not {self.temperature}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"generate: top_p must be above 0 and at most 1, not {self.top_p}")
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1)
        if seed is not None:
            check_count("seed", seed, 0)
        self.generators = _generators(prompts, seed) if self.temperature else []

    def __call__(self, logits: NDArray[np.floating]) -> list[int]:
        """Map logits `[B, V]` to tokens `[B]`."""
        best: list[int] = logits.argmax(axis=1).tolist()  # a NaN counts as the greatest
        if not all(math.isfinite(logits.item(row, token)) for row, token in enumerate(best)):
            raise FloatingPointError("generate: the logits are not finite; have weights diverged?")
        if not self.temperature:
            return best
        rows = zip(logits, self.generators, strict=True)
        return [self._draw(row, generator.random()) for row, generator in rows]

    def _draw(self, logits: NDArray[np.floating], uniform: float) -> int:
        """Candidates stay in the order of their ids, so rounding seldom changes the draw."""
        tokens = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(tokens):
            tokens = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits.max()) / self.temperature)
        if self.top_p is not None and self.top_p < 1:
            kept = _nucleus(weights, self.top_p)
            tokens, weights = tokens[kept], weights[kept]
        totals = np.cumsum(weights)
        return int(tokens[np.searchsorted(totals, uniform * totals[-1], side="right")])


def _nucleus(weights: NDArray[np.float64], share: float) -> NDArray[np.intp]:
    """The places of the fewest weights that make up this share of their sum."""
    total = weights.sum()
    # Weights below this cannot together reach the rest of the sum, so they need no sorting.
    places = np.flatnonzero(weights >= (1 - share) * total / len(weights))
    places = places[np.argsort(-weights[places], kind="stable")]
    return np.sort(places[: np.searchsorted(np.cumsum(weights[places]), share * total) + 1])


def _generators(prompts: list[list[int]], seed: int | None) -> list[np.random.Generator]:
    """A stream for each prompt that does not depend on its neighbours. Repeats get their own."""
    if seed is None:
        seed = int(dt.random.integers(0, 2**62, ()))
    repeats: Counter[tuple[int, ...]] = Counter()
    generators = []
    for prompt in map(tuple, prompts):
        repeats[prompt] += 1
        generators.append(np.random.default_rng([seed, repeats[prompt], len(prompt), *prompt]))
    return generators
