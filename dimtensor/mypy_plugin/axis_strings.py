"""Reads jaxtyping's `Float[Tensor, "batch seq d"]`, which is `Annotated` to a type checker."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mypy.plugin import AnalyzeTypeContext
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    ProperType,
    Type,
    TypeOfAny,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnboundType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.dimtypes import axis_name, axis_type
from dimtensor.mypy_plugin.internals import Analyzer, instance
from dimtensor.mypy_plugin.shaped import parts, rewrite
from dimtensor.shapes.axis_strings import Axis
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

_KINDS = {
    re.compile(r"Bool"): Kind.BOOL,
    re.compile(r"Integer|U?Int\d*"): Kind.INT,
    re.compile(r"Shaped|Num|Real|Inexact|B?Float\w*|Complex\d*"): Kind.ANY,
}


def _axes(annotation: UnboundType) -> tuple[Kind, list[str]] | None:
    """The kind and the axes that an annotation spells, if it is one of jaxtyping's."""
    name = annotation.name.rpartition(".")[2]
    kind = next((kind for pattern, kind in _KINDS.items() if pattern.fullmatch(name)), None)
    if kind is None or len(annotation.args) != 2:
        return None
    text = annotation.args[1]
    spelled = getattr(text, "original_str_expr", None) or getattr(text, "literal_value", None)
    return (kind, spelled.split()) if isinstance(spelled, str) else None


def annotated(ctx: AnalyzeTypeContext, usual: Type) -> Type:
    """The type of an `Annotated[...]` that mypy reads as `usual`."""
    tensor, spelled = get_proper_type(usual), _axes(ctx.type)
    if spelled is None or not dims.is_a(tensor, dims.TENSOR):
        return usual
    analyzer = Analyzer(ctx)
    # A name that no parameter binds may be any size, so nothing is known of it.
    bound = None if analyzer.defining_alias and not analyzer.functions else _bound_names(analyzer)
    kind = dims.kind_of(tensor) if spelled[0] is Kind.ANY else spelled[0]
    return dims.tensor_type([_axis(axis, bound) for axis in spelled[1]], kind)


def _bound_names(analyzer: Analyzer) -> set[str]:
    names: set[str] = set()
    for function in analyzer.functions:
        declared = function.unanalyzed_type or function.type
        for typ in declared.arg_types if isinstance(declared, CallableType) else ():
            names.update(axis.rpartition("=")[2] for axis in _axes_in(typ))
    return names


def _axes_in(typ: Type) -> Iterator[str]:
    if isinstance(typ, UnboundType) and (spelled := _axes(typ)):
        yield from spelled[1]
    elif isinstance(typ, UnboundType | UnionType):
        for inner in typ.args if isinstance(typ, UnboundType) else typ.items:
            yield from _axes_in(inner)


def _axis(word: str, bound: set[str] | None) -> Extent | Run:
    axis = Axis(word)
    if not axis.variadic:
        return UNKNOWN if axis.stretches else axis.extent(lambda name: _named(name, bound))
    name = f"*{axis.text}"
    if axis.anonymous or axis.stretches or (bound is not None and name not in bound):
        return Run()
    return dims.read_dims([dims.any_number_of(axis_type(name))])[0]


def _named(name: str, bound: set[str] | None) -> Extent:
    return dims.read_dim(axis_type(name)) if bound is None or name in bound else UNKNOWN


def names_in(typ: Type) -> set[str]:
    return {name for part in parts(typ) if (name := axis_name(part))}


def generalize(signature: CallableType, receiver: Type | None = None) -> CallableType:
    """A signature with a type variable for each name, as each call binds the names anew.

    Names in the receiver's own type are the caller's, and stay.
    """
    names = sorted(names_in(signature) - (names_in(receiver) if receiver else set()))
    if not names:
        return signature
    variables = {name: _variable(name, i + 1) for i, name in enumerate(names)}

    def replace(part: ProperType) -> Type | None:
        if not isinstance(part, UnpackType):
            return variables.get(axis_name(part) or "")
        packed = get_proper_type(part.type)
        name = axis_name(get_proper_type(packed.args[0])) if isinstance(packed, Instance) else None
        return UnpackType(variables[name]) if name and name in variables else None

    general = get_proper_type(rewrite(signature, replace))
    assert isinstance(general, CallableType)
    return general.copy_modified(variables=[*signature.variables, *variables.values()])


def _variable(name: str, number: int) -> TypeVarLikeType:
    identity = TypeVarId(-number, namespace="jaxtyping")
    anything, no_default = instance("builtins.object"), AnyType(TypeOfAny.from_omitted_generics)
    if not name.startswith("*"):
        return TypeVarType(name, name, identity, [], anything, no_default)
    fallback = instance("builtins.tuple", [anything])
    return TypeVarTupleType(name[1:], name[1:], identity, fallback, fallback, no_default)
