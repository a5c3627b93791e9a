"""The methods of NumPy's ufuncs, such as `add.at` and `maximum.accumulate`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from dimtensor.core.tensor import AnyTensor, Data, Tensor, from_list

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Ufunc(Protocol[P, R_co]):
    """How a type checker sees an op that has these methods. Their options are NumPy's."""

    __name__: str
    __qualname__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def accumulate(self, x: Data, /, *args: Any, **kwargs: Any) -> AnyTensor: ...

    def at(self, x: Data, indices: Any, values: Data, /) -> None: ...

    def outer(self, x1: Data, x2: Data, /, **kwargs: Any) -> AnyTensor: ...

    def reduce(self, x: Data, /, *args: Any, **kwargs: Any) -> AnyTensor: ...

    def reduceat(self, x: Data, /, indices: Data, *args: Any, **kwargs: Any) -> AnyTensor: ...


def with_ufunc_methods(function: Callable[P, R_co]) -> Ufunc[P, R_co]:
    """Give an op of two operands the methods of NumPy's ufunc of its name.

    NumPy runs them, and hands back tensors.
    """
    ufunc = getattr(np, function.__name__)
    for name in ("accumulate", "outer", "reduce", "reduceat"):
        setattr(function, name, functools.partial(_on_a_tensor, getattr(ufunc, name)))
    setattr(function, "at", ufunc.at)  # noqa: B010
    return cast("Ufunc[P, R_co]", function)


def _on_a_tensor(method: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method(x if isinstance(x, Tensor) else from_list(x), *args, **kwargs)
