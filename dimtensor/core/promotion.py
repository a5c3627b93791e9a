"""Type promotion. It is NumPy's, but scalars and integers never widen a float tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import Array, Namespace
from dimtensor.shapes.spec import Kind

_SCALARS = (int, float, complex, np.generic)


def promote(xp: Namespace, *values: Any) -> tuple[Array, ...]:
    """Cast operands so that the namespace's own promotion gives dimtensor's result.

    Scalars stay scalars, unless all operands are. Where a float is present, integer and bool
    arrays become the narrowest float that holds the float arrays, or float32 if there are none.
    """
    if len(values) == 2 and type(values[0]) is np.ndarray:  # the cases that most calls are
        a, b = values
        if (type(b) is np.ndarray and a.dtype is b.dtype) or (
            type(b) in (float, int) and a.dtype.kind == "f"
        ):
            return values
    return _promote(xp, values, Kind.BOOL)


def promote_to_float(xp: Namespace, *values: Any) -> tuple[Array, ...]:
    """As `promote`, for an op whose result is never whole."""
    if type(values[0]) is np.ndarray and values[0].dtype.kind == "f":
        return values if len(values) == 1 else promote(xp, *values)
    return _promote(xp, values, Kind.FLOAT)


def as_float(xp: Namespace, x: Any) -> Array:
    """`x` if it holds floats or complex numbers, else `x` as float32."""
    return promote_to_float(xp, x)[0]


def _promote(xp: Namespace, values: tuple[Any, ...], least: Kind) -> tuple[Array, ...]:
    operands = [_listed_as_array(xp, value) for value in values]
    if all(isinstance(value, _SCALARS) for value in operands):
        operands[0] = _listed_as_array(xp, [operands[0]])[0, ...]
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


def _scalar_class(value: object) -> type:
    return next((cls for cls in (bool, int, float, complex) if isinstance(value, cls)), object)


def _listed_as_array(xp: Namespace, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    array = xp.asarray(value)
    narrow = {Kind.FLOAT: xp.float32, Kind.COMPLEX: xp.complex64}.get(kind_of(array.dtype))
    return array if narrow is None else xp.astype(array, narrow)
