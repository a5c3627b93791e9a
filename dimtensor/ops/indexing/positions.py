"""Ops that make index tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from operator import index
from typing import Any

import numpy as np

from dimtensor.backends.devices import checked
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import Count, IntTensor, ShapeLike, Tensor
from dimtensor.dims import DynDim, ShapeIndexError
from dimtensor.shapes.rules import searching as rules
from dimtensor.shapes.rules.basics import listed
from dimtensor.shapes.spec import Kind, Spec

__all__ = ["tril_indices", "triu_indices", "unravel_index"]


def _lower_sizes(specs: Any, n: Any, k: Any, m: Any, **_: Any) -> Any:
    m = n if m is None else m
    if not all(isinstance(x, Integral) for x in (n, k, m)):
        return specs
    length = np.clip(np.arange(index(n)) + index(k) + 1, 0, index(m)).sum()
    return (Spec([DynDim(length)], Kind.INT),) * 2


def _upper_sizes(specs: Any, n: Any, k: Any, m: Any, **_: Any) -> Any:
    return _lower_sizes(specs, n if m is None else m, -k, n) if isinstance(k, Integral) else specs


@op(rules.triangle_indices, Does.COMPUTE, grad=Grad.ZERO, sizes=_lower_sizes)
def tril_indices(
    xp: Namespace, n: Count, k: Count = 0, m: Count | None = None, *, device: Any = None
) -> tuple[IntTensor, IntTensor]:
    """The rows and the columns, each `[Dyn]`, of what `tril` keeps of an `n` by `m` matrix."""
    rows, columns = np.tril_indices(index(n), index(k), None if m is None else index(m))
    return xp.asarray(rows), xp.asarray(columns)


@op(rules.triangle_indices, Does.COMPUTE, grad=Grad.ZERO, sizes=_upper_sizes)
def triu_indices(
    xp: Namespace, n: Count, k: Count = 0, m: Count | None = None, *, device: Any = None
) -> tuple[IntTensor, IntTensor]:
    """The rows and the columns, each `[Dyn]`, of what `triu` keeps of an `n` by `m` matrix."""
    rows, columns = np.triu_indices(index(n), index(k), None if m is None else index(m))
    return xp.asarray(rows), xp.asarray(columns)


@op(rules.unravel_index, Does.COMPUTE, grad=Grad.ZERO)
def unravel_index(
    xp: Namespace, indices: Tensor | Sequence[int] | int, shape: ShapeLike
) -> tuple[IntTensor, ...]:
    """Flat positions as one index for each axis of `shape`.

    >>> [int(i) for i in dt.unravel_index(dt.eye(2, 3, k=2).argmax(), (2, 3))]
    [0, 2]
    """
    flat: Array = xp.asarray(indices, dtype=xp.int64)
    sizes = [int(size) for size in listed(shape)]

    def check(xp: Namespace, part: Array) -> None:
        if xp.any((part < 0) | (part >= math.prod(sizes))):
            raise ShapeIndexError(f"unravel_index: an index is out of range for {tuple(sizes)}")

    flat = checked(xp, flat, check)
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))
