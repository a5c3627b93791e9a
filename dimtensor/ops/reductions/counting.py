"""Ops that count values, or spread them over classes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dimtensor.backends.devices import checked
from dimtensor.core.dtypes import DTypeLike, kind_of
from dimtensor.core.facts import like
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Count, Data, Tensor
from dimtensor.dims import ShapeIndexError
from dimtensor.ops.constructors.creation import or_float32
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.indexing.scatter import sum_at
from dimtensor.ops.indexing.searching import beside
from dimtensor.ops.reductions.statistics import float_dtype
from dimtensor.shapes.rules import searching as rules
from dimtensor.shapes.spec import Kind

__all__ = ["bincount", "histogram", "histogram2d", "one_hot"]

Bins: TypeAlias = int | Tensor | np.ndarray[Any, Any] | Sequence[float]
Span: TypeAlias = Sequence[float | Tensor]


def _tally(xp: Namespace, bins: Array, weights: Array | None, least: int) -> AnyTensor:
    """How many of `bins` are 0, 1 and so on, or the sum of their `weights`."""
    bins = xp.astype(bins, xp.int64, copy=False)
    weights = None if weights is None else as_float(xp, weights)
    if isinstance(bins, np.ndarray) and (weights is None or weights.dtype.kind != "c"):
        counts = xp.bincount(bins, weights, minlength=least)
        return counts if weights is None else xp.astype(counts, weights.dtype, copy=False)
    size = max(least, int(xp.max(bins)) + 1 if bins.shape[0] else 0)
    return xp.asarray(sum_at(xp, bins, xp.ones_like(bins) if weights is None else weights, size))


@op(
    rules.bincount,
    Does.COMPUTE,
    grad={"weights": lambda xp, g, x: g[xp.asarray(x, dtype=xp.int64)]},
)
def bincount(
    xp: Namespace, x: Data, /, weights: Data | None = None, minlength: Count = 0
) -> AnyTensor:
    """How often each of 0, 1, 2... occurs in the vector `x`, or the sum of its `weights`: `[Dyn]`.

    >>> dt.bincount(dt.asarray([2, 0, 2])).tolist()
    [1, 0, 2]
    """
    values = xp.asarray(x)
    if values.shape[0] and xp.min(values) < 0:
        raise ValueError("bincount: the input cannot be negative")
    return _tally(xp, values, weights, int(minlength))


def _even_edges(xp: Namespace, x: Array, count: int, span: tuple[float, float] | None) -> Array:
    if span is None:
        low, high = (xp.min(x), xp.max(x)) if x.shape[0] else (0, 1)
    else:
        low, high = span
    low, high = (xp.asarray(bound, dtype=xp.float64) for bound in (low, high))
    if not (xp.isfinite(high - low) and low <= high):
        raise ValueError("histogram: the range must be finite and ascending; NaN has none")
    if low == high:
        low, high = low - 0.5, high + 0.5
    starts = xp.arange(count, dtype=xp.float64) * ((high - low) / count) + low
    return xp.concat([starts, xp.reshape(high, (1,))])


def _edges(xp: Namespace, values: Array, bins: Any, span: Any) -> Array:
    """The edges that `bins` gives, or those of so many equal bins."""
    if isinstance(bins, Sequence) or getattr(bins, "ndim", 0) > 0:
        edges = beside(xp, bins, values)
        if not xp.all(edges[:-1] <= edges[1:]):
            raise ValueError("histogram: the edges must be ascending")
        return edges
    edges = _even_edges(xp, values, int(bins), span)
    is_float = kind_of(values.dtype) is Kind.FLOAT  # ints are compared with the exact edges
    return xp.astype(edges, values.dtype) if is_float else edges


def _slots(xp: Namespace, values: Array, edges: Array) -> Array:
    """Each value's bin, counted from 1: the slots on either side take what lies outside.

    The last bin holds its right edge too.
    """
    found = xp.searchsorted(edges, values, side="right")
    return xp.where(values == edges[-1], edges.shape[0] - 1, found)


def _flat(xp: Namespace, weights: Any) -> Array | None:
    return None if weights is None else xp.reshape(as_operand(xp, weights), (-1,))


def _histogram_dtypes(promoted: Any, density: bool, **arguments: Any) -> tuple[Any, Any]:
    edges, sums = (like(name)(promoted, **arguments) for name in ("x", "weights"))
    return edges if density else np.int64 if arguments["weights"] is None else sums, edges


@op(rules.histogram, Does.COMPUTE, grad=Grad.DERIVED, dtype=_histogram_dtypes, validates=Kind.ANY)
def histogram(
    xp: Namespace,
    x: Data,
    /,
    bins: Bins | str = 10,
    range: Span | None = None,
    *,
    density: bool = False,
    weights: Data | None = None,
) -> tuple[AnyTensor, AnyTensor]:
    """How many elements fall in each bin, `[Bins]`, and the bins' edges, `[Bins + 1]`.

    Args:
        bins: How many equal bins span `range`, or their edges, or the name of NumPy's estimator.
        range: The outer edges, which default to the least and the greatest element.
        density: Whether to scale the result so that its integral is 1.
        weights: What each element counts for.

    >>> dt.histogram(dt.asarray([0.1, 0.2, 0.9]), 2, (0, 1))[0].tolist()
    [2, 1]
    """
    values: Array = xp.reshape(x, (-1,))
    dtype = as_float(xp, values[:0]).dtype
    span: Any = range
    if isinstance(bins, str):
        bins = len(np.histogram_bin_edges(np.asarray(values), bins, span)) - 1
    edges = _edges(xp, values, bins, span)
    plain = isinstance(values, np.ndarray) and values.dtype.kind in "iuf" and weights is None
    if plain and isinstance(bins, int):  # NumPy computes an even bin, where `_slots` searches
        counts: Array = np.histogram(values, bins, span)[0]
    else:
        counts = _tally(xp, _slots(xp, values, edges), _flat(xp, weights), edges.shape[0] + 1)[1:-1]
    if density:
        share = xp.astype(counts, xp.float64) / xp.sum(counts) / (edges[1:] - edges[:-1])
        counts = xp.astype(share, dtype)
    return counts, xp.astype(edges, dtype)


@op(rules.histogram2d, Does.COMPUTE, grad=Grad.DERIVED, dtype=like("x", "y"), validates=Kind.ANY)
def histogram2d(
    xp: Namespace,
    x: Data,
    y: Data,
    /,
    bins: Bins | Sequence[Bins] = 10,
    range: Sequence[Span] | None = None,
    *,
    density: bool = False,
    weights: Data | None = None,
) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """`histogram` of the points `x` `[N]`, `y` `[N]`: counts `[I, J]`, as floats, and both edges.

    `bins` serves both axes, unless it is a list or a tuple of two. `range` has a pair for each.

    >>> dt.histogram2d([0, 0, 1], [0, 0, 1], 2)[0].tolist()
    [[2.0, 0.0], [0.0, 1.0]]
    """
    if len(spans := (None, None) if range is None else range) != 2:
        raise ValueError("histogram2d: range must hold a pair for each axis")
    axes = zip((x, y), rules.bins_of_two_axes(bins), spans, strict=True)
    first, second = (_edges(xp, *axis) for axis in axes)
    shape, dtype = (first.shape[0] + 1, second.shape[0] + 1), float_dtype(xp, x, y)
    slots = _slots(xp, x, first) * shape[1] + _slots(xp, y, second)
    table = xp.reshape(_tally(xp, slots, _flat(xp, weights), math.prod(shape)), shape)
    counts: Array = xp.astype(table[1:-1, 1:-1], xp.float64)
    if density:
        counts = counts / xp.sum(counts) / (first[1:] - first[:-1])[:, None]
        counts = counts / (second[1:] - second[:-1])
    return xp.astype(counts, dtype), xp.astype(first, dtype), xp.astype(second, dtype)


def _check_classes(shape: tuple[int, ...], count: int, xp: Namespace, classes: Array) -> None:
    for index in (int(xp.min(classes)), int(xp.max(classes))) if math.prod(classes.shape) else ():
        if not 0 <= index < count:
            reason = f"index {index} is out of range for {count} classes"
            raise ShapeIndexError(f"one_hot: {tuple(shape)}: {reason}")


@op(rules.one_hot, Does.COMPUTE, grad=Grad.ZERO)
def one_hot(
    xp: Namespace,
    indices: Tensor | Sequence[int] | int,
    /,
    num_classes: Count,
    *,
    dtype: DTypeLike | None = None,
) -> AnyTensor:
    """For each index, a line that is 1 there and 0 elsewhere: `[*B]` gives `[*B, Classes]`.

    >>> dt.one_hot(dt.asarray([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    classes: Any = xp.asarray(indices, dtype=xp.int64)
    count = int(num_classes)
    classes = checked(xp, classes, functools.partial(_check_classes, classes.shape, count))
    return xp.astype(classes[..., None] == xp.arange(count), or_float32(xp, dtype))
