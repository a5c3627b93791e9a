"""Ops on the distinct values of a tensor. Their number is Dyn, and they come in ascending order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, BoolTensor, Data, IntTensor, Operand, Tensor
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.indexing.keys import along, unindex
from dimtensor.ops.indexing.searching import beside
from dimtensor.ops.indexing.sorting import Indices, Values
from dimtensor.ops.shaping.joining import alike
from dimtensor.shapes.rules import searching as rules

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

Members: TypeAlias = Tensor | np.ndarray[Any, Any] | Sequence[complex]

Inverse = TypeVar("Inverse", default=IntTensor)
Counts = TypeVar("Counts", default=IntTensor)


class UniqueAll(NamedTuple, Generic[Values, Indices, Inverse, Counts]):
    values: Values
    indices: Indices
    inverse_indices: Inverse
    counts: Counts


class UniqueCounts(NamedTuple, Generic[Values, Counts]):
    values: Values
    counts: Counts


class UniqueInverse(NamedTuple, Generic[Values, Inverse]):
    values: Values
    inverse_indices: Inverse


def _distinct(xp: Namespace, x: Array, index: bool, inverse: bool, counts: bool) -> Any:
    """The values in ascending order, with each NaN on its own, and the other results asked for."""
    if isinstance(x, np.ndarray):
        found: Any = np.unique(x, index, inverse, counts, equal_nan=False)  # type: ignore[call-overload]
        return found if isinstance(found, tuple) else (found,)
    parts: Any = xp.unique_all(x)
    order = xp.argsort(parts.values)
    ranks = xp.take(xp.argsort(order), xp.reshape(parts.inverse_indices, (-1,)))
    values, first, count = (xp.take(a, order) for a in (parts.values, parts.indices, parts.counts))
    return (values, *[first] * index, *[xp.reshape(ranks, x.shape)] * inverse, *[count] * counts)


def _values(xp: Namespace, x: Array) -> AnyTensor:
    return xp.asarray(_distinct(xp, x, False, False, False)[0])


def _to_first_occurrences(g: Any, x: Any, axis: int | None = None) -> Any:
    g = g[0] if isinstance(g, tuple) else g
    if axis is not None:
        return unindex(g, x.shape, along(axis, x.ndim, unique(x, return_index=True, axis=axis)[1]))
    first = unique_all(x).indices[: g.shape[0]]  # `unique` keeps only the first NaN
    return unindex(g, (x.size,), first).reshape(x.dims)


@op(rules.unique_parts(), Does.COMPUTE, grad={"x": _to_first_occurrences})
def unique_values(xp: Namespace, x: Data, /) -> AnyTensor:
    """The distinct values of `x`: `[Dyn]`. As in all `unique_` functions, no two NaNs are equal."""
    return _values(xp, x)


@op(rules.unique_parts("counts"), Does.COMPUTE, grad={"x": _to_first_occurrences})
def unique_counts(xp: Namespace, x: Data, /) -> UniqueCounts:
    """The distinct `values` of `x`, and their `counts`.

    >>> dt.unique_counts(dt.asarray([7, 3, 7])).counts.tolist()
    [1, 2]
    """
    return UniqueCounts(*_distinct(xp, x, False, False, True))


@op(rules.unique_parts("inverse"), Does.COMPUTE, grad={"x": _to_first_occurrences})
def unique_inverse(xp: Namespace, x: Data, /) -> UniqueInverse:
    """The distinct `values`, and `inverse_indices` such that `values[inverse_indices]` is `x`."""
    return UniqueInverse(*_distinct(xp, x, False, True, False))


@op(
    rules.unique_parts("index", "inverse", "counts"),
    Does.COMPUTE,
    grad={"x": _to_first_occurrences},
)
def unique_all(xp: Namespace, x: Data, /) -> UniqueAll:
    """The distinct `values`, their first flat `indices`, the `inverse_indices` and the `counts`."""
    return UniqueAll(*_distinct(xp, x, True, True, True))


@op(rules.unique, Does.COMPUTE, grad={"x": _to_first_occurrences})
def unique(
    xp: Namespace,
    x: Data,
    /,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct values of `x`, or its distinct items along `axis`, as in NumPy.

    With any of the flags the result is a tuple: the values, then what `unique_all` has of the
    others. All NaNs count as one value.
    """
    flags: tuple[Any, Any, Any] = (return_index, return_inverse, return_counts)
    # The standard has neither an axis nor equal NaNs, so this runs on NumPy whatever the data.
    found = np.unique(np.asarray(x), *flags, axis=axis)
    return tuple(map(xp.asarray, found)) if any(flags) else xp.asarray(found)


@op(rules.isin, Does.COMPUTE, grad=Grad.ZERO)
def isin(
    xp: Namespace, x1: Operand, x2: Operand | Sequence[complex], /, *, invert: bool = False
) -> BoolTensor:
    """Whether each element of `x1` is among those of `x2`, or with `invert` whether it is not.

    >>> dt.isin(dt.arange(4), [1, 3]).tolist()
    [False, True, False, True]
    """
    if isinstance(x2, set | frozenset):
        x2 = list(x2)
    return xp.isin(beside(xp, x1, x2), beside(xp, x2, x1), invert=invert)


def _among(xp: Namespace, x1: Array, x2: Array, invert: bool) -> AnyTensor:
    values = _values(xp, x1)
    return values[xp.isin(values, x2, invert=invert)]


@op(rules.set_operation, Does.COMPUTE, grad=Grad.DERIVED)
def union1d(xp: Namespace, x1: Members, x2: Members, /) -> AnyTensor:
    """The distinct values that are in either tensor."""
    return _values(xp, xp.concat(alike(xp, (x1, x2)), axis=None))


@op(rules.set_operation, Does.COMPUTE, grad=Grad.DERIVED)
def intersect1d(xp: Namespace, x1: Members, x2: Members, /) -> AnyTensor:
    """The distinct values that are in both tensors."""
    first, second = alike(xp, (x1, x2))
    return _among(xp, xp.astype(first, xp.result_type(first, second)), second, invert=False)


@op(rules.set_difference, Does.COMPUTE, grad=Grad.DERIVED)
def setdiff1d(xp: Namespace, x1: Members, x2: Members, /) -> AnyTensor:
    """The distinct values of `x1` that are not in `x2`."""
    return _among(xp, as_operand(xp, x1), beside(xp, x2, x1), invert=True)
