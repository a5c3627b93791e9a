"""Ops that make a vector of spaced numbers. Python floats give float32, as in `asarray`."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, cast

import numpy as np

from dimtensor.core.dtypes import DTypeLike, kind_of
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.narrowing import LARGE, blurs_steps
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Count, Tensor
from dimtensor.dims import DynDim
from dimtensor.shapes.rules import creation as rules
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Symbolic

__all__ = ["arange", "geomspace", "linspace", "logspace"]

Number = float | Tensor


def _default_dtype(xp: Namespace, *values: Any) -> Any:
    """The dtype that holds these numbers or arrays, where a Python float is float32."""
    floats = [v.dtype for v in values if hasattr(v, "dtype") and not isinstance(v, float)]
    floats = [d for d in floats if kind_of(d) >= Kind.FLOAT]
    if any(isinstance(value, complex) for value in values):
        return xp.result_type(xp.complex64, *floats)
    if floats or any(isinstance(value, float) for value in values):
        return xp.result_type(*floats) if floats else xp.float32
    return None


def _steps_need_float64(
    start: Any, stop: Any, step: Any = 1, num: Any = None, endpoint: bool = True, **_: Any
) -> bool:
    """Whether float32 would spoil an `arange` or a `linspace` of these Python numbers."""
    if not all(isinstance(n, int | float) for n in (start, 0 if stop is None else stop, step)):
        return False
    if (largest := max(abs(start), abs(stop or 0))) < LARGE:
        return False
    num = 2 if isinstance(num, Symbolic) else num  # under inference
    gap = step if num is None else (stop - start) * _per_step(num, endpoint)
    return blurs_steps(largest, abs(gap))


def _steps_dtype(promoted: Any, **arguments: Any) -> Any:
    return np.float64 if promoted.kind == "f" and _steps_need_float64(**arguments) else promoted


def _arange_size(spec: Spec, start: Any, stop: Any, step: Any, **_: Any) -> Spec:
    start, stop = (0, start) if stop is None else (start, stop)
    known = (isinstance(x, Real) and math.isfinite(x) for x in (start, stop, step))
    if not (all(known) and step):
        return spec
    return Spec([DynDim(max(0, math.ceil((stop - start) / step)))], spec.kind)


@op(rules.arange, Does.COMPUTE, grad=Grad.ZERO, dtype=_steps_dtype, sizes=_arange_size)
def arange(
    xp: Namespace,
    start: Number,
    stop: Number | None = None,
    step: Number = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """The numbers from `start` up to, but not including, `stop`. One argument is the `stop`.

    `arange(n)` is `[N]`, and `arange(p, p + t)` is `[T]`.

    >>> dt.arange(Seq(4)).dims
    (Seq(4),)
    """
    whole = type(start) is type(step) is int and (stop is None or type(stop) is int)
    narrow = None if whole else _default_dtype(xp, start, stop, step)
    if narrow is None:
        return xp.arange(start, stop, step, dtype=dtype, device=device)
    # Counted in float64: NumPy rounds the step to the dtype first, and the error would add up.
    exact = xp.arange(start, stop, step, dtype=xp.float64, device=device)
    narrow = xp.float64 if _steps_need_float64(start, stop, step) else narrow
    return xp.astype(exact, narrow if dtype is None else dtype, copy=False)


def _spaced(xp: Namespace, start: Any, stop: Any, num: Any, endpoint: bool, device: Any) -> Array:
    """Evenly spaced numbers, in double precision whatever the type of the bounds."""
    wide = xp.result_type(_default_dtype(xp, start, stop, 0.0), xp.float64)
    number = complex if wide == xp.complex128 else float
    return xp.linspace(number(start), number(stop), num, device=device, endpoint=endpoint)


def _per_step(num: Any, endpoint: bool) -> float:
    """The share of the whole span that one step takes. NaN if there is no step."""
    steps = int(num) - endpoint
    return 1 / steps if steps > 0 else math.nan


def _bounds_gradient(xp: Any, g: Any, num: int, endpoint: bool, retstep: bool) -> tuple[Any, Any]:
    g, of_step = (g[0], xp.nan_to_num(g[1] * _per_step(num, endpoint))) if retstep else (g, 0)
    share = xp.linspace(0, 1, num, dtype=g.dtype, endpoint=endpoint)
    return xp.sum(g * (1 - share)) - of_step, xp.sum(g * share) + of_step


@op(rules.spaced, Does.COMPUTE, grad={("start", "stop"): _bounds_gradient}, dtype=_steps_dtype)
def linspace(
    xp: Namespace,
    start: complex | Tensor,
    stop: complex | Tensor,
    num: Count = 50,
    endpoint: bool = True,
    *,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> AnyTensor:
    """`num` evenly spaced numbers from `start` to `stop`: `[Num]`.

    With `retstep` the result is a tuple, of those and the step between them.

    >>> np.asarray(dt.linspace(0, 1, 3)).tolist()
    [0.0, 0.5, 1.0]
    """
    points = _spaced(xp, start, stop, num, endpoint, device)
    fine = _steps_need_float64(start, stop, num=num, endpoint=endpoint)
    floats = xp.float64 if fine else _default_dtype(xp, start, stop, 0.0)
    if dtype is not None and kind_of(xp.result_type(dtype)) is Kind.INT:
        points = xp.floor(points)
    result = xp.astype(points, floats if dtype is None else dtype, copy=False)
    if not retstep:
        return result
    first, last = _spaced(xp, start, stop, 2, True, device)
    return cast(AnyTensor, (result, xp.asarray((last - first) * _per_step(num, endpoint), floats)))


def _between(xp: Namespace, start: Any, stop: Any, num: Any, endpoint: bool) -> Array:
    """As `_spaced`, in ops through which a gradient reaches the bounds."""
    if xp is NUMPY:
        return _spaced(xp, start, stop, num, endpoint, None)
    first, last = (xp.asarray(bound, dtype=xp.float64) for bound in (start, stop))
    step = (last - first) / max(int(num) - endpoint, 1)
    place = xp.arange(int(num), dtype=xp.float64)
    return xp.where((place > 0) & (place == int(num) - endpoint), last, first + step * place)


@op(rules.spaced, Does.COMPUTE, grad=Grad.DERIVED)
def logspace(
    xp: Namespace,
    start: Number,
    stop: Number,
    num: Count = 50,
    endpoint: bool = True,
    *,
    base: float = 10.0,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> AnyTensor:
    """`num` numbers from `base ** start` to `base ** stop`, with evenly spaced exponents."""
    powers = base ** _between(xp, start, stop, num, endpoint)
    return xp.astype(powers, _default_dtype(xp, start, stop, 0.0) if dtype is None else dtype)


@op(rules.spaced, Does.COMPUTE, grad=Grad.DERIVED, validates=Kind.ANY)
def geomspace(
    xp: Namespace,
    start: Number,
    stop: Number,
    num: Count = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> AnyTensor:
    """`num` numbers from `start` to `stop`, each the same multiple of the one before.

    >>> dt.geomspace(1, 1000, 4, dtype=dt.int64).tolist()
    [1, 10, 100, 1000]
    """
    first, last = (xp.asarray(bound, dtype=xp.float64) for bound in (start, stop))
    if not xp.sign(first) * xp.sign(last) > 0:
        raise ValueError("geomspace: the bounds must be both positive or both negative")
    exponents = _between(xp, xp.log10(xp.abs(first)), xp.log10(xp.abs(last)), num, endpoint)
    place = xp.arange(int(num))
    points = xp.where(place == int(num) - endpoint, last, xp.sign(first) * 10.0**exponents)
    points = xp.where(place == 0, first, points)  # the logarithms would round both bounds
    return xp.astype(points, _default_dtype(xp, start, stop, 0.0) if dtype is None else dtype)
