"""Arithmetic on symbolic dims, in a normal form.

A dim is a polynomial with rational coefficients over atoms, whose powers may be negative. An exact
division is thus plain algebra: `H * Div[D, H]` is `D`. A floor division that does not come out even
is an atom. A polynomial without atoms is a Const, and one past the limits below is `UNKNOWN`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from dimtensor.dims import ConstDim, ShapeError
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic

MAX_TERMS = 32
MAX_DEGREE = 16
MAX_NESTING = 8
MAX_COEFFICIENT = 2**63


@dataclass(frozen=True)
class Symbol:
    """A TypeVar or a named dim. `key` tells apart symbols that share a name."""

    name: str
    key: Hashable = None


@dataclass(frozen=True)
class Floor:
    """`numerator // denominator`, with all that divides evenly taken out."""

    numerator: Extent
    denominator: Extent


@dataclass(frozen=True)
class Sum:
    """A sum of several terms that stands as a divisor, and so has a negative power."""

    value: Poly


Atom = Symbol | Floor | Sum
Monomial = frozenset[tuple[Atom, int]]
Terms = Mapping[Monomial, Fraction]

ONE: Monomial = frozenset()


class Poly(Symbolic):
    """A dim that depends on symbols. `==` compares normal forms; `dim_eq` is more lenient.

    `factors` holds, for an axis made by merging others, those axes from outermost to innermost.
    It is no part of the value.
    """

    __slots__ = ("_hash", "factors", "nesting", "terms")

    def __init__(self, terms: Terms, factors: tuple[Extent, ...] = ()) -> None:
        self.terms = terms
        self.factors = factors
        self.nesting: int = 1 + max(_nesting(atom) for m in terms for atom, _ in m)
        self._hash = hash(frozenset(terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def dim_eq(self, other: Extent, /) -> Extent:
        verdict = equal(self, other)
        if verdict is False:
            raise ShapeError(f"the dims differ, {self.label()} and {_show(other)}")
        return other if verdict and isinstance(other, Poly) and other.factors else self

    def label(self) -> str:
        if self.factors and all(is_whole(terms_of(factor)) for factor in self.factors):
            return "*".join(map(_operand, self.factors))
        return _show_terms(self.terms)

    def __add__(self, other: Extent, /) -> Extent:
        return other if other is UNKNOWN else from_terms(_add(self.terms, terms_of(other)))

    def __sub__(self, other: Extent, /) -> Extent:
        return self + other * -1

    def __rsub__(self, other: Extent, /) -> Extent:
        return self * -1 + other

    def __mul__(self, other: Extent, /) -> Extent:
        return other if other is UNKNOWN else from_terms(_multiply(self.terms, terms_of(other)))

    def __floordiv__(self, other: Extent, /) -> Extent:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Extent, /) -> Extent:
        return floor_div(other, self)

    __radd__ = __add__
    __rmul__ = __mul__


def symbol(name: str, key: Hashable = None) -> Poly:
    """The dim that is one symbol."""
    return Poly(_atom(Symbol(name, key)))


def terms_of(dim: Extent) -> Terms:
    """The terms of a dim, which must not be `UNKNOWN`."""
    if isinstance(dim, Poly):
        return dim.terms
    return {ONE: Fraction(int(dim))} if dim else {}


def from_terms(terms: Terms) -> Extent:
    """The dim with these terms. A constant that is not whole comes from a broken exact division."""
    if any(max(abs(c.numerator), c.denominator) > MAX_COEFFICIENT for c in terms.values()):
        return UNKNOWN
    if not any(terms):
        value = terms.get(ONE, Fraction(0))
        if value.denominator != 1:
            raise ShapeError(f"{value.numerator} is not divisible by {value.denominator}")
        return ConstDim(value.numerator)
    if len(terms) > MAX_TERMS or any(sum(abs(p) for _, p in m) > MAX_DEGREE for m in terms):
        return UNKNOWN
    poly = Poly(terms)
    return poly if poly.nesting <= MAX_NESTING else UNKNOWN


def exact_div(a: Extent, b: Extent) -> Extent:
    """`a / b`, promised to be exact. Sizes that break the promise raise `ShapeError`."""
    if isinstance(a, int) and isinstance(b, int):
        if b == 0 or a % b:
            raise ShapeError(f"{_show(a)} is not divisible by {_show(b)}")
        return a // b
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    return from_terms(ratio(terms_of(a), terms_of(b)))


def floor_div(a: Extent, b: Extent) -> Extent:
    """`a // b`."""
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    if isinstance(b, int) and (isinstance(a, int) or b < 0):
        return a // b if isinstance(a, int) else floor_div(-a, -b)
    top, bottom = terms_of(a), terms_of(b)
    if is_whole(even := ratio(top, bottom)):
        return from_terms(even)
    whole: Terms = {}
    for monomial, coefficient in top.items():
        part = ratio({monomial: coefficient}, bottom)
        if monomial == ONE and isinstance(b, int):
            part = terms_of(coefficient // int(b))
        if is_whole(part):
            whole = _add(whole, part)
    rest = _add(top, _multiply(_multiply(whole, bottom), terms_of(-1)))
    return from_terms(whole) + _floor_atom(rest, bottom)


def _floor_atom(top: Terms, bottom: Terms) -> Extent:
    if is_whole(top) and is_whole(bottom):
        shared = math.gcd(*(c.numerator for c in (*top.values(), *bottom.values())))
        top, bottom = ratio(top, terms_of(shared)), ratio(bottom, terms_of(shared))
    elif not any(top):
        return UNKNOWN
    a, b = from_terms(top), from_terms(bottom)
    if a is UNKNOWN or b is UNKNOWN or (isinstance(a, int) and isinstance(b, int)):
        return floor_div(a, b)
    offset = top.get(ONE, Fraction(0))
    inner = as_atom(a - offset.numerator) if offset.denominator == 1 else None
    if isinstance(inner, Floor) and at_least(b, 0):
        # (n // d + c) // b is (n + c * d) // (d * b), unless b is negative.
        numerator = inner.numerator + offset.numerator * inner.denominator
        return floor_div(numerator, inner.denominator * b)
    return from_terms(_atom(Floor(a, b)))


def ratio(top: Terms, bottom: Terms) -> Terms:
    """`top / bottom` as terms, which need not be whole."""
    if len(bottom) == 1:
        ((monomial, coefficient),) = bottom.items()
        inverse: Terms = {ONE: 1 / coefficient}
        for atom, power in monomial:
            inverse = _multiply(inverse, _power(_atom(atom), -power))
        return _multiply(top, inverse)
    return _long_division(top, bottom) or _multiply(top, _atom(Sum(Poly(bottom)), -1))


def _long_division(top: Terms, bottom: Terms) -> Terms | None:
    """The quotient by a sum, if nothing remains."""
    atoms = sorted({a for terms in (top, bottom) for m in terms for a, _ in m}, key=_atom_order)

    def leading(terms: Terms) -> Terms:
        monomial = max(terms, key=lambda m: [dict(m).get(atom, 0) for atom in atoms])
        return {monomial: terms[monomial]}

    quotient: Terms = {}
    for _ in range(MAX_TERMS):
        if not top:
            return quotient
        step = ratio(leading(top), leading(bottom))
        quotient = _add(quotient, step)
        top = _add(top, _multiply(_multiply(step, bottom), terms_of(-1)))
    return None


def is_whole(terms: Terms) -> bool:
    """Whether the terms make an integer whatever their symbols are."""
    return all(c.denominator == 1 and all(p > 0 for _, p in m) for m, c in terms.items())


def as_atom(dim: Extent) -> Atom | None:
    """The atom, if the dim is nothing else."""
    if isinstance(dim, Poly):
        for atom, _ in next(iter(dim.terms)):
            if dim.terms == _atom(atom):
                return atom
    return None


def atoms(dim: Extent) -> Iterator[Atom]:
    """Every atom of a dim, those inside others included."""
    for monomial in dim.terms if isinstance(dim, Poly) else ():
        for atom, _ in monomial:
            yield atom
            for part in _parts(atom):
                yield from atoms(part)


def symbols(dim: Extent) -> set[Symbol]:
    """The symbols that a dim depends on."""
    return {atom for atom in atoms(dim) if isinstance(atom, Symbol)}


def substitute(dim: Extent, values: Mapping[Symbol, Extent]) -> Extent:
    """Replace symbols, all at once. An exact division that this breaks raises `ShapeError`."""
    if isinstance(atom := as_atom(dim), Symbol):
        return values.get(atom, dim)
    result = rebuild(dim, values, lambda a, b: _or_unknown(floor_div(a, b)))
    if isinstance(dim, Poly) and dim.factors:
        return merged(result, [substitute(factor, values) for factor in dim.factors])
    return result


def solve_for(unknown: Symbol, dim: Extent, value: Extent) -> Extent:
    """The value of `unknown` that makes `dim` equal `value`, if it is one of `a * x + b` and
    `a / x + b`; else `UNKNOWN`. Where no whole number does, this raises `ShapeError`."""
    terms = terms_of(dim)
    inside = {s for atom in atoms(dim) for part in _parts(atom) for s in symbols(part)}
    powers = {power for monomial in terms for atom, power in monomial if atom == unknown}
    if value is UNKNOWN or unknown in inside or powers not in ({1}, {-1}):
        return UNKNOWN
    factor = (unknown, *powers)
    a = {m - {factor}: c for m, c in terms.items() if factor in m}
    rest = _add(terms_of(value), {m: -c for m, c in terms.items() if factor not in m})
    top, bottom = (rest, a) if powers == {1} else (a, rest)
    if not bottom:
        return UNKNOWN
    if not any(top) and not any(bottom) and is_whole(top) and is_whole(bottom):
        return exact_div(from_terms(top), from_terms(bottom))  # keeps the error's numbers
    return from_terms(ratio(top, bottom))


def merged(dim: Extent, factors: list[Extent]) -> Extent:
    """`dim`, remembering that it was made of `factors`, outermost first."""
    if not isinstance(dim, Poly):
        return dim
    flat = [part for factor in factors for part in factors_of(factor) if part != 1]
    return Poly(dim.terms, tuple(flat) if len(flat) > 1 and UNKNOWN not in flat else ())


def factors_of(dim: Extent) -> tuple[Extent, ...]:
    """The axes that were merged into `dim`, or else `dim` alone."""
    return dim.factors if isinstance(dim, Poly) and dim.factors else (dim,)


def rebuild(
    dim: Extent, values: Mapping[Symbol, Extent], floor: Callable[[Extent, Extent], Terms | None]
) -> Extent:
    """Evaluate `dim` with other values for its symbols, and `floor` for its floor divisions."""
    if not isinstance(dim, Poly):
        return dim
    total: Terms = {}
    for monomial, coefficient in dim.terms.items():
        top, bottom = terms_of(coefficient.numerator), terms_of(coefficient.denominator)
        for atom, power in monomial:
            parts = [rebuild(part, values, floor) for part in _parts(atom)]
            if UNKNOWN in parts:
                return UNKNOWN
            if isinstance(atom, Symbol):
                value = _or_unknown(values[atom]) if atom in values else _atom(atom)
            else:
                value = floor(*parts) if isinstance(atom, Floor) else terms_of(parts[0])
            for _ in range(abs(power)):
                if value is None or max(len(top), len(bottom)) > MAX_TERMS:
                    return UNKNOWN
                if power > 0:
                    top = _multiply(top, value)
                else:
                    bottom = _multiply(bottom, value)
        if not bottom:
            return UNKNOWN
        if len(dim.terms) == 1 and not any(top) and not any(bottom):
            numerator, denominator = (terms.get(ONE, Fraction(0)) for terms in (top, bottom))
            if numerator.denominator == denominator.denominator == 1:  # keeps the error's numbers
                return exact_div(ConstDim(numerator.numerator), denominator.numerator)
        total = _add(total, ratio(top, bottom))
    return from_terms(total)


def assume_exact(dim: Extent, but: frozenset[Atom] = frozenset()) -> Extent:
    """`dim` with every floor division, save those in `but`, taken to be exact."""

    def divide(a: Extent, b: Extent) -> Terms | None:
        kept = Floor(a, b) in but or b == 0
        return _or_unknown(floor_div(a, b)) if kept else ratio(terms_of(a), terms_of(b))

    try:
        return rebuild(dim, {}, divide)
    except ShapeError:  # the symbols cancel and leave a fraction, so not all can be exact
        return dim


def _assume_aligned(dim: Extent, shift: int) -> Extent:
    """`dim` where each symbol is `shift` past a multiple of whatever divides it."""

    def divide(a: Extent, b: Extent) -> Terms | None:
        if b == 0:
            return None
        offset = terms_of(a).get(ONE, Fraction(0))
        carry = offset // int(b) if isinstance(b, int) else -(offset < 0)
        multiple = {m: c for m, c in terms_of(a).items() if m}
        return _add(ratio(multiple, terms_of(b)), terms_of(carry))

    shifted = {s: Poly(_atom(s)) + shift for s in symbols(dim)}
    try:
        return rebuild(dim, shifted, divide)
    except ShapeError:
        return dim


def equal(a: Extent, b: Extent) -> bool | None:
    """Whether two sizes are equal: yes, no, or None when run time must decide.

    Different symbols count as unequal. Sizes that agree whenever a division is exact, such as
    `S // 2` and `(S + 1) // 2`, are left to run time.
    """
    if a is UNKNOWN or b is UNKNOWN:
        return None
    if a == b:
        return True
    floors = [atom for dim in (a, b) for atom in atoms(dim) if isinstance(atom, Floor)]
    if not floors:
        return False
    period = math.lcm(*(int(f.denominator) for f in floors if isinstance(f.denominator, int)))
    readings = [(assume_exact(a), assume_exact(b))] + [
        (_assume_aligned(a, shift), _assume_aligned(b, shift))
        for shift in range(min(period, MAX_DEGREE))
    ]
    return None if any(x == y or UNKNOWN in (x, y) for x, y in readings) else False


def at_least(a: Extent, b: Extent) -> bool:
    """Whether `a >= b` is certain, given that no symbol is negative."""
    difference = a - b
    if difference is UNKNOWN:
        return False
    inner = [part for m in terms_of(difference) for atom, _ in m for part in _parts(atom)]
    return all(c >= 0 for c in terms_of(difference).values()) and all(
        at_least(part, 0) for part in inner
    )


def _or_unknown(dim: Extent) -> Terms | None:
    return None if dim is UNKNOWN else terms_of(dim)


def _atom(atom: Atom, power: int = 1) -> Terms:
    return {frozenset({(atom, power)}): Fraction(1)}


def _power(single: Terms, power: int) -> Terms:
    """One atom to a power. A `Sum` that is no longer a divisor is multiplied out."""
    (((atom, _),),) = single
    if not isinstance(atom, Sum) or power < 0:
        return _atom(atom, power)
    result = terms_of(1)
    for _ in range(power):
        result = _multiply(result, atom.value.terms)
    return result


def _parts(atom: Atom) -> tuple[Extent, ...]:
    if isinstance(atom, Floor):
        return atom.numerator, atom.denominator
    return (atom.value,) if isinstance(atom, Sum) else ()


def _nesting(atom: Atom) -> int:
    return max((part.nesting for part in _parts(atom) if isinstance(part, Poly)), default=0)


def _add(a: Terms, b: Terms) -> Terms:
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + coefficient
    return {m: c for m, c in total.items() if c}


def _multiply(a: Terms, b: Terms) -> Terms:
    total: dict[Monomial, Fraction] = {}
    for m, c in a.items():
        for n, d in b.items():
            powers = dict(m)
            for atom, power in n:
                powers[atom] = powers.get(atom, 0) + power
            monomial = frozenset(item for item in powers.items() if item[1])
            total[monomial] = total.get(monomial, 0) + c * d
    return _cancel_sums({m: c for m, c in total.items() if c})


def _cancel_sums(terms: Terms) -> Terms:
    """Cancel a divisor that is a sum, where the terms over it have become a multiple of it."""
    for divisor in {a for m in terms for a, power in m if isinstance(a, Sum) and power == -1}:
        over = {m - {(divisor, -1)}: c for m, c in terms.items() if (divisor, -1) in m}
        if len(over) > 1 and (quotient := _long_division(over, divisor.value.terms)):
            terms = _add({m: c for m, c in terms.items() if (divisor, -1) not in m}, quotient)
    return terms


def ordered_terms(terms: Terms) -> list[tuple[Fraction, list[tuple[Atom, int]]]]:
    """The terms in their one canonical order: positive ones first, the constant last."""
    listed = [(c, sorted(m, key=lambda item: _atom_order(item[0]))) for m, c in terms.items()]
    return sorted(
        listed, key=lambda t: (t[0] < 0, not t[1], [(_atom_order(a), p) for a, p in t[1]])
    )


def _atom_order(atom: Atom) -> tuple[bool, str, str]:
    key = str(atom.key) if isinstance(atom, Symbol) else ""
    return not isinstance(atom, Symbol), _show_atom(atom), key


def _show(dim: Extent) -> str:
    return dim.label() if hasattr(dim, "label") else str(dim)


def _operand(dim: Extent) -> str:
    plain = isinstance(dim, int) or isinstance(as_atom(dim), Symbol)
    return _show(dim) if plain else f"({_show(dim)})"


def _show_atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    return "//".join(map(_operand, _parts(atom)))


def _show_terms(terms: Terms) -> str:
    text = ""
    for coefficient, powers in ordered_terms(terms):
        alone = abs(coefficient) == 1 and len(powers) == 1 and powers[0][1] == 1
        top, bottom = [], []
        for atom, power in powers:
            name = _show_atom(atom)
            name = f"({name})" if isinstance(atom, Floor) and not alone else name
            top += [name] * power
            bottom += [name] * -power
        if abs(coefficient.numerator) != 1 or not top:
            top.insert(0, str(abs(coefficient.numerator)))
        if coefficient.denominator != 1:
            bottom.insert(0, str(coefficient.denominator))
        text += ("-" if coefficient < 0 else "+") + "/".join(["*".join(top), *bottom])
    return text.removeprefix("+")
