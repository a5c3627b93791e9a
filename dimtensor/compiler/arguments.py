"""A call's arguments, taken apart: which may differ between calls that share a trace, and how."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.core.access import RECORDER, TraceError, is_scalar, is_tracked
from dimtensor.core.growing import Growing
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim
from dimtensor.infer.trees import leaves, mapped, nesting


def is_input(value: Any) -> bool:
    """Whether an argument may differ between calls that share a trace."""
    if isinstance(value, Growing):
        return value._is_ordinary()
    return isinstance(value, Tensor) or (isinstance(value, Dim) and not value.is_const)


def _holds_caches(value: Any) -> bool:
    return "_HOLDS_CACHES" in type(value).__dict__


def has_a_twin(value: Any) -> bool:
    """Whether, as an argument, it is replaced by another object of its class in the trace."""
    return issubclass(type(value), Growing) or _holds_caches(value)


def taken_apart(arguments: Any) -> tuple[list[Any], list[Any]]:
    """The items in the containers, and the containers' classes, keys and lengths."""
    items, containers = [], [nesting(arguments)]
    for item in leaves(arguments):
        if _holds_caches(item):
            items += leaves(vars(item))
            containers.append((len(items), type(item), nesting(vars(item))))
        else:
            items.append(item)
    return items, containers


def converted(arguments: Any, convert: Callable[[Any], Any]) -> Any:
    """Copies of the containers, in which each item of `taken_apart` is converted."""

    def each(item: Any) -> Any:
        if not _holds_caches(item):
            return convert(item)
        twin = object.__new__(type(item))
        vars(twin).update(mapped(vars(item), convert))
        return twin

    return mapped(arguments, each)


def signature_of(items: list[Any], containers: list[Any]) -> tuple[object, list[Any]]:
    """What is equal for calls that may share a trace; and the inputs, in which they may differ."""
    places = {id(item): place for place, item in enumerate(items)}
    keys: list[object] = []
    inputs = []
    for item in items:
        if not is_input(item):
            keys.append(_constant(item))
            continue
        inputs.append(item)
        if isinstance(item, Growing):
            keys.append(places[id(item)])
        elif isinstance(item, Tensor):
            dims = [int(dim) if dim.is_const else type(dim) for dim in item.dims]
            roles = places[id(item)], type(item), is_tracked(item), is_scalar(item)
            keys.append((dims, item.dtype, item._spec.xp, roles))
        else:
            keys.append(type(item))
    return (containers, keys, RECORDER.get() is None), inputs


def _constant(item: Any) -> object:
    if isinstance(item, np.ndarray):
        raise TraceError("compile: an argument is an ndarray; convert it with dt.asarray")
    plain = isinstance(item, Dim) or not hasattr(item, "__dict__")
    if plain and isinstance(item, int | float | complex | str | np.generic | np.dtype):
        return type(item), repr(item)  # 1, 1.0 and True differ, as do 0.0 and -0.0
    return id(item), item  # kept alive, so that its id stays its own
