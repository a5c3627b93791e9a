"""Lists and dicts whose type mypy inferred from their first item, and that get other dims later."""

from __future__ import annotations

from mypy.nodes import CallExpr, IndexExpr, MemberExpr, OperatorAssignmentStmt
from mypy.plugin import MethodSigContext
from mypy.types import CallableType, Instance, Type

from dimtensor.mypy_plugin import sizes
from dimtensor.mypy_plugin.branches import common_type, members
from dimtensor.mypy_plugin.dimtypes import dyn, is_a
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.shaped import is_shaped
from dimtensor.mypy_plugin.variables import own_variable

_ADD_ONE = ("append", "appendleft", "insert", "add", "__setitem__")
_ADD_MANY = ("extend", "__iadd__")


def method(checker: Checker, name: str, ctx: MethodSigContext) -> CallableType:
    """`features.append(y)` makes Dyn the axes on which `y` differs from the items so far."""
    signature = sizes.container_method(ctx.default_signature, ctx.type)
    holder = ctx.type
    if name not in (*_ADD_ONE, *_ADD_MANY) or not isinstance(holder, Instance):
        return signature
    if not holder.args or not is_shaped(holder.args[-1]) or not ctx.args or not ctx.args[-1]:
        return signature
    node = ctx.context.callee if isinstance(ctx.context, CallExpr) else ctx.context
    if isinstance(node, OperatorAssignmentStmt):
        target = node.lvalue
    elif isinstance(node, MemberExpr | IndexExpr):
        target = node.expr if isinstance(node, MemberExpr) else node.base
    else:
        return signature
    variable = own_variable(checker, target)
    options = members(variable.type) if variable and variable.type else []
    items = [option.args[-1] for option in options if is_a(option, holder.type.fullname)]
    if variable is None or not items or len(items) < len(options):
        return signature
    added: Type = (given := checker.infer(ctx.args[-1][0]))
    if name in _ADD_MANY:
        if not is_a(given, "typing.Iterable") or not given.args:
            return signature
        added = given.args[0]
    if (item := common_type([*items, added])) is None:
        return signature
    variable.type = holder.copy_modified(args=[*holder.args[:-1], item])
    checker.narrow(target, variable.type)
    result = variable.type if name == "__iadd__" else signature.ret_type
    return signature.copy_modified([*signature.arg_types[:-1], dyn()], ret_type=result)
