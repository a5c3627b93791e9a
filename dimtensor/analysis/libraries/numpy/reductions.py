"""The functions that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    arraylike,
    flag,
    integer,
    into,
    kind_of,
    like,
    numpy,
    position,
)
from dimtensor.analysis.libraries.table import Operand, may_be_one
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules import curves, reduction
from dimtensor.shapes.rules.basics import axis_indices, floating, product, unify, unify_shapes
from dimtensor.shapes.rules.broadcasting import broadcast, stretch
from dimtensor.shapes.rules.elementwise import real_part
from dimtensor.shapes.rules.reduction import counted
from dimtensor.shapes.rules.shaping.joining import with_dim
from dimtensor.shapes.rules.shaping.resizing import flatten
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic, Undecided

KindRule = Callable[[Kind], Kind]


def reduced(x: Spec, axis: Any, keepdims: Any, kind: Kind, out: Any = None) -> Spec:
    """`x` without some axes. A scalar accepts the axes 0 and -1."""
    if not x.rank and (isinstance(axis, Symbolic) or axis in (0, -1)):
        axis = None
    return into(out, reduction.reduction(lambda _: kind)(x, axis, flag(keepdims)))


def _masked(a: Spec, where: Spec | None) -> Spec:
    stretch(where.dims if where else (), a.dims)
    return a


def _enter(functions: str, methods: str, rule: Callable[..., Any]) -> None:
    numpy.function(functions)(rule)
    numpy.function(methods, method=True)(rule)


def _summing(kind: KindRule) -> Callable[..., Spec]:
    def rule(
        a: Spec,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Spec | None = None,
    ) -> Spec:
        return reduced(_masked(a, where), axis, keepdims, kind_of(dtype, kind(a.kind)), out)

    return rule


def _picking(kind: KindRule) -> Callable[..., Spec]:
    def rule(
        a: Spec,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Spec | None = None,
    ) -> Spec:
        return reduced(_masked(a, where), axis, keepdims, kind(a.kind), out)

    return rule


def _spread(
    a: Spec,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    **_: Any,
) -> Spec:
    return reduced(a, axis, keepdims, kind_of(dtype, real_part(floating(a.kind))), out)


_total = _summing(counted)
_enter("nansum nanprod", "sum", _total)
_enter("nanmean", "mean", _summing(floating))
_enter("amax amin nanmax nanmin ptp", "max min", _picking(lambda kind: kind))
_enter("nanargmax nanargmin", "argmax argmin", _picking(lambda _: Kind.INT))
_enter("", "any all", _picking(lambda _: Kind.BOOL))
_enter("nanstd nanvar", "std var", _spread)
numpy.method("prod")(_total)


@numpy.function("prod")
def prod(
    a: Operand, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Spec | Extent:
    """The product of a shape is a size."""
    sizes = isinstance(a, tuple | list) and all(isinstance(size, Extent) for size in a)
    if sizes and axis is out is None and keepdims is False and kind_of(dtype, Kind.INT) is Kind.INT:
        return product(a)
    return _total(arraylike(a), axis, dtype, out, keepdims)


@numpy.function("count_nonzero")
def count_nonzero(a: Spec, axis: Any = None, *, keepdims: Any = False) -> Spec:
    return reduced(a, axis, keepdims, Kind.INT)


@numpy.function("median nanmedian")
def median(
    a: Spec, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Spec:
    if 0 in a.dims:
        raise Undecided
    return reduced(a, axis, keepdims, floating(a.kind), out)


@numpy.function("quantile percentile nanquantile nanpercentile")
def quantile(
    a: Spec, q: Spec, axis: Any = None, *, keepdims: Any = False, out: Any = None, **_: Any
) -> Spec:
    rest = median(a, axis, keepdims=keepdims)  # some methods pick an element, of the same dtype
    return into(out, Spec(q.dims + rest.dims, _kept(a.kind), spelled=rest.spelled))


def _kept(kind: Kind) -> Kind:
    return kind if kind >= Kind.FLOAT else Kind.ANY


@numpy.function("average")
def average(
    a: Spec,
    axis: Any = None,
    weights: Spec | None = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> Spec | tuple[Spec, Spec]:
    if weights is not None and weights.rank != a.rank:
        wanted = [a.dims[i] for i in axis_indices(axis, a.rank)]
        unify_shapes(wanted, weights.dims, "weights need the shape of the input, or of its axis")
    elif weights is not None and not isinstance(axis, tuple):
        unify_shapes(a.dims, weights.dims, "weights need the shape of the input, or of its axis")
    mean = reduced(a, axis, keepdims, floating(a.kind, (weights or a).kind))
    return (mean, like(mean, Kind.ANY)) if flag(returned) else mean


@numpy.function("cumsum cumprod", method=True)
@numpy.function("nancumsum nancumprod")
def cumsum(a: Spec, axis: Any = None, dtype: Any = None, out: Any = None) -> Spec:
    line = flatten(a) if axis is None or not a.rank else a
    axis_indices(axis, line.rank)
    return into(out, like(line, kind_of(dtype, counted(a.kind))))


@numpy.function("diff")
def diff(
    a: Spec, n: Extent = 1, axis: Any = -1, prepend: Spec | None = None, append: Spec | None = None
) -> Spec:
    if n == 0:
        return like(a)
    return reduction.diff(a, n, integer(axis), prepend, append)


@numpy.function("ediff1d")
def ediff1d(ary: Spec, to_end: Spec | None = None, to_begin: Spec | None = None) -> Spec:
    steps = diff(flatten(ary))
    ends = sum(product(end.dims) for end in (to_end, to_begin) if end)
    return with_dim(steps, 0, steps.dims[0] + ends)


@numpy.function("gradient")
def gradient(f: Spec, *varargs: Spec, axis: Any = None, edge_order: Any = 1) -> Any:
    axes = axis_indices(axis, f.rank)
    for i, spacing in zip(axes, varargs, strict=False):
        if spacing.rank == 1:
            unify(f.dims[i], spacing.dims[0], "the numbers of values and positions")
    slope = Spec(f.dims, floating(f.kind))
    return slope if len(axes) == 1 else (slope,) * len(axes)


@numpy.function("trapezoid")
def trapezoid(y: Spec, x: Spec | None = None, dx: Spec | None = None, axis: Any = -1) -> Spec:
    axis = position(axis, y.rank)
    if (x and x.rank != 1) or (dx and dx.rank):
        raise Undecided
    if x:  # the steps between the positions broadcast against those between the values
        broadcast(diff(x).dims, [diff(y, axis=axis).dims[axis]])
    return reduced(y, axis, False, floating(y.kind, (x or y).kind, (dx or y).kind))


@numpy.function("unwrap")
def unwrap(p: Spec, discont: Any = None, axis: Any = -1, *, period: Any = None) -> Spec:
    position(axis, p.rank)
    return like(p, _kept(p.kind))


def _is_one(dim: Extent) -> bool:
    return choose((False, True)) if may_be_one(dim) else dim == 1


@numpy.function("cov corrcoef")
def cov(m: Spec, y: Spec | None = None, rowvar: Any = True, *_: Any, **__: Any) -> Spec:
    """A matrix with a row for each variable, or a scalar if there is only one."""
    by_rows, given = flag(rowvar), [x for x in (m, y) if x]
    # Whether one row counts as one variable or one observation has changed between versions.
    if any(not x.rank or 0 in x.dims or (not by_rows and x.dims[:-1] == (1,)) for x in given):
        raise Undecided
    result = reduction.covariance(m, y, by_rows)
    return Spec((), result.kind) if result.rank and _is_one(result.dims[0]) else result


@numpy.function("polyfit")
def polyfit(x: Spec, y: Spec, deg: Extent, rcond: Any = None, *, w: Any = None) -> Spec:
    return curves.polyfit(x, y, deg)


@numpy.function("roots")
def roots(p: Any) -> Spec:
    return Spec([UNKNOWN], Kind.ANY)


@numpy.function("polyval")
def polyval(p: Spec, x: Spec) -> Spec:
    if p.rank != 1:
        raise Undecided
    return like(x, Kind.ANY if 0 in p.dims else max(p.kind, x.kind))
