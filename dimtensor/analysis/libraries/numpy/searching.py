"""The functions that sort, search or count."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    arraylike,
    flag,
    integer,
    like,
    numpy,
    option,
    position,
    vector,
)
from dimtensor.analysis.libraries.table import Specs
from dimtensor.shapes.rules import searching
from dimtensor.shapes.rules.basics import floating, promoted, unify_shapes
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided


@numpy.function("sort")
def sort(a: Spec, axis: Any = -1, *_: Any, **__: Any) -> Spec:
    return searching.sort(a, axis)


@numpy.method("sort")
def sort_method(a: Spec, axis: Any = -1, *_: Any, **__: Any) -> None:
    position(axis, a.rank)


@numpy.function("argsort", method=True)
def argsort(a: Spec, axis: Any = -1, *_: Any, **__: Any) -> Spec:
    return searching.argsort(a if a.rank else flatten(a), axis)


@numpy.function("partition")
def partition(a: Spec, kth: Any, axis: Any = -1, *_: Any, **__: Any) -> Spec:
    return searching.partition(a, () if 0 in a.dims else kth, axis)


@numpy.function("argpartition", method=True)
def argpartition(a: Spec, kth: Any, axis: Any = -1, *_: Any, **__: Any) -> Spec:
    return like(partition(a if a.rank else flatten(a), kth, axis), Kind.INT)


@numpy.function("lexsort")
def lexsort(keys: Specs, axis: Any = -1) -> Spec:
    if not keys or not keys[0].rank:
        raise Undecided
    return searching.lexsort(keys, integer(axis))


@numpy.function("nonzero", method=True)
def nonzero(a: Spec) -> tuple[Spec, ...]:
    return searching.nonzero(a)


@numpy.function("flatnonzero")
def flatnonzero(a: Any) -> Spec:
    return vector(Kind.INT)


@numpy.function("argwhere")
def argwhere(a: Spec) -> Spec:
    return searching.argwhere(a)


@numpy.function("searchsorted", method=True)
def searchsorted(a: Spec, v: Spec, side: Any = "left", sorter: Any = None) -> Spec:
    return searching.searchsorted(a, v, None)


@numpy.function("digitize")
def digitize(x: Spec, bins: Spec, right: Any = False) -> Spec:
    return searching.digitize(x, bins)


@numpy.function("isin")
def isin(element: Spec, test_elements: Any, *_: Any, **__: Any) -> Spec:
    return like(element, Kind.BOOL)


@numpy.function("unique")
def unique(
    ar: Spec,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    **_: Any,
) -> Any:
    return searching.unique(ar, flag(return_index), flag(return_inverse), flag(return_counts), axis)


@numpy.function("union1d intersect1d setxor1d")
def union(ar1: Spec, ar2: Spec, assume_unique: Any = False) -> Spec:
    return vector(promoted(ar1.kind, ar2.kind))


@numpy.function("setdiff1d")
def setdiff(ar1: Spec, ar2: Any, assume_unique: Any = False) -> Spec:
    return vector(ar1.kind)


@numpy.function("bincount")
def bincount(x: Spec, weights: Spec | None = None, minlength: Any = 0) -> Spec:
    weights = None if weights is None or 0 in x.dims else like(weights, Kind.FLOAT)
    return searching.bincount(like(x, Kind.INT), weights, 0)


def _edges(bins: Any) -> Extent:
    """How many edges the bins of a histogram have."""
    if isinstance(bins, Extent):
        return bins + 1
    edges = arraylike(bins) if isinstance(bins, list | tuple | Spec) else None
    return edges.dims[0] if edges and edges.rank == 1 and edges.dims[0] != 0 else UNKNOWN


@numpy.function("histogram")
def histogram(
    a: Spec, bins: Any = 10, range: Any = None, density: Any = None, weights: Spec | None = None
) -> tuple[Spec, Spec]:
    if weights is not None:
        unify_shapes(a.dims, weights.dims, "weights holds one weight for each element")
    kind = Kind.ANY if weights else Kind.FLOAT if flag(density) else Kind.INT
    edges = histogram_bin_edges(a, bins)
    return vector(kind, edges.dims[0] - 1), edges


@numpy.function("histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, *_: Any, **__: Any) -> Spec:
    return vector(Kind.FLOAT if isinstance(bins, Extent | str) else Kind.ANY, _edges(bins))


@numpy.function("histogram2d")
def histogram2d(x: Spec, y: Spec, bins: Any = 10, *_: Any, **__: Any) -> tuple[Spec, ...]:
    unify_shapes(x.dims[:1], y.dims[:1], "y holds one value for each of x")
    pair = [SOMETHING] * 2 if isinstance(bins, Spec) else searching.bins_of_two_axes(bins)
    rows, columns = (histogram_bin_edges(x, each) for each in pair)
    return Spec([rows.dims[0] - 1, columns.dims[0] - 1], Kind.FLOAT), rows, columns


@numpy.function("interp")
def interp(x: Spec, xp: Spec, fp: Spec, *_: Any, **__: Any) -> Spec:
    return like(searching.interp(x, xp, fp), floating(fp.kind))


@numpy.function("convolve")
def convolve(a: Spec, v: Spec, mode: Any = "full") -> Spec:
    a, v = (x if x.rank else flatten(x) for x in (a, v))
    return searching.convolve(a, v, option(mode, "full", "same", "valid"))


@numpy.function("correlate")
def correlate(a: Spec, v: Spec, mode: Any = "valid") -> Spec:
    return convolve(a, v, mode)
