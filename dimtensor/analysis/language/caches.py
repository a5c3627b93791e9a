"""A `KVCache()` gets its dims from what is put in it, and not from its constructor.

They only say what its `keys` and `values` are, and refuse nothing: one object here may stand for
the caches of several layers, and an emptied cache takes any dims. What differs becomes unknown.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dimtensor.analysis.declared import hints, solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import ClassHint, Solution, TensorHint
from dimtensor.analysis.declared.signatures import Signature
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.joins import join_all
from dimtensor.analysis.state.unknowns import FILLED
from dimtensor.analysis.state.values import (
    ITEMS,
    MISSING,
    Array,
    Function,
    Instance,
    List,
    Many,
    Value,
    leaves,
)
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import UNKNOWN

_CLASS, _READERS = "KVCache", ("keys", "values")


def after_call(
    m: Machine,
    function: Function,
    signature: Signature,
    bound: dict[str, Value],
    solution: Solution,
    receiver: Instance | None,
) -> Value:
    """Note what a call of dimtensor's own puts in caches. Gives what it reads, or `MISSING`."""
    if receiver is None or (cls := function.owner) is None:
        return MISSING
    if cls.name != _CLASS:
        for parameter in signature.named:
            for hint in hints.walk(parameter.hint):
                if isinstance(hint, ClassHint) and hint.cls.name == _CLASS and hint.arguments[2:]:
                    dims = [hints.as_dims(one)[0] for one in hint.arguments]
                    for cache in _instances(m, bound.get(parameter.name)):
                        _fill(m, cache, [*dims, dims[-1]][:4], solution)
    elif function.name == "length":
        return m.size("cached")
    elif function.name == "append":
        _fill(m, receiver, [variable.dim for variable in cls.parameters[:4]], solution)
    elif (held := _held(m, receiver)) is None:
        return MISSING
    elif function.name == "reorder":
        sizes = [cls.parameters[0].dim, held[0].dims[1], held[0].dims[3], held[1].dims[3]]
        _fill(m, receiver, sizes, solution)
    elif function.name in _READERS and not solving.arguments_of(m, receiver, cls):
        return Array(held[_READERS.index(function.name)].dims, Kind.ANY, "dimtensor")
    return MISSING


def _instances(m: Machine, value: Value) -> Iterator[Instance]:
    for leaf in leaves(m.narrow(value)):
        if type(leaf) is Instance:
            yield leaf
        elif type(leaf) is List:
            yield from _instances(m, leaf.slots.get(ITEMS))
        elif isinstance(leaf, tuple):
            for item in leaf:
                yield from _instances(m, item.item if type(item) is Many else item)


def _held(m: Machine, cache: Instance) -> tuple[Array, ...] | None:
    """Its keys and values, on the paths on which it has any."""
    pairs = [x for x in leaves(m.narrow(cache.slots.get(FILLED))) if type(x) is tuple]
    held = join_all(m, pairs) if pairs else None
    return held if type(held) is tuple and [*map(type, held)] == [Array, Array] else None


def _fill(m: Machine, cache: Instance, dims: list[Any], solution: Solution) -> None:
    batch, heads, *sizes = (
        UNKNOWN if hints.variables_in(dim) else dim for dim in hints.filled(tuple(dims), solution)
    )
    maker = Maker(m, {}, False, "a cache grows")
    shapes = [TensorHint((batch, heads, UNKNOWN, size), Kind.ANY, "dimtensor") for size in sizes]
    new, old = tuple(map(maker.value, shapes)), _held(m, cache)
    m.set(cache, FILLED, new if old is None else join_all(m, [old, new]))
