"""`x[key]`, assignment to it, and the functions that gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.libraries.table import Effect
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    like,
    no_more,
    position,
    ranked,
    resized,
    torch,
    whole_number,
)
from dimtensor.analysis.libraries.torch.elementwise import fits, together
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Symbol, as_atom, symbols
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import need_rank, product, promoted, unify, unify_shapes
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.indexing import check_bounds, take_along_axis
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.spec import Kind, Spec, operand, show_shape
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided


def _entries(key: Any) -> list[Any]:
    """The entries of a key. A short list that holds more than numbers is read as a tuple."""
    if isinstance(key, list) and not all(isinstance(item, Extent) for item in key):
        if any(item is SOMETHING for item in key) or len(key) >= 32:
            raise Undecided
        return key
    return list(key) if isinstance(key, tuple) else [key]


def _index(entry: Any) -> Any:
    """An entry as an int, a slice, None, an Ellipsis, or a `Spec` of ints or of bools."""
    if isinstance(entry, bool | list | tuple):
        spec = _listed_index(entry)
    elif isinstance(entry, Spec):
        spec = entry
    elif entry is None or entry is ... or isinstance(entry, Extent | slice):
        return entry
    else:
        raise Undecided
    kind = choose((Kind.INT, Kind.BOOL)) if spec.kind is Kind.ANY else spec.kind
    if kind > Kind.INT:
        raise Undecided
    return UNKNOWN if kind is Kind.INT and not spec.dims else Spec(spec.dims, kind)


def _listed_index(entry: Any) -> Spec:
    if not isinstance(entry, list | tuple):
        if (spec := operand(entry)).dims:
            raise Undecided
        return spec
    first = _listed_index(entry[0]) if entry else Spec((), Kind.INT)
    return Spec([len(entry), *first.dims], first.kind)


def _width(part: Any) -> int:
    if isinstance(part, Spec) and part.kind is Kind.BOOL:
        return part.rank
    return part is not None and part is not ...


def _slice(dim: Extent, part: slice) -> Extent:
    if isinstance(part.step, int) and part.step < 0:
        raise ShapeError("a slice's step must be positive; reverse an axis with flip")
    bounds = (part.start, part.stop, part.step)
    return sliced(dim, slice(*(None if b is None else whole_number(b) for b in bounds)))


@torch.method("__getitem__")
def getitem(input: Spec, key: Any) -> Spec:
    """Ints drop their axes first, so unlike NumPy's they never move the axes of other indices."""
    parts = [_index(entry) for entry in _entries(key)]
    if sum(part is ... for part in parts) > 1:
        raise Undecided
    if (used := sum(map(_width, parts))) > input.rank:
        raise ShapeError(f"too many indices, {used} for rank {input.rank}")
    dims: list[Extent] = []
    picks: list[Sequence[Extent]] = []
    places = set()
    axis = 0
    for part in parts:
        width = input.rank - used if part is ... else _width(part)
        if part is None or part is ...:
            dims += [1] if part is None else input.dims[axis : axis + width]
        elif isinstance(part, slice):
            dims.append(_slice(input.dims[axis], part))
        elif isinstance(part, Spec):
            picks.append(_picked(part, input.dims, axis))
            places.add(len(dims))
        else:
            check_bounds(part, input.dims[axis], axis)
        axis += width
    dims += input.dims[axis:]
    place = min(places) if len(places) == 1 else 0
    try:
        dims[place:place] = broadcast(*picks)
    except ShapeError as error:
        shapes = " and ".join(map(show_shape, picks))
        raise ShapeError(f"the indices {shapes} do not broadcast: {error}") from None
    return Spec(dims, input.kind, spelled=input.spelled or any(part is None for part in parts))


def _picked(index: Spec, dims: Sequence[Extent], first: int) -> Sequence[Extent]:
    if index.kind is Kind.INT:
        return index.dims
    for axis, dim in enumerate(index.dims, first):
        unify(dims[axis], dim, f"the dims of axis {axis} and of the mask")
    return [UNKNOWN]


@torch.method("__setitem__")
def setitem(input: Spec, key: Any, value: Spec) -> None:
    target = getitem(input, key)
    extra = max(value.rank - target.rank, 0)
    for dim in value.dims[:extra]:
        unify(dim, 1, f"the value has more axes than {show_shape(target.dims)}, and their dims")
    fits(Spec(value.dims[extra:], value.kind), target, "the value")


@torch.function("index_put index_put_", method=True)
def index_put(input: Spec, indices: Any, values: Any, accumulate: Any = False) -> Spec:
    return like(input)


@torch.function("select", method=True)
def select(input: Spec, dim: Any, index: Any) -> Spec:
    need_rank(input, 1)
    axis = position(dim, input.rank)
    check_bounds(whole_number(index), input.dims[axis], axis)
    return resized(input, axis, [])


@torch.function("index_select", method=True)
def index_select(input: Spec, dim: Any, index: Spec) -> Spec:
    count = product(ranked(index, 0, 1, what="the index"))
    return resized(input, position(dim, input.rank), [count][: input.rank])


@torch.function("index_add index_copy index_reduce", method=True)
@torch.method("index_add_ index_copy_ index_reduce_")
def index_add(input: Spec, dim: Any, index: Spec, source: Spec, *_: Any, **__: Any) -> Spec:
    wanted = index_select(input, dim, index).dims
    if input.rank and source.rank:
        unify_shapes(source.dims, wanted, f"the source must be {show_shape(wanted)}")
    return like(input)


@torch.function("index_fill", method=True)
@torch.method("index_fill_")
def index_fill(input: Spec, dim: Any, index: Spec, value: Any) -> Spec:
    index_select(input, dim, index)
    return like(input)


def _covers(tensor: Spec, index: Spec, free: int | None, what: str) -> None:
    """Raise unless the index has the tensor's rank, and but for one axis lies within it."""
    if 0 in index.dims:
        return
    if max(tensor.rank, 1) != max(index.rank, 1):
        fix = "; add the missing axis, as in index[..., None]" * (index.rank < tensor.rank)
        ranks = f"{tensor.rank} and {index.rank}"
        raise ShapeError(f"the ranks of {what} and the index differ, {ranks}{fix}")
    for axis, (limit, count) in enumerate(zip(tensor.dims, index.dims, strict=False)):
        if axis != free:
            no_more(count, limit, f"axis {axis} of the index")
            if free is not None and _is_mixed_up(tensor, index, axis, free):
                unify(limit, count, f"the dims of axis {axis} of {what} and of the index")


def _is_mixed_up(tensor: Spec, index: Spec, axis: int, free: int) -> bool:
    """An index may be shorter. But its axes seem exchanged, or `dim` seems meant for this one."""
    limit, count = tensor.dims[axis], index.dims[axis]
    is_moved = limit in index.dims or count in tensor.dims
    are_names = all(type(as_atom(dim)) is Symbol for dim in (limit, count))
    are_others = bool(symbols(limit) and symbols(count)) and not symbols(limit) & symbols(count)
    are_others &= 1 in (len(symbols(limit)), len(symbols(count)))
    return (are_others and is_moved) or (are_names and tensor.dims[free] == index.dims[free])


@torch.function("gather", method=True, effect=Effect.BOUNDS)
def gather(input: Spec, dim: Any, index: Spec, *, sparse_grad: Any = False) -> Spec:
    _covers(input, index, position(dim, input.rank), "the input")
    return like(index, input.kind)


@torch.function("scatter scatter_add scatter_reduce", method=True, effect=Effect.BOUNDS)
@torch.method("scatter_ scatter_add_ scatter_reduce_", effect=Effect.BOUNDS)
def scatter(input: Spec, dim: Any, index: Spec, src: Any = None, *_: Any, **__: Any) -> Spec:
    gather(input, dim, index)
    if isinstance(src, Spec) and src.rank:
        _covers(src, index, None, "the source")
    return like(input)


@torch.function("take", method=True)
def take(input: Spec, index: Spec) -> Spec:
    return like(index, input.kind)


@torch.function("take_along_dim", method=True)
def take_along_dim(input: Spec, indices: Spec, dim: Any = None) -> Spec:
    if dim is None:
        return Spec([product(indices.dims)], input.kind)
    need_rank(input, 1)
    return take_along_axis(input, like(indices, Kind.INT), position(dim, input.rank))


@torch.function("masked_select", method=True)
def masked_select(input: Spec, mask: Spec) -> Spec:
    broadcast(input.dims, mask.dims)
    return Spec([UNKNOWN], input.kind)


@torch.function("nonzero argwhere", method=True)
def nonzero(input: Spec, *, as_tuple: Any = False) -> Spec | tuple[Spec, ...]:
    if flag(as_tuple):
        return (Spec([UNKNOWN], Kind.INT),) * max(input.rank, 1)
    return Spec([UNKNOWN, input.rank], Kind.INT)


@torch.function("where")
def where(
    condition: Spec, input: Spec | None = None, other: Spec | None = None
) -> Spec | tuple[Spec, ...]:
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    return together(lambda _, *kinds: promoted(*kinds), condition, input, other)


@torch.method("where")
def where_method(input: Spec, condition: Spec, other: Spec) -> Spec | tuple[Spec, ...]:
    return where(condition, input, other)


@torch.function("bucketize")
def bucketize(input: Spec, boundaries: Spec, **_: Any) -> Spec:
    ranked(boundaries, 1, what="the boundaries")
    return like(input, Kind.INT)


@torch.function("searchsorted")
def searchsorted(sorted_sequence: Spec, input: Spec, **_: Any) -> Spec:
    need_rank(sorted_sequence, 1, "the sorted sequence")
    if sorted_sequence.rank > 1:
        unify_shapes(sorted_sequence.dims[:-1], input.dims[:-1], "only the last axis may differ")
    return like(input, Kind.INT)
