"""Compiles without being asked, where that pays: for `generate` and the text classes."""

from __future__ import annotations

import functools
import gc
import operator
import weakref
from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.compiler.compiling import Compiled
from dimtensor.compiler.entries import MAX_GRAPHS
from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.tensor import Tensor

CALLS_BEFORE = 64
"""A shape is compiled once it has come so often: a short script would not win the time back."""

_MOST_COUNTED = 1024
_PLACE = "_automatic"


class _Quiet(Compiled[Any]):
    """It refuses nothing, and makes only rewrites that keep every bit."""

    _exact = True
    _refuses = False
    _owner: Callable[[], Any]

    def _accept(self, state: Captured) -> None:
        if state.has(self._owner()):
            raise Unprovable("gets at its model in another way than as self")


class _Methods:
    """It is kept in its model, and so must not hold that: the weights would outlive `del model`.

    So it traces a twin, which has the model's attributes.
    """

    def __init__(self, model: Any) -> None:
        self.owner, self.twin = weakref.ref(model), object.__new__(type(model))
        self.counts: Counter[object] = Counter()
        self.common: set[object] = set()
        self.compiled: dict[object, _Quiet] = {}

    def __reduce__(self) -> Any:
        return type(None), ()

    def __del__(self, collect: Callable[[], int] = gc.collect) -> None:
        """Graphs have cycles, in which the weights would wait for a full collection."""
        if self.compiled:
            self.compiled.clear()
            collect()

    def is_common(self, case: object) -> bool:
        """Count a call. No more cases become common than a trace keeps graphs for."""
        if case not in self.common and len(self.common) < MAX_GRAPHS:
            if len(self.counts) > _MOST_COUNTED:
                self.counts.clear()
            self.counts[case] += 1
            if self.counts[case] > CALLS_BEFORE:
                self.common.add(case)
        return case in self.common

    def compiled_for(self, model: Any, method: Any) -> _Quiet:
        own, twins = {**vars(model), _PLACE: None}, vars(self.twin)
        if [*own] != [*twins] or not all(map(operator.is_, own.values(), twins.values())):
            twins.clear()
            twins.update(own)
        if method not in self.compiled:
            made = _Quiet(MethodType(method, self.twin) if method else self.twin)
            made._owner, self.compiled[method] = self.owner, made
        return self.compiled[method]


def called(forward: Callable[..., Any], x: Tensor, /, **options: Any) -> Any:
    """`forward(x, **options)`, to the bit. A module or its method is replayed if it is common."""
    bound = type(forward) is MethodType
    model, method = (forward.__self__, forward.__func__) if bound else (forward, None)  # type: ignore
    idle = ACTIVE.get() is None and not OPEN_TAPES and kernels.path() != "portable"
    if not (idle and x._spec.xp is np and _can_have_a_twin(type(model))):
        return forward(x, **options)
    methods = vars(model).get(_PLACE)
    if methods is None or methods.owner() is not model:  # as in a copy
        methods = vars(model)[_PLACE] = _Methods(model)
    if not methods.is_common((method, x.shape)):
        return forward(x, **options)
    return methods.compiled_for(model, method)._run(forward, (x,), options)


@functools.lru_cache(maxsize=64)
def _can_have_a_twin(cls: type) -> bool:
    """Whether it is a module's class, whose instances are no more than their `__dict__`."""
    own = any(vars(base).get("__slots__") or "__del__" in vars(base) for base in cls.__mro__)
    return hasattr(cls, "named_modules") and cls.__new__ is object.__new__ and not own
