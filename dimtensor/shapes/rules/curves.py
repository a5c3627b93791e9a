"""The rules of ops on sampled curves and on polynomials."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.basics import as_size, axis_index, floating, promoted, unify
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.rules.elementwise import numeric, real_float
from dimtensor.shapes.rules.searching import vector
from dimtensor.shapes.spec import Kind, Spec, operand
from dimtensor.shapes.unknown import Extent


def _check_positions(length: Extent, positions: Any) -> None:
    unify(length, vector(positions, "the positions").dims[0], "the numbers of values and positions")


def spacings(given: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """One spacing for each of `count` axes, from none, one or that many."""
    if len(given) not in (0, 1, count):
        raise ShapeError(f"{len(given)} spacings are given for {count} axes")
    return given if len(given) == count else (*given, 1)[:1] * count


def gradient(f: Any, spacing: Any, axis: Any) -> Spec | tuple[Spec, ...]:
    """The input's shape, once for each axis if there are several and none is chosen."""
    spec = operand(f)
    axes = range(spec.rank) if axis is None else [axis_index(axis, spec.rank)]
    for position, step in zip(axes, spacings(spacing, len(axes)), strict=True):
        if at_least(1, spec.dims[position]):
            raise ShapeError(f"axis {position} needs at least 2 values")
        if operand(step).rank:
            _check_positions(spec.dims[position], step)
    slope = Spec(spec.dims, floating(spec.kind))
    return slope if len(axes) == 1 else (slope,) * len(axes)


def trapezoid(y: Any, x: Any, dx: Any, axis: Any) -> Spec:
    spec = operand(y)
    dims = list(spec.dims)
    length = dims.pop(axis_index(axis, spec.rank))
    stretch(operand(dx).dims, ())
    if x is not None:
        _check_positions(length, x)
    return Spec(dims, floating(spec.kind))


def unwrap(p: Any, axis: Any, **_: Any) -> Spec:
    axis_index(axis, operand(p).rank)
    return Spec(operand(p).dims, real_float(operand(p).kind))


def vander(x: Any, N: Any, **_: Any) -> Spec:
    (rows,) = (spec := vector(x, "x")).dims
    return Spec([rows, rows if N is None else as_size(N)], numeric(spec.kind))


def polyval(p: Any, x: Any) -> Spec:
    return Spec(operand(x).dims, promoted(vector(p, "the coefficients").kind, operand(x).kind))


def polyfit(x: Any, y: Any, deg: Any) -> Spec:
    points, values = vector(x, "x"), operand(y)
    if values.rank not in (1, 2):
        raise ShapeError("y must be a vector, or a matrix with one curve in each column")
    _check_positions(values.dims[0], x)
    return Spec([as_size(deg) + 1, *values.dims[1:]], floating(points.kind, values.kind))


def taper(size: Any, **_: Any) -> Spec:
    return Spec([as_size(size)], Kind.FLOAT)
