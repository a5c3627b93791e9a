"""Foreign: another library's array, with NumPy's dtypes, operators and indexing."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of the library that holds a tensor's data."""


def _binary(name: str) -> tuple[Callable[..., Any], ...]:
    """An operator's three methods: plain, reflected and augmented."""

    def plain(self: Foreign, other: Any) -> Any:
        return getattr(self.xp, name)(self, other)

    def reflected(self: Foreign, other: Any) -> Any:
        return getattr(self.xp, name)(other, self)

    def augmented(self: Foreign, other: Any) -> Foreign:
        # Bodies use these on their own temporaries, so no view needs to see the change.
        self.raw = self.xp.astype(plain(self, other), self.dtype, copy=False).raw
        return self

    return plain, reflected, augmented


class Foreign:
    """The data of a tensor that is not on NumPy. `raw` is the library's own array.

    Where that is immutable, an assignment replaces it, so all who hold this object see the change.
    """

    __slots__ = ("dtype", "raw", "shape", "writes", "xp")
    __array_ufunc__ = None  # so that a NumPy operand on the left defers to this one

    def __init__(self, raw: Array, xp: Any) -> None:
        self.xp = xp
        self.shape: tuple[int, ...] = xp.shape_of(raw)
        self.raw = xp.accepted(raw)
        self.dtype: np.dtype[Any] = xp.dtype_of(raw)
        self.writes = 0

    @property
    def device(self) -> str:
        return str(self.xp.label)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return self.xp.astype(self, dtype, copy=copy)

    def copy(self) -> Array:
        return self.xp.asarray(self, copy=True)

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __matmul__, __rmatmul__ = _binary("matmul")[:2]
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lt__, __gt__ = _binary("less")[:2]
    __le__, __ge__ = _binary("less_equal")[:2]
    __eq__ = _binary("equal")[0]
    __ne__ = _binary("not_equal")[0]

    def __neg__(self) -> Array:
        return self.xp.negative(self)

    def __abs__(self) -> Array:
        return self.xp.abs(self)

    def __invert__(self) -> Array:
        return self.xp.bitwise_invert(self)

    def __getitem__(self, key: Any) -> Array:
        return self.xp.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.raw = self.xp.setitem(self, key, value).raw
        self.writes += 1

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    # The values, which are brought to this process's memory.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and not self.xp.in_host_memory(self.raw):
            raise ValueError(f'an ndarray of data on "{self.device}" is a copy, but copy is False')
        return np.asarray(self.xp.download(self.raw), dtype=dtype, copy=copy)

    def item(self) -> Any:
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __str__(self) -> str:
        return str(np.asarray(self) if self.xp.has_values(self.raw) else self.raw)

    def __dlpack__(self, **options: Any) -> Any:
        # An older library knows fewer options, and its TypeError has the consumer ask without them.
        given = {name: value for name, value in options.items() if value is not None}
        return self.xp.exported(self.raw, given)

    def __dlpack_device__(self) -> Any:
        return self.xp.dlpack_device(self.raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.raw,)


def _unpickled(raw: Array) -> Array:
    return importlib.import_module("dimtensor.backends.devices").adopted(raw)
