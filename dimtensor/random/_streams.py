"""The library's own stream of random numbers, and streams apart from it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from dimtensor.core.access import TraceError, is_traced
from dimtensor.random import _draws, _families
from dimtensor.random._draws import Rng, Stream
from dimtensor.system.forks import held_over_forks
from dimtensor.system.generator import Unseeded, current_state, restore_state

__all__ = ["Generator", "default_rng", "get_state", "seed", "set_state"]


def seed(seed: int | None = None) -> None:
    """Restart the stream where `numpy.random.default_rng(seed)` starts."""
    set_state(np.random.default_rng(seed).bit_generator.state)


def get_state() -> dict[str, Any]:
    """The position of the stream, as a dict that JSON can hold."""
    return current_state()


def set_state(state: Mapping[str, Any]) -> None:
    """Return to a position that `get_state` gave."""
    if is_traced():
        raise TraceError("seed: a compiled function would not repeat this; seed before calling it")
    restore_state(state)


class Generator(Stream):
    """A stream of its own. Each method is the function of that name in `dimtensor.random`."""

    def __init__(self, seed: int | Rng = None) -> None:
        given = seed._source if isinstance(seed, Stream) else seed
        source = self._source = Unseeded() if given is None else np.random.default_rng(given)
        held_over_forks(source.bit_generator.lock)
        # The class holds the ops, which type checkers read. An instance ties them to its stream.
        for name, member in vars(Generator).items():
            if isinstance(member, staticmethod):
                setattr(self, name, functools.partial(member.__func__, rng=source))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)

    bernoulli = staticmethod(_draws.bernoulli)
    categorical = staticmethod(_draws.categorical)
    choice = staticmethod(_draws.choice)
    integers = staticmethod(_draws.integers)
    normal = staticmethod(_draws.normal)
    permutation = staticmethod(_draws.permutation)
    random = staticmethod(_draws.random)
    shuffle = staticmethod(_draws.shuffle)
    standard_normal = staticmethod(_draws.standard_normal)
    uniform = staticmethod(_draws.uniform)

    beta = staticmethod(_families.beta)
    binomial = staticmethod(_families.binomial)
    chisquare = staticmethod(_families.chisquare)
    dirichlet = staticmethod(_families.dirichlet)
    exponential = staticmethod(_families.exponential)
    gamma = staticmethod(_families.gamma)
    geometric = staticmethod(_families.geometric)
    laplace = staticmethod(_families.laplace)
    lognormal = staticmethod(_families.lognormal)
    multinomial = staticmethod(_families.multinomial)
    multivariate_normal = staticmethod(_families.multivariate_normal)
    poisson = staticmethod(_families.poisson)
    standard_t = staticmethod(_families.standard_t)


def default_rng(seed: int | Rng = None) -> Generator:
    """A stream that `seed`, the layers and other streams leave alone.

    >>> dt.random.default_rng(0).normal(size=(Batch(2), 3)).dims
    (Batch(2), Const(3))
    """
    return Generator(seed)
