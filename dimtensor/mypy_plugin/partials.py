"""`functools.partial` and `dataclasses.replace`, which give only some of a signature's dims."""

from __future__ import annotations

from collections.abc import Callable

from mypy.expandtype import expand_type
from mypy.nodes import CallExpr, TempNode
from mypy.plugin import FunctionContext, FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Instance, Type, TypeVarType, get_proper_type
from mypy.typevars import fill_typevars

from dimtensor.mypy_plugin.branches import common_type, members
from dimtensor.mypy_plugin.calls import Call, actuals_of, solve_signature
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.internals import Checker, note_of
from dimtensor.mypy_plugin.shaped import dim_parameters, dim_variables, is_shaped, normalize

_REMAINING = "__mypy_partial"  # where mypy's own plugin leaves the rest of the signature


def partial(
    checker: Checker, ctx: FunctionContext, usual: Callable[[FunctionContext], Type]
) -> Type:
    """`partial(f, x)` becomes a function of the other parameters, with x's dims filled in."""
    node = ctx.context
    function = ctx.arg_types[0][0] if ctx.arg_types and len(ctx.arg_types[0]) == 1 else None
    signature = checker.as_callable(function, node) if function else None
    if not isinstance(node, CallExpr) or signature is None or not is_shaped(signature):
        return usual(ctx)
    bound = CallExpr(node.args[0], node.args[1:], node.arg_kinds[1:], node.arg_names[1:])
    bound.set_line(node)
    actuals = actuals_of(signature, bound, checker)
    call = Call(checker, signature, actuals, bound, get_proper_type(function))
    try:
        call.solve(use_defaults=False)
        known = call.matcher.environment(partial=True)
        rest = [variable for variable in call.signature.variables if variable.id not in known]
        solved = get_proper_type(normalize(expand_type(call.signature, known)))
        assert isinstance(solved, CallableType)
        pairs = zip(solved.arg_types, actuals, strict=True)
        formals = [call.matcher.erased(typ) if given else typ for typ, given in pairs]
        solved = solved.copy_modified(formals, variables=rest)
    except Mismatch as mismatch:
        call.report(mismatch)
        solved = call.for_mypy(call.unknown_result())
    made = get_proper_type(usual(ctx._replace(arg_types=[[solved], *ctx.arg_types[1:]])))
    remaining = note_of(made, _REMAINING) if isinstance(made, Instance) else None
    if not isinstance(made, Instance) or not isinstance(remaining, CallableType):
        return made
    fallback = Instance(made.type, [call.matcher.erased(made.args[0])])
    return remaining.copy_modified(
        name=remaining.name or "partial", fallback=fallback, special_sig=None
    )


def replace(
    checker: Checker, ctx: FunctionSigContext, usual: Callable[[FunctionSigContext], CallableType]
) -> CallableType:
    """`replace(config, width=512)`. `usual` makes a signature that has the fields."""
    options = members(checker.infer(ctx.args[0][0])) if ctx.args and ctx.args[0] else []
    if len(options) > 1 and (common := common_type(options)):  # as a loop leaves it
        ctx = ctx._replace(args=[[TempNode(common)], *ctx.args[1:]])
    signature = usual(ctx)
    config = get_proper_type(signature.ret_type)
    return (
        with_new_fields(checker, ctx, signature, config)
        if isinstance(config, Instance)
        else signature
    )


def with_new_fields(
    checker: Checker,
    ctx: FunctionSigContext | MethodSigContext,
    usual: CallableType,
    config: Instance,
) -> CallableType:
    """A copy of a dataclass or a named tuple has new dims where a changed field decides them."""
    node = ctx.context
    if not isinstance(node, CallExpr) or not is_shaped(usual):
        return usual
    generic = fill_typevars(config.type)
    fields = {
        name: config.type[name].type
        for name in usual.arg_names
        if name and name in config.type.names
    }
    changed = [typ for name, typ in fields.items() if typ and name in node.arg_names]
    free = dim_variables(changed) & dim_parameters(config.type)
    variables = config.type.defn.type_vars
    if not free or not all(isinstance(variable, TypeVarType) for variable in variables):
        return solve_signature(checker, usual, actuals_of(usual, node, checker), node, None)
    kept = {v.id: arg for v, arg in zip(variables, config.args, strict=True) if v.id not in free}
    pairs = zip(usual.arg_names, usual.arg_types, strict=True)
    signature = usual.copy_modified(
        [
            expand_type(fields.get(name) or typ, kept) if name in fields else typ
            for name, typ in pairs
        ],
        ret_type=expand_type(generic, kept),
        variables=[variable for variable in variables if variable.id in free],
    )
    call = Call(checker, signature, actuals_of(signature, node, checker), node)
    try:
        return call.for_mypy(call.result(use_defaults=False))
    except Mismatch as mismatch:
        call.report(mismatch)
        return call.for_mypy(call.unknown_result())
