"""The methods of NumPy's ufuncs, such as `add.at` and `maximum.accumulate`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dimtensor.core.tensor import Tensor, from_list

F = TypeVar("F", bound=Callable[..., Any])


def with_ufunc_methods(function: F) -> F:
    """Give an op of two operands the methods of NumPy's ufunc of its name.

    NumPy runs them, and hands back tensors. A type checker cannot see a function's attributes.
    """
    ufunc = getattr(np, function.__name__)
    for name in ("accumulate", "outer", "reduce", "reduceat"):
        setattr(function, name, functools.partial(_on_a_tensor, getattr(ufunc, name)))
    setattr(function, "at", ufunc.at)  # noqa: B010
    return function


def _on_a_tensor(method: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method(x if isinstance(x, Tensor) else from_list(x), *args, **kwargs)
