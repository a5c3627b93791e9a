"""The rules of `dimtensor.fft`. A full transform at its own length keeps an axis's dim."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import as_size, axis_indices, dtype_kind, listed, tensor_spec
from dimtensor.shapes.spec import Kind, KindError, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent

Length = Callable[[Extent, Extent | None], Extent]
"""An axis's length after a transform, from its length before and the one that was asked for."""


def whole(length: Extent, asked: Extent | None) -> Extent:
    points = length if asked is None else asked
    if points == 0:
        raise ShapeError("a transform needs at least one point")
    return points


def halved(length: Extent, asked: Extent | None) -> Extent:
    return whole(length, asked) // 2 + 1


def doubled(length: Extent, asked: Extent | None) -> Extent:
    if length == 0:
        raise ShapeError("a transform needs at least one point")
    return whole(2 * (length - 1), asked)


def over_axes(last: Length) -> Callable[..., Spec]:
    """The rule of a transform over `axes`, of which only the last may be halved or doubled."""

    def rule(x: Any, s: Any, axes: Any, **_: Any) -> Spec:
        if tensor_spec(x).kind is Kind.COMPLEX and last is halved:
            raise KindError("needs real numbers")
        if axes is None and s is not None:
            axes = tuple(range(-len(listed(s)), 0))
        positions = axis_indices(axes, x.rank)
        sizes = [None] * len(positions) if s is None else listed(s)
        if len(sizes) != len(positions):
            raise ShapeError(f"got {len(sizes)} sizes for {len(positions)} axes")
        if not positions:
            raise ShapeError("a transform needs at least one axis")
        dims = list(x.dims)
        for axis, size in zip(positions, sizes, strict=True):
            length = last if axis == positions[-1] else whole
            if isinstance(size, int) and size == -1:  # the standard's "the whole input"
                dims[axis] = length(dims[axis], dims[axis])
            else:
                dims[axis] = length(dims[axis], None if size is None else as_size(size))
        return Spec(dims, Kind.FLOAT if last is doubled else Kind.COMPLEX)

    return rule


def over_axis(length: Length) -> Callable[..., Spec]:
    """The rule of a transform over one axis."""
    rule = over_axes(length)
    return lambda x, n, axis, **_: rule(x, None if n is None else [as_size(n)], [axis])


def frequencies(length: Length) -> Callable[..., Spec]:
    def rule(n: Any, dtype: Any, **_: Any) -> Spec:
        if dtype_kind(dtype, Kind.FLOAT) not in (Kind.FLOAT, Kind.ANY):
            raise KindError("frequencies need a real float dtype")
        return Spec([length(UNKNOWN, as_size(n))], Kind.FLOAT)

    return rule


def shift(x: Any, axes: Any) -> Spec:
    axis_indices(axes, tensor_spec(x).rank)
    return Spec(x.dims, x.kind)
