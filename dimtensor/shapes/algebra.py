"""Arithmetic on symbolic dims, in a normal form.

A dim is a polynomial with rational coefficients over atoms, whose powers may be negative. An exact
division is thus plain algebra: `H * Div[D, H]` is `D`. A floor division that does not come out even
is an atom. A polynomial without atoms is a Const, and one past the limits below is `UNKNOWN`.
"""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

from dimtensor.dims import ConstDim, ShapeError
from dimtensor.shapes.terms import (
    MAX_TERMS,
    Atom,
    Coefficient,
    Monomial,
    Sum,
    Terms,
    add,
    constant,
    is_whole,
    multiply,
    only_atom,
    ratio,
    show_dim,
    show_operand,
    show_terms,
    single,
    subtract,
)
from dimtensor.shapes.terms import ONE as ONE
from dimtensor.shapes.terms import Floor as Floor
from dimtensor.shapes.terms import Symbol as Symbol
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic

T = TypeVar("T")

MAX_DEGREE = 16
MAX_NESTING = 8
MAX_COEFFICIENT = 2**63

_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_LOOSE = operator.attrgetter("loose")


class Poly(Symbolic):
    """A dim that depends on symbols. `==` compares normal forms; `dim_eq` is more lenient.

    `factors` holds, for an axis made by merging others, those axes from outermost to innermost.
    It is no part of the value.
    """

    __slots__ = ("_hash", "_label", "atom", "factors", "is_loose", "nesting", "symbols", "terms")

    def __init__(self, terms: Terms, factors: tuple[Extent, ...] = ()) -> None:
        self.terms = terms
        self.factors = factors
        self.atom = only_atom(terms)
        self.nesting = 1
        self._label = ""
        found: list[Symbol] = []
        for monomial in terms:
            for atom, _ in monomial:
                if type(atom) is Symbol:
                    found.append(atom)
                    continue
                for part in _parts(atom):
                    if isinstance(part, Poly):
                        found += part.symbols
                        self.nesting = max(self.nesting, part.nesting + 1)
        self.symbols: frozenset[Symbol] = frozenset(found)
        self.is_loose: bool = any(map(_LOOSE, found))
        self._hash = hash(frozenset(terms))

    def copy(self, cls: type[Poly], factors: tuple[Extent, ...] = ()) -> Poly:
        """The same value, of a class and with factors of its own."""
        new = object.__new__(cls)
        new.terms, new.factors, new.atom, new.nesting = self.terms, factors, self.atom, self.nesting
        new.symbols, new.is_loose = self.symbols, self.is_loose
        new._hash, new._label = self._hash, ""
        return new

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Poly) and self._hash == other._hash and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return self._hash

    def dim_eq(self, other: Extent, /) -> Extent:
        if other is self:
            return self
        verdict = equal(self, other)
        if verdict is False:
            raise mismatch(f"the dims differ, {self.label()} and {show_dim(other)}", self, other)
        if verdict is None and other is not UNKNOWN and _is_loose(self) and not _is_loose(other):
            return other
        return other if verdict and isinstance(other, Poly) and other.factors else self

    def label(self) -> str:
        if self.factors and all(is_whole(terms_of(factor)) for factor in self.factors):
            return "*".join(map(show_operand, self.factors))
        self._label = self._label or show_terms(self.terms)
        return self._label

    def __add__(self, other: Extent, /) -> Extent:
        return other if other is UNKNOWN else _combined(add, self, other)

    def __sub__(self, other: Extent, /) -> Extent:
        return other if other is UNKNOWN else _combined(subtract, self, other)

    def __rsub__(self, other: Extent, /) -> Extent:
        return other if other is UNKNOWN else _combined(subtract, other, self)

    def __mul__(self, other: Extent, /) -> Extent:
        return other if other is UNKNOWN else _combined(multiply, self, other)

    def __neg__(self) -> Extent:
        opposite = subtract({}, self.terms)
        return Poly(opposite) if isinstance(self, Negated) else Negated(opposite)

    def __floordiv__(self, other: Extent, /) -> Extent:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Extent, /) -> Extent:
        return floor_div(other, self)

    __radd__ = __add__
    __rmul__ = __mul__


class Negated(Poly):
    """A dim that was written as `-n`. As a slice's bound it counts from the end.

    Its value does not show that: `-(t - s)` is `s - t`. Further arithmetic gives a plain `Poly`.
    """

    __slots__ = ()


@functools.lru_cache(maxsize=8192)
def _combined(operation: Callable[[Terms, Terms], Terms], a: Extent, b: Extent) -> Extent:
    """Counting elements and comparing sizes ask for the same few again and again."""
    terms = operation(terms_of(a), terms_of(b))
    # `(n + 1) / 3 - n / 3` is no size, as its divisions cannot both be exact.
    is_fraction = operation is not multiply and not any(terms) and not is_whole(terms)
    return UNKNOWN if is_fraction else from_terms(terms)


class Need(enum.Flag):
    """What a rule needed of two sizes."""

    EQUAL = enum.auto()
    OR_ONE = enum.auto()
    """A size of 1 would have done too."""
    SQUARE = enum.auto()
    """They are two axes of one operand."""


_NO_NEED = Need(0)


def needing(error: ShapeError, need: Need) -> ShapeError:
    """Note on an error that it is about two sizes. `need_of` gives that back."""
    vars(error)["need"] = need
    return error


def need_of(error: BaseException | None) -> Need:
    """Nothing if the error is not about two sizes, as one about a rank is not."""
    found = _NO_NEED
    while error is not None:
        if (own := vars(error).get("need")) is not None:
            found = own if found is _NO_NEED else found | own
        error = error.__context__
    return found


def mismatch(message: str, a: Extent, b: Extent) -> ShapeError:
    """The error for two sizes that had to be equal. `at_fault` gives them back."""
    error = needing(ShapeError(message), Need.EQUAL)
    if isinstance(a, Poly) or isinstance(b, Poly):
        vars(error)["sizes"] = a, b
    return error


def at_fault(error: BaseException) -> tuple[Extent, Extent, Need] | None:
    """The symbolic sizes whose `mismatch` led to an error, and what was needed of them."""
    link: BaseException | None = error
    while link is not None:
        if sizes := vars(link).get("sizes"):
            return sizes[0], sizes[1], need_of(error)
        link = link.__context__
    return None


def symbol(name: str, key: Hashable = None, loose: bool = False) -> Poly:
    """The dim that is one symbol."""
    return _alone(Symbol(name, key, loose))


@functools.lru_cache(maxsize=4096)
def _alone(atom: Symbol) -> Poly:
    return Poly(single(atom))


def terms_of(dim: Extent) -> Terms:
    """The terms of a dim, which must not be `UNKNOWN`."""
    if isinstance(dim, Poly):
        return dim.terms
    return constant(int(dim))


def from_terms(terms: Terms) -> Extent:
    """The dim with these terms. A constant that is not whole comes from a broken exact division."""
    return _from_items(tuple(terms.items()))


@functools.lru_cache(maxsize=8192)
def _from_items(items: tuple[tuple[Monomial, Coefficient], ...]) -> Extent:
    terms = dict(items)
    for c in terms.values():
        if abs(c.numerator) > MAX_COEFFICIENT or c.denominator > MAX_COEFFICIENT:
            return UNKNOWN
    if not any(terms):
        value = terms.get(ONE, 0)
        if value.denominator != 1:
            raise ShapeError(f"{value.numerator} is not divisible by {value.denominator}")
        return ConstDim(value.numerator)
    if len(terms) > MAX_TERMS:
        return UNKNOWN
    for monomial in terms:
        degree = 0
        for _, power in monomial:
            degree += abs(power)
        if degree > MAX_DEGREE:
            return UNKNOWN
    poly = Poly(terms)
    return poly if poly.nesting <= MAX_NESTING else UNKNOWN


def exact_div(a: Extent, b: Extent) -> Extent:
    """`a / b`, promised to be exact. Sizes that break the promise raise `ShapeError`."""
    if isinstance(a, int) and isinstance(b, int):
        if b == 0 or a % b:
            raise ShapeError(f"{show_dim(a)} is not divisible by {show_dim(b)}")
        return a // b
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    return _combined(ratio, a, b)


def floor_div(a: Extent, b: Extent) -> Extent:
    """`a // b`."""
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    if isinstance(b, int) and (isinstance(a, int) or b < 0):
        return a // b if isinstance(a, int) else floor_div(-a, -b)
    return _floor_div(a, b)


@functools.lru_cache(maxsize=4096)
def _floor_div(a: Extent, b: Extent) -> Extent:
    top, bottom = terms_of(a), terms_of(b)
    if is_whole(even := ratio(top, bottom)):
        return from_terms(even)
    whole: Terms = {}
    for monomial, coefficient in top.items():
        part = ratio({monomial: coefficient}, bottom)
        if monomial == ONE and isinstance(b, int):
            part = terms_of(coefficient // int(b))
        if is_whole(part):
            whole = add(whole, part)
    rest = subtract(top, multiply(whole, bottom))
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
    offset = top.get(ONE, 0)
    inner = as_atom(a - offset.numerator) if offset.denominator == 1 else None
    if isinstance(inner, Floor) and at_least(b, 0):
        # (n // d + c) // b is (n + c * d) // (d * b), unless b is negative.
        numerator = inner.numerator + offset.numerator * inner.denominator
        return floor_div(numerator, inner.denominator * b)
    return from_terms(single(Floor(a, b)))


def as_atom(dim: Extent) -> Atom | None:
    """The atom, if the dim is nothing else."""
    return dim.atom if isinstance(dim, Poly) else None


def atoms(dim: Extent) -> Iterator[Atom]:
    """Every atom of a dim, those inside others included."""
    for monomial in dim.terms if isinstance(dim, Poly) else ():
        for atom, _ in monomial:
            yield atom
            for part in _parts(atom):
                yield from atoms(part)


def symbols(dim: Extent) -> frozenset[Symbol]:
    """The symbols that a dim depends on."""
    return dim.symbols if isinstance(dim, Poly) else _NO_SYMBOLS


def _is_loose(dim: Extent) -> bool:
    return isinstance(dim, Poly) and dim.is_loose


def substitute(dim: Extent, values: Mapping[Symbol, Extent]) -> Extent:
    """Replace symbols, all at once. An exact division that this breaks raises `ShapeError`."""
    if not isinstance(dim, Poly):
        return dim
    if type(dim.atom) is Symbol:
        return values.get(dim.atom, dim)
    if dim.symbols.isdisjoint(values) and not dim.factors:
        return dim
    result = _substituted(dim, frozenset([(s, values[s]) for s in dim.symbols if s in values]))
    if dim.factors:
        return merged(result, [substitute(factor, values) for factor in dim.factors])
    return result


@functools.lru_cache(maxsize=4096)
def _substituted(dim: Poly, values: frozenset[tuple[Symbol, Extent]]) -> Extent:
    return rebuild(dim, dict(values), lambda a, b: _or_unknown(floor_div(a, b)))


def renamed(dim: T, names: Mapping[Symbol, Symbol]) -> T | Extent:
    """The same expression in other symbols, no two of which are the same."""
    if not isinstance(dim, Poly):
        return dim
    if type(dim.atom) is Symbol and type(dim) is Poly and not dim.factors:
        return _alone(names.get(dim.atom, dim.atom))
    plain = _renamed(dim, frozenset([(part, names.get(part, part)) for part in dim.symbols]))
    if type(dim) is Poly and not dim.factors:
        return plain
    return plain.copy(type(dim), tuple([renamed(factor, names) for factor in dim.factors]))


@functools.lru_cache(maxsize=8192)
def _renamed(dim: Poly, names: frozenset[tuple[Symbol, Symbol]]) -> Poly:
    return Poly(_renamed_terms(dim.terms, dict(names)))


def _renamed_terms(terms: Terms, names: Mapping[Symbol, Symbol]) -> Terms:
    def new(atom: Atom) -> Atom:
        if isinstance(atom, Symbol):
            return names.get(atom, atom)
        if isinstance(atom, Floor):
            return Floor(renamed(atom.numerator, names), renamed(atom.denominator, names))
        return Sum(frozenset(_renamed_terms(dict(atom.terms), names).items()))

    return {frozenset([(new(atom), power) for atom, power in m]): c for m, c in terms.items()}


def solve_for(unknown: Symbol, dim: Extent, value: Extent) -> Extent:
    """The value of `unknown` that makes `dim` equal `value`, if it is one of `a * x + b` and
    `a / x + b`; else `UNKNOWN`. Where no whole number does, this raises `ShapeError`."""
    terms = terms_of(dim)
    nested = atoms(dim) if isinstance(dim, Poly) and dim.nesting > 1 else ()
    inside = {s for atom in nested for part in _parts(atom) for s in symbols(part)}
    powers = {power for monomial in terms for atom, power in monomial if atom == unknown}
    if value is UNKNOWN or unknown in inside or powers not in ({1}, {-1}):
        return UNKNOWN
    factor = (unknown, *powers)
    a = {m - {factor}: c for m, c in terms.items() if factor in m}
    rest = add(terms_of(value), {m: -c for m, c in terms.items() if factor not in m})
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
    return dim.copy(Poly, tuple(flat) if len(flat) > 1 and UNKNOWN not in flat else ())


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
            if isinstance(atom, Symbol):
                value = _or_unknown(values[atom]) if atom in values else single(atom)
            else:
                parts = [rebuild(part, values, floor) for part in _parts(atom)]
                if UNKNOWN in parts:
                    return UNKNOWN
                value = floor(*parts) if isinstance(atom, Floor) else terms_of(parts[0])
            for _ in range(abs(power)):
                if value is None or max(len(top), len(bottom)) > MAX_TERMS:
                    return UNKNOWN
                if power > 0:
                    top = multiply(top, value)
                else:
                    bottom = multiply(bottom, value)
        if not bottom:
            return UNKNOWN
        if len(dim.terms) == 1 and not any(top) and not any(bottom):
            numerator, denominator = (terms.get(ONE, 0) for terms in (top, bottom))
            if numerator.denominator == denominator.denominator == 1:  # keeps the error's numbers
                return exact_div(ConstDim(numerator.numerator), denominator.numerator)
        total = add(total, ratio(top, bottom))
    return from_terms(total)


def assume_exact(dim: Extent, but: frozenset[Atom] = frozenset()) -> Extent:
    """`dim` with every floor division, save those in `but`, taken to be exact."""
    if not isinstance(dim, Poly):
        return dim
    if dim.nesting == 1 or not floors_in(dim):
        return dim.copy(Poly) if dim.factors else dim
    found = _exact(dim, but)
    return dim if found is None else found


@functools.lru_cache(maxsize=4096)
def _exact(dim: Poly, but: frozenset[Atom]) -> Extent | None:
    def divide(a: Extent, b: Extent) -> Terms | None:
        kept = Floor(a, b) in but or b == 0
        return _or_unknown(floor_div(a, b)) if kept else ratio(terms_of(a), terms_of(b))

    try:
        return rebuild(dim, {}, divide)
    except ShapeError:  # the symbols cancel and leave a fraction, so not all can be exact
        return None


@functools.lru_cache(maxsize=4096)
def _assume_aligned(dim: Extent, shift: int) -> Extent:
    """`dim` where each symbol is `shift` past a multiple of whatever divides it."""

    def divide(a: Extent, b: Extent) -> Terms | None:
        if b == 0:
            return None
        offset = terms_of(a).get(ONE, 0)
        # Only these two offsets leave the same carry whatever the divisor is.
        carry = int(offset) if offset in (0, -1) else floor_div(math.floor(offset), b)
        multiple = {m: c for m, c in terms_of(a).items() if m}
        return None if carry is UNKNOWN else add(ratio(multiple, terms_of(b)), terms_of(carry))

    shifted = {s: Poly(single(s)) + shift for s in symbols(dim)}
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
    if a is b or a == b:
        return True
    if (_is_loose(a) or _is_loose(b)) and (symbols(a).isdisjoint(symbols(b)) or _is_loose(a - b)):
        return None
    if not floors_in(a) and not floors_in(b):
        return False
    return None if _alike(assume_exact(a), assume_exact(b)) or any(_agreements(a, b)) else False


def fulfils(found: Extent, declared: Extent) -> bool | None:
    """`equal`, for a dim that a signature declares, which callers trust and no op checks.

    `S // 2` may be declared for `(S + 1) // 2`, as both are meant for an even `S`. Otherwise two
    ways of rounding must agree at every remainder: `(S - 1) // 4` is not `(S - 3) // 4`.
    """
    verdict, ours, theirs = equal(found, declared), floors_in(found), floors_in(declared)
    if verdict is not None or ours <= theirs or theirs <= ours:
        return verdict
    agreements = _agreements(found, declared)
    plain = all(ONE not in terms_of(floor.numerator) for floor in theirs - ours)
    return None if all(agreements) or (plain and agreements[0]) else False


def floors_in(dim: Extent) -> frozenset[Floor]:
    """Every floor division in a dim."""
    return frozenset() if not isinstance(dim, Poly) or dim.nesting == 1 else _floors(dim)


@functools.lru_cache(maxsize=4096)
def _floors(dim: Poly) -> frozenset[Floor]:
    return frozenset([atom for atom in atoms(dim) if isinstance(atom, Floor)])


def _alike(a: Extent, b: Extent) -> bool:
    return a == b or UNKNOWN in (a, b)


@functools.lru_cache(maxsize=1024)
def _agreements(a: Extent, b: Extent) -> list[bool]:
    """Whether two dims agree, for each remainder that their symbols may leave."""
    divisors = [floor.denominator for floor in floors_in(a) | floors_in(b)]
    period = math.lcm(*(int(divisor) for divisor in divisors if isinstance(divisor, int)))
    shifts = range(min(period, MAX_DEGREE))
    return [_alike(_assume_aligned(a, shift), _assume_aligned(b, shift)) for shift in shifts]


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


def _parts(atom: Atom) -> tuple[Extent, ...]:
    if isinstance(atom, Floor):
        return atom.numerator, atom.denominator
    return (Poly(dict(atom.terms)),) if isinstance(atom, Sum) else ()
