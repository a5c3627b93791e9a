"""What the Array API standard lets a client ask about the namespace, and its constants."""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np

from dimtensor.backends.devices import CPU, loaded_devices, namespace_on
from dimtensor.core import dtypes
from dimtensor.core.namespace import API_VERSIONS

__all__ = ["__array_api_version__", "__array_namespace_info__", "e", "inf", "nan", "newaxis", "pi"]

__array_api_version__: Final = API_VERSIONS[-1]

e: Final[float] = math.e
inf: Final[float] = math.inf
nan: Final[float] = math.nan
pi: Final[float] = math.pi
newaxis: Final = None


def _stored(dtype: Any, device: Any) -> dtypes.DType:
    """The dtype that a tensor gets on a device. JAX, for one, narrows to 32 bits."""
    xp = namespace_on(CPU if device is None else device)
    found: dtypes.DType = np.dtype(dtype) if xp is np else xp.stored(dtype)
    return found


class NamespaceInfo:
    """The capabilities, devices and dtypes of dimtensor."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return CPU

    def devices(self) -> tuple[str, ...]:
        """NumPy's, and those of each other array library that the program has imported."""
        return (CPU, *loaded_devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, dtypes.DType]:
        return {
            "real floating": _stored(np.float32, device),
            "complex floating": _stored(np.complex64, device),
            "integral": _stored(np.int64, device),
            "indexing": _stored(np.intp, device),
        }

    def dtypes(
        self, *, device: Any = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, np.dtype[Any]]:
        """The standard's dtypes, by name, that the device can hold. The standard has no float16."""
        held = [d for d in map(np.dtype, dtypes.__all__) if d == _stored(d, device) != np.float16]
        return {d.name: d for d in held if kind is None or np.isdtype(d, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The Array API's inspection object."""
    return NamespaceInfo()
