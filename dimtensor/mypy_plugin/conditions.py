"""The conditions that a program has tested on its way to a line."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import filterfalse

from mypy.nodes import (
    AssertStmt,
    BreakStmt,
    ComparisonExpr,
    ConditionalExpr,
    ContinueStmt,
    Expression,
    IfStmt,
    MatchStmt,
    NameExpr,
    OpExpr,
    RaiseStmt,
    RefExpr,
    ReturnStmt,
    Statement,
    UnaryExpr,
    WhileStmt,
)

from dimtensor.mypy_plugin.internals import expressions_in
from dimtensor.mypy_plugin.syntax import blocks, is_probe, spans, statements

Fact = tuple[Expression, bool]
"""A condition, and whether it holds."""


def facts_at(body: list[Statement], line: int) -> list[Fact]:
    """What holds at a line, in conditions without `and`, `or` and `not`."""
    return [atom for fact in _facts(body, line) for atom in _atoms(*fact)]


def possible_facts(body: list[Statement], line: int) -> list[Fact]:
    """What may have held in some branch up to a line."""
    tests = tests_before(body, line)
    return [atom for test in tests for holds in (True, False) for atom in _atoms(test, holds)]


def _facts(body: list[Statement], line: int) -> Iterator[Fact]:
    for statement in filterfalse(is_probe, body):
        if spans(statement, line):
            yield from _facts_inside(statement, line)
            return
        if isinstance(statement, AssertStmt):
            yield statement.expr, True
        else:
            yield from _facts_past(statement)


def _facts_past(statement: Statement) -> Iterator[Fact]:
    """What holds after an `if`, whose branches may leave."""
    if not isinstance(statement, IfStmt):
        return
    otherwise = statement.else_body.body if statement.else_body else []
    if _leaves(statement.body[0].body):
        yield statement.expr[0], False
        yield from (fact for inner in otherwise for fact in _facts_past(inner))
    elif _leaves(otherwise):
        yield statement.expr[0], True


def _leaves(body: list[Statement]) -> bool:
    return bool(body) and isinstance(body[-1], ReturnStmt | RaiseStmt | ContinueStmt | BreakStmt)


def _facts_inside(statement: Statement, line: int) -> Iterator[Fact]:
    for block in blocks(statement):
        if any(statements(block.body, line)):
            if isinstance(statement, IfStmt):
                yield statement.expr[0], block is not statement.else_body
            yield from _facts(block.body, line)
    if not any(blocks(statement)):
        # Both arms of `a if n == 1 else b` may be on the line, so either may be the one in error.
        for expr in expressions_in(statement):
            if isinstance(expr, ConditionalExpr):
                yield from ((expr.cond, True), (expr.cond, False))


def _atoms(condition: Expression, holds: bool) -> Iterator[Fact]:
    """The parts of a condition. Where only one of several need hold, each is taken to."""
    if isinstance(condition, UnaryExpr) and condition.op == "not":
        yield from _atoms(condition.expr, not holds)
    elif isinstance(condition, OpExpr) and condition.op in ("and", "or"):
        yield from _atoms(condition.left, holds)
        yield from _atoms(condition.right, holds)
    else:
        yield condition, holds


def tests_before(body: list[Statement], line: int) -> Iterator[Expression]:
    """The conditions of all branches up to a line."""
    for statement in statements(body):
        if statement.line > line:
            return
        if isinstance(statement, IfStmt):
            yield from statement.expr
        elif isinstance(statement, WhileStmt):
            yield statement.expr
        elif isinstance(statement, MatchStmt):
            yield statement.subject
        elif not any(blocks(statement)):
            yield from (e.cond for e in expressions_in(statement) if isinstance(e, ConditionalExpr))


def tested_for_none(condition: Expression, holds: bool) -> Expression | None:
    """The variable or the attribute that a fact says is None."""
    if isinstance(condition, ComparisonExpr):
        operand, other = condition.operands[:2]
        is_none = isinstance(other, NameExpr) and other.fullname == "builtins.None"
        says_so = condition.operators == ["is" if holds else "is not"]
        return operand if is_none and says_so else None
    return condition if isinstance(condition, RefExpr) and not holds else None
