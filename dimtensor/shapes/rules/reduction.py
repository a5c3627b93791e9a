"""The rules of ops that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.ordering import clamped
from dimtensor.shapes.rules.basics import (
    as_size,
    axis_index,
    axis_indices,
    dtype_kind,
    floating,
    need_rank,
    product,
    promoted,
    tensor_spec,
    unify,
    unify_shapes,
)
from dimtensor.shapes.rules.slicing import sliced
from dimtensor.shapes.spec import Kind, KindError, Spec, operand
from dimtensor.shapes.unknown import Symbolic


def reduction(kind: Callable[[Kind], Kind], *, picks: bool = False) -> Callable[..., Spec]:
    """The rule of a reduction over `axis`. `kind` maps the input's kind to the result's.

    One that `picks` an element, as a maximum does, has no result for an empty axis.
    """

    def rule(x: Any, axis: Any, keepdims: bool, dtype: Any = None, **_: Any) -> Spec:
        spec = operand(x)
        axes = axis_indices(axis, spec.rank)
        if picks and any(spec.dims[i] == 0 for i in axes):
            raise ShapeError("an axis of size 0 has no element to pick")
        dims = [1 if i in axes else d for i, d in enumerate(spec.dims) if keepdims or i not in axes]
        return Spec(dims, dtype_kind(dtype, kind(spec.kind)), spelled=keepdims)

    return rule


def counted(kind: Kind) -> Kind:
    """The kind of a sum, which counts booleans."""
    return max(kind, Kind.INT)


def normalized(x: Spec, axis: Any) -> Spec:
    """The input's shape, as real floats."""
    if tensor_spec(x).kind is Kind.COMPLEX:
        raise KindError("the input must be real")
    if not isinstance(axis, Symbolic):
        axis_indices(axis, x.rank)
    return Spec(x.dims, Kind.FLOAT)


def cumulative(x: Spec, axis: Any, dtype: Any, include_initial: bool) -> Spec:
    """The standard's running sum or product, which may leave out the axis only for a vector."""
    need_rank(tensor_spec(x), 1)
    if axis is None and x.rank > 1:
        raise ShapeError("give the axis, as there is more than one")
    dims, position = list(x.dims), axis_index(0 if axis is None else axis, x.rank)
    if include_initial:
        dims[position] += 1
    return Spec(dims, dtype_kind(dtype, counted(x.kind)))


def flat_cumulative(x: Any, axis: Any, dtype: Any) -> Spec:
    """NumPy's running sum or product, which without an axis runs over all elements."""
    spec = operand(x)
    flat = Spec([product(spec.dims)], spec.kind)
    return cumulative(flat if axis is None else spec, axis, dtype, include_initial=False)


def diff(x: Spec, n: Any, axis: Any, prepend: Any, append: Any) -> Spec:
    """The axis grows by what is put before and after it, and then shrinks by `n`."""
    need_rank(tensor_spec(x), 1)
    dims, position = list(x.dims), axis_index(axis, x.rank)
    ends = [operand(end) for end in (prepend, append) if end is not None]
    for end in ends:
        length = end.dims[position] if end.rank == x.rank else 1
        if end.rank:
            unify_shapes(end.dims, [*x.dims[:position], length, *x.dims[position + 1 :]])
        dims[position] += length
    length, steps = dims[position], as_size(n)
    if isinstance(length, int) and isinstance(steps, int):
        dims[position] = sliced(length, slice(n, None))
    elif n != 0:
        dims[position] = clamped(length - steps)
    return Spec(dims, promoted(x.kind, *(end.kind for end in ends)) if n != 0 else x.kind)


def quantile(x: Any, q: Any, axis: Any, keepdims: bool, **_: Any) -> Spec:
    """The axes of `q`, then those that the reduction leaves."""
    reduced = reduction(floating, picks=True)(x, axis, keepdims)
    if reduced.kind is Kind.COMPLEX:
        raise KindError("complex numbers have no order")
    return Spec((*operand(q).dims, *reduced.dims), reduced.kind)


def median(x: Any, axis: Any, keepdims: bool) -> Spec:
    return quantile(x, 0, axis, keepdims)


def average(x: Any, axis: Any, weights: Any, keepdims: bool) -> Spec:
    """The weights have the input's shape, or are a vector along the one axis."""
    spec = operand(x)
    if weights is not None:
        given, axes = operand(weights), axis_indices(axis, spec.rank)
        if given.rank == 1 == len(axes):
            unify(spec.dims[axes[0]], given.dims[0], "the lengths of the axis and the weights")
        else:
            unify_shapes(spec.dims, given.dims, "weights need the input's shape, or one axis")
        spec = Spec(spec.dims, promoted(spec.kind, given.kind))
    return reduction(floating)(spec, axis, keepdims)


def covariance(x: Any, y: Any, rowvar: bool, **_: Any) -> Spec:
    """A square matrix with a row for each variable, or a scalar for one vector."""
    specs = [operand(value) for value in (x, y) if value is not None]
    if any(spec.rank not in (1, 2) for spec in specs):
        raise ShapeError("the observations must be a vector or a matrix")
    tables = [(1, *s.dims) if s.rank == 1 else s.dims if rowvar else s.dims[::-1] for s in specs]
    unify(tables[0][1], tables[-1][1], "the numbers of observations")
    count = tables[0][0] if y is None else tables[0][0] + tables[1][0]
    kind = floating(*(spec.kind for spec in specs))
    return Spec(() if y is None and specs[0].rank == 1 else (count, count), kind)
