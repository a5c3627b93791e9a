"""Ops that make a tensor."""

from __future__ import annotations

from typing import Any

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Grad, op
from dimtensor.core.tensor import AnyTensor, ShapeLike
from dimtensor.shapes.rules import creation as rules

__all__ = ["asarray", "zeros"]


@op(rules.from_data, grad={"obj": lambda g: g})
def asarray(xp: Namespace, obj: Any, /, *, dtype: DTypeLike | None = None) -> AnyTensor:
    """A tensor of `obj`'s data."""
    return xp.asarray(obj, dtype=dtype)


@op(rules.from_shape, grad=Grad.ZERO)
def zeros(xp: Namespace, shape: ShapeLike, *, dtype: DTypeLike | None = None) -> AnyTensor:
    """A tensor of zeros, float32 unless `dtype` is given.

    >>> dt.zeros((Batch(2), 3)).dims
    (Batch(2), Const(3))
    """
    return xp.zeros(shape, dtype=xp.float32 if dtype is None else dtype)
