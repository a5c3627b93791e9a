"""The Python state that a traced function can reach, so that a change to it is noticed.

A trace bakes in what the function read from closures, globals and attributes: a layer's mode, a
dropout rate, which tensor a weight is. It is valid only while they hold the same objects.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from dimtensor.core.devices import LIBRARIES
from dimtensor.core.tensor import Tensor
from dimtensor.graph.effects import Effects
from dimtensor.graph.hollow import Hollow, TraceError
from dimtensor.graph.trees import leaves

MAX_HOLDERS = 100_000
LONG = 10_000
"""A container or an ndarray with more items than this is data, and only its length is watched."""

_LEAVES = (type(None), int, float, complex, str, bytes, Tensor)
_MISSING = object()


class _Holder:
    """Something that can change, read as a dict of what it holds."""

    def __init__(self, owner: Any, read: Callable[[], dict[Any, Any]]) -> None:
        self.owner, self.read, self.seen = owner, read, dict(read())

    def unchanged(self) -> bool:
        now, seen = self.read(), self.seen
        return (
            len(now) == len(seen)
            and all(map(operator.is_, now.values(), seen.values()))
            and all(map(operator.eq, now, seen))
        )

    def is_state(self) -> bool:
        """Whether what changed is a module's attribute, or a tensor that came or went."""
        now = self.read()
        gone = [item for key, item in self.seen.items() if now.get(key, _MISSING) is not item]
        return (
            hasattr(type(self.owner), "named_modules")
            or any(isinstance(item, Hollow) for item in leaves(dict(now)))
            or any(isinstance(item, Tensor | np.ndarray) for item in leaves(gone))
        )

    def restore(self) -> None:
        owner = self.owner
        if isinstance(owner, dict | list | deque) and len(owner) > LONG:  # its items were not noted
            return
        if isinstance(owner, list | deque):
            owner.clear()
            owner.extend(self.seen.values())
        elif isinstance(owner, types.CellType):
            owner.cell_contents = self.seen.get(0)
        elif isinstance(owner, types.FunctionType | types.ModuleType):
            _globals(owner).update({k: v for k, v in self.seen.items() if v is not _MISSING})
        elif not isinstance(owner, type):
            state = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
            for key in self.read().keys() - self.seen.keys():
                state.pop(key, None)
            state.update(self.seen)

    def rest(self) -> _Holder:
        """A holder of only those of this one's items that have not changed."""
        now = self.read()
        keys = [key for key, item in self.seen.items() if now.get(key, _MISSING) is item]
        return _Holder(self.owner, lambda: _picked(self.read(), keys))


class Captured:
    """A snapshot of all that can be reached from some objects, outside libraries."""

    def __init__(self, *roots: Any) -> None:
        self._holders: list[_Holder] = []
        self._names: set[str] = set()  # all that the functions which were met refer to
        self._visited: dict[int, Any] = {}
        self._visit(roots)
        # Which attributes of a module matter is known only when all functions have been met.
        while pending := self._modules_with_unread_names():
            for module, names in pending:
                self._visit(self._watch(module, functools.partial(_picked, vars(module), names)))
        found = self._visited.values()
        self._effects = Effects(found, self._names)
        self._arrays = [x for x in found if isinstance(x, np.ndarray)]
        self._contents = [(x, x.tobytes()) for x in self._arrays if x.size <= LONG]

    def _visit(self, roots: Iterable[Any]) -> None:
        queue = deque(roots)
        while queue:
            value = queue.popleft()
            if isinstance(value, _LEAVES) or id(value) in self._visited:
                continue
            self._visited[id(value)] = value
            if len(self._visited) > MAX_HOLDERS:
                raise TraceError(
                    f"compile: the function can reach more than {MAX_HOLDERS:,} objects through "
                    "its closure, globals and attributes; pass it only what it needs"
                )
            if read := self._reader(value):
                queue.extend(self._watch(value, read))
            queue.extend(_fixed_parts(value))

    def _watch(self, owner: Any, read: Callable[[], dict[Any, Any]]) -> Iterable[Any]:
        self._holders.append(holder := _Holder(owner, read))
        return holder.seen.values()

    def _modules_with_unread_names(self) -> list[tuple[types.ModuleType, set[str]]]:
        unread = {
            module: self._names & vars(module).keys()
            for module in self._visited.values()
            if isinstance(module, types.ModuleType) and not _is_library(module.__name__)
        }
        for holder in self._holders:
            if isinstance(holder.owner, types.ModuleType):
                unread[holder.owner] -= holder.seen.keys()
        return [(module, names) for module, names in unread.items() if names]

    def _reader(self, value: Any) -> Callable[[], dict[Any, Any]] | None:
        if isinstance(value, dict | list | set | deque):
            if len(value) > LONG:
                return lambda: {len(value): None}
            return lambda: value if isinstance(value, dict) else dict(enumerate(value))
        if isinstance(value, types.CellType):
            return lambda: {} if value == types.CellType() else {0: value.cell_contents}
        if isinstance(value, types.FunctionType):
            if _is_library(value.__globals__.get("__name__")):
                return None
            self._names |= (names := _names_in(value.__code__))
            return functools.partial(_picked, value.__globals__, names & value.__globals__.keys())
        if isinstance(value, type):
            if _is_library(value.__module__):
                return None
            return lambda: {k: v for k, v in vars(value).items() if k != "__slotnames__"}
        return functools.partial(_state, value) if _has_state(value) else None

    def reaches(self, value: Any) -> bool:
        return id(value) in self._visited

    def shares_memory_with(self, array: Any) -> bool:
        return any(np.may_share_memory(array, other) for other in self._arrays)

    def settle(self) -> None:
        """Stop watching what the traced call itself changed, such as a log or a counter.

        A change that a replay would have to repeat is refused, and undone where it is an attribute.
        """
        self._effects.clear_memos()
        stateful = [x for x in self._holders if not x.unchanged() and x.is_state()]
        for holder in stateful:
            holder.restore()
        if stateful:
            owner = type(stateful[0].owner).__name__
            raise TraceError(
                f"compile: the function stores a tensor, removes one or sets a module's attribute "
                f"(in a {owner}), which a replay would not repeat; return the value, or write in "
                "place"
            )
        self._effects.refuse_draws()
        self._holders = [x if x.unchanged() else x.rest() for x in self._holders]

    def unchanged(self) -> bool:
        return all(map(_Holder.unchanged, self._holders)) and all(
            array.tobytes() == contents for array, contents in self._contents
        )


def _picked(space: dict[Any, Any], keys: Collection[Any]) -> dict[Any, Any]:
    return dict(zip(keys, map(space.get, keys, itertools.repeat(_MISSING)), strict=True))


def _globals(owner: types.FunctionType | types.ModuleType) -> dict[str, Any]:
    return owner.__globals__ if isinstance(owner, types.FunctionType) else vars(owner)


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("dimtensor", "numpy", *LIBRARIES)


def _has_state(value: Any) -> bool:
    ours = hasattr(type(value), "named_modules") or type(value).__module__.startswith("dimtensor.")
    plain = isinstance(value, types.SimpleNamespace | argparse.Namespace)
    return ours or plain or not _is_library(type(value).__module__)


def _state(value: Any) -> dict[str, Any]:
    state: dict[str, Any] = getattr(value, "__dict__", {})
    if memos := getattr(type(value), "_UNTRACED", ()):
        state = {name: item for name, item in state.items() if name not in memos}
    if names := _slots_of(value.__class__):
        return {name: getattr(value, name, _MISSING) for name in names} | state
    return state


@functools.lru_cache(maxsize=1024)
def _slots_of(cls: Any) -> list[str]:
    names = (name for base in cls.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in names if name[:2] != "__"]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _fixed_parts(value: Any) -> Iterable[Any]:
    """What an object refers to and cannot be made to drop."""
    if isinstance(value, tuple | frozenset):
        return value if len(value) <= LONG else ()
    if isinstance(value, types.FunctionType):
        parts = (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
        return () if hasattr(value, "op") else (*parts, getattr(value, "__wrapped__", None))
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, types.BuiltinMethodType):
        return (value.__self__,)
    if hasattr(type(value), "cache_clear"):
        return (getattr(value, "__wrapped__", None),)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property | staticmethod | classmethod):
        return (value.fget,) if isinstance(value, property) else (value.__func__,)
    return value.__bases__ if isinstance(value, type) else (type(value),)
