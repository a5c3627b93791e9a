"""Edits the syntax tree where mypy would give a variable a wrong shape, and offers no hook.

mypy assigns `a, b = b, a` from left to right, so the right side is hidden from it in `(...,)[0]`.
And `y = unknown` calls nothing, so a probe follows it: an empty call, whose hook mends `y`'s type.
A probe also checks the rank of what is returned or declared, where mypy would let any pass.
One that follows `self.keys = ...` lets `growth` see the new attribute.
"""

from __future__ import annotations

from mypy.nodes import (
    AssignmentStmt,
    CallExpr,
    ConditionalExpr,
    Expression,
    ExpressionStmt,
    ForStmt,
    FuncItem,
    IndexExpr,
    IntExpr,
    ListExpr,
    MemberExpr,
    NameExpr,
    ReturnStmt,
    Statement,
    TempNode,
    TupleExpr,
)
from mypy.plugin import FunctionContext
from mypy.subtypes import is_erased_instance
from mypy.types import CallableType, NoneType, Type

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.growth import allow_growth
from dimtensor.mypy_plugin.guards import branches_on_shape
from dimtensor.mypy_plugin.internals import Checker, expressions_in, instance
from dimtensor.mypy_plugin.matching import Matcher
from dimtensor.mypy_plugin.syntax import PROBE, blocks, is_probe, is_scope, statements
from dimtensor.mypy_plugin.variables import keep_unknown_rank, targets_of


def prepare(body: list[Statement], function: FuncItem | None, line: int) -> None:
    """Edit one scope, past the line that mypy has reached. Doing so again changes nothing."""
    parameters = function.arguments if function else []
    _prepare_block(body, {parameter.variable.name for parameter in parameters}, line)


def _prepare_block(body: list[Statement], assigned: set[str], line: int) -> None:
    for statement in [s for s in body if not is_scope(s)]:
        names = {target.name for target in targets_of(statement) if isinstance(target, NameExpr)}
        again, is_ahead = bool(names & assigned), statement.line > line
        assigned |= names
        if (statement.end_line or line) >= line and _attributes(statement):
            _insert_probe(body, body.index(statement) + 1, statement)
        if is_ahead and isinstance(statement, AssignmentStmt):
            _assign_at_once(statement)
            if again or (names and _options(statement)) or statement.type:
                _insert_probe(body, body.index(statement) + 1, statement)
        elif is_ahead and isinstance(statement, ForStmt) and (again or _options(statement)):
            _insert_probe(statement.body.body, 0, statement)
        elif is_ahead and isinstance(statement, ReturnStmt) and statement.expr:
            _insert_probe(body, body.index(statement), statement)
        for block in blocks(statement):
            _prepare_block(block.body, assigned, line)


def _attributes(statement: Statement | None) -> list[MemberExpr]:
    """The attributes that a statement assigns to, with no annotation."""
    targets = targets_of(statement) if isinstance(statement, AssignmentStmt) else []
    return [target for target in targets if isinstance(target, MemberExpr)]


def _options(statement: Statement | None) -> list[Expression]:
    """The values of which a variable gets any one. In their union, mypy may lose some."""
    if isinstance(statement, ForStmt) and isinstance(statement.expr, TupleExpr):
        return statement.expr.items if isinstance(statement.index, NameExpr) else []
    if isinstance(statement, AssignmentStmt) and isinstance(statement.rvalue, ConditionalExpr):
        return [statement.rvalue.if_expr, statement.rvalue.else_expr]
    return []


def _assign_at_once(statement: AssignmentStmt) -> None:
    left, right = statement.lvalues[0], statement.rvalue
    if not isinstance(left, TupleExpr | ListExpr) or not isinstance(right, TupleExpr | ListExpr):
        return
    written: set[str] = set()
    for target, value in zip(left.items, right.items, strict=False):
        if written & _names_in(value):
            statement.rvalue = IndexExpr(TupleExpr([TupleExpr(right.items)]), IntExpr(0))
            for expr in expressions_in(statement.rvalue):
                if expr.line < 0:
                    expr.set_line(right)
            return
        if not isinstance(target, IndexExpr):  # writing an item changes no type
            written |= {target.name} if isinstance(target, MemberExpr) else _names_in(target)


def _names_in(expr: Expression) -> set[str]:
    return {e.name for e in expressions_in(expr) if isinstance(e, NameExpr | MemberExpr)}


def _insert_probe(body: list[Statement], index: int, statement: Statement) -> None:
    probed = [(s.line, s.column) for s in body[max(index - 1, 0) : index + 1] if is_probe(s)]
    if (statement.line, statement.column) in probed:
        return
    signature = CallableType([], [], [], NoneType(), instance("builtins.function"), name=PROBE)
    call = CallExpr(TempNode(signature, context=statement), [], [], [])
    probe = ExpressionStmt(call)
    for node in (call, probe):
        node.set_line(statement)
    body.insert(index, probe)


def probe(checker: Checker, ctx: FunctionContext) -> Type:
    """The hook of a probe."""
    near = statements(checker.body, ctx.context.line)
    place = ctx.context.line, ctx.context.column
    statement = next((s for s in near if (s.line, s.column) == place), None)
    if isinstance(statement, ReturnStmt) and statement.expr and checker.return_types:
        _check_rank(checker, statement.expr, checker.return_types[-1], is_returned=True)
    elif isinstance(statement, AssignmentStmt) and statement.unanalyzed_type and statement.type:
        _check_rank(checker, statement.rvalue, statement.type, is_returned=False)
    for attribute in _attributes(statement):
        allow_growth(checker, attribute)
    for target in targets_of(statement):
        for given in (checker.assigned_type(target), *map(checker.known_type, _options(statement))):
            if given is not None:
                keep_unknown_rank(checker, target, given)
    return ctx.default_return_type


def _check_rank(checker: Checker, value: Expression, wanted: Type, *, is_returned: bool) -> None:
    """To mypy a tensor whose dims are all Dyn fits any other, whatever their ranks."""
    if (tensor := dims.as_tensor(wanted)) is None:
        return
    given = dims.as_tensor(checker.infer(value) if is_returned else checker.known_type(value))
    if given is None or not is_erased_instance(given) or branches_on_shape(checker, value.line):
        return
    heading, name = ("return", "the result") if is_returned else ("assignment", "the value")
    try:
        Matcher().match(dims.tensor_type(dims.dims_of(tensor), None), given, name)
    except Mismatch as mismatch:
        checker.report(f"{heading}: {mismatch}", value, codes.SHAPE)
