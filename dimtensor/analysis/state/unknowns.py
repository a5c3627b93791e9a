"""What an unknown value turns out to be, by how it is used: a size, a tensor or a test."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable

from dimtensor.analysis.state.facts import Facts, set_default
from dimtensor.analysis.state.origins import (
    NAMELESS_RUN,
    Origin,
    Standing,
    new_run,
    new_size,
    origin_of,
)
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    Array,
    Choice,
    Dict,
    Function,
    Instance,
    List,
    Many,
    Pass,
    Test,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Symbol, as_atom
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent

SIZE, FORMULA, DEFAULT, WHOLE, LENGTHS = "size", "formula", "default", "whole", "lengths"
TIED = "tied"
"""Marks what an object has made of its arguments, in a constructor that was not followed."""
_PUT_OFF, COMPARED = "size, if it is no tensor", "compared"

_SETTING = re.compile(r"(cfg|config|args|hparams)\.\w+$|(^|[._])eps(ilon)?$")
_ONE_SIZE = re.compile(
    r"^(n|d|num)(_|$)|(^|_)(dim|features|channels?|heads|classes|planes|width|len|length)$"
    r"|^(hidden|embed\w*|vocab|batch|intermediate|head|model)(_size)?$"
    r"|^dim_(?!.*(s|list|tuple|shape|size|order)$)"
)
_OR_DATA = re.compile(
    r"(?!(n|num|in|out)_)(\w+_)?features|hidden|embed(s|dings?|ded)?|batch|heads?|channels?|classes"
    r"|[dn]|num|d_(?!model|head|ff|k$|v$|inner|embed|state)\w+"
)


def part_of(value: Unknown, key: Hashable, suffix: str) -> Value:
    """An attribute or an item, which is the same one each time."""
    if ("part", key) not in value.derived:
        name = value.name and f"{value.name}{suffix}"
        value.derived["part", key] = Unknown(value.reason, name, value.made_in, value.is_input)
        value.derived["part", key].derived[WHOLE] = value
    return value.derived["part", key]


def call_method(method: Unknown) -> None:
    """Forget the tensors that were read off an unknown object, as its method may replace them."""
    whole = method.derived.get(WHOLE)
    is_reader = method.name.endswith((".get", ".keys", ".items", ".values"))
    if whole is not None and not is_reader:
        forget_parts(whole)
        owner = whole.derived.get(WHOLE)
        if owner is not None and owner.derived.get(("part", "__dict__")) is whole:
            forget_parts(owner)


def forget_parts(whole: Unknown) -> None:
    """Forget the tensors and the sizes that an unknown object has been seen to hold."""
    for key, part in list(whole.derived.items()) if Array not in whole.derived else ():
        is_part = type(key) is tuple and key[0] == "part"
        if is_part and (type(part) is not Unknown or Array in part.derived):
            del whole.derived[key]


def call_it(value: Value, name: str) -> None:
    """Note the variable that holds a value. If that turns out a size, it is shown by this name."""
    if type(value) is Choice:
        value.name = value.name or name
    elif type(value) is Unknown:
        value.variable = value.variable or name


def as_size(value: Unknown) -> Extent:
    """What it is, given that it is an int."""
    if SIZE not in value.derived:
        if _PUT_OFF in value.derived:
            value.derived[SIZE] = value.derived.pop(_PUT_OFF)
        elif (formula := value.derived.get(FORMULA)) is not None:
            value.derived[SIZE] = formula()
            name = value.name or value.variable
            if type(part := as_atom(value.derived[SIZE])) is Symbol and name.isidentifier():
                origin_of(part).label = origin_of(part).label or name
        else:
            standing = Standing.SETTING if value.is_input else Standing.FREE
            name = without_owner(value.name)
            where = value.name if "." in value.name else "a parameter" * value.is_input
            origin = Origin(standing, where, value.made_in, label=value.variable)
            value.derived[SIZE] = new_size(name, origin)
    size: Extent = value.derived[SIZE]
    return size


def without_owner(name: str) -> str:
    """`len(config.depths)` is shown as `len(depths)`. A dot in a key stays."""
    return re.sub(r"[^(]*\.(?![^\[]*\])", "", name)


def put_off_size(value: Unknown) -> None:
    """Take back that it is an int: `ids != 0` shows that only once it is tested."""
    value.derived[_PUT_OFF] = value.derived.pop(SIZE)


def is_size(value: Unknown) -> bool:
    """Whether it has been used as an int."""
    return SIZE in value.derived and Array not in value.derived


def is_one_size(value: Unknown) -> bool:
    """Whether it has been used as an int, or is a setting whose name says that it is one."""
    name = value.name.rpartition(".")[2].lower()
    is_named = value.is_input and Array not in value.derived and _ONE_SIZE.search(name)
    return is_size(value) or int in value.derived or LENGTHS in value.derived or bool(is_named)


def may_be_data(value: Unknown) -> bool:
    """Whether only its name says that it is one size, and tensors have such names too."""
    return not is_number(value) and bool(_OR_DATA.fullmatch(value.name))


def may_be_lengths(value: Unknown) -> bool:
    """Whether only its name says that it is one size. It may be one for each item of a batch."""
    name = value.name.rpartition(".")[2].lower()
    is_named = name.endswith(("len", "length")) and "max" not in name
    return (is_named or LENGTHS in value.derived) and not is_number(value)


def text(made_in: Pass) -> Unknown:
    """A string that is not known."""
    value = Unknown("it is a string", made_in=made_in)
    value.derived[str] = True
    return value


def is_number(value: Unknown) -> bool:
    """Whether it is no tensor, as a size, a field of a config or what is computed from those."""
    is_field = value.is_input and Array not in value.derived and is_setting(value.name)
    return float in value.derived or is_size(value) or int in value.derived or is_field


def is_setting(name: str) -> bool:
    return bool(_SETTING.search(name))


def as_tensor(facts: Facts, value: Unknown, library: str = "") -> Array:
    """What it is, given that it has a shape. With `library`, it is a tensor from here on."""
    if Array not in value.derived:
        origin = Origin(Standing.FREE, value.name, value.made_in)
        origin.of_input = value.is_input and value.name.isidentifier()
        run = new_run(NAMELESS_RUN, origin)
        value.derived[Array] = Array((run,), Kind.ANY, "", value.reason, untyped=True)
    if library and (value, Array) not in facts.known.slots:
        facts.set(facts.known, (value, Array), library)
    tensor: Array = value.derived[Array]
    library = facts.known.slots.get((value, Array), "")
    return Array(tensor.dims, Kind.ANY, library, tensor.reason, untyped=True)


def settled(facts: Facts, value: Value) -> Value:
    """A value, as a tensor if it is an unknown one that has been used as one."""
    if type(value) is Unknown and (value, Array) in facts.known.slots:
        return as_tensor(facts, value)
    return value


def as_test(value: Unknown, key: Hashable, by_default: bool | None = None) -> Test:
    """The answer to a question about it, which is the same each time."""
    if ("test", key) not in value.derived:
        test = value.derived["test", key] = Test(value.made_in)
        test.vague = test.negated.vague = not value.is_input
        test.is_tied = test.negated.is_tied = TIED in value.derived
        if by_default is not None and DEFAULT in value.derived:
            set_default(test, by_default)
    found: Test = value.derived["test", key]
    return found


def default_of(value: Unknown) -> Value:
    return value.derived.get(DEFAULT, MISSING)


FILLED = "<filled>"
"""The slot with the keys and values that a `KVCache` was seen to get."""


def escape(facts: Facts, value: Value, reason: str) -> None:
    """Forget what a list or a dict holds, as code that is not followed may change it."""
    for leaf in leaves(value):
        if type(leaf) is Test:
            facts.note_tested(leaf)
        elif type(leaf) is Instance and FILLED in leaf.slots:
            facts.set(leaf, FILLED, MISSING)
        elif type(leaf) is List:
            for items in leaves(leaf.slots.get(ITEMS, ())):
                for item in items if isinstance(items, tuple) else ():
                    if type(one := item.item if type(item) is Many else item) is Instance:
                        escape(facts, one, reason)
            facts.set(leaf, ITEMS, (Many(Unknown(reason)),))
        elif type(leaf) is Dict:
            facts.set(leaf, ITEMS, (Many((Unknown(reason), Unknown(reason))),))
        elif type(leaf) is Function and leaf.scope.function is not None:
            _escape_closure(facts, leaf, reason)


def _escape_closure(facts: Facts, function: Function, reason: str) -> None:
    """Forget the variables that a closure sets, and the lists and dicts that it changes."""
    slots = function.scope.slots
    for node in ast.walk(function.node):
        if type(node) is ast.Nonlocal:
            for name in slots.keys() & node.names:
                facts.set(function.scope, name, Unknown(reason))
        elif (
            type(node) is ast.Attribute
            or (type(node) is ast.Subscript and type(node.ctx) is not ast.Load)
        ) and type(held := slots.get(getattr(node.value, "id", ""))) in (List, Dict):
            escape(facts, held, reason)
