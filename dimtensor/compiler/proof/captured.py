"""What a traced function read of the objects that were there before it was called.

Each such object that the function can get hold of is *reached* first. Any other is the function's
own, and needs no guard: it was made of what is guarded.
"""

from __future__ import annotations

import gc
import operator
import threading
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from dimtensor.autograd import Gradients, Tape
from dimtensor.autograd.staging import is_deferred
from dimtensor.compiler.proof import known
from dimtensor.compiler.proof.guards import MISSING, Guards, entry_of, space_of
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Dim
from dimtensor.infer.ownership import is_library, is_machinery, package_of

MOST_ITEMS = 2000
MOST_BYTES = 1 << 20
MOST_OBJECTS = 100_000
"""Guards on a larger container or ndarray, or on more objects, cost more than a replay saves."""

UNKNOWN: Any = object()
"""In place of a value that code is about to compute."""

_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_STORAGE = ("_data", "_plain", "_packed")


class Captured:
    """Turns reads into guards, and raises `Unprovable` where it cannot."""

    def __init__(self) -> None:
        self.guards = Guards()
        self.arrays: list[tuple[Any, Any]] = []  # each ndarray, and a copy
        self._reached: dict[int, Any] = {}
        self._owners: list[Any] = []  # those of the reached objects that have attributes
        self._asked: dict[str, int] = {}  # of how many owners each name has been asked
        self._guarded: set[tuple[int, object]] = set()
        self._functions: dict[int, list[types.FunctionType]] = {}  # not yet run, by their code
        self._codes: dict[int, types.CodeType] = {}

    def has(self, value: Any) -> bool:
        return id(value) in self._reached

    def has_any(self, classes: Any) -> bool:
        return any(issubclass(type(x), classes) for x in self._reached.values())

    def instances_of(self, cls: type) -> list[Any]:
        return [x for x in self._reached.values() if issubclass(type(x), cls)]

    def has_code(self, code: types.CodeType) -> bool:
        return id(code) in self._codes

    def shares_memory_with(self, array: Any) -> bool:
        return any(np.may_share_memory(array, other) for other, _ in self.arrays)

    def reach(self, *values: Any) -> None:
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if id(value) in self._reached or value is MISSING or _is_inert(value):
                continue
            if len(self._reached) == MOST_OBJECTS:
                raise Unprovable(f"reads more than {MOST_OBJECTS:,} objects")
            self._reached[id(value)] = value
            waiting.extend(self._opened(value))

    def _opened(self, value: Any) -> Iterable[Any]:
        """Guard what can be read of a value without naming an attribute, and return that."""
        cls = type(value)
        if cls is np.ndarray:
            return self._array(value)
        if cls is types.BuiltinFunctionType or cls is types.MethodWrapperType:
            owner = value.__self__
            kind = owner if issubclass(type(owner), type) else type(owner)
            if kind is types.ModuleType or not known.only_reads(kind, value.__name__):
                raise Unprovable(f"uses {value.__qualname__}")
            return (owner,)
        if issubclass(cls, Gradients | Tape):
            raise Unprovable("uses a tape or gradients that it did not make")
        if cls is weakref.ref:
            return (self.guards.add(value),)
        if cls is ContextVar:
            self._owners.append(value)
            found = self.guards.add(value.get, MISSING)
            return gc.get_referents(value) if found is MISSING else (found,)  # with the default
        if not known.is_transparent(cls):
            raise Unprovable(f"uses {known.name_of(value)}")
        self._owners.append(value)
        if cls is types.FunctionType:
            return self._function(value)
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, Tensor):
            self.guards.add(getattr, value, "_spec")
        elif not is_library(cls.__module__):
            self.guards.add(type, value)
        if issubclass(cls, types.SimpleNamespace):  # `==` and `repr` read all of it, in C
            return (cls, self._space(value, watched=True))
        return (cls, *self._contents(value))

    def _array(self, array: Any) -> Iterable[Any]:
        if array.nbytes > MOST_BYTES or array.dtype.hasobject:
            raise Unprovable(f"reads an ndarray of objects, or of over {MOST_BYTES:,} bytes")
        self.arrays.append((array, array.copy()))
        self.guards.add(_is_same_array, array, array.shape, array.dtype, array.tobytes())
        return ()

    def _function(self, function: Any) -> Iterable[Any]:
        if package_of(function.__globals__.get("__name__")) == "numpy":
            raise Unprovable(f"uses {function.__qualname__}")
        if known.is_ours(function.__code__):
            return (vars(function).get("__wrapped__"),)
        self._codes[id(function.__code__)] = function.__code__
        self._functions.setdefault(id(function.__code__), []).append(function)
        return ()

    def _class(self, cls: type) -> Iterable[Any]:
        """Python calls the special methods without a name in the code."""
        if not known.may_be_called(cls):
            raise Unprovable(f"uses {cls.__qualname__}")
        space = vars(cls)
        special = [
            name
            for name, x in list(space.items())
            if name[:2] == "__" == name[-2:] and _is_python_member(x)
        ]
        if not is_library(cls.__module__):
            self.guards.add(_has_size, space, _size(space))
            for name in special:
                self.entry(space, name, cls)
        return (type(cls), *cls.__bases__, *map(space.get, special))

    def _contents(self, value: Any) -> list[Any]:
        found: list[Any] = []
        for base in type(value).__mro__:
            if base in known.PARTS:
                found += _few(known.PARTS[base](value), value)
            elif base in known.CONTAINERS:
                views = _views(base, value)
                items = [_few(view(), value) for view in views]
                for view, seen in zip(views, items, strict=True):
                    self.guards.add(_has_items, view, seen)
                    found += seen
        return found

    def enter(self, code: types.CodeType) -> None:
        """Some function with this code is about to run."""
        self._codes.update({id(x): x for x in code.co_consts if type(x) is types.CodeType})
        for function in self._functions.pop(id(code), ()):
            self.guards.add(getattr, function, "__code__")  # a reload can replace it
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self.reach(self.guards.add(getattr, function, name))
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._guarded.add((id(code), name))
                if cell == types.CellType():
                    raise Unprovable(f"refers to {name}, which has no value yet")
                self.reach(self.guards.add(getattr, cell, "cell_contents"))

    def is_shared(self, name: str) -> bool:
        """Whether a closure that was there before has a variable of this name."""
        return any((code, name) in self._guarded for code in self._codes)

    def entry(self, space: Mapping[str, Any], name: str, owner: Any = None) -> Any:
        """A name's value among globals or attributes, guarded. It may be `MISSING`."""
        value, place = space.get(name, MISSING), id(space if owner is None else owner)
        if (place, name) not in self._guarded:
            self._guarded.add((place, name))
            self.guards.add(entry_of, space, name)
        return value

    def attribute(self, base: Any, name: str, *, inherited: bool = False) -> Any:
        """Guard a read of an attribute. Its value is returned if no code computes it.

        With `inherited`, as under `super()`, any class's member may be the one that is meant.
        """
        if base is UNKNOWN:
            self._attribute_of_any(name)
            return UNKNOWN
        cls, watched = type(base), self.has(base)
        if watched and name in _STORAGE and issubclass(cls, Tensor):
            raise Unprovable("reads a tensor's values")
        if watched and cls is np.ndarray and name == "base":
            self.reach(base.base)
        member = self._member(cls, name, inherited)
        if is_deferred(member):
            return UNKNOWN
        if type(member) in _FIELDS:
            return self._field(base, member) if watched else _peek(base, member)
        if issubclass(cls, type):
            own = self._member(base, name, inherited)
            own = own.__func__ if type(own) is staticmethod else own
            plain = type(own) is types.FunctionType or not hasattr(type(own), "__get__")
        else:
            own, plain = self._own(base, name, watched), True
        if watched and own is MISSING and _would_change(cls, member, name):
            raise Unprovable(f"changes {known.name_of(base)}")
        hooked = type(cls.__getattribute__) is not types.WrapperDescriptorType
        if inherited or hooked or not plain or hasattr(type(member), "__set__"):
            return UNKNOWN
        if own is MISSING and (member is MISSING or hasattr(type(member), "__get__")):
            return UNKNOWN
        return member if own is MISSING else own

    def all_attributes(self, base: Any) -> None:
        """Guard a read of an attribute whose name is not known."""
        classes = (base if issubclass(type(base), type) else type(base)).__mro__
        names = {
            name
            for cls in classes
            if self.has(cls) and not is_library(cls.__module__)
            for name in vars(cls)
            if name[:2] != "__" and name != "_abc_impl"
        }
        for name in names:
            self.attribute(base, name)
        if self.has(base) and not issubclass(type(base), type):
            self.reach(self._space(base, watched=True))

    def _attribute_of_any(self, name: str) -> None:
        start, self._asked[name] = self._asked.get(name, 0), len(self._owners)
        for owner in self._owners[start:]:
            cls = type(owner)
            if cls is not types.FunctionType or name in vars(owner):
                self.attribute(owner, name, inherited=issubclass(cls, type))

    def _member(self, cls: type, name: str, inherited: bool) -> Any:
        found = MISSING
        for base in cls.__mro__:
            value = vars(base).get(name, MISSING)
            if self.has(base):
                if not is_library(base.__module__):
                    self.entry(vars(base), name, base)
                if type(value) not in known.METHODS:  # those are judged with their object
                    self.reach(value)
            if found is MISSING:
                found = value
            if found is not MISSING and not inherited:
                break
        return found

    def _field(self, base: Any, field: Any) -> Any:
        """A slot, or an attribute that is written in C."""
        value = _peek(base, field)
        if value is UNKNOWN:
            self.guards.add(_peek, base, field)
        elif value is _peek(base, field) and (id(base), field) not in self._guarded:
            self._guarded.add((id(base), field))
            self.guards.add(field.__get__, base)
        if value is not UNKNOWN:
            self.reach(value)
        return value

    def _own(self, base: Any, name: str, watched: bool) -> Any:
        space = self._space(base, watched)
        if space is None:
            return MISSING
        if name not in space and "__getattr__" in space and type(base) is types.ModuleType:
            if package_of(base.__name__) not in ("dimtensor", "numpy"):
                self.reach(space["__getattr__"] if watched else None)
            elif name in dir(base):  # it is loaded on first use
                value = getattr(base, name)
                if name not in space:
                    self.reach(value if watched else None)
                    return value
        if not watched:
            return space.get(name, MISSING)
        self.reach(value := self.entry(space, name))
        return value

    def _space(self, base: Any, watched: bool) -> Any:
        """The dict of an object's attributes, if it has one."""
        cls = type(base)
        local = issubclass(cls, threading.local)
        if not (local or cls.__dictoffset__):
            return None
        read = _local_space if local else space_of
        if watched and cls is not types.ModuleType and (id(base), dict) not in self._guarded:
            self._guarded.add((id(base), dict))
            return self.guards.add(read, base)
        return read(base)

    def restore_arrays(self) -> None:
        """NumPy has too many ways to write for a change to be stopped before it is made."""
        for array, copy in self.arrays:
            if array.shape == copy.shape and array.tobytes() != copy.tobytes():
                array[...] = copy


def _local_space(local: Any) -> Any:
    return threading.local.__getattribute__(local, "__dict__")


def _is_inert(value: Any) -> bool:
    cls = type(value)
    if known.is_constant(value) or issubclass(cls, Dim):
        return True
    if cls is types.FunctionType:
        return known.is_ours(value.__code__) and "__wrapped__" not in vars(value)
    if issubclass(cls, type):
        return is_machinery(value) or issubclass(value, Dim)
    return is_machinery(cls) and not issubclass(cls, Tensor | Gradients | Tape)


def _is_python_member(member: Any) -> bool:
    native = type(member) in (*_FIELDS, *known.METHODS)
    is_new = type(member) is types.BuiltinFunctionType and member.__name__ == "__new__"
    return not (native or is_new) and (callable(member) or hasattr(type(member), "__get__"))


def _would_change(cls: type, member: Any, name: str) -> bool:
    mutable = issubclass(cls, (*known.CONTAINERS, ContextVar))
    return (
        mutable and type(member) in known.METHODS and name not in known.READING | known.REFLECTING
    )


def _peek(base: Any, field: Any) -> Any:
    try:
        return field.__get__(base)
    except (AttributeError, ValueError):
        return UNKNOWN


def _views(base: Any, container: Any) -> list[Callable[[], Iterable[Any]]]:
    """Ways to a container's items that no subclass can intercept."""
    if issubclass(type(container), OrderedDict):
        base = OrderedDict
    names = ("keys", "values") if hasattr(base, "keys") else ("__iter__",)
    return [partial(getattr(base, name), container) for name in names]


def _few(items: Iterable[Any], container: Any) -> list[Any]:
    found = [item for _, item in zip(range(MOST_ITEMS + 1), items, strict=False)]
    if len(found) > MOST_ITEMS:
        raise Unprovable(f"reads {known.name_of(container)} of over {MOST_ITEMS:,} items")
    return found


def _has_items(view: Callable[[], Iterable[Any]], seen: list[Any]) -> bool:
    now = list(view())
    return len(now) == len(seen) and all(map(operator.is_, now, seen))


def _size(space: Any) -> int:
    return len(space) - ("__slotnames__" in space)  # which copying an instance adds to its class


def _has_size(space: Any, size: int) -> bool:
    return _size(space) == size


def _is_same_array(array: Any, shape: tuple[int, ...], dtype: Any, contents: bytes) -> bool:
    return bool(array.shape == shape and array.dtype == dtype and array.tobytes() == contents)
