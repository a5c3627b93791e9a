"""Ops that choose each element from among their operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_array, promote
from dimtensor.core.tensor import AnyTensor, BoolTensor, Data, Operand, Tensor
from dimtensor.ops.dtype_info import finfo
from dimtensor.ops.shaping.joining import alike
from dimtensor.ops.ufuncs import with_ufunc_methods
from dimtensor.shapes.rules import elementwise as rules
from dimtensor.shapes.rules.basics import promoted
from dimtensor.shapes.rules.broadcasting import elementwise
from dimtensor.shapes.rules.elementwise import real_valued
from dimtensor.shapes.spec import Kind

__all__ = ["clip", "fmax", "fmin", "maximum", "minimum", "nan_to_num", "select", "where"]


@op(
    rules.where,
    Does.MAP,
    grad={
        "x1": lambda xp, g, condition: xp.where(condition, g, 0),
        "x2": lambda xp, g, condition: xp.where(condition, 0, g),
    },
)
def where(
    xp: Namespace,
    condition: Data,
    x1: Operand | None = None,
    x2: Operand | None = None,
    /,
) -> AnyTensor:
    """`x1` where `condition` holds, and `x2` elsewhere. All three broadcast.

    With the condition alone it is `nonzero`, as in NumPy, and the condition need not be a mask.

    >>> x = dt.asarray([-1.0, 2.0])
    >>> dt.where(x > 0, x, 0).tolist()
    [0.0, 2.0]
    """
    if x1 is None:
        return cast(AnyTensor, tuple(xp.nonzero(as_array(xp, condition))))
    a, b = promote(xp, x1, x2)
    if type(a) is int or type(b) is int:  # NumPy's `where` would wrap one that does not fit
        dtype = xp.result_type(a, b)
        a, b = xp.asarray(a, dtype=dtype), xp.asarray(b, dtype=dtype)
    return xp.where(as_array(xp, condition), a, b)


def _share(xp: Any, g: Tensor, wins: Tensor, ties: Tensor) -> Any:
    """An operand's part of the gradient: all where it was chosen, and half in a tie."""
    return xp.where(ties, g / 2, xp.where(wins, g, 0))


@with_ufunc_methods
@op(
    elementwise(promoted),
    Does.MAP,
    grad={
        "x1": lambda xp, g, x1, x2: _share(xp, g, x1 > x2, x1 == x2),
        "x2": lambda xp, g, x1, x2: _share(xp, g, x2 > x1, x2 == x1),
    },
)
def maximum(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The greater of each pair. A NaN comes through."""
    return xp.maximum(*promote(xp, x1, x2))


@with_ufunc_methods
@op(
    elementwise(promoted),
    Does.MAP,
    grad={
        "x1": lambda xp, g, x1, x2: _share(xp, g, x1 < x2, x1 == x2),
        "x2": lambda xp, g, x1, x2: _share(xp, g, x2 < x1, x2 == x1),
    },
)
def minimum(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """The lesser of each pair. A NaN comes through."""
    return xp.minimum(*promote(xp, x1, x2))


def _without_nan(xp: Namespace, x1: Operand, x2: Operand) -> tuple[AnyTensor, AnyTensor]:
    """Both operands, each with the other's value in place of its NaNs."""
    a, b = promote(xp, x1, x2)
    return xp.where(xp.asarray(a != a), b, a), xp.where(xp.asarray(b != b), a, b)


@with_ufunc_methods
@op(elementwise(real_valued), Does.MAP, grad=Grad.DERIVED)
def fmax(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """As `maximum`, but a number wins over a NaN."""
    if xp is NUMPY:
        return xp.fmax(*promote(xp, x1, x2))
    return xp.maximum(*_without_nan(xp, x1, x2))


@with_ufunc_methods
@op(elementwise(real_valued), Does.MAP, grad=Grad.DERIVED)
def fmin(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """As `minimum`, but a number wins over a NaN."""
    if xp is NUMPY:
        return xp.fmin(*promote(xp, x1, x2))
    return xp.minimum(*_without_nan(xp, x1, x2))


def _min_gradient(xp: Any, g: Tensor, out: Tensor, x: Any, min: Tensor) -> Any:
    return xp.where((out == min) & (min > x), g, 0)


def _max_gradient(xp: Any, g: Tensor, out: Tensor, x: Any, min: Any, a_min: Any) -> Any:
    low, lowered = a_min if min is None else min, out < x
    return xp.where(lowered if low is None else lowered | (out < low), g, 0)


@op(
    rules.clip,
    Does.MAP,
    grad={
        "x": lambda xp, g, out, x: xp.where(out == x, g, 0),
        "min": _min_gradient,
        "max": _max_gradient,
        "a_min": lambda xp, g, out, x, a_min: _min_gradient(xp, g, out, x, a_min),
        "a_max": _max_gradient,
    },
)
def clip(
    xp: Namespace,
    x: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
) -> AnyTensor:
    """`x`, raised to `min` and then lowered to `max`. All three broadcast.

    `a_min` and `a_max` are NumPy's older names for the bounds.

    >>> dt.clip(dt.asarray([-5, 0, 5]), -1, 1).tolist()
    [-1, 0, 1]
    """
    given = (("min", min), ("max", max), ("min", a_min), ("max", a_max))
    bounds = {name: bound for name, bound in given if bound is not None}
    a, *limits = promote(xp, as_array(xp, x), *bounds.values())
    if not bounds:
        return xp.asarray(a, copy=True)
    return xp.clip(a, **dict(zip(bounds, limits, strict=True)))


@op(
    rules.of_x(promoted),
    Does.MAP,
    grad={
        "x": lambda xp, g, x: xp.where(xp.isfinite(x), g, 0),
        "nan": lambda xp, g, x: xp.where(xp.isnan(x), g, 0),
    },
)
def nan_to_num(
    xp: Namespace,
    x: Operand,
    /,
    *,
    nan: float | Tensor[()] = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> AnyTensor:
    """A copy with numbers in place of NaN and the infinities, by default 0 and the dtype's limits.

    >>> dt.nan_to_num(dt.asarray([np.nan, np.inf]), posinf=9.0).tolist()
    [0.0, 9.0]
    """
    a = as_array(xp, x)
    if xp is NUMPY and a.dtype.kind != "V":  # NumPy would leave bfloat16 as it is
        return xp.nan_to_num(a, nan=nan, posinf=posinf, neginf=neginf)
    if kind_of(a.dtype) < Kind.FLOAT:
        return xp.asarray(a, copy=True)
    largest = finfo(a.dtype).max
    finite = xp.where(a == math.inf, largest if posinf is None else posinf, a)
    finite = xp.where(a == -math.inf, -largest if neginf is None else neginf, finite)
    return xp.where(xp.isnan(a), nan, finite)


Condition: TypeAlias = BoolTensor | np.ndarray[Any, Any] | np.bool_ | bool | Sequence[bool]


@op(rules.select, Does.COMPUTE, grad=Grad.DERIVED)
def select(
    xp: Namespace,
    condlist: Sequence[Condition],
    choicelist: Sequence[Operand],
    default: Operand = 0,
) -> AnyTensor:
    """For each element, the choice of the first condition that holds, or else `default`.

    >>> x = dt.arange(4)
    >>> dt.select([x < 1, x < 3], [-1, x], 9).tolist()
    [-1, 1, 2, 9]
    """
    *choices, result = alike(xp, [*choicelist, default])
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = xp.where(as_array(xp, condition), choice, result)
    return cast(AnyTensor, result)
