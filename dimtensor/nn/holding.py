"""What becomes of a tensor that was computed from a parameter, once a module holds it.

What a constructor computes defines the model: it follows its parameters from then on, or, if it
is a copy or otherwise has no formula, becomes a buffer. What a call stores may be a record of that
call or a cache, so it keeps its value, and no layer may compute with that once it is out of date.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, cast

from dimtensor.backends.devices import copied
from dimtensor.core.access import RECORDER, is_scalar
from dimtensor.core.callers import running_layers
from dimtensor.core.op import OPEN_TAPES, Args, Kwargs, Op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import CLASSES, Tensor, tensor, with_layout
from dimtensor.core.weights.derived import (
    Derived,
    Mode,
    Weight,
    base_of,
    link_value,
    results_in,
    value_of,
    view_of,
    weights_behind,
)
from dimtensor.core.weights.formulas import Formula, alive, hold, tensors_in
from dimtensor.nn.state import imply
from dimtensor.shapes.rules.creation import like

_HOLDERS = (Weight, dict, list, tuple, FunctionType, functools.partial)


class _Construction:
    """Hears of each op while a thread is in a module's constructor."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.made: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def note_stray(self, op: Op, args: Args, kwargs: Kwargs, result: Any, /) -> None:
        given = tensors_in((*args, *kwargs.values()))
        if self.thread != threading.get_ident() or not any(map(self._is_from_parameter, given)):
            return
        if op.rule is like:  # it reads no values
            return
        if not op.writes:
            for index, x in results_in(result):
                link_value(op, args, kwargs, index, x, self._without_formula)
        for x in tensors_in(result if isinstance(result, tuple) else [result]):
            self.add(x)

    def add(self, x: Tensor) -> None:
        self.made[id(x)] = x
        if value := value_of(x):
            value.keep_weights()

    def _is_from_parameter(self, x: Tensor) -> bool:
        return id(x) in self.made or isinstance(base_of(x), Parameter | Derived)

    def _without_formula(self, x: Any) -> tuple[Any, bool]:
        if not isinstance(x, Tensor):
            return tensor(x.copy()), False
        if type(x) in CLASSES and id(x) in self.made:
            return x, True  # it will be a buffer
        constant = with_layout(copied(x._data), x._spec)
        if is_root := self._is_from_parameter(x):
            self.made[id(constant)] = constant
        return constant, is_root

    def finish(self) -> None:
        """Settle what is still alive, and so was stored."""
        made = list(self.made.values())
        for x in [x for x in made if isinstance(base_of(x), Derived) and not _can_follow(x)]:
            cast(Derived, x)._forget()
        for x in made:
            if type(x) in CLASSES:
                imply(x)
            elif value := value_of(x):
                value.settle(Mode.FOLLOWS)
                value.read_only = True  # a write would cut it off from what is trained and saved


def _can_follow(x: Tensor) -> bool:
    """Not so if it is detached, or if one of its parameters is gone."""
    value = value_of(x)
    return value is not None and len(alive(value.formula.roots)) == len(value.formula.roots)


def _construction() -> _Construction | None:
    thread = threading.get_ident()
    found = (x for x in tuple(OPEN_TAPES) if isinstance(x, _Construction) and x.thread == thread)
    return next(found, None)


def constructing(method: Callable[..., Any]) -> Callable[..., Any]:
    """A module's constructor, after which what it computed from parameters is settled."""

    @functools.wraps(method)
    def construct(*args: Any, **kwargs: Any) -> Any:
        if _construction() is not None:
            return method(*args, **kwargs)
        construction = _Construction()
        try:
            OPEN_TAPES.add(construction)
            result = method(*args, **kwargs)
        finally:
            OPEN_TAPES.discard(construction)
        construction.finish()
        return result

    return construct


def note_assigned(attribute: object) -> None:
    """Call this with what is assigned to a module's attribute."""
    if not isinstance(attribute, _HOLDERS):
        return
    if isinstance(attribute, dict | list | tuple):
        items = attribute.values() if isinstance(attribute, dict) else attribute
        found = [x for x in items if isinstance(x, Weight)]
    elif isinstance(attribute, FunctionType | functools.partial):
        found = [x for _, x in captured_by(attribute) if isinstance(x, Derived)]
    else:
        found = [attribute]
    for x in found:
        if isinstance(x, Parameter):
            hold(x)
        if (value := value_of(x)) is None or value.mode is not Mode.KEEPS:
            continue
        if construction := _construction():
            construction.add(x)
        elif not alive(value.formula.sources):
            cast(Derived, x)._forget()
            imply(x)
        elif is_scalar(x) or value.outdated() or RECORDER.get() or running_layers("__call__"):
            value.settle(Mode.REFUSES)
        else:
            value.settle(Mode.FOLLOWS)


def is_running_value(new: Tensor, old: object) -> bool:
    """Whether `new` is computed from an `old` that follows its parameters, and so has no past."""
    before, after = value_of(old) if isinstance(old, Tensor) else None, value_of(new)
    if before is None or after is None or before is after or before.mode is not Mode.FOLLOWS:
        return False
    parts = {after.formula}
    for _ in range(after.formula.depth - before.formula.depth):
        parts |= {x for part in parts for x in part.operands if type(x) is Formula}
    return before.formula in parts and not _construction()


def note_found(x: Derived) -> None:
    """Call this with what a module turns out to hold, as in a list that was appended to."""
    if (value := value_of(x)) and value.mode is Mode.KEEPS and not _construction():
        value.settle(Mode.REFUSES)


def captured_by(function: FunctionType | functools.partial[Any]) -> Iterator[tuple[str, Weight]]:
    """The weights in a function's closure and defaults, or among a partial's arguments."""
    held: dict[Any, Any]
    if isinstance(function, functools.partial):
        held = {**dict(enumerate(function.args)), **function.keywords}
    else:
        held = {**dict(enumerate(function.__defaults__ or ())), **(function.__kwdefaults__ or {})}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                held[name] = cell.cell_contents
    return ((str(name), x) for name, x in held.items() if isinstance(x, Weight))


def weights_to_save(x: Tensor) -> tuple[Tensor, ...]:
    """The weights that `x` changes with. None if it is detached, and so only reads another's."""
    base = x
    while view := view_of(base):
        if not view.op.is_smooth:
            return ()
        base = view.base
    return weights_behind(x)
