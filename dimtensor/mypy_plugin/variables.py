"""Keeps the type of a variable true when it is assigned again."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from mypy.nodes import (
    AssignmentStmt,
    Context,
    Expression,
    ForStmt,
    MemberExpr,
    NameExpr,
    OperatorAssignmentStmt,
    ReturnStmt,
    Statement,
    SymbolNode,
    TupleExpr,
    Var,
    WhileStmt,
)
from mypy.subtypes import is_proper_subtype, is_subtype
from mypy.types import Instance, Type, UnionType, UnpackType, get_proper_type

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import common_shape, common_type, members, widened
from dimtensor.mypy_plugin.internals import Checker, instance
from dimtensor.mypy_plugin.syntax import spans, statements
from dimtensor.shapes.spec import Run


def statement_at(checker: Checker, line: int) -> Statement | None:
    """The innermost statement that spans a line."""
    return next(reversed(list(statements(checker.body, line))), None)


def assigned_at(checker: Checker, line: int) -> list[NameExpr | MemberExpr]:
    """The variables that a statement assigns to, unless it also declares them."""
    return targets_of(statement_at(checker, line))


def targets_of(
    statement: Statement | None, *, declared: bool = False
) -> list[NameExpr | MemberExpr]:
    """What a statement assigns to; only if `declared`, also where it has an annotation."""
    targets: list[Expression] = []
    if isinstance(statement, OperatorAssignmentStmt):
        targets = [statement.lvalue]
    elif isinstance(statement, AssignmentStmt) and (declared or not statement.unanalyzed_type):
        targets = statement.lvalues
    elif isinstance(statement, ForStmt):
        targets = [statement.index]
    flat = [item for t in targets for item in (t.items if isinstance(t, TupleExpr) else [t])]
    return [target for target in flat if isinstance(target, NameExpr | MemberExpr)]


def last_value(checker: Checker, variable: SymbolNode | None, line: int) -> Expression | None:
    """What a variable of this scope was last given above a line, if that is an expression."""
    value = None
    for statement in statements(checker.body):
        if (statement.end_line or statement.line) >= line:
            continue
        targets = [t for t in targets_of(statement, declared=True) if t.node is variable]
        if targets and isinstance(statement, AssignmentStmt):
            left, value = statement.lvalues[0], statement.rvalue
            if isinstance(left, TupleExpr):
                items = value.items if isinstance(value, TupleExpr) else []
                value = dict(zip(left.items, items, strict=False)).get(targets[0])
        elif targets and not isinstance(statement, OperatorAssignmentStmt):
            value = None
    return value


def after_a_pass(checker: Checker, line: int, given: Type) -> Type:
    """The type of the variable that a line returns, if the loop that changes it runs at all."""
    statement = statement_at(checker, line)
    name = statement.expr if isinstance(statement, ReturnStmt) else None
    for loop in statements(checker.body):
        if (
            isinstance(name, NameExpr)
            and (loop.end_line or line) < line
            and (before := type_before(checker, name, loop))
        ):
            rest = [option for option in members(given) if option != before]
            return UnionType.make_union(rest) if rest else given
    return given


def type_before(checker: Checker, name: NameExpr, loop: Statement) -> Type | None:
    """The type with which a variable enters a statement, if that is a loop which assigns it."""
    inside = statements(loop.body.body) if isinstance(loop, ForStmt | WhileStmt) else ()
    if not any(target.node is name.node for inner in inside for target in targets_of(inner)):
        return None
    start = last_value(checker, name.node, loop.line)
    return checker.known_type(start) if start else checker.parameters.get(name.name)


def own_variable(checker: Checker, target: Expression) -> Var | None:
    """A variable or an attribute of `self` whose type was inferred in the function at hand."""
    variable = target.node if isinstance(target, NameExpr) else None
    if isinstance(target, MemberExpr) and isinstance(target.expr, NameExpr):
        owner, holder = target.expr.node, checker.active_class
        if isinstance(owner, Var) and owner.is_self and holder and target.name in holder.names:
            variable = holder.names[target.name].node
    if not isinstance(variable, Var) or not variable.is_inferred or variable.is_final:
        return None
    if checker.function:
        return variable if spans(checker.function, variable.line) else None
    return variable if variable.fullname == f"{checker.module.fullname}.{variable.name}" else None


def widen_attribute(checker: Checker, line: int, given: Type, wanted: Type) -> bool:
    """The method that makes an attribute may give it other dims, or another layer, later on."""
    for target in assigned_at(checker, line):
        variable = own_variable(checker, target) if isinstance(target, MemberExpr) else None
        if variable is None or variable.type != wanted:
            continue
        options = [*members(wanted), *members(given)]
        are_layers = all(dims.is_a(option, dims.MODULE) for option in options)
        if common := common_type(options) or (
            UnionType.make_union(options) if are_layers else None
        ):
            variable.type = common
            checker.narrow(target, common)
            return True
    return False


def _changeable(checker: Checker, targets: Sequence[Expression]) -> list[tuple[NameExpr, Var]]:
    """The variables among them whose type the user has not fixed."""
    parameters = [a.variable for a in checker.function.arguments] if checker.function else []
    return [
        (target, variable)
        for target in targets
        if isinstance(target, NameExpr) and isinstance(variable := target.node, Var)
        if not variable.is_final
        if variable.is_inferred or (variable in parameters and checker.allows_redefinition)
    ]


def widen(checker: Checker, line: int, given: Type, wanted: Type) -> bool:
    """Let a variable take another size, or where redefinition is allowed another shape.

    mypy infers a `Size` where the user meant any int, and refuses some redefinitions, as from a
    nested function.
    """
    only, *others = widened(UnionType([wanted, given]))
    is_size = dims.is_a(get_proper_type(wanted), dims.SIZE)
    if others or not (is_size or checker.allows_redefinition):
        return False
    changeable = _changeable(checker, assigned_at(checker, line))
    found = [pair for pair in changeable if pair[1].type == wanted]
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
    if not dims.is_plain_tensor(tensor) or not has_unknown_rank(tensor):
        return result
    statement = statement_at(checker, node.line) if checker.allows_redefinition else None
    if not isinstance(statement, AssignmentStmt) or statement.rvalue is not node:
        return result
    changeable = _changeable(checker, targets_of(statement))
    earlier = [t for _, v in changeable if v.type for t in members(v.type)]
    if not any(is_proper_subtype(tensor, t) and not has_unknown_rank(t) for t in earlier):
        return result
    return _wide(_covering(tensor, earlier))


def keep_unknown_rank(checker: Checker, target: Expression, given: Type) -> None:
    """`kept_apart`, for a variable that has been given such a tensor by other means than a call."""
    tensors = [t for t in members(given) if dims.is_plain_tensor(t) and has_unknown_rank(t)]
    for (_, variable), tensor in product(_changeable(checker, [target]), tensors):
        wide, earlier = _wide(tensor), members(variable.type or dims.dyn())
        ranked = [t for t in earlier if dims.as_tensor(t) and not has_unknown_rank(t)]
        if wide in earlier or any(is_subtype(tensor, t) for t in ranked):
            # Declared with a run of `object`, it would be narrowed to a vector by `Tensor[Dyn]`.
            gradual = _covering(tensor, earlier)
            if len(gradual.args) != len(tensor.args):  # mypy would meet the two dim by dim
                gradual = _wide(gradual)
            others = [t for t in earlier if not (dims.as_tensor(t) and is_subtype(t, wide))]
            variable.type = UnionType.make_union([gradual, *others])
            rest = [t for t in members(given) if t != tensor]
            checker.narrow(target, UnionType.make_union([wide, *rest]))


def _covering(tensor: Instance, earlier: Sequence[Type]) -> Instance:
    """`tensor`, joined with the types that its wide form swallows, as `(2, ...)` does `(Dyn,)`."""
    wide = _wide(tensor)
    swallowed = [found for t in earlier if (found := dims.as_tensor(t)) and is_subtype(t, wide)]
    shape = common_shape([dims.dims_of(t) for t in (tensor, *swallowed)])
    return tensor.copy_modified(args=dims.write_dims(shape))


def _wide(tensor: Instance) -> Instance:
    wide = dims.any_number_of(instance("builtins.object"))
    return tensor.copy_modified(
        args=[wide if isinstance(a, UnpackType) else a for a in tensor.args]
    )


def has_unknown_rank(typ: Type) -> bool:
    tensor = dims.as_tensor(typ)
    shape = dims.dims_of(tensor) if tensor else []
    return any(isinstance(dim, Run) and dim.name is None for dim in shape)
