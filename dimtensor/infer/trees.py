"""Walks the containers that hold a function's arguments and results."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value`, with `convert` applied to all but tuples, lists, dicts, slices and dataclasses."""
    cls: Any = type(value)
    if cls is tuple or cls is list:
        return cls([mapped(item, convert) for item in value])
    if cls is dict:
        return {key: mapped(item, convert) for key, item in value.items()}
    if cls is slice:
        return slice(*mapped((value.start, value.stop, value.step), convert))
    if issubclass(cls, tuple) and hasattr(cls, "_make"):
        return value._make([mapped(item, convert) for item in value])
    if _is_record(cls):
        made = copy.copy(value)
        for name, item in _fields(value).items():
            object.__setattr__(made, name, mapped(item, convert))
        return made
    return convert(value)


@functools.lru_cache(maxsize=1024)
def _is_record(cls: Any) -> bool:
    """Whether a class is a user's dataclass that is no module."""
    return (
        hasattr(cls, "__dataclass_fields__")
        and not cls.__module__.startswith("dimtensor.")
        and not hasattr(cls, "named_modules")
    )


def _fields(record: Any) -> dict[str, Any]:
    names = getattr(record, "__dict__", record.__dataclass_fields__)
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def nesting(value: Any) -> Any:
    """The classes, keys and lengths of the containers that `mapped` looks into."""
    cls: Any = type(value)
    if cls is dict or _is_record(cls):
        items = value if cls is dict else _fields(value)
        return cls, [(type(key), key, nesting(item)) for key, item in items.items()]
    if cls is tuple or cls is list or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        return cls, list(map(nesting, value))
    return slice if cls is slice else None


def leaves(value: Any) -> list[Any]:
    """What `mapped` would convert, in order."""
    found: list[Any] = []
    _collect((value,), found)
    return found


def _collect(items: Iterable[Any], found: list[Any]) -> None:
    for item in items:
        cls: Any = type(item)
        if cls is tuple or cls is list or (issubclass(cls, tuple) and hasattr(cls, "_make")):
            _collect(item, found)
        elif cls is dict:
            _collect(item.values(), found)
        elif cls is slice:
            _collect((item.start, item.stop, item.step), found)
        elif _is_record(cls):
            _collect(_fields(item).values(), found)
        else:
            found.append(item)
