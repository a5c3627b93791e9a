"""The length of a slice of one axis."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import (
    ONE,
    Floor,
    Negated,
    atoms,
    from_terms,
    symbol,
    symbols,
    terms_of,
)
from dimtensor.shapes.ordering import clamped, never_negative, surely
from dimtensor.shapes.rules.creation import is_const
from dimtensor.shapes.spec import KindError, Spec
from dimtensor.shapes.terms import single
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Symbolic

_DYN = symbol("Dyn", UNKNOWN)
"""Stands for an axis of unknown length, which cancels in the length of `x[-n:]`."""


def sliced(dim: Extent, index: slice) -> Extent:
    """The dim that `index` leaves of `dim`."""
    start, stop, step = (_bound(part) for part in (index.start, index.stop, index.step))
    step = 1 if step is None else step
    if step == 0:
        raise ShapeError("a slice's step cannot be 0")
    if stop is None and (start is None or (start == 0 and step == 1 and is_const(start))):
        if is_const(step) and step in (1, -1):
            return dim
        if isinstance(dim, Symbolic) and isinstance(step, int):
            return (dim + abs(step) - 1) // abs(step)
    parts = [part for part in (dim, start, stop, step) if part is not None]
    if all(isinstance(part, int) for part in parts):
        length = len(range(int(dim))[start:stop:step])
        if isinstance(stop, Dim) and stop.name and length == stop and start is None and step == 1:
            return stop
        return ConstDim(length) if all(map(is_const, parts)) else DynDim(length)
    if not surely(step, 1):
        return UNKNOWN
    span = _span(_DYN if dim is UNKNOWN else dim, start, stop)
    if symbols(span) & symbols(_DYN):
        return UNKNOWN
    return span if step == 1 else (span + step - 1) // step


def _bound(part: Any) -> Extent | None:
    if part is SOMETHING or (isinstance(part, Spec) and not part.dims):
        return UNKNOWN
    if part is None or isinstance(part, int | Symbolic):
        return part
    raise KindError(f"a slice's bounds must be ints or None, got {part!r}")


def _span(dim: Extent, start: Extent | None, stop: Extent | None) -> Extent:
    """`stop - start` on an axis, or with bounds, that is not a known number.

    How the axis compares with other sizes cannot be known, so those are assumed to lie within it,
    the start before the stop. What only literals and the axis's own symbols decide must be proved.
    """
    first = 0 if start is None else _position(start, dim)
    last = dim if stop is None else _position(stop, dim)
    if last == 0 or (first == dim and first is not UNKNOWN):
        return 0
    length = last - first
    if length is UNKNOWN or stop is None or first == 0:
        return length
    opposed = any(c < 0 for monomial, c in terms_of(length).items() if monomial != ONE)
    assumed = opposed and (symbols(first) | symbols(last)) - symbols(dim)
    return length if assumed and not surely(0, length) else clamped(length)


def _position(bound: Extent, dim: Extent) -> Extent:
    """Where a bound falls, from 0 to `dim`."""
    if surely(bound, 0):
        return _within(bound, dim)
    if surely(-1, bound) or _counts_back(bound, dim):
        return dim - _within(0 - bound, dim)
    return bound if _falls_short(bound, dim) else UNKNOWN  # as `n - m`, which may have either sign


def _falls_short(bound: Extent, dim: Extent) -> bool:
    """Whether a bound is like `len(x) - n`, where n is assumed to lie within the axis."""
    own = symbols(bound) & symbols(dim)
    if not own or own == symbols(bound) or surely(0, bound) or not surely(dim, bound):
        return False
    added = [atom for monomial, c in terms_of(bound).items() if c > 0 for atom, _ in monomial]
    return any(own & symbols(from_terms(single(atom))) for atom in added)


def _counts_back(bound: Extent, dim: Extent) -> bool:
    """Whether a bound is `-n`, for an `n` that may be taken to be positive."""
    if not isinstance(bound, Negated):
        return False
    if surely(0, bound):
        return True
    rounds_up = any(isinstance(atom, Floor) for atom in atoms(bound))  # as `-(-n // 2)` does
    return not rounds_up and not symbols(bound) <= symbols(dim)


def _within(count: Extent, dim: Extent) -> Extent:
    """`min(count, dim)`, for a count that is not negative."""
    if isinstance(count, int):
        fits = count == 0 or never_negative(dim - count)
    else:
        fits = surely(dim, count)
    if fits:
        return count
    if surely(count, dim, least=0):
        return dim
    return UNKNOWN if symbols(count) <= symbols(dim) or surely(count, dim) else count
