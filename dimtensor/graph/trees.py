"""Walks the containers that hold a function's arguments and results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value`, with `convert` applied to all that is not a tuple, a list, a dict or a slice."""
    cls = type(value)
    if cls is tuple or cls is list:
        return cls([mapped(item, convert) for item in value])
    if cls is dict:
        return {key: mapped(item, convert) for key, item in value.items()}
    if cls is slice:
        return slice(*mapped((value.start, value.stop, value.step), convert))
    if issubclass(cls, tuple) and hasattr(cls, "_make"):
        return value._make([mapped(item, convert) for item in value])
    return convert(value)


def leaves(value: Any) -> list[Any]:
    """What `mapped` would convert, in order."""
    found: list[Any] = []
    mapped(value, found.append)
    return found
