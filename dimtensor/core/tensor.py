"""Tensor: data with dims. Each method that computes forwards to the op of the same name."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, Unpack

import numpy as np
from typing_extensions import TypeVarTuple

from dimtensor.core.dtypes import DType
from dimtensor.core.layout import Layout, layout_of
from dimtensor.core.namespace import Array
from dimtensor.dims import Dim

if TYPE_CHECKING:
    from dimtensor import _methods as ops
else:

    class _Ops:
        """Stands in for the ops, which import this module, until a method first needs one."""

        def __getattr__(self, name):
            module = globals()["ops"] = importlib.import_module("dimtensor._methods")
            return getattr(module, name)

    ops = _Ops()

__all__ = ["BoolTensor", "IntTensor", "Tensor"]

_Dims = TypeVarTuple("_Dims", default=Unpack[tuple[Any, ...]])

Axes: TypeAlias = int | tuple[int, ...] | None
ShapeLike: TypeAlias = int | tuple[Any, ...] | list[Any]
Operand: TypeAlias = "Tensor | np.ndarray[Any, Any] | np.number[Any] | np.bool_ | complex"


class Tensor(Generic[*_Dims]):
    """An array whose type carries its dims: `Tensor[Batch, Const[768]]`.

    A bare `Tensor` has any shape, and `Tensor[()]` is a scalar. Make one with `asarray`, `zeros`
    and their kin.
    """

    __slots__ = ("__weakref__", "_data", "_spec")

    _data: Array
    _spec: Layout

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("make a tensor with dimtensor.asarray, zeros, ones or their kin")

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, as plain ints that are safe to give to any library."""
        return self._spec.shape

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The sizes as `Dim`s, which carry their names into a tensor that is made from them."""
        return self._spec.dims  # type: ignore[return-value]

    @property
    def dtype(self) -> DType:
        dtype: DType = self._spec.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self._spec.dims)

    def __add__(self, other: Operand, /) -> AnyTensor:
        return ops.add(self, other)

    def __radd__(self, other: Operand, /) -> AnyTensor:
        return ops.add(other, self)

    def __mul__(self, other: Operand, /) -> AnyTensor:
        return ops.multiply(self, other)

    def __rmul__(self, other: Operand, /) -> AnyTensor:
        return ops.multiply(other, self)

    def reshape(self, *shape: Any, copy: bool | None = None) -> AnyTensor:
        """See `dimtensor.reshape`. The sizes are one tuple, or one argument each."""
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)

    def swapaxes(self, axis1: int, axis2: int, /) -> AnyTensor:
        """See `dimtensor.swapaxes`."""
        return ops.swapaxes(self, axis1, axis2)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
        """See `dimtensor.sum`."""
        return ops.sum(self, axis=axis, keepdims=keepdims)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        # A view, so that setting the shape of what is returned leaves this tensor's alone.
        return np.asarray(self._data.view(), dtype=dtype, copy=copy)


class IntTensor(Tensor[*_Dims]):
    """A tensor of integers, such as token ids."""

    __slots__ = ()


class BoolTensor(Tensor[*_Dims]):
    """A tensor of booleans, such as a mask."""

    __slots__ = ()


if TYPE_CHECKING:

    class AnyTensor(IntTensor, BoolTensor):
        """What an op is declared to return when its inputs decide the shape and the kind.

        It fits wherever a tensor is wanted, so a type checker without the plugin raises no false
        error. The plugin replaces it with the true type.
        """

else:
    AnyTensor = Tensor

CLASSES = (BoolTensor, IntTensor, Tensor, Tensor, Tensor)
"""The class of a tensor, by its `Kind`."""


def tensor(data: Array, dims: tuple[int, ...] | None = None) -> AnyTensor:
    """Wrap an array, unchecked. `dims` are `Dim`s of its sizes; without them all are Dyn."""
    layout = layout_of(data, dims)
    self: Any = object.__new__(CLASSES[layout.kind])
    self._data = data
    self._spec = layout
    return self  # type: ignore[no-any-return]
