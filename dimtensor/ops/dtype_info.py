"""Questions about dtypes. Each function takes a dtype, or a tensor for its dtype."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from dimtensor.core.arguments import unwrap
from dimtensor.core.dtypes import DType, DTypeLike, is_dtype
from dimtensor.core.namespace import NUMPY
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import Scalar, Tensor

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "result_type"]


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float dtype. They are Python numbers, so they never widen a tensor."""

    dtype: DType
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    precision: int
    nmant: int
    maxexp: int
    minexp: int


def _dtype_of(value: Any) -> DType:
    dtype: DType = (
        value.dtype if isinstance(value, Tensor | np.ndarray | np.generic) else np.dtype(value)
    )
    return dtype


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a float dtype, or of the parts of a complex one.

    >>> dt.finfo(dt.float32).eps == 2**-23
    True
    """
    return _float_info(_dtype_of(type))


@functools.cache
def _float_info(dtype: DType) -> FloatInfo:
    # bfloat16 comes from ml_dtypes, and NumPy knows nothing of it.
    info = (sys.modules["ml_dtypes"] if dtype.name == "bfloat16" else np).finfo(dtype)
    names = [name for name in FloatInfo.__annotations__ if name != "dtype"]
    return FloatInfo(info.dtype, *(np.asarray(getattr(info, name)).item() for name in names))


def iinfo(type: DTypeLike | Tensor, /) -> np.iinfo[Any]:
    """The `min`, `max` and `bits` of an integer dtype."""
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is of a kind, such as "integral" or "real floating", or of one of several.

    >>> dt.isdtype(dt.uint8, ("bool", "integral"))
    True
    """
    found = np.dtype(dtype)
    return any(_is_of(found, one) for one in (kind if isinstance(kind, tuple) else (kind,)))


def _is_of(dtype: DType, kind: Any) -> bool:
    if isinstance(kind, str):
        known = np.dtype(np.float32) if dtype.name == "bfloat16" else dtype
        return np.isdtype(known, cast(Any, kind))
    return bool(dtype == kind) if is_dtype(kind) else np.isdtype(dtype, kind)


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether NumPy counts the cast as safe."""
    return np.can_cast(_dtype_of(from_), to)


def result_type(*arrays_and_dtypes: DTypeLike | Tensor | np.ndarray[Any, Any] | Scalar) -> DType:
    """The dtype of a sum of these operands. Scalars and integers never widen a float.

    >>> dt.result_type(dt.int64, dt.float32, 0.5)
    dtype('float32')
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    operands = [
        unwrap(value)
        if isinstance(value, int | float | complex | np.generic)
        else np.empty(0, _dtype_of(value))
        for value in arrays_and_dtypes
    ]
    return np.result_type(*promote(NUMPY, *operands))
