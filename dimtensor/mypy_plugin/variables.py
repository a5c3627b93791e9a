"""Keeps the type of a variable true when it is assigned again."""

from __future__ import annotations

from mypy.nodes import (
    AssignmentStmt,
    Context,
    Expression,
    ForStmt,
    MemberExpr,
    NameExpr,
    OperatorAssignmentStmt,
    Statement,
    TupleExpr,
    Var,
)
from mypy.subtypes import is_proper_subtype, is_subtype
from mypy.types import Type, UnionType, UnpackType, get_proper_type

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import members, widened
from dimtensor.mypy_plugin.internals import Checker, instance
from dimtensor.mypy_plugin.syntax import statements
from dimtensor.shapes.spec import Run


def statement_at(checker: Checker, line: int) -> Statement | None:
    """The innermost statement that spans a line."""
    return next(reversed(list(statements(checker.body, line))), None)


def assigned_at(checker: Checker, line: int) -> list[NameExpr | MemberExpr]:
    """The variables that a statement assigns to, unless it also declares them."""
    statement = statement_at(checker, line)
    targets: list[Expression] = []
    if isinstance(statement, OperatorAssignmentStmt):
        targets = [statement.lvalue]
    elif isinstance(statement, AssignmentStmt) and statement.unanalyzed_type is None:
        targets = statement.lvalues
    elif isinstance(statement, ForStmt):
        targets = [statement.index]
    flat = [item for t in targets for item in (t.items if isinstance(t, TupleExpr) else [t])]
    return [target for target in flat if isinstance(target, NameExpr | MemberExpr)]


def _changeable(checker: Checker, line: int) -> list[tuple[NameExpr, Var]]:
    """Those of them whose type the user has not fixed."""
    parameters = [a.variable for a in checker.function.arguments] if checker.function else []
    return [
        (target, variable)
        for target in assigned_at(checker, line)
        if isinstance(target, NameExpr) and isinstance(variable := target.node, Var)
        if not variable.is_final
        if variable.is_inferred or (variable in parameters and checker.allows_redefinition)
    ]


def widen(checker: Checker, line: int, given: Type, wanted: Type) -> bool:
    """Let a variable take another size, or where redefinition is allowed another shape.

    mypy infers a `Size` where the user meant any int; and before 2.0 it lets a variable change its
    type only within one block, so not in a loop.
    """
    only, *others = widened(UnionType([wanted, given]))
    is_size = dims.is_a(get_proper_type(wanted), dims.SIZE)
    if others or not (is_size or checker.allows_redefinition):
        return False
    found = [pair for pair in _changeable(checker, line) if pair[1].type == wanted]
    for target, variable in found:
        variable.type = only
        checker.narrow(target, given if len(found) == 1 else only)
    return bool(found)


def kept_apart(checker: Checker, node: Context, result: Type) -> Type:
    """A result of unknown rank, in a form that a variable's earlier type does not swallow.

    mypy holds `Tensor[*tuple[Any, ...], D]` to be no more than a `Tensor[D]`, so a variable would
    keep that type. A run of `object` is the same to the plugin, and to mypy it is wider.
    """
    tensor = get_proper_type(result)
    if not dims.is_plain_tensor(tensor) or not _has_unknown_rank(tensor):
        return result
    statement = statement_at(checker, node.line) if checker.allows_redefinition else None
    if not isinstance(statement, AssignmentStmt) or statement.rvalue is not node:
        return result
    earlier = [t for _, v in _changeable(checker, node.line) if v.type for t in members(v.type)]
    swallows = is_proper_subtype if checker.widens_variables else is_subtype
    if not any(swallows(tensor, t) and not _has_unknown_rank(t) for t in earlier):
        return result
    wide = dims.any_number_of(instance("builtins.object"))
    return tensor.copy_modified(
        args=[wide if isinstance(a, UnpackType) else a for a in tensor.args]
    )


def _has_unknown_rank(typ: Type) -> bool:
    tensor = dims.as_tensor(typ)
    shape = dims.dims_of(tensor) if tensor else []
    return any(isinstance(dim, Run) and dim.name is None for dim in shape)
