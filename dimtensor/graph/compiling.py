"""`compile`: traces a function, rewrites the trace, and replays it."""

from __future__ import annotations

import functools
import sys
import types
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from dimtensor.core.access import RECORDER, is_tracked
from dimtensor.core.op import ACTIVE, Args, Kwargs
from dimtensor.core.scalars import is_scalar
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim
from dimtensor.graph.captured import Captured
from dimtensor.graph.hollow import TraceError
from dimtensor.graph.inference import Inference
from dimtensor.graph.replay import Replay
from dimtensor.graph.rewrites import rewrite
from dimtensor.graph.trace import Trace
from dimtensor.graph.tracing import Tracer, is_input
from dimtensor.graph.trees import leaves, nesting

__all__ = ["compile"]

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
G = TypeVar("G", bound=Callable[..., Any])

MAX_TRACES = 32
MAX_GRAPHS = 32
"""A compiled function keeps this many traces, and each trace the graphs of this many sizes."""


@dataclass(eq=False)
class _Entry:
    """A trace, with all that must hold for it to stand for a call."""

    signature: object
    trace: Trace
    state: Captured
    tensors: list[tuple[Tensor, Any, bool]]  # each captured tensor, its layout, and if tracked
    replays: dict[object, Replay | None] = field(default_factory=dict)

    def replay(self, inputs: list[Any]) -> Replay | None:
        if not self.state.unchanged():
            return None
        recording = RECORDER.get() is not None
        for x, layout, tracked in self.tensors:
            same = x._spec is layout or _same(x._spec, layout)
            if not same or (recording and is_tracked(x)) != tracked:
                return None
        sizes = tuple([x._spec if isinstance(x, Tensor) else (type(x), x) for x in inputs])
        if sizes in self.replays:
            return self.replays[sizes]
        graph = self.trace.specialized(inputs)
        if len(self.replays) >= MAX_GRAPHS:
            self.replays.clear()
        replay = self.replays[sizes] = None if graph is None else Replay(rewrite(graph))
        return replay


def _same(a: Any, b: Any) -> bool:
    return bool(a.dtype == b.dtype and a.xp is b.xp and repr(a.dims) == repr(b.dims))


class Compiled(Generic[F]):
    """What `compile` returns. Other attributes are those of the function or module."""

    def __init__(self, function: F) -> None:
        if not callable(function):
            raise TypeError(f"compile: expected a function or a module, got {function!r}")
        self.__wrapped__: F = function
        self._entries: deque[_Entry] = deque(maxlen=MAX_TRACES)
        functools.update_wrapper(self, function, updated=())

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(ACTIVE.get(), Tracer | Inference):
            return self.__wrapped__(*args, **kwargs)
        replay, inputs = self._prepared(args, kwargs)
        return replay([x for x in inputs if isinstance(x, Tensor)])

    if TYPE_CHECKING:  # the function's own type, so that one that is generic in its dims stays so

        @property
        def __call__(self) -> F: ...

    else:
        __call__ = _call

    def graph(self, *args: Any, **kwargs: Any) -> str:
        """The ops that a call with these arguments runs, with their shapes, one to a line."""
        return self._prepared(args, kwargs)[0].graph.listing()

    def _prepared(self, args: Args, kwargs: Kwargs) -> tuple[Replay, list[Any]]:
        given = leaves((args, kwargs))
        inputs = [item for item in given if is_input(item)]
        signature = _signature(args, kwargs, given)
        for entry in tuple(self._entries):
            if entry.signature == signature and (replay := entry.replay(inputs)):
                return replay, inputs
        classes = leaves(nesting((args, kwargs)))
        state = Captured(self.__wrapped__, *given, *classes)
        tracer = Tracer(state)
        try:
            trace = tracer.run(self.__wrapped__, args, kwargs)
        finally:
            state.settle()
        tensors = [(x, x._spec, tracked) for x, tracked in tracer.asked.values()]
        entry = _Entry(signature, trace, state, tensors)
        if (replay := entry.replay(inputs)) is None:
            raise TraceError("compile: the function's state changed while it was being traced")
        self._entries.appendleft(entry)
        return replay, inputs

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.__wrapped__, name)
        if getattr(found, "__self__", None) is not self.__wrapped__:
            return found

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:  # `compile(model).eval()` stays compiled
            result = found(*args, **kwargs)
            return self if result is self.__wrapped__ else result

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]  # type: ignore[index]

    def __repr__(self) -> str:
        return f"compile({self.__wrapped__!r})"

    def __reduce__(self) -> Any:
        """A copy has no traces, as they hold the original's weights."""
        name = vars(self).get("__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        # As a decorator it took its function's name, under which pickle would look for that.
        return name if found is self else (Compiled, (self.__wrapped__,))


def uncompiled(value: Any) -> Any:
    """The function or module behind a compiled one. Anything else is left as it is."""
    return uncompiled(value.__wrapped__) if isinstance(value, Compiled) else value


def _signature(args: Args, kwargs: Kwargs, given: list[Any]) -> object:
    """Equal for calls that differ only in their data and in the sizes of Dyn and named dims."""
    places = {id(item): place for place, item in enumerate(given)}

    def key(item: Any) -> object:
        if isinstance(item, Tensor):
            dims = [int(dim) if dim.is_const else type(dim) for dim in item.dims]
            roles = places[id(item)], is_tracked(item), is_scalar(item)
            return dims, item.dtype, item._spec.xp, roles
        if isinstance(item, np.ndarray):
            raise TraceError("compile: an argument is an ndarray; convert it with dt.asarray")
        if isinstance(item, Dim) and not item.is_const:
            return type(item)
        if isinstance(item, int | float | complex | str | np.generic | np.dtype):
            return type(item), repr(item)  # 1, 1.0 and True differ, as do 0.0 and -0.0
        return id(item), item  # kept alive, so that its id stays its own

    return nesting((args, kwargs)), list(map(key, given)), RECORDER.get() is None


def compile(function: G, /) -> Compiled[G]:
    """Trace a function or a module on its first call, fuse what can be fused, and replay that.

    >>> @dt.compile
    ... def update(z, a, b):
    ...     return 0.5 * z + 2 * (a @ b)
    >>> update.graph(dt.zeros((Batch(2), 5)), dt.zeros((Batch(2), 3)), dt.zeros((3, 5)))
    x0: float32(Batch=2, 5) = input
    x1: float32(Batch=2, 3) = input
    x2: float32(3, 5) = input
    t0: float32(Batch=2, 5) = gemm(x1, x2, x0, alpha=2.0, beta=0.5)
    return t0

    Values, dims, errors and gradients are those of the function, up to rounding. A new size of a
    Dyn or named dim needs no new trace. Python side effects, such as printing, happen only while
    tracing. Code that needs a tensor's values, as `if x.sum() > 0` does, raises `TraceError`.
    """
    return Compiled(function)
