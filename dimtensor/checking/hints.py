"""Compiles an annotation into a `Check`."""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import inspect
import numbers
import types
import typing
from typing import Any, Generic, TypeVar, get_args, get_origin

import typing_extensions

from dimtensor.checking import checks
from dimtensor.checking.checks import Check, Unchecked
from dimtensor.checking.instances import Fields, InstanceCheck, own_arguments, parameters
from dimtensor.checking.jaxtyping import JaxtypingCheck, is_jaxtyping
from dimtensor.checking.scope import Scope
from dimtensor.checking.trees import TreeCheck, is_pytree
from dimtensor.core.annotations import dim_of, specialize, tensor_type, unalias, unpacked
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim, Size

MAX_DEPTH = 8
"""How deep a check looks into containers, since an alias may be recursive."""

MAX_INSTANCE_DEPTH = 3
"""How deep it looks into attributes of attributes, since an object may refer to itself."""

_WRAPPERS = (typing.Annotated, typing.Final, typing.ClassVar)


def compile_hint(hint: Any, scope: Scope, depth: int = 0, instances: int = 0) -> Check:
    """The check of an evaluated annotation; `Unchecked` if that says nothing of shapes."""
    if depth > MAX_DEPTH:
        return Unchecked()
    inner = functools.partial(compile_hint, scope=scope, depth=depth + 1, instances=instances)
    hint = unalias(hint)
    if isinstance(hint, str | typing.ForwardRef):  # in a bound, or where an alias refers to itself
        hint = unalias(scope.evaluate(hint))
    origin, args = get_origin(hint) or hint, get_args(hint)
    if annotation := tensor_type(hint, Tensor):
        return checks.TensorCheck(annotation)
    if origin is Size or (isinstance(hint, type) and issubclass(hint, Dim)):
        return checks.SizeCheck(dim_of(args[0] if args else Any if hint is Size else hint))
    if is_jaxtyping(hint):
        return JaxtypingCheck(hint)
    if is_pytree(hint):
        leaf = inner(hint.leaftype)
        return TreeCheck(leaf, hint.structure) if _shaped([leaf]) or hint.structure else Unchecked()
    if origin in _WRAPPERS and args:
        return inner(args[0])
    if isinstance(hint, TypeVar) and (hint.__bound__ or hint.__constraints__):
        return _union(list(map(inner, hint.__constraints__ or [hint.__bound__])))
    if isinstance(hint, typing.NewType):
        return inner(hint.__supertype__)
    if origin in (typing.Union, types.UnionType):
        return _union(list(map(inner, args)))
    if origin is typing.Literal:
        return Unchecked(tuple(map(type, args)))
    if origin is tuple and args:
        return _compile_tuple(args, inner)
    if typing_extensions.is_typeddict(origin):
        return _compile_typed_dict(origin, args, inner)
    if (held := _item_hint(origin, args)) is not None:
        item = inner(held)
        return checks.ItemsCheck(origin, item) if _shaped([item]) else Unchecked(origin)
    return _compile_class(type(None) if origin is None else origin, args, instances)


def _shaped(compiled: list[Check]) -> bool:
    return not all(isinstance(check, Unchecked) for check in compiled)


def _union(members: list[Check]) -> Check:
    if len(members) == 1:
        return members[0]
    if _shaped(members):
        return checks.UnionCheck(members)
    return Unchecked(in_a_union=tuple(m.in_a_union for m in members if isinstance(m, Unchecked)))


def _item_hint(origin: Any, args: tuple[Any, ...]) -> Any:
    """What a container holds, or a mapping's values. None for any other class."""
    if not args or not isinstance(origin, type):
        return None
    if issubclass(origin, collections.abc.Mapping):
        return args[1] if len(args) == 2 else None
    standard = origin.__module__ in ("builtins", "collections", "collections.abc")
    single = len(args) == 1 or origin is collections.abc.Generator
    return args[0] if standard and single and issubclass(origin, collections.abc.Iterable) else None


class _Members(type):
    """Stands for a Protocol in `isinstance`: whatever has all of its members."""

    members: frozenset[str]

    def __instancecheck__(cls, value: object) -> bool:
        return all(hasattr(value, name) for name in cls.members)


def _compile_tuple(args: tuple[Any, ...], inner: Any) -> Check:
    items: list[Check] = []
    repeats = None
    for arg in args:
        starred = unpacked(arg)
        rest = get_args(starred)
        if arg is ...:
            repeats = 0
        elif starred is None:
            items.append(inner(arg))
        elif get_origin(starred) is tuple and ... not in rest:
            items += map(inner, rest)
        else:
            repeats = len(items)
            items.append(inner(rest[0]) if rest else Unchecked())
    return checks.TupleCheck(items, repeats) if _shaped(items) else Unchecked(tuple)


def _compile_typed_dict(cls: type, args: tuple[Any, ...], inner: Any) -> Check:
    entries = {}
    for name, annotation in inspect.get_annotations(cls).items():
        hint = Scope.of(cls).evaluate(annotation)
        inherited = set(getattr(hint, "__parameters__", ())) - set(parameters(cls))
        check = Unchecked() if inherited else inner(specialize(hint, parameters(cls), args))
        if _shaped([check]):
            entries[name] = check
    return checks.EntriesCheck(entries) if entries else Unchecked(dict)


def _compile_class(cls: Any, args: tuple[Any, ...], instances: int) -> Check:
    if cls is Any or not isinstance(cls, type):
        return Unchecked()
    if typing_extensions.is_protocol(cls):
        members = typing_extensions.get_protocol_members(cls)
        return Unchecked(in_a_union=_Members(cls.__name__, (), {"members": members}))
    if instances < MAX_INSTANCE_DEPTH:
        fields = _fields_at(instances + 1)
        record = dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
        if (args and issubclass(cls, typing.cast(Any, Generic))) or (record and fields(cls)):
            return InstanceCheck(cls, args, fields)
    return Unchecked((cls, numbers.Number) if cls in (int, float, complex) else cls)


def self_check(owner: type, *, new: bool = False) -> Check:
    """The check that ties the TypeVars in a method of `owner` to those of the instance."""
    return InstanceCheck(owner, own_arguments(owner), _fields_at(1), new=new)


def has_fields(cls: type) -> bool:
    """Whether a class declares an attribute with a shape."""
    return bool(_fields_at(1)(cls))


@functools.cache
def _fields_at(instances: int) -> Any:
    @functools.lru_cache(maxsize=1024)
    def fields(cls: type) -> Fields:
        found: dict[str, tuple[type, str, Check]] = {}
        for owner in reversed(cls.__mro__):
            for name, annotation in inspect.get_annotations(owner).items():
                computed = isinstance(
                    getattr(cls, name, None), property | functools.cached_property
                )
                scope = Scope.of(owner)
                hint = Any if computed else scope.evaluate(annotation)
                # A TypeVar belongs to the class that declares it, an axis string's name to all.
                generic = isinstance(hint, TypeVar) or bool(getattr(hint, "__parameters__", ()))
                check = compile_hint(hint, scope, instances=instances)
                found[name] = owner if generic else cls, name, check
        return [field for field in found.values() if not isinstance(field[2], Unchecked)]

    return fields
