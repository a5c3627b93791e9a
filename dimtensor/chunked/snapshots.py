"""A function and its arguments as they are now, for work that is done later."""

from __future__ import annotations

import contextlib
import copy
import dis
import functools
import pickle
import random
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from dimtensor.infer.trees import mapped

_STREAMS = (np.random.Generator, np.random.RandomState, random.Random)
"""A copy of one would repeat its numbers."""


class Snapshot:
    """Takes deep copies, which also reach what a function names: its closure and its globals.

    What cannot be copied, or is reached only through a class or another module, stays shared.
    """

    def __init__(self) -> None:
        self._memo: dict[int, Any] = {}

    def copies(self) -> set[int]:
        """The ids of the objects that it has made."""
        return set(map(id, self._memo.values()))

    def of(self, value: Any) -> Any:
        if type(value) in (list, dict, set) and not value:
            return value  # it has nothing to give, and may be there to collect
        if type(value) in (tuple, list, dict):
            return mapped(value, self.of)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.of(value.__self__))
        if type(value) is functools.partial:
            return functools.partial(
                self.of(value.func), *self.of(value.args), **self.of(value.keywords)
            )
        if not isinstance(value, _STREAMS):
            memo = dict(self._memo)  # a copy that fails leaves half-made objects in it
            with contextlib.suppress(TypeError, RuntimeError, pickle.PicklingError):
                value, self._memo = copy.deepcopy(value, memo), memo
        return value

    def _function(self, old: FunctionType) -> Any:
        if id(old) in self._memo or old.__globals__.get("__name__", "").startswith("dimtensor."):
            return self._memo.get(id(old), old)
        names, cells = dict(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        new = self._memo[id(old)] = FunctionType(old.__code__, names, old.__name__, None, cells)
        for name in _names_in(old.__code__) & names.keys():
            value = names[name]
            if not isinstance(value, FunctionType) or value.__globals__ is old.__globals__:
                names[name] = self.of(value)
        for cell, source in zip(cells, old.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                cell.cell_contents = self.of(source.cell_contents)
        new.__defaults__, new.__kwdefaults__ = self.of((old.__defaults__, old.__kwdefaults__))
        vars(new).update(vars(old))
        return new


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, CodeType))
    read = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    return set(read).union(*inner)
