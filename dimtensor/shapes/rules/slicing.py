"""The length of a slice of one axis."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import ONE, Poly, at_least
from dimtensor.shapes.rules.basics import unmerged
from dimtensor.shapes.spec import KindError, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Symbolic


def sliced(dim: Extent, index: slice) -> Extent:
    """The dim that `index` leaves of `dim`."""
    start, stop, step = (_bound(part) for part in (index.start, index.stop, index.step))
    step = 1 if step is None else step
    if step == 0:
        raise ShapeError("a slice's step cannot be 0")
    if stop is None and (start is None or (start == 0 and step == 1 and _is_const(start))):
        if _is_const(step) and step in (1, -1):
            return dim
        if isinstance(dim, Symbolic) and isinstance(step, int):
            return (dim + abs(step) - 1) // abs(step)
    parts = [part for part in (dim, start, stop, step) if part is not None]
    if all(isinstance(part, int) for part in parts):
        length = len(range(int(dim))[start:stop:step])
        if isinstance(stop, Dim) and stop.name and length == stop and start is None and step == 1:
            return stop
        return ConstDim(length) if all(map(_is_const, parts)) else DynDim(length)
    if not isinstance(step, int) or step < 0:
        return UNKNOWN
    span = _span(dim, start, stop)
    return span if step == 1 else (span + step - 1) // step


def _bound(part: Any) -> Extent | None:
    if part is SOMETHING or (isinstance(part, Spec) and not part.dims):
        return UNKNOWN
    if part is None or isinstance(part, int | Symbolic):
        return part
    raise KindError(f"a slice's bounds must be ints or None, got {part!r}")


def _is_const(value: Extent) -> bool:
    return isinstance(value, int) and (not isinstance(value, Dim) or value.is_const)


def _span(dim: Extent, start: Extent | None, stop: Extent | None) -> Extent:
    """`stop - start` on an axis, or with bounds, that is not a known number.

    A bound that is a size is assumed to lie within the axis, and the axis to hold one element.
    Literal bounds that reach further in may be clamped, so they leave the length unknown.
    """
    if stop == 0:
        return 0
    numbers = [int(bound) for bound in (start, stop) if isinstance(bound, int)]
    reach = max([0, *numbers]) - min([0, *numbers])
    if reach > 1 and not at_least(dim, reach):
        return UNKNOWN
    if stop is None and start is not None and _from_end(start):
        return dim if at_least(-start, dim) else -start
    first = 0 if start is None else _position(start, dim)
    last = dim if stop is None else _position(stop, dim)
    length = unmerged(last - first)
    return 0 if at_least(0, length) else length


def _from_end(bound: Extent) -> bool:
    return bound != 0 and at_least(0, bound)


def _position(bound: Extent, dim: Extent) -> Extent:
    if _from_end(bound):
        return 0 if at_least(-bound, dim) else dim + bound
    if isinstance(bound, Poly) and all(c < 0 for m, c in bound.terms.items() if m != ONE):
        return UNKNOWN  # as 8 - N, which may count from either end
    return dim if at_least(bound, dim) else bound
