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
from dimtensor.core.annotations import dim_of, specialize, tensor_type, unalias, unpacked
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim, Size

MAX_DEPTH = 8
"""How deep a check looks into containers, since an alias may be recursive."""

MAX_INSTANCE_DEPTH = 3
"""How deep it looks into attributes of attributes, since an object may refer to itself."""

_WRAPPERS = (typing.Annotated, typing.Final, typing.ClassVar)
_SEQUENCES = (list, collections.deque, collections.abc.Sequence, collections.abc.MutableSequence)
_ITERABLES = (*_SEQUENCES, collections.abc.Collection, collections.abc.Iterable)


def compile_hint(hint: Any, depth: int = 0, instances: int = 0) -> Check:
    """The check of an evaluated annotation; `Unchecked` if that says nothing of shapes."""
    if depth > MAX_DEPTH:
        return Unchecked()
    inner = functools.partial(compile_hint, depth=depth + 1, instances=instances)
    hint = unalias(hint)
    origin, args = get_origin(hint) or hint, get_args(hint)
    if annotation := tensor_type(hint, Tensor):
        return checks.TensorCheck(annotation)
    if origin is Size or (isinstance(hint, type) and issubclass(hint, Dim)):
        return checks.SizeCheck(dim_of(args[0] if args else Any if hint is Size else hint))
    if is_jaxtyping(hint):
        return JaxtypingCheck(hint)
    if origin in _WRAPPERS and args:
        return inner(args[0])
    if isinstance(hint, TypeVar) and hint.__bound__:
        return inner(hint.__bound__)
    if isinstance(hint, typing.NewType):
        return inner(hint.__supertype__)
    if origin in (typing.Union, types.UnionType):
        members = list(map(inner, args))
        return checks.UnionCheck(members) if _shaped(members) else Unchecked()
    if origin is typing.Literal:
        return Unchecked(tuple(map(type, args)))
    if origin is tuple and args:
        return _compile_tuple(args, inner)
    if typing_extensions.is_typeddict(origin):
        return _compile_typed_dict(origin, args, inner)
    mapping = isinstance(origin, type) and issubclass(origin, collections.abc.Mapping)
    if (origin in _ITERABLES and args) or (mapping and len(args) == 2):
        item = inner(args[-1])
        return checks.ItemsCheck(origin, item) if _shaped([item]) else Unchecked(origin)
    return _compile_class(type(None) if origin is None else origin, args, instances)


def _shaped(compiled: list[Check]) -> bool:
    return not all(isinstance(check, Unchecked) for check in compiled)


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
    if cls is Any or not isinstance(cls, type) or typing_extensions.is_protocol(cls):
        return Unchecked()
    if instances < MAX_INSTANCE_DEPTH:
        fields = _fields_at(instances + 1)
        record = dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
        if (args and issubclass(cls, typing.cast(Any, Generic))) or (record and fields(cls)):
            return InstanceCheck(cls, args, fields)
    return Unchecked((cls, numbers.Number) if cls in (int, float, complex) else cls)


def self_check(owner: type) -> Check:
    """The check that ties the TypeVars in a method of `owner` to those of the instance."""
    return InstanceCheck(owner, own_arguments(owner), _fields_at(1))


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
                hint = Any if computed else Scope.of(owner).evaluate(annotation)
                found[name] = owner, name, compile_hint(hint, instances=instances)
        return [field for field in found.values() if not isinstance(field[2], Unchecked)]

    return fields
