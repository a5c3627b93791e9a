"""The tape that a traced function gets. It works out which tensors have a gradient, and no more."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dimtensor.autograd.gradients import Gradients
from dimtensor.autograd.recipe import recipe_of
from dimtensor.autograd.tape import Tape, check_watched
from dimtensor.compiler.trace import Call, Slot
from dimtensor.compiler.training import marks
from dimtensor.core.op import Args, Does, Kwargs, Op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor
from dimtensor.core.weights.derived import Derived, Mode, View, base_of, value_of
from dimtensor.core.weights.formulas import alive
from dimtensor.infer.placeholders import Placeholder
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.spec import Kind

if TYPE_CHECKING:
    from dimtensor.compiler.training.stage import Stage


class TracedTape(Tape):
    """Where it would raise, the trace is given up, and a real tape raises in its own words."""

    def __init__(self) -> None:
        self._entered = self._freed = False
        self._watched: list[Tensor] = []
        self._parameters: list[Any] = []  # as the trace holds them
        self._depends: dict[object, int] = {}  # on which of the watched, as the bits of a number
        self._of_parameters: set[Slot] = set()

    def begin(self, stage: Stage, number: int) -> Self:
        self._stage, self._number = stage, number
        return self

    def _mark(self, op: Op, tensors: list[Any], count: int = 0, **others: Any) -> list[Slot]:
        make = functools.partial(marks.mark, op, tape=self._number)
        return self._stage.add(make, (), {"tensors": tensors, **others}, count)

    def __enter__(self) -> Self:
        stage = self._stage
        if self._entered or self._freed or stage.open is not None:
            stage.refuse("opens a tape twice, or inside another")
        self._entered, stage.open = True, self
        self._of_parameters = self._made_of_parameters()
        self._mark(marks.OPEN, [])
        stage.trace.steps[-1].kwargs["tensors"] = self._parameters  # type: ignore[union-attr]
        return self

    def __exit__(self, *_: object) -> None:
        if self._stage.open is self:
            self._stage.open = None
            self._mark(marks.CLOSE, [])

    def watch(self, *inputs: Tensor) -> None:
        if self._stage.open is not self:
            self._stage.refuse("watches a tensor outside the tape's block")
        for x in inputs:
            check_watched(x)
            if isinstance(x, Derived) or _key(x) in self._of_parameters:
                self._stage.refuse("watches a tensor that was computed from parameters")
            self._watch(x)
        self._mark(marks.WATCH, list(inputs))

    def _watch(self, x: Tensor) -> None:
        if not any(x is other for other in self._watched):
            self._depends[_key(x)] = self._depends.get(_key(x), 0) | 1 << len(self._watched)
            self._watched.append(x)

    def gradients(self, loss: Tensor[()], *, keep: bool = False) -> Gradients:
        stage = self._stage
        if self._freed or (stage.open is not None and (keep or stage.open is not self)):
            stage.refuse("asks a tape for gradients that it cannot give")
        bits = self._depends.get(_key(loss), 0) if isinstance(loss, Tensor) else 0
        if not bits or loss.ndim:
            stage.refuse("asks for the gradients of what is no scalar that the tape recorded")
        self.__exit__()
        self._freed = not keep
        used = [x for place, x in enumerate(self._watched) if bits >> place & 1]
        slots = self._mark(marks.GRADIENTS, used, len(used), loss=loss)
        specs = (marks.gradient_spec(x._spec) for x in used)
        found = map(stage.tracer.tensor, specs, slots)
        return Gradients(zip(used, found, strict=True), watched=self._watched)

    def tracks(self, value: object, /) -> bool:
        tensors = [x for x in leaves(value) if isinstance(x, Tensor)]
        return any(_key(x) in self._depends or self._stage.is_trainable(x) for x in tensors)

    def record(self, op: Op, args: Args, kwargs: Kwargs, record: Callable[..., Any]) -> Any:
        """Have the tracer `record` a call, and note what its results depend on."""
        if op.does is Does.ANYTHING:
            self._stage.refuse(f"calls the custom op {op.name} under its own tape")
        if not op.is_smooth and not op.writes:
            return record(op, args, kwargs)
        if not op.writes:
            args, kwargs = mapped((args, kwargs), self._traceable)
        result = record(op, args, kwargs)
        operands = [x for x in leaves(recipe_of(op).bind(args, kwargs)) if isinstance(x, Tensor)]
        if bits := functools.reduce(operator.or_, map(self._bits_of, operands), 0):
            for x in leaves(result):
                if x._spec.kind >= Kind.FLOAT:
                    self._depends[_key(x)] = bits
        return result

    def _bits_of(self, x: Tensor) -> int:
        if x._spec.xp is not np:
            self._stage.refuse("records tensors of another array library")
        if _key(x) in self._of_parameters or (isinstance(x, Derived) and self._has_gradient(x)):
            self._stage.refuse("uses, under its tape, what was computed from parameters before")
        if _key(x) not in self._depends and self._stage.is_trainable(x):
            self._watch(x)
            self._parameters.append(self._stage.tracer.slots(x))
        return self._depends.get(_key(x), 0)

    def _traceable(self, x: Any) -> Any:
        """A stored tensor that follows a parameter is computed from it here, as a tape would."""
        if not isinstance(x, Derived) or not self._has_gradient(x):
            return x
        origin = x._origin
        if isinstance(origin, View):
            return origin.of(origin.base).evaluate(self._reached, {})
        if self._stage.state.guards.add(getattr, origin, "mode") is Mode.FOLLOWS:
            return origin.formula.evaluate(self._reached, {})
        return x

    def _reached(self, x: Tensor) -> Tensor:
        self._stage.state.reach(x)
        return x

    def _has_gradient(self, x: Derived) -> bool:
        self._stage.state.guards.add(getattr, x, "_origin")
        origin = x._origin
        if isinstance(origin, View):
            sources: Any = [origin.base] if origin.op.is_smooth else []
        else:
            sources = alive(origin.formula.sources)
        return any(
            self._has_gradient(source) if isinstance(source, Derived) else self.tracks(source)
            for source in map(self._reached, sources)
        )

    def _made_of_parameters(self) -> set[Slot]:
        """The results so far that a real tape might follow back to a parameter."""
        given = self._stage.given
        weights = {slot for slot, x in given.items() if x._is_weight}
        found = {slot for slot in weights if _follows_a_parameter(given[slot])}
        for step in self._stage.trace.steps:
            if not isinstance(step, Call):
                continue
            items = leaves((step.args, step.kwargs))
            captured = [x for x in items if isinstance(x, Tensor)]
            made = [x for x in items if isinstance(x, Slot) and x in self._stage.tensors]
            if not all(x._is_weight for x in captured) or not weights.issuperset(made):
                continue
            if (captured or made) and step.op.name != "copy":
                weights.update(step.results)
                follows = any(map(_follows_a_parameter, captured)) or found.intersection(made)
                found.update(step.results if follows and step.op.is_smooth else ())
        return found - {slot for slot, x in given.items() if isinstance(x, Parameter)}


def _key(x: Tensor) -> object:
    return x.origin[1] if isinstance(x, Placeholder) else id(x)


def _follows_a_parameter(x: Tensor) -> bool:
    return isinstance(base_of(x), Parameter) or value_of(x) is not None
