"""Checks the items of an iterator as they are drawn."""

from __future__ import annotations

import types
from collections.abc import Callable, Generator, Iterator
from typing import Any


def watched(value: Any, check: Callable[[Any], Any], *, borrowed: bool) -> Any:
    """`value` with `check` applied to its items, if it is one of Python's own iterators.

    Any other class is returned as it is, as a stand-in would lack its methods. A generator
    that is `borrowed` stays open when its stand-in is dropped, as its owner may read on.
    """
    if isinstance(value, types.GeneratorType):
        return _Relay(value, check) if borrowed else _delegate(_Relay(value, check))
    if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        return map(check, value)
    return value


def _delegate(relay: _Relay) -> Generator[Any, Any, Any]:
    return (yield from relay)


class _Relay(Generator[Any, Any, Any]):
    def __init__(self, source: Generator[Any, Any, Any], check: Callable[[Any], Any]) -> None:
        self.source, self.check = source, check

    def send(self, value: Any, /) -> Any:
        return self.check(self.source.send(value))

    def throw(self, *error: Any) -> Any:
        return self.check(self.source.throw(*error))

    def close(self) -> None:
        self.source.close()
