"""Which of two symbolic dims is the greater, where `at_least`'s look at the signs cannot tell.

A floor division is replaced by a bound on it, and each symbol by its excess over its least value.
If no coefficient is negative then, the difference cannot be.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from dimtensor.shapes.algebra import at_least, terms_of
from dimtensor.shapes.terms import (
    ONE,
    Atom,
    Floor,
    Symbol,
    Terms,
    add,
    constant,
    multiply,
    ratio,
    single,
)
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_FLOORS = 4
"""How many floor divisions a proof may replace."""

MAX_EXPANSION = 256
"""How many terms one product may be multiplied out into."""


@functools.lru_cache(maxsize=4096)
def surely(a: Extent, b: Extent, *, least: int = 1) -> bool:
    """Whether `a >= b` is certain, given that no symbol is less than `least`."""
    if at_least(a, b):
        return True
    margin = a - b + 1  # of whole numbers, so any positive bound on it will do
    return margin is not UNKNOWN and _positive(terms_of(margin), least, MAX_FLOORS)


def clamped(length: Extent) -> Extent:
    """`max(length, 0)` where no symbol is 0, or `UNKNOWN` if that is not one expression."""
    if surely(0, length, least=0):
        return 0
    return length if never_negative(length) else UNKNOWN


def never_negative(length: Extent) -> bool:
    """Whether `length >= 0`, counting on one item in all: `A + B - 2` fails for an empty cache."""
    return surely(length, 0) and surely(length, -1, least=0)


def _positive(terms: Terms, least: int, budget: int) -> bool:
    for monomial, coefficient in terms.items():
        for atom, power in monomial:
            if isinstance(atom, Symbol):
                continue
            others = monomial - {(atom, power)}
            if not (budget and isinstance(atom, Floor) and power == 1):
                return False
            if not all(_is_natural(other, least) for other, _ in others):
                return False
            rest = {m: c for m, c in terms.items() if m != monomial}
            return any(
                _positive(add(rest, multiply({others: coefficient}, bound)), least, budget - 1)
                for bound in _bounds(atom, least, lower=coefficient > 0)
            )
    return _positive_polynomial(terms, least)


def _is_natural(atom: Atom, least: int) -> bool:
    if isinstance(atom, Floor):
        return all(surely(part, 0, least=least) for part in (atom.numerator, atom.denominator))
    return isinstance(atom, Symbol)


def _bounds(floor: Floor, least: int, *, lower: bool) -> Iterator[Terms]:
    """What a floor division is no less than, or else no more than."""
    top, bottom = floor.numerator, floor.denominator
    if not surely(bottom, 0, least=least):
        return
    if (dividend := top - bottom + 1 if lower else top) is not UNKNOWN:
        yield ratio(terms_of(dividend), terms_of(bottom))
    if surely(top, 0, least=least):
        yield {} if lower else terms_of(top)


def _positive_polynomial(terms: Terms, least: int) -> bool:
    divisors: dict[Atom, int] = {}
    for monomial in terms:
        divisors |= {a: max(-p, divisors.get(a, 0)) for a, p in monomial if p < 0}
    total: Terms = {}
    for monomial, coefficient in multiply(terms, _product(divisors)).items():
        term = constant(coefficient)
        for atom, power in monomial:
            excess = add(single(atom), constant(max(least, atom in divisors)))
            for _ in range(power):
                term = multiply(term, excess)
            if len(term) > MAX_EXPANSION:
                return False
        total = add(total, term)
    return ONE in total and min(total.values()) > 0


def _product(powers: dict[Atom, int]) -> Terms:
    return functools.reduce(multiply, map(single, powers, powers.values()), constant(1))
