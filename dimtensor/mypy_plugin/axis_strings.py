"""Reads jaxtyping's `Float[Tensor, "batch seq d"]`, which is `Annotated` to a type checker."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mypy.nodes import (
    IndexExpr,
    NameExpr,
    RefExpr,
    Statement,
    StrExpr,
    TupleExpr,
    TypeAlias,
)
from mypy.plugin import AnalyzeTypeContext
from mypy.semanal_shared import has_placeholder
from mypy.types import (
    CallableType,
    ProperType,
    Type,
    UnboundType,
    UnionType,
    UnpackType,
    flatten_nested_unions,
    get_proper_types,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.axis_names import names_in, without_names
from dimtensor.mypy_plugin.dimtypes import axis_name, axis_type
from dimtensor.mypy_plugin.internals import Analyzer, expressions_in
from dimtensor.mypy_plugin.shaped import canonical, parts
from dimtensor.shapes.axis_strings import Axis
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

_KINDS: dict[re.Pattern[str], Kind | None] = {
    re.compile(r"Bool"): Kind.BOOL,
    re.compile(r"Integer|U?Int\d*"): Kind.INT,
    re.compile(r"Inexact|B?Float\w*|Complex\d*"): Kind.ANY,
    re.compile(r"Shaped|Num|Real"): None,  # these may well be ints
}


Spelled = tuple[Kind | None, list[str]]
"""The kind and the axes that an annotation spells."""


def _spelled(name: str, text: object) -> Spelled | None:
    kinds = [kind for form, kind in _KINDS.items() if form.fullmatch(name.rpartition(".")[2])]
    return (kinds[0], text.split()) if kinds and isinstance(text, str) else None


def _in_annotation(annotation: UnboundType) -> Spelled | None:
    if len(annotation.args) != 2:
        return None
    arg = annotation.args[1]
    text = getattr(arg, "original_str_expr", None) or getattr(arg, "literal_value", None)
    return _spelled(annotation.name, text)


def _in_expressions(analyzer: Analyzer, array: UnboundType) -> Iterator[Spelled]:
    """The strings around an array type in an alias, where mypy drops them unread."""
    statement = analyzer.statement
    if statement is None or not analyzer.defining_alias:
        return
    for expr in reversed(dict.fromkeys(expressions_in(statement))):  # the innermost first
        match expr:
            case IndexExpr(
                base=RefExpr() as base, index=TupleExpr(items=[first, StrExpr() as text])
            ):
                places = [(e.line, e.column) for e in expressions_in(first)]
                spelled = _spelled(getattr(base, "name", ""), text.value)
                if spelled and (array.line, array.column) in places:
                    yield spelled


def annotated(ctx: AnalyzeTypeContext, usual: Type) -> Type:
    """The type of an `Annotated[...]` that mypy reads as `usual`."""
    spelled = _in_annotation(ctx.type)
    return _with_axes(Analyzer(ctx), usual, spelled) if spelled else usual


def array(ctx: AnalyzeTypeContext, usual: Type) -> Type:
    """The type of a tensor class, or of an alias that `may_take_axes`."""
    analyzer = Analyzer(ctx)
    alias = analyzer.lookup(ctx.type.name)
    if isinstance(alias, TypeAlias) and not alias.alias_tvars and not ctx.type.args:
        # mypy may have taken it for another name of the class, and left out its target's dims.
        target = dims.as_tensor(alias.target)
        usual = (
            canonical(target) if target and not dims.is_any_shape(dims.dims_of(target)) else usual
        )
    if isinstance(alias, TypeAlias) and not has_placeholder(usual):
        names = names_in(alias.target)
        usual = without_names(usual, names - _bound_names(analyzer, names))
    for spelled in () if ctx.type.args else _in_expressions(analyzer, ctx.type):
        usual = _with_axes(analyzer, usual, spelled)
    return usual


def may_take_axes(alias: TypeAlias) -> bool:
    """Whether an alias is of a tensor, or has a jaxtyping name in it."""
    target = alias.target
    is_tensor = isinstance(target, ProperType) and dims.is_a(target, dims.TENSOR)
    # Another alias inside it may not be complete yet, and `array` has expanded any with a name.
    return is_tensor or any(map(axis_name, parts(target, in_aliases=False)))


def _with_axes(analyzer: Analyzer, typ: Type, spelled: Spelled) -> Type:
    options = get_proper_types(flatten_nested_unions([typ]))
    if not any(dims.is_a(option, dims.TENSOR) for option in options):
        return typ
    kind, words = spelled
    written = {name for word in words for name in re.findall(r"\w+", word)}
    bound = _bound_names(analyzer, written | {f"*{name}" for name in written})
    shape = [_axis(word, bound) for word in words]

    def extended(option: ProperType) -> Type:
        if not dims.is_a(option, dims.TENSOR):
            return option
        # In `Float[Image, "batch"]`, the axes go before those that `Image` has.
        inner, own = dims.dims_of(option), dims.kind_of(option)
        keeps_kind = kind in (None, Kind.ANY) and own in (Kind.INT, Kind.BOOL)
        whole = shape if dims.is_any_shape(inner) else [*shape, *inner]
        tensor = dims.tensor_type(whole, own if keeps_kind else kind)
        if not whole and analyzer.is_whole_alias:  # mypy would fill in the missing arguments
            return tensor.copy_modified(args=[UnpackType(dims.tuple_type([]))])
        return tensor

    return UnionType.make_union(list(map(extended, options)))


def _bound_names(analyzer: Analyzer, written: set[str]) -> set[str]:
    """The names that a parameter binds. Any other may be any size, so nothing is known of it."""
    if analyzer.defining_alias and analyzer.in_module_scope:
        # It is decided wherever the alias is used, if it can be written out there.
        return set() if _is_recursive(analyzer.statement) else written
    names: set[str] = set()
    for function in analyzer.functions:
        declared = function.unanalyzed_type or function.type
        for typ in declared.arg_types if isinstance(declared, CallableType) else ():
            names.update(_names_written_in(analyzer, typ))
    return names


def _is_recursive(definition: Statement | None) -> bool:
    """Whether an alias has its own name in it, which is then written more than once."""
    expressions = dict.fromkeys(expressions_in(definition)) if definition else {}
    names = [e.name for e in expressions if isinstance(e, NameExpr)]
    quoted = [e.value for e in expressions if isinstance(e, StrExpr)]
    own = getattr(definition, "lvalues", None) or [getattr(definition, "name", None)]
    return re.findall(r"\w+", " ".join(names + quoted)).count(getattr(own[0], "name", "")) > 1


def _names_written_in(analyzer: Analyzer, typ: Type) -> Iterator[str]:
    if isinstance(typ, UnboundType):
        if spelled := _in_annotation(typ):
            yield from (word.rpartition("=")[2] for word in spelled[1])
        elif isinstance(alias := analyzer.lookup(typ.name), TypeAlias) and may_take_axes(alias):
            yield from names_in(alias.target)
    if isinstance(typ, UnboundType | UnionType):
        for inner in typ.args if isinstance(typ, UnboundType) else typ.items:
            yield from _names_written_in(analyzer, inner)


def _axis(word: str, bound: set[str]) -> Extent | Run:
    axis = Axis(word)
    if not axis.variadic:
        return UNKNOWN if axis.stretches else axis.extent(lambda name: _named(name, bound))
    name = f"*{axis.text}"
    if axis.anonymous or axis.stretches or name not in bound:
        return Run()
    return dims.read_dims([dims.any_number_of(axis_type(name))])[0]


def _named(name: str, bound: set[str]) -> Extent:
    return dims.read_dim(axis_type(name)) if name in bound else UNKNOWN
