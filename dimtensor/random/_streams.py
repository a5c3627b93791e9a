"""The library's own stream of random numbers, and streams apart from it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

import numpy as np

from dimtensor.core.generator import GENERATOR
from dimtensor.random import _draws

F = TypeVar("F", bound=Callable[..., Any])


def seed(seed: int | None = None) -> None:
    """Restart the stream where `numpy.random.default_rng(seed)` starts."""
    set_state(np.random.default_rng(seed).bit_generator.state)


def get_state() -> dict[str, Any]:
    """The position of the stream, as a dict that JSON can hold."""
    return dict(GENERATOR.bit_generator.state)


def set_state(state: Mapping[str, Any]) -> None:
    """Return to a position that `get_state` gave."""
    GENERATOR.bit_generator.state = dict(state)


class _Method(Generic[F]):
    """An op as a method of `Generator`, which passes its stream as `rng`."""

    def __init__(self, function: F) -> None:
        self._function = function

    def __get__(self, generator: Generator | None, owner: type) -> F:
        if generator is None:
            return self._function
        return cast(F, functools.partial(self._function, rng=generator._source))


class Generator:
    """A stream of its own. Each method is the function of that name in `dimtensor.random`."""

    def __init__(self, seed: int | np.random.Generator | None = None) -> None:
        self._source = np.random.default_rng(seed)

    bernoulli = _Method(_draws.bernoulli)
    categorical = _Method(_draws.categorical)
    choice = _Method(_draws.choice)
    integers = _Method(_draws.integers)
    normal = _Method(_draws.normal)
    permutation = _Method(_draws.permutation)
    random = _Method(_draws.random)
    shuffle = _Method(_draws.shuffle)
    standard_normal = _Method(_draws.standard_normal)
    uniform = _Method(_draws.uniform)


def default_rng(seed: int | np.random.Generator | None = None) -> Generator:
    """A stream that `seed`, the layers and other streams leave alone.

    >>> dt.random.default_rng(0).normal(size=(Batch(2), 3)).dims
    (Batch(2), Const(3))
    """
    return Generator(seed)
