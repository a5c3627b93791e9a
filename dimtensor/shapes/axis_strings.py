"""One word of a jaxtyping dim string, as run-time checks and the analysis both read it."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import MAX_COEFFICIENT, MAX_DEGREE, exact_div, floor_div
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_AXIS_LENGTH = 200
"""An axis that takes more characters than this to write is Dyn."""

_MARKS = "#*_?"
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: exact_div,
    ast.FloorDiv: floor_div,
}


class Axis:
    """`seq`, `2*d`, `rows=4`, `#heads`, `*batch`, `_` or `...`."""

    def __init__(self, word: str) -> None:
        label, _, value = word.rpartition("=") if word.count("=") == 1 else ("", "", word)
        self.text = value.lstrip(_MARKS)
        marks = label.removesuffix(label.lstrip(_MARKS)) + value.removesuffix(self.text)
        self.variadic = "*" in marks or self.text == "..."
        self.stretches = "#" in marks
        self.per_leaf = "?" in marks
        self.anonymous = self.text in ("", "...") or "_" in marks or self.per_leaf

    def extent(self, named: Callable[[str], Extent]) -> Extent:
        """The size of an axis that is not variadic, given the dim that each name stands for."""
        if self.anonymous or len(self.text) > MAX_AXIS_LENGTH:
            return UNKNOWN
        if self.text.isidentifier():  # "in" is a fine name, though not an expression
            return named(self.text)
        try:
            return _evaluate(ast.parse(self.text, mode="eval").body, named)
        except (SyntaxError, ShapeError):
            return UNKNOWN


def _evaluate(node: ast.expr, named: Callable[[str], Extent]) -> Extent:
    match node:
        case ast.Name(id=name):
            return named(name)
        case ast.Constant(value=int(size)):
            return size
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            dim: Extent = _OPERATORS[type(op)](_evaluate(left, named), _evaluate(right, named))
            return dim
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return _power(_evaluate(left, named), _evaluate(right, named))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return 0 - _evaluate(operand, named)
    return UNKNOWN


def _power(base: Any, exponent: Extent) -> Extent:
    if not isinstance(exponent, int) or not 0 <= exponent <= MAX_DEGREE:
        return UNKNOWN
    power: Extent = math.prod([base] * exponent)
    return UNKNOWN if isinstance(power, int) and abs(power) > MAX_COEFFICIENT else power


class Formula:
    """An axis that the algebra cannot hold, as `min(a,b)` or `n%2`. Only sizes can be put in it."""

    def __init__(self, text: str) -> None:
        try:
            tree = ast.parse(text, mode="eval")
        except SyntaxError:
            raise TypeError(f"the axis {text!r} is neither a name nor an expression") from None
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        used = (node for node in ast.walk(tree) if node not in called)
        self.text, self._code = text, compile(tree, "<axis>", "eval")
        self.names = sorted({node.id for node in used if isinstance(node, ast.Name)})

    def value(self, sizes: dict[str, Any]) -> Any:
        """What the axis is, given a size for each of `names`."""
        try:
            return eval(self._code, dict(sizes))
        except ArithmeticError as error:
            raise ShapeError(f"{self.text} has no value: {error}") from None
        except Exception as error:
            raise TypeError(f"the axis {self.text!r} has no value: {error}") from error
