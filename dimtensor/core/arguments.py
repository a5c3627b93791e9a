"""Three views of an op's arguments: for its rule, for its rule's cache, and for its body."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dimtensor.backends.devices import adopted
from dimtensor.core.dtypes import is_dtype, kind_of
from dimtensor.core.layout import layout_of
from dimtensor.core.tensor import Tensor
from dimtensor.dims import ConstDim, Dim, DynDim
from dimtensor.shapes.unknown import SOME_COMPLEX, SOME_FLOAT

BULK = 256
"""A sequence of more numbers than this is data, and a rule sees only its spec."""

_PLAIN = frozenset({int, str, type(None), type(...)})
_UNWRAPPED = _PLAIN | {bool, float, np.ndarray, slice}
_INTS = frozenset({int, ConstDim, DynDim})
_RANKS = 64  # the most axes that an array has
_SEQUENCES = (tuple, list, range)


def describe(value: Any) -> Any:
    """An argument as a rule sees it."""
    if isinstance(value, Tensor):
        return value._spec
    if isinstance(value, tuple | list | range):
        if _is_bulk(value):
            return layout_of(np.asarray(value))
        return (tuple if isinstance(value, tuple) else list)(map(describe, value))
    if isinstance(value, slice):
        return slice(describe(value.start), describe(value.stop), describe(value.step))
    if isinstance(value, np.ndarray):
        return layout_of(unmasked(value))
    if isinstance(value, np.integer):
        return DynDim(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float | complex):
        return SOME_FLOAT if isinstance(value, float) else SOME_COMPLEX
    if (data := adopted(value)) is not value:
        raise TypeError(f"an argument is a bare array of {data.xp.title}; wrap it with dt.asarray")
    return kind_of(value) if is_dtype(value) else value


def call_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """The `cache_key` of a whole call. Every op pays for this, so the usual cases are inline."""
    key: list[object] = [len(args), *kwargs]
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value, Tensor):
            key.append(value._spec)
        elif type(value) in _PLAIN:
            key.append(value)
        elif isinstance(value, int):
            key.append((type(value), value))
        else:
            key.append(float if type(value) is float else cache_key(value))
    return tuple(key)


def cache_key(value: Any) -> object:
    """Equal for two arguments only if a rule cannot tell them apart."""
    cls = type(value)
    if cls in _PLAIN:
        return value
    if isinstance(value, Tensor):
        return value._spec
    if cls is float:
        return float
    if isinstance(value, int):
        return cls, value
    if isinstance(value, _SEQUENCES):
        if len(value) <= _RANKS and _INTS.issuperset(types := tuple(map(type, value))):
            return cls, types, *value  # a shape or axes
        return describe(value) if _is_bulk(value) else (cls, *map(cache_key, value))
    if cls is slice:
        return cls, cache_key(value.start), cache_key(value.stop), cache_key(value.step)
    if isinstance(value, np.ndarray):
        return layout_of(unmasked(value))
    return cls if isinstance(value, np.inexact | complex) else (cls, value)


def unwrap(value: Any) -> Any:
    """An argument as an op's body sees it: data in place of tensors, and plain ints for dims."""
    if isinstance(value, Tensor):
        return value._data
    if type(value) in _UNWRAPPED:
        return value
    if isinstance(value, Dim):
        return int(value)
    if isinstance(value, tuple | list) and not _is_bulk(value):
        return (tuple if isinstance(value, tuple) else list)(map(unwrap, value))
    return unmasked(value)


def namespaces_in(value: Any) -> Iterator[Any]:
    """The namespace of each tensor and ndarray in an argument. Numbers and lists go anywhere."""
    if isinstance(value, Tensor):
        yield value._spec.xp
    elif isinstance(value, np.ndarray):
        yield np
    elif isinstance(value, tuple | list) and not _is_bulk(value):
        for item in value:
            yield from namespaces_in(item)


def _is_bulk(value: Any) -> bool:
    count = 1
    while isinstance(value, _SEQUENCES) and value:
        count *= len(value)
        value = value[0]
    return count > BULK and isinstance(value, int | float | complex | np.generic)


def unmasked(value: Any) -> Any:
    """An instance of a subclass of ndarray as a plain one, unless some of its elements are masked.

    Any other value is returned as it is.
    """
    if type(value) is np.ndarray or not isinstance(value, np.ndarray):
        return value
    if np.ma.is_masked(value):
        raise ValueError(
            "a masked array has elements that are masked, and a tensor has no mask; pass "
            "a.filled(np.nan), which dt.nanmean and its kin skip, a.filled(0), or a.compressed()"
        )
    return np.asarray(value)
