"""Follows the ints that are dims: `x.shape`, `len(x)`, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Sequence

from mypy.nodes import (
    ARG_STAR,
    AssignmentStmt,
    CallExpr,
    Context,
    Expression,
    ListExpr,
    NameExpr,
    OperatorAssignmentStmt,
    OpExpr,
    RefExpr,
    SliceExpr,
    StarExpr,
    TupleExpr,
    Var,
)
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import is_int, members, widened
from dimtensor.mypy_plugin.dimtypes import SHAPE, SIZE, Dims, is_a, size_type
from dimtensor.mypy_plugin.internals import Checker, expressions_in, instance
from dimtensor.mypy_plugin.shaped import erase_dims, parts
from dimtensor.mypy_plugin.syntax import calculate, fold, statements
from dimtensor.shapes.rules.basics import product, unmerged
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

_FLOAT_FUNCTIONS = ("numpy.sqrt", "numpy.log", "numpy.exp")
_READERS = ("builtins.len", "builtins.tuple", "builtins.print", "math.prod")


def int_value(checker: Checker, expr: Expression) -> Extent:
    """The dim that an int expression is, with constants folded."""

    def leaf(name: Expression) -> Extent:
        node = name.node if isinstance(name, RefExpr) else None
        value = node.final_value if isinstance(node, Var) else None
        value = value if type(value) is int else type_value(checker.type_of(name))
        return value if isinstance(value, int) else UNKNOWN  # `arithmetic` has done the rest

    typed = type_value(checker.type_of(expr))
    return fold(expr, leaf) if typed is UNKNOWN else typed


def type_value(typ: Type) -> Extent:
    """The dim that a value of this type is, if it is an int."""
    only, *others = widened(typ)
    if others or not is_int(only) or isinstance(only, TypeVarType):
        return UNKNOWN
    return dims.read_dim(only)


def _is_size(typ: Type) -> bool:
    return any(is_a(part, dims.DIM) for part in parts(typ))


def arithmetic(checker: Checker, ctx: MethodContext) -> Type:
    """An operator on ints, of which at least one is a size."""
    node, default = ctx.context, get_proper_type(ctx.default_return_type)
    operands = [ctx.type, *(typ for types in ctx.arg_types for typ in types)]
    if not any(map(_is_size, operands)) or not is_a(default, "builtins.int"):
        return default
    if isinstance(node, OpExpr):
        left, right = node.left, node.right
    elif isinstance(node, OperatorAssignmentStmt):
        left, right = node.lvalue, node.rvalue
    else:
        return default
    result = size_type(calculate(node.op, int_value(checker, left), int_value(checker, right)))
    checker.recent_types.append(result)  # that of `n += 1` is no expression's
    return result


def power(checker: Checker, ctx: MethodContext) -> Type:
    """`d ** -0.5` is `Any` to mypy, and so would be each tensor that it scales."""
    node, default = ctx.context, get_proper_type(ctx.default_return_type)
    if isinstance(node, OpExpr) and isinstance(default, AnyType) and checker.imports_dimtensor:
        base, exponent = checker.type_of(node.left), checker.type_of(node.right)
        if is_a(exponent, "builtins.float") and (is_int(base) or is_a(base, "builtins.float")):
            return instance("builtins.float")
    return arithmetic(checker, ctx)


def scalar_function(checker: Checker, ctx: MethodContext) -> Type:
    """Likewise `np.sqrt(d)`."""
    callee = ctx.context.callee if isinstance(ctx.context, CallExpr) else None
    given = [get_proper_type(typ) for types in ctx.arg_types for typ in types]
    named = isinstance(callee, RefExpr) and callee.fullname in _FLOAT_FUNCTIONS
    scalar = len(given) == 1 and (is_int(given[0]) or is_a(given[0], "builtins.float"))
    if named and scalar and checker.imports_dimtensor:
        return instance("numpy.float64")
    return ctx.default_return_type


def negative(checker: Checker, ctx: MethodContext) -> Type:
    operand = getattr(ctx.context, "expr", None)
    if operand is None or not _is_size(ctx.type):
        return ctx.default_return_type
    return size_type(-int_value(checker, operand))


def length(checker: Checker, ctx: FunctionContext) -> Type:
    """`len(x)`."""
    only, *others = widened(ctx.arg_types[0][0]) if ctx.arg_types[0] else [None]
    tensor = None if others else dims.as_tensor(only)
    first = dims.dims_of(tensor)[:1] if tensor else []
    if not first or isinstance(first[0], Run):
        return ctx.default_return_type
    return size_type(unmerged(first[0]))


def element_count(shape: Dims) -> Type:
    """`x.size`."""
    fixed = [dim for dim in shape if not isinstance(dim, Run)]
    return size_type(product(fixed) if len(fixed) == len(shape) else UNKNOWN)


def prod(checker: Checker, ctx: FunctionContext) -> Type:
    """`math.prod(x.shape[1:])`."""
    given = [expr for exprs in ctx.args for expr in exprs]
    if len(given) != 1 or not _is_size(ctx.arg_types[0][0]):
        return ctx.default_return_type
    shape = sizes_in(checker, given[0])
    return size_type(UNKNOWN) if shape is None else element_count(shape)


def list_of_sizes(checker: Checker, ctx: FunctionContext) -> Type:
    """`list(x.shape)` is there to be changed, so its items are plain ints."""
    default = get_proper_type(ctx.default_return_type)
    return instance("builtins.list", [size_type(UNKNOWN)]) if _holds_sizes(default) else default


def container_method(signature: CallableType, receiver: ProperType | None) -> CallableType:
    """So are those of `[len(x)]` or a dict, for which mypy offers no hook but at the methods."""
    erased = get_proper_type(erase_dims(signature)) if _holds_sizes(receiver) else signature
    return erased if isinstance(erased, CallableType) else signature


def _holds_sizes(typ: ProperType | None) -> bool:
    items = members(typ.args[-1]) if isinstance(typ, Instance) and typ.args else []
    return any(is_a(item, SIZE) for item in items) and all(map(is_int, items))


def shape_type(checker: Checker, shape: Dims, node: Context, default: Type, named: bool) -> Type:
    """`x.shape`, or if `named` `x.dims`, whose Dyn items are still `Dim`s."""
    if dims.is_any_shape(shape):
        return default
    targets = _unpacked_into(checker, node)
    stars = [i for i, target in enumerate(targets) if isinstance(target, StarExpr)]
    if stars and len(shape) >= len(targets) - 1:
        start, stop = stars[0], len(shape) - (len(targets) - 1 - stars[0])
        ends = [*shape[:start], *shape[stop:]]
        if not any(isinstance(dim, Run) for dim in ends):
            _remember(checker, targets[start], shape[start:stop])
            items = [_item(dim, named) for dim in ends]
            items.insert(start, dims.any_number_of(_item(UNKNOWN, named)))
            return dims.tuple_type(items)
    return _sizes_type(shape, named)


def _item(dim: Extent | Run, named: bool) -> Type:
    dim = UNKNOWN if isinstance(dim, Run) else unmerged(dim)
    return instance(SIZE, [dims.write_dim(dim)]) if named else size_type(dim)


def _sizes_type(shape: Dims, named: bool) -> Type:
    if any(isinstance(dim, Run) for dim in shape):
        return instance(SHAPE, dims.write_dims(shape))
    return dims.tuple_type(_item(dim, named) for dim in shape)


def _unpacked_into(checker: Checker, node: Context) -> Sequence[Expression]:
    """The targets of `a, *b = node`."""
    for statement in statements(checker.body, node.line):
        if isinstance(statement, AssignmentStmt) and statement.rvalue is node:
            target = statement.lvalues[0]
            return target.items if isinstance(target, TupleExpr | ListExpr) else ()
    return ()


def _remember(checker: Checker, star: Expression, shape: Dims) -> None:
    """The type of the list `*batch` cannot hold dims. They are kept here, if it is only read."""
    name = star.expr if isinstance(star, StarExpr) else None
    if not isinstance(name, NameExpr) or name.node is None or checker.function is None:
        return
    expressions = expressions_in(checker.function)
    reads = {name, *(operand for expr in expressions for operand in _only_read_by(expr))}
    stored = {
        target.expr
        for statement in statements(checker.body)
        for lvalue in getattr(statement, "lvalues", None) or [getattr(statement, "index", None)]
        for target in getattr(lvalue, "items", ())
        if isinstance(target, StarExpr)
    }
    uses = [e for e in expressions if isinstance(e, NameExpr) and e.node is name.node]
    if all(use is name or (use in reads and use not in stored) for use in uses):
        checker.memory[name.node] = shape


def _only_read_by(expr: Expression) -> Sequence[Expression]:
    if isinstance(expr, StarExpr):
        return [expr.expr]
    if isinstance(expr, OpExpr):
        return [expr.left, expr.right]
    if isinstance(expr, CallExpr):
        callee = expr.callee.fullname if isinstance(expr.callee, RefExpr) else ""
        reader = callee in _READERS or callee.startswith("dimtensor.")
        pairs = zip(expr.args, expr.arg_kinds, strict=True)
        return [arg for arg, kind in pairs if reader or kind is ARG_STAR]
    return ()


def sizes_in(checker: Checker, expr: Expression) -> Dims | None:
    """The dims that a sequence of ints holds, if more is known of it than that."""
    if isinstance(expr, NameExpr) and expr.node in checker.memory:
        return list(checker.memory[expr.node])
    typ = checker.type_of(expr)
    if is_a(typ, SHAPE):
        return dims.read_dims(typ.args)
    if isinstance(typ, TupleType):
        return [Run() if isinstance(t, UnpackType) else type_value(t) for t in typ.items]
    return None


def shape_item(checker: Checker, ctx: MethodContext) -> Type:
    """`x.shape[i]` and `x.shape[i:j]` where the rank is not fixed."""
    index = ctx.args[0][0]
    if not is_a(ctx.type, SHAPE):
        return ctx.default_return_type
    shape = dims.read_dims(ctx.type.args)
    run = next((i for i, dim in enumerate(shape) if isinstance(dim, Run)), len(shape))

    def position(bound: Expression | None, otherwise: int, slack: int) -> int | None:
        value = otherwise if bound is None else int_value(checker, bound)
        if bound is None or not isinstance(value, int):
            return otherwise if bound is None else None
        if value >= 0:
            return value if value < run + slack else None
        return len(shape) + value if len(shape) + value > run else None

    if not isinstance(index, SliceExpr):
        at = position(index, 0, 0)
        return ctx.default_return_type if at is None else _item(shape[at], True)
    start, stop = position(index.begin_index, 0, 1), position(index.end_index, len(shape), 1)
    if start is None or stop is None or index.stride is not None or start > run >= stop:
        return ctx.default_return_type
    return _sizes_type(shape[start:stop], True)
