"""Turns the result of a rule into a type."""

from __future__ import annotations

from typing import Any

from mypy.types import (
    AnyType,
    Instance,
    ProperType,
    TupleType,
    Type,
    get_proper_type,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.branches import common_tensor, members
from dimtensor.mypy_plugin.dimtypes import as_tensor, is_a
from dimtensor.mypy_plugin.internals import instance
from dimtensor.shapes.spec import Kind, Run, Spec


def result_type(result: Any, declared: ProperType) -> Type | None:
    if isinstance(result, Spec):
        # An option such as svd's compute_uv may leave one of the tensors that are declared.
        if not any(as_tensor(t) or isinstance(t, AnyType | TupleType) for t in members(declared)):
            return None
        promised = as_tensor(declared)
        kind = dims.kind_of(promised) if promised else None
        known = kind in (Kind.INT, Kind.BOOL)
        return dims.tensor_type(result.dims, kind if known else result.kind)
    if not isinstance(result, tuple):
        return None
    if isinstance(declared, TupleType) and len(declared.items) == len(result):
        pairs = zip(result, map(get_proper_type, declared.items), strict=True)
        return _with_items(declared, [result_type(r, d) or d for r, d in pairs])
    sequences = [m for m in members(declared) if is_a(m, "typing.Sequence") and m.args]
    item = get_proper_type(sequences[0].args[0]) if sequences else None
    item = item or dims.any_tensor()
    items = [result_type(r.item if isinstance(r, Run) else r, item) or item for r in result]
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


def common_result(types: list[Type | None]) -> Type | None:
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
    columns = [common_result(list(column)) or dims.dyn() for column in zip(*inner, strict=True)]
    if isinstance(first, TupleType):
        return _with_items(first, columns)
    return first.copy_modified(args=columns) if isinstance(first, Instance) else None
