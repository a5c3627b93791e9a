"""Devices. A device is an array library and a place, and is written as in "torch:cuda:0"."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dimtensor.backends.arrays import Array, Foreign

CPU = "cpu"
"""NumPy's device."""

LIBRARIES = ("torch", "jax", "cupy", "dask", "array_api_strict")
"""Each has a module beside this one, whose `LIBRARY` is its class."""

_SAME_PACKAGE = {"jaxlib": "jax"}


def _library(name: str) -> Any:
    return importlib.import_module(f"dimtensor.backends.{name}").LIBRARY


def is_supported(cls: type) -> bool:
    """Whether a class comes from one of the `LIBRARIES`."""
    return _library_behind(cls) is not None


@functools.lru_cache(maxsize=256)
def _library_behind(cls: type) -> Any:
    """The library that a class comes from, or None. So nothing is imported that is not in use."""
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if (name := _SAME_PACKAGE.get(package, package)) in LIBRARIES:
            return _library(name)
    return None


def adopted(value: Any) -> Any:
    """Another library's array as a tensor's data. Any other value is returned as it is."""
    cls: type = type(value)
    library = _library_behind(cls)
    place = None if library is None else library.place_of(value)
    return value if place is None else Foreign(value, library.at(place))


def namespace_on(device: Any) -> Any:
    """The `xp` of a device: a name, or a library's own device object."""
    if isinstance(device, str):
        if device == CPU:
            return np
        name, _, place = device.partition(":")
        library = _library(name) if name in LIBRARIES else None
    else:
        cls: type = type(device)
        library, place = _library_behind(cls), device
    if library is None:
        raise ValueError(
            f'there is no device {device!r}; "cpu" is NumPy\'s, and any other begins with its '
            'library, as "torch", "torch:cuda:0", "jax", "jax:gpu:0", "cupy:0" and "dask" do'
        )
    try:
        return library.at(library.parse(place))
    except (ValueError, TypeError) as reason:
        raise ValueError(f"there is no device {device!r}: {reason}") from None


def device_of(xp: Any) -> str:
    """The name of the device of a namespace."""
    return CPU if xp is np else str(xp.label)


def loaded_devices() -> list[str]:
    """The devices of the libraries that are imported already, since an import may take seconds."""
    libraries = [_library(name) for name in LIBRARIES if name in sys.modules]
    return [library.at(place).label for library in libraries for place in library.places()]


def one_namespace(subject: str, namespaces: Iterable[Any]) -> Any:
    """The namespace that all of an op's tensors are in."""
    first, *others = dict.fromkeys(namespaces) or [np]
    if others:
        names = [device_of(xp) for xp in (first, *others)]
        target = next(name for name in names if name != CPU)
        listed = " and ".join(f'"{name}"' + " (NumPy)" * (name == CPU) for name in names)
        raise TypeError(
            f"{subject}: the arguments are on different devices, {listed}; move a tensor or a "
            f'module with to_device("{target}"), or an array with dt.asarray(a, device="{target}")'
        )
    return first


def copied(data: Array) -> Array:
    """The same values in new, contiguous memory on the same device."""
    return data.copy() if type(data) is Foreign else np.array(data, order="C")


def checked(xp: Any, x: Array, check: Callable[[Any, Array], None]) -> Array:
    """`x`, for a body to go on with, once `check(xp, part)` has not raised on any part of it.

    An array that is lazy, or that JAX traces, is checked when it is computed.
    """
    if type(x) is Foreign:
        return x.xp.checked(x, check)
    check(xp if hasattr(x, "shape") else np, x)  # numbers and lists are on no device
    return x
