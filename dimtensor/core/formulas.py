"""How a tensor was computed from weights, kept so that it can be computed again."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from dimtensor.core.tensor import Tensor, with_layout

if TYPE_CHECKING:
    from dimtensor.core.op import Args, Kwargs, Op


class Formula:
    """One result of a call whose arguments are constants, weights and other formulas.

    It holds no intermediate value, so keeping `(w * w).sum()` keeps no array but `w`'s.
    """

    __slots__ = ("args", "depth", "index", "kwargs", "op", "roots", "sources")

    def __init__(
        self, op: Op, args: Args, kwargs: Kwargs, index: int | None, operands: list[Any]
    ) -> None:
        """`operands` are the formulas and the weights among the arguments."""
        self.op, self.args, self.kwargs, self.index = op, args, kwargs, index
        self.depth = 1
        roots: tuple[Tensor, ...] = ()
        sources: tuple[Tensor, ...] = ()
        for operand in operands:
            if type(operand) is Formula:
                roots, sources = roots + operand.roots, sources + operand.sources
                self.depth = max(self.depth, operand.depth + 1)
            else:
                roots, sources = (*roots, operand), (*sources, operand)
        if len(operands) > 1:
            roots, sources = _each_once(roots), _each_once(sources)
        self.roots = roots
        self.sources = sources if op.is_smooth else ()  # the roots that a gradient reaches

    def evaluate(self, leaf: Callable[[Any], Any], known: dict[int, Tensor]) -> Tensor:
        """Call the ops, on `leaf` of each tensor. `known` collects what is used twice."""
        device = self.roots[0].device

        def value(item: Any) -> Any:
            if type(item) is Formula:
                return item.evaluate(leaf, known)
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


def _each_once(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple({id(x): x for x in tensors}.values())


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
