"""CuPy. It makes an array on whichever GPU is current, and keeps no count of writes."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.backends.arrays import Array
from dimtensor.backends.functions import Functions
from dimtensor.backends.library import imported, refuse_broadcast

cupy, cupyx = imported("cupy", "cupy"), imported("cupyx", "cupy")

_WRITES: Counter[int] = Counter()  # by the address of the allocation, which its views share


def _for_writing(value: Array, target: Array) -> Array:
    """`value`, in memory that the write to `target`, which is counted here, leaves alone."""
    refuse_broadcast(target.shape, target.strides)
    _WRITES[target.data.mem.ptr] += 1
    return value.copy() if cupy.may_share_memory(value, target) else value


def _divided(name: str, a: Array, b: Array) -> Array:
    """CuPy's `//` and `%` floor a rounded quotient, so that `1 // 0.1` is 10. `fmod` is exact."""
    if a.dtype.kind != "f":
        return getattr(cupy, name)(a, b)
    rest = cupy.fmod(a, b)
    below = (rest != 0) & ((rest < 0) != (b < 0))
    if name == "remainder":
        return cupy.copysign(cupy.where(below, rest + b, rest), b)
    return cupy.where(b == 0, a / b, cupy.rint((a - rest) / b) - below)


class CuPy(Functions):
    name = "cupy"
    title = "CuPy"
    module = imported("array_api_compat.cupy", "cupy")

    @classmethod
    def place_of(cls, value: Any) -> Any:
        return value.device.id if isinstance(value, cupy.ndarray) else None

    @classmethod
    def places(cls) -> list[Any]:
        return list(range(cupy.cuda.runtime.getDeviceCount())) if cupy.cuda.is_available() else []

    @classmethod
    def parse(cls, device: Any) -> Any:
        number = int(cupy.cuda.Device() if device == "" else device)
        if not 0 <= number < (count := cupy.cuda.runtime.getDeviceCount()):
            raise ValueError(f"CuPy sees {count} GPUs")
        return number

    def placed(self) -> dict[str, Any]:
        return {}

    def function(self, name: str) -> Callable[..., Any]:
        if name in ("floor_divide", "remainder"):
            return functools.partial(_divided, name)
        return super().function(name)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        # Unless it is asked to raise, CuPy gives NaN or any number for a singular matrix.
        with cupy.cuda.Device(self.place), cupyx.errstate(linalg="raise"):
            return super().call(name, *args, **kwargs)

    def elementwise(self, name: str, *operands: Any) -> Array:
        with cupy.cuda.Device(self.place):
            return super().elementwise(name, *operands)

    def run(self, name: str, body: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with cupy.cuda.Device(self.place):
            return super().run(name, body, args, kwargs)

    def upload(self, data: np.ndarray[Any, Any]) -> Array:
        with cupy.cuda.Device(self.place):
            return cupy.asarray(data)

    def download(self, raw: Array) -> np.ndarray[Any, Any]:
        return np.asarray(cupy.asnumpy(raw))

    def version(self, raw: Array) -> int:
        return _WRITES[raw.data.mem.ptr]

    def assigned(self, raw: Array, key: tuple[Any, ...], value: Array) -> Array:
        with cupy.cuda.Device(self.place):
            return super().assigned(raw, key, _for_writing(value, raw))

    def put(self, raw: Array, positions: Array, values: Array, kept: Array) -> Array:
        with cupy.cuda.Device(self.place):
            if kept is not None:
                positions, values = positions[kept], values[kept]
            raw.put(positions, _for_writing(values, raw))
        return raw


LIBRARY = CuPy
