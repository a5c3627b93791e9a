"""What the plugin reads from the syntax tree, because types do not tell it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mypy.nodes import (
    Block,
    CallExpr,
    ClassDef,
    ConditionalExpr,
    Decorator,
    Expression,
    ExpressionStmt,
    FuncDef,
    IntExpr,
    OpExpr,
    OverloadedFuncDef,
    Statement,
    TempNode,
    UnaryExpr,
)

from dimtensor.shapes.algebra import MAX_COEFFICIENT, floor_div
from dimtensor.shapes.unknown import UNKNOWN, Extent

PROBE = "<probe>"
"""The name of the call that `assignments` inserts."""

_MAX_EXPONENT = 63
_BLOCK_FIELDS = ("body", "bodies", "else_body", "finally_body", "handlers", "defs")


def _of_constants(apply: Callable[[int, int], int]) -> Callable[[Extent, Extent], Extent]:
    def folded(a: Extent, b: Extent) -> Extent:
        return apply(a, b) if isinstance(a, int) and isinstance(b, int) and b > 0 else UNKNOWN

    return folded


def _power(a: Extent, b: Extent) -> Extent:
    small = isinstance(a, int) and isinstance(b, int) and 0 <= b <= _MAX_EXPONENT
    return operator.pow(a, b) if small else UNKNOWN


OPERATORS: dict[str, Callable[[Any, Any], Extent]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": floor_div,
    "%": _of_constants(operator.mod),
    "**": _power,
}


def calculate(symbol: str, a: Extent, b: Extent) -> Extent:
    """Integer arithmetic on dims."""
    result = OPERATORS[symbol](a, b) if symbol in OPERATORS else UNKNOWN
    return UNKNOWN if isinstance(result, int) and abs(result) > MAX_COEFFICIENT else result


def fold(expr: Expression, leaf: Callable[[Expression], Extent]) -> Extent:
    """The value of an integer expression such as `4 * WIDTH`; `leaf` gives that of a name."""
    if isinstance(expr, IntExpr):
        return expr.value
    if isinstance(expr, UnaryExpr) and expr.op in "+-":
        return calculate(expr.op, 0, fold(expr.expr, leaf))
    if isinstance(expr, OpExpr) and expr.op in OPERATORS:
        right = fold(expr.right, leaf)
        return right if right is UNKNOWN else calculate(expr.op, fold(expr.left, leaf), right)
    return leaf(expr)


def statements(body: Iterable[Statement], line: int | None = None) -> Iterator[Statement]:
    """All statements, or those that span a line, outermost first."""
    for statement in body:
        if isinstance(statement, Decorator):
            statement = statement.func
        if (line is None or spans(statement, line)) and not is_probe(statement):
            yield statement
            for block in blocks(statement):
                yield from statements(block.body, line)


def conditional_operands(expr: Expression) -> list[tuple[Expression, bool, Expression]]:
    """The operands that run only if a condition has some outcome: (condition, outcome, operand)."""
    if isinstance(expr, ConditionalExpr):
        return [(expr.cond, True, expr.if_expr), (expr.cond, False, expr.else_expr)]
    if isinstance(expr, OpExpr) and expr.op in ("and", "or"):
        return [(expr.left, expr.op == "and", expr.right)]
    return []


def spans(statement: Statement, line: int) -> bool:
    return statement.line <= line <= (statement.end_line or line)


def is_scope(statement: Statement) -> bool:
    return isinstance(statement, ClassDef | Decorator | FuncDef | OverloadedFuncDef)


def is_probe(statement: Statement) -> bool:
    call = statement.expr if isinstance(statement, ExpressionStmt) else None
    return isinstance(call, CallExpr) and isinstance(call.callee, TempNode)


def blocks(statement: Statement) -> Iterator[Block]:
    for field in _BLOCK_FIELDS:
        value = getattr(statement, field, None)
        yield from (
            b for b in (value if isinstance(value, list) else [value]) if isinstance(b, Block)
        )
