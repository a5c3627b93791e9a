"""Objects that a traced function uses up or fills, which a replay would leave alone."""

from __future__ import annotations

import functools
import gc
import io
import itertools
import random
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from dimtensor.graph.hollow import Hollow, TraceError
from dimtensor.graph.sizes import StandIn
from dimtensor.graph.trees import leaves

_STREAMS = (np.random.Generator, np.random.RandomState, random.Random)
_MEMO = type(functools.cache(id))


class Effects:
    """Watches the iterators, random streams and memos among the objects that a function reaches.

    `names` are those that its code refers to.
    """

    def __init__(self, objects: Collection[Any], names: set[str]) -> None:
        if "next" in names and any(map(_is_source, objects)):
            raise TraceError(
                "compile: the function may take an item from an iterator, which a replay would not "
                "repeat; pass the item as an argument"
            )
        streams = [x for x in objects if isinstance(x, _STREAMS) or x is random or x is np.random]
        if "random" in names and any(x is np for x in objects):
            streams.append(np.random)
        self._streams = [(stream, _position(stream)) for stream in streams]
        self._memos = [x for x in objects if isinstance(x, _MEMO)]

    def clear_memos(self) -> None:
        """Empty each `functools.cache` that has come to hold what only the trace can use."""
        for memo in self._memos:
            if any(isinstance(x, Hollow | StandIn) for x in leaves(gc.get_referents(memo))):
                memo.cache_clear()

    def refuse_draws(self) -> None:
        if any(_position(stream) != position for stream, position in self._streams):
            raise TraceError(
                "compile: the function draws from np.random or random, which a replay would not "
                "repeat; use dt.random, or pass the numbers as an argument"
            )


def _is_source(value: Any) -> bool:
    """Whether this is an iterator, but for a file or a counter, which are kept for logging."""
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase | itertools.count)


def _position(stream: Any) -> object:
    """How far a source of random numbers has come."""
    if isinstance(stream, np.random.Generator):
        return repr(stream.bit_generator.state)
    if isinstance(stream, random.SystemRandom):
        return None
    if hasattr(stream, "getstate"):
        return stream.getstate()
    return [np.asarray(part).tolist() for part in stream.get_state()]
