"""Ops that keep the values, and change their dtype, their storage or who may see them."""

from __future__ import annotations

from typing import Any

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Data, Tensor
from dimtensor.shapes.rules import elementwise as rules

__all__ = ["astype", "copy"]


@op(rules.cast, Does.CONVERT, grad={"x": lambda g: g})
def astype(
    xp: Namespace, x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: Any = None
) -> AnyTensor:
    """`x` in another dtype. With `copy=False`, data that already has the dtype is shared.

    >>> dt.astype(dt.asarray([1.7, -1.7]), dt.int32).tolist()
    [1, -1]
    """
    return xp.astype(x if device is None else xp.asarray(x), dtype, copy=copy)


@op(rules.unchanged, Does.MAKE, grad={"x": lambda g: g})
def copy(xp: Namespace, x: Data, /) -> AnyTensor:
    """The same values and dims in new, writable storage."""
    return xp.asarray(x, order="C", copy=True) if xp is NUMPY else xp.asarray(x, copy=True)


@op(rules.unchanged, Does.VIEW, grad=Grad.ZERO)
def detach(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """The same data, as a tensor that no tape tracks."""
    return xp.asarray(x)
