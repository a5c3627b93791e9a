"""`sum`, `functools.reduce` and `itertools.accumulate`, whose total may change its dims.

Their signatures give the total one type, from the first step to the last.
"""

from __future__ import annotations

from mypy.expandtype import expand_type
from mypy.nodes import ARG_POS, CallExpr, Expression, LambdaExpr, TempNode
from mypy.plugin import FunctionContext, FunctionSigContext
from mypy.types import (
    AnyType,
    CallableType,
    LiteralType,
    ProperType,
    Type,
    TypeVarType,
    UnionType,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import common_type, members, widened
from dimtensor.mypy_plugin.dimtypes import as_tensor, is_a, kind_of
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.shaped import canonical, erase_dims, is_shaped, parts, rewrite
from dimtensor.shapes.spec import Kind

FOLDS = ("functools.reduce", "itertools.accumulate")

MAX_STEPS = 4
"""A total whose type still changes after this many steps has any shape."""


def total(checker: Checker, ctx: FunctionContext) -> Type:
    """`sum(items, start)` is declared to be one of the two, but sizes add and tensors broadcast."""
    options = members(ctx.default_return_type)
    tensors = [tensor for option in options if (tensor := as_tensor(option))]
    if not tensors:
        has_sizes = any(is_a(option, dims.SIZE) for option in options)
        return erase_dims(ctx.default_return_type) if has_sizes else ctx.default_return_type
    # The union alone does not tell: in it, a scalar swallows a tensor of unknown rank.
    given = {t for types in ctx.arg_types for typ in types for t in parts(typ) if as_tensor(t)}
    keeps_dims = len(given | {*tensors}) < 2 and Kind.BOOL not in map(kind_of, tensors)
    # There is an item, so the result is not the 0 that it starts from.
    rest = [t for t in options if not as_tensor(t) and not isinstance(t, LiteralType)]
    return UnionType.make_union([tensors[0] if keeps_dims else dims.any_tensor(), *rest])


def signature(checker: Checker, ctx: FunctionSigContext) -> CallableType:
    """The signature of one of `FOLDS`, with Dyn in the total wherever a step changes it."""
    usual = ctx.default_signature
    formals = get_proper_types(usual.arg_types)
    items = start = function = None
    for formal, exprs in zip(formals, ctx.args, strict=True):
        if exprs and is_a(formal, "typing.Iterable"):
            items = exprs[0]
        elif exprs and isinstance(formal, CallableType):
            function = exprs[0], formal
        elif exprs and any(isinstance(part, TypeVarType) for part in parts(formal)):
            start = exprs[0]
    if items is None or _has_star(ctx):
        return usual
    item = canonical(checker.item_type(items))
    first = item if start is None else checker.infer(start)
    if not is_shaped(item) and not is_shaped(first):
        return usual
    if function is None:
        whole = last = _without_dims(_join(first, item))
    else:
        whole, last = _settle(checker, *function, first, item)
    takes_a_step = start is not None and not usual.is_type_obj()
    result = expand_type(
        usual.ret_type, {v.id: last if takes_a_step else whole for v in usual.variables}
    )
    anything = {variable.id: dims.dyn() for variable in usual.variables}
    rest = [expand_type(formal, anything) for formal in formals]
    if function is not None and isinstance(function[0], LambdaExpr):
        rest[formals.index(function[1])] = _taking(function[1], whole, item)
    return usual.copy_modified(rest, ret_type=result, variables=[])


def _has_star(ctx: FunctionSigContext) -> bool:
    return isinstance(ctx.context, CallExpr) and any(k.is_star() for k in ctx.context.arg_kinds)


def _settle(
    checker: Checker, function: Expression, formal: CallableType, whole: Type, item: Type
) -> tuple[Type, Type]:
    """A type that holds the total at every step, and the type of a step's result."""
    for _ in range(MAX_STEPS):
        step = _step(checker, function, formal, whole, item)
        if isinstance(step, AnyType):
            whole = _join(whole, item) if as_tensor(item) and as_tensor(whole) else whole
            break
        if (joined := _join(whole, step)) == whole:
            return whole, step
        whole = joined
    return _without_dims(whole), _without_dims(whole)


def _step(
    checker: Checker, function: Expression, formal: CallableType, whole: Type, item: Type
) -> ProperType:
    if isinstance(function, LambdaExpr):
        inferred = checker.infer(function, _taking(formal, whole, item))
        return get_proper_type(
            inferred.ret_type if isinstance(inferred, CallableType) else inferred
        )
    arguments: list[Expression] = [TempNode(typ, context=function) for typ in (whole, item)]
    call = CallExpr(function, arguments, [ARG_POS, ARG_POS], [None, None])
    call.set_line(function)
    return checker.infer(call)


def _taking(formal: CallableType, whole: Type, item: Type) -> CallableType:
    return formal.copy_modified([whole, item], ret_type=dims.dyn())


def _join(a: Type, b: Type) -> Type:
    return common_type([a, b]) or UnionType.make_union(widened(UnionType([a, b])))


def _without_dims(typ: Type) -> Type:
    """Nor is the kind of a tensor known."""
    return rewrite(erase_dims(typ), lambda t: dims.any_tensor() if as_tensor(t) else None)
