"""Takes the dims out of mypy's types, so that it can never find two at odds over a shape.

Every tensor becomes `Tensor[*tuple[Any, ...]]`, whatever its dims and its kind, and a named dim
becomes `Dim`. A generic class gets `Any` for each type parameter that it uses as a dim, and keeps
its others. `Size` and `Mul` are aliases of `int` and `Any` already.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeGuard

from mypy.nodes import COVARIANT, SymbolNode, TypeAlias, TypeInfo
from mypy.semanal_shared import has_placeholder
from mypy.typeops import get_all_type_vars
from mypy.types import (
    AnyType,
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeTranslator,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from dimtensor.mypy_plugin.internals import Annotation, Build, set_arguments

TENSOR = "dimtensor.core.tensor.Tensor"
TENSORS = {f"dimtensor.core.tensor.{kind}Tensor" for kind in ("", "Any", "Bool", "Int")}
DIM = "dimtensor.dims.Dim"
CHAIN = "dimtensor.nn.containers.Sequential"
"""Its type parameter lists its links. They count as dims, as one chain may replace another."""
LINKS = "<links>"
"""The note on a chain's type that has them, which no comparison sees."""

_DIM_ALIASES = {
    f"dimtensor.dims.{name}" for name in ("Size", "Add", "Sub", "Mul", "Div", "FloorDiv")
}
_METADATA = "dimtensor"

Generic = Instance | TypeAliasType
"""A class with its arguments. A named tuple or a typed dict is an alias."""


def dyn() -> AnyType:
    """An `Any` that none of mypy's strict options objects to."""
    return AnyType(TypeOfAny.special_form)


def is_tensor(typ: ProperType | None) -> TypeGuard[Instance]:
    return isinstance(typ, Instance) and typ.type.has_base(TENSOR)


def groups_of(
    variables: Sequence[TypeVarLikeType], args: Sequence[Type]
) -> list[tuple[TypeVarLikeType, list[Type]]]:
    """Each type parameter, with the arguments that it takes."""
    rest, groups = list(args), []
    for variable in variables:
        count = len(args) - len(variables) + 1 if isinstance(variable, TypeVarTupleType) else 1
        groups.append((variable, rest[:count]))
        del rest[:count]
    return groups


def _is_named_dim(info: TypeInfo) -> bool:
    """One with methods or attributes of its own is a class like any other."""
    if not info.has_base(DIM) or info.module_name == "dimtensor.dims":
        return False
    own = info.mro[: [base.fullname for base in info.mro].index(DIM)]
    return not any(base.names.keys() - {"__slots__"} for base in own)


def _class_of(typ: Generic) -> TypeInfo | None:
    if isinstance(typ, Instance):
        return typ.type
    target = typ.alias.target if typ.alias else None
    fallback = getattr(target, "partial_fallback", None) or getattr(target, "fallback", None)
    is_own = isinstance(fallback, Instance) and fallback.type.special_alias is typ.alias
    return fallback.type if fallback and is_own else None


class Eraser:
    """Learns which type parameters are dims as mypy reads the classes' annotations."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._dims: dict[str, set[str]] = {}
        """The names of those that are dims, for the classes that were read in this run."""
        self._classes: dict[str, set[str]] = defaultdict(set)
        """Those classes, by their module."""
        self._waiting: dict[str, list[Generic]] = defaultdict(list)
        """The annotations that name a class of which more may yet be read."""
        self.lines: dict[str, set[int]] = defaultdict(set)
        """In each module, the lines of the annotations and overloads that have lost dims."""

    def forget(self, module: str) -> None:
        """Start on a new version of a module."""
        self.lines.pop(module, None)
        for name in self._classes.pop(module, ()):
            self._dims.pop(name, None)

    def save(self, module: str) -> None:
        """Have mypy's cache keep what was learned of a module's classes."""
        for name in self._classes.get(module, ()):
            if isinstance(info := self._build.lookup(name), TypeInfo):
                info.metadata[_METADATA] = {"dims": sorted(self._dims[name])}

    def dims_of(self, info: TypeInfo) -> set[str]:
        """The names of a class's type parameters that are dims."""
        variables = info.defn.type_vars
        if info.fullname in TENSORS or info.fullname == CHAIN:
            return {variable.name for variable in variables}
        known = self._dims.get(variables[0].id.namespace) if variables else None
        return known or set(info.metadata.get(_METADATA, {}).get("dims", ()))

    def tensor(self) -> Instance:
        return self._build.instance(TENSOR, self._any_dims())

    def _any_dims(self) -> UnpackType:
        return UnpackType(self._build.instance("builtins.tuple", dyn()))

    def _blank(self, variable: TypeVarLikeType) -> Type:
        return self._any_dims() if isinstance(variable, TypeVarTupleType) else dyn()

    def without_dims(self, info: TypeInfo, args: Sequence[Type]) -> list[Type]:
        dims = self.dims_of(info)
        kept: list[Type] = []
        for variable, group in groups_of(info.defn.type_vars, args):
            kept += [self._blank(variable)] if variable.name in dims else group
        return kept if dims else list(args)

    def outermost(self, typ: Instance) -> Instance:
        """A class without its own dims; itself if it has none."""
        info = typ.type
        if _is_named_dim(info):
            return self._build.instance(DIM)
        args = self.without_dims(info, typ.args)
        if info.fullname in TENSORS:
            info = self.tensor().type
        if info is typ.type and tuple(args) == typ.args:
            return typ
        erased = Instance(info, args, typ.line, typ.column, extra_attrs=typ.extra_attrs)
        if info.fullname == CHAIN:
            links = TupleType(list(typ.args), self._build.instance("builtins.tuple", dyn()))
            return erased.copy_with_extra_attr(LINKS, links)
        return erased

    def erased(self, typ: Type) -> Type:
        """A type that mypy has inferred, without dims; itself if it has none."""
        translator = _Translator(self)
        result = typ.accept(translator)
        return result if translator.has_erased else typ

    # Annotations.

    @staticmethod
    def may_have_dims(node: SymbolNode | None) -> TypeGuard[TypeInfo | TypeAlias]:
        if isinstance(node, TypeInfo):
            return bool(node.type_vars) or node.fullname in TENSORS or _is_named_dim(node)
        return isinstance(node, TypeAlias)

    def read(self, annotation: Annotation, usual: Type) -> Type:
        """The type of an annotation that mypy reads as `usual`."""
        if has_placeholder(usual):  # it will be read again
            return usual
        typ, has_dims = usual, False
        if isinstance(usual, TypeAliasType):
            has_dims = self._read_class(usual) if _class_of(usual) else self._read_alias(usual)
            if usual.alias and usual.alias.fullname in _DIM_ALIASES:
                typ = get_proper_type(usual) if usual.alias.name == "Size" else dyn()
        elif isinstance(usual, ProperType) and isinstance(usual, Instance):
            # A chain gets its note from the arguments that reading it then takes away.
            erased = self.tensor() if usual.type.fullname in TENSORS else self.outermost(usual)
            has_dims = self._read_class(usual) or erased is not usual
            is_new = erased.type is not usual.type or erased.extra_attrs or not usual.args
            if is_new and not annotation.names_a_class:
                typ = erased
        if has_dims:
            lines = self.lines[self._build.analyzed_module]
            lines.add(annotation.written.line)
            lines.update([annotation.overload.line] if annotation.overload else ())
        return typ

    def _read_class(self, typ: Generic) -> bool:
        """Erase an annotation's dims where it stands. The result is whether its class has any."""
        info = _class_of(typ)
        if info is None or not typ.args or not info.defn.type_vars:
            return False
        dims = self.dims_of(info)
        groups = groups_of(info.defn.type_vars, typ.args)
        set_arguments(typ, self.without_dims(info, typ.args))
        if len(dims) < len(groups):
            self._waiting[info.defn.type_vars[0].id.namespace].append(typ)
        for variable, group in groups:
            # A chain's links are types of any sort, unless they are all a subclass's.
            own = [arg for arg in group if info.fullname != CHAIN or _is_variadic(arg)]
            self._note_dims(own if variable.name in dims else ())
        return bool(dims)

    def _read_alias(self, typ: TypeAliasType) -> bool:
        """An alias has lost its dims already, and with them any use for those parameters."""
        alias = typ.alias
        if alias is None or has_placeholder(alias.target):
            return False
        if alias.fullname not in _DIM_ALIASES and not self._mentions_dims(alias.target):
            return False
        used = {variable.id for variable in get_all_type_vars(alias.target)}
        args: list[Type] = []
        for variable, group in groups_of(alias.alias_tvars, typ.args):
            self._note_dims(() if variable.id in used else group)
            args += group if variable.id in used else [self._blank(variable)]
        set_arguments(typ, args)  # or a call would leave their variables unsolved
        return True

    def _mentions_dims(self, typ: Type) -> bool:
        translator = _Translator(self)
        typ.accept(translator)
        return translator.has_dims

    def _note_dims(self, types: Sequence[Type]) -> None:
        """The parameters of a class that stand in these types are dims."""
        variables = [variable for typ in types for variable in get_all_type_vars(typ)]
        for variable in (one for one in variables if one.id.raw_id > 0):
            name = variable.id.namespace
            if variable.name not in self._dims.setdefault(name, set()):
                self._dims[name].add(variable.name)
                self._classes[self._build.analyzed_module].add(name)
                self.loosen_protocol(name)
                for waiting in self._waiting.pop(name, ()):
                    self._read_class(waiting)

    def loosen_protocol(self, name: str) -> None:
        """mypy wants a protocol's parameter that no member uses to be covariant."""
        info = self._build.lookup(name) if name in self._dims else None
        if isinstance(info, TypeInfo) and info.is_protocol:
            for variable in info.defn.type_vars:
                if isinstance(variable, TypeVarType) and variable.name in self._dims[name]:
                    variable.variance = COVARIANT


def _is_variadic(typ: Type) -> bool:
    return isinstance(typ, UnpackType) and isinstance(get_proper_type(typ.type), TypeVarTupleType)


class _Translator(TypeTranslator):
    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self._eraser = eraser
        self.has_erased = self.has_dims = False

    def visit_instance(self, t: Instance, /) -> Type:
        inner = super().visit_instance(t) if t.args else t
        assert isinstance(inner, ProperType) and isinstance(inner, Instance)
        erased = self._eraser.outermost(inner)
        self.has_erased |= erased is not inner
        self.has_dims |= t.type.has_base(DIM) or bool(self._eraser.dims_of(t.type))
        return erased

    def visit_type_alias_type(self, t: TypeAliasType, /) -> Type:
        info = _class_of(t)
        self.has_dims |= info is not None and bool(self._eraser.dims_of(info))
        return t.copy_modified(args=[arg.accept(self) for arg in t.args])
