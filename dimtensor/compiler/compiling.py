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

from dimtensor.compiler.ir import Graph, Text
from dimtensor.compiler.native.running import Runner
from dimtensor.compiler.proof.captured import Captured, Guards
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.proof.memory import check_sharing
from dimtensor.compiler.rewrites import rewrite
from dimtensor.compiler.rewrites.cleanup import replace_updates
from dimtensor.compiler.trace import Trace
from dimtensor.compiler.tracing import Tracer, is_input
from dimtensor.core.access import RECORDER, is_scalar, is_tracked
from dimtensor.core.op import ACTIVE, Args, Kwargs
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim
from dimtensor.infer.inference import Inference
from dimtensor.infer.placeholders import TraceError
from dimtensor.infer.trees import leaves, nesting

__all__ = ["compile"]

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
G = TypeVar("G", bound=Callable[..., Any])

MAX_TRACES = 32
MAX_GRAPHS = 32
"""A compiled function keeps this many traces, and each trace the graphs of this many sizes."""

MAX_UNUSED = 8
"""So many traces in a row that serve one call each show something that changes in every call."""

MAX_PAUSE = 255
"""After a trace that was of no use, calls go untraced: twice as many each time, up to this."""


@dataclass(eq=False)
class _Entry:
    """A trace, with all that must hold for it to stand for a call."""

    signature: object
    trace: Trace
    guards: Guards
    tracked: list[tuple[Tensor, bool]]  # each captured tensor, and whether the tape tracks it
    handles: bool  # whether the function may catch an error that an op raises
    replays: dict[object, Runner | None] = field(default_factory=dict)
    reused: bool = False

    def holds(self) -> bool:
        tape = RECORDER.get()
        return self.guards.hold() and (
            tape is None or all(tape.tracks(x) == tracked for x, tracked in self.tracked)
        )

    def replay(self, inputs: list[Any], check: Callable[[Graph], None] | None = None) -> Any:
        if self.trace.takes and not self.trace.takes(inputs):
            return None
        sizes = tuple([x._spec if isinstance(x, Tensor) else (type(x), x) for x in inputs])
        if sizes in self.replays:
            return self.replays[sizes]
        try:
            graph = self.trace.specialized(inputs)
        except Unprovable:
            if check is not None:
                raise
            graph = None
        if graph is not None and check is not None:
            check(graph)
        if len(self.replays) >= MAX_GRAPHS:
            self.replays.clear()
        replay = self.replays[sizes] = None if graph is None else Runner(rewrite(graph))
        return replay


class Compiled(Generic[F]):
    """What `compile` returns. Other attributes are those of the function or module."""

    def __init__(self, function: F) -> None:
        if not callable(function):
            raise TypeError(f"compile: expected a function or a module, got {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: F = function
        self._entries: deque[_Entry] = deque(maxlen=MAX_TRACES)
        self._pause = 0  # the length of the next one
        self._paused = 0  # how many calls are still to go untraced

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if isinstance(ACTIVE.get(), Tracer | Inference):
            return function(*args, **kwargs)
        given = leaves((args, kwargs))
        inputs = [item for item in given if is_input(item)]
        signature = _signature(args, kwargs, given)
        found = self._found(signature, inputs)
        if found is None and self._paused:
            self._paused -= 1
            return function(*args, **kwargs)
        if found is None and (found := self._attempt(signature, inputs, args, kwargs)) is None:
            result = function(*args, **kwargs)
            self._set_back()
            return result
        entry, replay = found
        try:
            return replay([x for x in inputs if isinstance(x, Tensor)])
        except Exception:
            if not entry.handles:
                raise
        return function(*args, **kwargs)  # the replay has left no mark

    if TYPE_CHECKING:  # the function's own type, so that one that is generic in its dims stays so

        @property
        def __call__(self) -> F: ...

    else:
        __call__ = _call

    def graph(self, /, *args: Any, **kwargs: Any) -> str:
        """The ops that a call with these arguments replays, with their shapes, one to a line.

        If it would run as written instead, this says why.
        """
        given = leaves((args, kwargs))
        inputs = [item for item in given if is_input(item)]
        signature = _signature(args, kwargs, given)
        try:
            found = self._found(signature, inputs) or self._traced(signature, inputs, args, kwargs)
        except Unprovable as reason:
            return Text(f"not compiled: the function {reason}")
        return found[1].graph.listing()

    def _found(self, signature: object, inputs: list[Any]) -> tuple[_Entry, Runner] | None:
        for entry in tuple(self._entries):
            if entry.signature == signature and entry.holds() and (replay := entry.replay(inputs)):
                entry.reused = True
                return entry, replay
        return None

    def _attempt(
        self, signature: object, inputs: list[Any], args: Args, kwargs: Kwargs
    ) -> tuple[_Entry, Runner] | None:
        """A new trace; or None, with nothing changed, if the function is to run as written."""
        try:
            return self._traced(signature, inputs, args, kwargs)
        except TraceError:
            if not self._pause:  # a function that has run as written is not refused later
                raise
        except (Unprovable, Exception):  # it raises its own errors, after its own side effects
            pass
        return None

    def _traced(
        self, signature: object, inputs: list[Any], args: Args, kwargs: Kwargs
    ) -> tuple[_Entry, Runner]:
        state = Captured()
        tracer = Tracer(state)
        others = [item for item in leaves((args, kwargs)) if not is_input(item)]
        try:
            state.reach(self.__wrapped__, *others, *leaves(nesting((args, kwargs))))
            trace = tracer.run(self.__wrapped__, args, kwargs)
        except BaseException as error:
            state.restore_arrays()
            if isinstance(error, TraceError) and (tracer.stage.used or tracer.watcher.has_with):
                raise Unprovable(f"cannot be traced: {error}") from error
            raise
        tracked, handles = list(tracer.asked.values()), tracer.handles
        entry = _Entry(signature, trace, state.guards, tracked, handles)

        def check(graph: Graph) -> None:
            check_sharing(graph, state)
            if handles:
                replace_updates(graph)
                if not all(node.is_pure for node in graph.nodes):
                    raise Unprovable("may catch an error after a write in place or a random draw")

        if (replay := entry.replay(inputs, check)) is None:
            raise Unprovable("takes another path each time")
        if [x.reused for x in tuple(self._entries)[:MAX_UNUSED]] == [False] * MAX_UNUSED:
            self._set_back()
        self._entries.appendleft(entry)
        return entry, replay

    def _set_back(self) -> None:
        self._paused, self._pause = self._pause, min(2 * self._pause + 1, MAX_PAUSE)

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
        plain = isinstance(item, Dim) or not hasattr(item, "__dict__")
        if plain and isinstance(item, int | float | complex | str | np.generic | np.dtype):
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
    Dyn or named dim needs no new trace. A function that has side effects, or reads what cannot be
    checked for a change, such as the clock, runs as written; `graph` then says why. Code that
    needs a tensor's values, as `if x.sum() > 0` does, raises `TraceError`.
    """
    return Compiled(function)
