"""The usual values for the `cost`, `dtype` and `sizes` that an op declares. See `op.op`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.core.dtypes import DType, kind_of
from dimtensor.core.narrowing import needs_float64
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent


def dims_of(x: Any) -> tuple[Extent, ...]:
    """The dims of a tensor, an ndarray or nested lists. A number has none."""
    if isinstance(x, list | tuple | range):
        return (len(x), *(dims_of(x[0]) if x else ()))
    return x._spec.dims if hasattr(x, "_spec") else x.shape if isinstance(x, np.ndarray) else ()


def count(x: Any) -> Extent:
    """The number of elements, or 1 for a number."""
    return math.prod(dims_of(x))


def free(out: Any, /, **_: Any) -> Extent:
    """A cost: to move or compare data takes no arithmetic."""
    return 0


def per_result(out: Any, /, **_: Any) -> Extent:
    """A cost: one for each element of the result."""
    return count(out[0] if isinstance(out, tuple) else out)


def per_input(out: Any, /, **arguments: Any) -> Extent:
    """A cost: one for each element of the first argument."""
    return count(next(iter(arguments.values())))


def over_last_axis(out: Any, /, **arguments: Any) -> Extent:
    """The cost of a product of the first two arguments, which sums the first one's last axis."""
    a, b, *_ = arguments.values()
    return 2 * count(out) * (dims_of(a)[-1] if dims_of(a) and dims_of(b) else 1)


def in_64_bits(promoted: DType, /, **_: Any) -> Any:
    """A dtype: integers that are summed or multiplied up are widened."""
    return {"i": np.int64, "u": np.uint64}.get(promoted.kind, promoted)


def like(*names: str) -> Callable[..., Any]:
    """A dtype: only these parameters decide it, and the others are converted."""

    def dtype(promoted: DType, /, **arguments: Any) -> Any:
        dtypes = [arguments[name].dtype for name in names if hasattr(arguments[name], "dtype")]
        return np.result_type(*[d for d in dtypes if kind_of(d) >= Kind.FLOAT] or [np.float32])

    return dtype


def as_data(name: str) -> Callable[..., Any]:
    """A dtype: even a single float in this parameter is float64 if float32 would spoil it."""

    def dtype(promoted: DType, /, **arguments: Any) -> Any:
        fine = isinstance(value := arguments[name], float) and needs_float64(np.asarray(value))
        return np.float64 if fine and promoted.kind == "f" else promoted

    return dtype


def by_trial(specs: Any, /, **_: Any) -> Any:
    """Sizes: the first argument's values decide none, so `compile` may try the op on zeros."""
    return specs
