"""What `x.shape` holds while a function runs without data."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from dimtensor.core.op import ACTIVE


class StandIn:
    """Stands in for a number, and routes all that is done with it through two methods.

    It is no subclass of int, as `range` and `math.sqrt` would then read its value unnoticed.
    """

    __slots__ = ()

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Arithmetic, whose result may stay a stand-in."""
        raise NotImplementedError

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        """A comparison or a conversion, whose result the calling code acts on."""
        raise NotImplementedError

    def imitates(self) -> type:
        """The class that `isinstance` sees while the function runs."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self) if ACTIVE.get() is None else self.imitates()

    def plain(self) -> Any:
        """The number itself, for code that a stand-in cannot follow."""
        raise NotImplementedError

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __hash__(self) -> int:
        return hash(self.plain())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [item.plain() if isinstance(item, StandIn) else item for item in inputs]
        return getattr(ufunc, method)(*plain, **options)


def _forward(route: str, function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: StandIn, *others: Any) -> Any:
        if not all(isinstance(other, StandIn | numbers.Number) for other in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        return getattr(self, route)(function, *operands)

    return method


_BITWISE = ("and", "or", "xor", "lshift", "rshift")
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", *_BITWISE):
    setattr(StandIn, f"__{_name}__", _forward("compute", getattr(operator, f"__{_name}__")))
    setattr(StandIn, f"__r{_name}__", _forward("compute", getattr(operator, f"__{_name}__"), True))
for _function in (operator.neg, operator.pos, abs, round, math.ceil, math.floor, math.trunc):
    setattr(StandIn, f"__{_function.__name__}__", _forward("compute", _function))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "index"):
    setattr(StandIn, f"__{_name}__", _forward("decide", getattr(operator, _name)))
for _class in (bool, int, float):
    setattr(StandIn, f"__{_class.__name__}__", _forward("decide", _class))
