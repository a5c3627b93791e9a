"""What the program's own tests tell of its sizes: under `if n == 1:`, `G*N` is `G`.

This only ever withdraws an error. A type that relied on a test would be wrong past its branch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from mypy.nodes import (
    AssertStmt,
    BreakStmt,
    ComparisonExpr,
    ConditionalExpr,
    ContinueStmt,
    Expression,
    IfStmt,
    MemberExpr,
    OpExpr,
    RaiseStmt,
    ReturnStmt,
    Statement,
    UnaryExpr,
    WhileStmt,
)

from dimtensor.dims import ShapeError
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.internals import Checker, expressions_in
from dimtensor.mypy_plugin.shaped import is_shaped
from dimtensor.mypy_plugin.sizes import int_value, sizes_in
from dimtensor.mypy_plugin.syntax import blocks, spans, statements
from dimtensor.shapes.algebra import Symbol, solve_for, substitute, symbols
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

Fact = tuple[Expression, bool]
"""A condition, and whether it holds."""


def passes_if_guarded(checker: Checker, line: int, attempt: Callable[[], bool]) -> bool:
    """Whether a check that has failed passes, given the sizes that were tested to be equal."""
    values: dict[Symbol, Extent] = {}
    for condition, holds in _facts(checker.body, line):
        for a, b in _equal_sizes(checker, condition, holds):
            with suppress(ShapeError):
                values = _with_equation(values, substitute(a - b, values))
    if not values:
        return False
    with dims.assuming(values), suppress(Mismatch):
        return attempt()
    return False


def branches_on_shape(checker: Checker, line: int) -> bool:
    """Whether an earlier branch tests a size or a rank, and so may rule out a member of a union."""
    tests: list[Expression] = []
    for statement in statements(checker.body):
        if statement.line <= line and isinstance(statement, IfStmt | WhileStmt):
            tests += statement.expr if isinstance(statement, IfStmt) else [statement.expr]
        elif statement.line <= line and not any(blocks(statement)):
            tests += [e.cond for e in expressions_in(statement) if isinstance(e, ConditionalExpr)]
    return any(_tells_of_shape(checker, e) for test in tests for e in expressions_in(test))


def _tells_of_shape(checker: Checker, expr: Expression) -> bool:
    if isinstance(expr, MemberExpr) and expr.name in ("ndim", "shape", "dims"):
        owner = checker.known_type(expr.expr)
        return owner is not None and is_shaped(owner)
    return dims.is_a(checker.known_type(expr), dims.SIZE)


def _facts(body: list[Statement], line: int) -> Iterator[Fact]:
    for statement in body:
        if spans(statement, line):
            yield from _facts_inside(statement, line)
            return
        if isinstance(statement, AssertStmt):
            yield statement.expr, True
        elif isinstance(statement, IfStmt) and _leaves(statement.body[0].body):
            yield statement.expr[0], False


def _leaves(body: list[Statement]) -> bool:
    return bool(body) and isinstance(body[-1], ReturnStmt | RaiseStmt | ContinueStmt | BreakStmt)


def _facts_inside(statement: Statement, line: int) -> Iterator[Fact]:
    for block in blocks(statement):
        if any(spans(inner, line) for inner in block.body):
            if isinstance(statement, IfStmt):
                yield statement.expr[0], block is not statement.else_body
            yield from _facts(block.body, line)
    if not any(blocks(statement)):
        # Both arms of `a if n == 1 else b` may be on the line, so either may be the one in error.
        for expr in expressions_in(statement):
            if isinstance(expr, ConditionalExpr):
                yield from ((expr.cond, True), (expr.cond, False))


def _equal_sizes(
    checker: Checker, condition: Expression, holds: bool
) -> Iterator[tuple[Extent, Extent]]:
    if isinstance(condition, UnaryExpr) and condition.op == "not":
        yield from _equal_sizes(checker, condition.expr, not holds)
    elif isinstance(condition, OpExpr) and condition.op == ("and" if holds else "or"):
        yield from _equal_sizes(checker, condition.left, holds)
        yield from _equal_sizes(checker, condition.right, holds)
    elif isinstance(condition, ComparisonExpr) and (holds or len(condition.operators) == 1):
        for operator, left, right in condition.pairwise():
            if not (checker.known_type(left) and checker.known_type(right)):
                continue
            a, b = (sizes_in(checker, e) or [int_value(checker, e)] for e in (left, right))
            # No size is 0, so one that is not above 1 is 1.
            is_one = not holds and operator == ">" and b == [1]
            if (is_one or operator == ("==" if holds else "!=")) and len(a) == len(b):
                for x, y in zip(a, b, strict=True):
                    if not isinstance(x, Run) and not isinstance(y, Run):
                        yield x, y


def _with_equation(values: dict[Symbol, Extent], zero: Extent) -> dict[Symbol, Extent]:
    for symbol in sorted(symbols(zero), key=lambda s: (s.name, str(s.key))):
        if (value := solve_for(symbol, zero, 0)) is not UNKNOWN:
            found = {symbol: value}
            return {other: substitute(dim, found) for other, dim in values.items()} | found
    return values
