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
from dimtensor.core.layout import Layout, layout_of
from dimtensor.core.namespace import Array
from dimtensor.core.sharing import is_shared, owner_of
from dimtensor.core.tensor import CLASSES, BoolTensor, IntTensor, Tensor, Version
from dimtensor.core.weights.formulas import (
    Formula,
    Held,
    alive,
    bare,
    mapped,
    tensors_in,
    version_of,
)
from dimtensor.shapes.spec import show_shape

if TYPE_CHECKING:
    from dimtensor.core.op import Args, Kwargs, Op

DEEPEST = 32
"""The result of a longer chain of ops is an activation, and forgets where it came from."""

OUTDATED = (
    "was computed from a parameter that has changed since, or is gone; compute it where it is "
    "used, or keep the old value on purpose with .copy()"
)

_COPIES = ("array", "copy")
_SETTINGS = (int, float, type(None), type(...), complex, str, slice, type, np.dtype, np.generic)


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
        self.depth: int = origin.depth + 1 if type(origin) is View else 1
        # The one that this is a view of. What is detached is a constant on purpose.
        self.value: Value | None = None
        if type(origin) is not Version and op.is_smooth:
            self.value = value_of(base)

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

    __slots__ = ("formula", "mode", "read_only", "seen", "sought", "weights")

    def __init__(self, formula: Formula) -> None:
        self.writes = self.exports = seen = 0
        self.formula, self.mode, self.read_only = formula, _KEEPS, False
        self.sought = False  # whether a layer that was given it has been searched for it
        self.weights: tuple[Tensor, ...] = ()  # its roots, kept alive once a module holds it
        for root in formula.roots:
            seen += version_of(root).writes
        self.seen: int | None = seen

    def outdated(self) -> bool:
        """Whether it keeps the value for weights that have changed, or are gone."""
        now = 0
        for root in self.formula.roots:
            if type(root) is Held and root() is None:
                return True
            now += root._origin.writes
        return now != self.seen and self.mode is not Mode.FOLLOWS

    def keep_weights(self) -> None:
        self.weights = alive(self.formula.roots)

    def settle(self, mode: Mode) -> None:
        """Call this when a module turns out to hold it."""
        self.keep_weights()
        if mode is Mode.FOLLOWS:
            self.mode, self.seen = mode, None
        elif self.weights:
            self.mode = mode

    def is_refused(self) -> bool:
        """Whether a layer is running that may not compute with it, now that it is outdated."""
        layers = running_layers("__call__")
        if layers and self.mode is _KEEPS and not self.sought:
            self.sought = True
            for layer in layers:
                layer.state_dict()  # which settles all that it holds, as in a dict that it filled
        return bool(layers) and self.mode is Mode.REFUSES


class Derived(Weight):
    """A tensor whose `_origin` is a `View` or a `Value`. Reading it brings it up to date."""

    __slots__ = ()

    _origin: View | Value

    @property
    def _data(self) -> Array:
        origin: Any = self._origin
        if type(origin) is View:
            value, base = origin.value, origin.base
            if type(version := base._origin) is Version and origin.seen == version.writes:
                return self._plain
        elif (value := origin).mode is _KEEPS and not value.outdated():
            return self._plain
        if value and value.outdated() and value.is_refused():
            raise RuntimeError(f"a stored tensor of shape {show_shape(self.dims)} {OUTDATED}")
        self._update()
        return self._plain

    @_data.setter
    def _data(self, data: Array) -> None:
        self._forget()
        self._data = data

    @property
    def _spec(self) -> Layout:
        origin: Any = self._origin
        if type(origin) is View:
            if type(version := origin.base._origin) is not Version or origin.seen != version.writes:
                self._update()
        elif origin.mode is not _KEEPS:
            self._update()
        return self._layout

    @_spec.setter
    def _spec(self, layout: Layout) -> None:
        self._layout = layout  # type: ignore[misc]  # another name for a slot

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
        elif origin.mode is Mode.FOLLOWS:
            formula = origin.formula
            now = sum([x._origin.writes + x._origin.exports for x in origin.weights])
            if origin.seen == now:
                return
            if any(x._spec.xp is np and is_shared(x._data) for x in origin.weights):
                now = None  # an ndarray may change it at any time
        else:
            return
        data = formula.computed()._data
        dims: Any = self._layout.dims
        self._plain, self._spec = data, layout_of(data, dims)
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
        if type(origin) is Value and len(origin.weights) == len(origin.formula.roots):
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
    origin.mode, origin.read_only, origin.weights = old.mode, old.read_only, old.weights
    if outdated or old.mode is Mode.FOLLOWS:
        origin.seen = None
    return link(x, origin)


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
        return value.weights if value.mode is Mode.FOLLOWS else ()
    return (base,) if base._is_weight else ()


def is_true_view(x: Tensor) -> bool:
    """Whether NumPy would have made a view, which for a reshape depends on the strides.

    Other libraries cannot tell, and it takes an array of the full size, so it is asked late.
    """
    if (view := view_of(x)) is None or view.op.indexes or base_of(x)._is_weight:
        return True
    views = []
    while view := view_of(x):
        views.append(view)
        x = view.base
    data = np.empty(x.shape, x.dtype)  # its pages are touched only by a copy
    for view in reversed(views):
        base, data = data, view.of_array(data)
    return bool(np.may_share_memory(base, data))


def formula_of(x: Tensor) -> Formula | Tensor | Held | None:
    """What gives `x` as it is now: a formula, or itself if it is a parameter or a buffer."""
    if not isinstance(x, Derived):
        return (x._held or x) if x._is_weight else None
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
    if isinstance(item, Tensor):
        if (found := item._held or formula_of(item)) is not None:
            operands.append(found)
            return found
    elif isinstance(item, _SETTINGS):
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


def follow(op: Op, args: Args, kwargs: Kwargs, result: Any, index: int | None = None) -> Any:
    """The result of a call whose tensors are all weights, linked to them."""
    if type(result) in _DERIVED and not op.writes:
        data, held = result._plain, getattr(args[0], "_plain", None) if args else None
        base = data.base if type(data) is np.ndarray is type(held) else None
        if data is held or (base is not None and (base is held or _same_owner(data, held))):
            link_view(op, args, kwargs, index, result)
        else:
            link_value(op, args, kwargs, index, result)
    elif isinstance(result, tuple) and index is None:
        for place, x in enumerate(result):
            follow(op, args, kwargs, x, place)
    return result


def _same_owner(a: Array, b: Array) -> bool:
    return a.base is b.base or owner_of(a) is owner_of(b)


def only_weights(args: Args, kwargs: Kwargs) -> bool:
    """Whether a call is one for `follow`. The C extension has the same test."""
    if args and isinstance(args[0], Tensor) and not args[0]._is_weight:
        return False
    flags = [x._is_weight for x in tensors_in((*args, *kwargs.values()))]
    return bool(flags) and all(flags)
