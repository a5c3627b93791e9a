"""The handler that records ops while a tape is open."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from dimtensor.autograd.backward import Node, Sources, Step, steps_behind
from dimtensor.autograd.placing import dimtensor_beside
from dimtensor.autograd.recipe import Needs, Recipe, recipe_of
from dimtensor.autograd.saved import WRITTEN, WriteLog, outline, without_names
from dimtensor.core.access import OBSERVERS, Observer
from dimtensor.core.arguments import unwrap
from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import Array
from dimtensor.core.op import Args, Grad, Kwargs, Op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.shapes.spec import Kind

_LOG_LIMIT = 1024

_COMPLEX = "gradients through complex values are not supported"
_STRAY = Needs(
    fault="it ran in another thread, which the tape does not record; run it there with "
    "contextvars.copy_context().run, or detach the result if no gradient is to flow"
)
_FLOAT = Kind.FLOAT
_SEQUENCES = (tuple, list)
_HOLDERS = (Parameter, *_SEQUENCES)  # what may be tracked without an entry of its own


class _Entry(weakref.ref[Tensor]):
    """Ties a tensor to its node without keeping it alive."""

    __slots__ = ("key", "node")
    key: int
    node: Node


class Recording:
    """The graph of one tape. Only live tensors hold it, so a branch that is dropped is freed."""

    def __init__(self) -> None:
        self.open = True
        self._has_complex = False
        self._clock = itertools.count()
        self.writes = WriteLog()
        entries: dict[int, _Entry] = {}
        self._entries = entries
        self._forget = lambda entry: entries.pop(entry.key, None)
        self._observer: weakref.ref[Observer] = weakref.ref(self, OBSERVERS.discard)
        OBSERVERS.add(self._observer)
        self._finalizer = weakref.finalize(self, entries.clear)  # `_forget` makes a cycle

    def release(self) -> None:
        """Stop recording, and drop the graph."""
        self.open = False
        OBSERVERS.discard(self._observer)
        self._finalizer()

    def node_of(self, x: Tensor) -> Node | None:
        entry = self._entries.get(id(x))
        if entry is not None:
            return entry.node
        if self.open and isinstance(x, Parameter) and x.trainable:
            return self.watch(x)
        return None

    def watch(self, x: Tensor) -> Node:
        node = self._tie(x, Node(x))
        if not any(x is other for other in node.watched):
            node.watched += (x,)
        return node

    def watched(self) -> list[Tensor]:
        nodes = (entry.node for entry in self._entries.copy().values())
        return [x for node in nodes for x in node.watched]

    def _tie(self, x: Tensor, node: Node) -> Node:
        entry = _Entry(x, self._forget)
        entry.key, entry.node = id(x), node
        return self._entries.setdefault(entry.key, entry).node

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
        tracked = {}
        for name, value in arguments.items():
            if (entry := self._entries.get(id(value))) is not None:
                tracked[name] = entry.node
            elif isinstance(value, _HOLDERS) and (sources := self._sources(value)):
                tracked[name] = sources
        return tracked

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        if not self.open or (op.grad is Grad.ZERO and not op.writes):
            return op.run(args, kwargs)
        recipe = recipe_of(op)
        arguments = recipe.bind(args, kwargs)
        if not (tracked := self.tracked_among(arguments)):
            return op.run(args, kwargs)
        if op.writes:
            raise RuntimeError(
                f"{op.name}: cannot write in place with a tensor that a tape tracks; make a new "
                "tensor with where, concat, stack or index_add, or use x.detach() if no gradient "
                "is to flow"
            )
        if op.grad is Grad.DERIVED:
            return self._derive(op, args, kwargs)
        result = op.run(args, kwargs)
        self.record(recipe, arguments, tracked, result)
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
        return result

    def _alias(self, x: Any) -> Tensor:
        """`x` without names. To the graph they are one value."""
        alias = tensor(unwrap(x))
        if node := self.node_of(x):
            self._tie(alias, node)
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
                    step.fault, self._has_complex = _COMPLEX, True
        if self._has_complex:  # a formula for real input, like that of `imag`, must not be reached
            for node in step.inputs():
                if node.step and kind_of(node.dtype) is Kind.COMPLEX:
                    step.name, step.fault = node.step.name, _COMPLEX
        arguments["out"] = result
        for name in needs.outlines:
            step.saved[name] = outline(arguments[name])
        for name in needs.values:
            step.saved[name] = without_names(arguments[name], step.seals.save)

    def note_stray(self, op: Op, args: Args, kwargs: Kwargs, result: Any, /) -> None:
        """Mark what another thread made of tracked tensors, lest it pass for a constant."""
        if op.grad is not Grad.ZERO and not op.writes and self.tracks((*args, *kwargs.values())):
            step = Step(op.name, next(self._clock), _STRAY, {})
            for index, output in enumerate(_outputs(result)):
                if isinstance(output, Tensor) and output._spec.kind >= _FLOAT:
                    self._tie(output, Node(output, step, index))

    def note_write(self, data: Array, /) -> None:
        if len(self.writes) >= _LOG_LIMIT:
            for step in steps_behind([entry.node for entry in self._entries.copy().values()]):
                if self.writes.spoiled(step.seals, step.time):
                    step.fault = WRITTEN
            self.writes = WriteLog()
        self.writes.add(data, next(self._clock))


def _outputs(result: Any) -> Any:
    return result if isinstance(result, _SEQUENCES) else (result,)
