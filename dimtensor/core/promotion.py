"""Type promotion. It is NumPy's, but scalars and integers never widen a float tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.narrowing import needs_float64
from dimtensor.shapes.spec import Kind

_SCALARS = (int, float, complex, np.generic)


def promote(xp: Namespace, *values: Any) -> tuple[Array, ...]:
    """Cast operands so that the namespace's own promotion gives dimtensor's result.

    Scalars stay scalars, unless all operands are. Where a float is present, integer and bool
    arrays become the narrowest float that holds the float arrays, or float32 if there are none.
    """
    if len(values) == 2:  # the cases that most calls are
        a, b = values
        if type(a) is not np.ndarray:
            a, b = b, a
        if type(a) is np.ndarray and (
            a.dtype is b.dtype
            if type(b) is np.ndarray
            else type(b) is int or (type(b) is float and a.dtype.kind == "f")
        ):
            return values
    return _promote(xp, values, Kind.BOOL)


def promote_to_float(xp: Namespace, *values: Any) -> tuple[Array, ...]:
    """As `promote`, for an op whose result is never whole."""
    for value in values:
        if type(value) is np.ndarray and value.dtype.kind == "f":
            return values if len(values) == 1 else promote(xp, *values)
    return _promote(xp, values, Kind.FLOAT)


def in_wide_floats(xp: Namespace, *arrays: Array) -> tuple[list[Array], Any]:
    """The arrays in one float of at least 32 bits, in which sums and squares are safe.

    With them comes the dtype that their result is to have.
    """
    floats = promote_to_float(xp, *arrays)
    dtype = xp.result_type(*[x.dtype for x in floats])
    wide = xp.result_type(dtype, xp.float32)
    return [x if x.dtype == wide else xp.astype(x, wide) for x in floats], dtype


def as_float(xp: Namespace, x: Any) -> Array:
    """`x` if it holds floats or complex numbers, else `x` as float32."""
    if type(x) is np.ndarray and x.dtype.kind == "f":
        return x
    return _promote(xp, (x,), Kind.FLOAT)[0]


def as_array(xp: Namespace, x: Any) -> Array:
    """An operand as an array. A Python float is float32, and a list is as in `asarray`."""
    if type(x) is np.ndarray:
        return x
    if _is_number(x):
        return _in_32_bits(xp, xp.asarray([x]))[0, ...]
    return xp.asarray(_listed_as_array(xp, x))


def comparable(xp: Namespace, a: Any, b: Any) -> tuple[Array, Array]:
    """The operands of a comparison. Unlike `promote`, this never rounds integers to float32."""
    if type(a) is np.ndarray and type(b) in (np.ndarray, int, float):
        return a, b
    a, b = (value.item() if isinstance(value, np.generic) else value for value in (a, b))
    if _is_number(a) and _is_number(b):
        return xp.asarray(a), b
    return _listed_beside(xp, a, b), _listed_beside(xp, b, a)


def _listed_beside(xp: Namespace, value: Any, other: Any) -> Any:
    """A list as an array, with floats as wide as those of the array that it meets."""
    if not isinstance(value, list | tuple | range):
        return value
    array = xp.asarray(value)
    alike = hasattr(other, "dtype") and kind_of(other.dtype) >= kind_of(array.dtype) >= Kind.FLOAT
    return xp.astype(array, other.dtype) if alike else array


def _is_number(value: object) -> bool:
    """Whether a value is a Python number. `np.float64` is a float too, but has a dtype to keep."""
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def _promote(xp: Namespace, values: tuple[Any, ...], least: Kind) -> tuple[Array, ...]:
    first = values[0]
    if type(first) is np.ndarray and first.dtype.kind == "f":
        if all(type(value) in (int, float) for value in values[1:]):
            return values
        if len(values) == 2 and type(values[1]) is np.ndarray and values[1].dtype.kind in "biu":
            return first, values[1].astype(first.dtype)  # as in `x * mask`
    widest = max(values, key=_float_width)
    operands = [
        _listed_beside(xp, value, widest) if _float_width(widest) else _listed_as_array(xp, value)
        for value in values
    ]
    if all(isinstance(value, _SCALARS) for value in operands):
        typed = next((i for i, value in enumerate(operands) if not _is_number(value)), 0)
        operands[typed] = as_array(xp, operands[typed])
    kinds = [kind_of(v.dtype if hasattr(v, "dtype") else _scalar_class(v)) for v in operands]
    arrays = {i: v for i, v in enumerate(operands) if not isinstance(v, _SCALARS)}
    if max(least, *kinds) < Kind.FLOAT:
        dtypes = [value.dtype for value in operands if hasattr(value, "dtype")]
        if kind_of(xp.result_type(*dtypes)) is Kind.FLOAT:
            names = " and ".join(map(str, dtypes))
            raise TypeError(f"no integer dtype holds both {names}; convert one with astype")
        return tuple(operands)
    floats = [array.dtype for i, array in arrays.items() if kinds[i] >= Kind.FLOAT]
    target = xp.result_type(*floats) if floats else xp.float32
    for i, value in enumerate(operands):
        if isinstance(value, np.generic):
            operands[i] = value.item()
        elif i in arrays and kinds[i] < Kind.FLOAT:
            operands[i] = xp.astype(value, target)
    return tuple(operands)


def _float_width(value: Any) -> int:
    """The bytes in an element of a float or complex array, and 0 for any other operand."""
    inexact = hasattr(value, "dtype") and kind_of(value.dtype) >= Kind.FLOAT
    return value.dtype.itemsize if inexact and not isinstance(value, _SCALARS) else 0


def _scalar_class(value: object) -> type:
    return next((cls for cls in (bool, int, float, complex) if isinstance(value, cls)), object)


def _listed_as_array(xp: Namespace, value: Any) -> Any:
    if not isinstance(value, list | tuple | range):
        return value
    array = xp.asarray(value)
    if array.dtype == xp.float64 and needs_float64(np.asarray(array if xp is np else value)):
        return array
    return _in_32_bits(xp, array)


def _in_32_bits(xp: Namespace, array: Array) -> Array:
    narrow = {Kind.FLOAT: xp.float32, Kind.COMPLEX: xp.complex64}.get(kind_of(array.dtype))
    return array if narrow is None else xp.astype(array, narrow)
