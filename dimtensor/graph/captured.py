"""The Python state that a traced function can reach, so that a change to it is noticed.

A trace bakes in what the function read from closures, globals and attributes: a layer's mode, a
dropout rate, which tensor a weight is. It is valid only while they hold the same objects.
"""

from __future__ import annotations

import argparse
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dimtensor.core.tensor import Tensor
from dimtensor.graph.hollow import Hollow, TraceError
from dimtensor.graph.trees import leaves

MAX_HOLDERS = 100_000
LONG = 10_000
"""A container with more items than this is data, and only its length is watched."""

_LEAVES = (type(None), int, float, complex, str, bytes, Tensor)
_MISSING = object()


@dataclass
class _Holder:
    owner: Any
    read: Callable[[], tuple[Any, ...]]
    seen: tuple[Any, ...]

    def unchanged(self) -> bool:
        now = self.read()
        return len(now) == len(self.seen) and all(map(operator.is_, now, self.seen))


class Captured:
    """A snapshot of all that can be reached from some objects, outside libraries."""

    def __init__(self, *roots: Any) -> None:
        self._holders: list[_Holder] = []
        self._names: set[str] = set()
        visited: dict[int, Any] = {}
        queue = deque(roots)
        while queue:
            value = queue.popleft()
            if isinstance(value, _LEAVES) or id(value) in visited:
                continue
            visited[id(value)] = value
            if len(visited) > MAX_HOLDERS:
                raise TraceError(
                    f"compile: the function can reach more than {MAX_HOLDERS:,} objects through "
                    "its closure, globals and attributes; pass it only what it needs"
                )
            for read in self._readers(value):
                self._holders.append(holder := _Holder(value, read, read()))
                queue.extend(holder.seen)
            queue.extend(_fixed_parts(value))

    def _readers(self, value: Any) -> Iterator[Callable[[], tuple[Any, ...]]]:
        if isinstance(value, dict | list | set | deque):
            if len(value) > LONG:
                length = len(value)
                yield lambda: (len(value) == length,)
            elif isinstance(value, dict):
                yield lambda: (*value, *value.values())
            else:
                yield lambda: tuple(value)
        elif isinstance(value, types.CellType):
            yield lambda: (_MISSING,) if value == types.CellType() else (value.cell_contents,)
        elif isinstance(value, types.FunctionType | types.ModuleType):
            if isinstance(value, types.FunctionType):
                self._names |= (names := _names_in(value.__code__))
                space = value.__globals__
            else:  # a module is met after the functions that name it and its attributes
                names, space = set(self._names), vars(value)
            if not _is_library(space.get("__name__")):
                for name in names & space.keys():
                    yield functools.partial(lambda name: (space.get(name, _MISSING),), name)
        elif isinstance(value, type):
            if not _is_library(value.__module__):
                yield lambda: tuple(v for k, v in vars(value).items() if k != "__slotnames__")
        elif _has_state(value):
            yield lambda: _attributes(value)

    def settle(self) -> None:
        """Stop watching what the traced call itself changed, such as a log or a counter.

        A change that a replay would have to repeat is refused, and undone where it is an attribute.
        """
        changed = [holder for holder in self._holders if not holder.unchanged()]
        self._holders = [holder for holder in self._holders if holder.unchanged()]
        stateful = [holder for holder in changed if _is_state(holder)]
        for holder in stateful:
            _restore(holder)
        if stateful:
            owner = type(stateful[0].owner).__name__
            raise TraceError(
                f"compile: the function stores a tensor or sets a module's attribute (in a "
                f"{owner}), which a replay would not repeat; return the value, or write in place"
            )

    def unchanged(self) -> bool:
        return all(holder.unchanged() for holder in self._holders)


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("dimtensor", "numpy")


def _has_state(value: Any) -> bool:
    ours = hasattr(type(value), "named_modules") or type(value).__module__.startswith("dimtensor.")
    plain = isinstance(value, types.SimpleNamespace | argparse.Namespace)
    return ours or plain or not _is_library(type(value).__module__)


def _state(value: Any) -> dict[str, Any]:
    state: dict[str, Any] = getattr(value, "__dict__", {})
    if hasattr(type(value), "__slots__"):
        names = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        return {name: getattr(value, name, _MISSING) for name in names if name[:2] != "__"} | state
    return state


def _attributes(value: Any) -> tuple[Any, ...]:
    state = _state(value)
    return (*state, *state.values())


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
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property | staticmethod | classmethod):
        return (value.fget,) if isinstance(value, property) else (value.__func__,)
    return value.__bases__ if isinstance(value, type) else (type(value),)


def _is_state(holder: _Holder) -> bool:
    stored = any(isinstance(item, Hollow) for item in leaves(holder.read()))
    return stored or hasattr(type(holder.owner), "named_modules")


def _restore(holder: _Holder) -> None:
    owner, half = holder.owner, len(holder.seen) // 2
    if isinstance(owner, list):
        owner[:] = holder.seen
    elif isinstance(owner, types.CellType):
        owner.cell_contents = holder.seen[0]
    elif isinstance(owner, dict) or not (callable(owner) and hasattr(owner, "__name__")):
        state = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
        state.clear()
        state.update(zip(holder.seen[:half], holder.seen[half:], strict=False))
