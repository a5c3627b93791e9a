"""Types a call of an op, or of a Tensor method, by running its rule. No op is known here."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mypy.nodes import (
    ARG_POS,
    ARG_STAR,
    ARG_STAR2,
    ArgKind,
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
    AnyType,
    CallableType,
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeVarLikeType,
    TypeVarType,
    UnionType,
    get_proper_type,
    get_proper_types,
)

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import common_tensor, members
from dimtensor.mypy_plugin.dimtypes import Origin, as_tensor, is_a
from dimtensor.mypy_plugin.internals import Checker, instance, lookup
from dimtensor.mypy_plugin.shaped import erase_dims, parts
from dimtensor.mypy_plugin.values import Reader, frozen, mark_spelled, specs_in
from dimtensor.mypy_plugin.variables import kept_apart
from dimtensor.shapes.algebra import symbols
from dimtensor.shapes.spec import Kind, Pattern, Run, Spec, show_shape
from dimtensor.shapes.unknown import UNKNOWN
from dimtensor.shapes.worlds import Verdict

MAX_REMEMBERED = 4096

_verdicts: dict[Hashable, Verdict] = {}


@dataclass(frozen=True)
class Argument:
    expr: Expression
    kind: ArgKind = ARG_POS
    name: str | None = None
    declared: Type | None = None


@dataclass
class Outcome:
    """What the rules say of a call. `type` is None where they cannot tell."""

    type: Type | None = None
    error: str | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    spelled: bool = False
    operands: list[Spec] = field(default_factory=list)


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


def follows_a_rule(fullname: str, receiver: ProperType | None) -> bool:
    """Whether a call is typed by a rule, and not by its signature."""
    if receiver is not None and as_tensor(receiver):
        return not _is_overridden(receiver, fullname.rpartition(".")[2])
    return op_named(fullname) is not None


def _tensor_member(name: str) -> Any:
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
    return _conclude(checker, ctx, _tensor_member(name), arguments, signature)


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
    method = _tensor_member(name)
    if len(operands) != 1 or method is None or not as_tensor(checker.type_of(operands[0])):
        return ctx.default_return_type
    arguments = [Argument(operands[0]), Argument(TempNode(ctx.type))]
    if isinstance(ctx.context, OpExpr):
        arguments[1] = Argument(ctx.context.left)
    unknown = dims.tensor_type([Run()], None)
    return _report(checker, ctx.context, run(checker, method, arguments, unknown), unknown)


def absolute(checker: Checker, ctx: FunctionContext) -> Type:
    """`abs(x)`."""
    default = ctx.default_return_type
    if not as_tensor(default) or len(ctx.args[0]) != 1:
        return default
    outcome = run(checker, _tensor_member("__abs__"), [Argument(ctx.args[0][0])], default)
    return _report(checker, ctx.context, outcome, default)


def iterate(checker: Checker, ctx: MethodContext) -> Type:
    """`for row in x` gives `x[i]` for each i."""
    default = get_proper_type(ctx.default_return_type)
    index = TempNode(dims.size_type(UNKNOWN))
    arguments = [Argument(TempNode(ctx.type)), Argument(index)]
    if not isinstance(default, Instance) or not default.args:
        return default
    outcome = run(checker, _tensor_member("__getitem__"), arguments, default.args[0])
    if outcome.error:
        outcome.error = "a scalar tensor has no items to iterate over"
    return default.copy_modified(args=[_report(checker, ctx.context, outcome, default.args[0])])


def read_property(name: str, checker: Checker, ctx: AttributeContext) -> Type:
    """`x.T`."""
    member, default = _tensor_member(name), ctx.default_attr_type
    if not isinstance(member, property) or member.fget is None or not as_tensor(default):
        return default
    # mypy also reads attributes to match protocols, with no expression to blame.
    written = isinstance(ctx.context, MemberExpr) and ctx.context.name == name
    receiver = whole_operand(checker, ctx.type, _receivers(ctx.context) if written else [])
    outcome = run(checker, member.fget, [Argument(receiver)], default)
    return _report(checker, ctx.context, outcome, default) if written else outcome.type or default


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
    result = _report(checker, ctx.context, outcome, default)
    # An op that writes in place returns its operand, and says so with a type variable.
    return default if isinstance(get_proper_type(signature.ret_type), TypeVarType) else result


def _fits(checker: Checker, argument: Argument) -> bool:
    if argument.declared is None or argument.kind is ARG_STAR:
        return True
    if any(isinstance(part, TypeVarLikeType) for part in parts(argument.declared)):
        return True
    given = checker.type_of(argument.expr)
    return is_subtype(given, erase_dims(argument.declared, keep_kinds=True))


def run(
    checker: Checker, function: Callable[..., Any], arguments: list[Argument], declared: Type
) -> Outcome:
    """Run a function with rules only. `declared` is the type that it is declared to return."""
    outcomes = []
    for guess in (Kind.ANY, Kind.INT, Kind.BOOL):
        reader = Reader(checker, guess)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for argument in arguments:
            if argument.kind is ARG_STAR:
                args += reader.unpacked(argument.expr)
            elif argument.name is None:
                args.append(reader.argument(argument.expr, argument.declared))
            else:
                kwargs[argument.name] = reader.argument(argument.expr, argument.declared)
        outcomes.append(_outcome(function, args, kwargs, get_proper_type(declared)))
        if not reader.guessed:
            break
    passed = [outcome for outcome in outcomes if outcome.error is None]
    if not passed:
        return outcomes[0]
    return replace(passed[0], type=_common([outcome.type for outcome in passed]))


def _outcome(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], declared: ProperType
) -> Outcome:
    from dimtensor.graph.static import evaluate

    operands = specs_in([*args, *kwargs.values()])
    if name := _type_variable_in(operands):
        hint = "in generic code, pass the sizes: x.realize((n, d))"
        return Outcome(error=f"{name} is a type variable, which has no value at run time; {hint}")
    key = function, frozen(args), frozen(list(kwargs.items()))
    if (verdict := _verdicts.get(key)) is None:
        if len(_verdicts) >= MAX_REMEMBERED:
            _verdicts.clear()
        verdict = _verdicts[key] = evaluate(function, args, kwargs)
    spelled = isinstance(verdict.result, Spec) and verdict.result.spelled
    typ = _result_type(verdict.result, declared)
    return Outcome(typ, verdict.error, verdict.warnings, spelled, operands)


def _type_variable_in(operands: list[Spec]) -> str | None:
    """A type variable in a type that is passed as a value."""
    for dim in (dim for spec in operands if isinstance(spec, Pattern) for dim in spec.dims):
        for named in [dim] if isinstance(dim, Run) else sorted(symbols(dim), key=str):
            if isinstance(named.key, Origin) and isinstance(named.key.type, TypeVarLikeType):
                return named.name
    return None


def _result_type(result: Any, declared: ProperType) -> Type | None:
    if isinstance(result, Spec):
        if not any(as_tensor(t) or isinstance(t, AnyType) for t in members(declared)):
            return None
        promised = as_tensor(declared)
        kind = dims.kind_of(promised) if promised else None
        known = kind in (Kind.INT, Kind.BOOL)
        return dims.tensor_type(result.dims, kind if known else result.kind)
    if not isinstance(result, tuple):
        return None
    if isinstance(declared, TupleType) and len(declared.items) == len(result):
        pairs = zip(result, map(get_proper_type, declared.items), strict=True)
        return _with_items(declared, [_result_type(r, d) or d for r, d in pairs])
    sequences = [m for m in members(declared) if is_a(m, "typing.Sequence") and m.args]
    item = get_proper_type(sequences[0].args[0]) if sequences else None
    item = item or dims.tensor_type([Run()], None)
    items = [_result_type(r.item if isinstance(r, Run) else r, item) or item for r in result]
    if not is_a(declared, "builtins.list") and not any(isinstance(r, Run) for r in result):
        return dims.tuple_type(items)
    tensors = [tensor for typ in items if (tensor := as_tensor(typ))]
    container = "builtins.list" if is_a(declared, "builtins.list") else "builtins.tuple"
    return instance(container, [common_tensor(tensors) if tensors else item])


def _with_items(declared: TupleType, items: list[Type]) -> TupleType:
    """A NamedTuple keeps its class, which may have a type parameter for each field."""
    fallback = declared.partial_fallback
    if fallback.type.is_named_tuple and len(fallback.args) == len(items):
        fallback = fallback.copy_modified(args=items)
    return declared.copy_modified(items=items, fallback=fallback)


def _common(types: list[Type | None]) -> Type | None:
    """The one result of the runs with each guess of a kind. Where they differ, it is not known."""
    first = get_proper_type(types[0])
    if all(typ == first for typ in types):
        return first
    tensors = [tensor for typ in types if (tensor := as_tensor(typ))]
    if len(tensors) == len(types):
        same_kind = len({tensor.type for tensor in tensors}) == 1
        common = common_tensor(tensors)
        return common if same_kind else instance(dims.GRADUAL_TENSOR, common.args)
    inner = [getattr(typ, "items", None) or getattr(typ, "args", ()) for typ in types]
    if len({(type(typ), len(items)) for typ, items in zip(types, inner, strict=True)}) > 1:
        return None
    columns = [_common(list(column)) or dims.dyn() for column in zip(*inner, strict=True)]
    if isinstance(first, TupleType):
        return _with_items(first, columns)
    return first.copy_modified(args=columns) if isinstance(first, Instance) else None


def _report(checker: Checker, node: Context, outcome: Outcome, default: Type) -> Type:
    if outcome.error:
        checker.report(outcome.error, node, codes.SHAPE)
        return default
    for code, message in outcome.warnings.items():
        checker.report(message, node, codes.WARNINGS.get(code, codes.SHAPE))
    if outcome.spelled:
        mark_spelled(checker, node)
    result = outcome.type or default
    if checker.is_enabled(codes.DYN):
        _report_dyn(checker, node, outcome.operands, result)
    return kept_apart(checker, node, result)


def _report_dyn(checker: Checker, node: Context, operands: list[Spec], result: Type) -> None:
    """Checking stops where Dyn is first made, and where it is trusted to fit another operand."""
    if any(isinstance(spec, Pattern) for spec in operands):
        return
    dynamic = [spec for spec in operands if any(map(dims.is_dynamic, spec.dims))]
    if dynamic and sum(bool(spec.dims) for spec in operands) > 1:
        shape = show_shape(dynamic[0].dims)
        checker.report(f"only run time checks the operand of shape {shape}", node, codes.DYN)
    elif not dynamic:
        report_new_dyn(checker, node, result)


def report_new_dyn(checker: Checker, node: Context, result: Type) -> None:
    for tensor in filter(None, map(as_tensor, parts(result))):
        if any(map(dims.is_dynamic, shape := dims.dims_of(tensor))):
            message = f"the result has the shape {show_shape(shape)}; realize would name its dims"
            checker.report(message, node, codes.DYN)
