"""The tensors that a module saves: parameters, which are also trained, and buffers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from dimtensor.backends.devices import copied
from dimtensor.core.access import before_write
from dimtensor.core.layout import layout_of
from dimtensor.core.namespace import Array
from dimtensor.core.parameter import Parameter, Vector
from dimtensor.core.tensor import BoolTensor, IntTensor, Tensor
from dimtensor.core.weights.derived import Weight
from dimtensor.shapes.spec import Kind

__all__ = ["buffer", "parameter", "uninitialized"]

T = TypeVar("T", bound=Tensor)

UNINITIALIZED = ContextVar("dimtensor_uninitialized", default=False)


class Buffer(Weight):
    """A tensor that a module saves but does not train."""

    __slots__ = ()


class IntBuffer(Buffer, IntTensor):
    __slots__ = ()


class BoolBuffer(Buffer, BoolTensor):
    __slots__ = ()


class Implied(Buffer):
    """A copy of a parameter, or the like, that a constructor stored without calling `buffer`."""

    __slots__ = ()


class IntImplied(Implied, IntBuffer):
    __slots__ = ()


class BoolImplied(Implied, BoolBuffer):
    __slots__ = ()


def parameter(value: T, /) -> T:
    """A copy of a float tensor that, as an attribute of a module, is trained and saved.

    >>> class Scale(dt.nn.Module):
    ...     def __init__(self, width):
    ...         self.gain = dt.nn.parameter(dt.zeros(width))
    >>> list(Scale(3).state_dict())
    ['gain']
    """
    if _tensor(value, "parameter")._spec.kind is not Kind.FLOAT:
        raise TypeError(
            f"parameter: only real floats are trained, not {value.dtype}; use nn.buffer"
        )
    cls = Vector if value.ndim == 1 else Parameter
    return cast(T, cls(value, blank=UNINITIALIZED.get()))


def buffer(value: T, /) -> T:
    """A copy of a tensor that, as an attribute of a module, is saved but not trained."""
    kind = _tensor(value, "buffer")._spec.kind
    made: Any = object.__new__({Kind.INT: IntBuffer, Kind.BOOL: BoolBuffer}.get(kind, Buffer))
    made._data, made._spec = copied(value._data), value._spec
    return cast(T, made)


def imply(x: Tensor) -> Tensor:
    """Make a plain tensor an `Implied` buffer. It stays the same object, so a tape follows it."""
    x.__class__ = {Kind.INT: IntImplied, Kind.BOOL: BoolImplied}.get(x._spec.kind, Implied)
    return x


def _tensor(value: object, who: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{who}: expected a tensor, got {type(value).__name__}; use dt.asarray")
    return value


@contextmanager
def uninitialized() -> Iterator[None]:
    """Build modules whose weights are about to be loaded.

    Inside the block, layers draw no random numbers, and every new parameter is zeros. All but
    vectors take no memory until they are used.

    >>> with dt.nn.uninitialized():
    ...     layer = dt.nn.Linear(2, 1)
    >>> layer.weight.tolist()
    [[0.0, 0.0]]
    """
    token = UNINITIALIZED.set(True)
    try:
        yield
    finally:
        UNINITIALIZED.reset(token)


def adopt(x: Tensor, data: Array) -> None:
    """Make `data`, which nobody else holds, the storage of `x`. The shape stays; the dtype may not.

    `x` stays the same object, so whatever is tied to it or optimizes it follows.
    """
    before_write(x)
    x._data, x._spec = data, layout_of(data, x.dims)
