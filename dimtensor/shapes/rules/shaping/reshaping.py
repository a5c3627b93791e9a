"""The rule of reshape: it counts elements, places names, and notices data that changes axis."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from dimtensor.dims import ConstDim, Dim, DynDim, ShapeError
from dimtensor.shapes.algebra import (
    Poly,
    assume_exact,
    atoms,
    equal,
    exact_div,
    factors_of,
    merged,
    mismatch,
    symbol,
    terms_of,
)
from dimtensor.shapes.cases import warn, warnings
from dimtensor.shapes.rules.basics import as_size, listed, product, tensor_spec
from dimtensor.shapes.spec import Spec, show, show_shape
from dimtensor.shapes.terms import Terms, is_whole, ratio
from dimtensor.shapes.unknown import UNKNOWN, Extent


def reshape(x: Spec, shape: Any, **_: Any) -> Spec:
    """`x` with the sizes in `shape`, one of which may be -1."""
    source = tensor_spec(x).dims
    asked = listed(shape)
    target = _solve(source, asked)
    if warnings() is not None and _moves_data(source, target):
        warn(
            "shape-reshape",
            f"reshaping to {show_shape(target)} moves data across axes; "
            "put them in order first, with swapaxes or transpose",
        )
    return Spec(_inherit(source, target, asked), x.kind, spelled=True)


def _is_free(size: Any) -> bool:
    return isinstance(size, int) and size == -1


def _solve(source: Sequence[Extent], asked: list[Any]) -> list[Extent]:
    """The new dims, checked to hold as many elements as the old."""
    given = [as_size(size) for size in asked if not _is_free(size)]
    have, want = product(source), product(given)
    problem = f"cannot reshape to {show_shape(asked)}"
    if len(given) < len(asked) - 1:
        raise ShapeError(f"{problem}: only one size may be -1")
    if len(given) < len(asked):
        try:
            free = exact_div(have, want)
        except ShapeError:
            counts = f"{_count(have)} elements do not divide by {_count(want)}"
            raise ShapeError(f"{problem}: {counts}") from None
        given.insert([_is_free(size) for size in asked].index(True), free)
    elif equal(have, want) is False:
        counts = f"the element counts differ, {_count(have)} and {_count(want)}"
        raise mismatch(f"{problem}: {counts}", have, want)
    elif have != want:
        # The count is checked at run time, so a floor division that it needs exact is exact.
        inherited = frozenset(atom for dim in source for atom in atoms(dim))
        exact = [assume_exact(dim, but=inherited) for dim in given]
        if have is not UNKNOWN and product(exact) == have:
            return exact
    return given


def _count(total: Extent) -> str:
    return str(total) if isinstance(total, int) else show(total)


def _inherit(source: Sequence[Extent], target: list[Extent], asked: list[Any]) -> list[Extent]:
    """Carry over to each new axis what is certain of the old axes that it is made of."""
    result = list(target)
    source = [part for dim in source for part in factors_of(dim)]
    for old, new in _groups(source, target):
        parts = [source[axis] for axis in old]
        wide = [axis for axis in new if target[axis] != 1]
        for axis in wide:
            dim = target[axis]
            if isinstance(dim, Poly) and len(wide) == 1:
                result[axis] = merged(dim, parts)
            elif isinstance(dim, Dim) and not dim.name:
                if len(wide) == 1 and (named := _untouched(parts, [target[i] for i in new])):
                    result[axis] = named
                elif _is_free(asked[axis]):
                    inputs = parts + [target[i] for i in wide if i != axis]
                    const = all(isinstance(part, ConstDim) for part in inputs)
                    result[axis] = ConstDim(dim) if const else DynDim(dim)
    return result


def _untouched(old: list[Extent], new: list[Extent]) -> Dim | None:
    """The one named axis among `old`, if it is certain to be the one wide axis among `new`.

    A run-time axis of size 1 that vanishes beside it may have been merged into it, and the name
    would then survive only by a coincidence of sizes.
    """
    wide = [dim for dim in old if dim != 1]
    ones_are_const = all(isinstance(dim, ConstDim) for dim in old if dim == 1)
    if len(wide) == 1 and isinstance(wide[0], Dim) and wide[0].name:
        return wide[0] if ones_are_const or old == new else None
    return None


def _groups(source: Sequence[Extent], target: Sequence[Extent]) -> list[tuple[range, range]]:
    """Pair the shortest runs of old and new axes that hold the same elements.

    A run also takes in the axes of size 1 on both sides of it.
    """

    def widen(dims: Sequence[Extent], start: int, stop: int) -> range:
        while start and dims[start - 1] == 1:
            start -= 1
        while stop < len(dims) and dims[stop] == 1:
            stop += 1
        return range(start, stop)

    counts = list(itertools.accumulate(target, operator.mul))
    ends = {counts[j - 1]: j for j in range(len(target), 0, -1) if target[j - 1] != 1}
    groups, i0, j0 = [], 0, 0
    for i, count in enumerate(itertools.accumulate(source, operator.mul), start=1):
        if count is UNKNOWN or count == 0:
            break
        if source[i - 1] != 1 and (j := ends.get(count, 0)) > j0:
            groups.append((widen(source, i0, i), widen(target, j0, j)))
            i0, j0 = i, j
    return groups


def _moves_data(source: Sequence[Extent], target: Sequence[Extent]) -> bool:
    """Whether the reshape is more than a splitting and merging of neighbouring axes."""
    if any(isinstance(dim, Poly) and dim.is_loose for dim in source):
        return False
    old = [assume_exact(part) for dim in source for part in factors_of(dim) if part != 1]
    new = [assume_exact(dim) for dim in target if dim != 1]
    if 0 in old or 0 in new:
        return False

    def whole(dim: Extent) -> Extent:
        # A quotient on one side only, as the D/H of split heads, may be any part of its neighbours.
        if dim is UNKNOWN or is_whole(terms_of(dim)):
            return dim
        return symbol(show(dim), dim) if old.count(dim) == new.count(dim) else UNKNOWN

    a, b = list(map(whole, old)), list(map(whole, new))
    return _crosses(a, b) or _crosses(a[::-1], b[::-1]) or _overtakes(a, b) or _overtakes(b, a)


def _overtakes(a: list[Extent], b: list[Extent]) -> bool:
    """Whether an unknown size stands before an axis in `b` only, as in (B, S, D) and (B, ?, S, ?).

    That moves no data only if the size is 1, which is likely just for a leading batch axis, or
    where no other size is unknown.
    """
    for i, dim in enumerate(a):
        if i and isinstance(dim, Poly) and a.count(dim) == b.count(dim) == 1:
            j = b.index(dim)
            known = product([other for other in b[:j] if other is not UNKNOWN])
            if UNKNOWN in b[:j] and UNKNOWN in b[j:] and known == product(a[:i]):
                return True
    return False


def _crosses(old: list[Extent], new: list[Extent]) -> bool:
    """Match both shapes from the left, until an axis neither divides nor is divided by its peer."""
    one = terms_of(1)
    a = b = one
    i = j = 0
    while True:
        if a == one:
            if i == len(old) or old[i] is UNKNOWN:
                return False
            a, i = terms_of(old[i]), i + 1
        if b == one:
            if j == len(new) or new[j] is UNKNOWN:
                return False
            b, j = terms_of(new[j]), j + 1
        if is_whole(rest := ratio(a, b)):
            a, b = rest, one
        elif is_whole(rest := ratio(b, a)):
            a, b = one, rest
        elif _may_divide(a, b, new[j:]) or _may_divide(b, a, old[i:]):
            return False
        elif any(a) or any(b):
            return True
        else:
            # Constants can be regrouped freely, unless an axis plainly turns up somewhere else.
            moved = new[j - 1] in old[i:] or old[i - 1] in new[j:]
            intact = a == terms_of(old[i - 1]) and b == terms_of(new[j - 1])
            return moved and intact and min(len(old), len(new)) > 2


def _may_divide(axis: Terms, part: Terms, following: list[Extent]) -> bool:
    """Whether `axis` may be `part` times the following dims, up to one that is not known."""
    rest = ratio(axis, part)
    for dim in following:
        if dim is UNKNOWN:
            return True
        rest = ratio(rest, terms_of(dim))
        if is_whole(ratio(terms_of(1), rest)):
            return False
    return False
