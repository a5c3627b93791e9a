"""Leaves an operator to an operand of another library that asks for it, as NEP 13 describes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dimtensor.backends.devices import is_supported
from dimtensor.core.forwarding import ops

_MOST_CLASSES = 1024

_AUGMENTED = {
    "iadd": np.add,
    "iand": np.bitwise_and,
    "ifloordiv": np.floor_divide,
    "ilshift": np.left_shift,
    "imatmul": np.matmul,
    "imod": np.remainder,
    "imul": np.multiply,
    "ior": np.bitwise_or,
    "ipow": np.power,
    "irshift": np.right_shift,
    "isub": np.subtract,
    "itruediv": np.divide,
    "ixor": np.bitwise_xor,
}


def _takes_over(cls: type) -> bool:
    """Whether a class overrides NumPy's ufuncs, opts out of them, or outranks an ndarray.

    An array that a tensor can hold does not: the error for it says to wrap it.
    """
    if not hasattr(cls, "__array_ufunc__"):
        asks = hasattr(cls, "__array_priority__") and not issubclass(cls, np.generic)
    else:
        asks = cls.__array_ufunc__ is not np.ndarray.__array_ufunc__
    ours = any(base.__module__.startswith("dimtensor.") for base in cls.__mro__)
    return asks and not ours and not is_supported(cls)


def _by_ufunc(name: str, *operands: Any) -> Any:
    if name in _AUGMENTED:
        return _AUGMENTED[name](*operands, out=operands[:1])
    if all(getattr(type(x), "__array_ufunc__", None) for x in operands):
        return getattr(np, name)(*operands)
    return NotImplemented


class _Theirs:
    """Has the ops' names, and does as an ndarray's operators do."""

    def __getattr__(self, name: str) -> Any:
        return functools.partial(_by_ufunc, name)


class _ByClass(dict[type, Any]):
    def __missing__(self, cls: type) -> Any:
        if len(self) > _MOST_CLASSES:
            self.clear()
        return self.setdefault(cls, _Theirs() if _takes_over(cls) else ops)


OPS_FOR = _ByClass()
"""What carries out an operator, by the class of the other operand. Every operator looks here."""


def is_overridden(*operands: object) -> bool:
    """Whether a ufunc is for another library's operand to carry out."""
    return any(OPS_FOR[type(x)] is not ops and hasattr(x, "__array_ufunc__") for x in operands)
