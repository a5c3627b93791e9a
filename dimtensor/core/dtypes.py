"""The dtypes, which are NumPy's own (`dt.float32 is np.float32`), and their kinds."""

from __future__ import annotations

import builtins
import functools
from typing import Any, TypeAlias

import numpy as np
from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    intp,
    uint8,
    uint16,
    uint32,
    uint64,
)

from dimtensor.shapes.spec import Kind

__all__ = [
    "bool",
    "bool_",
    "complex64",
    "complex128",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "intp",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = np.dtype[Any] | type[np.generic] | type[complex] | str


_KINDS = {"b": Kind.BOOL, "i": Kind.INT, "u": Kind.INT, "f": Kind.FLOAT, "c": Kind.COMPLEX}


@functools.lru_cache(maxsize=256, typed=True)
def kind_of(dtype: Any) -> Kind:
    """The kind of a dtype. One that does not hold numbers is refused."""
    dtype = np.dtype(dtype)
    if dtype.name == "bfloat16":
        return Kind.FLOAT
    if dtype.kind not in _KINDS:
        raise TypeError(f"a tensor holds bools or numbers, not {dtype}")
    return _KINDS[dtype.kind]


def is_dtype(value: object) -> builtins.bool:
    """Whether an argument is a dtype, or a class that stands for one."""
    scalar_class = isinstance(value, type) and issubclass(value, np.generic)
    return isinstance(value, np.dtype) or scalar_class or any(value is t for t in _PYTHON_CLASSES)


_PYTHON_CLASSES = (builtins.bool, int, float, complex)
