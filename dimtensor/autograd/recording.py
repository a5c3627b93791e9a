"""The handler that records ops while a tape is open."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import dimtensor as dt
from dimtensor.autograd.backward import Node, Sources, Step, steps_behind
from dimtensor.autograd.recipe import recipe_of
from dimtensor.autograd.saved import WriteLog, outline, without_names
from dimtensor.core.access import OBSERVERS, Observer
from dimtensor.core.arguments import unwrap
from dimtensor.core.namespace import Array
from dimtensor.core.op import Args, Grad, Kwargs, Op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.shapes.spec import Kind

_LOG_LIMIT = 1024

_WRITTEN = (
    "a value that its gradient needs was written to after it was used; take the gradients before "
    "an optimizer step or a load, and write x = x + y for x += y"
)


class _Entry(weakref.ref[Tensor]):
    """Ties a tensor to its node without keeping it alive."""

    __slots__ = ("key", "node")
    key: int
    node: Node


class Recording:
    """The graph of one tape. Only live tensors hold it, so a branch that is dropped is freed."""

    def __init__(self) -> None:
        self.open = True
        self._clock = itertools.count()
        self._writes = WriteLog()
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
        if isinstance(value, tuple | list):
            found = [self._sources(item) for item in value]
            return found if any(found) else None
        return None

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        untracked = op.grad is Grad.ZERO and not op.writes
        if untracked or not self.tracks((*args, *kwargs.values())):
            return op.run(args, kwargs)
        if op.writes:
            raise RuntimeError(
                f"{op.name}: cannot write in place with a tensor that a tape tracks; make a new "
                "tensor with where, concat or stack, or use x.detach() if no gradient is to flow"
            )
        if op.grad is Grad.DERIVED:
            return self._derive(op, args, kwargs)
        result = op.run(args, kwargs)
        self.record(op, args, kwargs, result)
        return result

    def _derive(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        """Run an op's body on tensors, so that its steps are recorded in its place."""
        plan = op.plan(args, kwargs)
        named = {name: without_names(value, self._alias) for name, value in kwargs.items()}
        inner = op.body(dt, *without_names(args, self._alias), **named)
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

    def record(self, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        """Add a call to the graph. The tensors in `result` must be new objects."""
        step = Step(op.name, next(self._clock))
        outputs = _outputs(result)
        kinds = [x._spec.kind if isinstance(x, Tensor) else Kind.INT for x in outputs]
        if max(kinds, default=Kind.INT) < Kind.FLOAT:
            return
        for index, output in enumerate(outputs):
            if kinds[index] >= Kind.FLOAT:
                self._tie(output, Node(output, step, index))
        if outputs is result:
            step.outputs = [outline(output) for output in outputs]
        if Kind.COMPLEX in kinds:
            step.fault = "gradients through complex values are not supported"
        elif op.grad is Grad.MISSING:
            step.fault = "this op has no gradient; detach its input if none is to flow through it"
        else:
            self._save(op, step, args, kwargs, result)

    def _save(self, op: Op, step: Step, args: Args, kwargs: Kwargs, result: Any) -> None:
        """Keep what the formulas of the tracked arguments ask for, and no more."""
        recipe = recipe_of(op)
        bound = recipe.bind(args, kwargs)
        tracked = {name: found for name, v in bound.items() if (found := self._sources(v))}
        if not recipe.covered.issuperset(tracked):
            names = " or ".join(sorted(tracked.keys() - recipe.covered))
            step.fault = f"this op has no gradient for {names}; detach it if none is to flow"
            return
        bound["out"] = result
        kept: Kwargs = {}
        for formula in recipe.formulas:
            sources = [tracked.get(name) for name in formula.inputs]
            if any(sources):
                saved = {name: outline(bound[name]) for name in formula.outlines}
                for name in formula.values:
                    if name not in kept:
                        kept[name] = without_names(bound[name], step.seals.save)
                    saved[name] = kept[name]
                step.pulls.append((formula, saved, sources))

    def note_write(self, data: Array, /) -> None:
        if len(self._writes) >= _LOG_LIMIT:
            self._settle([entry.node for entry in self._entries.copy().values()])
            self._writes = WriteLog()
        self._writes.add(data, next(self._clock))

    def _settle(self, nodes: list[Node]) -> list[Step]:
        """Mark the steps behind `nodes` that a logged write has spoiled, and return them all."""
        steps = steps_behind(nodes)
        for step in steps:
            if self._writes.touched(step.seals, step.time):
                step.fault = _WRITTEN
        return steps

    def check(self, loss: Node) -> None:
        """Raise if a gradient cannot pass through a step that the loss depends on."""
        for step in self._settle([loss]):
            if step.fault or not step.seals.look_unchanged():
                raise RuntimeError(f"gradients: {step.name}: {step.fault or _WRITTEN}")


def _outputs(result: Any) -> Any:
    return result if isinstance(result, tuple | list) else (result,)
