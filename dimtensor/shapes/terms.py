"""The terms of a polynomial: their arithmetic, their order and their text.

Terms map each monomial, a product of atoms to whole powers, to its rational coefficient.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from dimtensor.shapes.unknown import Extent

MAX_TERMS = 32


class Symbol(NamedTuple):
    """A TypeVar or a named dim. `key` tells apart symbols that share a name.

    One that is `loose` may be equal to any size, as `UNKNOWN` may, but keeps its identity.
    """

    name: str
    key: Hashable = None
    loose: bool = False


class Floor(NamedTuple):
    """`numerator // denominator`, with all that divides evenly taken out."""

    numerator: Extent
    denominator: Extent


@dataclass(frozen=True)
class Sum:
    """A sum of several terms that stands as a divisor, and so has a negative power."""

    terms: frozenset[tuple[Monomial, Coefficient]]


Atom = Symbol | Floor | Sum
Monomial = frozenset[tuple[Atom, int]]
Coefficient = int | Fraction
"""Mostly an int, as those are many times quicker."""
Terms = Mapping[Monomial, Coefficient]

ONE: Monomial = frozenset()


def constant(value: Coefficient) -> Terms:
    return {ONE: value} if value else {}


def single(atom: Atom, power: int = 1) -> Terms:
    return {frozenset({(atom, power)}): 1}


def only_atom(terms: Terms) -> Atom | None:
    """The atom, if the terms are nothing else."""
    if len(terms) == 1:
        ((monomial, coefficient),) = terms.items()
        if len(monomial) == 1 == coefficient:
            ((atom, power),) = monomial
            return atom if power == 1 else None
    return None


def _power(atom: Atom, power: int) -> Terms:
    """One atom to a power. A `Sum` that is no longer a divisor is multiplied out."""
    if not isinstance(atom, Sum) or power < 0:
        return single(atom, power)
    result = constant(1)
    for _ in range(power):
        result = multiply(result, dict(atom.terms))
    return result


def add(a: Terms, b: Terms, sign: int = 1) -> Terms:
    total = dict(a)
    for monomial, coefficient in b.items():
        if added := total.get(monomial, 0) + sign * coefficient:
            total[monomial] = added
        else:
            total.pop(monomial, None)
    return total


def multiply(a: Terms, b: Terms) -> Terms:
    total: dict[Monomial, Coefficient] = {}
    for m, c in a.items():
        for n, d in b.items():
            monomial = _product(m, n) if m and n else m or n
            total[monomial] = total.get(monomial, 0) + c * d
    return total if len(total) < 2 else _cancel_sums({m: c for m, c in total.items() if c})


def _product(a: Monomial, b: Monomial) -> Monomial:
    powers = dict(a)
    for atom, power in b:
        if total := powers.pop(atom, 0) + power:
            powers[atom] = total
    return frozenset(powers.items())


def subtract(a: Terms, b: Terms) -> Terms:
    return add(a, b, -1)


def ratio(top: Terms, bottom: Terms) -> Terms:
    """`top / bottom` as terms, which need not be whole."""
    if len(bottom) == 1:
        ((monomial, coefficient),) = bottom.items()
        if coefficient != 1:
            top = {m: _divided(c, coefficient) for m, c in top.items()}
        inverse: Terms = {frozenset([(a, -p) for a, p in monomial if type(a) is not Sum]): 1}
        for atom, power in monomial:
            if type(atom) is Sum:
                inverse = multiply(inverse, _power(atom, -power))
        return multiply(top, inverse)
    return _long_division(top, bottom) or multiply(top, single(Sum(frozenset(bottom.items())), -1))


def _divided(a: Coefficient, b: Coefficient) -> Coefficient:
    return Fraction(a, b) if a % b else a // b


def _long_division(top: Terms, bottom: Terms) -> Terms | None:
    """The quotient by a sum, if nothing remains."""
    atoms = sorted({a for terms in (top, bottom) for m in terms for a, _ in m}, key=_atom_order)

    def powers(monomial: Monomial) -> list[int]:
        own = dict(monomial)
        return [own.get(atom, 0) for atom in atoms]

    def least(terms: Terms) -> list[int]:
        return [min(column) for column in zip(*map(powers, terms), strict=True)]

    def leading(terms: Terms) -> Terms:
        monomial = max(terms, key=powers)
        return {monomial: terms[monomial]}

    # In a product the least powers add up, so a quotient has no lower ones than these.
    lowest = [a - b for a, b in zip(least(top), least(bottom), strict=False)]
    quotient: Terms = {}
    for _ in range(MAX_TERMS):
        if not top:
            return quotient
        step = ratio(leading(top), leading(bottom))
        if any(power < low for m in step for power, low in zip(powers(m), lowest, strict=True)):
            return None
        quotient = add(quotient, step)
        top = subtract(top, multiply(step, bottom))
    return None


def is_whole(terms: Terms) -> bool:
    """Whether the terms make an integer whatever their symbols are."""
    for monomial, coefficient in terms.items():
        if coefficient.denominator != 1:
            return False
        for _, power in monomial:
            if power < 0:
                return False
    return True


def _cancel_sums(terms: Terms) -> Terms:
    """Cancel a divisor that is a sum, where the terms over it have become a multiple of it."""
    for divisor in {a for m in terms for a, power in m if power == -1 and isinstance(a, Sum)}:
        over = {m - {(divisor, -1)}: c for m, c in terms.items() if (divisor, -1) in m}
        if len(over) > 1 and (quotient := _long_division(over, dict(divisor.terms))):
            terms = add({m: c for m, c in terms.items() if (divisor, -1) not in m}, quotient)
    return terms


def ordered_terms(terms: Terms) -> list[tuple[Coefficient, list[tuple[Atom, int]]]]:
    """The terms in their one canonical order: positive ones first, the constant last."""
    listed = [(c, sorted(m, key=lambda item: _atom_order(item[0]))) for m, c in terms.items()]
    return sorted(
        listed, key=lambda t: (t[0] < 0, not t[1], [(_atom_order(a), p) for a, p in t[1]])
    )


def _atom_order(atom: Atom) -> tuple[bool, str, str]:
    key = str(atom.key) if isinstance(atom, Symbol) else ""
    return not isinstance(atom, Symbol), _show_atom(atom), key


def show_dim(dim: Extent) -> str:
    return dim.label() if hasattr(dim, "label") else str(dim)


def show_operand(dim: Extent) -> str:
    """A dim as it is written beside an operator."""
    plain = isinstance(dim, int) or isinstance(only_atom(getattr(dim, "terms", {})), Symbol)
    return show_dim(dim) if plain else f"({show_dim(dim)})"


def _show_atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    if isinstance(atom, Sum):
        return f"({show_terms(dict(atom.terms))})"
    return f"{show_operand(atom.numerator)}//{show_operand(atom.denominator)}"


def show_terms(terms: Terms) -> str:
    if isinstance(only := only_atom(terms), Symbol):
        return only.name
    text = ""
    for coefficient, powers in ordered_terms(terms):
        alone = abs(coefficient) == 1 and len(powers) == 1 and powers[0][1] == 1
        alone &= bool(text) or coefficient > 0  # `-n//2` would be read as `(-n)//2`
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
