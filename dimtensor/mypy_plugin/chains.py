"""Types `nn.Sequential` and `nn.Residual`, by handing the input from each link to the next."""

from __future__ import annotations

import itertools
from contextlib import suppress
from functools import partial

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import ARG_POS, ARG_STAR, CallExpr, Context, RefExpr, TempNode
from mypy.plugin import FunctionContext, FunctionSigContext, MethodContext
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    UnpackType,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import common_tensor, widened
from dimtensor.mypy_plugin.calls import Call, actuals_of
from dimtensor.mypy_plugin.dimtypes import as_tensor, is_a
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.evaluation import Argument, run
from dimtensor.mypy_plugin.guards import passes_if_guarded
from dimtensor.mypy_plugin.internals import Checker, instance
from dimtensor.mypy_plugin.matching import Matcher, signatures_of
from dimtensor.mypy_plugin.op_calls import op_named
from dimtensor.mypy_plugin.shaped import parts

SEQUENTIAL = "dimtensor.nn.containers.Sequential"
RESIDUAL = "dimtensor.nn.containers.Residual"
CHAINS = (SEQUENTIAL, RESIDUAL)

_OP = f"{dims.STUB}.Op"


def signature(ctx: FunctionSigContext) -> CallableType:
    """A constructor that leaves the links to `build`. mypy would take them from the context."""
    usual = ctx.default_signature
    chain = get_proper_type(usual.ret_type)
    if not usual.variables or not isinstance(chain, Instance):
        return usual
    anything = chain.copy_modified(args=[dims.any_number_of(dims.dyn())])
    return usual.copy_modified([dims.dyn()], ret_type=anything, variables=[])


def build(checker: Checker, ctx: FunctionContext) -> Type:
    """`Sequential(a, b)`. Links that can never meet are an error already here."""
    chain = get_proper_type(ctx.default_return_type)
    # A tuple that is unpacked stands there once for each of its items.
    given = dict(zip(itertools.chain(*ctx.args), itertools.chain(*ctx.arg_kinds), strict=True))
    kinds = list(given.values())
    if not isinstance(chain, Instance) or not set(kinds) <= {ARG_POS, ARG_STAR}:
        return chain
    links: list[Type] = []
    for expr, kind in given.items():
        typ = checker.infer(expr)  # anew, as mypy has fitted it to the type that it expects
        if kind is ARG_STAR and isinstance(typ, TupleType) and kinds.count(ARG_STAR) == 1:
            links += typ.items
            continue
        if kind is ARG_STAR:
            is_run = is_a(typ, "typing.Iterable") and kinds.count(ARG_STAR) == 1
            if not is_run or not isinstance(typ, Instance) or not typ.args:
                return chain
            links.append(dims.any_number_of(typ.args[0]))
            continue
        name = expr.fullname if isinstance(expr, RefExpr) else ""
        # An op's signature does not tell its result, so its name stands in the type.
        is_op = name.startswith("dimtensor.") and op_named(name)
        links.append(instance(_OP, [LiteralType(name, instance("builtins.str"))]) if is_op else typ)
    chain = chain.copy_modified(args=links)
    try:
        _through_chain(checker, chain, dims.any_tensor(), ctx.context)
    except Mismatch as mismatch:
        checker.report(f"{chain.type.name}: {mismatch}", ctx.context, codes.SHAPE)
        return chain.copy_modified(args=[dims.any_number_of(dims.dyn())])
    return chain


def call(checker: Checker, ctx: MethodContext) -> Type:
    """`chain(x)`."""
    chain = _as_chain(ctx.type)
    if chain is None or not ctx.args or len(ctx.args[0]) != 1:
        return ctx.default_return_type
    through = partial(_through_chain, checker, chain, widened(ctx.arg_types[0][0])[-1], ctx.context)
    try:
        return through()
    except Mismatch as mismatch:
        if not passes_if_guarded(checker, ctx.context.line, lambda: through() is not None):
            checker.report(f"{chain.type.name}: {mismatch}", ctx.context, codes.SHAPE)
        return dims.any_tensor()


def _as_chain(typ: ProperType) -> Instance | None:
    owner = typ.type.get_containing_type_info("__call__") if isinstance(typ, Instance) else None
    if not isinstance(typ, Instance) or owner is None or owner.fullname not in CHAINS:
        return None
    bases = [base for base in typ.type.mro if base.fullname in CHAINS]
    return map_instance_to_supertype(typ, bases[0])


def _through_chain(checker: Checker, chain: Instance, given: Type, node: Context) -> Type:
    flowing = given
    for index, link in enumerate(get_proper_types(list(chain.args))):
        try:
            flowing = _through_link(checker, link, flowing, node)
        except Mismatch as mismatch:
            raise Mismatch(f"link {index}, {mismatch}") from None
    if chain.type.fullname != RESIDUAL or not (tensor := as_tensor(given)):
        return flowing if as_tensor(flowing) else dims.any_tensor()
    matcher = Matcher()
    matcher.match(
        instance(dims.TENSOR, dims.write_dims(dims.dims_of(tensor))), flowing, "the branch"
    )
    matcher.finish()
    return instance(dims.TENSOR, dims.write_dims(dims.dims_of(tensor)))


def _through_run(checker: Checker, run: ProperType, given: Type, node: Context) -> Type:
    """`*blocks`: one or more links of one type. The shape is known if a second link keeps it."""
    if not isinstance(run, Instance) or not run.args:
        return dims.any_tensor()
    link = get_proper_type(run.args[0])
    once = _through_link(checker, link, given, node)
    with suppress(Mismatch):
        if _through_link(checker, link, once, node) == once:
            return once
    return dims.any_tensor()


def _through_link(checker: Checker, link: ProperType, given: Type, node: Context) -> Type:
    if inner := _as_chain(link):
        return _through_chain(checker, inner, given, node)
    if isinstance(link, UnpackType):
        return _through_run(checker, get_proper_type(link.type), given, node)
    argument = TempNode(given, context=node)
    if is_a(link, _OP) and isinstance(name := get_proper_type(link.args[0]), LiteralType):
        function = op_named(str(name.value))
        outcome = (
            run(checker, function, [Argument(argument)], dims.any_tensor()) if function else None
        )
        if outcome and outcome.error:
            raise Mismatch(outcome.error)
        return (outcome and outcome.type) or dims.any_tensor()
    written = CallExpr(TempNode(link), [argument], [ARG_POS], [None])
    results: list[Instance] = []
    failures: list[str] = []
    for signature in signatures_of(link):
        actuals = actuals_of(signature, written, checker)
        if not any(actuals):
            continue
        step = Call(checker, signature, actuals, written, link)
        try:
            results.append(_result(step.for_mypy(step.result()), given))
        except Mismatch as mismatch:
            failures.append(step.explain(mismatch))
    if failures and not results:
        raise Mismatch(failures[-1])
    # Where Dyn lets several overloads fit, any of them may be the one.
    vague = any(isinstance(part, AnyType) for typ in (given, link) for part in parts(typ))
    return common_tensor(results if vague else results[:1]) if results else dims.any_tensor()


def _result(solved: CallableType, given: Type) -> Instance:
    passes_through = solved.variables and solved.arg_types[:1] == [solved.ret_type]
    return as_tensor(given if passes_through else solved.ret_type) or dims.any_tensor()
