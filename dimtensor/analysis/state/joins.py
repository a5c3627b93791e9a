"""One value for two: exactly, as a `Choice`, or roughly, by what they have in common."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dimtensor.analysis.state.facts import Facts
from dimtensor.analysis.state.origins import is_nameless, labelled, origin_of
from dimtensor.analysis.state.sizes import one_of
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    Array,
    Choice,
    Dict,
    External,
    Function,
    Instance,
    List,
    Many,
    Native,
    Partial,
    Record,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import Poly, Symbol, as_atom
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN, Symbolic

MAX_BRANCHES = 5
"""The most values that are kept apart in one variable."""
MAX_FUNCTIONS = 12
"""The same for functions, such as those of a table of activations."""
MAX_DEPTH = 6
"""How far into tuples, lists and objects two values are compared."""

FAILED = "an error above"
_PLAIN = (frozenset, int, bool, float, str, bytes, complex, External, Kind)


def same(a: Value, b: Value) -> bool:
    if a is b:
        return True
    cls = type(a)
    if cls is not type(b):
        return False
    if cls is Array:
        is_alike = a.dims == b.dims and a.kind is b.kind and a.library == b.library
        return bool(is_alike and a.item == b.item)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if cls is Many:
        return same(a.item, b.item) and same(a.count, b.count) and a.is_extra == b.is_extra
    if cls is Choice:
        return a.test is b.test and same(a.yes, b.yes) and same(a.no, b.no)
    if cls is Partial:
        return same((a.function, a.args), (b.function, b.args)) and not (a.kwargs or b.kwargs)
    if cls is slice:
        return same((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    return (cls in _PLAIN or isinstance(a, Poly)) and a == b


def has_failed(value: Value) -> bool:
    return type(value) is Unknown and value.reason == FAILED


def choose(facts: Facts, test: Test, yes: Value, no: Value, within: frozenset[Test]) -> Value:
    """The value that is `yes` where a test holds, and `no` elsewhere."""
    if type(yes) is Choice and test in (yes.test, yes.test.negated):
        yes = yes.yes if test is yes.test else yes.no
    if type(no) is Choice and test in (no.test, no.test.negated):
        no = no.no if test is no.test else no.yes
    if yes is MISSING or (has_failed(yes) and no is not MISSING):
        return no
    if no is MISSING or has_failed(no) or same(yes, no):
        return yes
    if type(yes) is type(no) is Unknown and not (yes.is_input and no.is_input):
        return Unknown(yes.reason, made_in=facts.now)
    options = leaves(yes) + leaves(no)
    if both := _if_alike(facts, options):
        return both
    if _are_aligned(yes, no) and not any(type(item) is Run for item in (*yes, *no)):
        items = zip(yes, no, strict=True)
        return _like(yes, [choose(facts, test, a, b, within) for a, b in items])
    choice = Choice(test, yes, no, within)
    if len(options) <= MAX_BRANCHES:
        return choice
    rough = renew(facts, joined := join_all(facts, options))
    if type(joined) is Array and not joined.run:
        _label_axes(facts, rough, joined, options)
    usual, path = choice, []
    while type(usual) is Choice and usual.test.default is not None:
        path.append(usual.test if usual.test.default else usual.test.negated)
        usual = usual.yes if usual.test.default else usual.no
    guard = facts.all_of(path)
    if type(usual) is Array and isinstance(guard, Test) and len(leaves(rough)) < MAX_BRANCHES - 1:
        return Choice(guard, usual, rough, within)  # what the defaults give stays exact
    return rough


def _label_axes(facts: Facts, rough: Array, joined: Array, options: Sequence[Value]) -> None:
    """Show an axis in which some tensors differ by the names that it has in them."""
    shapes = [facts.resolve_all(one.dims) for one in options if type(one) is Array]
    for axis, size in enumerate(rough.dims):
        if joined.dims[axis] is UNKNOWN and UNKNOWN not in (sizes := [s[axis] for s in shapes]):
            origin_of(size.atom).label = one_of(map(labelled, sizes))


def _if_alike(facts: Facts, options: tuple[Value, ...]) -> Array | None:
    """One tensor for some that differ only in axes of which nothing is known."""
    if type(options[0]) is not Array or any(type(one) is not Array for one in options):
        return None
    if len({(one.kind, one.library, one.spelled) for one in options}) > 1:
        return None
    if any(one.source and (type(one.source) is not Array or 1 in one.dims) for one in options):
        return None  # what it was made from says whether it may stretch
    shapes = [facts.resolve_all(one.dims) for one in options]
    if len({*map(len, shapes)}) > 1:
        return None
    for column in zip(*shapes, strict=True):
        if column.count(column[0]) < len(column) and not (
            len({*map(type, column)}) == 1 and all(map(_is_blank, column))
        ):
            return None
    return with_symbols(facts, join_all(facts, options))


def _is_blank(dim: Any) -> bool:
    """Whether an axis or a run has no name, and nothing could be learned of it by a later test."""
    part = dim if type(dim) is Run else as_atom(dim)
    if not (isinstance(part, Run | Symbol) and is_nameless(dim)):
        return False
    origin = origin_of(part)
    is_told = origin.of_input or origin.is_declared or origin.label
    return not (is_told or origin.varies or origin.choice)


def _are_aligned(a: Value, b: Value) -> bool:
    tuples = isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)
    return tuples and not any(type(item) is Many for item in (*a, *b))


def _like(model: tuple[Value, ...], items: Sequence[Value]) -> tuple[Value, ...]:
    if type(model) is not Record:
        return tuple(items)
    record = Record(items)
    record.names = model.names
    return record


def join_all(facts: Facts, values: Sequence[Value]) -> Value:
    """What holds for each of some values, or for each item of a sequence."""
    items = [UNKNOWN if type(v) is Run else v.item if type(v) is Many else v for v in values]
    if not items:
        return Unknown("an item of something empty")
    return functools.reduce(lambda a, b: join(facts, a, b), items)


def join(facts: Facts, a: Value, b: Value, depth: int = 0) -> Value:
    """What two values have in common. That is `a` itself if it already covers `b`.

    A size that differs is `UNKNOWN`, which is no one size: see `renew`.
    """
    if b is MISSING or has_failed(b) or same(a, b):
        return a
    if a is MISSING or has_failed(a):
        return b
    if type(a) is Unknown and not (a.is_input or a.derived):
        return a
    groups: dict[Any, Value] = {}
    options = [*leaves(a), *leaves(b)]
    for value in options:
        if type(value) is Unknown:
            return Unknown(value.reason)
        key = _family(value)
        groups[key] = _join_alike(facts, groups[key], value, depth) if key in groups else value
    first, *others = joined = list(groups.values())
    kept = list(leaves(a))
    if (
        len(kept) == len(joined)
        and all(x is y for x, y in zip(kept, joined, strict=True))
        and (type(a) is not Choice or a.test.vague)
    ):
        return a
    are_functions = all(type(one) in (Function, Native) for one in joined)
    most = MAX_FUNCTIONS if are_functions else MAX_BRANCHES
    if len(joined) > most or Unknown in map(type, joined):
        return Unknown("it is one of too many things")
    for other in others:
        first = Choice(facts.test(vague=True), first, other)
    return first


def _family(value: Value) -> Any:
    if isinstance(value, bool | Test):
        return bool
    if isinstance(value, int | Symbolic) and not isinstance(value, Kind):
        return int
    if type(value) is float or value is SOME_FLOAT:
        return float
    if type(value) is Instance:
        return value.cls
    if isinstance(value, tuple):
        return tuple
    if type(value) is Function:
        return value.node
    return type(value) if isinstance(value, Array | List | Dict | str | Kind | slice) else id(value)


def _join_alike(facts: Facts, a: Value, b: Value, depth: int) -> Value:
    family = _family(a)
    if same(a, b):
        return a
    if family is bool:
        return a if isinstance(a, Test) and a.vague else facts.test(vague=True)
    if family is int:
        return a if facts.resolve(a) == facts.resolve(b) is not UNKNOWN else UNKNOWN
    if family is float:
        return SOME_FLOAT
    if family is slice:
        return a if a.start is a.stop is UNKNOWN else slice(UNKNOWN, UNKNOWN)
    if family is Kind:
        return Kind.ANY
    if family is Array:
        return _join_arrays(facts, a, b)
    if depth < MAX_DEPTH:
        if family is tuple:
            return _join_tuples(facts, a, b, depth + 1)
        if family in (List, Dict):
            items = join(facts, a.slots[ITEMS], b.slots[ITEMS], depth + 1)
            return a if items is a.slots[ITEMS] else family(as_items(items))
        if type(a) is Instance:
            return _join_instances(facts, a, b, depth + 1)
    return Unknown("it differs between branches or passes of a loop")


def as_items(value: Value) -> Value:
    """The content of a list or a dict, from what a join has left of it."""
    return (Many(value),) if type(value) is Unknown else value


def _join_arrays(facts: Facts, a: Array, b: Array) -> Array:
    ours = facts.resolve_all(a.dims)
    dims = join_dims(ours, facts.resolve_all(b.dims))
    kind = a.kind if a.kind is b.kind else Kind.ANY
    library = a.library if a.library == b.library else ""
    covered = len(dims) == len(ours) and all(x is y for x, y in zip(dims, ours, strict=True))
    if covered and (kind, library) == (a.kind, a.library) and a.item is None:
        return a
    reason = a.reason or b.reason or "it differs between branches or passes of a loop"
    untyped = a.untyped or b.untyped or a.kind is not b.kind
    return Array(dims, kind, library, reason, untyped, a.spelled and b.spelled, True)


def join_dims(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    def column(x: Any, y: Any) -> Any:
        if type(x) is Run:
            return x if x is y or x.name is None else Run()
        return x if x == y else UNKNOWN

    if [type(x) is Run for x in a] == [type(y) is Run for y in b]:
        return tuple(map(column, a, b))
    shared = 0
    for x, y in zip(reversed(a), reversed(b), strict=False):
        if type(x) is Run or type(y) is Run:
            break
        shared += 1
    last = [column(a[i], b[i]) for i in range(-shared, 0)]
    while last and last[0] is UNKNOWN:
        del last[0]
    front = 0
    for x, y in zip(a[: len(a) - len(last)], b[: len(b) - len(last)], strict=False):
        if type(x) is Run or x is UNKNOWN or x != y:
            break
        front += 1
    is_open = a[front:] and type(a[front]) is Run and a[front].name is None
    return (*a[:front], a[front] if is_open else Run(), *last)


def _join_tuples(facts: Facts, a: tuple[Value, ...], b: tuple[Value, ...], depth: int) -> Value:
    a, b = (facts.resolve_all(t) if Run in map(type, t) else t for t in (a, b))
    if len(a) == len(b) and not any(map(is_stretch, (*a, *b))):
        items = [join(facts, x, y, depth) for x, y in zip(a, b, strict=True)]
        return a if all(x is y for x, y in zip(items, a, strict=True)) else _like(a, items)
    fixed = 0
    while fixed < min(len(a), len(b)) and not is_stretch(a[fixed]) and same(a[fixed], b[fixed]):
        fixed += 1
    rest = [UNKNOWN if type(v) is Run else v.item if type(v) is Many else v for v in a[fixed:]]
    rest += [UNKNOWN if type(v) is Run else v.item if type(v) is Many else v for v in b[fixed:]]
    item = functools.reduce(lambda x, y: join(facts, x, y, depth), rest) if rest else MISSING
    last = a[-1] if len(a) == fixed + 1 else None
    is_open = type(last) is Many and last.count is UNKNOWN and (last.is_extra or not fixed)
    if item is MISSING or (is_open and last.item is item):  # type: ignore[union-attr]
        return a
    return (*a[:fixed], Many(item, is_extra=True))


def _join_instances(facts: Facts, a: Instance, b: Instance, depth: int) -> Instance:
    slots = {
        name: join(facts, a.slots.get(name, MISSING), b.slots.get(name, MISSING), depth)
        for name in a.slots | b.slots
    }
    arguments = {
        cls: {
            key: join(facts, dim, b.arguments.get(cls, {}).get(key, UNKNOWN))
            for key, dim in own.items()
        }
        for cls, own in a.arguments.items()
    }
    unchanged = all(value is a.slots.get(name) for name, value in slots.items())
    if unchanged and arguments == a.arguments and not (a.pending or b.pending or a.lazy):
        return a
    both = Instance(a.cls, facts.now)
    both.slots, both.arguments, both.given = slots, arguments, a.given or b.given
    if a.pending or b.pending:  # what `__init__` would set is not known
        both.slots = {}
    return both


def renew(facts: Facts, value: Value, depth: int = 0) -> Value:
    """One of the values that a join stands for, with symbols of its own for the sizes that vary."""
    cls = type(value)
    if value is UNKNOWN or (cls is Poly and facts.resolve(value) is UNKNOWN):
        return facts.size()
    if cls is Array:
        return with_symbols(facts, value)
    if cls is Unknown:
        is_shared = value.made_in.over or not value.is_input
        return Unknown(value.reason, made_in=facts.now) if is_shared else value
    if cls is Test and (value.vague or value.made_in.over):
        return facts.test(vague=True)
    if depth < MAX_DEPTH:
        if cls is Choice:
            test = renew(facts, value.test)
            yes, no = (renew(facts, side, depth + 1) for side in (value.yes, value.no))
            return Choice(test, yes, no, value.within)
        if isinstance(value, tuple):
            return _like(value, [renew(facts, item, depth + 1) for item in value])
    return value


def with_symbols(facts: Facts, array: Array) -> Array:
    """A tensor with a new symbol for each of its dims that has none."""
    dims, is_new = [*facts.resolve_all(array.dims)], False
    for axis, dim in enumerate(dims):
        if dim is UNKNOWN:
            dims[axis], is_new = facts.size(is_axis=True), True
        elif type(dim) is Run and dim.name is None:
            dims[axis], is_new = facts.run(), True
    return replace(array, dims=tuple(dims)) if is_new else array
