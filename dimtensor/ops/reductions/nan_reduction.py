"""Reductions that leave out NaN. Where every element is NaN, so is the result, but for the sum."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.facts import in_64_bits
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Axes, Data, IntTensor
from dimtensor.ops.accumulation import sum_of_squares, summable, total
from dimtensor.ops.reductions.statistics import float_dtype
from dimtensor.shapes.rules.basics import floating, promoted
from dimtensor.shapes.rules.reduction import counted, reduction
from dimtensor.shapes.spec import Kind

__all__ = ["nanargmax", "nanargmin", "nanmax", "nanmean", "nanmin", "nanstd", "nansum", "nanvar"]


def _filled(xp: Namespace, x: Array, value: float) -> Array:
    if kind_of(x.dtype) < Kind.FLOAT:
        return x
    if xp is NUMPY:  # twice as quick as `where`
        filled = x.copy(order="K")
        np.copyto(filled, value, where=np.isnan(x))
        return filled
    return xp.where(xp.isnan(x), value, x)


def _per_known(xp: Namespace, sums: Array, known: Array, axis: Axes, ddof: float = 0) -> AnyTensor:
    """Sums over `axis`, divided by the count of their `known` terms less `ddof`."""
    count = xp.reshape(xp.asarray(xp.count_nonzero(known, axis=axis)), sums.shape)
    count = xp.astype(count, sums.dtype)
    with np.errstate(invalid="ignore"):
        return xp.divide(sums, xp.where(xp.real(count) > ddof, count - ddof, math.nan))


def _mean(xp: Namespace, x: Array, axis: Axes, keepdims: bool) -> AnyTensor:
    return _per_known(xp, total(xp, _filled(xp, x, 0), axis, keepdims), x == x, axis)


def _variance(xp: Namespace, x: Array, axis: Axes, keepdims: bool, ddof: float) -> AnyTensor:
    x = summable(xp, x)
    known, deviations = x == x, _filled(xp, x, 0)
    for _ in range(2):  # the second pass takes out the rounding of the first mean
        mean = _per_known(xp, total(xp, deviations, axis, True), known, axis)
        deviations = (deviations - mean) * known
    return _per_known(xp, sum_of_squares(xp, deviations, axis, keepdims), known, axis, ddof)


def _narrowed(xp: Namespace, result: Array, x: Array) -> AnyTensor:
    """A result that was found from `summable(x)`, in the floats of `x` again."""
    dtype = result.dtype if kind_of(x.dtype) is Kind.COMPLEX else float_dtype(xp, x)
    return xp.astype(xp.asarray(result), dtype, copy=False)


def _extreme(xp: Namespace, name: str, x: Array, filler: float, **options: Any) -> AnyTensor:
    if xp is NUMPY:
        return xp.asarray(getattr(np, f"f{name}").reduce(x, **options))
    result: AnyTensor = getattr(xp, name)(_filled(xp, x, filler), **options)
    if kind_of(x.dtype) < Kind.FLOAT:
        return result
    return xp.where(xp.all(xp.isnan(x), **options), math.nan, result)


@op(reduction(counted), Does.REDUCE, grad=Grad.DERIVED, dtype=in_64_bits)
def nansum(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """`sum` of the elements that are not NaN."""
    return total(xp, _filled(xp, x, 0), axis, keepdims)


@op(reduction(floating), Does.REDUCE, grad=Grad.DERIVED)
def nanmean(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """`mean` of the elements that are not NaN.

    >>> dt.nanmean(dt.asarray([1.0, dt.nan, 2.0])).item()
    1.5
    """
    return _narrowed(xp, _mean(xp, summable(xp, x), axis, keepdims), x)


@op(reduction(lambda _: Kind.FLOAT), Does.REDUCE, grad=Grad.DERIVED)
def nanvar(
    xp: Namespace, x: Data, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> AnyTensor:
    """`var` of the elements that are not NaN."""
    return _narrowed(xp, _variance(xp, x, axis, keepdims, ddof), x)


@op(reduction(lambda _: Kind.FLOAT), Does.REDUCE, grad=Grad.DERIVED)
def nanstd(
    xp: Namespace, x: Data, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False
) -> AnyTensor:
    """`std` of the elements that are not NaN."""
    variance = _variance(xp, x, axis, keepdims, ddof)
    flat = variance == 0  # where the root's gradient is taken to be 0
    return _narrowed(xp, xp.where(flat, 0, xp.sqrt(xp.where(flat, 1, variance))), x)


@op(reduction(promoted, picks=True), Does.REDUCE, grad=Grad.DERIVED)
def nanmax(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """`max` of the elements that are not NaN."""
    return _extreme(xp, "max", x, -math.inf, axis=axis, keepdims=keepdims)


@op(reduction(promoted, picks=True), Does.REDUCE, grad=Grad.DERIVED)
def nanmin(xp: Namespace, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """`min` of the elements that are not NaN."""
    return _extreme(xp, "min", x, math.inf, axis=axis, keepdims=keepdims)


def _position(
    xp: Namespace, name: str, extreme: Any, x: Array, axis: int | None, keepdims: bool
) -> IntTensor:
    found = x == op_of(extreme).body(xp, x, axis, keepdims=True)
    if not xp.all(xp.any(found, axis=axis)):
        raise ValueError(f"{name}: every element is NaN")
    return xp.argmax(xp.astype(xp.asarray(found), xp.uint8), axis=axis, keepdims=keepdims)


@op(reduction(lambda _: Kind.INT, picks=True), Does.REDUCE, grad=Grad.ZERO, validates=Kind.ANY)
def nanargmax(
    xp: Namespace, x: Data, /, axis: int | None = None, *, keepdims: bool = False
) -> IntTensor:
    """`argmax` of the elements that are not NaN. There must be one."""
    return _position(xp, "nanargmax", nanmax, x, axis, keepdims)


@op(reduction(lambda _: Kind.INT, picks=True), Does.REDUCE, grad=Grad.ZERO, validates=Kind.ANY)
def nanargmin(
    xp: Namespace, x: Data, /, axis: int | None = None, *, keepdims: bool = False
) -> IntTensor:
    """`argmin` of the elements that are not NaN. There must be one."""
    return _position(xp, "nanargmin", nanmin, x, axis, keepdims)
