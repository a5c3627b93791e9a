"""Turns a rule's answer into a value, and gives it to those who hold a tensor that changed."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Effect, Object
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.aliases import may_give_itself, rebind
from dimtensor.analysis.ops.forms import ARITHMETIC
from dimtensor.analysis.ops.items import note_item
from dimtensor.analysis.ops.likelihood import even_part, note_fit, window_rank
from dimtensor.analysis.ops.operands import Reader
from dimtensor.analysis.ops.uses import Use
from dimtensor.analysis.state.agreement import note_together
from dimtensor.analysis.state.joins import with_symbols
from dimtensor.analysis.state.origins import NAMELESS, has_nameless, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    MISSING,
    POSITIONS,
    Array,
    Dict,
    Instance,
    List,
    Many,
    Record,
    Value,
)
from dimtensor.dims import ConstDim
from dimtensor.shapes.algebra import (
    Poly,
    Symbol,
    as_atom,
    symbols,
)
from dimtensor.shapes.spec import Kind, Run, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Symbolic

_PICKS = frozenset({"argmax", "argmin", "gather", "max", "min"})
"""An axis of 1 that these keep was not put there to be stretched."""
_COUNTS = frozenset({"__getitem__", "where", "nonzero", "argwhere", "masked_select"})
_RANGES = frozenset({"arange", "linspace"})


def conclude(use: Use, reader: Reader, result: Any) -> Value:
    m, name = use.m, use.entry.name
    model, is_blamed = _model(use, reader)
    if type(result) is Spec and len(result.dims) > 3 and _is_blank_run(result.dims[0]):
        fixed = [dims for dims in reader.shapes if Run not in map(type, dims)]
        batches = [d for d in fixed if d and any(origin_of(s).is_axis for s in symbols(d[0]))]
        batches = [dims for dims in batches if dims[-1] != 1]  # that is the scale itself
        if result.rank - 1 in map(len, batches) and len(fixed) < len(reader.arrays):
            m.lost_rank = True
            if m.is_guessing:  # a mask or a scale seldom has more axes than what it is for
                result = Spec(result.dims[1:], result.kind)
    if is_blamed and type(result) is Spec and reader.arrays[1:] and ARITHMETIC.fullmatch(name):
        dims = [UNKNOWN if _may_be_stretched(dim) else dim for dim in result.dims]
        result = Spec(dims, result.kind, spelled=result.spelled)
    if result is None and use.entry.rule.__annotations__.get("return") == "Spec":
        result = Spec([Run()], Kind.ANY)
    value = _value(use, reader, result, model, True)
    if type(value) is Array and not is_blamed and m.is_showing and has_nameless(value.dims):
        m.note_unknown(use.call.node, value)
    if type(value) is Array and reader.shapes:
        first = reader.shapes[0]
        if window_rank(name):
            _note_windows(first, value.dims)
        if m.is_guessing:
            note_fit(use, first, value.dims)
        if name == "trace" and len(first) == 2 and not any(map(_is_firm, first)):
            m.note_compared(*first)  # a trace is seldom taken of what is not square
        if use.library.name == "dimtensor" and len(reader.shapes) == 1:
            _note_splits(m, first, value.dims)
    if type(value) is Array and not value.dims:
        note_item(use, value)
    if name in _COUNTS and not is_blamed:
        _note_counts(m, name, value, reader)
    if use.entry.effect is Effect.RESHAPES:
        rebind(m, use.call.args[0], value)
    elif model.library == "torch" and type(out := use.call.kwargs.get("out")) is Array:
        rebind(m, out, value)  # PyTorch resizes it
    elif may_give_itself(name) and use.call.args and type(value) is type(use.call.args[0]) is Array:
        value.alias = use.call.args[0].alias or use.call.args[0]
    return value


def _model(use: Use, reader: Reader) -> tuple[Array, bool]:
    """All but the dims of a result, and whether an argument leaves some size unknown."""
    name, library, arrays = use.entry.name, use.library.name, reader.arrays
    untyped, held = library != "dimtensor" or bool(reader.unknowns), name in _PICKS
    is_blamed, reason = bool(reader.unknowns), ""
    for array, dims in zip(arrays, reader.shapes, strict=True):
        untyped |= array.untyped
        held |= array.held and array.spelled and 1 in dims
        if not reason and has_nameless(dims):
            is_blamed, reason = True, array.reason
    for unknown in reader.unknowns:
        reason = reason or unknown.reason
    if library in ("einops", "einx"):
        library = arrays[0].library if arrays else ""
    untyped &= "div" not in name or "floor" in name
    reason = reason or f"a size from {name} is not known"
    model = Array((), Kind.ANY, library, reason, untyped, held=held)
    if name in _RANGES:
        model.source = POSITIONS
    elif len(arrays) == 1:
        (array,) = arrays
        kept = array.spelled or array.source is POSITIONS
        model.source = array.source if kept and type(array.source) is not Instance else array
    return model, is_blamed


def _value(use: Use, reader: Reader, result: Any, model: Array, is_one: bool) -> Value:
    if isinstance(result, Spec):
        m, sizes, is_open = use.m, [], False
        dim: Any
        for dim in result.dims:
            if type(dim) is Run:
                dim, is_open = reader.original(dim), is_open or not dim.name
            elif type(dim) is ConstDim:
                dim = int(dim)
            elif type(dim) is not Poly or type(dim.atom) is not Symbol:
                dim = m.simple(even_part(dim) if m.is_guessing else dim)
                is_open |= dim is UNKNOWN
            sizes.append(dim)
        dims = tuple(sizes)
        kind = Kind.ANY if result.kind is reader.guess else result.kind
        array = Array(
            dims, kind, model.library, model.reason, model.untyped, result.spelled, model.held
        )
        array.source = model.source if result.spelled or model.source is POSITIONS else None
        if len(dims) > 1:
            note_together(m, dims)
        return with_symbols(m, array) if is_one and is_open else array
    if type(result) is Run and use.entry.name == "broadcast_shapes" and not result.name:
        return use.m.run()  # so that all that is given this shape has the same batch
    if type(result) is Run:
        return (
            reader.original(result)
            if result.name
            else Many(_value(use, reader, result.item, model, False), result.count)
        )
    if isinstance(result, tuple | list):
        items = tuple(_value(use, reader, item, model, is_one) for item in result)
        if names := getattr(result, "_fields", ()):
            items = Record(items)
            items.names = names
        return List(items) if type(result) is list else items
    if type(result) is dict:
        return Dict(tuple((k, _value(use, reader, v, model, is_one)) for k, v in result.items()))
    if type(result) is Object:
        return Instance(use.m.external(f"{use.library.name}.{result.kit}"), use.m.now)
    if result is None or result is SOMETHING:
        return (use.m.number if use.entry.name == "item" else use.m.unknown)(model.reason)
    is_number = isinstance(result, int) and not isinstance(result, bool | Kind)
    return int(result) if is_number else UNKNOWN if type(result) is Symbolic else result


def _note_windows(old: tuple[Any, ...], new: tuple[Any, ...]) -> None:
    """Mark the sizes that count the places of a window."""
    for before, after in zip(old[:1:-1], new[::-1], strict=False):
        if type(part := as_atom(after)) is Symbol and part.name == NAMELESS and after != before:
            origin_of(part).varies = any(origin_of(s).of_input for s in symbols(before))


def _note_counts(m: Machine, name: str, value: Value, reader: Reader) -> None:
    """Mark the size that a mask gives, which is one size wherever that mask is used."""
    results = [one for one in (value if type(value) is tuple else [value]) if type(one) is Array]
    is_alone = len(reader.arrays) == 1 and name != "__getitem__"  # as in `nonzero(x)`
    if is_alone or any(
        array.kind is Kind.BOOL for array in reader.arrays[len(reader.arrays) > 1 :]
    ):
        dims = [dim for one in results for dim in one.dims]
        counts = [dim for dim in dims if type(as_atom(dim)) is Symbol and is_nameless(dim)]
        counts *= len(counts) == len(results)
        masks = [array for array in reader.arrays if is_alone or array.kind is Kind.BOOL]
        for count in counts:
            origin_of(count.atom).varies = True
            m.assume_equal(count, m.interned.setdefault(("count", *masks), count))


def _note_splits(m: Machine, old: tuple[Any, ...], new: tuple[Any, ...]) -> None:
    """Remember into which parts an axis was split, until those are put in another order."""
    if len(new) == len(old) + 1 and Run not in map(type, (*old, *new)):
        axis = next((i for i, dim in enumerate(old) if dim != new[i]), None)
        if axis is not None and old[axis + 1 :] == new[axis + 2 :] and isinstance(old[axis], Poly):
            m.set(m.known, ("split", old[axis]), new[axis : axis + 2])
    elif len(new) == len(old) and new != old:
        for key in [key for key in m.known.slots if type(key) is tuple and key[0] == "split"]:
            if all(part in old and part in new for part in m.known.slots[key]):
                m.set(m.known, key, MISSING)


def _is_firm(dim: Any) -> bool:
    return type(dim) is not Poly or any(origin_of(part).standing for part in dim.symbols)


def _may_be_stretched(dim: Any) -> bool:
    """Whether a size is 1 on some path."""
    choice = type(part := as_atom(dim)) is Symbol and origin_of(part).choice
    return bool(choice and 1 in (choice.yes, choice.no))


def _is_blank_run(dim: object) -> bool:
    return type(dim) is Run and not dim.name
