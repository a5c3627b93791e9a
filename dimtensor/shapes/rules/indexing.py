"""The rules of `x[key]`, of assignment to it, and of `take` and its kin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ShapeError, ShapeIndexError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.basics import (
    as_shape,
    axis_index,
    is_one,
    product,
    promoted,
    tensor_spec,
    unify,
    unify_shapes,
)
from dimtensor.shapes.rules.broadcasting import broadcast, broadcast_dim, stretch
from dimtensor.shapes.rules.creation import scalar_or_tensor
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.spec import Kind, KindError, Spec, operand, show, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic


class IndexKindError(KindError, IndexError):
    """An index of the wrong type. NumPy raises an `IndexError` for it."""


def getitem(x: Spec, key: Any) -> Spec:
    entries = list(key) if isinstance(key, tuple) else [key]
    try:
        dims = _indexed(tensor_spec(x).dims, entries)
    except ShapeError as error:
        raise ShapeIndexError(str(error)) from None
    return Spec(dims, x.kind, spelled=x.spelled or any(entry is None for entry in entries))


def _indexed(dims: Sequence[Extent], entries: list[Any]) -> list[Extent]:
    parts = [
        e if e is None or e is ... or isinstance(e, slice) else index_spec(e, Kind.INT, Kind.BOOL)
        for e in entries
    ]
    spare = _unindexed_axes(len(dims), parts)
    result: list[Extent] = []
    picks: dict[int, Sequence[Extent]] = {}  # the shape of each int or array index, by position
    axis = place = 0
    for position, part in enumerate(parts):
        width = spare if part is ... else _width(part)
        if part is None:
            result.append(1)
        elif part is ...:
            result += dims[axis : axis + width]
        elif isinstance(part, slice):
            result.append(sliced(dims[axis], part))
        else:
            place = len(result)
            if part.kind is Kind.BOOL:
                _check_mask(part, dims, axis)
                picks[position] = [UNKNOWN]
            else:
                check_bounds(entries[position], dims[axis], axis)
                picks[position] = part.dims
        axis += width
    result += dims[axis:]
    # As in NumPy, the indices' common shape takes their place if they are neighbours, else leads.
    if picks and max(picks) - min(picks) >= len(picks):
        place = 0
    try:
        result[place:place] = broadcast(*picks.values())
    except ShapeError as error:
        shapes = " and ".join(show_shape(shape) for shape in picks.values() if shape)
        raise ShapeError(f"the indices {shapes} do not broadcast: {error}") from None
    return result


def index_spec(entry: Any, *kinds: Kind) -> Spec:
    """An entry of a key as an array of one of `kinds`."""
    try:
        spec = operand(entry)
    except KindError:
        allowed = "ints, slices, None, ..., and int or bool tensors"
        raise IndexKindError(f"an index is made of {allowed}, not {entry!r}") from None
    if isinstance(entry, list | tuple) and _is_empty(entry):
        return Spec(spec.dims, Kind.INT)
    if spec.kind is Kind.ANY:
        wanted = " or a ".join(f"{kind.name.title()}Tensor" for kind in kinds)
        fix = "convert it with astype, or check its dtype with realize"
        raise IndexKindError(f"an index must be an {wanted}, as a Tensor may hold floats; {fix}")
    if spec.kind not in kinds:
        fix = "convert it with astype(dt.int64)" if spec.dims else "divide with //, or use int()"
        raise IndexKindError(f"an index must hold ints, not {spec.kind.name.lower()}s; {fix}")
    return spec


def _is_empty(entry: Any) -> bool:
    return isinstance(entry, list | tuple) and all(map(_is_empty, entry))


def _width(part: Any) -> int:
    """How many axes an entry uses up. An Ellipsis takes what is left."""
    if part is None or part is ...:
        return 0
    return part.rank if isinstance(part, Spec) and part.kind is Kind.BOOL else 1


def _unindexed_axes(rank: int, parts: list[Any]) -> int:
    if sum(part is ... for part in parts) > 1:
        raise ShapeError("an index can have only one ...")
    if (used := sum(map(_width, parts))) > rank:
        raise ShapeError(f"too many indices, {used} for rank {rank}")
    return rank - used


def _check_mask(mask: Spec, dims: Sequence[Extent], first: int) -> None:
    for axis, dim in enumerate(mask.dims, first):
        if dim != 0:  # NumPy lets an empty mask select from any axis
            unify(dims[axis], dim, f"the dims of axis {axis} and of the mask")


def check_bounds(index: Any, dim: Extent, axis: int) -> None:
    """Raise if an int, or one in a list, is certain to lie outside an axis."""
    if isinstance(index, list | tuple):
        for item in index:
            check_bounds(item, dim, axis)
    elif isinstance(index, int | Symbolic) and (at_least(index, dim) or at_least(-index - 1, dim)):
        raise ShapeIndexError(
            f"index {show(index)} is out of range for axis {axis}, of {show(dim)}"
        )


def setitem(x: Spec, key: Any, value: Any) -> Spec:
    target, given = getitem(x, key), scalar_or_tensor(value)
    if given.kind is Kind.COMPLEX and x.kind < Kind.COMPLEX:
        raise KindError("a complex value does not fit in real data; take its real part")
    dims = list(given.dims)
    while len(dims) > target.rank and (is_one(dims[0]) or dims[0] is UNKNOWN):
        del dims[0]  # as NumPy allows
    try:
        stretch(dims, target.dims)
    except ShapeError as error:
        raise ShapeError(f"the value does not fit {show_shape(target.dims)}: {error}") from None
    return Spec(x.dims, x.kind)


def unindex(values: Spec, shape: Any, **_: Any) -> Spec:
    return Spec(as_shape(shape), values.kind)


def take(x: Spec, indices: Any, axis: Any) -> Spec:
    dims = list(tensor_spec(x).dims)
    if axis is None:
        dims, axis = [product(dims)], 0
    axis = axis_index(axis, len(dims))
    picked = index_spec(indices, Kind.INT)
    check_bounds(indices, dims[axis], axis)
    return Spec([*dims[:axis], *picked.dims, *dims[axis + 1 :]], x.kind)


def take_along_axis(x: Spec, indices: Any, axis: Any) -> Spec:
    picked = index_spec(tensor_spec(indices), Kind.INT)
    if tensor_spec(x).rank != picked.rank:
        fix = "; add the missing axis, as in indices[..., None]" * (picked.rank < x.rank)
        raise ShapeError(f"the ranks differ, {x.rank} and {picked.rank}{fix}")
    axis = axis_index(axis, x.rank)
    dims = [
        b if i == axis else broadcast_dim(a, b, f"the dims of axis {i}")
        for i, (a, b) in enumerate(zip(x.dims, picked.dims, strict=True))
    ]
    return Spec(dims, x.kind, spelled=indices.spelled)


def index_add(x: Spec, indices: Any, values: Any, axis: Any) -> Spec:
    taken = take(x, tensor_spec(indices), axis)
    if Kind.BOOL in (x.kind, tensor_spec(values).kind):
        raise KindError("bools do not add up; convert them with astype")
    try:
        unify_shapes(taken.dims, values.dims)
    except ShapeError as reason:
        raise ShapeError(f"the values must be {show_shape(taken.dims)}: {reason}") from None
    return Spec(x.dims, promoted(x.kind, values.kind))
