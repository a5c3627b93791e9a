"""The rules of ops that sort, search or count. A size that the data decides is `UNKNOWN`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.basics import (
    as_shape,
    as_size,
    axis_index,
    dtype_kind,
    floating,
    listed,
    need_rank,
    promoted,
    tensor_spec,
    unify_shapes,
)
from dimtensor.shapes.rules.indexing import check_bounds, index_spec
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import Kind, KindError, Spec, operand, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent


def vector(value: Any, what: str) -> Spec:
    """An argument that must have one axis."""
    if (spec := operand(value)).rank != 1:
        raise ShapeError(f"{what} must be a vector")
    return spec


def sort(x: Spec, axis: Any, **_: Any) -> Spec:
    if axis is None:
        return flatten(x)
    axis_index(axis, tensor_spec(x).rank)
    return Spec(x.dims, x.kind)


def argsort(x: Spec, axis: Any, **_: Any) -> Spec:
    return Spec(sort(x, axis).dims, Kind.INT)


def lexsort(keys: Any, axis: Any) -> Spec:
    if isinstance(keys, Spec):
        need_rank(keys, 2, "a tensor of keys")
        keys = [Spec(keys.dims[1:], keys.kind)]
    if not (shapes := [operand(key).dims for key in listed(keys)]):
        raise ShapeError("there must be at least one key")
    dims = list(shapes[0])
    for shape in shapes[1:]:
        dims = unify_shapes(dims, shape, "the keys must have one shape")
    axis_index(axis, len(dims))
    return Spec(dims, Kind.INT)


def partition(x: Spec, kth: Any, axis: Any) -> Spec:
    result = sort(x, axis)
    if isinstance(axis, int | None):
        position = axis_index(axis or 0, result.rank)
        check_bounds(kth, result.dims[position], position)
    return result


def argpartition(x: Spec, kth: Any, axis: Any) -> Spec:
    return Spec(partition(x, kth, axis).dims, Kind.INT)


def top_k(x: Spec, k: Any, axis: Any, **_: Any) -> tuple[Spec, Spec]:
    axis, count = axis_index(axis, tensor_spec(x).rank), as_size(k)
    if at_least(count, x.dims[axis] + 1):
        raise ShapeError(f"k is {show(count)}, but axis {axis} is only {show(x.dims[axis])}")
    values = with_dim(x, axis, count)
    return values, Spec(values.dims, Kind.INT)


def nonzero(x: Spec) -> tuple[Spec, ...]:
    need_rank(tensor_spec(x), 1)
    return (Spec([UNKNOWN], Kind.INT),) * x.rank


def flatnonzero(x: Spec) -> Spec:
    tensor_spec(x)
    return Spec([UNKNOWN], Kind.INT)


def argwhere(x: Spec) -> Spec:
    return Spec([UNKNOWN, tensor_spec(x).rank], Kind.INT)


def searchsorted(x1: Spec, x2: Any, sorter: Any, **_: Any) -> Spec:
    table = vector(x1, "the sorted tensor")
    if sorter is not None:
        unify_shapes(table.dims, index_spec(sorter, Kind.INT).dims, "sorter is argsort(x1)")
    return Spec(operand(x2).dims, Kind.INT)


def digitize(x: Any, bins: Any, **_: Any) -> Spec:
    vector(bins, "bins")
    return Spec(operand(x).dims, Kind.INT)


def isin(x1: Any, **_: Any) -> Spec:
    return Spec(operand(x1).dims, Kind.BOOL)


def unique_parts(*parts: str) -> Callable[..., Any]:
    """The rule of an op that gives the distinct values, and these other results beside them."""

    def rule(x: Spec, axis: Any = None) -> Any:
        tensor_spec(x)
        values, inverse = Spec([UNKNOWN], x.kind), x.dims
        if axis is not None:
            axis = axis_index(axis, x.rank)
            values, inverse = with_dim(x, axis, UNKNOWN), (x.dims[axis],)
        others = [Spec(inverse if part == "inverse" else [UNKNOWN], Kind.INT) for part in parts]
        return (values, *others) if others else values

    return rule


def unique(x: Spec, return_index: Any, return_inverse: Any, return_counts: Any, axis: Any) -> Any:
    asked = {"index": return_index, "inverse": return_inverse, "counts": return_counts}
    return unique_parts(*(part for part, wanted in asked.items() if wanted))(x, axis)


def _weighted_kind(x: Spec, weights: Any) -> Kind:
    if weights is None:
        return Kind.INT
    unify_shapes(x.dims, operand(weights).dims, "weights holds one weight for each element")
    return floating(operand(weights).kind)


def bincount(x: Spec, weights: Any, minlength: Any) -> Spec:
    as_size(minlength)
    if vector(x, "the input").kind in (Kind.FLOAT, Kind.COMPLEX):
        raise KindError("the input must hold ints; histogram counts floats")
    return Spec([UNKNOWN], _weighted_kind(x, weights))


def _bins(bins: Any) -> tuple[Extent, Spec]:
    """How many bins there are, and their edges."""
    count: Extent
    if bins is SOMETHING or isinstance(bins, str):
        count = edges = UNKNOWN
    elif isinstance(bins, list | tuple) or (isinstance(bins, Spec) and bins.dims):
        edges = vector(bins, "bins").dims[0]
        count = edges - 1
    else:
        count = as_size(bins)
        edges = count + 1
    if at_least(0, count):
        raise ShapeError("there must be at least one bin")
    return count, Spec([edges], Kind.FLOAT)


def histogram(x: Spec, bins: Any, density: Any, weights: Any, **_: Any) -> tuple[Spec, Spec]:
    (count, edges), kind = _bins(bins), _weighted_kind(tensor_spec(x), weights)
    return Spec([count], floating(kind) if density else kind), edges


def bins_of_two_axes(bins: Any) -> tuple[Any, ...]:
    """The `bins` of `histogram2d`, once for each axis."""
    return tuple(bins) if isinstance(bins, list | tuple) and len(bins) == 2 else (bins, bins)


def histogram2d(x: Any, y: Any, bins: Any, weights: Any, **_: Any) -> tuple[Spec, Spec, Spec]:
    unify_shapes(vector(x, "x").dims, vector(y, "y").dims, "y holds one value for each of x")
    _weighted_kind(operand(x), weights)
    if isinstance(bins, Spec) and bins.dims == (2,):
        raise ShapeError("two bins in a tensor may be counts or edges; pass a tuple, one an axis")
    if any(isinstance(each, str) for each in bins_of_two_axes(bins)):
        raise KindError("bins must be counts or edges; only histogram takes an estimator's name")
    (rows, first), (columns, second) = map(_bins, bins_of_two_axes(bins))
    return Spec([rows, columns], Kind.FLOAT), first, second


def one_hot(indices: Any, num_classes: Any, dtype: Any) -> Spec:
    dims, classes = index_spec(indices, Kind.INT).dims, as_size(num_classes)
    check_bounds(indices, classes, len(dims))
    return Spec([*dims, classes], dtype_kind(dtype, Kind.FLOAT))


def interp(x: Any, points: Any, values: Any, **_: Any) -> Spec:
    known, table = vector(points, "points"), vector(values, "values")
    unify_shapes(known.dims, table.dims, "values holds one value for each point")
    return Spec(operand(x).dims, floating(operand(x).kind, known.kind, table.kind))


def convolve(a: Any, v: Any, mode: Any) -> Spec:
    signal, kernel = vector(a, "each input"), vector(v, "each input")
    (n,), (m,) = signal.dims, kernel.dims
    if n == 0 or m == 0:
        raise ShapeError("an input is empty")
    # The inputs may come in either order, so it has to be known which is the longer.
    long, short = (n, m) if at_least(n, m) else (m, n) if at_least(m, n) else (UNKNOWN, UNKNOWN)
    lengths = {"full": n + m - 1, "same": long, "valid": long - short + 1}
    if mode is not SOMETHING and mode not in lengths:
        raise ShapeError(f"mode must be 'full', 'same' or 'valid', got {mode!r}")
    length = UNKNOWN if mode is SOMETHING else lengths[mode]
    return Spec([length], promoted(signal.kind, kernel.kind))


def set_operation(x1: Any, x2: Any) -> Spec:
    return Spec([UNKNOWN], promoted(operand(x1).kind, operand(x2).kind))


def set_difference(x1: Any, **_: Any) -> Spec:
    return Spec([UNKNOWN], operand(x1).kind)


def triangle_indices(n: Any, m: Any, **_: Any) -> tuple[Spec, Spec]:
    as_shape((n, n if m is None else m))
    return (Spec([UNKNOWN], Kind.INT),) * 2


def unravel_index(indices: Any, shape: Any) -> tuple[Spec, ...]:
    return (Spec(index_spec(indices, Kind.INT).dims, Kind.INT),) * len(as_shape(shape))
