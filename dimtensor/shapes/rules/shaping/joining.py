"""The rules of ops that join tensors, or cut one into several."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import exact_div
from dimtensor.shapes.rules.basics import (
    as_size,
    axis_index,
    listed,
    need_rank,
    product,
    promoted,
    tensor_spec,
    unify,
    unify_shapes,
    unmerged,
)
from dimtensor.shapes.rules.creation import is_const
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.spec import KindError, Run, Spec, operand, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent

Parts = tuple[Spec | Run, ...]

MAX_LISTED = 64
"""More parts than this are typed as a tuple of any length."""


def _inputs(arrays: Any) -> list[Spec]:
    if isinstance(arrays, Spec):
        raise KindError("expected a list or a tuple of tensors, as in concat([a, b]) or list(x)")
    if not (specs := [operand(item) for item in listed(arrays)]):
        raise ShapeError("there must be at least one tensor")
    return specs


def with_dim(x: Spec, axis: int, dim: Extent) -> Spec:
    """`x` with another dim on one axis."""
    return Spec([*x.dims[:axis], dim, *x.dims[axis + 1 :]], x.kind)


def concat(arrays: Any, axis: Any) -> Spec:
    specs = _inputs(arrays)
    if axis is None:
        specs, axis = [Spec([product(spec.dims)], spec.kind) for spec in specs], 0
    rank = specs[0].rank
    for spec in specs:
        if spec.rank != rank:
            fix = "add the missing axis, as in x[None] or x[:, None]"
            raise ShapeError(f"the ranks differ, {rank} and {spec.rank}; {fix}")
    if not rank:
        raise ShapeError("scalars have no axis to join along; use stack")
    axis = axis_index(axis, rank)
    columns = list(zip(*(spec.dims for spec in specs), strict=True))
    dims = [
        functools.reduce(operator.add, column) if i == axis else _common(column, i, axis)
        for i, column in enumerate(columns)
    ]
    spelled = all(spec.spelled for spec in specs)
    return Spec(dims, promoted(*(spec.kind for spec in specs)), spelled=spelled)


def _common(dims: Sequence[Extent], axis: int, joined: int) -> Extent:
    hint = f"only the axis that is joined, {joined}, may differ"
    return functools.reduce(lambda a, b: unify(a, b, f"the dims of axis {axis}", hint), dims)


def stack(arrays: Any, axis: Any) -> Spec:
    specs = _inputs(arrays)
    dims = list(specs[0].dims)
    for spec in specs[1:]:
        dims = unify_shapes(dims, spec.dims, "concat joins tensors that differ on one axis")
    dims.insert(axis_index(axis, len(dims) + 1), len(specs))
    return Spec(dims, promoted(*(spec.kind for spec in specs)))


def append(x: Any, values: Any, axis: Any) -> Spec:
    return concat((x, values), axis)


def padded_shape(dims: Sequence[Any], rank: int) -> tuple[Any, ...]:
    """A shape of at least `rank` axes, with the 1s where NumPy's `atleast_nd` puts them."""
    if len(dims) >= rank:
        return tuple(dims)
    return (*padded_shape(dims, 2), 1) if rank == 3 else (*[1] * (rank - len(dims)), *dims)


def at_least(rank: int) -> Callable[..., Spec]:
    """The rule of `atleast_1d` and its kin."""
    return lambda x: Spec(padded_shape(operand(x).dims, rank), operand(x).kind, spelled=True)


def stacked_along(axis: int, rank: int) -> Callable[..., Spec]:
    """The rule of `hstack` and its kin, which join on `axis` tensors raised to `rank`."""

    def rule(arrays: Any) -> Spec:
        specs = [at_least(rank)(spec) for spec in _inputs(arrays)]
        joined = concat(specs, min(axis, specs[0].rank - 1))
        return Spec(joined.dims, joined.kind)

    return rule


def column_shape(dims: Sequence[Any]) -> tuple[Any, ...]:
    """A shape in which a vector or a scalar has become one column."""
    return (*dims, 1, 1)[: max(len(dims), 2)]


def column_stack(arrays: Any) -> Spec:
    return concat([Spec(column_shape(s.dims), s.kind) for s in _inputs(arrays)], 1)


def _repeated(part: Spec, count: Extent) -> Parts:
    listable = isinstance(count, int) and count <= MAX_LISTED
    return (part,) * int(count) if listable else (Run(part, count=count),)


def unstack(x: Spec, axis: Any) -> Parts:
    need_rank(tensor_spec(x), 1)
    dims = list(x.dims)
    count = dims.pop(axis_index(axis, x.rank))
    return _repeated(Spec(dims, x.kind), count)


def split(x: Spec, indices_or_sections: Any, axis: Any, *, equal: bool = True) -> Parts:
    axis = axis_index(axis, tensor_spec(x).rank)
    dim, cuts = x.dims[axis], indices_or_sections
    cuts_rank = cuts.rank if isinstance(cuts, Spec) else 0
    if cuts_rank > 1:
        raise ShapeError("the indices must be a vector")
    if cuts_rank or cuts is SOMETHING:
        parts = UNKNOWN if cuts is SOMETHING else cuts.dims[0] + 1
        return _repeated(with_dim(x, axis, UNKNOWN), parts)
    if isinstance(cuts, list | tuple):
        bounds = itertools.pairwise([None, *cuts, None])
        return tuple(with_dim(x, axis, sliced(dim, slice(*pair))) for pair in bounds)
    if (count := as_size(cuts)) == 0:
        raise ShapeError("the number of parts must be 1 or more")
    if equal:
        return _repeated(with_dim(x, axis, _equal_part(dim, count, axis)), count)
    if not isinstance(count, int) or count > MAX_LISTED:
        return (Run(with_dim(x, axis, UNKNOWN)),)
    return tuple(with_dim(x, axis, (dim + count - 1 - i) // count) for i in range(count))


def _equal_part(dim: Extent, count: Extent, axis: int) -> Extent:
    try:
        return dim if count == 1 and is_const(count) else unmerged(exact_div(dim, count))
    except ShapeError:
        reason = f"axis {axis}, of {show(dim)}, does not divide into {show(count)} equal parts"
        fix = "the argument counts the parts, and array_split allows unequal ones"
        raise ShapeError(f"{reason}; {fix}") from None


def array_split(x: Spec, indices_or_sections: Any, axis: Any) -> Parts:
    return split(x, indices_or_sections, axis, equal=False)


def hsplit(x: Spec, indices_or_sections: Any) -> Parts:
    need_rank(tensor_spec(x), 1)
    return split(x, indices_or_sections, min(1, x.rank - 1))


def vsplit(x: Spec, indices_or_sections: Any) -> Parts:
    need_rank(tensor_spec(x), 2)
    return split(x, indices_or_sections, 0)


def dsplit(x: Spec, indices_or_sections: Any) -> Parts:
    return split(x, indices_or_sections, 2)
