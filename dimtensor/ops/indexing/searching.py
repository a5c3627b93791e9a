"""Ops that find positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import comparable
from dimtensor.core.tensor import Data, IntTensor, Operand, Tensor
from dimtensor.shapes.rules import searching as rules
from dimtensor.shapes.spec import Kind

__all__ = ["argwhere", "digitize", "flatnonzero", "nonzero", "searchsorted"]


@op(rules.nonzero, Does.COMPUTE, grad=Grad.ZERO)
def nonzero(xp: Namespace, x: Data, /) -> tuple[IntTensor, ...]:
    """The indices of the elements that are not zero: for each axis of `x`, one `[Dyn]`.

    >>> dt.nonzero(dt.asarray([0, 4, 5]))[0].tolist()
    [1, 2]
    """
    return tuple(xp.nonzero(x))


@op(rules.flatnonzero, Does.COMPUTE, grad=Grad.ZERO)
def flatnonzero(xp: Namespace, x: Data, /) -> IntTensor:
    """The indices, `[Dyn]`, of the elements of the flattened `x` that are not zero."""
    return xp.nonzero(xp.reshape(x, (-1,)))[0]


@op(rules.argwhere, Does.COMPUTE, grad=Grad.ZERO)
def argwhere(xp: Namespace, x: Data, /) -> IntTensor:
    """The indices of the elements that are not zero, one row for each: `[Dyn, rank]`."""
    if xp is NUMPY:
        return xp.argwhere(x)
    return xp.stack(xp.nonzero(xp.expand_dims(x, axis=0)), axis=1)[:, 1:]


@op(rules.searchsorted, Does.COMPUTE, grad=Grad.ZERO)
def searchsorted(
    xp: Namespace,
    x1: Data,
    x2: Operand | Sequence[float],
    /,
    side: Literal["left", "right"] = "left",
    *,
    sorter: Tensor | None = None,
) -> IntTensor:
    """Where each element of `x2` would go in the ascending vector `x1`, to keep it in order.

    `side` says on which side of equal elements. `sorter` is `argsort(x1)`, if `x1` is not sorted.
    """
    return xp.searchsorted(xp.asarray(x1), beside(xp, x2, x1), side=side, sorter=sorter)


def beside(xp: Namespace, value: Array, other: Array) -> Array:
    """`value` as an array to compare with `other`: a Python float is rounded as its floats were."""
    if type(value) is float:
        return comparable(xp, [value], other)[0][0, ...]
    return xp.asarray(comparable(xp, value, other)[0])


@op(rules.digitize, Does.COMPUTE, grad=Grad.ZERO, validates=Kind.ANY)
def digitize(
    xp: Namespace, x: Operand, /, bins: Data | Sequence[float], *, right: bool = False
) -> IntTensor:
    """The bin of each element: `i`, where `bins[i - 1] <= x < bins[i]`.

    With `right`, a bin holds its right edge and not its left. The edges may also be descending.
    """
    edges, values = beside(xp, bins, x), beside(xp, x, bins)
    side = "left" if right else "right"
    if xp.all(edges[:-1] <= edges[1:]):
        return xp.searchsorted(edges, values, side=side)
    if not xp.all(edges[:-1] >= edges[1:]):
        raise ValueError("digitize: bins must be ascending or descending")
    return xp.subtract(edges.shape[0], xp.searchsorted(xp.flip(edges), values, side=side))
