"""What the ops behind the layers share: above all, the precision they work in."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.core.arguments import unwrap
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.tensor import AnyTensor, Tensor, tensor
from dimtensor.ops.accumulation import cast_to


def widened(xp: Namespace, x: Array) -> Array:
    """`x`, as float32 if it is stored in 16 bits. None stays None."""
    if x is None or x.dtype == xp.float32 or x.dtype == xp.float64:
        return x
    return xp.astype(x, xp.float32)


def at_least_float32(promoted: Any, /, **_: Any) -> Any:
    """The dtype of an op that computes on `widened` operands, and leaves its result so."""
    return np.result_type(promoted, np.float32)


def narrowed(xp: Namespace, result: Array, x: Array) -> AnyTensor:
    """A result that was computed from `widened(x)`, in the dtype of `x`."""
    return cast_to(xp, result, x.dtype)


def as_rows(x: Array) -> tuple[int, int]:
    """The shape of `x` as a matrix, with all axes but the last merged."""
    return math.prod(x.shape[:-1]), x.shape[-1]


def along_channels(xp: Namespace, values: Array, x: Array) -> Array:
    """A value for each channel, shaped to broadcast along axis 1 of `x`."""
    return xp.reshape(widened(xp, values), (values.shape[0], *[1] * (x.ndim - 2)))


def sum_per_channel(g: Tensor) -> Tensor:
    """The gradient of what was broadcast by `along_channels`."""
    return g.sum(axis=(0, *range(2, g.ndim)), dtype=np.float32 if g.itemsize == 2 else None)


def on_arrays(function: Callable[..., Array], *args: Any) -> Tensor:
    """Run a gradient that is written as an op's body is, on the data of its tensors."""
    return tensor(function(args[0]._spec.xp, *map(unwrap, args)))
