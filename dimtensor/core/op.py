"""Op, and the one point through which every op is dispatched."""

from __future__ import annotations

import enum
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from dimtensor.backends.devices import namespace_on, one_namespace
from dimtensor.core import facts
from dimtensor.core.access import RECORDER, before_write
from dimtensor.core.arguments import call_key, describe, namespaces_in, unwrap
from dimtensor.core.callers import with_layer_path
from dimtensor.core.fast import OnTensors, Way, way_for
from dimtensor.core.layout import Cache, Layout, layout_of
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.sharing import note_views
from dimtensor.core.shortcuts import Shortcuts, repeat, shortcuts_of
from dimtensor.core.tensor import CLASSES, from_list, with_layout
from dimtensor.core.weights import masters
from dimtensor.core.weights.views import link_views, pass_on, way_to_base
from dimtensor.dims import DynDim, ShapeError
from dimtensor.shapes.cases import warnings
from dimtensor.shapes.spec import Kind, KindError, Run, Spec, show_shape
from dimtensor.shapes.unknown import Undecided

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_new = object.__new__


class Grad(enum.Enum):
    """What stands in place of an op's gradient functions."""

    ZERO = "The result does not vary smoothly with any input, so it is not tracked."
    DERIVED = "The body is run on tensors, with dimtensor as `xp`, and its steps are recorded."
    MISSING = "Asking for the gradient is an error that names the op."


class Does(enum.Enum):
    """What an op does with memory and with the process: all that `compile` may take for granted.

    A result without axes is a value, which `+=` replaces, unless the op gives storage.
    """

    MAP = "Computes new memory, each element from those at its place, with broadcasting."
    REDUCE = "Computes new memory by combining the elements of its first argument."
    COMPUTE = "Computes new memory in another way."
    PICK = "Gives values that may lie in an operand's memory, as `real` does."
    INDEX = "Gives its first argument's values at the key that is its second, as NumPy would."
    MAKE = "Gives new storage, which it fills or copies to."
    VIEW = "Gives storage: views of its first argument, wherever NumPy can make them."
    CONVERT = "Gives storage: an argument's own, or a copy."
    DRAW = "Draws random numbers, so that no two calls are alike."
    WRITE = "Writes into its first argument, and returns that."
    ANYTHING = "Runs a user's code, and has no rule."


_USUAL_COST = {Does.MAP: facts.per_result, Does.REDUCE: facts.per_input}

Gradients = Mapping[str | tuple[str, ...], Callable[..., Any]]


class Handler(Protocol):
    """What takes over every op while it is active: a tape, shape inference or a tracer."""

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any: ...


ACTIVE: ContextVar[Handler | None] = ContextVar("dimtensor_handler", default=None)


class OpenTape(Protocol):
    def note_stray(self, op: Op, args: Args, kwargs: Kwargs, result: Any, /) -> None: ...


OPEN_TAPES: set[OpenTape] = set()
"""Those of all threads. Each is told of the ops that run outside it, whose gradient it lacks.

A module that is being built listens here too, for what its constructor computes from weights.
"""

_BY_NAME: dict[tuple[str, str, str], Op] = {}  # for pickle


def _placed(message: str) -> str:
    """`infer_shape` names the layer by itself, and the analysis runs none."""
    inferring = ACTIVE.get() is not None and RECORDER.get() is None
    return message if inferring else with_layer_path(message)


ShapeError._placed = _placed


@dataclass(eq=False, slots=True)
class Plan:
    """What a rule decided for one combination of specs and static arguments."""

    outputs: Any
    xp: Any
    fast: Way
    layouts: dict[Spec, Layout] = field(default_factory=dict)  # each output's, when last seen


@dataclass(eq=False)
class Op:
    """An operation: see `op`, which makes one."""

    name: str
    signature: inspect.Signature
    body: Callable[..., Any]
    rule: Callable[..., Any]
    does: Does
    grad: Gradients | Grad
    fast: Callable[..., Way] | None = None
    cost: Callable[..., Any] = facts.free
    dtype: Callable[..., Any] | None = None
    sizes: Callable[..., Any] | None = None
    validates: Kind | None = None
    symbol: str | None = None
    complex_grad: bool = False
    plans: Cache[object, Plan] = field(default_factory=Cache)
    function: Callable[..., Any] = field(init=False)  # the public function, which dispatches it
    shortcuts: Shortcuts = field(init=False)
    takes_lists: list[int] = field(init=False)  # the positions of its `Data` parameters
    out_of_place: Callable[..., Any] | None = field(init=False, default=None)  # `+`, for `+=`

    def __post_init__(self) -> None:
        parameters = enumerate(self.signature.parameters.values())
        self.takes_lists = [i for i, parameter in parameters if parameter.annotation == "Data"]
        self.is_smooth = self.grad is not Grad.ZERO  # its result varies smoothly with some input
        self.writes, self.views = self.does is Does.WRITE, self.does is Does.VIEW
        self.indexes = self.does is Does.INDEX
        self.is_pure = self.does not in (Does.DRAW, Does.WRITE, Does.ANYTHING)
        self.is_fresh = self.does in (Does.MAP, Does.REDUCE, Does.COMPUTE, Does.MAKE)
        self.gives_scalars = self.does not in (Does.MAKE, Does.VIEW, Does.CONVERT)
        self.shortcuts = shortcuts_of(self)
        _BY_NAME[self._full_name()] = self

    def _full_name(self) -> tuple[str, str, str]:
        return self.body.__module__, getattr(self.body, "__qualname__", ""), self.name

    def __reduce__(self) -> tuple[Any, ...]:
        if _BY_NAME[name := self._full_name()] is not self:
            raise TypeError(f"cannot pickle the op {self.name}, as another has its name")
        return _op_named, name

    def __deepcopy__(self, _: object) -> Op:
        return self

    def with_tensors(self, args: Args) -> Args:
        """The arguments, with `asarray` applied to a list that is given for a `Data` parameter."""
        for i in self.takes_lists:
            if i < len(args) and type(args[i]) in (list, tuple, range):
                args = (*args[:i], from_list(args[i]), *args[i + 1 :])
        return args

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
            message = f"{self.subject(described)}: {reason}"
            error = type(reason)(_placed(message) if isinstance(reason, KindError) else message)
            # Only the analysis reads the cause. A user would see it as a second traceback.
            raise error from None if warnings() is None else reason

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
            outputs, xp = self.infer(args, kwargs), self.namespace(args, kwargs)
        except Undecided:
            raise TypeError(f"{self.name}: got a float where an int is needed") from None
        plan = Plan(outputs, xp, None)
        if self.fast and xp is np:
            plan.fast = way_for(self.fast, args, kwargs, is_operator=bool(self.symbol))
        return plan if key is None else self.plans.keep(key, plan)

    def run(self, args: Args, kwargs: Kwargs) -> Any:
        """Check the arguments and compute, whatever handler is active."""
        return repeat(self.shortcuts, args, kwargs)

    def compute(self, args: Args, kwargs: Kwargs) -> Any:
        """`run`, without a shortcut."""
        args = self.with_tensors(args)
        return self.carry_out(self.plan(args, kwargs), args, kwargs)

    def carry_out(self, plan: Plan, args: Args, kwargs: Kwargs) -> Any:
        if self.writes:
            return self._write(plan, args, kwargs)
        fast, result = plan.fast, None
        if isinstance(fast, OnTensors):
            result, fast = fast.function(*args, **kwargs), None
        if result is None:
            arrays = [*map(unwrap, args)]
            named = {name: unwrap(value) for name, value in kwargs.items()} if kwargs else kwargs
            if plan.xp is not np:
                data = plan.xp.run(self.name, self.body, arrays, named)
                link_views(self, args, kwargs, result := self.wrap(data, plan.outputs, plan))
                return result
            if fast is None or (result := fast(*arrays, **named)) is None:
                result = self.body(np, *arrays, **named)
            for given in args:
                if isinstance(given, np.ndarray):
                    note_views(given, result)
        return self.wrap(result, plan.outputs, plan)

    def _write(self, plan: Plan, args: Args, kwargs: Kwargs) -> Any:
        # Read first: an operand that follows the target would else pass for being up to date.
        arrays = [*map(unwrap, args)]
        named = {name: unwrap(value) for name, value in kwargs.items()} if kwargs else kwargs
        write = self._write_into
        write = masters.writer(args[0], write) if self.out_of_place else write
        if plan.xp is np:
            before_write(args[0])
            write(np, arrays, named)
        else:
            way, raw = way_to_base(args[0]), arrays[0].raw
            before_write(args[0], passed_on=True)
            write(plan.xp, arrays, named)
            pass_on(arrays[0], way, in_place=arrays[0].raw is raw)
        return args[0]

    def _write_into(self, xp: Any, arrays: list[Any], named: Kwargs) -> None:
        if xp is not np:
            xp.run(self.name, self.body, arrays, named)
        else:
            self.body(np, *arrays, **named)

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
            wrapped._scalar = self.gives_scalars
        return wrapped

    def _layout(self, data: Array, spec: Spec) -> Layout:
        pairs = zip(spec.dims, data.shape, strict=False)
        dims = tuple(dim if isinstance(dim, int) else DynDim(size) for dim, size in pairs)
        if spec.rank != data.ndim or dims != data.shape:
            found = f"its rule gave {show_shape(spec.dims)}, its data has {data.shape}"
            raise ShapeError(f"{self.name}: {found}")
        return layout_of(data, dims)


def _op_named(module: str, qualified: str, name: str) -> Op:
    importlib.import_module(module)
    return _BY_NAME[module, qualified, name]


def specs_in(value: Any) -> Iterator[Spec]:
    """The specs in an argument as a rule sees it."""
    if isinstance(value, Spec):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from specs_in(item)


def op(
    rule: Callable[..., Any],
    does: Does,
    *,
    grad: Gradients | Grad,
    fast: Callable[..., Any] | None = None,
    cost: Callable[..., Any] | None = None,
    dtype: Callable[..., Any] | None = None,
    sizes: Callable[..., Any] | None = None,
    validates: Kind | None = None,
    symbol: str | None = None,
    complex_grad: bool = False,
    name: str | None = None,
) -> Callable[[Callable[Concatenate[Namespace, P], R]], Callable[P, R]]:
    """Make an op of its portable implementation.

    The decorated function gives the public signature and docstring. Its body is Array API code: it
    gets the namespace of the data as `xp`, and arrays of that namespace in place of tensors.

    `cost`, `dtype` and `sizes` speak for the op where it runs without data. Each takes one value
    and then the op's arguments by name, and `facts.py` has the usual ones.

    Args:
        rule: The shape rule: see `dimtensor.shapes.rules`.
        does: Whether it is pure, and whether its result is new memory.
        grad: For each differentiable parameter, or tuple of them, a function that maps the
            result's gradient to theirs, in public ops. It is handed only what it names, of: `xp`
            (dimtensor), `g` (the result's gradient), `out` (the result) and the op's parameters.
            The tape undoes broadcasting and promotion.
        fast: Chooses a quicker way than the body for NumPy data: see `fast.py`.
        cost: From the result to its FLOPs, where a multiplication and an addition count as two. By
            default a `MAP` or a `REDUCE` counts one an element, and any other op nothing.
        dtype: From the dtype that promotion gives to the result's, if that is another, or to a
            tuple with each result's. A `dtype` argument overrides both.
        sizes: From the rule's answer to one with the sizes that follow from Python values which
            a rule does not read, such as a list's length.
        validates: The kind of operand whose values it may refuse, `INT` or `ANY`. Such a call runs
            even if nothing needs its result. By default all but a `MAP`, a `MAKE` and a `VIEW`
            are taken to check integers, which may be positions.
        symbol: The operator that messages put between two shapes.
        complex_grad: Whether `grad` holds for complex values too, as that of a `VIEW` does. Their
            gradient is `dL/d(real) - 1j * dL/d(imag)`, so a holomorphic op has its usual formula.
        name: The op's name in messages, if not the function's.
    """

    def define(body: Callable[Concatenate[Namespace, P], R]) -> Callable[P, R]:
        signature = inspect.signature(body)
        parameters = list(signature.parameters.values())[1:]
        signature = signature.replace(parameters=parameters)
        title, flops = name or body.__name__, cost or _USUAL_COST.get(does, facts.free)
        usual = None if does in (Does.MAP, Does.MAKE, Does.VIEW) else Kind.INT
        any_kind = complex_grad or does is Does.VIEW
        options = fast, flops, dtype, sizes, validates or usual, symbol, any_kind
        this = Op(title, signature, body, rule, does, grad, *options)
        function: Any = functools.wraps(body)(_entry(this))
        function.__signature__ = signature
        function.op, this.function = this, function
        return cast("Callable[P, R]", function)

    return define


def op_of(function: Callable[..., Any]) -> Op:
    """The `Op` behind a public function."""
    return cast(Op, function.op)  # type: ignore[attr-defined]


def _entry(this: Op) -> Callable[..., Any]:
    shortcuts, active = this.shortcuts, ACTIVE.get

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        handler = active()
        if handler is not None:
            return handler.dispatch(this, this.with_tensors(args), kwargs)
        result = repeat(shortcuts, args, kwargs)
        if OPEN_TAPES:
            for tape in tuple(OPEN_TAPES):
                tape.note_stray(this, args, kwargs, result)
        return result

    return dispatch


def composite(*, case: Callable[..., object], fast: Callable[..., Any]) -> Callable[[F], F]:
    """Make an op of a function of ops, so that one kernel can stand for all of them.

    The function takes its arguments by position and returns a tensor. It is the definition: a
    handler sees the ops within it, and the first call of each case runs them, which makes every
    check and gives the result its dims. Later calls of that case take the fast path.

    Args:
        case: From the arguments to a key, equal only for calls that the ops treat alike but for
            their values; or to None, for a call that the ops must carry out.
        fast: Asked with the same arguments after a case's first call. It answers with None, or
            with a function of the arguments, which returns the result's data or else None.
    """

    def define(function: F) -> F:
        known: Cache[object, tuple[Any, Layout]] = Cache()

        @functools.wraps(function)
        def dispatch(*args: Any) -> Any:
            if ACTIVE.get() is not None or OPEN_TAPES or (key := case(*args)) is None:
                return function(*args)
            if (found := known.get(key)) is None:
                result = function(*args)
                known.keep(key, (fast(*args), result._spec))
                return result
            way, layout = found
            data = way and way(*args)
            return function(*args) if data is None else with_layout(data, layout)

        return cast(F, dispatch)

    return define
