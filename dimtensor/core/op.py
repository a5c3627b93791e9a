"""Op, and the one point through which every op is dispatched."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from dimtensor.core.access import before_write
from dimtensor.core.arguments import call_key, describe, namespaces_in, unwrap
from dimtensor.core.devices import namespace_on, one_namespace
from dimtensor.core.layout import Cache, Layout, layout_of
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.scalars import gives_scalars
from dimtensor.core.tensor import CLASSES, Tensor, from_list, with_layout
from dimtensor.dims import DynDim, ShapeError
from dimtensor.shapes.spec import KindError, Run, Spec, show_shape
from dimtensor.shapes.unknown import Undecided

P = ParamSpec("P")
R = TypeVar("R")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

LARGE = 1 << 15
"""The number of elements from which an operator's native kernel is worth its call."""

_new = object.__new__


class Grad(enum.Enum):
    """What stands in place of an op's gradient functions."""

    ZERO = "The result does not vary smoothly with any input, so it is not tracked."
    DERIVED = "The body is run on tensors, with dimtensor as `xp`, and its steps are recorded."
    MISSING = "Asking for the gradient is an error that names the op."


Gradients = Mapping[str | tuple[str, ...], Callable[..., Any]]
Direct = Callable[[Array, Array], Callable[[Array, Array], Array] | None]


class Handler(Protocol):
    """What takes over every op while it is active: a tape, shape inference or a tracer."""

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any: ...


ACTIVE: ContextVar[Handler | None] = ContextVar("dimtensor_handler", default=None)


class OpenTape(Protocol):
    def note_stray(self, op: Op, args: Args, kwargs: Kwargs, result: Any, /) -> None: ...


OPEN_TAPES: set[OpenTape] = set()
"""Those of all threads. Each is told of the ops that run outside it, whose gradient it lacks."""


@dataclass(eq=False, slots=True)
class Plan:
    """What a rule decided for one combination of specs and static arguments."""

    outputs: Any
    xp: Any
    layouts: dict[Spec, Layout] = field(default_factory=dict)  # each output's, when last seen


@dataclass(eq=False)
class Op:
    """An operation: see `op`, which makes one."""

    name: str
    signature: inspect.Signature
    body: Callable[..., Any]
    rule: Callable[..., Any]
    grad: Gradients | Grad
    native: Callable[..., Any] | None
    symbol: str | None
    writes: bool
    plans: Cache[object, Plan] = field(default_factory=Cache)
    function: Callable[..., Any] = field(init=False)  # the public function, which dispatches it

    def bind(self, args: Args, kwargs: Kwargs) -> Kwargs:
        """The arguments by name, with the defaults filled in."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def infer(self, args: Args, kwargs: Kwargs) -> Any:
        """Run the rule, and return the specs of the outputs."""
        described = {name: describe(value) for name, value in self.bind(args, kwargs).items()}
        try:
            return self.rule(**described)
        except (ShapeError, KindError) as reason:
            raise type(reason)(f"{self.subject(described)}: {reason}") from reason

    def subject(self, described: Kwargs) -> str:
        """How a message begins: `matmul: (2, 3) @ (4, 5)`."""
        shapes = {
            name: ", ".join(show_shape(spec.dims) for spec in specs)
            for name, value in described.items()
            if (specs := list(specs_in(value)))
        }
        if len(shapes) > 1 and not self.symbol:
            return f"{self.name}: " + ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        return ": ".join(filter(None, (self.name, f" {self.symbol} ".join(shapes.values()))))

    def namespace(self, args: Args, kwargs: Kwargs) -> Any:
        """Where the op runs: on the `device` that it is given, else where all its tensors are."""
        if (device := kwargs.get("device")) is not None:
            return namespace_on(device)
        found = (xp for value in (*args, *kwargs.values()) for xp in namespaces_in(value))
        return one_namespace(self.name, found)

    def plan(self, args: Args, kwargs: Kwargs) -> Plan:
        """The rule's decision on these arguments, cached."""
        key = call_key(args, kwargs)
        try:
            if (plan := self.plans.get(key)) is not None:
                return plan
        except TypeError:  # an argument that cannot be hashed
            key = None
        try:
            plan = Plan(self.infer(args, kwargs), self.namespace(args, kwargs))
        except Undecided:
            raise TypeError(f"{self.name}: got a float where an int is needed") from None
        return plan if key is None else self.plans.keep(key, plan)

    def run(self, args: Args, kwargs: Kwargs) -> Any:
        """Check the arguments and compute, whatever handler is active."""
        plan = self.plan(args, kwargs)
        if self.writes:
            before_write(args[0])
        result = self.native(*args, **kwargs) if self.native and plan.xp is np else None
        if result is None:
            named = {name: unwrap(value) for name, value in kwargs.items()} if kwargs else kwargs
            if plan.xp is np:
                result = self.body(np, *map(unwrap, args), **named)
            else:
                result = plan.xp.run(self.name, self.body, [*map(unwrap, args)], named)
        return args[0] if self.writes else self.wrap(result, plan.outputs, plan)

    def wrap(self, result: Any, spec: Any, plan: Plan) -> Any:
        """The body's result, as tensors with the dims that the rule gave."""
        if not isinstance(spec, Spec):
            if spec is None:
                return result
            specs = [spec[0].item] * len(result) if spec and isinstance(spec[0], Run) else spec
            items = [self.wrap(item, one, plan) for item, one in zip(result, specs, strict=True)]
            return result._make(items) if hasattr(result, "_make") else tuple(items)
        if not spec.dims and isinstance(result, np.generic):
            result = np.asarray(result)
        layout = plan.layouts.get(spec)
        if layout is None or layout.dtype is not result.dtype or layout.shape != result.shape:
            layout = plan.layouts[spec] = self._layout(result, spec)
        wrapped: Any = _new(CLASSES[layout.kind])
        wrapped._data = result
        wrapped._spec = layout
        if not spec.dims:
            wrapped._scalar = gives_scalars(self.body)
        return wrapped

    def _layout(self, data: Array, spec: Spec) -> Layout:
        pairs = zip(spec.dims, data.shape, strict=False)
        dims = tuple(dim if isinstance(dim, int) else DynDim(size) for dim, size in pairs)
        if spec.rank != data.ndim or dims != data.shape:
            found = f"its rule gave {show_shape(spec.dims)}, its data has {data.shape}"
            raise ShapeError(f"{self.name}: {found}")
        return layout_of(data, dims)


def specs_in(value: Any) -> Iterator[Spec]:
    """The specs in an argument as a rule sees it."""
    if isinstance(value, Spec):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from specs_in(item)


def op(
    rule: Callable[..., Any],
    *,
    grad: Gradients | Grad,
    native: Callable[..., Any] | None = None,
    direct: Direct | None = None,
    symbol: str | None = None,
    name: str | None = None,
    writes: bool = False,
) -> Callable[[Callable[Concatenate[Namespace, P], R]], Callable[P, R]]:
    """Make an op of its portable implementation.

    The decorated function gives the public signature and docstring. Its body is Array API code: it
    gets the namespace of the data as `xp`, and arrays of that namespace in place of tensors.

    Args:
        rule: The shape rule, from `dimtensor.shapes.rules`.
        grad: For each differentiable parameter, or tuple of them, a function that maps the
            result's gradient to theirs, in public ops. It is handed only what it names, of: `xp`
            (dimtensor), `g` (the result's gradient), `out` (the result) and the op's parameters.
            The tape undoes broadcasting and promotion.
        native: A fast path for NumPy data. It takes the op's arguments, tensors still wrapped,
            and returns an ndarray, or None to leave the call to the body.
        direct: For an op of two operands. Given two NumPy arrays, both float32 or both float64, it
            returns the NumPy function that the body comes down to for their shapes, or None.
        symbol: The operator that messages put between two shapes.
        name: The op's name in messages, if not the function's.
        writes: Whether the body writes into its first argument, which the op then returns.
    """

    def define(body: Callable[Concatenate[Namespace, P], R]) -> Callable[P, R]:
        signature = inspect.signature(body)
        parameters = list(signature.parameters.values())[1:]
        signature = signature.replace(parameters=parameters)
        this = Op(name or body.__name__, signature, body, rule, grad, native, symbol, writes)
        positional = all(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in parameters)
        simple = (
            positional and len(parameters) in (1, 2) and not writes and bool(symbol or not native)
        )
        if not simple:
            entry = _entry(this)
        else:
            entry = _unary_entry(this) if len(parameters) == 1 else _binary_entry(this, direct)
        if data := [i for i, p in enumerate(parameters) if p.annotation == "Data"]:
            entry = _reading_lists(entry, data)
        function: Any = functools.wraps(body)(entry)
        function.__signature__ = signature
        function.op, this.function = this, function
        return cast("Callable[P, R]", function)

    return define


def op_of(function: Callable[..., Any]) -> Op:
    """The `Op` behind a public function."""
    return cast(Op, function.op)  # type: ignore[attr-defined]


def _entry(this: Op) -> Callable[..., Any]:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        handler = ACTIVE.get()
        if handler is not None:
            return handler.dispatch(this, args, kwargs)
        result = this.run(args, kwargs)
        if OPEN_TAPES:
            for tape in tuple(OPEN_TAPES):
                tape.note_stray(this, args, kwargs, result)
        return result

    return dispatch


def _reading_lists(entry: Callable[..., Any], positions: list[int]) -> Callable[..., Any]:
    """`entry`, with `asarray` applied to a list that is given for a `Data` parameter."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        for i in positions:
            if i < len(args) and type(args[i]) in (list, tuple, range):
                args = (*args[:i], from_list(args[i]), *args[i + 1 :])
        return entry(*args, **kwargs)

    return dispatch


def _unary_entry(this: Op) -> Callable[..., Any]:
    """`_entry` for an op of one operand, which repeats a call it has seen in a few steps."""
    general, body = _entry(this), this.body
    seen: Cache[object, Layout] = Cache()

    def dispatch(x: Any, /) -> Any:
        if not isinstance(x, Tensor) or ACTIVE.get() is not None or OPEN_TAPES:
            return general(x)
        if (layout := seen.get(x._spec)) is None:
            result = general(x)
            if _repeatable(this, (x,), result):
                seen.keep(x._spec, result._spec)
            return result
        data = body(layout.xp, x._data)
        return with_layout(data, layout) if data.dtype is layout.dtype else _rewrap(this, data, x)

    return dispatch


def _binary_entry(this: Op, direct: Direct | None) -> Callable[..., Any]:
    """As `_unary_entry`, for two operands.

    The shortcut keys on a Python number's type alone, so it is kept to numbers that meet a tensor
    across an operator's `symbol`, where no rule reads their value.
    """
    general = _entry(this)
    seen: Cache[object, tuple[Callable[..., Any], Layout, type]] = Cache()
    numbers = (int, float) if this.symbol else ()

    def first(key: object, x1: Any, x2: Any) -> Any:
        result = general(x1, x2)
        if _repeatable(this, (x1, x2), result):
            a, b = unwrap(x1), unwrap(x2)
            alike = type(a) is type(b) is np.ndarray and a.dtype is b.dtype and a.dtype.char in "fd"
            compute = direct(a, b) if direct and alike else None
            compute = compute or functools.partial(this.body, result._spec.xp)
            seen.keep(key, (compute, result._spec, type(result)))
        return result

    def dispatch(x1: Any, x2: Any, /) -> Any:
        if ACTIVE.get() is not None or OPEN_TAPES:
            return general(x1, x2)
        if isinstance(x1, Tensor) and isinstance(x2, Tensor):
            key: object = (x1._spec, x2._spec)
            a, b = x1._data, x2._data
        elif isinstance(x1, Tensor) and type(x2) in numbers:
            key, a, b = (x1._spec, type(x2)), x1._data, x2
        elif isinstance(x2, Tensor) and type(x1) in numbers:
            key, a, b = (type(x1), x2._spec), x1, x2._data
        else:
            return general(x1, x2)
        if (found := seen.get(key)) is None:
            return first(key, x1, x2)
        compute, layout, cls = found
        data = compute(a, b)
        if data.dtype is not layout.dtype:
            return _rewrap(this, data, x1, x2)
        wrapped: Any = _new(cls)
        wrapped._data = data
        wrapped._spec = layout
        return wrapped

    return dispatch


def _rewrap(this: Op, data: Array, *args: Any) -> Any:
    plan = this.plan(args, {})
    return this.wrap(data, plan.outputs, plan)


def _repeatable(this: Op, args: Args, result: Any) -> bool:
    """Whether a shortcut may repeat this call. It skips the native kernel, which `LARGE` needs."""
    if not isinstance(result, Tensor) or not result.ndim or (this.native and result.size >= LARGE):
        return False
    return _decided(this.plan(args, {}))


def _decided(plan: Plan) -> bool:
    """Whether NumPy runs it, and the output's shape follows from the inputs', not their data."""
    return plan.xp is np and all(isinstance(dim, int) for dim in plan.outputs.dims)
