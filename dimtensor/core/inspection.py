"""What the Array API standard lets a client ask about the namespace, and its constants."""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np

from dimtensor.core import dtypes
from dimtensor.core.devices import CPU, check_device

__all__ = ["__array_api_version__", "__array_namespace_info__", "e", "inf", "nan", "newaxis", "pi"]

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

__array_api_version__: Final = API_VERSIONS[-1]

e: Final[float] = math.e
inf: Final[float] = math.inf
nan: Final[float] = math.nan
pi: Final[float] = math.pi
newaxis: Final = None


class NamespaceInfo:
    """The capabilities, devices and dtypes of dimtensor."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return CPU

    def devices(self) -> tuple[str, ...]:
        return (CPU,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, dtypes.DType]:
        check_device(device)
        return {
            "real floating": np.dtype(np.float32),
            "complex floating": np.dtype(np.complex64),
            "integral": np.dtype(np.int64),
            "indexing": np.dtype(np.intp),
        }

    def dtypes(
        self, *, device: Any = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, np.dtype[Any]]:
        """The standard's dtypes, by name. It has no float16."""
        check_device(device)
        named = {name: np.dtype(name) for name in dtypes.__all__ if name != "float16"}
        return {name: d for name, d in named.items() if kind is None or np.isdtype(d, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The Array API's inspection object."""
    return NamespaceInfo()
