"""Types a call of an op, or of a Tensor method, by running its rule. No op is known here."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mypy.nodes import (
    ARG_STAR,
    ARG_STAR2,
    CallExpr,
    ComparisonExpr,
    Context,
    Decorator,
    Expression,
    IndexExpr,
    MemberExpr,
    OpExpr,
    TempNode,
    TypeInfo,
    UnaryExpr,
    Var,
)
from mypy.operators import op_methods
from mypy.plugin import AttributeContext, FunctionContext, MethodContext
from mypy.subtypes import find_member, is_subtype
from mypy.types import (
    CallableType,
    Instance,
    ProperType,
    Type,
    TypeVarLikeType,
    TypeVarType,
    UnionType,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import members
from dimtensor.mypy_plugin.dimtypes import as_tensor
from dimtensor.mypy_plugin.evaluation import Argument, report, run
from dimtensor.mypy_plugin.guards import passes_if_guarded
from dimtensor.mypy_plugin.internals import Checker, instance, lookup, with_note
from dimtensor.mypy_plugin.shaped import erase_dims, parts


def op_named(fullname: str) -> Callable[..., Any] | None:
    """The op that a name in dimtensor refers to. This is what first loads the ops, and NumPy."""
    if _declared_signature(fullname) is None:
        return None
    owner, _, name = fullname.rpartition(".")
    module, _, class_name = owner.rpartition(".")
    if lookup(fullname) is None:
        function = getattr(getattr(importlib.import_module(module), class_name), name, None)
    else:
        function = getattr(importlib.import_module(owner), name, None)
    return function if hasattr(function, "op") else None


def _declared_signature(fullname: str) -> CallableType | None:
    """The type of what may be an op: a decorated function or an alias, also in a class."""
    owner, _, name = fullname.rpartition(".")
    node, holder = lookup(fullname), lookup(owner)
    if node is None and isinstance(holder, TypeInfo) and name in holder.names:
        node = holder.names[name].node
    if not fullname.startswith("dimtensor.") or not isinstance(node, Decorator | Var):
        return None
    typ = get_proper_type(node.type)
    if isinstance(typ, Instance) and typ.type.fullname == "builtins.staticmethod":
        typ = get_proper_type(find_member("__func__", typ, typ))
    return typ if isinstance(typ, CallableType) else None


def with_methods(checker: Checker, ctx: FunctionContext) -> Type:
    """An op that gets the methods of a ufunc stays a function, so that its name finds its rule."""
    function, ufunc = map(get_proper_type, (ctx.arg_types[0][0], ctx.default_return_type))
    if not isinstance(function, CallableType) or not isinstance(ufunc, Instance):
        return ctx.default_return_type
    fallback = function.fallback
    for name in ufunc.type.protocol_members:
        if not name.startswith("_") and (method := find_member(name, ufunc, ufunc)):
            fallback = with_note(fallback, name, method)
    return function.copy_modified(fallback=fallback)


def follows_a_rule(fullname: str, receiver: ProperType | None) -> bool:
    """Whether a call is typed by a rule, and not by its signature."""
    if receiver is not None and as_tensor(receiver):
        return not _is_overridden(receiver, fullname.rpartition(".")[2])
    return op_named(fullname) is not None


def tensor_member(name: str) -> Any:
    return getattr(importlib.import_module("dimtensor.core.tensor").Tensor, name, None)


def call_function(fullname: str, checker: Checker, ctx: FunctionContext | MethodContext) -> Type:
    """`dt.sum(x, axis=0)`."""
    function, signature = op_named(fullname), _declared_signature(fullname)
    if function is None or signature is None:
        return ctx.default_return_type
    arguments = _arguments(ctx, signature.arg_types)
    return _conclude(checker, ctx, function, arguments, signature)


def call_method(name: str, checker: Checker, ctx: FunctionContext | MethodContext) -> Type:
    """`x.sum(axis=0)`, `x + y`, `x[0]` or `x[0] = y`."""
    declared = instance(dims.TENSOR).type.get_method(name)
    signature = get_proper_type(declared.type) if declared else None
    if not isinstance(signature, CallableType):
        return ctx.default_return_type
    if not any(map(as_tensor, parts(signature.ret_type))) and name != "__setitem__":
        return ctx.default_return_type
    if isinstance(returned := get_proper_type(signature.ret_type), TypeVarType) and (
        returned.id.is_self()
    ):
        return ctx.default_return_type  # its signature says it all, and it is no mere op
    node, arguments = ctx.context, _arguments(ctx, signature.arg_types[1:])
    candidates = _receivers(node)
    if len(arguments) == 1 and (operands := _reflected_operands(name, node, arguments[0].expr)):
        left = whole_operand(checker, ctx.arg_types[0][0], operands[:1])
        arguments, candidates = [replace(arguments[0], expr=left)], operands[1:]
    if isinstance(ctx, MethodContext):
        receiver = whole_operand(checker, ctx.type, candidates)
    elif candidates:  # mypy does not pass on a union or a type variable
        receiver = candidates[0]
    else:
        return ctx.default_return_type
    if any(_is_overridden(option, name) for option in members(checker.type_of(receiver))):
        return ctx.default_return_type
    arguments = [Argument(receiver), *arguments]
    return _conclude(checker, ctx, tensor_member(name), arguments, signature)


def _reflected_operands(name: str, node: Context, argument: Expression) -> list[Expression]:
    """Both operands of an operator, if it is the right one's method that is called."""
    if isinstance(node, OpExpr):
        return [node.left, node.right] if name != op_methods.get(node.op) else []
    if isinstance(node, ComparisonExpr) and len(node.operands) == 2:
        return node.operands if isinstance(argument, TempNode) else []
    return []


def call_reflected(name: str, checker: Checker, ctx: MethodContext) -> Type:
    """`array + x`: NumPy's stubs claim the call, but the tensor's reflected method runs."""
    operands = [expr for exprs in ctx.args for expr in exprs]
    method = tensor_member(name)
    if len(operands) != 1 or method is None or not as_tensor(checker.type_of(operands[0])):
        return ctx.default_return_type
    arguments = [Argument(operands[0]), Argument(TempNode(ctx.type))]
    if isinstance(ctx.context, OpExpr):
        arguments[1] = Argument(ctx.context.left)
    unknown = dims.any_tensor()
    return report(checker, ctx.context, run(checker, method, arguments, unknown), unknown)


def read_property(name: str, checker: Checker, ctx: AttributeContext) -> Type:
    """`x.T`."""
    member, default = tensor_member(name), ctx.default_attr_type
    if not isinstance(member, property) or member.fget is None or not as_tensor(default):
        return default
    # mypy also reads attributes to match protocols, with no expression to blame.
    written = isinstance(ctx.context, MemberExpr) and ctx.context.name == name
    receiver = whole_operand(checker, ctx.type, _receivers(ctx.context) if written else [])
    outcome = run(checker, member.fget, [Argument(receiver)], default)
    return report(checker, ctx.context, outcome, default) if written else outcome.type or default


def _is_overridden(receiver: ProperType, name: str) -> bool:
    tensor = as_tensor(receiver)
    owner = tensor.type.get_containing_type_info(name) if tensor else None
    return owner is None or not owner.fullname.startswith("dimtensor.")


def _receivers(node: Context) -> Sequence[Expression]:
    """The expressions of which one is what a method is called on."""
    if isinstance(node, CallExpr):
        node = node.callee
    if isinstance(node, MemberExpr | UnaryExpr):
        return [node.expr]
    if isinstance(node, IndexExpr):
        return [node.base]
    if isinstance(node, OpExpr):
        return [node.left]
    return node.operands[:1] if isinstance(node, ComparisonExpr) and len(node.operands) == 2 else []


def whole_operand(checker: Checker, typ: Type, candidates: Sequence[Expression]) -> Expression:
    """The operand of type `typ`, or the union of which mypy has handed over just that member."""
    typ = get_proper_type(typ)
    for expr in candidates:
        known = checker.known_type(expr)
        if known == typ:
            return expr
        if isinstance(known, UnionType) and typ in get_proper_types(known.items):
            alike = [m for m in members(known) if bool(as_tensor(m)) == bool(as_tensor(typ))]
            return TempNode(UnionType.make_union(alike))
    return TempNode(typ)


def _arguments(ctx: FunctionContext | MethodContext, declared: Sequence[Type]) -> list[Argument]:
    """The arguments in the order in which they are passed."""
    found: dict[Expression, Argument] = {}
    for i, exprs in enumerate(ctx.args):
        formal = declared[i] if len(declared) == len(ctx.args) else None
        for expr, kind, name in zip(exprs, ctx.arg_kinds[i], ctx.arg_names[i], strict=True):
            found.setdefault(expr, Argument(expr, kind, name, formal))
    return list(found.values())


def _conclude(
    checker: Checker,
    ctx: FunctionContext | MethodContext,
    function: Callable[..., Any],
    arguments: list[Argument],
    signature: CallableType,
) -> Type:
    default = ctx.default_return_type
    written = len(ctx.context.args) if isinstance(ctx.context, CallExpr) else 0
    if any(a.kind is ARG_STAR2 for a in arguments) or written > len(arguments):
        return default
    outcome = run(checker, function, arguments, default)
    if outcome.error and not all(_fits(checker, argument) for argument in arguments):
        outcome.error = None  # mypy has said so already
    if outcome.error and passes_if_guarded(
        checker, ctx.context.line, lambda: not run(checker, function, arguments, default).error
    ):
        outcome.error = None
    result = report(checker, ctx.context, outcome, default)
    # An op that writes in place returns its operand, and says so with a type variable.
    return default if isinstance(get_proper_type(signature.ret_type), TypeVarType) else result


def _fits(checker: Checker, argument: Argument) -> bool:
    if argument.declared is None or argument.kind is ARG_STAR:
        return True
    if any(isinstance(part, TypeVarLikeType) for part in parts(argument.declared)):
        return True
    given = checker.type_of(argument.expr)
    return is_subtype(given, erase_dims(argument.declared, keep_kinds=True))
