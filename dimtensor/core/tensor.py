"""Tensor: data with dims. Its operators and NumPy's methods are in its two bases."""

from __future__ import annotations

import copy
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, Unpack, cast

import numpy as np
from typing_extensions import TypeVarTuple

from dimtensor.backends.arrays import Foreign
from dimtensor.backends.devices import device_of, namespace_on
from dimtensor.core.access import before_export, before_read, is_scalar, is_tracked
from dimtensor.core.annotations import subscript
from dimtensor.core.dtypes import DType
from dimtensor.core.forwarding import ops
from dimtensor.core.layout import Layout, layout_of, show_tensor
from dimtensor.core.methods import TensorMethods
from dimtensor.core.namespace import API_VERSIONS, Array
from dimtensor.core.operators import TensorOperators
from dimtensor.core.sharing import lent
from dimtensor.dims import Dim, ShapeError
from dimtensor.shapes.spec import show_shape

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


class Version:
    """How often a tensor has been written to, and handed to code that might write to it."""

    __slots__ = ("exports", "writes")

    def __init__(self) -> None:
        self.writes = self.exports = 0


class Tensor(TensorOperators, TensorMethods, Generic[*_Dims]):
    """An array whose type carries its dims: `Tensor[Batch, Const[768]]`.

    A bare `Tensor` has any shape, and `Tensor[()]` is a scalar. Make one with `asarray`, `zeros`
    and their kin.
    """

    __slots__ = ("__weakref__", "_data", "_origin", "_scalar", "_spec")

    _data: Array
    _spec: Layout
    _scalar: bool  # set only on a tensor with no axes; see `is_scalar`
    _origin: Version  # set only on a tensor that another follows, or that follows one
    _settled: Any = None  # only a parameter has packed operands
    _held: Any = None  # only a module's own parameter has a `Held`; see `formulas.py`
    _is_weight = _is_parameter = False  # see `derived.py`
    _plain: Array  # the slots `_data` and `_spec` themselves, where a subclass has properties
    _layout: Layout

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

    def _count_write(self, *, passed_on: bool) -> None:
        if (version := getattr(self, "_origin", None)) is not None:
            version.writes += 1

    def _count_export(self) -> None:
        if (version := getattr(self, "_origin", None)) is not None:
            version.exports += 1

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

    def __hash__(self) -> int:
        if not is_scalar(self) or is_tracked(self):
            name = type(self).__name__
            raise TypeError(f"unhashable type: {name!r}; take x.item() or tuple(x.tolist())")
        return hash(self.item())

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
        return data.raw if type(data) is Foreign else lent(data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        before_export(self)
        # A view, so that setting the shape of what is returned leaves this tensor's alone.
        data = np.asarray(self._data, copy=False if copy is False else None)
        return np.asarray(lent(data), dtype=dtype, copy=copy)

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
        data = self._data
        return (data if type(data) is Foreign else lent(data)).__dlpack__(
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
        slots = {name: value for name, value in state[1].items() if name != "_origin"}
        return {**(state[0] or {}), **slots, "_spec": self.dims}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, layout_of(state["_data"], value) if name == "_spec" else value)


Tensor._plain, Tensor._layout = vars(Tensor)["_data"], vars(Tensor)["_spec"]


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
        error. The plugin takes it for `Tensor`, and the analysis has the true shape.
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
