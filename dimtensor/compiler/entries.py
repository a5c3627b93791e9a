"""A trace, with all that must hold for it to stand for a call, and its graphs for each size."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dimtensor.compiler.following import specialized
from dimtensor.compiler.ir import Graph
from dimtensor.compiler.native.running import Runner
from dimtensor.compiler.proof.guards import Guards
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.rewrites import rewrite
from dimtensor.compiler.rewrites.cleanup import replace_updates
from dimtensor.compiler.trace import Trace
from dimtensor.core.access import RECORDER
from dimtensor.core.growing import Growing, restore
from dimtensor.core.tensor import Tensor

MAX_GRAPHS = 32
"""Each trace keeps the graphs of this many sizes."""

CALLS_TO_DISPLACE = 64
"""A further size gets one after so many calls, as a graph takes some ten calls' time to make."""

_MOST_COUNTED = 1024

_LENGTH, _STATE = operator.attrgetter("_length"), operator.attrgetter("_state")
_FORM = operator.methodcaller("_form")

Axes = tuple[tuple[int, int], ...]
Check = Callable[[Graph], None]


class Rare(Exception):
    """These sizes have no graph yet, and the call is to run as written."""


class Tally(dict[object, int]):
    """How often each case has come of late."""

    def passes(self, case: object, count: int) -> bool:
        """Count it. Once it has come more often than `count`, it starts again."""
        if len(self) > _MOST_COUNTED:
            self.clear()
        if (found := self.pop(case, 0) + 1) <= count:
            self[case] = found
        return found > count


@dataclass(eq=False)
class Entry:
    signature: object
    trace: Trace
    guards: Guards
    tracked: list[tuple[Tensor, bool]]  # each captured tensor, and whether the tape tracks it
    handles: bool  # whether the function may catch an error that an op raises
    exact: bool  # whether to make only rewrites that keep every bit
    replays: dict[object, Runner | None] = field(default_factory=dict)
    reused: bool = False

    def __post_init__(self) -> None:
        places = {slot: place for place, slot in enumerate(self.trace.inputs)}
        self._caches = [places[use.slot] for use in self.trace.caches]
        self._others = [place for place in places.values() if place not in self._caches]
        self._growths: dict[Axes, None] = {}  # the ways in which inputs have grown with the caches
        self._tally = Tally()

    def holds(self) -> bool:
        tape = RECORDER.get()
        return self.guards.hold() and (
            tape is None or all(tape.tracks(x) == tracked for x, tracked in self.tracked)
        )

    def replay(self, inputs: list[Any], check: Check | None = None) -> Call | None:
        """What carries out a call with these inputs. It may be `Rare`.

        With `check`, it may be `Unprovable`.
        """
        if self.trace.takes and not self.trace.takes(inputs):
            return None
        inputs = inputs + self.trace.captured_caches
        if self._caches:
            caches = [inputs[place] for place in self._caches]
            runner = self._with_caches(inputs, caches, check)
        else:
            caches, key = [], tuple(map(_size_of, inputs))
            if (runner := self.replays.get(key)) is None and key not in self.replays:
                self._admit(key)
                runner = self._kept(key, self._made(inputs, (), check))
        return None if runner is None else Call(runner, inputs, caches)

    def _with_caches(self, inputs: list[Any], caches: list[Any], check: Check | None) -> Any:
        if len(set(map(id, caches))) < len(caches):  # one is both given and captured
            return None
        lengths = list(map(_LENGTH, caches))
        forms, longest = (*map(_FORM, caches), *map(lengths.index, lengths)), max(lengths)

        def key_for(axes: Axes) -> object:
            sizes = {place: _sizes_of(inputs[place]) for place in self._others}
            for place, axis in axes:
                sizes[place][axis] -= longest
            return forms, axes, *map(tuple, sizes.values())

        for axes in tuple(self._growths):
            if (key := key_for(axes)) in (replays := self.replays):
                return replays[key]
        self._admit(key_for(guess := _growing(inputs, longest)))
        for axes in dict.fromkeys([guess, ()]):
            with contextlib.suppress(*[Unprovable] * bool(axes)):  # the guess may be wrong
                if (runner := self._made(inputs, axes, check)) or not axes:
                    self._growths[axes] = None
                    return self._kept(key_for(axes), runner)

    def _admit(self, key: object) -> None:
        if len(self.replays) >= MAX_GRAPHS and not self._tally.passes(key, CALLS_TO_DISPLACE):
            raise Rare

    def _made(self, inputs: list[Any], axes: Axes, check: Check | None) -> Runner | None:
        try:
            if (graph := specialized(self.trace, inputs, axes)) is None:
                return None
            if check is not None:
                check(graph)
            _check_undoable(graph)
        except Unprovable:
            if check is not None:
                raise
            return None
        return Runner(rewrite(graph, exact=self.exact))

    def _kept(self, key: object, runner: Runner | None) -> Runner | None:
        self.replays = dict([*self.replays.items(), (key, runner)][-MAX_GRAPHS:])
        return runner


@dataclass(slots=True)
class Call:
    """If it fails, or takes another path, the caches are as they were."""

    runner: Runner
    inputs: list[Any]
    caches: list[Growing]

    def __call__(self) -> Any:
        states = list(map(_STATE, self.caches))
        try:
            return self.runner(self.inputs)
        except BaseException:
            restore(x for x in zip(self.caches, states, strict=True) if _has_changed(*x))
            raise


def _has_changed(cache: Growing, state: Any) -> bool:
    return not all(map(operator.is_, cache._state, state))


def _size_of(x: Any) -> object:
    return x._spec if isinstance(x, Tensor) else None if isinstance(x, Growing) else (type(x), x)


def _sizes_of(x: Any) -> list[int]:
    """The signature has the rest of a spec, which as an object does not outlast a long text."""
    return [*x._spec.shape] if isinstance(x, Tensor) else [] if isinstance(x, Growing) else [int(x)]


def _growing(inputs: list[Any], length: int) -> Axes:
    """A guess at the axes that grow with the caches: those as long as they are, or will be."""
    shapes = list(map(_sizes_of, inputs))
    gains = {0, *[size for shape in shapes for size in shape]}
    return tuple(
        (place, axis)
        for place, (x, shape) in enumerate(zip(inputs, shapes, strict=True))
        for axis, size in enumerate(shape)
        if length
        and size - length in gains
        and not (isinstance(x, Tensor) and x.dims[axis].is_const)
    )


def _check_undoable(graph: Graph) -> None:
    """A node that varies may find that the trace does not hold, and the call starts again."""
    if not any(node.varies for node in graph.nodes):
        return
    replace_updates(graph)
    marked = False
    for node in graph.nodes:
        marks = not (node.is_pure or node.on_cache)
        if node.varies and (marked or (marks and node.results)):  # those are checked afterwards
            raise Unprovable("writes in place or draws, before it has done with a KVCache")
        marked |= marks
