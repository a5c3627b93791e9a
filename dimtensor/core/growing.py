"""A cache of keys and values, as the layers below `nn` see one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from dimtensor.core.layout import Layout
from dimtensor.system.interrupts import Uninterrupted

SHADOW_OF: ContextVar[Callable[[Growing], Any] | None] = ContextVar(
    "dimtensor_shadows", default=None
)
"""While `compile` traces, it gives what answers for a cache; or None for the function's own."""


class Growing:
    """Keys and values `[B, G, length, size]`, which `compile` lets grow without a new trace."""

    _length: int
    _room: tuple[Any, ...]  # the arrays that they are the start of, if there are any
    _state: Any  # all that `_restore` needs

    def _extend(self, keys: Any, values: Any) -> None:
        """Append these."""
        raise NotImplementedError

    def _tensors(self) -> tuple[Any, ...]:
        """The keys and the values that are held, or nothing if there has been no append."""
        raise NotImplementedError

    def _form(self) -> str | None:
        """Equal for caches that differ only in their lengths and values. None if it is empty."""
        raise NotImplementedError

    @staticmethod
    def _fitted(held: list[Any], keys: Any, values: Any) -> list[tuple[Any, ...]]:
        """From the specs of what is held and of what is appended, to the dims but the length."""
        raise NotImplementedError

    def _reserve(self, keys: Layout, values: Layout) -> None:
        """Make `_room` for keys and values of these layouts, which a kernel is to write there."""
        raise NotImplementedError

    def _advance(self, count: int) -> None:
        """Take in so many positions that have been written to `_room`."""
        raise NotImplementedError

    def _restore(self, state: Any) -> None:
        raise NotImplementedError

    def _is_ordinary(self) -> bool:
        """Whether it has no attributes or methods that a user gave it."""
        raise NotImplementedError


def shadow_of(cache: Growing) -> Any:
    find = SHADOW_OF.get()
    return find and find(cache)


def states_of(caches: Iterable[Growing | None]) -> list[tuple[Any, Any]]:
    """What `restore` needs to put these caches back as they are now."""
    states, find = [], SHADOW_OF.get()
    for cache in caches:
        if isinstance(cache, Growing):
            keeper = (find and find(cache)) or cache
            states.append((keeper, keeper._state))
        elif cache is not None:
            raise TypeError("a layer's cache is one KVCache")
    return states


def restore(states: Iterable[tuple[Any, Any]]) -> None:
    with Uninterrupted():  # by a second Ctrl-C
        for cache, state in states:
            cache._restore(state)
