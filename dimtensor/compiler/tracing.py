"""Runs a function on tensors without data, and records its `Trace`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dimtensor.compiler.arguments import converted, is_input, taken_apart
from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.compiler.proof.watching import Watcher
from dimtensor.compiler.shadows import Shadows
from dimtensor.compiler.trace import (
    Arithmetic,
    Call,
    Guard,
    Slot,
    Trace,
    dim_at,
    results_of,
    size_at,
)
from dimtensor.compiler.training.stage import Stage
from dimtensor.core.access import RECORDER, is_scalar, is_tracked
from dimtensor.core.growing import SHADOW_OF, Growing
from dimtensor.core.op import ACTIVE, Args, Grad, Kwargs, Op, op_of
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim
from dimtensor.infer.placeholders import Placeholder, TraceError, placeholder
from dimtensor.infer.sizes import StandIn
from dimtensor.infer.trees import leaves, mapped
from dimtensor.ops.constructors.data import asarray
from dimtensor.shapes.spec import Kind

_PLAIN_RESULTS = (type(None), numbers.Number, str, bytes, np.dtype, type)


class TracedNumber(StandIn):
    """A size, or a number computed from sizes, with the value that it has in the traced call."""

    __slots__ = ("_make", "_slot", "tracer", "value")

    def __init__(self, tracer: Tracer, value: Any, make: Callable[[], Slot]) -> None:
        self.tracer, self.value, self._make = tracer, value, make
        self._slot: Slot | None = None

    @property
    def slot(self) -> Slot:
        """Its place in the trace, which it gets only once it is used."""
        self._slot = self._slot or self._make()
        return self._slot

    def imitates(self) -> type:
        return type(self.value)

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.tracer.computed(function, *operands)

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        answer = function(*map(_value, operands))
        if self.tracer.open:
            self.tracer.trace.steps.append(Guard(function, self.tracer.slots(operands), answer))
        return answer

    def plain(self) -> Any:
        return self.decide(operator.pos, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.plain(), dtype)  # else NumPy makes an array of objects

    def dim_eq(self, other: Any, /) -> Any:
        agreed = self.compute(Dim.dim_eq, self, other)
        self.tracer.slots(agreed)  # it is a check, also where its result is not used
        return agreed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.decide(operator.attrgetter(name), self)

    def __repr__(self) -> str:
        return str(self.decide(repr, self))

    def __str__(self) -> str:
        return str(self.decide(str, self))

    def __format__(self, spec: str) -> str:
        return str(self.decide(format, self, spec))


class _Unsized(StandIn):
    """A size that depends on data. Its tensor may be returned or dropped, but not used."""

    __slots__ = ("maker",)

    def __init__(self, maker: str) -> None:
        self.maker = maker

    def plain(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            f"compile: the size of the result of {self.maker} depends on the data, so it can only "
            "be returned; use where in place of a boolean index, or go on outside the function"
        )

    compute = decide = __repr__ = plain

    def imitates(self) -> type:
        return int


def _value(item: Any) -> Any:
    return item.value if type(item) is TracedNumber else item


class Tracer:
    """The handler that records. It also answers for the tape, if any, that the call runs under."""

    def __init__(self, state: Captured) -> None:
        self.trace = Trace()
        self.watcher = Watcher(state)
        self._state = state
        self._arrays: dict[int, tuple[Any, bytes]] = {}  # each that an op got, as it was then
        self.open = True
        self.memo: dict[object, Any] = {}  # for layers: it lasts until a tensor may have changed
        self.handles = False  # whether the function may catch an error that an op raises
        self.asked: dict[int, tuple[Tensor, bool]] = {}  # captured tensors: does the tape track it?
        self._tape = RECORDER.get()
        self.stage = Stage(self, state, taped=self._tape is not None)
        self._shadows = Shadows(self, state.has, taped=self._tape is not None)
        self._tracked: set[Slot] = set()
        self._spread = False  # whether a tracked value was written, which any view may now hold

    def run(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Trace:
        made: dict[int, Any] = {}

        def stand_in(value: Any) -> Any:
            if not is_input(value):
                return value
            self.trace.inputs.append(slot := Slot())
            if isinstance(value, Dim):
                return self.known(value, slot)
            if isinstance(value, Growing):
                return self._shadows.stand_in(value, slot)
            if is_tracked(value):
                self._tracked.add(slot)
            tensor = made.setdefault(id(value), self.tensor(value._spec, slot, fixed=True))
            self.stage.given[slot] = value
            tensor._scalar = is_scalar(value)
            return tensor

        args, kwargs = converted((args, kwargs), stand_in)
        given, containers = taken_apart((args, kwargs))
        shadows = SHADOW_OF.set(self._shadows.find)
        handler, recorder = ACTIVE.set(self), RECORDER.set(self)
        try:
            result = self.watcher.run(function, args, kwargs)
            result = self.stage.finish(result)
        finally:
            ACTIVE.reset(handler)
            RECORDER.reset(recorder)
            SHADOW_OF.reset(shadows)
        self._shadows.finish()
        left, around = taken_apart((args, kwargs))
        if not all(map(operator.is_, given, left)) or around != containers:
            raise Unprovable("changes a list, dict or dataclass that it is given")
        for array, _ in self._arrays.values():
            self._note(array)
        if not self._state.guards.hold():
            raise Unprovable("changes an object that it reads")
        self.trace.result = self.slots(mapped(result, self._shadows.as_result))
        self.open = False
        for item in leaves(self.trace.result):
            if type(item) is _Unsized:
                item.plain()
            if not isinstance(item, (Slot, Tensor, *_PLAIN_RESULTS)):
                raise TraceError(
                    f"compile: cannot return a {type(item).__name__}; return tensors and numbers, "
                    "in tuples, named tuples, lists, dicts or dataclasses"
                )
        return self.trace

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        self.handles |= bool(self.watcher.handlers)
        if not op.is_pure:
            self.memo.clear()
        outer, self.watcher.in_op = self.watcher.in_op, True
        try:
            return self.stage.record(op, args, kwargs, self._record)
        finally:
            self.watcher.in_op = outer

    def _record(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        given = leaves((args, kwargs))
        sizes = [size for x in given for size in (x.shape if isinstance(x, Placeholder) else [x])]
        for size in sizes:
            if type(size) is _Unsized:
                size.plain()
        try:
            specs = results_of(op, *mapped((args, kwargs), _value))
        except Exception:
            # Should the function catch this, the path that it then takes holds for these sizes.
            for size in sizes:
                if type(size) is TracedNumber:
                    size.plain()
            raise
        for item in given:
            if type(item) is np.ndarray:
                self._note(item)
        if op is op_of(asarray) and self._is_new_array(args[0]):
            kwargs = kwargs | {"copy": True}  # each call has its own, to write to or to return
        call = Call(op, self.slots(args), self.slots(kwargs), [])
        self.trace.steps.append(call)
        tracked = self.tracks((args, kwargs)) and op.grad is not Grad.ZERO
        self._spread |= op.writes and self.tracks((args, kwargs))

        def result(spec: Any) -> Placeholder:
            call.results.append(slot := Slot())
            if tracked and spec.kind >= Kind.FLOAT:
                self._tracked.add(slot)
            if not all(isinstance(dim, int) for dim in spec.dims):
                unsized = [_Unsized(op.name)] * spec.rank
                return placeholder(spec, unsized, unsized, (self, slot))
            made = self.tensor(spec, slot)
            made._scalar = not spec.dims and op.gives_scalars
            return made

        return args[0] if op.writes else mapped(specs, result)

    def _note(self, array: Any) -> None:
        """An op reads its ndarray only in the replay, when the function has done with it."""
        now = array.tobytes()
        if self._arrays.setdefault(id(array), (array, now))[1] != now:
            raise Unprovable("changes an ndarray that it has given to an op")

    def _is_new_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and not self._state.shares_memory_with(value)

    def tracks(self, value: object, /) -> bool:
        if self.stage.open:
            return self.stage.open.tracks(value)
        answers = [self._tracks(x) for x in leaves(value) if isinstance(x, Tensor)]  # notes each
        return any(answers)

    def _tracks(self, x: Tensor) -> bool:
        if isinstance(x, Placeholder):
            return self._slot(x) in self._tracked or (self._spread and x._spec.kind >= Kind.FLOAT)
        tracked = self._tape is not None and self._tape.tracks(x)
        return self.asked.setdefault(id(x), (x, tracked))[1]

    def number(self, value: Any, function: Callable[..., Any], operands: Args) -> Any:
        def make() -> Slot:
            self.trace.steps.append(step := Arithmetic(function, self.slots(operands), Slot()))
            return step.result

        return TracedNumber(self, value, make) if self.open else value

    def computed(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.number(function(*map(_value, operands)), function, operands)

    def known(self, value: Any, slot: Slot) -> TracedNumber:
        """A number that has its place in the trace already."""
        return TracedNumber(self, value, lambda: slot)

    def slots(self, value: Any) -> Any:
        """`value` as the trace holds it."""
        return mapped(value, self._slot)

    def _slot(self, item: Any) -> Any:
        if type(item) is TracedNumber:
            return item.slot if item.tracer is self else item.value
        if isinstance(item, Placeholder):
            tracer, slot = item.origin or (None, None)
            if tracer is not self:
                raise TraceError("compile: the function uses a spec, or a tensor of another trace")
            return slot
        if isinstance(item, Tensor) and not self._state.has(item):
            raise Unprovable("gets a tensor from elsewhere than an op")
        return item

    def tensor(self, spec: Any, slot: Slot, *, fixed: bool = False) -> Placeholder:
        """Only the Const dims of an input are `fixed`: any other size may follow from a Dyn."""

        def sizes(values: tuple[int, ...], read: Callable[..., Any]) -> list[Any]:
            return [
                size
                if fixed and spec.dims[axis].is_const
                else self.number(size, read, (slot, axis))
                for axis, size in enumerate(values)
            ]

        self.stage.tensors.add(slot)
        return placeholder(spec, sizes(spec.shape, size_at), sizes(spec.dims, dim_at), (self, slot))
