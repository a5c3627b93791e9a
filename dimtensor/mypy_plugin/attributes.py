"""The types of attributes: a tensor's shape and properties, and the fields of other objects."""

from __future__ import annotations

from mypy.nodes import MemberExpr
from mypy.plugin import AttributeContext
from mypy.types import TupleType, Type

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin import sizes
from dimtensor.mypy_plugin.branches import widened
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.op_calls import read_property, whole_operand
from dimtensor.mypy_plugin.shaped import is_shaped, normalize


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


def of_object(name: str, ctx: AttributeContext, usual: Type) -> Type:
    """A field of an op's result has the type of its item; any other is put in normal form."""
    if isinstance(ctx.type, TupleType) and is_shaped(usual):
        info = ctx.type.partial_fallback.type
        fields = info.metadata.get("namedtuple", {}).get("fields", [])
        if name in fields and len(fields) == len(ctx.type.items):
            return normalize(ctx.type.items[fields.index(name)])
    return normalize(usual)
