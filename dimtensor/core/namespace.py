"""The Array API namespace that an op's portable implementation is written against."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from dimtensor.backends.arrays import Array as Array

if TYPE_CHECKING:
    from dimtensor.core.tensor import AnyTensor


class Functions(Protocol):
    """A module of functions that return arrays."""

    def __getattr__(self, name: str) -> Callable[..., AnyTensor]: ...


class Namespace(Functions, Protocol):
    """An Array API namespace. What is not listed here is a function that returns an array."""

    bool: Any
    int8: Any
    int16: Any
    int32: Any
    int64: Any
    uint8: Any
    uint64: Any
    float32: Any
    float64: Any
    complex64: Any
    complex128: Any
    finfo: Any
    iinfo: Any
    isdtype: Any
    result_type: Any
    linalg: Functions
    fft: Functions


NUMPY = cast(Namespace, np)
"""NumPy, typed so that a body can ask `xp is NUMPY` before it takes a shortcut."""

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
"""Those of the standard that dimtensor's own namespace follows."""
