"""`compile`: traces a function, rewrites the trace, and replays it."""

from __future__ import annotations

import functools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from dimtensor.compiler.arguments import is_input, signature_of, taken_apart
from dimtensor.compiler.entries import MAX_GRAPHS, Call, Entry, Rare
from dimtensor.compiler.ir import Graph, Text
from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.proof.memory import check_sharing
from dimtensor.compiler.rewrites.cleanup import replace_updates
from dimtensor.compiler.tracing import Tracer
from dimtensor.compiler.varying import OtherPath
from dimtensor.core.op import ACTIVE, Args, Kwargs
from dimtensor.infer.inference import Inference
from dimtensor.infer.placeholders import TraceError
from dimtensor.infer.trees import leaves

__all__ = ["compile"]

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
G = TypeVar("G", bound=Callable[..., Any])

MAX_TRACES = 32
"""A compiled function keeps this many traces."""

MAX_UNUSED = 8
"""So many traces in a row that serve one call each show something that changes in every call."""

MAX_PAUSE = 255
"""After a trace that was of no use, calls go untraced: twice as many each time, up to this."""


class Compiled(Generic[F]):
    """What `compile` returns. Other attributes are those of the function or module."""

    _exact = False  # whether to make only rewrites that keep every bit
    _refuses = True  # whether to raise `TraceError`
    _longest_pause = MAX_PAUSE

    def __init__(self, function: F) -> None:
        if not callable(function):
            raise TypeError(f"compile: expected a function or a module, got {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: F = function
        self._entries: deque[Entry] = deque(maxlen=MAX_TRACES)
        self._pause = 0  # the length of the next one
        self._paused = 0  # how many calls are still to go untraced

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.__wrapped__, args, kwargs)

    def _run(
        self, function: Callable[..., Any], args: Args, kwargs: Kwargs, replayed: Any = None
    ) -> Any:
        """A replay, whose entry and call are put in the list `replayed`; or else `function`'s."""
        if isinstance(ACTIVE.get(), Tracer | Inference):
            return function(*args, **kwargs)
        signature, inputs = signature_of(*taken_apart((args, kwargs)))
        strayed = False
        for entry, call in self._found(signature, inputs):
            if call is None:
                break
            try:
                result = call()
            except OtherPath:
                strayed = True
                continue
            except Exception:
                if not entry.handles:
                    raise
                break
            entry.reused = True
            if replayed is not None:
                replayed[:] = entry, call
            return result
        else:
            return self._anew(function, signature, inputs, args, kwargs, strayed=strayed)
        return function(*args, **kwargs)  # the replay has left no mark

    def _anew(
        self,
        function: Callable[..., Any],
        signature: object,
        inputs: list[Any],
        args: Args,
        kwargs: Kwargs,
        *,
        strayed: bool,
    ) -> Any:
        if self._paused:
            self._paused -= 1
            return function(*args, **kwargs)
        if (found := self._attempt(signature, inputs, args, kwargs)) is None:
            result = function(*args, **kwargs)
            self._set_back()
            return result
        if strayed:  # which may be so at every few lengths
            self._set_back()
        entry, call = found
        try:
            return call()
        except Exception as error:
            if not (entry.handles or isinstance(error, OtherPath)):
                raise
        return function(*args, **kwargs)

    if TYPE_CHECKING:  # the function's own type, so that one that is generic in its dims stays so

        @property
        def __call__(self) -> F: ...

    else:
        __call__ = _call

    def graph(self, /, *args: Any, **kwargs: Any) -> str:
        """The ops that a call with these arguments replays, with their shapes, one to a line.

        If it would run as written instead, this says why.
        """
        signature, inputs = signature_of(*taken_apart((args, kwargs)))
        try:
            found = next(self._found(signature, inputs), None)
            _, call = found or self._traced(signature, inputs, args, kwargs)
            if call is None:
                raise Unprovable(f"has had over {MAX_GRAPHS} sizes, of which this is a rare one")
        except Unprovable as reason:
            return Text(f"not compiled: the function {reason}")
        return call.runner.graph.listing()

    def _found(self, signature: object, inputs: list[Any]) -> Iterator[tuple[Entry, Call | None]]:
        """The last has no call if these sizes are too rare for a graph, and so for a trace."""
        rare = None
        for entry in tuple(self._entries):
            if entry.signature == signature and entry.holds():
                try:
                    if call := entry.replay(inputs):
                        yield entry, call
                except Rare:
                    rare = entry
        if rare:
            yield rare, None

    def _attempt(
        self, signature: object, inputs: list[Any], args: Args, kwargs: Kwargs
    ) -> tuple[Entry, Call] | None:
        """A new trace; or None, with nothing changed, if the function is to run as written."""
        try:
            return self._traced(signature, inputs, args, kwargs)
        except TraceError:
            if self._refuses and not self._pause:  # once it has run as written, it is not refused
                raise
        except (Unprovable, Exception):  # it raises its own errors, after its own side effects
            pass
        return None

    def _traced(
        self, signature: object, inputs: list[Any], args: Args, kwargs: Kwargs
    ) -> tuple[Entry, Call]:
        state = Captured()
        tracer = Tracer(state)
        items, containers = taken_apart((args, kwargs))
        others = [item for item in items if not is_input(item)]
        try:
            state.reach(self.__wrapped__, *others, *leaves(containers))
            trace = tracer.run(self.__wrapped__, args, kwargs)
        except BaseException as error:
            state.restore_arrays()
            has_effects = tracer.stage.used or tracer.trace.caches or tracer.watcher.has_with
            if isinstance(error, TraceError) and has_effects:
                raise Unprovable(f"cannot be traced: {error}") from error
            raise
        self._accept(state)
        tracked, handles = list(tracer.asked.values()), tracer.handles
        entry = Entry(signature, trace, state.guards, tracked, handles, self._exact)

        def check(graph: Graph) -> None:
            check_sharing(graph, state)
            if handles:
                replace_updates(graph)
                if not all(node.is_pure or node.on_cache for node in graph.nodes):
                    raise Unprovable("may catch an error after a write in place or a random draw")

        if (call := entry.replay(inputs, check)) is None:
            raise Unprovable("takes another path each time")
        if [x.reused for x in tuple(self._entries)[:MAX_UNUSED]] == [False] * MAX_UNUSED:
            self._set_back()
        self._entries.appendleft(entry)
        return entry, call

    def _accept(self, state: Captured) -> None:
        """A subclass may raise `Unprovable` at what a trace has read."""

    def _set_back(self) -> None:
        self._paused, self._pause = self._pause, min(2 * self._pause + 1, self._longest_pause)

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
