"""Ops that put elements in order. NaN counts as the largest value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Count, Data, IntTensor, SortKind, Tensor
from dimtensor.dims import ShapeError
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.indexing.keys import along, untake_along_axis
from dimtensor.shapes.rules import searching as rules

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "top_k"]

Values = TypeVar("Values", default=AnyTensor)
Indices = TypeVar("Indices", default=IntTensor)


class TopK(NamedTuple, Generic[Values, Indices]):
    values: Values
    indices: Indices


def _order(xp: Namespace, x: Array, axis: int, descending: bool, stable: bool = True) -> Array:
    if not descending:
        return xp.argsort(x, axis=axis, stable=stable)
    # Reversed before and after, so that equal elements keep their order.
    order = xp.argsort(xp.flip(x, axis=axis), axis=axis, stable=stable)
    return x.shape[axis] - 1 - xp.flip(order, axis=axis)


def _unsort(xp: Any, g: Any, x: Any, axis: int | None, descending: bool) -> Any:
    order = xp.argsort(x, axis=axis, descending=descending)
    return untake_along_axis(xp, g, g.shape, order, axis or 0).reshape(x.dims)


@op(rules.sort, Does.COMPUTE, grad={"x": _unsort})
def sort(
    xp: Namespace,
    x: Data,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    kind: SortKind | None = None,
) -> AnyTensor:
    """A copy of `x` sorted along `axis`, or flattened and sorted if that is None.

    Equal values cannot be told apart, so `stable` and NumPy's `kind` change nothing.

    >>> dt.sort(dt.asarray([2, 3, 1]), descending=True).tolist()
    [3, 2, 1]
    """
    ordered = xp.sort(xp.reshape(x, (-1,)) if axis is None else x, axis=axis or 0, stable=False)
    return xp.flip(ordered, axis=axis) if descending else ordered


@op(rules.argsort, Does.COMPUTE, grad=Grad.ZERO)
def argsort(
    xp: Namespace,
    x: Data,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    kind: SortKind | None = None,
) -> IntTensor:
    """The indices that sort `x` along `axis`. If `stable`, equal elements keep their order.

    `kind` is NumPy's way to say whether the sort is stable.
    """
    stable = stable if kind is None else kind in ("stable", "mergesort")
    flat = xp.reshape(x, (-1,)) if axis is None else x
    order: IntTensor = _order(xp, flat, axis or 0, descending, stable)
    return order


@op(rules.lexsort, Does.COMPUTE, grad=Grad.ZERO)
def lexsort(
    xp: Namespace, keys: Tensor | np.ndarray[Any, Any] | Sequence[Data], /, axis: int = -1
) -> IntTensor:
    """The indices that sort by the last of `keys`, and where it ties by the one before, and so on.

    >>> dt.lexsort(([9, 8, 7], [1, 0, 1])).tolist()
    [1, 2, 0]
    """
    if xp is NUMPY:
        return xp.lexsort(keys, axis=axis)
    first, *others = (as_operand(xp, key) for key in keys)
    order = xp.argsort(first, axis=axis, stable=True)
    for key in others:
        ranks = xp.argsort(xp.take_along_axis(key, order, axis=axis), axis=axis, stable=True)
        order = xp.take_along_axis(order, ranks, axis=axis)
    return order


@op(rules.partition, Does.COMPUTE, grad=Grad.DERIVED)
def partition(
    xp: Namespace, x: Data, /, kth: Count | Sequence[int], axis: int | None = -1
) -> AnyTensor:
    """A copy of `x` that is sorted just enough to have the right element at each position `kth`.

    None before it is greater, and none after it is less. See also `top_k`.

    >>> dt.partition(dt.asarray([7, 9, 8]), 1).tolist()
    [7, 8, 9]
    """
    return xp.partition(x, kth, axis=axis) if xp is NUMPY else op_of(sort).body(xp, x, axis)


@op(rules.argpartition, Does.COMPUTE, grad=Grad.ZERO)
def argpartition(
    xp: Namespace, x: Data, /, kth: Count | Sequence[int], axis: int | None = -1
) -> IntTensor:
    """The indices that `partition` `x`."""
    return xp.argpartition(x, kth, axis=axis) if xp is NUMPY else op_of(argsort).body(xp, x, axis)


def _candidates(x: Array, k: int, axis: int, largest: bool) -> Array | None:
    """The top `k` indices in ascending order, found without sorting. None if a tie decides them."""
    size = x.shape[axis]
    if not 0 < 4 * k <= size:
        return None
    last = size - k if largest else k - 1
    order = np.argpartition(x, last, axis=axis)
    worst = np.take_along_axis(x, order[along(axis, x.ndim, slice(last, last + 1))], axis)
    beaten = np.count_nonzero(x < worst if largest else x > worst, axis=axis)
    top = order[along(axis, x.ndim, slice(last, None) if largest else slice(k))]
    return np.sort(top, axis=axis) if np.all(beaten == size - k) else None


@op(
    rules.top_k,
    Does.COMPUTE,
    grad={"x": lambda xp, g, x, out, axis: untake_along_axis(xp, g[0], x.shape, out[1], axis)},
)
def top_k(xp: Namespace, x: Tensor, k: Count, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest or smallest `values` along `axis`, best first, and their `indices`.

    `[B, V]` gives two of `[B, K]`. Of equal values, the first wins. PyTorch equivalent: `topk`.

    >>> dt.top_k(dt.asarray([5, 9, 7]), 2).indices.tolist()
    [1, 2]
    """
    if not 0 <= k <= x.shape[axis]:  # a `k` in a tensor, which the rule could not check
        raise ShapeError(f"top_k: {tuple(x.shape)}: k is {int(k)}, which axis {axis} cannot give")
    pool = _candidates(x, int(k), axis, largest) if isinstance(x, np.ndarray) else None
    if pool is None:
        indices = _order(xp, x, axis, largest)[along(axis, x.ndim, slice(k))]
    else:
        ranks = _order(xp, xp.take_along_axis(x, pool, axis=axis), axis, largest)
        indices = xp.take_along_axis(pool, ranks, axis=axis)
    return TopK(xp.take_along_axis(x, indices, axis=axis), indices)
