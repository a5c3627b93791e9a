"""The functions that make an array, or convert one."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    RECORD,
    flag,
    integer,
    kind_of,
    like,
    number,
    numpy,
    option,
    position,
    vector,
)
from dimtensor.analysis.libraries.table import Bound, Shape
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules import creation, curves, grids
from dimtensor.shapes.rules.basics import as_shape, as_size, floating, need_rank, product
from dimtensor.shapes.rules.broadcasting import broadcast, stretch
from dimtensor.shapes.rules.shaping import diagonals
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided


@numpy.function("dtype")
def dtype_(dtype: Any, align: Any = False, copy: Any = False) -> Any:
    try:
        kind = kind_of(dtype, Kind.FLOAT)
    except Undecided:
        return RECORD
    return SOMETHING if kind is Kind.ANY else kind


@numpy.kit("finfo", {})
def finfo(dtype: Any) -> dict[str, Any]:
    names = "eps epsneg max min resolution tiny smallest_normal smallest_subnormal"
    return dict.fromkeys(names.split(), Spec((), Kind.FLOAT))


@numpy.kit("iinfo", {})
def iinfo(int_type: Any) -> dict[str, Extent]:
    return dict.fromkeys(("min", "max", "bits"), UNKNOWN)


@numpy.function("asarray asanyarray asarray_chkfinite require")
def asarray(a: Spec, dtype: Any = None, *_: Any, **__: Any) -> Spec:
    kind = kind_of(dtype, a.kind)
    may_be_nested = a.rank > 1 and (isinstance(a.dims[0], int) or UNKNOWN in a.dims[1:])
    if may_be_nested and dtype is not None and kind is Kind.ANY:
        raise Undecided  # as objects or records, the inner lists may make no axis
    return like(a, kind)


@numpy.function("array")
def array(
    object: Spec,
    dtype: Any = None,
    *,
    ndmin: Any = 0,
    copy: Any = True,
    order: Any = None,
    subok: Any = False,
) -> Spec:
    x = asarray(object, dtype)
    return Spec(
        [*[1] * ndmin, *x.dims][min(ndmin, x.rank) :], x.kind, spelled=x.spelled or ndmin > 0
    )


@numpy.function("ascontiguousarray asfortranarray")
def contiguous(a: Spec, dtype: Any = None) -> Spec:
    return array(a, dtype, ndmin=1)


@numpy.function("copy", method=True)
@numpy.method("byteswap __copy__ __deepcopy__")
def copy(a: Spec, *_: Any, **__: Any) -> Spec:
    return like(a)


@numpy.function("astype", method=True)
def astype(x: Spec, dtype: Any, *_: Any, **__: Any) -> Spec:
    return like(x, kind_of(dtype, Kind.FLOAT))


@numpy.method("view")
def view(x: Spec) -> Spec:
    """With a dtype the last axis may change, and with a class the rank."""
    return like(x)


@numpy.method("item")
def item(x: Spec, *args: Any) -> Any:
    if not args and any(isinstance(dim, int) and dim != 1 for dim in x.dims):
        raise ShapeError("the array must have one element; reduce it first, or use tolist()")
    return number(x.kind)


@numpy.attribute("size")
@numpy.function("size")
def size(a: Spec, axis: Any = None) -> Extent:
    return product(a.dims) if axis is None else a.dims[position(axis, a.rank)]


@numpy.attribute("itemsize nbytes")
def bytes_(a: Any) -> Extent:
    return UNKNOWN


@numpy.function("zeros ones empty")
def zeros(shape: Shape, dtype: Any = None, order: Any = "C", **_: Any) -> Spec:
    return Spec(as_shape(shape), kind_of(dtype, Kind.FLOAT), spelled=True)


def _filled(x: Spec, fill_value: Any, dtype: Any) -> Spec:
    value = fill_value if isinstance(fill_value, Spec) else Spec((), Kind.ANY)
    stretch(value.dims[-x.rank :] if x.rank else (), x.dims)
    return like(x, kind_of(dtype, x.kind))


@numpy.function("full")
def full(shape: Shape, fill_value: Any, dtype: Any = None, order: Any = "C") -> Spec:
    is_numeric = fill_value is not None and not isinstance(fill_value, str | list | tuple)
    kind = creation.scalar_or_tensor(fill_value).kind if is_numeric else Kind.ANY
    return _filled(zeros(shape, kind), fill_value, dtype)


@numpy.function("zeros_like ones_like empty_like")
def zeros_like(
    a: Spec, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Shape | None = None
) -> Spec:
    return (
        like(a, kind_of(dtype, a.kind)) if shape is None else zeros(shape, kind_of(dtype, a.kind))
    )


@numpy.function("full_like")
def full_like(
    a: Spec, fill_value: Any, dtype: Any = None, *, order: Any = "K", shape: Shape | None = None
) -> Spec:
    return _filled(zeros_like(a, shape=shape), fill_value, dtype)


@numpy.function("eye tri")
def eye(N: Extent, M: Extent | None = None, k: Any = 0, dtype: Any = None, **_: Any) -> Spec:
    if any(isinstance(size, int) and size < 0 for size in (N, M)):
        raise Undecided
    return creation.matrix(N, M, kind_of(dtype, Kind.FLOAT))


@numpy.function("identity")
def identity(n: Extent, dtype: Any = None) -> Spec:
    return eye(n, dtype=dtype)


@numpy.function("arange")
def arange(
    start: Bound = 0,
    stop: Bound | None = None,
    step: float | None = None,
    dtype: Any = None,
    **_: Any,
) -> Spec:
    if isinstance(start, Spec | str) or isinstance(stop, Spec | str) or isinstance(step, Spec):
        return vector(kind_of(dtype, Kind.ANY))
    step = 1 if step is None else step
    is_float = float in map(type, (start, stop, step))
    start, stop, step = map(creation.counted, (start, stop, step))
    points = creation.arange(start, stop, step, None)
    kind = Kind.FLOAT if is_float else points.kind
    is_sure = start is not UNKNOWN and stop is not UNKNOWN  # either may be a scalar of any dtype
    return like(points, kind_of(dtype, kind if is_sure else Kind.ANY))


@numpy.function("linspace")
def linspace(
    start: Spec,
    stop: Spec,
    num: Extent = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Spec | tuple[Spec, Any]:
    dims = broadcast(start.dims, stop.dims)
    dims.insert(position(axis, len(dims) + 1), as_size(num))
    points = Spec(dims, kind_of(dtype, floating(start.kind, stop.kind)))
    return (points, SOMETHING) if flag(retstep) else points


@numpy.function("geomspace")
def geomspace(
    start: Spec,
    stop: Spec,
    num: Extent = 50,
    endpoint: Any = True,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    return linspace(start, stop, num, dtype=dtype, axis=axis)


@numpy.function("logspace")
def logspace(
    start: Spec,
    stop: Spec,
    num: Extent = 50,
    endpoint: Any = True,
    base: Spec | None = None,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    start = Spec(broadcast(start.dims, base.dims if base else ()), start.kind)
    return linspace(start, stop, num, dtype=dtype, axis=axis)


@numpy.function("fromiter frombuffer fromfile")
def from_stream(source: Any, dtype: Any = None, *_: Any, **__: Any) -> Spec:
    return vector(kind_of(dtype, Kind.FLOAT))


@numpy.function("hanning hamming blackman bartlett kaiser")
def window(M: Extent, beta: Any = None) -> Spec:
    return like(arange(M), Kind.FLOAT)


@numpy.function("diag")
def diag(v: Spec, k: Any = 0) -> Spec:
    return diagonals.diag(v, integer(k))


@numpy.function("diagflat")
def diagflat(v: Spec, k: Any = 0) -> Spec:
    return diag(flatten(v), k)


@numpy.function("tril triu")
def triangle(m: Spec, k: Any = 0) -> Spec:
    need_rank(m, 1)
    return like(m) if m.rank > 1 else Spec(m.dims * 2, m.kind)


@numpy.function("vander")
def vander(x: Spec, N: Extent | None = None, increasing: Any = False) -> Spec:
    return curves.vander(x, N)


@numpy.function("meshgrid")
def meshgrid(
    *xi: Spec, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> tuple[Spec, ...]:
    return grids.meshgrid(list(map(flatten, xi)), option(indexing, "xy", "ij"), flag(sparse))


@numpy.function("indices")
def indices(dimensions: Shape, dtype: Any = None) -> Spec:
    return grids.indices(dimensions, kind_of(dtype, Kind.INT))


@numpy.function("mgrid.__getitem__")
def mgrid(key: Any) -> Spec:
    return grids.mgrid(_slices(key))


@numpy.function("ogrid.__getitem__")
def ogrid(key: Any) -> Any:
    return grids.ogrid(_slices(key))


def _slices(key: Any) -> Any:
    """A grid's key, if it is made of ranges that run upward from a known start."""
    for entry in grids.entries(key) or [None]:
        if not isinstance(entry, slice) or entry.stop is None:
            raise Undecided
    return key
