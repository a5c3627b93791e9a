"""Python's own functions and loops, where they are given a tensor."""

from __future__ import annotations

from mypy.nodes import (
    AssignmentStmt,
    CallExpr,
    Context,
    Expression,
    ForStmt,
    ListExpr,
    MemberExpr,
    StarExpr,
    TempNode,
    TupleExpr,
)
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    Instance,
    TupleType,
    Type,
    get_proper_type,
)

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import members
from dimtensor.mypy_plugin.dimtypes import Dims, as_tensor, is_a
from dimtensor.mypy_plugin.evaluation import Argument, report, run
from dimtensor.mypy_plugin.guards import passes_if_guarded
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.op_calls import tensor_member
from dimtensor.mypy_plugin.syntax import statements
from dimtensor.shapes.algebra import equal
from dimtensor.shapes.rules.basics import product
from dimtensor.shapes.spec import Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN


def absolute(checker: Checker, ctx: FunctionContext) -> Type:
    """`abs(x)`."""
    default = ctx.default_return_type
    if not as_tensor(default) or len(ctx.args[0]) != 1:
        return default
    outcome = run(checker, tensor_member("__abs__"), [Argument(ctx.args[0][0])], default)
    return report(checker, ctx.context, outcome, default)


def _item(checker: Checker, tensor: Expression, node: Context, default: Type) -> Type:
    """Iteration gives `x[i]` for each i."""
    arguments = [Argument(tensor), Argument(TempNode(dims.size_type(UNKNOWN)))]
    outcome = run(checker, tensor_member("__getitem__"), arguments, default)
    if outcome.error:
        outcome.error = "a scalar tensor has no items to iterate over"
    return report(checker, node, outcome, default)


def iterate(checker: Checker, ctx: MethodContext) -> Type:
    """`for row in x`, and `a, b = x`."""
    default = get_proper_type(ctx.default_return_type)
    if not isinstance(default, Instance) or not default.args:
        return default
    item = _item(checker, TempNode(ctx.type), ctx.context, default.args[0])
    for statement in statements(checker.body, ctx.context.line):
        if isinstance(statement, ForStmt) and statement.expr is ctx.context:
            source, target, unpacked = statement.expr, statement.index, item
        elif isinstance(statement, AssignmentStmt):
            source, target, unpacked = statement.rvalue, statement.lvalues[0], ctx.type
        else:
            continue
        if checker.known_type(source) == ctx.type:  # and not one of its items, or of a union
            _check_count(checker, unpacked, target, statement)
    return default.copy_modified(args=[item])


def iterate_together(checker: Checker, ctx: FunctionContext) -> Type:
    """`zip(x, y)` and `enumerate(x)`."""
    default = get_proper_type(ctx.default_return_type)
    if not isinstance(default, Instance) or not default.args:
        return default

    def refined(item: Type, exprs: list[Expression]) -> Type:
        given = len(exprs) == 1 and as_tensor(checker.type_of(exprs[0]))
        return _item(checker, exprs[0], ctx.context, item) if given and as_tensor(item) else item

    item = get_proper_type(default.args[0])
    if is_a(default, "builtins.zip") and isinstance(item, TupleType):
        pairs = zip(item.items, ctx.args, strict=False)
        return default.copy_modified(args=[item.copy_modified(items=[refined(*p) for p in pairs])])
    return default.copy_modified(args=[refined(item, ctx.args[0])])


def _check_count(checker: Checker, tensor: Type, target: Expression, node: Context) -> None:
    """`a, b = x`. Only a Const is held to the count, as unpacking is how code asserts one."""
    found = as_tensor(tensor)
    shape = dims.dims_of(found) if found else []
    if shape and isinstance(shape[0], int) and isinstance(target, TupleExpr | ListExpr):
        names = sum(not isinstance(item, StarExpr) for item in target.items)
        if shape[0] < names or shape[0] > names == len(target.items):
            problem = f"axis 0 has {shape[0]} items, but there are {names} names"
            checker.report(f"unpacking: {show_shape(shape)}: {problem}", node, codes.SHAPE)


def to_number(name: str, checker: Checker, ctx: FunctionContext | MethodContext) -> Type:
    """`float(x)` and `x.item()`."""
    node = ctx.context
    if not isinstance(node, CallExpr):
        return ctx.default_return_type
    operands = [node.callee.expr] if isinstance(node.callee, MemberExpr) else node.args

    def shapes_with_several() -> list[Dims]:
        tensors = [as_tensor(option) for option in members(checker.type_of(operands[0]))]
        shapes = [dims.dims_of(tensor) if tensor else [] for tensor in tensors]
        return shapes if all(map(_has_several, shapes)) else []

    shapes = shapes_with_several() if len(operands) == 1 else []
    if shapes and not passes_if_guarded(checker, node.line, lambda: not shapes_with_several()):
        problem = "needs exactly one element; reduce it first, or use tolist"
        checker.report(f"{name}: {show_shape(shapes[0])}: {problem}", node, codes.SHAPE)
    return ctx.default_return_type


def _has_several(shape: Dims) -> bool:
    known = [dim for dim in shape if not isinstance(dim, Run) and dim is not UNKNOWN]
    return equal(product(known), 1) is False
