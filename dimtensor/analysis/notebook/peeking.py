"""Looks at real objects without running any code of theirs.

`getattr`, `isinstance`, `==` and `hash` can all call into an object or its metaclass, so none of
them is used on one here. Only the descriptors that Python itself made are asked.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Mapping
from typing import Any

from dimtensor.analysis.state.values import MISSING, Array
from dimtensor.shapes.spec import Kind

_OF_TYPES, _OF_MODULES = vars(type), vars(types.ModuleType)
_PLAIN_READERS = [
    cls.__getattribute__ for cls in (object, dict, list, tuple, types.SimpleNamespace)
]
_NUMPY_KINDS = {"b": Kind.BOOL, "i": Kind.INT, "u": Kind.INT, "f": Kind.FLOAT, "c": Kind.COMPLEX}


def order_of(cls: type) -> tuple[type, ...]:
    order: tuple[type, ...] = _OF_TYPES["__mro__"].__get__(cls)
    return order


def members_of(cls: type) -> Mapping[str, Any]:
    """What a class has itself, without its bases."""
    members: Mapping[str, Any] = _OF_TYPES["__dict__"].__get__(cls)
    return members


def name_of(cls: type) -> tuple[str, str]:
    """A class's module, and its name there."""
    try:
        module = _OF_TYPES["__module__"].__get__(cls)
    except AttributeError:
        module = ""
    return module if type(module) is str else "", _OF_TYPES["__qualname__"].__get__(cls)


def home_of(function: types.FunctionType) -> str:
    """The module that a function was written in. A wrapper copies another's `__module__`."""
    module = function.__globals__.get("__name__")
    return module if type(module) is str else ""


def is_one_of(thing: object, *others: object) -> bool:
    return id(thing) in map(id, others)


def is_a(thing: object, cls: object) -> bool:
    return id(cls) in map(id, order_of(type(thing)))


def member(cls: type, name: str) -> Any:
    """What a class or a base has under a name, or `MISSING`."""
    for base in order_of(cls):
        if name in (members := members_of(base)):
            return members[name]
    return MISSING


def globals_of(module: object) -> dict[str, Any]:
    """Those of a module, which is not loaded by this if it is lazy."""
    return _OF_MODULES["__dict__"].__get__(module) if is_a(module, types.ModuleType) else {}


def imported(module: str, name: str) -> Any:
    """A global of a module, if that has been imported, or else `MISSING`."""
    return globals_of(sys.modules.get(module)).get(name, MISSING)


def attributes_of(thing: object) -> dict[str, Any] | None:
    """What an object holds in its dict and its slots. None if its class decides on each read."""
    cls = type(thing)
    if not is_one_of(member(cls, "__getattribute__"), *_PLAIN_READERS):
        return None
    members: dict[str, Any] = {}
    for base in reversed(order_of(cls)[:-1]):
        members.update(members_of(base))
    found = {}
    if is_one_of(type(members.get("__dict__")), *_BUILT_IN):
        for name, value in list(dict.items(members["__dict__"].__get__(thing))):
            if type(name) is str and not (name in members and _takes_over(members[name])):
                found[name] = value
    for name, slot in members.items():
        if type(slot) is types.MemberDescriptorType and not name.startswith("__"):
            try:
                found[name] = slot.__get__(thing)
            except (AttributeError, TypeError):  # it is empty, or belongs to another class
                continue
    return found


_BUILT_IN = (types.GetSetDescriptorType, types.MemberDescriptorType)


def _takes_over(descriptor: object) -> bool:
    """Whether a member of a class hides an object's own attribute, as a property does."""
    return any(member(type(descriptor), name) is not MISSING for name in ("__set__", "__delete__"))


def array_of(thing: Any) -> Array | None:
    """A tensor's shape. A subclass may have rules of its own, so only the libraries' count."""
    cls = type(thing)
    module = name_of(cls)[0]
    if module == "numpy" and is_one_of(cls, *(imported("numpy", n) for n in ("ndarray", "memmap"))):
        kind = _NUMPY_KINDS.get(thing.dtype.kind, Kind.ANY)
        return None if thing.dtype.names else _array(thing.shape, kind, "numpy")
    if module.startswith("dimtensor.") and is_a(thing, imported("dimtensor.core.tensor", "Tensor")):
        layout = thing._layout  # `_spec` would compute a value that follows its weights
        return _array(layout.shape, layout.kind, "dimtensor")
    if is_one_of(cls, imported("torch", "Tensor"), imported("torch.nn", "Parameter")):
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():  # a user's mode would be called for each read
            if thing.layout is not torch.strided or thing.is_nested or thing.is_quantized:
                return None
            dtype, shape = thing.dtype, thing.shape
        kind = Kind.BOOL if dtype is torch.bool else Kind.INT
        kind = Kind.FLOAT if dtype.is_floating_point else Kind.COMPLEX if dtype.is_complex else kind
        return _array(shape, kind, "torch")
    return None


def _array(shape: tuple[int, ...], kind: Kind, library: str) -> Array | None:
    is_plain = all(type(size) is int for size in shape)
    return Array(tuple(shape), kind, library, untyped=kind is Kind.ANY) if is_plain else None
