"""Follows the axes of size 1 that a program wrote out, as in `x[:, None]`, to where they stretch.

`shape-broadcast` spares those. Held in a variable they are less sure a sign, since
`y = y[:, None]`, and then `y - prediction`, is the very bug that it looks for.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator

from mypy.nodes import (
    CallExpr,
    Context,
    Expression,
    IndexExpr,
    MemberExpr,
    NameExpr,
    OpExpr,
    RefExpr,
    UnaryExpr,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import members
from dimtensor.mypy_plugin.internals import Checker, expressions_in
from dimtensor.mypy_plugin.variables import last_value, statement_at

_RANGES = ("arange", "linspace")


class Spelling(enum.IntEnum):
    """How plainly an operand's axes of size 1 are meant to stretch."""

    NONE = 0
    EARLIER = 1  # they may, unless that puts an axis in the result twice
    PLAIN = 2


def remember(checker: Checker, node: Context, spelling: Spelling) -> None:
    checker.memory[Spelling, node] = spelling


def spelling_of(checker: Checker, expr: Expression) -> Spelling:
    """Of an expression that has been checked."""
    if not isinstance(expr, NameExpr):
        return Spelling(checker.memory.get((Spelling, expr), Spelling.NONE))
    has_one = any(1 in shape for shape in _shapes(checker, expr))
    value = last_value(checker, expr.node, expr.line) if has_one else None
    if value is None or not spelling_of(checker, value):
        return Spelling.NONE
    return Spelling.PLAIN if _makes_a_grid(checker, expr) else Spelling.EARLIER


def _shapes(checker: Checker, expr: Expression) -> list[dims.Dims]:
    tensors = map(dims.as_tensor, members(checker.known_type(expr) or dims.dyn()))
    return [dims.dims_of(tensor) for tensor in tensors if tensor]


def _makes_a_grid(checker: Checker, use: NameExpr) -> bool:
    """Whether a variable holds positions, or meets the very tensor to which it added an axis."""
    statement = statement_at(checker, use.line)
    near = expressions_in(statement) if statement else []
    beside = {e.node for e in near if isinstance(e, NameExpr) and e.line == use.line} - {use.node}
    rank = min(map(len, _shapes(checker, use)))
    for source in _sources(checker, use):
        if isinstance(source, NameExpr) and source.node in beside:
            return any(len(shape) < rank for shape in _shapes(checker, source))
        callee = source.callee if isinstance(source, CallExpr) else None
        if isinstance(callee, RefExpr) and callee.fullname.rpartition(".")[2] in _RANGES:
            return True
    return False


def _sources(checker: Checker, expr: Expression | None) -> Iterator[Expression]:
    """The tensor that an expression was made from, the one that that was made from, and so on."""
    while expr is not None:
        yield expr
        if isinstance(expr, NameExpr):
            expr = last_value(checker, expr.node, expr.line)
        else:
            expr = next((e for e in _operands(expr) if _shapes(checker, e)), None)


def _operands(expr: Expression) -> list[Expression]:
    if isinstance(expr, CallExpr):
        return [expr.callee.expr, *expr.args] if isinstance(expr.callee, MemberExpr) else expr.args
    if isinstance(expr, OpExpr):
        return [expr.left, expr.right]
    if isinstance(expr, MemberExpr | UnaryExpr):
        return [expr.expr]
    return [expr.base] if isinstance(expr, IndexExpr) else []
