"""Finds and rewrites the parts of a type that are dims."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from mypy.nodes import Decorator, FuncBase, TypeInfo, Var
from mypy.types import (
    CallableType,
    Instance,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypedDictType,
    TypeTranslator,
    TypeType,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.dimtypes import SHAPE, SIZE, TENSOR, is_a, is_arithmetic
from dimtensor.mypy_plugin.internals import instance
from dimtensor.shapes.spec import Run

_dim_parameters: dict[TypeInfo, frozenset[TypeVarId]] = {}


def forget_classes() -> None:
    """Under the daemon a class may have been edited since it was last seen."""
    _dim_parameters.clear()


def parts(typ: Type, *, certain: bool = False, in_aliases: bool = True) -> Iterator[ProperType]:
    """A type and all types inside it; if `certain`, not those that are one option of a union."""
    pending = [typ]
    while pending:
        current = pending.pop()
        if isinstance(current, TypeAliasType) and not (
            in_aliases and current.alias and not current.is_recursive
        ):
            pending += current.args
            continue
        part = get_proper_type(current)
        yield part
        if isinstance(part, Instance):
            pending += part.args
        elif isinstance(part, TupleType):
            pending += [*part.items, *part.partial_fallback.args]
        elif isinstance(part, UnionType | Overloaded) and not certain:
            pending += part.items
        elif isinstance(part, CallableType):
            pending += [*part.arg_types, part.ret_type]
        elif isinstance(part, UnpackType):
            pending.append(part.type)
        elif isinstance(part, TypeType):
            pending.append(part.item)
        elif isinstance(part, TypedDictType):
            pending += part.items.values()


def member_types(info: TypeInfo, *, inferred: bool) -> Iterator[tuple[str, Type]]:
    """The types of a class's own attributes and methods, and if asked those that mypy inferred."""
    for name, symbol in sorted(info.names.items()):  # the order in which the cache has them
        node = symbol.node.func if isinstance(symbol.node, Decorator) else symbol.node
        wanted = isinstance(node, FuncBase) or (
            isinstance(node, Var) and (inferred or not node.is_inferred)
        )
        if wanted and isinstance(node, FuncBase | Var) and node.type is not None:
            yield name, node.type


def dim_parameters(info: TypeInfo) -> frozenset[TypeVarId]:
    """The type parameters of a class that are dims: those that it uses as dims."""
    if not info.type_vars:
        return frozenset()
    if (found := _dim_parameters.get(info)) is None:
        own = frozenset(variable.id for variable in info.defn.type_vars)
        if info.fullname in (TENSOR, SIZE, SHAPE) or info.fullname in dims.ARITHMETIC:
            found = own
        else:
            _dim_parameters[info] = frozenset()  # a class may mention itself
            members = [typ for _, typ in member_types(info, inferred=False)]
            found = own & dim_variables([*info.bases, *members])
        _dim_parameters[info] = found
    return found


def argument_groups(typ: Instance) -> list[tuple[bool, list[Type]]]:
    """For each type parameter of a class, whether it is a dim, and the arguments that it takes."""
    groups, rest = [], list(typ.args)
    variables, are_dims = typ.type.defn.type_vars, dim_parameters(typ.type)
    for variable in variables:
        count = len(typ.args) - len(variables) + 1 if isinstance(variable, TypeVarTupleType) else 1
        groups.append((variable.id in are_dims, rest[:count]))
        del rest[:count]
    return groups


def has_dims(typ: ProperType) -> bool:
    """Whether the type's own arguments are dims, as a tensor's or a generic layer's are."""
    if not isinstance(typ, Instance):
        return False
    return bool(dim_parameters(typ.type)) or typ.type.has_base(TENSOR)


def is_shaped(typ: Type) -> bool:
    """Whether there are dims anywhere in a type."""
    return any(map(has_dims, parts(typ)))


def dim_variables(types: Iterable[Type]) -> set[TypeVarId]:
    """The type variables that stand somewhere as a dim."""
    return {
        inner.id
        for typ in types
        for part in parts(typ)
        if isinstance(part, Instance) and dim_parameters(part.type)
        for is_dim, args in argument_groups(part)
        if is_dim
        for arg in args
        for inner in parts(arg)
        if isinstance(inner, TypeVarLikeType)
    }


class _Rewriter(TypeTranslator):
    def __init__(self, replace: Callable[[ProperType], Type | None]) -> None:
        super().__init__()
        self._replace = replace

    def visit_instance(self, t: Instance, /) -> Type:
        replaced = self._replace(t)
        return super().visit_instance(t) if replaced is None else replaced

    def visit_type_var(self, t: TypeVarType, /) -> Type:
        replaced = self._replace(t)
        return t if replaced is None else replaced

    def visit_unpack_type(self, t: UnpackType, /) -> Type:
        replaced = self._replace(t)
        return super().visit_unpack_type(t) if replaced is None else replaced

    def visit_type_alias_type(self, t: TypeAliasType, /) -> Type:
        if t.is_recursive:
            return t.copy_modified(args=[arg.accept(self) for arg in t.args])
        return get_proper_type(t).accept(self)


def rewrite(typ: Type, replace: Callable[[ProperType], Type | None]) -> Type:
    """`typ` with each part replaced for which `replace` has an answer."""
    return typ.accept(_Rewriter(replace))


def with_dyn_for(typ: Type, variables: set[TypeVarId]) -> Type:
    """`typ` with Dyn in place of some variables."""

    def replace(part: ProperType) -> Type | None:
        inner = get_proper_type(part.type) if isinstance(part, UnpackType) else part
        if not isinstance(inner, TypeVarLikeType) or inner.id not in variables:
            return None
        return dims.dyn() if inner is part else dims.any_number_of(dims.dyn())

    return rewrite(typ, replace) if variables else typ


def normalize(typ: Type) -> Type:
    """`typ` with its arithmetic in normal form, which mypy's substitutions do not keep."""
    if not any(map(is_arithmetic, parts(typ))):
        return typ
    return rewrite(typ, lambda t: dims.write_dim(dims.read_dim(t)) if is_arithmetic(t) else None)


def canonical(typ: Type) -> Type:
    """`normalize`, and in a tensor Dyn for what is no dim, as the `int` that joins two Consts."""

    def rewritten(part: ProperType) -> Type | None:
        if dims.is_plain_tensor(part):
            return part.copy_modified(args=dims.write_dims(dims.dims_of(part)))
        return None

    return rewrite(normalize(typ), rewritten)


def erase_dims(typ: Type, *, keep_kinds: bool = False) -> Type:
    """`typ` without its dims: what is left for mypy to check once the plugin has checked those."""

    def erase(part: ProperType) -> Type | None:
        if is_a(part, SIZE):
            return instance("builtins.int")
        if is_a(part, SHAPE):
            return instance("builtins.tuple", [instance("builtins.int")])
        if not isinstance(part, Instance) or not has_dims(part):
            return None
        if part.type.fullname in (dims.INT_TENSOR, dims.BOOL_TENSOR, dims.GRADUAL_TENSOR):
            return instance(part.type.fullname if keep_kinds else TENSOR, dims.write_dims([Run()]))
        args: list[Type] = []
        for variable, (is_dim, group) in zip(
            part.type.defn.type_vars, argument_groups(part), strict=True
        ):
            if not is_dim:
                args += [rewrite(arg, erase) for arg in group]
            elif isinstance(variable, TypeVarTupleType):
                args += dims.write_dims([Run()])
            else:
                args.append(dims.dyn())
        return Instance(part.type, args)

    return rewrite(typ, erase)
