"""The sizes that code sees under shape inference, and its branches on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dimtensor.dims import Dim, DynDim
from dimtensor.graph.hollow import TraceError
from dimtensor.graph.sizes import StandIn
from dimtensor.shapes.algebra import Symbol, as_atom, at_least, equal, symbol, symbols
from dimtensor.shapes.spec import show
from dimtensor.shapes.unknown import UNKNOWN, Extent

_ALGEBRA = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.neg, operator.pos}


class Fresh:
    """The key of a symbol for a size that depends on data."""


def fresh() -> Extent:
    """A size that nothing is known of, but that it equals itself."""
    return symbol("Dyn", Fresh())


def depends_on_data(dim: Extent) -> bool:
    return any(isinstance(part.key, Fresh) for part in symbols(dim))


class Branches:
    """The answers that one run gives to questions about sizes which the algebra cannot settle."""

    def __init__(self, script: list[bool]) -> None:
        self._script = script
        self.answers: dict[str, bool] = {}

    def answer(self, question: str) -> bool:
        if question not in self.answers:
            asked = len(self.answers)
            self.answers[question] = asked < len(self._script) and self._script[asked]
        return self.answers[question]

    def next_script(self) -> list[bool] | None:
        """The answers of the next run, depth first, or None after the last."""
        given = list(self.answers.values())
        while given and given[-1]:
            given.pop()
        return [*given[:-1], True] if given else None


BRANCHES: ContextVar[Branches | None] = ContextVar("dimtensor_branches", default=None)


class SymbolicSize(StandIn):
    """A size that is an expression over named dims. It equals the class of a plain named dim."""

    __slots__ = ("value",)

    def __init__(self, value: Extent) -> None:
        self.value = value

    @property
    def name(self) -> str | None:
        cls = self._class()
        return None if cls is None else cls.__name__

    is_const = False

    @property
    def is_dyn(self) -> bool:
        return self.name is None

    def label(self) -> str:
        return show(self.value)

    def dim_eq(self, other: Any, /) -> Any:
        if type(other) in (DynDim, self._class()):
            return self
        return shown(self.value.dim_eq(extent_of(other)))  # type: ignore[union-attr]

    def imitates(self) -> type:
        return Dim

    def plain(self) -> float:
        return math.nan

    def _class(self) -> type[Dim] | None:
        atom = as_atom(self.value)
        return atom.key if isinstance(atom, Symbol) and isinstance(atom.key, type) else None

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        values = [extent_of(operand) for operand in operands]
        if function is operator.truediv or any(isinstance(v, float | complex) for v in values):
            return math.nan  # no shape depends on a float, such as a scale
        if function is operator.mod:
            return shown(values[0] - values[0] // values[1] * values[1])
        if function is operator.pow and isinstance(values[1], int):
            return shown(math.prod([values[0]] * values[1])) if values[1] >= 0 else math.nan
        if function in (operator.pos, abs, round, math.ceil, math.floor, math.trunc):
            return self
        return shown(function(*values) if function in _ALGEBRA else UNKNOWN)

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        if function is float:
            return self.plain()
        if function in (int, operator.index):
            raise TraceError(
                f"the value of the size {self} is needed, as by range or len; give it as an int in "
                "the spec, or use x.shape and ops in place of a Python loop"
            )
        a, b = map(extent_of, (*operands, 0) if function is bool else operands)
        if function in (bool, operator.eq, operator.ne):
            # A named dim is taken to differ from any other, unless a division makes them agree.
            same = type(b) is self._class() or equal(a, b) is not False
            return same == (function is operator.eq)
        if function in (operator.lt, operator.ge):
            return _less(a, b) == (function is operator.lt)
        return _less(b, a) == (function is operator.gt)

    def __eq__(self, other: object) -> Any:
        return other is self._class() if isinstance(other, type) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._class() or self.value)

    def __repr__(self) -> str:
        return self.label()


def _less(a: Any, b: Any) -> bool:
    whole = not isinstance(a, float) and not isinstance(b, float)
    if whole and (at_least(a, b) or at_least(b, a + 1)):
        return not at_least(a, b)
    if (branches := BRANCHES.get()) is None:
        raise TraceError(f"it is not known whether {show(a)} < {show(b)}")
    return branches.answer(f"{show(a)} < {show(b)}")


def extent_of(value: Any) -> Any:
    """A size as rules take it. Anything else is left as it is."""
    return value.value if type(value) is SymbolicSize else value


def shown(dim: Extent) -> Any:
    """A size as users' code takes it."""
    return dim if isinstance(dim, int) else SymbolicSize(fresh() if dim is UNKNOWN else dim)
