"""The methods of lists, dicts and strs, and classes that wrap a list or a dict."""

from __future__ import annotations

import functools
from typing import Any

from dimtensor.analysis.language import operators, sequences
from dimtensor.analysis.language.expressions import pairs_of
from dimtensor.analysis.libraries.natives import NATIVES, native, native_class
from dimtensor.analysis.libraries.python.iteration import length, listed
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.joins import join_all
from dimtensor.analysis.state.values import (
    CONTENT,
    MISSING,
    Call,
    Class,
    Dict,
    Instance,
    Invalid,
    List,
    Many,
    Native,
    Unknown,
    Value,
    is_stretch,
)
from dimtensor.shapes.unknown import UNKNOWN


def _shuffled(m: Machine, items: tuple[Value, ...], count: Any = UNKNOWN) -> tuple[Value, ...]:
    return (Many(join_all(m, items), count),) if items else ()


def _place(items: tuple[Value, ...], index: Value) -> int | None:
    """Where an index falls, if no stretch lies between it and its end."""
    if type(index) is not int or not -len(items) <= index < len(items):
        return None
    passed = items[: index + 1] if index >= 0 else items[index:]
    return None if any(map(is_stretch, passed)) else index % len(items)


@native("builtins.list", "append")
def _append(m: Machine, call: Call) -> None:
    item = call.get(1)
    operators.check_items(m, call.args[0], (item,), call.node)
    sequences.update(m, call.args[0], lambda items: (*items, item))


@native("builtins.list", "extend")
def _extend(m: Machine, call: Call) -> None:
    added = sequences.items_of(m, call.get(1), call.node)
    operators.check_items(m, call.args[0], added, call.node)
    sequences.update(m, call.args[0], lambda items: (*items, *added))


@native("builtins.list", "insert")
def _insert(m: Machine, call: Call) -> None:
    index, item = m.resolve(call.get(1)), call.get(2)
    operators.check_items(m, call.args[0], (item,), call.node)

    def change(items: tuple[Value, ...]) -> tuple[Value, ...]:
        if type(index) is int and (index == 0 or not any(map(is_stretch, items))):
            return (*items[:index], item, *items[index:])
        return _shuffled(m, (*items, item))

    sequences.update(m, call.args[0], change)


@native("builtins.list", "pop")
def _pop(m: Machine, call: Call) -> Value:
    index = m.resolve(call.get(1, default=-1))

    def change(items: tuple[Value, ...]) -> tuple[Value, ...]:
        place = _place(items, index)
        return _shuffled(m, items) if place is None else (*items[:place], *items[place + 1 :])

    item = operators.subscript(m, call.args[0], index, call.node, m.frame.scope)
    sequences.update(m, call.args[0], change)
    return item


@native("builtins.list", "appendleft")
def _append_left(m: Machine, call: Call) -> None:
    """A deque is a list here."""
    _insert(m, call.passing(call.get(0), 0, call.get(1)))


@native("builtins.list", "popleft")
def _pop_left(m: Machine, call: Call) -> Value:
    return _pop(m, call.passing(call.get(0), 0))


@native("builtins.list", "reverse")
def _reverse(m: Machine, call: Call) -> None:
    sequences.update(
        m, call.args[0], lambda items: sequences.sliced(m, items, slice(None, None, -1))
    )


@native("builtins.list", "sort")
@native("random", "shuffle")
@native("numpy.random", "shuffle")
def _sort(m: Machine, call: Call) -> None:
    if type(target := m.narrow(call.get(0))) is List:
        sequences.update(m, target, lambda items: _shuffled(m, items, sequences.length(m, items)))


@native("builtins.list", "index count")
@native("builtins.tuple", "index count")
@native("builtins.str", "index count find")
def _index(m: Machine, call: Call) -> Value:
    return UNKNOWN


@native("builtins.list", "copy")
@native("builtins.dict", "copy")
def _copy(m: Machine, call: Call) -> Value:
    return type(call.args[0])(call.args[0].items)


def _pairs(m: Machine, call: Call) -> tuple[Value, ...]:
    return sequences.flattened(m, call.args[0].items)


@native("builtins.dict", "items")
def _items(m: Machine, call: Call) -> Value:
    return List(_pairs(m, call), "collection")


@native("builtins.dict", "keys")
def _keys(m: Machine, call: Call) -> Value:
    return List(sequences.column(_pairs(m, call), 0), "collection")


@native("builtins.dict", "values")
def _values(m: Machine, call: Call) -> Value:
    return List(sequences.column(_pairs(m, call), 1), "collection")


@native("builtins.dict", "get")
def _get(m: Machine, call: Call) -> Value:
    absent = call.get(2, default=None)
    return m.each(call.get(1), lambda key: sequences.look_up(m, _pairs(m, call), key, absent))


@native("builtins.dict", "pop")
def _remove(m: Machine, call: Call) -> Value:
    key, item = m.narrow(call.get(1)), _get(m, call)

    def change(pairs: tuple[Value, ...]) -> tuple[Value, ...]:
        verdicts = [
            type(p) is not Many and sequences.matches(sequences.part(p, 0), key) for p in pairs
        ]
        kept = tuple(pair for pair, verdict in zip(pairs, verdicts, strict=True) if not verdict)
        return _shuffled(m, kept) if None in verdicts else kept

    sequences.update(m, call.args[0], change)
    return item


@native("builtins.dict", "setdefault")
def _set_default(m: Machine, call: Call) -> Value:
    key, value = m.narrow(call.get(1)), _get(m, call)
    sequences.update(m, call.args[0], lambda pairs: sequences.with_pair(pairs, key, value))
    return value


@native("builtins.dict", "update")
def _update(m: Machine, call: Call) -> None:
    source = m.narrow(call.get(1, default=()))
    if isinstance(source, tuple | List):
        added = sequences.items_of(m, source, call.node)
    else:
        added = pairs_of(m, source.slots.get(CONTENT) if type(source) is Instance else source)
    added = (*added, *pairs_of(m, None) * call.more, *call.kwargs.items())
    operators.check_items(m, call.args[0], sequences.column(added, 1), call.node)
    sequences.update(m, call.args[0], lambda pairs: sequences.distinct(m, [*pairs, *added]))


def dictionary(m: Machine, call: Call) -> Dict:
    made = Dict()
    _update(m, call.after(made))
    return made


def _text_method(name: str, m: Machine, call: Call) -> Value:
    """A method of a str, where all its arguments are constants."""
    args = [
        sequences.items_of(m, v, call.node) if type(v) is List else m.resolve(v) for v in call.args
    ]
    parts = [part for arg in args for part in (arg if isinstance(arg, tuple) else [arg])]
    if call.kwargs or not all(type(part) in (str, int) for part in parts):
        return m.unknown("it is a string")
    try:
        result = getattr(str, name)(*args)
    except (TypeError, ValueError):
        raise Invalid from None
    is_long = isinstance(result, str) and len(result) > operators.MAX_TEXT
    return (
        m.unknown("it is a string")
        if is_long
        else List(tuple(result))
        if name == "split"
        else result
    )


for _name in ("lower", "upper", "strip", "split", "join", "startswith", "endswith", "replace"):
    native("builtins.str", _name)(functools.partial(_text_method, _name))


def wrapper(name: str, content: type[List] | type[Dict], *bases: Class) -> Class:
    """A class whose instances behave as a list or a dict does."""
    cls = native_class(name, *bases)
    prefix = f"builtins.{content.__name__.lower()}."

    def held(m: Machine, call: Call) -> Call:
        receiver = call.get(0)
        if type(receiver) is content:
            return call
        if type(receiver) is not Instance:
            raise Invalid
        unknown = Unknown(f"what the {name.rpartition('.')[2]} holds is not known")
        absent = content((Many(unknown if content is List else (unknown, unknown)),))
        held = m.narrow(receiver.slots.get(CONTENT))
        if type(held) is not content:
            m.set(receiver, CONTENT, held := absent)
        return call.rest().after(held)

    def initialize(m: Machine, call: Call) -> None:
        given = call.rest()
        given.args = tuple(arg for arg in given.args if arg is not None)
        given.kwargs = {} if content is List else given.kwargs
        is_open = call.more or any(map(is_stretch, given.args)) or (content is List and call.kwargs)
        if not is_open and type(call.get(0)) is Instance:
            m.set(call.get(0), CONTENT, (listed if content is List else dictionary)(m, given))

    def item(m: Machine, call: Call) -> Value:
        found = operators.subscript(m, held(m, call).args[0], call.get(1), call.node, m.frame.scope)
        if type(call.get(1)) is not slice or type(found) is not List:
            return found
        part = Instance(cls, m.now)
        part.slots[CONTENT] = found
        return part

    def extended(m: Machine, call: Call) -> Value:
        _extend(m, held(m, call))
        return call.args[0]

    own = {key: NATIVES[key] for key in NATIVES if key.startswith(prefix) and "__" not in key}
    methods: dict[str, Any] = {
        key.removeprefix(prefix): lambda m, call, method=method: method.apply(m, held(m, call))
        for key, method in own.items()
    }
    methods |= {
        "__init__": initialize,
        "__getitem__": item,
        "__iadd__": extended,
        "__setitem__": lambda m, call: operators.assign_item(
            m, held(m, call).get(0), call.get(1), call.get(2), call.node
        ),
        "__iter__": lambda m, call: held(m, call).args[0],
        "__len__": lambda m, call: length(m, held(m, call)),
    }
    cls.members |= {key: Native(f"{name}.{key}", apply) for key, apply in methods.items()}
    return cls


def _exactly(cls: Class, make: Any) -> None:
    """Let a class make a plain list or dict, though its subclasses wrap one."""
    cls.members["__new__"] = Native(
        cls.name, lambda m, call: make(m, call.rest()) if call.args[0] is cls else MISSING
    )


_LIST, _DICT = wrapper("builtins.list", List), wrapper("builtins.dict", Dict)
_exactly(_LIST, listed)
_exactly(_DICT, dictionary)
NATIVES["collections.OrderedDict"] = _DICT


@native("collections", "deque")
def _deque(m: Machine, call: Call) -> Value:
    is_bounded = len(call.args) > 1 or call.kwargs
    return (
        m.unknown("it is a bounded deque") if is_bounded else List(listed(m, call).items, "deque")
    )
