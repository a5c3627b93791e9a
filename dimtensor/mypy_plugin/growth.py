"""Attributes that another method grows, as `self.keys = concat([self.keys, k])` does.

That method may be checked after the code that reads the attribute. So the axis is made Dyn where
the attribute is first assigned, from the syntax alone. Each assignment is still checked.
"""

from __future__ import annotations

from collections.abc import Iterator

from mypy.nodes import (
    AssignmentStmt,
    CallExpr,
    Expression,
    FuncDef,
    ListExpr,
    MemberExpr,
    NameExpr,
    RefExpr,
    TupleExpr,
)
from mypy.types import Instance, get_proper_type

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.internals import Checker, expressions_in
from dimtensor.mypy_plugin.syntax import fold, statements
from dimtensor.mypy_plugin.variables import own_variable, targets_of
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

_TAKE_AN_AXIS = ("concat", "concatenate")
_JOINING = (*_TAKE_AN_AXIS, "append", "column_stack", "dstack", "hstack", "insert", "pad", "vstack")


def allow_growth(checker: Checker, target: MemberExpr) -> None:
    """Make Dyn the axes along which the class's other methods grow an unannotated attribute."""
    variable, holder = own_variable(checker, target), checker.active_class
    tensor = get_proper_type(variable.type) if variable else None
    if not variable or not holder or tensor is None or not dims.is_plain_tensor(tensor):
        return
    methods = [s for s in statements(holder.defn.defs.body) if isinstance(s, FuncDef)]
    axes = {axis for m in methods if m is not checker.function for axis in _axes(m, target.name)}
    if axes:
        variable.type = tensor.copy_modified(args=dims.write_dims(_loosened(tensor, axes)))
        checker.narrow(target, variable.type)


def _loosened(tensor: Instance, axes: set[Extent]) -> dims.Dims:
    shape = dims.dims_of(tensor)
    if any(isinstance(dim, Run) for dim in shape):
        return [Run()]
    return [UNKNOWN if axes & {UNKNOWN, i, i - len(shape)} else dim for i, dim in enumerate(shape)]


def _axes(method: FuncDef, name: str) -> Iterator[Extent]:
    """The axis of each call that joins an attribute with more, in a method that assigns to it."""
    assignments = [s for s in statements(method.body.body) if isinstance(s, AssignmentStmt)]
    if not any(_is_attribute(target, name) for s in assignments for target in targets_of(s)):
        return
    for call in (expr for s in assignments for expr in expressions_in(s.rvalue)):
        if not isinstance(call, CallExpr) or not call.args:
            continue
        callee, first = call.callee, call.args[0]
        function = callee.fullname.rpartition(".")[2] if isinstance(callee, RefExpr) else ""
        operands = first.items if isinstance(first, ListExpr | TupleExpr) else [first]
        if function in _JOINING and any(_is_attribute(operand, name) for operand in operands):
            axis = fold(call.args[1], lambda _: UNKNOWN) if len(call.args) > 1 else 0
            yield axis if function in _TAKE_AN_AXIS else UNKNOWN


def _is_attribute(expr: Expression, name: str) -> bool:
    owner = expr.expr if isinstance(expr, MemberExpr) and expr.name == name else None
    return isinstance(owner, NameExpr) and bool(getattr(owner.node, "is_self", False))
