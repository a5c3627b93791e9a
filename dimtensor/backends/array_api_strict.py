"""array-api-strict, which has the standard and nothing else: the test of what is portable."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dimtensor.backends.arrays import Array
from dimtensor.backends.functions import Functions
from dimtensor.backends.library import imported

strict = imported("array_api_strict", "array-api-strict")

_ARRAY = type(strict.asarray(0))
_INFO = strict.__array_namespace_info__()
_DEFAULT = _INFO.default_device()


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    return np.dtype(str(next(name for name, own in _INFO.dtypes().items() if own == dtype)))


def _name_of(place: Any) -> str:
    return "" if place == _DEFAULT else repr(place).split("'")[1]


class Strict(Functions):
    name = "array_api_strict"
    title = "array-api-strict"
    module = strict

    @classmethod
    def place_of(cls, value: Any) -> Any:
        return value.device if isinstance(value, _ARRAY) else None

    @classmethod
    def places(cls) -> list[Any]:
        return list(strict.__array_namespace_info__().devices())

    @classmethod
    def parse(cls, device: Any) -> Any:
        return strict.Device(device) if isinstance(device, str) and device else device or _DEFAULT

    def place_name(self) -> str:
        return _name_of(self.place)

    def dtype_of(self, raw: Array) -> np.dtype[Any]:
        return _numpy_dtype(raw.dtype)

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        if not hasattr(strict, dtype.name):
            raise NotImplementedError(f"it has no dtype {dtype}")
        return getattr(strict, dtype.name)

    def upload(self, data: np.ndarray[Any, Any]) -> Array:
        return strict.asarray(data, dtype=self.own_dtype(data.dtype), device=self.place)

    def download(self, raw: Array) -> np.ndarray[Any, Any]:
        return np.from_dlpack(raw.to_device(_DEFAULT))

    def in_host_memory(self, raw: Array) -> bool:
        return bool(self.place == _DEFAULT)


LIBRARY = Strict
