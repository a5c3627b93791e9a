"""Library: how one array library, on one device, is called. Its subclasses hold the quirks."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from dimtensor.backends.arrays import Array, Foreign

Check = Callable[[Any, Array], None]
"""Takes a namespace and any part of an array, and raises if it holds a value that is not valid."""


def imported(name: str, extra: str) -> Any:
    """An optional dependency. Type checkers do not follow it, so they need not find or read it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        fix = f"install dimtensor with its `{extra}` extra"
        raise ModuleNotFoundError(f"{error}; {fix}", name=error.name) from None


def refuse_broadcast(shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
    """Call this before a write, on a library that has no read-only arrays."""
    if any(size > 1 and not step for size, step in zip(shape, strides, strict=True)):
        raise ValueError("the tensor is read-only, as a broadcast one is; copy it first")


def _survives(data: np.ndarray[Any, Any], narrowed: np.ndarray[Any, Any]) -> bool:
    """Floats may be rounded, but not to infinity, nor so that whole units merge, as times do."""
    if data.dtype.kind in "iu":
        return np.array_equal(narrowed, data)
    large = np.isfinite(data) & (abs(data) > 2 ** (np.finfo(narrowed.dtype).nmant + 1))
    before, after = data[large], narrowed[large]
    return (
        bool(np.isfinite(after).all()) and np.unique(after).size == np.unique(before.round()).size
    )


class Library:
    """The hooks, with what a library that follows the standard needs.

    `place` is the library's own object for the device. Arrays called `raw` are the library's own.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    module: ClassVar[Any]  # its Array API namespace

    widening: ClassVar[str] = ""  # how to get the dtypes that `stored` narrows, for messages

    fused: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    """Bodies to try before the portable ones, by the op's name. Each may return None."""

    def __init__(self, place: Any) -> None:
        self.place = place
        self.label = ":".join(filter(None, (self.name, self.place_name())))

    @classmethod
    @functools.cache
    def at(cls, place: Any) -> Self:
        """The one namespace of a device."""
        return cls(place)

    def __repr__(self) -> str:
        return f"<{self.title} on {self.label}>"

    def __deepcopy__(self, _: object) -> Self:
        return self

    # Devices.

    @classmethod
    def place_of(cls, value: object) -> Any:
        """Where `value` is, if it is an array of this library; else None."""
        raise NotImplementedError

    @classmethod
    def parse(cls, device: Any) -> Any:
        """The place meant by the library's device object, or by the text after `name:`."""
        raise NotImplementedError

    @classmethod
    def places(cls) -> list[Any]:
        """Every place that this machine has."""
        return [cls.parse("")]

    def place_name(self) -> str:
        return str(self.place)

    def placed(self) -> dict[str, Any]:
        """The arguments that make a new array on this device."""
        return {"device": self.place}

    # Arrays and dtypes.

    def accepted(self, raw: Array) -> Array:
        """`raw` in a form that all of the library's functions get right."""
        return raw

    def shape_of(self, raw: Array) -> tuple[int, ...]:
        return tuple(raw.shape)

    def dtype_of(self, raw: Array) -> np.dtype[Any]:
        dtype: np.dtype[Any] = raw.dtype
        return dtype

    def stored(self, dtype: Any) -> np.dtype[Any]:
        """The dtype that an array gets here when `dtype` is asked for."""
        same: np.dtype[Any] = np.dtype(dtype)
        return same

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return dtype

    def upload(self, data: np.ndarray[Any, Any]) -> Array:
        """The library's array of a contiguous ndarray, which nothing else holds."""
        return self.module.asarray(data, **self.placed())

    def download(self, raw: Array) -> np.ndarray[Any, Any]:
        return np.asarray(raw)

    def in_host_memory(self, raw: Array) -> bool:
        """Whether `download` gives the array's own memory, and not a copy."""
        return False

    def transfer(self, x: Foreign) -> Array:
        """A copy here of an array on another device."""
        return self.from_host(np.asarray(x))

    def exported(self, raw: Array, options: dict[str, Any]) -> Any:
        """The DLPack capsule."""
        return raw.__dlpack__(**options)

    def dlpack_device(self, raw: Array) -> Any:
        return raw.__dlpack_device__()

    def scalar(self, value: Any) -> Array:
        """A NumPy scalar, as an operand of an elementwise function."""
        return self.module.full((), value.item(), dtype=self.lower(value.dtype), **self.placed())

    def has_values(self, raw: Array) -> bool:
        """Whether the values exist already, as those of a lazy or traced array do not."""
        return True

    def version(self, raw: Array) -> int:
        """A number that changes when the memory is written to through any view."""
        return 0

    def checked(self, x: Foreign, check: Check) -> Array:
        """`x`, whose values pass `check` before any result of them is seen."""
        if self.has_values(x.raw):
            check(self, x)
        return x

    def sliced(self, raw: Array, key: tuple[Any, ...]) -> Array:
        """`raw[key]`, where each axis has an int or a slice that lies within it."""
        return raw[key]

    def assigned(self, raw: Array, key: tuple[Any, ...], value: Array) -> Array:
        """`raw` after `raw[key] = value`, for a key as in `sliced` that has no negative step."""
        raw[key] = value
        return raw

    def put(self, raw: Array, positions: Array, values: Array, kept: Array) -> Array | None:
        """`raw` with `values` set at flat `positions`. None if there is no such call.

        Positions may repeat, but not among those that the mask `kept` picks, which alone are set.
        It is None where all may be, in any order.
        """
        return None

    def summed_at(self, size: int, positions: Array, values: Array) -> Array | None:
        """A vector of the sums of the `values` at each position. None if there is no such call."""
        return None

    # Calls.

    def from_host(self, data: np.ndarray[Any, Any]) -> Array:
        dtype = self.stored(data.dtype.newbyteorder("=") if not data.dtype.isnative else data.dtype)
        with np.errstate(over="ignore"):
            own = np.array(data, dtype, order="C")
        if dtype.itemsize < data.dtype.itemsize and not _survives(data, own):
            raise OverflowError(
                f"{self.label} holds {data.dtype} as {dtype}, too narrow for these values; "
                f"{self.widening}subtract an offset first, or accept the loss with astype"
            )
        return self.upload(own)

    def lower(self, value: Any) -> Any:
        """An argument as the library takes it."""
        if type(value) is Foreign:
            return value.raw if value.xp is self else self.transfer(value)
        if isinstance(value, tuple | list):
            return (tuple if isinstance(value, tuple) else list)(map(self.lower, value))
        if isinstance(value, np.dtype | type):
            return self.own_dtype(self.stored(value))
        if isinstance(value, np.ndarray):
            return self.from_host(value)
        return value.item() if isinstance(value, np.generic) else value

    def lift(self, result: Any) -> Any:
        """A result as a body takes it."""
        several = isinstance(result, tuple | list)
        return tuple(map(self.lift, result)) if several else Foreign(result, self)

    def function(self, name: str) -> Callable[..., Any]:
        """The library's function of a name in the standard, such as "linalg.inv"."""
        try:
            found: Callable[..., Any] = operator.attrgetter(name)(self.module)
        except AttributeError:
            raise NotImplementedError(f"it has no {name}") from None
        return found

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        named = {key: self.lower(value) for key, value in kwargs.items()}
        return self.lift(self.function(name)(*map(self.lower, args), **named))

    def cannot(self, error: RuntimeError) -> bool:
        """Whether an error says that the library lacks a function or a kernel."""
        return isinstance(error, NotImplementedError)

    def run(self, name: str, body: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """The result of an op on its unwrapped arguments."""
        fused = self.fused.get(name)
        try:
            result = fused(self, body, *args, **kwargs) if fused else None
            return body(self, *args, **kwargs) if result is None else result
        except RuntimeError as reason:
            if not self.cannot(reason):
                raise
            raise NotImplementedError(
                f"{name}: {self.title} cannot do this: {reason}; "
                'x.to_device("cpu") moves a tensor to NumPy, which can'
            ) from reason
