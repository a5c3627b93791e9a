"""Compiles without being asked, where that pays: for `generate` and the text classes."""

from __future__ import annotations

import gc
import operator
import weakref
from collections import deque
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.compiler.compiling import MAX_TRACES, Compiled
from dimtensor.compiler.entries import MAX_GRAPHS, Tally
from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.varying import OtherPath
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.tensor import Tensor

CALLS_BEFORE = 64
"""A shape is compiled once it has come so often: a short script would not win the time back."""

_PLACE = "_automatic"


class _Quiet(Compiled[Any]):
    """It refuses nothing, and makes only rewrites that keep every bit."""

    _exact = True
    _refuses = False
    _longest_pause = 1 << 14  # a trace that fails can take as long as fifty steps

    def __init__(self, function: Callable[..., Any], owner: Callable[[], Any]) -> None:
        super().__init__(function)
        self._owner, self._pause = owner, CALLS_BEFORE

    def _anew(self, *args: Any, **kwargs: Any) -> Any:
        """The traces of a model that has changed are dropped, as they hold its old layers."""
        entries = tuple(self._entries)
        if len(kept := [entry for entry in entries if entry.holds()]) < len(entries):
            self._entries = deque(kept, MAX_TRACES)
            self._set_back()
        return super()._anew(*args, **kwargs)

    def _accept(self, state: Captured) -> None:
        if state.has(self._owner()):
            raise Unprovable("gets at its model in another way than as self")


class _Methods:
    """It is kept in its model, and so must not hold that: the weights would outlive `del model`.

    So it traces a twin, which has the model's attributes.
    """

    def __init__(self, model: Any) -> None:
        self.owner, self.twin = weakref.ref(model), object.__new__(type(model))
        self.tally = Tally()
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
        has_room = case not in self.common and len(self.common) < MAX_GRAPHS
        if has_room and self.tally.passes(case, CALLS_BEFORE):
            self.common.add(case)
        return case in self.common

    def is_alike(self, model: Any) -> bool:
        own, twins = {**vars(model), _PLACE: None}, vars(self.twin)
        same = [*own] == [*twins] and all(map(operator.is_, own.values(), twins.values()))
        return same and type(model) is type(self.twin)

    def compiled_for(self, model: Any, method: Any) -> _Quiet:
        if not self.is_alike(model):
            object.__setattr__(self.twin, "__class__", type(model))
            vars(self.twin).clear()
            vars(self.twin).update({**vars(model), _PLACE: None})
        if method not in self.compiled:
            function = MethodType(method, self.twin) if method else self.twin
            self.compiled[method] = _Quiet(function, self.owner)
        return self.compiled[method]


def called(forward: Callable[..., Any], x: Tensor, /, **options: Any) -> Any:
    """`forward(x, **options)`, to the bit. A module or its method is replayed if it is common."""
    return Steps(forward, **options)(x)


class Steps:
    """`called`, again and again with the same options and with tensors of one layout."""

    def __init__(self, forward: Any, /, **options: Any) -> None:
        self._forward, self._options = forward, options
        bound = type(forward) is MethodType
        self._model: Any = forward.__self__ if bound else forward
        self._method: Any = forward.__func__ if bound else None
        self._replayed: list[Any] = []  # the entry and the call of the last step, if it had any
        self.steady = False

    def __call__(self, x: Tensor) -> Any:
        model, before, self._replayed, self.steady = self._model, self._replayed, [], False
        if not (_is_idle() and x._spec.xp is np and _can_have_a_twin(type(model))):
            return self._forward(x, **self._options)
        methods = vars(model).get(_PLACE)
        if methods is None or methods.owner() is not model:  # as in a copy
            methods = vars(model)[_PLACE] = _Methods(model)
        if not methods.is_common((self._method, x.shape)):
            return self._forward(x, **self._options)
        self._methods, now = methods, self._replayed
        compiled = methods.compiled_for(model, self._method)
        result = compiled._run(self._forward, (x,), self._options, now)
        # What two steps running have chosen, the next would choose too.
        self.steady = bool(before and now) and before[1].runner is now[1].runner
        return result

    def again(self, *, undisturbed: bool) -> Any:
        """The last call once more, for less work; or None. Its tensor may have new values.

        Nothing else may have changed the caches. If it is `undisturbed`, no code of the user's has
        run since, and no guard is checked.
        """
        if not (self.steady and _is_idle()):
            return None
        entry, call = self._replayed
        if not (undisturbed or (self._methods.is_alike(self._model) and entry.holds())):
            return None
        try:
            return call()
        except Exception as error:
            if not (entry.handles or isinstance(error, OtherPath)):
                raise
        self.steady = False
        return None


def _is_idle() -> bool:
    return ACTIVE.get() is None and not OPEN_TAPES and kernels.path() != "portable"


def _can_have_a_twin(cls: Any) -> bool:
    """Whether it is a module's class, whose instances are no more than their `__dict__`."""
    own = any(vars(base).get("__slots__") or "__del__" in vars(base) for base in cls.__mro__)
    return hasattr(cls, "named_modules") and cls.__new__ is object.__new__ and not own
