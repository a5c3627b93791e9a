"""Tuples, lists and dicts: their items, lengths, indexing and unpacking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dimtensor.analysis.declared import hinting
from dimtensor.analysis.declared.hints import Hint
from dimtensor.analysis.language import changes, classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import MAX_LISTED, as_extent, spelled_out
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.facts import Facts
from dimtensor.analysis.state.joins import as_items, join, join_all, renew, same
from dimtensor.analysis.state.origins import origin_of
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    YIELDED,
    Array,
    Call,
    Cell,
    Choice,
    Dict,
    Instance,
    Invalid,
    List,
    Many,
    Node,
    Range,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import Poly, at_least
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic

MAX_ITEMS = 512
"""A longer tuple or list is known only by what its items have in common."""

STRIDED = Symbolic()
"""The variable of a range with a step. It gets no symbol, as `x[i : i + n]` may end short."""

Items = tuple[Value, ...]


def bounded(facts: Facts, items: Sequence[Value]) -> Items:
    if len(items) <= MAX_ITEMS:
        return tuple(items)
    return (Many(join_all(facts, items), length(facts, items)),)


def length(facts: Facts, items: Sequence[Value]) -> Extent:
    total: Extent = sum(not is_stretch(item) for item in items)
    for item in filter(is_stretch, items):
        total = total + (facts.rank([item]) if type(item) is Run else facts.resolve(item.count))
    return int(total) if isinstance(total, int) else total


def flattened(facts: Facts, items: Value) -> Items:
    """The content of a list, which may be a choice, as one tuple."""
    items = facts.narrow(items)
    if type(items) is Choice:
        items = join_all(facts, list(leaves(items)))
    return spelled_out(facts, items) if isinstance(items, tuple) else (Many(items),)


def items_of(m: Machine, value: Value, node: Node) -> Items:
    """What iterating over a value gives."""
    value = unknowns.settled(m, m.narrow(value))
    cls = type(value)
    if isinstance(value, tuple):
        return spelled_out(m, value)
    if cls is List:
        return flattened(m, value.items)
    if cls is Choice:
        options = [items_of(m, leaf, node) for leaf in leaves(value) if leaf is not None]
        return flattened(m, join_all(m, options))
    if cls is Dict:
        return column(flattened(m, value.items), 0)
    if cls is Range:
        return _numbers(m, value)
    if cls is str:
        return bounded(m, value)
    if cls is Array and (dims := m.resolve_all(value.dims)):
        is_open = type(dims[0]) is Run
        rest = ((Run(), *dims[2:]) if is_open else dims[1:]) if value.library else (Run(),)
        row: Value = replace(value, dims=rest, spelled=False)
        if not rest and value.library == "numpy" and value.kind is Kind.ANY:
            row = Unknown("the array may hold objects")
        return spelled_out(m, (Many(row, UNKNOWN if is_open else dims[0]),))
    if isinstance(value, Hint):
        return (hinting.unpacked(value),)
    if cls is Instance:
        if names := fields_of(value):
            return tuple(m.attribute(value, name, node) for name in names)
        if type(method := m.attribute(value, "__iter__", node)) is not Unknown:
            iterator = m.call(method, Call(node, ()))
            if type(iterator) is not Instance:
                return items_of(m, iterator, node)
            mark, step = m.mark(), m.attribute(iterator, "__next__", node)
            m.call(step, Call(node, ()))
            changes.forget_since(m, mark, "it changes with each item")
            return (Many(m.call(step, Call(node, ()))),)
    if cls is Unknown and ITEMS in value.derived:
        return value.derived[ITEMS]  # type: ignore[no-any-return]
    reason = value.reason if cls is Unknown else "it is an item of something that is not followed"
    count = size_of(m, value) if cls is Unknown else UNKNOWN
    return (Many(Unknown(reason), count),)


def fields_of(instance: Instance) -> tuple[str, ...]:
    """The names of a named tuple's items."""
    if "<tuple>" in instance.slots or instance.cls.record != "tuple":
        return tuple(instance.slots.get("<tuple>", ()))
    return tuple(classes.fields(instance.cls))


def size_of(facts: Facts, value: Unknown) -> Extent:
    """The length of an unknown value."""
    if ITEMS in value.derived:
        return length(facts, value.derived[ITEMS])
    if "len" not in value.derived:
        part = Unknown(value.reason, value.name and f"len({value.name})", value.made_in)
        value.derived["len"] = unknowns.as_size(part)
    return facts.resolve(value.derived["len"])  # type: ignore[no-any-return]


def column(pairs: Items, place: int) -> Items:
    """The keys, or the values, of a dict."""
    return tuple(
        replace(p, item=part(p.item, place)) if type(p) is Many else part(p, place) for p in pairs
    )


def part(pair: Value, place: int) -> Value:
    return pair[place] if isinstance(pair, tuple) and len(pair) == 2 else Unknown("it is in a dict")


def _numbers(facts: Facts, numbers: Range) -> Items:
    start, stop, step = map(facts.resolve, (numbers.start, numbers.stop, numbers.step))
    if {type(start), type(stop), type(step)} == {int} and step:
        listed = range(start, stop, step)
        if not listed[MAX_LISTED:]:
            return tuple(listed)
    if step in (1, -1):
        count = (stop - start) * step
        return (Many(UNKNOWN, count if at_least(count, -1) else UNKNOWN),)
    return (Many(STRIDED),)


def any_item(facts: Facts, items: Sequence[Value]) -> Value:
    return renew(facts, standing_for(facts, items))


def standing_for(facts: Facts, items: Sequence[Value]) -> Value:
    """One value for some items. A change to it may be one to any of them, and need not be."""
    like = join_all(facts, items)
    _note_originals(facts, like, [item.item if type(item) is Many else item for item in items])
    return like


def _note_originals(facts: Facts, like: Value, items: list[Value]) -> None:
    for one in leaves(like):
        if type(one) in (List, Dict, Instance):
            cells = [leaf for item in items for leaf in leaves(item) if type(leaf) is type(one)]
            found = [own for cell in (one, *cells) for own in originals(facts, cell)]
            facts.interned["originals", one] = tuple(dict.fromkeys([*cells, *found]))
        elif type(one) is tuple:
            rows = [item for item in items if type(item) is tuple and len(item) == len(one)]
            for inner, *cells in zip(one, *rows, strict=True):
                _note_originals(facts, inner, cells)


def originals(facts: Facts, picked: Cell) -> tuple[Cell, ...]:
    """What a list, a dict or an object may be that has been picked from among several."""
    found: tuple[Cell, ...] = facts.interned.get(("originals", picked), ())
    return found


def pick(facts: Facts, items: Items, index: Value) -> Value:
    """`items[index]`, for an int."""
    if type(index) is not int:
        return any_item(facts, items)
    side = items if index >= 0 else items[::-1]
    place = index if index >= 0 else -1 - index
    for at, item in enumerate(side[: place + 1]):
        if is_stretch(item):
            if type(item) is Run and item.name and at == len(side) - 1:
                return _axis_of(facts, item, place - at, index >= 0)
            is_inside = type(item) is Many and at == place and at_least(item.count, 1)
            return any_item(facts, [item] if is_inside else side[at:])
    if place >= len(side):
        raise Invalid
    return side[place]


def _axis_of(facts: Facts, run: Run, place: int, from_front: bool) -> Extent:
    """One axis of a run, which must then have it. Only the last ones are kept track of."""
    origin = origin_of(run)
    if not run.loose:
        return UNKNOWN
    index = place if from_front else -1 - place
    if not from_front:
        places = range(index - origin.behind, -origin.behind)
        names = [f"{origin.where}.shape[{i}]" * bool(origin.where) for i in places]
        axes = [facts.size(name, is_axis=True, like=origin) for name in names]
        rest = facts.run(origin.where, like=origin)
        origin_of(rest).ahead, origin_of(rest).behind = origin.ahead, -places.start
        origin_of(rest).is_declared = origin.is_declared
        facts.bind_run(run, (rest, *axes))
        return axes[0]
    if index not in origin.axes:
        name = f"{origin.where}.shape[{origin.ahead + index}]" * bool(origin.where)
        origin.axes[index] = facts.size(name, is_axis=True, like=origin)
    return origin.axes[index]


def sliced(facts: Facts, items: Items, index: slice) -> Items:
    given = (index.start, index.stop, index.step)
    bounds: list[Any] = [None if type(b) is Unknown else as_extent(facts, b) for b in given]
    start, stop, step = bounds
    if all(type(b) is int or g is None for b, g in zip(bounds, given, strict=True)) and step != 0:
        at = [place for place, item in enumerate(items) if is_stretch(item)]
        if not at:
            return items[start:stop:step]
        if (start, stop, step) == (None, None, -1):
            return tuple(Run() if type(item) is Run else item for item in items[::-1])
        if (
            step in (None, 1)
            and (cut := _cut(facts, items, start, stop, at[0], len(items) - 1 - at[-1])) is not None
        ):
            return cut
    item = join_all(facts, items)
    return (Run() if isinstance(item, int | Symbolic) and Run in map(type, items) else Many(item),)


def _cut(facts: Facts, items: Items, start: Any, stop: Any, front: int, back: int) -> Items | None:
    """A slice whose bounds can be placed among the items before or after the stretches."""
    if all(bound is None or -back <= bound <= front for bound in (start, stop)):
        crossed = start is not None and stop is not None and start < 0 <= stop
        return None if crossed else items[start:stop]
    if type(run := items[-1 - back]) is Run and run.loose and run.name:
        reach = -min(start or 0, stop or 0) - back
        if reach > 0 and not front and max(start or 0, stop or 0) <= 0:
            _axis_of(facts, run, reach - 1, from_front=False)
            return spelled_out(facts, items)[start:stop]
    if len(items) == 1 and type(run) is Many and (start or 0) >= 0 >= (stop or 0):
        count = run.count - (start or 0) + (stop or 0)
        return (Many(run.item, count if at_least(count, -1) else UNKNOWN),)
    return None


def matches(key: Value, wanted: Value) -> bool | None:
    """Whether two keys of a dict are equal, if that is known."""
    if (key is wanted and type(key) is not Unknown) or same(key, wanted):
        return True
    if type(key) in (int, float, bool) and type(wanted) in (int, float, bool):
        return bool(key == wanted)
    is_open = (Unknown, Choice, Symbolic, Poly, tuple, Array, Instance)
    return None if type(key) in is_open or type(wanted) in is_open else False


def look_up(m: Machine, pairs: Items, key: Value, absent: Value = MISSING) -> Value:
    """The value under a key; `absent` if there is none."""
    possible = []
    for pair in reversed(pairs):
        verdict = None if type(pair) is Many else matches(part(pair, 0), key)
        if verdict is not False:
            possible.append(part(pair.item if type(pair) is Many else pair, 1))
        if verdict:
            return any_item(m, possible) if possible[1:] else possible[0]
    if not possible:
        if absent is MISSING:
            raise Invalid
        return absent
    found = any_item(m, possible + [absent] * (absent is not MISSING))
    if (
        type(key) is Unknown
        and type(default := unknowns.default_of(key)) in (str, int)
        and any(matches(part(pair, 0), default) for pair in pairs if type(pair) is not Many)
    ):
        return m.likely(look_up(m, pairs, default), found)
    return found


def with_pair(pairs: Items, key: Value, value: Value) -> Items:
    for place, pair in enumerate(pairs):
        if (
            type(pair) is not Many
            and matches(part(pair, 0), key)
            and all(type(p) is not Many and matches(p[0], key) is False for p in pairs[place + 1 :])
        ):
            return (*pairs[:place], (key, value), *pairs[place + 1 :])
    is_known = matches(key, MISSING) is False
    return (*pairs, (key, value) if is_known else Many((key, value)))


def with_item(facts: Facts, items: Items, index: Value, value: Value) -> Items:
    """The items of a list after `items[index] = value`."""
    if len(items) == 1 and type(like := items[0]) is Many and type(like.item) in (slice, int):
        count = facts.resolve(like.count)
        if isinstance(index, Poly) and isinstance(back := index - count, int) and back < 0:
            index = int(back)
        if type(index) is int and abs(index) < MAX_LISTED and not like.is_extra:
            near = (like.item,) * (index + 1 if index >= 0 else -index)  # the list must have them
            rest = Many(like.item, count - len(near))
            items = (*near, rest) if index >= 0 else (rest, *near)
    if type(index) is int:
        side = items[: index + 1] if index >= 0 else items[index:]
        if len(side) == (index + 1 if index >= 0 else -index) and not any(map(is_stretch, side)):
            place = index % len(items)
            return (*items[:place], value, *items[place + 1 :])
    count = UNKNOWN if type(index) is slice else length(facts, items)
    return (Many(join_all(facts, [*items, value]), count),)


def update(m: Machine, target: List | Dict, change: Any) -> None:
    """Change the items of a list or a dict, on each side if they are a choice."""

    def changed(items: Value) -> Value:
        items = m.narrow(items)
        if type(items) is Choice:
            return replace(items, yes=changed(items.yes), no=changed(items.no))
        return bounded(m, change(spelled_out(m, items)))

    if YIELDED in target.slots:
        unknowns.escape(m, target, "it changes after it has been yielded")
        return
    for one in (others := originals(m, target)):
        m.set(one, ITEMS, as_items(join(m, one.slots[ITEMS], changed(one.slots[ITEMS]))))
    if target not in others:
        m.set(target, ITEMS, changed(target.slots[ITEMS]))


def unpack(m: Machine, items: Items, names: Sequence[str], star: int | None) -> list[Value] | None:
    """One value for each of some targets, of which one may be starred. None if they do not fit."""
    before = len(names) if star is None else star
    after = 0 if star is None else len(names) - star - 1
    at = [place for place, item in enumerate(items) if is_stretch(item)]
    spare = before + after - (len(items) - len(at))
    if (spare < 0 and star is None) or (spare > 0 and not at):
        return None
    if len(at) == 1 and type(run := items[at[0]]) is Run and run.loose and run.name:
        if star is None:
            m.learn_rank(run, spare, names[at[0] : at[0] + spare])
        elif (missing := after - (len(items) - 1 - at[0])) > 0 and before >= at[0]:
            _axis_of(m, run, missing - 1, from_front=False)
        items = spelled_out(m, items)
    elif len(at) == 1 and star is None:
        like = UNKNOWN if type(run) is Run else run.item
        items = (*items[: at[0]], *(renew(m, like) for _ in range(spare)), *items[at[0] + 1 :])
    values = [pick(m, items, place) for place in range(before)]
    if star is not None:
        values.append(List(sliced(m, items, slice(before, -after or None))))
    return values + [pick(m, items, place) for place in range(-after, 0)]


def distinct(facts: Facts, pairs: Sequence[Value]) -> Items:
    """The items of a dict that is made from some pairs, whose keys may repeat."""
    if all(
        type(pair) is tuple and len(pair) == 2 and type(pair[0]) in (str, int) for pair in pairs
    ):
        return bounded(facts, [*dict(pairs).items()])
    found: Items = ()
    for pair in bounded(facts, pairs):
        is_pair = type(pair) is not Many
        found = with_pair(found, part(pair, 0), part(pair, 1)) if is_pair else (*found, pair)
    return found
