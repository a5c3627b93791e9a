"""The part of a tracer that knows of tapes, and of calls that are left to each replay."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dimtensor.autograd.gradients import Gradients
from dimtensor.autograd.tape import Tape
from dimtensor.compiler.ir import Graph, Node, Object
from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.trace import Slot, Staged
from dimtensor.compiler.training import marks
from dimtensor.compiler.training.backward import differentiate
from dimtensor.compiler.training.tape import TracedTape
from dimtensor.compiler.training.updates import simplify_updates
from dimtensor.core.op import ACTIVE, Args, Kwargs, Op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.infer.placeholders import Outline, Placeholder
from dimtensor.infer.sizes import StandIn
from dimtensor.infer.trees import leaves, mapped
from dimtensor.shapes.spec import Kind, Spec

if TYPE_CHECKING:
    from dimtensor.compiler.tracing import Tracer

_ARITHMETIC = frozenset({"+", "-", "*", "/", "+=", "-=", "*=", "/="})
_KEEPS_INTS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


class Later(StandIn):
    """A number that only a replay knows, as `optimizer.steps` and `grads.norm()` are."""

    __slots__ = ("_cls", "_stage", "slot", "tensors")

    def __init__(self, stage: Stage, slot: Slot, cls: type) -> None:
        self._stage, self.slot, self._cls = stage, slot, cls
        self.tensors: dict[Any, Tensor] = {}  # the number in each dtype that has been needed

    def imitates(self) -> type:
        return self._cls

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        whole = function in _KEEPS_INTS and all(isinstance(x, int) for x in operands)
        return self._stage.defer(function, operands, {}, int if whole else float)

    def plain(self, *_: Any, **__: Any) -> NoReturn:
        self._stage.refuse("needs the value of a number that changes from step to step")

    decide = __repr__ = __format__ = plain


class Stage:
    """It stays idle in a function that has no tape, and calls nothing that is `deferred`."""

    def __init__(self, tracer: Tracer, state: Captured, *, taped: bool) -> None:
        self.tracer, self.trace, self.state = tracer, tracer.trace, state
        self.given: dict[Slot, Tensor] = {}  # the tensors among the traced call's arguments
        self.tensors: set[Slot] = set()  # the slots that hold one
        self.open: TracedTape | None = None
        self.used = False
        self._taped = taped  # whether the call runs under a real tape
        self._tapes = 0
        self._called: dict[int, Any] = {}  # the objects that deferred calls are given

    def refuse(self, what: str) -> NoReturn:
        raise self.tracer.watcher.give_up(what)

    def is_trainable(self, x: Tensor) -> bool:
        real = self.given.get(x.origin[1]) if isinstance(x, Placeholder) else x
        return isinstance(real, Parameter) and real.trainable

    def add(self, make: Callable[..., Node], args: Args, kwargs: Kwargs, count: int) -> list[Slot]:
        """Record a step that `make` turns into a node with so many results."""
        if ACTIVE.get() is not self.tracer or self._taped:
            self.refuse("trains under a tape, or under infer_shape")
        self.used = True
        self.tracer.memo.clear()
        args, kwargs = self.tracer.slots(mapped((args, kwargs), self._held))
        self.trace.steps.append(step := Staged(make, args, kwargs, [Slot() for _ in range(count)]))
        return step.results

    def _held(self, item: Any) -> Any:
        if isinstance(item, Gradients):
            gradients = [x for _, x in item._unrounded_items()]
            args = len(item), 1.0, *item, *gradients, *item._watched.values()
            return self._call(marks.gathered, Object(Gradients), args, {})[0]
        return item.slot if type(item) is Later else item

    def _call(
        self, function: Callable[..., Any], spec: Spec | None, args: Args, kwargs: Kwargs
    ) -> list[Slot]:
        make = functools.partial(marks.call, function, spec)
        return self.add(make, args, kwargs, int(spec is not None))

    def tape(self, cls: type, /) -> TracedTape:
        if cls is not Tape:
            self.refuse(f"uses {cls.__qualname__}")
        self.used, self._tapes = True, self._tapes + 1
        return object.__new__(TracedTape).begin(self, self._tapes)

    def defer(
        self, function: Callable[..., Any], args: Args, kwargs: Kwargs, gives: type | None, /
    ) -> Any:
        self._called.update({id(x): x for x in args if self.state.has(x)})
        slots = self._call(function, None if gives is None else Object(gives), args, kwargs)
        return None if gives is None else Later(self, slots[0], gives)

    def record(self, op: Op, args: Args, kwargs: Kwargs, record: Callable[..., Any]) -> Any:
        """Have the tracer `record` a call of an op."""
        if not self.used:
            return record(op, args, kwargs)
        if Later in map(type, leaves((args, kwargs))):
            args = self._as_tensors(op, args)
        if self.open is None:
            return record(op, args, kwargs)
        return self.open.record(op, args, kwargs, record)

    def _as_tensors(self, op: Op, args: Args) -> Args:
        """In arithmetic with floats, a number acts as a tensor of their dtype."""
        specs = [x._spec for x in args if isinstance(x, Tensor) and x._spec.kind is Kind.FLOAT]
        if op.symbol not in _ARITHMETIC or not specs or specs[0].xp is not np:
            self.refuse(f"gives {op.name} a number that changes from step to step")
        dtype = specs[0].dtype

        def converted(number: Later) -> Tensor:
            if dtype not in number.tensors:
                (slot,) = self._call(_scalar, spec := Outline((), dtype), (number, dtype), {})
                number.tensors[dtype] = self.tracer.tensor(spec, slot)
            return number.tensors[dtype]

        return tuple([converted(x) if type(x) is Later else x for x in args])

    def finish(self, result: Any) -> Any:
        """Guard what the stage went by. Returns the function's result as a trace can hold it."""
        result = mapped(result, self._held)
        if not self.used:
            return result
        if self.trace.caches:
            self.refuse("trains, and uses a KVCache")
        if self.open is not None:
            self.refuse("leaves a tape open")
        for owner in self._called.values():
            self._check_unread(owner)
        captured = self.state.instances_of(Tensor)
        for x in captured:
            if isinstance(x, Parameter):
                self.state.guards.add(getattr, x, "trainable")
        apart = {id(x) for x in captured if x._spec.kind is Kind.FLOAT}
        roles = list(map(_role, self.given.values()))
        self.trace.takes = functools.partial(_are_alike, roles, apart)
        self.trace.finish = _complete
        if not self.trace.takes(list(self.given.values())):
            self.refuse("trains on a tensor that it both captures and is given")
        return result

    def _check_unread(self, owner: Any) -> None:
        """What a deferred call may change cannot be read beside it, as a guard would come first."""
        held = [*getattr(owner, "__dict__", {}).values()]
        held += [item for items in held if type(items) is list for item in items]
        if any(type(x) is dict and self.state.has(x) for x in held):
            self.refuse(f"reads the settings of the {type(owner).__name__} that it calls")


def _complete(graph: Graph) -> None:
    differentiate(graph)
    simplify_updates(graph)


def _scalar(number: float, dtype: Any) -> Tensor:
    return tensor(np.asarray(number, dtype))


def _role(x: Tensor) -> object:
    return type(x), getattr(x, "trainable", None)


def _are_alike(roles: list[object], apart: set[int], inputs: list[Any]) -> bool:
    """Whether a tape would treat these arguments as it did the traced ones."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    return list(map(_role, tensors)) == roles and apart.isdisjoint(map(id, tensors))
