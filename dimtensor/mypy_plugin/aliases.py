"""Reads `Size[...]`, `Mul[...]` and their kin into types that keep their arguments."""

from __future__ import annotations

from collections.abc import Iterator

from mypy.nodes import (
    AssignmentStmt,
    CallExpr,
    Expression,
    FuncItem,
    MemberExpr,
    NameExpr,
    TupleExpr,
    TypeInfo,
    Var,
    get_member_expr_fullname,
)
from mypy.plugin import AnalyzeTypeContext
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    PlaceholderType,
    ProperType,
    Type,
    TypeVarType,
    UnboundType,
    UnionType,
    get_proper_type,
)

from dimtensor.dims import ShapeError
from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.internals import Analyzer, instance, lookup, with_note
from dimtensor.mypy_plugin.shaped import parts
from dimtensor.mypy_plugin.syntax import fold
from dimtensor.shapes.unknown import UNKNOWN, Extent

DEFAULT = "<default>"
"""The note on a parameter's `Size` that holds its default, which mypy's cache would lose."""


def classes_are_ready() -> bool:
    """Whether the stub has been analysed. It is so for all code but dimtensor's own."""
    names = (dims.SIZE, dims.AXIS, dims.GRADUAL_TENSOR, *dims.ARITHMETIC)
    return all(isinstance(lookup(name), TypeInfo) for name in names)


def any_tensor(ctx: AnalyzeTypeContext) -> Type:
    """`AnyTensor`, the declared result of an op, where no rule refines it."""
    if not classes_are_ready():
        return Analyzer(ctx).postpone(dims.GRADUAL_TENSOR) or dims.dyn()
    return dims.any_tensor()


def dim_alias(name: str, ctx: AnalyzeTypeContext) -> Type:
    """`Size[D]`, or arithmetic such as `Mul[A, B]`."""
    analyzer, fullname = Analyzer(ctx), f"{dims.STUB}.{name}"
    count = 1 if fullname == dims.SIZE else 2
    args = [analyzer.analyze(arg) for arg in ctx.type.args] or [dims.dyn()] * count
    if len(args) != count:
        problem = f"{name} takes {'one dim' if count == 1 else 'two dims'}, not {len(args)}"
        ctx.api.fail(problem, ctx.context, code=codes.SHAPE)
        args = [dims.dyn()] * count
    inner = [part for arg in args for part in parts(arg)]
    if not classes_are_ready() or any(isinstance(part, PlaceholderType) for part in inner):
        return analyzer.postpone(fullname) or dims.dyn()
    written = instance(fullname, args)
    if fullname == dims.SIZE:
        default = _default(analyzer, ctx.type)
        return (
            written if default is UNKNOWN else with_note(written, DEFAULT, dims.write_dim(default))
        )
    if not all(isinstance(part, AnyType | Instance | LiteralType | TypeVarType) for part in inner):
        return written  # as in the bases of a class, whose type variables are bound later
    try:
        return dims.write_dim(dims.evaluate_dim(written))
    except ShapeError as error:
        ctx.api.fail(f"{name}: {error}", ctx.context, code=codes.SHAPE)
        return dims.dyn()


def _default(analyzer: Analyzer, annotation: UnboundType) -> Extent:
    """The default of the parameter or the field that `annotation` belongs to."""

    def final_value(expr: Expression) -> Extent:
        name = expr.name if isinstance(expr, NameExpr) else None
        name = get_member_expr_fullname(expr) if isinstance(expr, MemberExpr) else name
        node = analyzer.lookup(name) if name else None
        value = node.final_value if isinstance(node, Var) else None
        return value if type(value) is int else UNKNOWN

    for declared, default in _declarations(analyzer):
        for part, value in _pairs(get_proper_type(declared), default):
            if part is annotation:
                return fold(value, final_value)
    return UNKNOWN


def _declarations(analyzer: Analyzer) -> Iterator[tuple[Type, Expression]]:
    statement = analyzer.statement
    if isinstance(statement, FuncItem) and isinstance(statement.type, CallableType):
        for declared, argument in zip(statement.type.arg_types, statement.arguments, strict=False):
            if argument.initializer is not None:
                yield declared, argument.initializer
    elif isinstance(statement, AssignmentStmt) and statement.type and not analyzer.functions:
        value = statement.rvalue
        if isinstance(value, CallExpr) and "default" in value.arg_names:  # field(default=1)
            value = value.args[value.arg_names.index("default")]
        yield statement.type, value


def _pairs(declared: ProperType, value: Expression) -> Iterator[tuple[Type, Expression]]:
    """Each part of an annotation, with the part of the default that it may describe."""
    yield declared, value
    if isinstance(declared, UnionType):
        for item in declared.items:
            yield from _pairs(get_proper_type(item), value)
    elif isinstance(declared, UnboundType):
        if isinstance(value, TupleExpr) and len(value.items) == len(declared.args):
            yield from zip(declared.args, value.items, strict=True)
        elif declared.name.endswith(("Optional", "Union")):
            yield from _pairs(UnionType(declared.args), value)
