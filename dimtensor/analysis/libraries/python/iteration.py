"""`len`, `range`, `zip` and their kin. An iterator is a list of what it would give."""

from __future__ import annotations

from dimtensor.analysis.declared.signatures import bind, signature_of
from dimtensor.analysis.language import functions, loops, sequences
from dimtensor.analysis.libraries.natives import native
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import join_all
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Class,
    Dict,
    Function,
    Instance,
    Invalid,
    List,
    Many,
    Native,
    Range,
    Unknown,
    Value,
    is_stretch,
)
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN, Extent


def _items(m: Machine, call: Call, place: int = 0) -> tuple[Value, ...]:
    return sequences.items_of(m, call.get(place, default=()), call.node)


@native("builtins", "len")
def length(m: Machine, call: Call) -> Value:
    def one(value: Value) -> Value:
        value = unknowns.settled(m, value)
        if type(value) is Array:
            if not (dims := m.resolve_all(value.dims)):
                return m.report(call.node, "shape", "len: a tensor with no axes has no length")
            return sequences.pick(m, dims, 0)
        if type(value) is Unknown:
            tensor = value.derived.get(Array)
            dims = m.resolve_all(tensor.dims) if tensor else ()
            return sequences.pick(m, dims, 0) if dims else sequences.size_of(m, value)
        if type(value) is Instance and "<tuple>" not in value.slots:
            found = m.call(m.attribute(value, "__len__", call.node), call.passing())
            return UNKNOWN if type(found) is Unknown else found
        if type(value) in (List, Dict):
            return m.each(value.items, one)
        if value is None:
            raise Invalid
        return sequences.length(m, sequences.items_of(m, value, call.node))

    return m.each(call.get(0), one)


@native("builtins", "range")
def _range(m: Machine, call: Call) -> Value:
    if not 0 < len(call.args) < 4 or any(map(is_stretch, call.args)):
        return Range(UNKNOWN, UNKNOWN, UNKNOWN)
    sizes = [as_extent(m, value) for value in call.args]
    bounds: list[Extent] = [UNKNOWN if size is None else size for size in sizes]
    return Range(*([0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]))


@native("builtins", "slice")
def _slice(m: Machine, call: Call) -> Value:
    if any(map(is_stretch, call.args)):
        return slice(*(m.unknown("it came through *") for _ in range(3)))
    if not 0 < len(call.args) < 4:
        raise Invalid
    return slice(*call.args)


@native("builtins", "tuple")
@native("torch", "Size")
def _tuple(m: Machine, call: Call) -> Value:
    def one(value: Value) -> Value:
        is_list = type(value) is List
        return m.each(value.items, one) if is_list else sequences.items_of(m, value, call.node)

    return m.each(call.get(0, default=()), one)


def listed(m: Machine, call: Call) -> Value:
    return List(_tuple(m, call))


@native("tqdm", "trange")
@native("tqdm.auto", "trange")
def _progress(m: Machine, call: Call) -> Value:
    return m.call(m.external("builtins.range"), call.passing(*call.args))


@native("builtins", "iter")
@native("tqdm", "tqdm")
@native("tqdm.auto", "tqdm")
def _iter(m: Machine, call: Call) -> Value:
    """What is left of an iterator is not kept track of, so its items are not told apart."""
    items = _items(m, call)
    is_iter = getattr(getattr(call.node, "func", None), "id", "") == "iter"
    return List((Many(join_all(m, items)),) if is_iter and items else items, "collection")


@native("builtins", "next")
def _next(m: Machine, call: Call) -> Value:
    if type(source := m.narrow(call.get(0))) is Instance:
        return m.call(m.attribute(source, "__next__", call.node), call.passing())
    return sequences.any_item(m, [*_items(m, call), *call.args[1:2]])


@native("builtins", "reversed")
def _reversed(m: Machine, call: Call) -> Value:
    return List(sequences.sliced(m, _items(m, call), slice(None, None, -1)), "iterator")


@native("builtins", "sorted")
def _sorted(m: Machine, call: Call) -> Value:
    items = _items(m, call)
    if not call.kwargs and all(type(item) is int for item in items):
        return List(tuple(sorted(items)))
    return List((Many(join_all(m, items), sequences.length(m, items)),) if items else ())


@native("builtins", "enumerate")
def _enumerate(m: Machine, call: Call) -> Value:
    pairs: list[Value] = []
    place = as_extent(m, call.get(1, "start", 0))
    for item in _items(m, call):
        if is_stretch(item):
            like = Many(UNKNOWN) if type(item) is Run else item
            pairs.append(Many((UNKNOWN, like.item), sequences.length(m, [item]), like.is_extra))
        else:
            pairs.append((UNKNOWN if place is None else place, item))
        place = None if place is None or is_stretch(item) else place + 1
    return List(tuple(pairs), "iterator")


def zipped(m: Machine, columns: list[tuple[Value, ...]]) -> tuple[Value, ...]:
    rows: list[Value] = []
    for row in zip(*columns, strict=False):
        if any(map(is_stretch, row)):
            rests = [column[len(rows) :] for column in columns]
            counts = [sequences.length(m, rest) for rest in rests]
            count = counts[0] if counts.count(counts[0]) == len(counts) else UNKNOWN
            is_extra = any(type(item) is Many and item.is_extra for item in row)
            return (*rows, Many(tuple(join_all(m, rest) for rest in rests), count, is_extra))
        rows.append(row)
    return tuple(rows)


@native("builtins", "zip")
def _zip(m: Machine, call: Call) -> Value:
    row = m.narrow(call.args[0].item) if [*map(type, call.args)] == [Many] else None
    if type(row) is tuple and not any(map(is_stretch, row)):  # `zip(*pairs)` gives the columns
        return List(tuple((Many(item, call.args[0].count),) for item in row), "iterator")
    if any(map(is_stretch, call.args)):
        return m.unknown("it is a zip of any number of things")
    return List(zipped(m, [_items(m, call, place) for place in range(len(call.args))]), "iterator")


@native("itertools", "pairwise")
def _pairwise(m: Machine, call: Call) -> Value:
    items = _items(m, call)
    return List(
        zipped(m, [sequences.sliced(m, items, slice(*ends)) for ends in ((0, -1), (1, None))])
    )


@native("builtins", "map")
def _map(m: Machine, call: Call) -> Value:
    result, function = List((), "iterator"), call.get(0)

    def add(row: Value) -> None:
        item = m.call(function, call.passing(*row))
        sequences.update(m, result, lambda items: (*items, item))

    loops.over(m, _zip(m, call.rest()).items if not any(map(is_stretch, call.args)) else (), add)
    return (
        result if not any(map(is_stretch, call.args)) else m.unknown("it maps any number of things")
    )


@native("builtins", "filter")
@native("itertools", "filterfalse takewhile dropwhile")
def _filter(m: Machine, call: Call) -> Value:
    return List(_some(m, call.rest()).items, "iterator")


@native("itertools", "islice cycle compress")
@native("random", "sample choices")
def _some(m: Machine, call: Call) -> Value:
    """Any number of an iterable's items."""
    return List((Many(join_all(m, _items(m, call))),))


@native("random", "choice")
def _choice(m: Machine, call: Call) -> Value:
    return sequences.any_item(m, _items(m, call))


@native("itertools", "product")
def _product(m: Machine, call: Call) -> Value:
    if call.kwargs or call.more or any(map(is_stretch, call.args)):
        return m.unknown("it is a product of any number of things")
    columns = (_items(m, call, place) for place in range(len(call.args)))
    return List((Many(tuple(join_all(m, column) for column in columns)),))


@native("itertools", "chain")
def _chain(m: Machine, call: Call) -> Value:
    found: list[Value] = []
    for part in call.args:
        if is_stretch(part):
            items = sequences.items_of(m, join_all(m, [part]), call.node)
            found.append(Many(join_all(m, items)))
        else:
            found += sequences.items_of(m, part, call.node)
    return List(sequences.bounded(m, found), "iterator")


@native("itertools.chain", "from_iterable")
def _chain_all(m: Machine, call: Call) -> Value:
    return _chain(m, call.passing(*_items(m, call)))


@native("itertools", "repeat")
def _repeat(m: Machine, call: Call) -> Value:
    count = as_extent(m, call.get(1, "times", None))
    return List((Many(call.get(0), UNKNOWN if count is None else count),))


@native("contextlib", "contextmanager")
def _context_manager(m: Machine, call: Call) -> Value:
    """`with` gives what the generator is declared to yield."""
    function = call.get(0)
    if type(function) is not Function:
        return m.unknown("it is a context manager")

    def make(m: Machine, inner: Call) -> Value:
        if not (signature := signature_of(m, function)).result.has_shapes:
            bound = bind(m, signature, inner)[0]
            functions.forget(m, function, bound, functions.receiver_of(function, inner))
            return m.unknown("it is a context manager")
        item = sequences.any_item(m, sequences.items_of(m, m.call(function, inner), inner.node))
        manager = Instance(Class("contextmanager"), m.now)
        manager.slots["__enter__"] = Native("__enter__", lambda m, call: item)
        return manager

    return Native(function.name, make)
