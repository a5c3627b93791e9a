"""The functions that combine, sort or count the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    like,
    no_more,
    position,
    positions,
    ranked,
    resized,
    torch,
)
from dimtensor.analysis.libraries.torch.elementwise import together
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules import reduction
from dimtensor.shapes.rules.basics import as_size, dtype_kind, floating, promoted
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided


class Picked(NamedTuple):
    values: Spec
    indices: Spec


class Extremes(NamedTuple):
    min: Spec
    max: Spec


def reduced(input: Spec, dim: Any, keepdim: Any, kind: Kind, *, picks: bool = False) -> Spec:
    """`input` without the axes in `dim`. None, or no axes, stands for all of them."""
    if dim is SOMETHING and keepdim is True:
        return Spec([UNKNOWN] * input.rank, kind, spelled=True)
    axes = None if dim is None else positions(dim, input.rank)
    rule = reduction.reduction(lambda _: kind, picks=picks)
    return rule(input, axes if axes and input.rank else None, flag(keepdim))


def _either(ours: Any, numpys: Any) -> Any:
    """An argument that may also go by NumPy's name."""
    return ours if numpys is None else numpys


def _enter_reduction(names: str, kind: Callable[[Kind], Kind], *, picks: bool = False) -> None:
    @torch.function(names, method=True)
    def reduce(
        input: Spec,
        dim: Any = None,
        keepdim: Any = False,
        *,
        dtype: Any = None,
        axis: Any = None,
        keepdims: Any = None,
        out: Any = None,
    ) -> Spec:
        result = dtype_kind(dtype, kind(input.kind))
        return reduced(input, _either(dim, axis), _either(keepdim, keepdims), result, picks=picks)


_enter_reduction("sum nansum prod", reduction.counted)
_enter_reduction("mean nanmean logsumexp special.logsumexp", floating)
_enter_reduction("amax amin", promoted, picks=True)
_enter_reduction("argmax argmin", lambda _: Kind.INT, picks=True)
_enter_reduction("count_nonzero", lambda _: Kind.INT)


@torch.function("all any", method=True)
def all_(
    input: Spec, dim: Any = None, keepdim: Any = False, *, axis: Any = None, keepdims: Any = None
) -> Spec:
    if isinstance(dim := _either(dim, axis), tuple | list) and not dim:
        return like(input, Kind.BOOL)
    return reduced(input, dim, _either(keepdim, keepdims), Kind.BOOL)


@torch.function("std var", method=True)
def std(
    input: Spec,
    dim: Any = None,
    unbiased: Any = True,
    keepdim: Any = False,
    *,
    correction: Any = None,
    axis: Any = None,
    keepdims: Any = None,
) -> Spec:
    dim = None if isinstance(dim, bool) else _either(dim, axis)  # `x.std(False)` sets `unbiased`
    return reduced(input, dim, _either(keepdim, keepdims), Kind.FLOAT)


@torch.function("std_mean var_mean")
def std_mean(
    input: Spec,
    dim: Any = None,
    unbiased: Any = True,
    keepdim: Any = False,
    *,
    correction: Any = None,
) -> tuple[Spec, Spec]:
    spread = std(input, dim, keepdim=keepdim)
    return spread, like(spread, input.kind)


@torch.function("norm", method=True)
def norm(
    input: Spec,
    p: Any = "fro",
    dim: Any = None,
    keepdim: Any = False,
    *,
    dtype: Any = None,
    out: Any = None,
) -> Spec:
    return reduced(input, dim, keepdim, Kind.FLOAT)


def _picked(values: Spec) -> Picked:
    return Picked(values, like(values, Kind.INT))


@torch.function("max min median nanmedian", method=True)
def extreme(
    input: Spec,
    dim: Any = None,
    keepdim: Any = False,
    *,
    other: Spec | None = None,
    axis: Any = None,
    keepdims: Any = None,
) -> Spec | Picked:
    """Of all elements, along an axis with the indices, or of two tensors."""
    dim = _either(dim, axis)
    if other is not None or isinstance(dim, Spec):
        return together(promoted, input, _either(dim, other))
    if dim is None:
        return Spec((), input.kind)
    return mode(input, dim, _either(keepdim, keepdims))


@torch.function("mode", method=True)
def mode(input: Spec, dim: Any = -1, keepdim: Any = False) -> Picked:
    return _picked(reduced(input, dim, keepdim, input.kind, picks=True))


@torch.function("kthvalue", method=True)
def kthvalue(input: Spec, k: Extent, dim: Any = -1, keepdim: Any = False) -> Picked:
    topk(input, k, dim)
    return mode(input, dim, keepdim)


@torch.function("aminmax", method=True)
def aminmax(input: Spec, *, dim: Any = None, keepdim: Any = False) -> Extremes:
    values = reduced(input, dim, keepdim, input.kind, picks=True)
    return Extremes(values, values)


@torch.function("quantile nanquantile", method=True)
def quantile(
    input: Spec, q: Spec, dim: Any = None, keepdim: Any = False, *, interpolation: Any = None
) -> Spec:
    each = reduced(input, dim, keepdim, Kind.FLOAT, picks=True)
    return Spec([*ranked(q, 0, 1, what="q"), *each.dims], Kind.FLOAT, spelled=each.spelled)


def along(input: Spec, dim: Any, kind: Kind | None = None) -> Spec:
    """The result of an op along one axis that keeps the shape."""
    if isinstance(dim, int):
        position(dim, input.rank)
    return like(input, kind)


@torch.function("softmax log_softmax special.softmax special.log_softmax logcumsumexp", method=True)
def softmax(input: Spec, dim: Any = None, dtype: Any = None, *, axis: Any = None) -> Spec:
    return along(input, _either(dim, axis), Kind.FLOAT)


@torch.function("cumsum cumprod", method=True)
@torch.method("cumsum_ cumprod_")
def cumsum(input: Spec, dim: Any = None, *, dtype: Any = None, axis: Any = None) -> Spec:
    return along(input, _either(dim, axis), dtype_kind(dtype, reduction.counted(input.kind)))


@torch.function("cummax cummin", method=True)
def cummax(input: Spec, dim: Any) -> Picked:
    return _picked(like(input) if 0 in input.dims else along(input, dim))


@torch.function("sort", method=True)
def sort(input: Spec, dim: Any = -1, descending: Any = False, *, stable: Any = False) -> Picked:
    return _picked(along(input, dim))


@torch.function("argsort", method=True)
def argsort(input: Spec, dim: Any = -1, descending: Any = False, *, stable: Any = False) -> Spec:
    return along(input, dim, Kind.INT)


@torch.function("topk", method=True)
def topk(input: Spec, k: Extent, dim: Any = -1, largest: Any = True, sorted: Any = True) -> Picked:
    axis = position(dim, input.rank)
    no_more(k, input.dims[axis] if input.rank else 1, "k")
    return _picked(resized(input, axis, [as_size(k)][: input.rank]))


@torch.function("diff", method=True)
def diff(
    input: Spec, n: Extent = 1, dim: Any = -1, prepend: Any = None, append: Any = None
) -> Spec:
    if any(isinstance(end, Spec) and end.rank != input.rank for end in (prepend, append)):
        raise ShapeError("prepend and append must have the input's rank")
    if n == 0:
        return along(input, dim)
    return reduction.diff(input, n, position(dim, input.rank), prepend, append)


def _distinct(input: Spec, inverse: Any, counts: Any, dim: Any) -> Spec | tuple[Spec, ...]:
    if dim is SOMETHING:
        raise Undecided
    values, places = Spec([UNKNOWN], input.kind), like(input, Kind.INT)
    if dim is not None:
        axis = position(dim, input.rank)
        values, places = resized(input, axis, [UNKNOWN]), Spec(input.dims[axis:][:1], Kind.INT)
    extras = [places] * flag(inverse) + [Spec([UNKNOWN], Kind.INT)] * flag(counts)
    return (values, *extras) if extras else values


@torch.function("unique", method=True)
def unique(
    input: Spec,
    sorted: Any = True,
    return_inverse: Any = False,
    return_counts: Any = False,
    dim: Any = None,
) -> Spec | tuple[Spec, ...]:
    return _distinct(input, return_inverse, return_counts, dim)


@torch.function("unique_consecutive", method=True)
def unique_consecutive(
    input: Spec, return_inverse: Any = False, return_counts: Any = False, dim: Any = None
) -> Spec | tuple[Spec, ...]:
    return _distinct(input, return_inverse, return_counts, dim)


@torch.function("bincount", method=True)
def bincount(input: Spec, weights: Any = None, minlength: Any = 0) -> Spec:
    ranked(input, 1)
    return Spec([UNKNOWN], Kind.INT if weights is None else Kind.ANY)


@torch.function("histc", method=True)
def histc(input: Spec, bins: Extent = 100, min: Any = 0, max: Any = 0) -> Spec:
    return Spec([as_size(bins)], input.kind)
