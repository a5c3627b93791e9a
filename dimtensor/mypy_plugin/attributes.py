"""The types of attributes: a tensor's shape and properties, and the fields of other objects."""

from __future__ import annotations

from mypy.nodes import MemberExpr, Var
from mypy.plugin import AttributeContext
from mypy.types import CallableType, Instance, ProperType, TupleType, Type

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin import sizes
from dimtensor.mypy_plugin.axis_names import names_in, without_names
from dimtensor.mypy_plugin.branches import widened
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.op_calls import read_property, whole_operand
from dimtensor.mypy_plugin.shaped import (
    dim_variables,
    is_shaped,
    normalize,
    parts,
    rewrite,
    with_dyn_for,
)
from dimtensor.mypy_plugin.syntax import spans
from dimtensor.shapes.unknown import UNKNOWN


def of_tensor(name: str, checker: Checker, ctx: AttributeContext) -> Type:
    if name not in ("shape", "dims", "size"):
        return read_property(name, checker, ctx)
    node = ctx.context
    owner = whole_operand(checker, ctx.type, [node.expr] if isinstance(node, MemberExpr) else [])
    tensor = dims.as_tensor(widened(checker.type_of(owner))[-1])
    if tensor is None:
        return ctx.default_attr_type
    shape = dims.dims_of(tensor)
    if name == "size":
        return sizes.element_count(shape)
    return sizes.shape_type(checker, shape, node, ctx.default_attr_type, named=name == "dims")


def of_object(name: str, checker: Checker, ctx: AttributeContext, usual: Type) -> Type:
    """A field of an op's result has the type of its item; any other is put in normal form."""
    if isinstance(ctx.type, TupleType) and is_shaped(usual):
        info = ctx.type.partial_fallback.type
        fields = info.metadata.get("namedtuple", {}).get("fields", [])
        if name in fields and len(fields) == len(ctx.type.items):
            return normalize(ctx.type.items[fields.index(name)])
    typ = normalize(_without_local_dims(name, checker, ctx, usual))
    return rewrite(typ, _without_negative_dims) if is_shaped(typ) else typ


def _without_negative_dims(typ: ProperType) -> Type | None:
    """`self.steps = arange(1, n)` has `N - 1` items, but not in a layer whose N is 0."""
    if not dims.is_plain_tensor(typ):
        return None
    shape = dims.dims_of(typ)
    negative = [isinstance(dim, int) and dim < 0 for dim in shape]
    if not any(negative):
        return typ
    kept = [UNKNOWN if lost else dim for dim, lost in zip(shape, negative, strict=True)]
    return typ.copy_modified(args=dims.write_dims(kept))


def _without_local_dims(name: str, checker: Checker, ctx: AttributeContext, usual: Type) -> Type:
    """`self.w = w` keeps dims of the method's own, which mean nothing outside it. Those are Dyn."""
    symbol = ctx.type.type.get(name) if isinstance(ctx.type, Instance) else None
    variable = symbol.node if symbol else None
    if not isinstance(variable, Var) or variable.type is None or not is_shaped(variable.type):
        return usual
    function = checker.function
    if function and function.info is variable.info and spans(function, variable.line):
        return usual
    inside = list(parts(variable.type))
    generic = {v.id for part in inside if isinstance(part, CallableType) for v in part.variables}
    local = {i for i in dim_variables([variable.type]) - generic if i.raw_id < 0}
    names = names_in(variable.type)
    return with_dyn_for(without_names(usual, names), local)
