"""The handler that records ops while a tape is open."""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.autograd.backward import Node, Sources, Step
from dimtensor.autograd.placing import dimtensor_beside
from dimtensor.autograd.recipe import Needs, Recipe, recipe_of
from dimtensor.autograd.saved import Vault, outline, without_names
from dimtensor.autograd.writes import Region, Write, assigned, overlay, result_of
from dimtensor.core.access import OBSERVERS, RECORDER, Observer
from dimtensor.core.arguments import unwrap
from dimtensor.core.dtypes import kind_of
from dimtensor.core.op import ACTIVE, Args, Grad, Kwargs, Op, op_of
from dimtensor.core.parameter import Parameter
from dimtensor.core.sharing import owner_of
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.derived import (
    OUTDATED,
    Derived,
    View,
    base_of,
    follow,
    is_true_view,
    only_weights,
    view_of,
)
from dimtensor.core.weights.formulas import alive
from dimtensor.core.weights.views import is_basic, key_of, link_views, with_ellipsis, written_view
from dimtensor.ops.indexing.keys import setitem
from dimtensor.shapes.spec import Kind

_COMPLEX = "this op has no gradient for complex values; take their real and imag parts, or abs"
_STRAY = Needs(
    fault="it ran in another thread, which the tape does not record; run it there with "
    "contextvars.copy_context().run, or detach the result if no gradient is to flow"
)
_OUTDATED = Needs(fault=f"its result, made before this tape or before a step, {OUTDATED}")
_MIXED = Needs(
    fault="a parameter was used after a tracked value was written to it, through which no gradient "
    "can flow; write x = x + y for x += y, or detach the value if none is to flow"
)
_FLOAT = Kind.FLOAT
_SEQUENCES = (tuple, list)
_HOLDERS = (Parameter, Derived, *_SEQUENCES)  # what may be tracked without an entry of its own
_ASSIGN = op_of(setitem)


class _Entry(weakref.ref[Any]):
    """Notes something of a tensor or an array without keeping that alive."""

    __slots__ = ("note", "time")
    note: Any
    time: int  # that of the latest write that the note takes account of


def _enter(entries: dict[int, _Entry], x: object, note: Any, time: int) -> _Entry:
    # The callback has no Python code, in which Ctrl-C would be lost and the entry left behind.
    entry = entries[id(x)] = _Entry(x, functools.partial(entries.pop, id(x)))
    entry.note, entry.time = note, time
    return entry


def _clear(*tables: dict[int, _Entry]) -> None:
    for table in tables:
        table.clear()


class Recording:
    """The graph of one tape. Only live tensors hold it, so a branch that is dropped is freed."""

    def __init__(self) -> None:
        self.open = True
        self.watched: list[Tensor] = []
        self._has_complex = False
        self._clock = itertools.count(1)
        self._vault = Vault()
        self._entries: dict[int, _Entry] = {}  # each tracked tensor's node
        self._writes: dict[int, _Entry] = {}  # the recorded writes to each owner of memory
        self._latest_write = 0
        self._detached: dict[int, _Entry] = {}  # a cell with the time from which it sees writes
        self._unrecorded: dict[int, int] = {}  # when each owner was last written to otherwise
        self._observer: weakref.ref[Observer] = weakref.ref(self, OBSERVERS.discard)
        OBSERVERS.add(self._observer)
        # An entry's callback makes a cycle.
        self._finalizer = weakref.finalize(
            self, _clear, self._entries, self._writes, self._detached
        )

    def release(self) -> None:
        """Stop recording, and drop the graph."""
        self.open = False
        OBSERVERS.discard(self._observer)
        self._finalizer()

    # What is tracked.

    def node_of(self, x: Tensor) -> Node | None:
        entry = self._entries.get(id(x))
        node: Node | None = None if entry is None else entry.note
        if isinstance(x, Parameter):
            return self._watch(x, Node(x)) if node is None and self.open and x.trainable else node
        if node is None and self.open and isinstance(x, Derived) and (node := self._replayed(x)):
            return self._tie(x, node)
        if self._writes and (entry is None or entry.time < self._latest_write):
            return self._caught_up(x, node, 0 if entry is None else entry.time)
        return node

    def watch(self, x: Tensor) -> None:
        node = self.node_of(x)
        outdated = node and node.step and node.step.fault is _OUTDATED.fault
        self._watch(x, Node(x) if node is None or outdated else node)

    def _watch(self, x: Tensor, node: Node) -> Node:
        if not any(x is other for other in node.watched):
            node.watched += (x,)
            self.watched.append(x)
        return self._tie(x, node)

    def _tie(self, x: Tensor, node: Node) -> Node:
        _enter(self._entries, x, node, self._latest_write)
        return node

    def _replayed(self, x: Derived) -> Node | None:
        """Record now how `x` came from tracked tensors, before this tape or in another thread."""
        origin = x._origin
        if isinstance(origin, View):
            if origin.op.grad is Grad.ZERO or self.node_of(origin.base) is None:
                return None
            formula = origin.of(origin.base)
        elif not any(map(self.node_of, alive((formula := origin.formula).sources))):
            return None
        elif origin.outdated():
            return Node(x, Step(formula.op.name, next(self._clock), _OUTDATED, {}))
        again = self._here(formula.evaluate, lambda leaf: leaf, {})
        entry = self._entries.get(id(again))
        return None if entry is None else entry.note

    def _here(self, function: Callable[..., Tensor], *args: Any) -> Tensor:
        """Call a function with this as the handler, whichever is active."""
        context = contextvars.copy_context()
        context.run(ACTIVE.set, self)
        context.run(RECORDER.set, self)
        return context.run(function, *args)

    def tracks(self, value: object, /) -> bool:
        return self.open and self._sources(value) is not None

    def _sources(self, value: Any) -> Sources:
        if isinstance(value, Tensor):
            return self.node_of(value)
        if isinstance(value, _SEQUENCES):
            found = [None if type(item) is int else self._sources(item) for item in value]
            return found if any(found) else None
        return None

    def tracked_among(self, arguments: Kwargs) -> dict[str, Sources]:
        if self._writes:
            return {name: s for name, value in arguments.items() if (s := self._sources(value))}
        tracked = {}
        for name, value in arguments.items():
            if (entry := self._entries.get(id(value))) is not None:
                tracked[name] = entry.note
            elif isinstance(value, _HOLDERS) and (sources := self._sources(value)):
                tracked[name] = sources
        return tracked

    def detached(self, x: Tensor, since: list[float] | None = None) -> Tensor:
        """`x`, which shares memory that may be tracked, noted as a constant."""
        _enter(self._detached, x, since or [math.inf], 0)
        return x

    # Calls.

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        if not self.open:
            return op.run(args, kwargs)
        if op.grad is Grad.ZERO and not op.writes:
            result = op.run(args, kwargs)
            return self.detached(result) if op.views else result
        recipe = recipe_of(op)
        arguments = recipe.bind(args, kwargs)
        if not (tracked := self.tracked_among(arguments)):
            result = op.run(args, kwargs)
        elif op.writes:
            return self._write(op, args, kwargs)
        elif op.grad is Grad.DERIVED:
            result = self._derive(op, args, kwargs)
        else:
            result = op.run(args, kwargs)
            self.record(recipe, arguments, tracked, result)
        if self._detached and args and (entry := self._detached.get(id(args[0]))):
            for output in _outputs(result):
                if isinstance(output, Tensor) and _owner(output) is _owner(args[0]):
                    self.detached(output, entry.note)
        return result

    def _derive(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Run an op's body on tensors, so that its steps are recorded in its place."""
        plan = op.plan(args, kwargs)
        named = {name: without_names(value, self._alias) for name, value in kwargs.items()}
        inner = op.body(dimtensor_beside(plan.xp), *without_names(args, self._alias), **named)
        data = without_names(inner, unwrap)
        result = op.wrap(data, plan.outputs, plan)
        for made, returned in zip(_outputs(inner), _outputs(result), strict=True):
            if isinstance(made, Tensor) and (node := self.node_of(made)):
                self._tie(returned, node)
        if plan.xp is not np:
            link_views(op, args, kwargs, result)
        return follow(op, args, kwargs, result) if only_weights(args, kwargs) else result

    def _alias(self, x: Any) -> Tensor:
        """`x` without names. To the graph they are one value."""
        alias = tensor(unwrap(x))
        if node := self.node_of(x):
            self._tie(alias, node)
        elif entry := self._detached.get(id(x)):
            self.detached(alias, entry.note)
        return alias

    def record(
        self, recipe: Recipe, arguments: Kwargs, tracked: dict[str, Sources], result: Any
    ) -> None:
        """Add a call to the graph, and keep what its gradients ask for, and no more.

        The tensors in `result` must be new objects.
        """
        needs = recipe.needs(*tracked)
        step = Step(recipe.op.name, next(self._clock), needs, tracked)
        if isinstance(result, _SEQUENCES):
            step.outputs = [outline(output) for output in result]
        for index, output in enumerate(_outputs(result)):
            if isinstance(output, Tensor) and (kind := output._spec.kind) >= _FLOAT:
                self._tie(output, Node(output, step, index))
                if kind is not _FLOAT:
                    self._has_complex = True
        if self._has_complex and not recipe.op.complex_grad:
            _refuse_complex(step, _outputs(result))
        arguments["out"] = result
        for name in needs.outlines:
            step.saved[name] = outline(arguments[name])
        for name in needs.values:
            if isinstance(value := arguments[name], Tensor):
                step.saved[name] = self._vault.save(step.seals, value)
            else:
                save = functools.partial(self._vault.save, step.seals)
                step.saved[name] = without_names(value, save)

    def note_stray(self, op: Op, args: Args, kwargs: Kwargs, result: Any, /) -> None:
        """Mark what another thread made of tracked tensors, lest it pass for a constant."""
        if op.grad is Grad.ZERO or not self.tracks((*args, *kwargs.values())):
            return
        step = Step(op.name, next(self._clock), _STRAY, {})
        for index, output in enumerate(_outputs(result)):
            if not isinstance(output, Tensor) or output._spec.kind < _FLOAT:
                continue
            if not op.writes:
                self._tie(output, Node(output, step, index))
            elif output._spec.xp is np and not isinstance(base_of(output), Parameter):
                self._log(output._data, Node(output, step))

    # Writes.

    def _write(self, op: Op, args: Args, kwargs: Kwargs) -> Tensor:
        """Write in place, as outside a tape, and give the gradient a way through."""
        x: Tensor = args[0]
        if isinstance(base := base_of(x), Parameter) or x._spec.kind < _FLOAT:
            mixed = self.node_of(base) and self.tracks((*args[1:], *kwargs.values()))
            op.run(args, kwargs)
            for written in (base, x) if mixed else ():
                self._tie(written, Node(written, Step(op.name, next(self._clock), _MIXED, {})))
            return x
        op.plan(args, kwargs)  # so that an error is in the op's own words
        if x._spec.xp is not np:
            self._write_foreign(op, args, kwargs)
            return x
        region, key, value = x._data, *(args[1:] if op is _ASSIGN else (None, None))
        if op is _ASSIGN and is_basic(key) and isinstance(value, Tensor | float | int):
            region = region[with_ellipsis(unwrap(key))]
            if isinstance(value, Tensor) and value.ndim > region.ndim:
                value = value.reshape(value.shape[value.ndim - region.ndim :])
        else:
            value = result_of(op, args, kwargs)
            if op.out_of_place:
                op, args = _ASSIGN, (x, ..., value)
        node = self._sources(value)
        op.run(args, kwargs)
        time = self._log(region, node)
        if entry := self._detached.get(id(x)):
            entry.note[0] = min(entry.note[0], time)
        return x

    def _log(self, region: Any, value: Node | None) -> int:
        owner, time = owner_of(region), next(self._clock)
        entry = self._writes.get(id(owner)) or _enter(self._writes, owner, [], 0)
        entry.note.append(Write(time, Region.of(region), value))
        self._latest_write = time
        self._unrecorded.pop(id(owner), None)
        return time

    def _caught_up(self, x: Tensor, node: Node | None, since: int) -> Node | None:
        """The node of `x` after the writes to its memory since a time."""
        if x._spec.xp is not np or (log := self._writes.get(id(owner_of(x._data)))) is None:
            return node
        if entry := self._detached.get(id(x)):
            since = max(since, entry.note[0] - 1)
        later = list(itertools.takewhile(lambda write: write.time > since, reversed(log.note)))
        whole = Region.of(x._data)
        for _, region, value in reversed(later):
            if (node or value) and whole.may_overlap(region):
                sources = {"old": None if region == whole else node, "value": value}
                step = Step("assign", next(self._clock), overlay(whole, region), sources)
                _refuse_complex(step, [x])
                node = Node(x, step)
        return node and self._tie(x, node)

    def _write_foreign(self, op: Op, args: Args, kwargs: Kwargs) -> None:
        """Another library's memory has no addresses, but each view there knows its base."""
        x, value = args[0], result_of(op, args, kwargs)
        if op.out_of_place:
            op, args = _ASSIGN, (x, ..., value)
        while (view := written_view(x)) and view.op.grad is not Grad.ZERO:
            x, value = view.base, assigned(view.base, key_of(view), value)
        node = self.node_of(value)
        op.run(args, kwargs)
        for key, entry in self._entries.copy().items():
            if _is_part_of(entry(), x):  # it is recorded anew when it is next used
                self._entries.pop(key, None)
        if node:
            self._tie(x, node)

    def note_write(self, x: Tensor, /) -> None:
        self._vault.protect(x)
        if x._spec.xp is np and not isinstance(x, Parameter):
            self._unrecorded[id(owner_of(x._data))] = next(self._clock)

    def note_export(self, x: Tensor, /) -> None:
        if x._spec.xp is np:
            self._vault.protect(x)

    def was_overwritten(self, x: Tensor, node: Node) -> bool:
        """Whether `x` was written to after its node was made, and not under this tape."""
        time = self._unrecorded.get(id(_owner(x)), 0)
        return node.step is not None and time > node.step.time


def _refuse_complex(step: Step, outputs: Any) -> None:
    """Keep a formula for real values from being reached with complex ones."""
    dtypes = [node.dtype for node in step.inputs()]
    dtypes += [x.dtype for x in outputs if isinstance(x, Tensor)]
    if Kind.COMPLEX in map(kind_of, dtypes):
        step.fault = step.fault or _COMPLEX


def _is_part_of(x: Any, whole: Tensor) -> bool:
    while x is not whole and (view := view_of(x)) and view.op.is_smooth and is_true_view(x):
        x = view.base
    return x is whole


def _owner(x: Tensor) -> object:
    return owner_of(x._data) if x._spec.xp is np else x._data


def _outputs(result: Any) -> Any:
    return result if isinstance(result, _SEQUENCES) else (result,)
