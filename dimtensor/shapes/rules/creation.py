"""The rules of ops that make a tensor."""

from __future__ import annotations

import functools
from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.ordering import clamped
from dimtensor.shapes.rules.basics import as_shape, as_size, dtype_kind, floating, unify_shapes
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.spec import Kind, KindError, Spec, operand
from dimtensor.shapes.unknown import SOME_FLOAT, SOMETHING, UNKNOWN, Extent, Symbolic, Undecided


def from_shape(shape: Any, dtype: Any, **_: Any) -> Spec:
    """A tensor of the given shape, float unless `dtype` says otherwise."""
    if isinstance(dtype, int | Symbolic) and not isinstance(dtype, Kind):
        raise KindError("the sizes go in one tuple, as in zeros((2, 3))")
    return Spec(as_shape(shape), dtype_kind(dtype, Kind.FLOAT), spelled=True)


def full(shape: Any, fill_value: Any, dtype: Any, **_: Any) -> Spec:
    dims, value = as_shape(shape), scalar_or_tensor(fill_value)
    stretch(value.dims, dims)
    return Spec(dims, dtype_kind(dtype, value.kind), spelled=True)


def like(x: Any, dtype: Any = None, fill_value: Any = 0, **_: Any) -> Spec:
    """A tensor with the dims of `x`, and with its kind unless `dtype` is given."""
    x = operand(x)
    stretch(scalar_or_tensor(fill_value).dims, x.dims)
    return Spec(x.dims, dtype_kind(dtype, x.kind), spelled=x.spelled)


def scalar_or_tensor(value: Any) -> Spec:
    """The spec of an operand that cannot change the result's shape, so need not be known."""
    return Spec((), Kind.ANY) if value is SOMETHING else operand(value)


def from_data(obj: Any, dtype: Any = None, ndmin: Any = 0, **_: Any) -> Spec:
    """A tensor keeps its dims; any other data has Dyn ones."""
    spec = _nested(obj)
    if not isinstance(ndmin, int):
        raise Undecided
    added = [UNKNOWN] * (ndmin - spec.rank)
    return Spec([*added, *spec.dims], dtype_kind(dtype, spec.kind), spelled=spec.spelled)


def _nested(obj: Any) -> Spec:
    if not isinstance(obj, list | tuple) or not obj:
        return operand(obj)
    items = [_nested(item) for item in obj]
    hint = "the items of a list must have one shape"
    dims = functools.reduce(lambda a, b: tuple(unify_shapes(a, b, hint)), (i.dims for i in items))
    return Spec((UNKNOWN, *dims), max(item.kind for item in items))


def arange(start: Any, stop: Any, step: Any, dtype: Any, **_: Any) -> Spec:
    kinds = [_number(value) for value in (start, stop, step) if value is not None]
    if isinstance(step, int) and step == 0:
        raise ShapeError("the step cannot be 0")
    start, stop = (0, start) if stop is None else (start, stop)
    whole = all(isinstance(value, int | Symbolic) for value in (start, stop, step))
    length = _range_length(start, stop, step) if whole else UNKNOWN
    return Spec([length], dtype_kind(dtype, max(Kind.INT, *kinds)))


def counted(bound: Any) -> Any:
    """A float such as 2.0 as the int that gives a range of the same length."""
    if type(bound) is not float:
        return bound
    return int(bound) if bound.is_integer() else SOME_FLOAT


def _number(value: Any) -> Kind:
    if (spec := scalar_or_tensor(value)).dims:
        raise KindError("the bounds and the step must be single numbers")
    return spec.kind


def _range_length(start: Extent, stop: Extent, step: Extent) -> Extent:
    if isinstance(step, Symbolic):
        return UNKNOWN
    if start == 0 and step == 1 and is_const(start) and is_const(step) and at_least(stop, 0):
        return as_size(stop)
    if isinstance(start, int) and isinstance(stop, int):
        length = len(range(start, stop, step))
        return ConstDim(length) if all(map(is_const, (start, stop, step))) else DynDim(length)
    span = stop - start if step > 0 else start - stop
    return 0 if at_least(0, span) else clamped((span + abs(step) - 1) // abs(step))


def is_const(value: Extent) -> bool:
    """Whether an int was fixed when the program was written."""
    return isinstance(value, int) and (not isinstance(value, Dim) or value.is_const)


def spaced(start: Any, stop: Any, num: Any, dtype: Any, retstep: Any = False, **_: Any) -> Any:
    """`num` points between two numbers, and with `retstep` the step too."""
    kind = floating(_number(start), _number(stop))
    points = Spec([as_size(num)], dtype_kind(dtype, kind))
    return (points, Spec((), kind)) if retstep else points


def matrix(n_rows: Any, n_cols: Any = None, dtype: Any = None, **_: Any) -> Spec:
    """A matrix that is square unless `n_cols` is given."""
    dims = [as_size(n_rows), as_size(n_rows if n_cols is None else n_cols)]
    return Spec(dims, dtype_kind(dtype, Kind.FLOAT))
