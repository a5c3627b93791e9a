"""Python's own functions and loops, where they are given a tensor."""

from __future__ import annotations

from mypy.nodes import (
    Context,
    Expression,
    TempNode,
)
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    Instance,
    TupleType,
    Type,
    UnionType,
    get_proper_type,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import members
from dimtensor.mypy_plugin.dimtypes import as_tensor, is_a, kind_of
from dimtensor.mypy_plugin.evaluation import Argument, report, run
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.op_calls import tensor_member
from dimtensor.mypy_plugin.shaped import parts
from dimtensor.shapes.spec import Kind, Run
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
    """`for row in x`."""
    default = get_proper_type(ctx.default_return_type)
    if not isinstance(default, Instance) or not default.args:
        return default
    item = _item(checker, TempNode(ctx.type), ctx.context, default.args[0])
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


def total(checker: Checker, ctx: FunctionContext) -> Type:
    """`sum(items, start)` is declared to be one of the two, but tensors broadcast and count."""
    options = members(ctx.default_return_type)
    tensors = [tensor for option in options if (tensor := as_tensor(option))]
    # The union alone does not tell: in it, a scalar swallows a tensor of unknown rank.
    given = {t for types in ctx.arg_types for typ in types for t in parts(typ) if as_tensor(t)}
    if (not tensors or len(given | {*tensors}) < 2) and Kind.BOOL not in map(kind_of, tensors):
        return ctx.default_return_type
    rest = [option for option in options if not as_tensor(option)]
    return UnionType.make_union([dims.tensor_type([Run()], None), *rest])
