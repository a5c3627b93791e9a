"""The functions that make a tensor, random ones included."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Bound, Shape
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    like,
    no_more,
    ranked,
    torch,
    whole_number,
)
from dimtensor.analysis.libraries.torch.elementwise import together
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.rules import creation
from dimtensor.shapes.rules.basics import as_shape, as_size, dtype_kind, floating
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN, Extent, Undecided


def _made(size: Any, dtype: Any, default: Kind) -> Spec:
    return Spec(as_shape(size), dtype_kind(dtype, default), spelled=True)


def _kind_of(value: Any) -> Kind:
    """The kind of a number. A symbol may stand for a setting that is a float."""
    if isinstance(value, Spec):
        return value.kind
    if isinstance(value, int):
        return Kind.BOOL if isinstance(value, bool) else Kind.INT
    return Kind.FLOAT if value is SOME_FLOAT or type(value) is float else Kind.ANY


@torch.function("zeros ones empty rand randn")
def zeros(*sizes: Shape, size: Shape | None = None, dtype: Any = None, **_: Any) -> Spec:
    return _made(sizes if size is None else size, dtype, Kind.FLOAT)


@torch.method("new_zeros new_ones new_empty")
def new_zeros(
    input: Spec, *sizes: Shape, size: Shape | None = None, dtype: Any = None, **_: Any
) -> Spec:
    return _made(sizes if size is None else size, dtype, input.kind)


@torch.function("full")
def full(size: Shape, fill_value: Any, *, dtype: Any = None, **_: Any) -> Spec:
    return _made(size, dtype, _kind_of(fill_value))


@torch.method("new_full")
def new_full(input: Spec, size: Shape, fill_value: Any, *, dtype: Any = None, **_: Any) -> Spec:
    return _made(size, dtype, input.kind)


@torch.function("zeros_like ones_like empty_like rand_like randn_like full_like randint_like")
def zeros_like(input: Spec, *_: Any, dtype: Any = None, **__: Any) -> Spec:
    return like(input, dtype_kind(dtype, input.kind))


@torch.function("tensor as_tensor asarray from_numpy")
def tensor(data: Spec, dtype: Any = None, *_: Any, **__: Any) -> Spec:
    return like(data, dtype_kind(dtype, data.kind))


@torch.function("scalar_tensor")
def scalar_tensor(s: Any, *, dtype: Any = None, **_: Any) -> Spec:
    return _made((), dtype, Kind.FLOAT)


@torch.method("new_tensor")
def new_tensor(input: Spec, data: Spec, dtype: Any = None, **_: Any) -> Spec:
    return like(data, dtype_kind(dtype, input.kind))


def _legacy(data: Any, sizes: tuple[Extent, ...], kind: Kind) -> Spec:
    """`Tensor(2, 3)` takes sizes, and `Tensor([2, 3])` data. A tuple may be a `Size`, or data."""
    if sizes or isinstance(data, Extent):
        return _made((data, *sizes), None, kind)
    if isinstance(data, Spec) and data.rank:  # one of NumPy's ints is a size
        return like(data, Kind.ANY)
    dims = []
    while isinstance(data, list):
        dims.append(len(data))
        data = data[0] if data else 0
    if not (dims and (isinstance(data, Extent) or data is SOME_FLOAT)):
        raise Undecided
    return Spec(dims, kind, spelled=True)


def _enter_legacy(names: str, kind: Kind) -> None:
    @torch.function(names)
    def construct(data: Any = 0, *sizes: Extent, device: Any = None) -> Spec:
        return _legacy(data, sizes, kind)


_enter_legacy("Tensor FloatTensor DoubleTensor HalfTensor BFloat16Tensor", Kind.FLOAT)
_enter_legacy("LongTensor IntTensor ShortTensor", Kind.INT)
_enter_legacy("ByteTensor", Kind.ANY)
_enter_legacy("BoolTensor", Kind.BOOL)


@torch.method("new")
def new(input: Spec, data: Any = 0, *sizes: Extent, device: Any = None) -> Spec:
    return _legacy(data, sizes, input.kind)


@torch.function("arange")
def arange(
    start: Bound = 0, end: Bound | None = None, step: float = 1, *, dtype: Any = None, **_: Any
) -> Spec:
    bounds = [0, start, step] if end is None else [start, end, step]
    kind = max(Kind.INT if isinstance(b, Poly) else _kind_of(b) for b in bounds)
    bounds = list(map(creation.counted, bounds))
    whole = all(isinstance(bound, Extent) for bound in bounds)
    dims = creation.arange(bounds[0], bounds[1], bounds[2], None).dims if whole else [UNKNOWN]
    return Spec(dims, dtype_kind(dtype, max(kind, Kind.INT)))


@torch.function("linspace logspace")
def linspace(start: Any, end: Any, steps: Extent, *_: Any, dtype: Any = None, **__: Any) -> Spec:
    return Spec([as_size(steps)], dtype_kind(dtype, Kind.FLOAT))


@torch.function("hann_window hamming_window blackman_window bartlett_window kaiser_window")
def window(window_length: Extent, *_: Any, **__: Any) -> Spec:
    return Spec([as_size(window_length)], Kind.FLOAT)


@torch.function("eye")
def eye(n: Extent, m: Extent | None = None, *, dtype: Any = None, **_: Any) -> Spec:
    return creation.matrix(n, m, dtype)


@torch.function("tril_indices triu_indices")
def triangle_indices(row: Any, col: Any, offset: Any = 0, **_: Any) -> Spec:
    return Spec([2, UNKNOWN], Kind.INT)


@torch.function("randint")
def randint(
    low: Any = 0,
    high: Any = None,
    size: Shape | None = None,
    *,
    dtype: Any = None,
    **_: Any,
) -> Spec:
    """Given two arguments, they are `high` and `size`."""
    return _made(high if size is None else size, dtype, Kind.INT)


@torch.function("randperm")
def randperm(n: Extent, *, dtype: Any = None, **_: Any) -> Spec:
    return Spec([as_size(n)], dtype_kind(dtype, Kind.INT))


@torch.function("normal")
def normal(mean: Spec, std: Spec | None = None, size: Shape | None = None, **_: Any) -> Spec:
    return together(floating, mean, std) if size is None else _made(size, None, Kind.FLOAT)


@torch.function("bernoulli", method=True)
@torch.function("poisson")
def bernoulli(input: Spec, *_: Any, **__: Any) -> Spec:
    return like(input)


@torch.function("multinomial", method=True)
def multinomial(input: Spec, num_samples: Extent, replacement: Any = False, **_: Any) -> Spec:
    *batch, classes = ranked(input, 1, 2)
    if not flag(replacement):
        no_more(whole_number(num_samples), classes, "without replacement, num_samples")
    return Spec([*batch, as_size(num_samples)], Kind.INT)
