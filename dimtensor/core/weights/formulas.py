"""How a tensor was computed from weights, kept so that it can be computed again."""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from dimtensor.core.tensor import Tensor, Version, with_layout

if TYPE_CHECKING:
    from dimtensor.core.op import Args, Kwargs, Op

_Leaves: TypeAlias = "tuple[Tensor | Held, ...]"


class Held(weakref.ref[Tensor]):
    """A module's own parameter as a formula has it, so that a logged norm keeps no model alive."""

    __slots__ = ("_origin",)
    _origin: Version
    _is_parameter = True

    def __reduce__(self) -> tuple[Any, ...]:
        return hold, (self(),)


def hold(parameter: Any) -> Held:
    """Note that a module has this parameter as its own."""
    held: Held | None = parameter._held
    if held is None:
        held = Held(parameter)
        held._origin, parameter._held = version_of(parameter), held
    return held


def version_of(x: Tensor | Held) -> Version:
    """The counts of a tensor, which are kept from the first time that they are asked for."""
    try:
        return x._origin
    except AttributeError:
        x._origin = Version()
        return x._origin


class Formula:
    """One result of a call whose arguments are constants, weights and other formulas.

    It holds no intermediate value, so keeping `(w * w).sum()` keeps no array but `w`'s.
    """

    __slots__ = ("args", "depth", "index", "kwargs", "op", "operands", "roots", "sources")

    def __init__(
        self, op: Op, args: Args, kwargs: Kwargs, index: int | None, operands: list[Any]
    ) -> None:
        """`operands` are the formulas and the weights among the arguments."""
        self.op, self.args, self.kwargs, self.index = op, args, kwargs, index
        self.operands, depth = operands, 0
        roots: _Leaves = ()
        sources: _Leaves = ()
        for operand in operands:
            if type(operand) is Formula:
                roots, sources = roots + operand.roots, sources + operand.sources
                depth = max(depth, operand.depth)
            else:
                roots, sources = roots + (one := (operand,)), sources + one
        if len(operands) > 1:
            roots, sources = _each_once(roots), _each_once(sources)
        self.depth: int = depth + 1
        self.roots: _Leaves = roots
        self.sources: _Leaves = sources if op.is_smooth else ()  # the roots that a gradient reaches

    def evaluate(self, leaf: Callable[[Any], Any], known: dict[int, Tensor]) -> Tensor:
        """Call the ops, on `leaf` of each tensor. `known` collects what is used twice."""
        device = alive(self.roots)[0].device

        def value(item: Any) -> Any:
            if type(item) is Formula:
                return item.evaluate(leaf, known)
            if type(item) is Held:
                item = item()
            # A constant stays behind when the model moves to another device.
            return leaf(item).to_device(device) if isinstance(item, Tensor) else item

        if id(self) not in known:
            named = {name: mapped(item, value) for name, item in self.kwargs.items()}
            result = self.op.function(*mapped(self.args, value), **named)
            known[id(self)] = result if self.index is None else result[self.index]
        return known[id(self)]

    def computed(self) -> Tensor:
        """The value for the weights as they are now, unseen by any tape or tracer."""
        return contextvars.Context().run(self.evaluate, bare, {})


def _each_once(leaves: _Leaves) -> _Leaves:
    return tuple({id(version_of(x)): x for x in leaves}.values())


def alive(leaves: _Leaves) -> tuple[Tensor, ...]:
    """The tensors among a formula's roots that still exist."""
    found = [x() if isinstance(x, Held) else x for x in leaves]
    return tuple([x for x in found if x is not None])


def bare(x: Tensor) -> Tensor:
    """The same data and dims, as a tensor that nothing tracks or follows."""
    return with_layout(x._data, x._spec)


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """An argument, with `convert` applied to all in it that is no tuple or list."""
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([mapped(item, convert) for item in value])
    return convert(value)


def tensors_in(values: Any) -> Iterator[Tensor]:
    """The tensors among some arguments."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif type(value) is tuple or type(value) is list:
            yield from tensors_in(value)
