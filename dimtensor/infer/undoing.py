"""Undoes what code stores while it runs on specs, so that it can go on to run on data."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dimtensor.core.tensor import Tensor
from dimtensor.infer.ownership import is_library, is_machinery
from dimtensor.infer.placeholders import Placeholder
from dimtensor.infer.sizes import StandIn
from dimtensor.infer.trees import leaves

LONG = 10_000
"""A container with more items is data, and is not looked into."""

_MEMO = type(functools.cache(id))


@contextlib.contextmanager
def undone(*roots: Any) -> Iterator[None]:
    """Afterwards modules are as they were, with all that they hold, and no tensor is lost.

    Other objects keep a spec that is added to them, which is a way to look at one.
    """
    held, memos = _survey(roots)
    try:
        yield
    finally:
        for holder, before, in_module in held:
            now = _contents(holder)
            if now.keys() == before.keys() and all(
                map(operator.is_, now.values(), before.values())
            ):
                continue
            gone = leaves([x for key, x in before.items() if now.get(key) is not x])
            if in_module or any(_has_data(x) for x in gone):
                _restore(holder, before)
        for memo in memos:
            if any(
                issubclass(type(x), Placeholder | StandIn) for x in leaves(gc.get_referents(memo))
            ):
                memo.cache_clear()


def _survey(roots: Iterable[Any]) -> tuple[list[tuple[Any, dict[Any, Any], bool]], list[Any]]:
    """What each holder that can be reached holds and whether it is a module's, and the memos."""
    held, memos, seen = [], [], set()
    waiting = [(root, False) for root in roots]
    while waiting:
        value, in_module = waiting.pop()
        cls = type(value)
        if issubclass(cls, int | float | str | Tensor) or (id(value), in_module) in seen:
            continue
        seen.add((id(value), in_module))
        if cls is _MEMO:
            memos.append(value)
        if _is_holder(value):
            is_code = cls is types.FunctionType  # its globals are no part of a module that holds it
            in_module = (in_module and not is_code) or hasattr(cls, "named_modules")
            held.append((value, before := _contents(value), in_module))
            waiting += [(item, in_module) for item in before.values()]
        if cls is tuple and len(value) <= LONG:
            waiting += [(item, in_module) for item in value]
        waiting += [(part, False) for part in _code_of(value)]
    return held, memos


def _has_data(value: Any) -> bool:
    return issubclass(type(value), Tensor | np.ndarray) and not issubclass(type(value), Placeholder)


def _is_container(cls: type) -> bool:
    return issubclass(cls, dict | list | deque) and not hasattr(cls, "named_modules")


def _is_holder(value: Any) -> bool:
    cls = type(value)
    if _is_container(cls):
        return len(value) <= LONG
    if cls is types.FunctionType:
        return not _is_foreign(value.__globals__.get("__name__"))
    others = is_library(cls.__module__) or is_machinery(cls) or issubclass(cls, type)
    return cls in (types.CellType, types.SimpleNamespace) or not others


def _is_foreign(module: object) -> bool:
    return is_library(module) or str(module).startswith("dimtensor.")


def _code_of(value: Any) -> Iterable[Any]:
    """The functions that a value stands for or has as methods, and a function's cells."""
    cls = type(value)
    if cls is types.FunctionType:
        cells = value.__closure__ if _is_holder(value) else None
        return (*(cells or ()), vars(value).get("__wrapped__"))
    if cls is types.MethodType:
        return value.__self__, value.__func__
    if cls is functools.partial:
        return value.func, value.args, value.keywords
    if issubclass(cls, type):
        ours = (base for base in value.__mro__ if not _is_foreign(base.__module__))
        return [x for base in ours for x in vars(base).values() if callable(x)]
    return (cls,) if hasattr(cls, "named_modules") else ()


def _names(code: types.CodeType) -> set[str]:
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _contents(holder: Any) -> dict[Any, Any]:
    """A holder's items or attributes, a cell's value, or the globals that a function names."""
    cls = type(holder)
    if cls is types.CellType:
        return {} if holder == types.CellType() else {"cell_contents": holder.cell_contents}
    if cls is types.FunctionType:
        space = holder.__globals__
        return {name: space[name] for name in sorted(_names(holder.__code__) & space.keys())}
    if _is_container(cls):
        return dict(dict.items(holder) if issubclass(cls, dict) else enumerate(holder))
    try:
        state: Any = object.__getstate__(holder)
    except TypeError:  # it is written in C
        return {}
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def _restore(holder: Any, before: dict[Any, Any]) -> None:
    cls = type(holder)
    if cls is types.FunctionType:
        holder.__globals__.update(before)
    elif _is_container(cls):
        holder.clear()
        if issubclass(cls, dict):
            holder.update(before)
        else:
            holder.extend(before.values())
    else:
        for name in _contents(holder).keys() - before.keys():
            object.__delattr__(holder, name)
        for name, value in before.items():
            object.__setattr__(holder, name, value)
