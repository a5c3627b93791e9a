"""Tensors that remember the weights they came from, so that they neither go stale nor lose a
gradient: a view of a weight, and a value that was computed from weights alone.

On other libraries, some of which have no views, every view is of this sort too.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from dimtensor.core.access import before_export
from dimtensor.core.arguments import unwrap
from dimtensor.core.callers import running_layers
from dimtensor.core.formulas import Formula, bare, mapped, tensors_in
from dimtensor.core.layout import Layout, layout_of
from dimtensor.core.namespace import Array
from dimtensor.core.sharing import is_shared, owner_of
from dimtensor.core.tensor import CLASSES, BoolTensor, IntTensor, Tensor, Version
from dimtensor.shapes.spec import show_shape

if TYPE_CHECKING:
    from dimtensor.core.op import Args, Kwargs, Op

DEEPEST = 32
"""The result of a longer chain of ops is an activation, and forgets where it came from."""

OUTDATED = (
    "was computed from a parameter that has changed since; compute it where it is used, or keep "
    "the old value on purpose with .copy()"
)

_COPIES = ("array", "copy")
_SETTINGS = (type(None), type(...), int, float, complex, str, slice, type, np.dtype, np.generic)


Other: TypeAlias = Callable[[Any], tuple[Tensor, bool]]
"""Gives what stands in a formula for an argument that is no weight, and whether that is a root."""


class Weight(Tensor):
    """A parameter, a buffer, or a `Derived`. An op on these alone is shown to `follow`."""

    __slots__ = ()

    _is_weight = True


class Mode(enum.Enum):
    """What a value does when its weights change."""

    KEEPS = "It keeps its value, as in NumPy."
    REFUSES = "It keeps its value, which no layer may compute with."
    FOLLOWS = "It is computed again."


_KEEPS = Mode.KEEPS  # a member of an enum is slow to look up


class View(Version):
    """`op(base, *args, **kwargs)`, or one of its results, which stands for the base's memory."""

    __slots__ = ("args", "base", "depth", "index", "kwargs", "op", "seen", "value")

    def __init__(self, op: Op, base: Tensor, args: Args, kwargs: Kwargs, index: int | None) -> None:
        self.writes = self.exports = 0
        self.op, self.base, self.args, self.kwargs, self.index = op, base, args, kwargs, index
        origin = version_of(base)
        self.seen: int | None = origin.writes
        self.depth = 1
        self.value = origin if type(origin) is Value else None  # the one that this is a view of
        if type(origin) is View:
            self.depth, self.value = origin.depth + 1, origin.value
        if not op.is_smooth:
            self.value = None  # what is detached is a constant on purpose

    def of(self, base: Any) -> Formula:
        """The same view of another tensor, or of a formula."""
        return Formula(self.op, (base, *self.args), self.kwargs, self.index, [base])

    def of_array(self, base: Array) -> Array:
        """The same view of an ndarray."""
        named = {name: unwrap(value) for name, value in self.kwargs.items() if name != "device"}
        result = self.op.body(np, base, *map(unwrap, self.args), **named)
        return result if self.index is None else result[self.index]


class Value(Version):
    """The result of a formula, in memory of its own."""

    __slots__ = ("formula", "mode", "read_only", "seen")

    def __init__(self, formula: Formula) -> None:
        self.writes = self.exports = 0
        self.formula, self.mode, self.read_only = formula, _KEEPS, False
        self.seen: int | None = sum([version_of(x).writes for x in formula.roots])

    def outdated(self) -> bool:
        """Whether it keeps the value for weights that have changed."""
        return self.mode is not Mode.FOLLOWS and self.seen != sum(
            [x._origin.writes for x in self.formula.roots]
        )

    def start_following(self) -> None:
        self.mode, self.seen = Mode.FOLLOWS, None


class Derived(Weight):
    """A tensor whose `_origin` is a `View` or a `Value`. Reading it brings it up to date."""

    __slots__ = ()

    _origin: View | Value

    @property
    def _data(self) -> Array:
        origin: Any = self._origin
        if type(origin) is View:
            value, base = origin.value, origin.base
            if origin.seen == base._origin.writes and not isinstance(base, Derived):
                return self._plain
        elif (value := origin).mode is _KEEPS:
            return self._plain
        if value and value.mode is Mode.REFUSES and value.outdated() and running_layers("__call__"):
            raise RuntimeError(f"a stored tensor of shape {show_shape(self.dims)} {OUTDATED}")
        self._update()
        return self._plain

    @_data.setter
    def _data(self, data: Array) -> None:
        self._forget()
        self._data = data

    @property
    def _spec(self) -> Layout:
        self._update()
        return self._layout

    @_spec.setter
    def _spec(self, layout: Layout) -> None:
        self._layout = layout

    def _update(self) -> None:
        origin: Any = self._origin
        if type(origin) is View:
            base = origin.base
            if isinstance(base, Derived):
                base._update()
            if origin.seen == (now := base._origin.writes):
                return
            if not is_true_view(self):
                return self._forget()
            formula = origin.of(base)
        elif origin.mode is not _KEEPS and origin.mode is Mode.FOLLOWS:
            formula = origin.formula
            now = sum([x._origin.writes + x._origin.exports for x in formula.roots])
            if origin.seen == now:
                return
            if any(x._spec.xp is np and is_shared(x._data) for x in formula.roots):
                now = None  # an ndarray may change it at any time
        else:
            return
        data = formula.computed()._data
        dims: Any = self._layout.dims
        self._plain, self._layout = data, layout_of(data, dims)
        origin.writes += 1
        origin.seen = now

    def _forget(self) -> None:
        """Become a plain tensor with the present data."""
        version = Version()
        version.writes = self._origin.writes
        if type(self._origin) is Value:
            self._origin.mode = Mode.KEEPS  # its views ask it
        plain: Any = self
        plain.__class__, plain._origin = CLASSES[self._layout.kind], version

    def _count_write(self, *, passed_on: bool) -> None:
        self._update()
        origin = self._origin
        if type(origin) is View:
            origin.base._count_write(passed_on=passed_on)
            if passed_on or self._layout.xp is np:
                return
        elif type(origin) is Value and origin.read_only:
            raise RuntimeError(
                "cannot write to a tensor that a module computes from its parameters; write to "
                "those, or hold it as nn.parameter(x) or nn.buffer(x)"
            )
        self._forget()  # it is no longer what its origin says
        self._origin.writes += 1

    def _count_export(self) -> None:
        if type(origin := self._origin) is View:
            origin.base._count_export()

    def __copy__(self) -> Tensor:
        return self.copy()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A copy of a model has views of its own weights."""
        origin, state = self._origin, bare(self)
        if type(origin) is View and weights_behind(self):
            call = origin.op, origin.args, origin.kwargs, origin.index
            return _view_again, (origin.base, *call, self.dims)
        if type(origin) is Value and origin.mode is not Mode.KEEPS:
            return _value_again, (state, origin, origin.outdated())
        before_export(self, "pickle or deepcopy")
        return bare, (state,)


class IntDerived(Derived, IntTensor):
    __slots__ = ()


class BoolDerived(Derived, BoolTensor):
    __slots__ = ()


_DERIVED = {Tensor: Derived, IntTensor: IntDerived, BoolTensor: BoolDerived}


def link(x: Any, origin: View | Value) -> Tensor:
    """Make a new, plain tensor a `Derived`."""
    x._origin, x.__class__ = origin, _DERIVED[type(x)]
    return x  # type: ignore[no-any-return]


def _view_again(
    base: Tensor, op: Op, args: Args, kwargs: Kwargs, index: int | None, dims: Any
) -> Tensor:
    origin = View(op, base, args, kwargs, index)
    x = bare(origin.of(base).computed())
    x._spec = layout_of(x._data, dims)
    return link(x, origin)


def _value_again(x: Tensor, old: Value, outdated: bool) -> Tensor:
    origin = Value(old.formula)  # the copied weights count their writes afresh
    origin.mode, origin.read_only = old.mode, old.read_only
    if outdated or old.mode is Mode.FOLLOWS:
        origin.seen = None
    return link(x, origin)


def version_of(x: Tensor) -> Version:
    """The counts of a tensor, which are kept from the first time that they are asked for."""
    try:
        return x._origin
    except AttributeError:
        x._origin = Version()
        return x._origin


def view_of(x: Tensor) -> View | None:
    origin = x._origin if isinstance(x, Derived) else None
    return origin if type(origin) is View else None


def base_of(x: Tensor) -> Tensor:
    """The tensor whose memory `x` is known to be a view of, or else `x`."""
    while view := view_of(x):
        x = view.base
    return x


def value_of(x: Tensor) -> Value | None:
    """The formula's result that `x` is, or is a view of, unless it is detached from that."""
    if not isinstance(x, Derived):
        return None
    return x._origin if isinstance(x._origin, Value) else x._origin.value


def weights_behind(x: Tensor) -> tuple[Tensor, ...]:
    """The parameters and buffers that `x` changes with."""
    if value := value_of(base := base_of(x)):
        return value.formula.roots if value.mode is Mode.FOLLOWS else ()
    return (base,) if base._is_weight else ()


def is_true_view(x: Tensor) -> bool:
    """Whether NumPy would have made a view, which for a reshape depends on the strides.

    Other libraries cannot tell, and it takes an array of the full size, so it is asked late.
    """
    if (view := view_of(x)) is None or view.op.name == "index" or base_of(x)._is_weight:
        return True
    views = []
    while view := view_of(x):
        views.append(view)
        x = view.base
    data = np.empty(x.shape, x.dtype)  # its pages are touched only by a copy
    for view in reversed(views):
        base, data = data, view.of_array(data)
    return bool(np.may_share_memory(base, data))


def formula_of(x: Tensor) -> Formula | Tensor | None:
    """What gives `x` as it is now: a formula, or itself if it is a parameter or a buffer."""
    if not isinstance(x, Derived):
        return x if x._is_weight else None
    origin = x._origin
    if isinstance(origin, Value):
        return None if origin.outdated() else origin.formula
    return None if (inner := formula_of(origin.base)) is None else origin.of(inner)


def results_in(result: Any) -> list[tuple[int | None, Any]]:
    """An op's results that are still plain tensors, each with its place if there are several."""
    pairs = enumerate(result) if isinstance(result, tuple) else [(None, result)]
    return [(index, x) for index, x in pairs if type(x) in _DERIVED]


def link_view(op: Op, args: Args, kwargs: Kwargs, index: int | None, x: Tensor) -> None:
    rest = args[1:]
    for item in rest:
        if type(item) is list:  # its giver may change it
            rest = mapped(rest, lambda same: same)
    if (view := View(op, args[0], rest, kwargs, index)).depth <= DEEPEST:
        link(x, view)


class _Unfit(Exception):
    """An argument that a formula cannot hold: data, or a generator of random numbers."""


def _term(item: Any, operands: list[Any], other: Other | None) -> Any:
    """An argument as a formula holds it. Its formulas and weights are added to `operands`."""
    if isinstance(item, Tensor) and (found := formula_of(item)) is not None:
        operands.append(found)
        return found
    if isinstance(item, _SETTINGS):
        return item
    if type(item) is tuple or type(item) is list:
        return type(item)([_term(part, operands, other) for part in item])
    if other is None or not isinstance(item, Tensor | np.ndarray):
        raise _Unfit
    item, is_root = other(item)
    operands += [item] * is_root
    return item


def link_value(
    op: Op, args: Args, kwargs: Kwargs, index: int | None, x: Tensor, other: Other | None = None
) -> None:
    """Give `x` its formula, if it varies smoothly with a parameter and is no copy."""
    if type(x) is not Tensor or not op.is_smooth or op.name in _COPIES:
        return
    operands: list[Any] = []
    try:
        terms = tuple([_term(item, operands, other) for item in args])
        if kwargs:
            if kwargs.get("copy") and op.name != "astype":
                return
            kwargs = {name: _term(item, operands, other) for name, item in kwargs.items()}
    except _Unfit:
        return
    formula = Formula(op, terms, kwargs, index, operands)
    for source in formula.sources if formula.depth <= DEEPEST else ():
        if source._is_parameter:
            link(x, Value(formula))
            return


def follow(op: Op, args: Args, kwargs: Kwargs, result: Any) -> Any:
    """The result of a call whose tensors are all weights, linked to them."""
    if op.writes:
        return result
    held = args[0]._plain if args and isinstance(args[0], Weight) else None
    for index, x in ((None, result),) if type(result) is Tensor else results_in(result):
        data = x._data
        base = data.base if type(data) is np.ndarray is type(held) else None
        if data is held or (base is not None and (base is held or _same_owner(data, held))):
            link_view(op, args, kwargs, index, x)
        else:
            link_value(op, args, kwargs, index, x)
    return result


def _same_owner(a: Array, b: Array) -> bool:
    return a.base is b.base or owner_of(a) is owner_of(b)


def only_weights(args: Args, kwargs: Kwargs) -> bool:
    """Whether a call is one for `follow`. The C extension has the same test."""
    if args and isinstance(args[0], Tensor) and not args[0]._is_weight:
        return False
    flags = [x._is_weight for x in tensors_in((*args, *kwargs.values()))]
    return bool(flags) and all(flags)
