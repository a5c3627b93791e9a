"""The analysis's value for each real object. Sizes are numbers, also those that have a name."""

from __future__ import annotations

import collections
import functools
import types
import typing
from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING, Any

from dimtensor.analysis.declared import hinting, hints
from dimtensor.analysis.language import modules, operators, sequences
from dimtensor.analysis.notebook import definitions, layers, peeking
from dimtensor.analysis.notebook.names import Names
from dimtensor.analysis.notebook.peeking import imported, is_a, is_one_of
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import join_all
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    OUTSIDE,
    Array,
    Class,
    Dict,
    External,
    Instance,
    List,
    Many,
    Partial,
    Range,
    Record,
    Unknown,
    Value,
)
from dimtensor.dims import Dim
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN

if TYPE_CHECKING:
    from dimtensor.analysis.notebook.kernel import Kernel

MAX_OBJECTS, MAX_DEPTH = 10_000, 30
"""The most that is looked at of one variable."""
MAX_NUMBERS = 100_000
"""The longest list whose items are all looked at, to tell that they are numbers."""

_CONSTANTS = frozenset(map(id, (int, float, bool, type(None), type(...))))
_MAPPINGS = (dict, collections.OrderedDict)


class Values:
    """One object has one value, so that a change to it is seen through each of its names."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.names = kernel, Names()
        self.seen: dict[int, tuple[object, Value]] = {}
        """By id. It keeps the objects alive, so it is cleared when the check ends."""
        self.objects: set[Instance | Unknown] = set()
        """The values whose attributes are those of a real object."""
        self._of_objects: set[int] = set()
        """The classes that have had an `Instance`, of which a model has many."""
        self._depth = self._count = 0

    def of(self, thing: Any, name: str) -> Value:
        """`name` is what the user calls it."""
        if id(type(thing)) in _CONSTANTS:
            return thing
        self._count = self._count + 1 if self._depth else 0
        if type(thing) is str:
            return thing if len(thing) <= operators.MAX_TEXT else unknowns.text(OUTSIDE)
        if id(thing) in self.seen:
            return self.seen[id(thing)][1]
        if self._count > MAX_OBJECTS or self._depth > MAX_DEPTH:
            return Unknown(f"{name} is part of an object that is too large to look at")
        self.keep(thing, Unknown(f"{name} contains itself"))
        self._depth += 1
        try:
            value = self.keep(thing, self._value(thing, name))
        finally:
            self._depth -= 1
        return value if self._depth else modules.aged(value)

    def keep(self, thing: object, value: Value) -> Value:
        self.seen[id(thing)] = thing, value
        if type(value) is Instance or type(value) in (List, Dict):
            value.born = -1  # older than any open branch, so that writes to it are undone
        return value

    def _value(self, thing: Any, name: str) -> Value:
        cls, m = type(thing), self.kernel.machine
        if id(cls) in self._of_objects:
            return self._object(thing, name)
        if array := peeking.array_of(thing):
            return array
        if (plain := self._plain(thing, name)) is not MISSING:
            return plain
        if is_a(thing, types.ModuleType):
            return self.kernel.module_of(peeking.globals_of(thing))
        if (hint := self._hint(thing, name)) is not MISSING:
            return hint
        if cls is types.FunctionType and (inner := definitions.unwrapped(thing)) is not thing:
            return self.of(inner, name)
        if cls is functools.partial:
            named = {key: self.of(value, name) for key, value in thing.keywords.items()}
            return Partial(self.of(thing.func, name), self._items(thing.args, name), named)
        if known := [m.external(found) for found in self.names.of(thing)]:
            return next((value for value in known if type(value) is not External), known[0])
        if cls is types.MethodType:
            return Partial(self.of(thing.__func__, name), (self.of(thing.__self__, name),))
        if cls is types.FunctionType:
            return definitions.function_of(self.kernel, thing, name)
        if is_a(thing, type):
            return definitions.class_of(self.kernel, thing)
        return self._object(thing, name)

    def _plain(self, thing: Any, name: str) -> Value:
        """A number or a container of Python's own, or what stands for one."""
        cls = type(thing)
        if is_a(thing, Dim):
            return int.__index__(thing)
        if peeking.name_of(cls)[0] == "numpy" and is_a(thing, imported("numpy", "generic")):
            return thing.item() if thing.dtype.kind in "bif" and thing.itemsize <= 8 else MISSING
        if is_a(thing, imported("numpy", "dtype")):
            return self.of(thing.type, name)
        if cls is range:
            return Range(thing.start, thing.stop, thing.step)
        if cls is slice:
            return slice(*self._items((thing.start, thing.stop, thing.step), name))
        if cls is list:
            made = self.keep(thing, List())
            made.slots[ITEMS] = self._items(thing, name)
            return made
        if is_one_of(cls, tuple, imported("torch", "Size")):
            return self._items(thing, name)
        if is_one_of(cls, *_MAPPINGS) and _has_plain_keys(thing):
            made = self.keep(thing, Dict())
            pairs = cls.items(thing)
            made.slots[ITEMS] = tuple((k, self.of(v, f"{name}[{k!r}]")) for k, v in list(pairs))
            return made
        if is_a(thing, tuple) and _is_named_tuple(cls):
            record = Record(self._items(tuple(tuple.__iter__(thing)), name))
            record.names = peeking.member(cls, "__match_args__")
            return record
        return MISSING

    def _items(self, items: Collection[Any], name: str) -> tuple[Value, ...]:
        kinds = set(map(id, map(type, items))) if len(items) <= MAX_NUMBERS else set()
        self._count += len(items) * bool(kinds) // 50
        if len(items) <= sequences.MAX_ITEMS:
            if kinds <= _CONSTANTS:
                return tuple(items)
            return tuple([self.of(item, f"{name}[{i}]") for i, item in enumerate(tuple(items))])
        item: Value = Unknown(f"{name} is too long to look at each item")
        if kinds and kinds <= {id(int), id(float)}:
            item = SOME_FLOAT if id(float) in kinds else UNKNOWN
        elif len(kinds) == 1 and len(items) <= MAX_OBJECTS // 2:
            self._count += len(items)
            arrays = map(peeking.array_of, tuple(items))
            unlike = {array and (array.dims, array.kind): array for array in arrays}
            if None not in unlike:
                item = join_all(self.kernel.machine, list(unlike.values()))
        return (Many(item, len(items)),)

    def _hint(self, thing: Any, name: str) -> Value:
        """An annotation that has been given a name, such as `Image = Float[Tensor, "c h w"]`."""
        cls, base, arguments = type(thing), MISSING, ()
        if is_one_of(cls, typing.TypeVar, typing.TypeVarTuple):
            return hints.Variable(thing.__name__, cls is typing.TypeVarTuple)
        if is_a(thing, type) and peeking.name_of(cls)[0].startswith("jaxtyping."):
            own = peeking.members_of(thing)
            if "dim_str" in own:
                base, arguments = own["dtype"], (own["array_type"], own["dim_str"])
        elif is_one_of(cls, types.UnionType, type(typing.Optional[int])):  # noqa: UP045
            base, arguments = typing.Union, thing.__args__
        elif is_one_of(cls, *_ALIASES, imported("dimtensor.core.annotations", "Annotation")):
            base, arguments = thing.__origin__, thing.__args__
        elif cls is type(typing.Unpack[tuple[int]]):
            base, arguments = typing.Unpack, thing.__args__
        if base is MISSING:
            return MISSING
        m, index = self.kernel.machine, self._items(arguments, name)
        return hinting.subscript(m, self.of(base, name), index, definitions.NOWHERE, m.frame.scope)

    def _object(self, thing: Any, name: str) -> Value:
        cls = type(thing)
        module, title = peeking.name_of(cls)
        reason = f"{name} is an object of class {title}, which has no rules"
        attributes = peeking.attributes_of(thing)
        if attributes is not None:
            if (special := layers.stand_in(self, thing, attributes, name)) is not MISSING:
                return special
            if type(known := self._class(thing, module)) is Class:
                instance: Instance = self.keep(thing, Instance(known))
                self.objects.add(instance)
                self._of_objects.add(id(cls))
                layers.fill(self, instance, thing, attributes, name)
                return instance
        if any(peeking.member(cls, sign) is not MISSING for sign in ("shape", "__array__")):
            return Array((self.kernel.machine.run(),), Kind.ANY, "", reason, untyped=True)
        opaque = Unknown(reason)
        opaque.derived = _Parts(functools.partial(self._attribute, id(thing), name))
        opaque.derived[hints.NONE] = False
        self.objects.add(opaque)
        return opaque

    def _class(self, thing: object, module: str) -> Value:
        """The class of an object whose methods are worth following."""
        has_rules = module.startswith(("dimtensor.", "numpy.random.")) or layers.is_layer(thing)
        is_container = any(is_a(thing, cls) for cls in (tuple, list, dict, set, int, str))
        is_wanted = (has_rules or self.kernel.is_own(module)) and not is_container
        return self.of(type(thing), "") if is_wanted else None

    def _attribute(self, identity: int, owner: str, name: str) -> Value:
        attributes = peeking.attributes_of(self.seen[identity][0]) or {}
        return self.of(attributes[name], f"{owner}.{name}") if name in attributes else MISSING

    def forget(self, value: Value, reason: str, change: Callable[[Any, Any, Value], None]) -> None:
        """Forget an object's attributes, as code that is not followed may replace them."""
        if type(value) is Unknown and type(value.derived) is _Parts:
            value.derived = {hints.NONE: False}
            value.reason = reason
        elif type(value) is Instance and value in self.objects:
            for name in list(value.slots):
                change(value, name, Unknown(reason))


_ALIASES = (types.GenericAlias, type(typing.Sequence[int]), type(typing.Literal[0]))


class _Parts(dict[Hashable, Any]):
    """`Unknown.derived`, in which an object's attributes turn up as they are read."""

    def __init__(self, read: Callable[[str], Value]) -> None:
        super().__init__()
        self._read = read

    def __contains__(self, key: Any) -> bool:
        is_attribute = type(key) is tuple and key[0] == "part" and type(key[1]) is str
        is_new = is_attribute and not super().__contains__(key)
        if is_new and (value := self._read(key[1])) is not MISSING:
            self[key] = value
        return super().__contains__(key)


def _has_plain_keys(mapping: dict[Any, Any]) -> bool:
    """Whether a dict is short, and can be read without a call of its keys' `__hash__`."""
    keys = dict.keys(mapping)
    return len(keys) <= sequences.MAX_ITEMS and all(is_one_of(type(k), str, int) for k in keys)


def _is_named_tuple(cls: type) -> bool:
    names = peeking.member(cls, "__match_args__")
    is_plain = all(
        peeking.member(cls, name) is vars(tuple)[name] for name in ("__getitem__", "__iter__")
    )
    return is_plain and type(names) is tuple and all(type(name) is str for name in names)
