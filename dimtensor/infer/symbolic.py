"""The sizes that code sees under shape inference, and its branches on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dimtensor.dims import Dim, DynDim
from dimtensor.infer.placeholders import TraceError
from dimtensor.infer.sizes import StandIn
from dimtensor.shapes.algebra import Floor, Symbol, as_atom, at_least, atoms, symbol, symbols
from dimtensor.shapes.spec import show
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic

_ALGEBRA = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.neg, operator.pos}
_ROUNDING = {round, math.ceil, math.floor, math.trunc}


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
        return _some_float()

    def _class(self) -> type[Dim] | None:
        atom = as_atom(self.value)
        return atom.key if isinstance(atom, Symbol) and isinstance(atom.key, type) else None

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        if any(type(x) is SymbolicFloat or isinstance(x, float | complex) for x in operands):
            return SymbolicFloat(function, operands)
        values = [extent_of(operand) for operand in operands]
        if function is operator.mod:
            return shown(values[0] - values[0] // values[1] * values[1])
        power = values[1] if function is operator.pow and isinstance(values[1], int) else None
        if function is operator.truediv or (power or 0) < 0:
            return SymbolicFloat(function, operands)
        if power is not None:
            return shown(math.prod([values[0]] * power))
        if function in _ROUNDING or (function is abs and at_least(self.value, 0)):
            return self
        return shown(function(*values) if function in _ALGEBRA else UNKNOWN)

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        if function is float:
            return self.plain()
        if function in (int, operator.index):
            raise TraceError(_needed(self))
        if SymbolicFloat in map(type, operands):
            return _branch(_written(function, operands))
        a, b = map(extent_of, (*operands, 0) if function is bool else operands)
        if function in (bool, operator.eq, operator.ne):
            same = type(b) is self._class() or _same(a, b)
            return same == (function is operator.eq)
        if function in (operator.lt, operator.ge):
            return _less(a, b) == (function is operator.lt)
        return _less(b, a) == (function is operator.gt)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, type):
            return other is self._class()
        if BRANCHES.get() is None and type(other) is not SymbolicFloat:  # a result is compared
            return type(other) is self._class() or self.value == extent_of(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._class() or self.value)

    def __repr__(self) -> str:
        return self.label()


class SymbolicFloat(StandIn):
    """A float made from sizes, such as a scale. Ops see NaN."""

    __slots__ = ("function", "operands")
    value = math.nan

    def __init__(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> None:
        self.function, self.operands = function, operands

    def imitates(self) -> type:
        return float

    def plain(self) -> float:
        return _some_float()

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        if function not in _ROUNDING:
            return SymbolicFloat(function, operands)
        whole = all(type(x) is SymbolicSize or isinstance(x, int) for x in self.operands)
        if self.function is operator.truediv and whole and function in (math.floor, math.ceil):
            a, b = self.operands
            return a // b if function is math.floor else (a + b - 1) // b
        return shown(UNKNOWN)

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        if function in (int, operator.index):
            raise TraceError(_needed(self))
        return self.plain() if function is float else _branch(_written(function, operands))

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return _written(self.function, self.operands)


def _some_float() -> float:
    """What `math` gets for a size. NaN cannot become a size again, and extremes show a branch."""
    if BRANCHES.get() is None or not _branch("a float that is made from a size is extreme"):
        return math.nan
    return 1e12 if _branch("it is large") else 1e-12


def _written(function: Callable[..., Any], operands: tuple[Any, ...]) -> str:
    return f"{function.__name__}({', '.join(map(str, operands))})"


def _needed(size: StandIn) -> str:
    return (
        f"the value of the size {size} is needed, as by range or len; give it as an int in the "
        "spec, or use x.shape and ops in place of a Python loop"
    )


def _same(a: Any, b: Any) -> bool:
    """A named dim is taken to differ from any other. A remainder or a count from data may not."""
    if a == b or not isinstance(b, int | Symbolic) or isinstance(difference := a - b, int):
        return bool(a == b)
    if depends_on_data(difference) or any(isinstance(x, Floor) for x in atoms(difference)):
        return _branch(f"{show(a)} == {show(b)}")
    return False


def _less(a: Any, b: Any) -> bool:
    whole = not isinstance(a, float) and not isinstance(b, float)
    if whole and (at_least(a, b) or at_least(b, a + 1)):
        return not at_least(a, b)
    return _branch(f"{show(a)} < {show(b)}")


def _branch(question: str) -> bool:
    if (branches := BRANCHES.get()) is None:
        raise TraceError(f"it is not known whether {question}")
    return branches.answer(question)


def extent_of(value: Any) -> Any:
    """A size or a float as rules take it. Anything else is left as it is."""
    return value.value if type(value) in (SymbolicSize, SymbolicFloat) else value


def shown(dim: Extent) -> Any:
    """A size as users' code takes it."""
    return dim if isinstance(dim, int) else SymbolicSize(fresh() if dim is UNKNOWN else dim)
