"""What must still be so, for a trace to stand for a call."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable
from functools import partial
from types import MappingProxyType
from typing import Any

from dimtensor import kernels

MISSING: Any = object()

_IN_C = kernels.guard_checker()


def entry_of(space: Any, name: str) -> Any:
    return space.get(name, MISSING)


def space_of(owner: Any) -> Any:
    return object.__getattribute__(owner, "__dict__")


_KINDS = (entry_of, type, getattr, space_of)  # as in kernels/csrc/python/guards.c


class Guards:
    """Reads, and the very object that each must give."""

    def __init__(self) -> None:
        self._reads: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._common: list[Any] = []  # those that C checks, four items each
        self._frozen: tuple[Any, ...] = ()

    def __len__(self) -> int:
        return len(self._reads) + len(self._common) // 4

    def add(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if function is entry_of and type(arguments[0]) is MappingProxyType:  # as a class has
            arguments = *gc.get_referents(arguments[0]), arguments[1]
        value = function(*arguments)
        if _IN_C and _is_common(function, *arguments):
            self._common += [_KINDS.index(function), *(*arguments, None)[:2], value]
        else:
            self._reads.append(partial(function, *arguments))
            self._values.append(value)
        return value

    def hold(self) -> bool:
        if len(self._frozen) != len(self._common):
            self._frozen = tuple(self._common)
        try:
            if _IN_C and not _IN_C(self._frozen, MISSING):
                return False
            return all(map(operator.is_, map(operator.call, self._reads), self._values))
        except (AttributeError, ValueError):  # a slot or a cell has been emptied
            return False


def _is_common(function: Callable[..., Any], *arguments: Any) -> bool:
    if function is entry_of:
        return type(arguments[0]) is dict
    if function is space_of:  # unless its class computes that
        classes = type(arguments[0]).__mro__
        member = next(vars(cls)["__dict__"] for cls in classes if "__dict__" in vars(cls))
        return type(member).__name__ == "getset_descriptor"
    return (function is type or function is getattr) and len(arguments) < 3
