"""What is known of code that cannot be followed. Whatever is not named here may do anything."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import os
import re
import threading
import types
import typing
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np


class Unprovable(BaseException):
    """Ends a trace. It says what the function does. As it is no `Exception`, code lets it by."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep

CONTAINERS = (dict, list, set, collections.deque, types.MappingProxyType)

METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
"""The classes of methods that are written in C."""

READING = _words("""
    __class__ __contains__ __eq__ __getitem__ __iter__ __len__ __reversed__ copy count
    difference fromkeys get index intersection isdisjoint issubset issuperset items
    keys maxlen name symmetric_difference union values
""")
"""The attributes of a container or a context variable that leave it as it is."""

REFLECTING = _words("__delattr__ __getattribute__ __getstate__ __setattr__")
"""Methods that get at attributes by a name that is data, as do these functions."""
REFLECTORS = (delattr, getattr, hasattr, setattr, vars)

ESCAPING = _words("""
    __builtins__ __closure__ __globals__ __reduce__ __reduce_ex__ __subclasses__ ctypes dump
    gi_frame tb_frame tofile
""")
"""Attributes that lead from any object to state that is not watched, or to a file."""

PARTS: dict[type, Callable[[Any], Iterable[Any]]] = {
    tuple: tuple.__iter__,
    frozenset: frozenset.__iter__,
    slice: operator.attrgetter("start", "stop", "step"),
    types.MethodType: operator.attrgetter("__self__", "__func__"),
    functools.partial: operator.attrgetter("func", "args", "keywords"),
    property: lambda x: (x.fget, x.fset, x.fdel),
    staticmethod: lambda x: (x.__func__,),
    classmethod: lambda x: (x.__func__,),
}
"""What an object of each class refers to, and cannot be made to drop."""

_Pair = collections.namedtuple("_Pair", "first")
_VALUES: frozenset[Any] = frozenset(
    {bool, bytes, complex, float, int, object, range, str, re.Pattern, np.ufunc, np.finfo, np.iinfo}
    | {types.NoneType, types.EllipsisType, types.NotImplementedType, types.CodeType}
    | {types.GenericAlias, types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType}
    | {type(vars(_Pair)["first"]), *np.sctypeDict.values()}
) - {np.void, np.object_, np.datetime64}  # a record is a view, and a date can be "now"

_TRANSPARENT: frozenset[Any] = frozenset(
    {*CONTAINERS, *PARTS, *_VALUES, collections.OrderedDict}
    | {type, types.FunctionType, types.ModuleType, types.SimpleNamespace, threading.local}
    | {typing.Generic}
)
"""Classes written in C whose instances have no state but their items, parts and attributes."""

_MAKERS: frozenset[Any] = frozenset(
    {enumerate, filter, map, reversed, super, zip, operator.itemgetter, np.ndarray, np.dtype}
    | {np.generic, np.number, np.integer, np.signedinteger, np.inexact, np.floating}
    | {np.complexfloating, np.unsignedinteger}
    | {x for x in vars(itertools).values() if isinstance(x, type)}
)
"""Others that may be called, though an instance that was there before may not be used."""

_PURE = {
    "builtins": _words("""
        abs all any ascii bin callable chr divmod format hash hex isinstance issubclass iter len
        max min next oct ord pow repr round sorted sum
    """),
    "_operator": _words("""
        abs add and_ concat contains eq floordiv ge getitem gt index invert is_ is_not le lshift lt
        matmul mod mul ne neg not_ or_ pos pow rshift sub truediv truth xor
    """),
    "_functools": _words("reduce"),
    "_bisect": _words("bisect_left bisect_right"),
    "_abc": _words("_abc_instancecheck _abc_subclasscheck"),
    "_typing": _words("_idfunc"),
}

_NUMPY_IMPURE = re.compile(
    r"(load|save|set_?(err|buf|print)|get_?(err|buf|print|include)|show_|busday).*|"
    r"fromfile|fromregex|genfromtxt|info|printoptions|test|array(2string|_repr|_str)"
)


@functools.cache
def _pure_in_numpy() -> dict[int, Any]:
    found = [
        vars(module).get(name)
        for module in (np, np.linalg, np.fft)
        for name in module.__all__
        if not _NUMPY_IMPURE.fullmatch(name)
    ]
    return {id(x): x for x in found if callable(x) and not isinstance(x, type)}


def is_ours(code: types.CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def is_transaction(function: Any) -> bool:
    ours = type(function) is types.FunctionType and is_ours(function.__code__)
    return ours and function.__qualname__ == "KVCache.transaction"


def is_constant(value: Any) -> bool:
    """Whether a value never changes and, if it can be called, only computes."""
    cls = type(value)
    if cls in _VALUES or issubclass(cls, np.dtype) or id(value) in _pure_in_numpy():
        return True
    if cls is types.BuiltinFunctionType and isinstance(value.__self__, types.ModuleType):
        module = value.__self__.__name__
        return module in ("math", "cmath") or value.__name__ in _PURE.get(module, ())
    if cls in METHODS:
        return only_reads(value.__objclass__, value.__name__)
    if value is np.finfo or value is np.iinfo:
        return True
    if cls is ContextVar:
        return bool(value.name.startswith("dimtensor_"))  # a call's signature has the tape
    return cls.__module__ in ("typing", "typing_extensions") and not issubclass(cls, type)


def only_reads(cls: type, name: str) -> bool:
    """Whether a method written in C neither changes its object nor looks around in it."""
    if name in REFLECTING or name in ESCAPING or name.startswith("format"):
        return False
    if issubclass(cls, (*CONTAINERS, ContextVar)):
        return name in READING
    return cls in _TRANSPARENT or issubclass(cls, BaseException)


def is_transparent(cls: type) -> bool:
    """Whether all the state of a class's instances can be read."""
    return all(base in _TRANSPARENT or _is_plain(base) for base in cls.__mro__)


def may_be_called(cls: type) -> bool:
    return all(base in _TRANSPARENT or base in _MAKERS or _is_plain(base) for base in cls.__mro__)


_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_NATIVE = (*METHODS, types.GetSetDescriptorType)


def _is_plain(cls: type) -> bool:
    """Whether a class adds only Python to its bases, or is one of Python's exceptions."""
    if cls.__module__ == "builtins" and issubclass(cls, BaseException):
        return True
    return bool(cls.__flags__ & _MADE_AT_RUN_TIME) and not any(
        (type(x) in _NATIVE and x.__objclass__ is cls and name not in ("__dict__", "__weakref__"))
        or (type(x) is types.BuiltinFunctionType and x.__self__ is cls)
        for name, x in list(vars(cls).items())
    )


def name_of(value: Any) -> str:
    """A function or a class by its name, and anything else by its class."""
    named = issubclass(type(value), (type, *METHODS)) or "function" in type(value).__name__
    return str(value.__qualname__) if named else f"a {type(value).__name__}"
