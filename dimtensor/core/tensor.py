"""Tensor: data with dims. Each method that computes forwards to the op of the same name."""

from __future__ import annotations

import copy
import importlib
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, Unpack, cast

import numpy as np
from typing_extensions import TypeVarTuple

from dimtensor.core.access import before_export, before_read
from dimtensor.core.annotations import subscript
from dimtensor.core.devices import device_of, namespace_on
from dimtensor.core.dtypes import DType, DTypeLike
from dimtensor.core.inspection import API_VERSIONS
from dimtensor.core.layout import Layout, layout_of
from dimtensor.core.libraries.arrays import Foreign
from dimtensor.core.namespace import Array
from dimtensor.core.printing import show_tensor
from dimtensor.dims import Dim, ShapeError
from dimtensor.shapes.spec import show_shape
from dimtensor.shapes.unknown import Unsure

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
SortKind: TypeAlias = Literal["stable", "mergesort", "quicksort", "heapsort"]
Count: TypeAlias = "int | np.integer[Any] | IntTensor[()]"
ShapeLike: TypeAlias = "Count | tuple[Any, ...] | list[Any]"
Scalar: TypeAlias = np.number[Any] | np.bool_ | complex
Operand: TypeAlias = "Tensor | np.ndarray[Any, Any] | Scalar | list[Any] | tuple[Any, ...]"
Data: TypeAlias = "Tensor | np.ndarray[Any, Any] | Sequence[Any] | Scalar"
"""An op's parameter that is a tensor, or a list that `op` turns into one first."""


class Tensor(Generic[*_Dims]):
    """An array whose type carries its dims: `Tensor[Batch, Const[768]]`.

    A bare `Tensor` has any shape, and `Tensor[()]` is a scalar. Make one with `asarray`, `zeros`
    and their kin.
    """

    __slots__ = ("__weakref__", "_data", "_scalar", "_spec")

    _data: Array
    _spec: Layout
    _scalar: bool  # set only on a tensor with no axes; see `scalars.py`

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("make a tensor with dimtensor.asarray, zeros, ones or their kin")

    if not TYPE_CHECKING:

        def __class_getitem__(cls, params):
            return subscript(cls, params)

    def realize(self, target: Any, /) -> AnyTensor:
        """See `dimtensor.realize`, the one checked cast."""
        return ops.realize(self, target)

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

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._spec.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        """Where the data is: "cpu" for NumPy, else a name such as "torch:cuda:0" or "dask"."""
        return device_of(self._spec.xp)

    @property
    def T(self) -> AnyTensor:
        """The transpose of a matrix. For a batch of matrices use `mT`."""
        return ops.transpose_matrix(self)

    @property
    def mT(self) -> AnyTensor:
        """A view with the last two axes exchanged."""
        return ops.matrix_transpose(self)

    @property
    def real(self) -> AnyTensor:
        return ops.real(self)

    @property
    def imag(self) -> AnyTensor:
        return ops.imag(self)

    # Operators.

    def __neg__(self) -> AnyTensor:
        return ops.negative(self)

    def __pos__(self) -> AnyTensor:
        return ops.positive(self)

    def __abs__(self) -> AnyTensor:
        return ops.abs(self)

    def __invert__(self) -> AnyTensor:
        return ops.bitwise_invert(self)

    def __add__(self, other: Operand, /) -> AnyTensor:
        return ops.add(self, other)

    def __radd__(self, other: Operand, /) -> AnyTensor:
        return ops.add(other, self)

    def __iadd__(self, other: Operand, /) -> Self:
        return ops.iadd(self, other)

    def __sub__(self, other: Operand, /) -> AnyTensor:
        return ops.subtract(self, other)

    def __rsub__(self, other: Operand, /) -> AnyTensor:
        return ops.subtract(other, self)

    def __isub__(self, other: Operand, /) -> Self:
        return ops.isub(self, other)

    def __mul__(self, other: Operand, /) -> AnyTensor:
        return ops.multiply(self, other)

    def __rmul__(self, other: Operand, /) -> AnyTensor:  # type: ignore[misc]
        if type(other) in (list, tuple) and isinstance(self, IntTensor) and not self.ndim:
            return NotImplemented  # `[0] * x.sum()` repeats the list, as with NumPy's scalars
        return ops.multiply(other, self)

    def __imul__(self, other: Operand, /) -> Self:
        return ops.imul(self, other)

    def __truediv__(self, other: Operand, /) -> AnyTensor:
        return ops.divide(self, other)

    def __rtruediv__(self, other: Operand, /) -> AnyTensor:
        return ops.divide(other, self)

    def __itruediv__(self, other: Operand, /) -> Self:
        return ops.itruediv(self, other)

    def __floordiv__(self, other: Operand, /) -> AnyTensor:
        return ops.floor_divide(self, other)

    def __rfloordiv__(self, other: Operand, /) -> AnyTensor:
        return ops.floor_divide(other, self)

    def __ifloordiv__(self, other: Operand, /) -> Self:
        return ops.ifloordiv(self, other)

    def __mod__(self, other: Operand, /) -> AnyTensor:
        return ops.remainder(self, other)

    def __rmod__(self, other: Operand, /) -> AnyTensor:
        return ops.remainder(other, self)

    def __imod__(self, other: Operand, /) -> Self:
        return ops.imod(self, other)

    def __pow__(self, other: Operand, /) -> AnyTensor:
        return ops.pow(self, other)

    def __rpow__(self, other: Operand, /) -> AnyTensor:
        return ops.pow(other, self)

    def __ipow__(self, other: Operand, /) -> Self:
        return ops.ipow(self, other)

    def __matmul__(self, other: Operand, /) -> AnyTensor:
        return ops.matmul(self, other)

    def __rmatmul__(self, other: Operand, /) -> AnyTensor:
        return ops.matmul(other, self)

    def __imatmul__(self, other: Operand, /) -> Self:
        return ops.imatmul(self, other)

    def __and__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_and(self, other)

    def __rand__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_and(other, self)

    def __iand__(self, other: Operand, /) -> Self:
        return ops.iand(self, other)

    def __or__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_or(self, other)

    def __ror__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_or(other, self)

    def __ior__(self, other: Operand, /) -> Self:
        return ops.ior(self, other)

    def __xor__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_xor(self, other)

    def __rxor__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_xor(other, self)

    def __ixor__(self, other: Operand, /) -> Self:
        return ops.ixor(self, other)

    def __lshift__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_left_shift(self, other)

    def __rlshift__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_left_shift(other, self)

    def __ilshift__(self, other: Operand, /) -> Self:
        return ops.ilshift(self, other)

    def __rshift__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_right_shift(self, other)

    def __rrshift__(self, other: Operand, /) -> AnyTensor:
        return ops.bitwise_right_shift(other, self)

    def __irshift__(self, other: Operand, /) -> Self:
        return ops.irshift(self, other)

    def __divmod__(self, other: Operand, /) -> tuple[AnyTensor, AnyTensor]:
        return ops.floor_divide(self, other), ops.remainder(self, other)

    def __rdivmod__(self, other: Operand, /) -> tuple[AnyTensor, AnyTensor]:
        return ops.floor_divide(other, self), ops.remainder(other, self)

    def __lt__(self, other: Operand, /) -> AnyTensor:
        return ops.less(self, other)

    def __le__(self, other: Operand, /) -> AnyTensor:
        return ops.less_equal(self, other)

    def __gt__(self, other: Operand, /) -> AnyTensor:
        return ops.greater(self, other)

    def __ge__(self, other: Operand, /) -> AnyTensor:
        return ops.greater_equal(self, other)

    def __eq__(self, other: Any, /) -> AnyTensor:  # type: ignore[override]
        return ops.equal(self, other) if _comparable(other) else NotImplemented

    def __ne__(self, other: Any, /) -> AnyTensor:  # type: ignore[override]
        return ops.not_equal(self, other) if _comparable(other) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    # A tensor as a container.

    def __getitem__(self, key: Any, /) -> AnyTensor:
        return ops.getitem(self, key)

    def __setitem__(self, key: Any, value: Operand, /) -> None:
        ops.setitem(self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar tensor has no length, and no items to iterate over")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[AnyTensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any, /) -> bool:
        return _comparable(value) and bool(ops.any(ops.equal(self, value)))

    # NumPy's methods.

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> AnyTensor:
        """See `dimtensor.astype`."""
        return ops.astype(self, dtype, copy=copy)

    def copy(self) -> AnyTensor:
        """See `dimtensor.copy`."""
        return ops.copy(self)

    def detach(self) -> AnyTensor:
        """The same data, as a tensor that no tape tracks."""
        return ops.detach(self)

    def conj(self) -> AnyTensor:
        """See `dimtensor.conj`."""
        return ops.conj(self)

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> AnyTensor:
        """See `dimtensor.clip`."""
        return ops.clip(self, min, max)

    def round(self, decimals: int = 0) -> AnyTensor:
        """See `dimtensor.round`."""
        return ops.round(self, decimals)

    def reshape(self, *shape: Any, copy: bool | None = None) -> AnyTensor:
        """See `dimtensor.reshape`. The sizes are one tuple, or one argument each."""
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)

    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> AnyTensor:
        """See `dimtensor.flatten`."""
        return ops.flatten(self, start_axis, end_axis)

    def ravel(self) -> AnyTensor:
        """See `dimtensor.ravel`."""
        return ops.ravel(self)

    def squeeze(self, axis: int | tuple[int, ...]) -> AnyTensor:
        """See `dimtensor.squeeze`."""
        return ops.squeeze(self, axis)

    def transpose(self, *axes: Any) -> AnyTensor:
        """See `dimtensor.transpose`. The axes are one tuple, or one argument each."""
        whole = len(axes) == 1 and (axes[0] is None or isinstance(axes[0], tuple | list))
        return ops.transpose(self, axes[0] if whole else axes or None)

    def swapaxes(self, axis1: int, axis2: int, /) -> AnyTensor:
        """See `dimtensor.swapaxes`."""
        return ops.swapaxes(self, axis1, axis2)

    def repeat(self, repeats: Any, axis: int | None = None) -> AnyTensor:
        """See `dimtensor.repeat`."""
        return ops.repeat(self, repeats, axis=axis)

    def take(self, indices: Any, axis: int | None = None) -> AnyTensor:
        """See `dimtensor.take`."""
        return ops.take(self, indices, axis=axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> AnyTensor:
        """See `dimtensor.diagonal`."""
        return ops.diagonal(self, offset=offset, axis1=axis1, axis2=axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> AnyTensor:
        """See `dimtensor.trace`."""
        return ops.trace(self, offset=offset, axis1=axis1, axis2=axis2)

    def nonzero(self) -> tuple[IntTensor, ...]:
        """See `dimtensor.nonzero`."""
        return ops.nonzero(self)

    def dot(self, other: Operand, /) -> AnyTensor:
        """See `dimtensor.dot`."""
        return ops.dot(self, other)

    def sum(
        self, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.sum`."""
        return ops.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.prod`."""
        return ops.prod(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.mean`."""
        return ops.mean(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def var(
        self, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.var`."""
        return ops.var(self, axis=axis, correction=correction, ddof=ddof, keepdims=keepdims)

    def std(
        self, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.std`."""
        return ops.std(self, axis=axis, correction=correction, ddof=ddof, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
        """See `dimtensor.min`."""
        return ops.min(self, axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
        """See `dimtensor.max`."""
        return ops.max(self, axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> BoolTensor:
        """See `dimtensor.any`."""
        return ops.any(self, axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> BoolTensor:
        """See `dimtensor.all`."""
        return ops.all(self, axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> IntTensor:
        """See `dimtensor.argmin`."""
        return ops.argmin(self, axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> IntTensor:
        """See `dimtensor.argmax`."""
        return ops.argmax(self, axis=axis, keepdims=keepdims)

    def argsort(
        self,
        axis: int | None = -1,
        *,
        descending: bool = False,
        stable: bool = True,
        kind: SortKind | None = None,
    ) -> IntTensor:
        """See `dimtensor.argsort`."""
        return ops.argsort(self, axis=axis, descending=descending, stable=stable, kind=kind)

    def cumsum(self, axis: int | None = None, *, dtype: DTypeLike | None = None) -> AnyTensor:
        """See `dimtensor.cumsum`."""
        return ops.cumsum(self, axis=axis, dtype=dtype)

    def cumprod(self, axis: int | None = None, *, dtype: DTypeLike | None = None) -> AnyTensor:
        """See `dimtensor.cumprod`."""
        return ops.cumprod(self, axis=axis, dtype=dtype)

    def searchsorted(self, values: Any, /, side: Literal["left", "right"] = "left") -> IntTensor:
        """See `dimtensor.searchsorted`."""
        return ops.searchsorted(self, values, side=side)

    def sort(self, axis: int = -1) -> None:
        """Sort in place, as an ndarray does. `dimtensor.sort` makes a new tensor."""
        ops.setitem(self, ..., ops.sort(self, axis=axis))

    def fill(self, value: Scalar | Tensor[()], /) -> None:
        """Set every element, in place."""
        ops.setitem(self, ..., value)

    # Python values.

    def item(self) -> float:
        """The only element, as a Python number."""
        value: float = self._only_element("item")
        return value

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
        before_read("tolist")
        return self._data.tolist()

    def _only_element(self, name: str, hint: str = "") -> Any:
        if self.size != 1:
            raise ShapeError(f"{name}: {show_shape(self.dims)}: needs exactly one element{hint}")
        before_read(name)
        return self._data.item()

    def __bool__(self) -> bool:
        return bool(self._only_element("bool", "; use any() or all()"))

    def __int__(self) -> int:
        before_read("int")
        return int(self._data)

    def __float__(self) -> float:
        before_read("float")
        return float(self._data)

    def __complex__(self) -> complex:
        before_read("complex")
        return complex(self._data)

    def __index__(self) -> int:
        before_read("index")
        return operator.index(self._data)

    def __round__(self, ndigits: int | None = None, /) -> Any:
        return round(self._only_element("round"), ndigits)

    def __repr__(self) -> str:
        return show_tensor(CLASSES[self._spec.kind].__name__, self._data, self._spec)

    def __str__(self) -> str:
        return repr(self) if self.ndim else str(self._data)

    def __format__(self, spec: str, /) -> str:
        return format(self._only_element("format"), spec) if spec else str(self)

    # Other libraries.

    def to_device(self, device: Any, /, *, stream: None = None) -> Self:
        """A copy on another device, such as "torch:cuda"; or this tensor, if it is there."""
        if namespace_on(device) is self._spec.xp:
            return self
        return cast(Self, ops.array(self, device=device))

    def unwrap(self) -> Any:
        """The array that holds the data, in its own library. It is not copied."""
        before_export(self, "unwrap")
        data = self._data
        return data.raw if type(data) is Foreign else data.view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        before_export(self)
        # A view, so that setting the shape of what is returned leaves this tensor's alone.
        return np.asarray(np.asarray(self._data).view(), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ops.apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return ops.apply_function(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {API_VERSIONS}, not {api_version!r}")
        return sys.modules["dimtensor"]

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        before_export(self, "DLPack")
        return self._data.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._data.__dlpack_device__()
        return device

    # Copies and pickles. A subclass's own slots are kept too.

    def __copy__(self) -> Tensor:
        return ops.copy(self) if type(self) in CLASSES else copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        if type(self) in CLASSES:  # a parameter's copy is a parameter of its own, and loses nothing
            before_export(self, "pickle or deepcopy")
        state: Any = object.__getstate__(self)
        return {**(state[0] or {}), **state[1], "_spec": self.dims}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, layout_of(state["_data"], value) if name == "_spec" else value)


def _comparable(value: object) -> bool:
    """Whether `==` compares elements. Anything else, such as None, is simply unequal."""
    return isinstance(value, _COMPARABLE)


_COMPARABLE = (Tensor, int, float, complex, np.ndarray, np.number, np.bool_, list, tuple, Unsure)


class IntTensor(Tensor[*_Dims]):
    """A tensor of integers, such as token ids."""

    __slots__ = ()

    if TYPE_CHECKING:

        def item(self) -> int: ...


class BoolTensor(Tensor[*_Dims]):
    """A tensor of booleans, such as a mask."""

    __slots__ = ()

    if TYPE_CHECKING:

        def item(self) -> bool: ...


if TYPE_CHECKING:

    class AnyTensor(IntTensor, BoolTensor):
        """What an op is declared to return when its inputs decide the shape and the kind.

        It fits wherever a tensor is wanted, so a type checker without the plugin raises no false
        error. The plugin replaces it with the true type.
        """

        def item(self) -> Any: ...

else:
    AnyTensor = Tensor

CLASSES = (BoolTensor, IntTensor, Tensor, Tensor, Tensor)
"""The class of a tensor, by its `Kind`."""


def tensor(data: Array, dims: tuple[int, ...] | None = None) -> AnyTensor:
    """Wrap an array, unchecked. `dims` are `Dim`s of its sizes; without them all are Dyn."""
    return with_layout(data, layout_of(data, dims))


def with_layout(data: Array, layout: Layout) -> AnyTensor:
    """Wrap an array, unchecked, whose layout is already known."""
    self: Any = object.__new__(CLASSES[layout.kind])
    self._data = data
    self._spec = layout
    return self  # type: ignore[no-any-return]


def from_list(items: Sequence[Any]) -> AnyTensor:
    """`dimtensor.asarray`, for the modules that lie beneath the ops."""
    return ops.asarray(items)
