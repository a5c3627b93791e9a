"""What it means when code needs two different sizes to be equal: a bug, or news about them.

It is a bug if they cannot be equal, if the defaults of the settings make them differ, or if it
would make two sizes equal that the code sets apart: two names in a signature, two axes of a shape
that is unpacked or written out, or the two sides of a layer. Otherwise they are equal from then on.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from dimtensor.analysis.state.facts import Facts
from dimtensor.analysis.state.naming import are_akin, have_unlike_roles, names_another
from dimtensor.analysis.state.origins import (
    NAMELESS,
    Standing,
    has_nameless,
    is_nameless,
    origin_of,
)
from dimtensor.analysis.state.sizes import without_common_factor
from dimtensor.analysis.state.values import Test
from dimtensor.shapes.algebra import (
    ONE,
    Poly,
    Symbol,
    as_atom,
    assume_exact,
    at_least,
    equal,
    from_terms,
    substitute,
    symbol,
    symbols,
    terms_of,
)
from dimtensor.shapes.spec import show
from dimtensor.shapes.terms import Atom, single
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_PAIRS = 64
"""The most pairs that one symbol is set apart in."""
NESTED = "nested"
"""A fact in the check of a function within a function. It may be meant only for the sizes around
it, and its calls are followed."""


def set_sides_apart(sides: Sequence[Any]) -> None:
    """Note that a layer changes one size to another, which holds for a side of 1 too."""
    set_apart(sides)
    for side in sides if 1 in sides else ():
        if type(part := as_atom(side)) is Symbol and origin_of(part).standing is Standing.SETTING:
            origin_of(part).apart.append((side, 1))


def set_apart(sizes: Iterable[Any], but_akin: bool = False, of_one_tensor: bool = False) -> None:
    """Note that the code treats these sizes as different ones."""
    named = [s for s in sizes if isinstance(s, int | Poly) and s != 1 and not is_nameless(s)]
    if not of_one_tensor:  # `zeros(len(x), len(y))` does not say that x and y differ in length
        named = [size for size in named if all(origin_of(s).standing for s in symbols(size))]
    for a, b in itertools.combinations(dict.fromkeys(named), 2):
        if show(a) == show(b):
            continue  # as `config.width` and `config.text.width`
        if _may_be_number(a, b) or _may_be_number(b, a):
            continue
        if not (
            _is_product_beside(a, b) or _is_product_beside(b, a) or (but_akin and are_akin(a, b))
        ):
            for part in symbols(a) | symbols(b):
                pairs = origin_of(part).apart
                if len(pairs) < MAX_PAIRS and (a, b) not in pairs:
                    pairs.append((a, b))


def _may_be_number(size: Extent, number: Extent) -> bool:
    """Whether it is an attribute of `self` whose value is set out of sight, beside a number."""
    if not isinstance(number, int) or type(part := as_atom(size)) is not Symbol:
        return False
    origin = origin_of(part)
    is_unseen = origin.standing is Standing.SETTING and origin.default is None
    return is_unseen and origin.where == f"self.{part.name}"


def note_together(facts: Facts, dims: tuple[Any, ...]) -> None:
    """Note each axis of an input that stands beside a setting, in one tensor on this path."""
    if NESTED in facts.known.slots:
        return
    axes: list[Any] = []
    settings: list[Any] = []
    for dim in dims:
        if isinstance(dim, Poly) and (source := _source(size := dim.atom or dim)):
            (axes if source == "input" else settings).append(size)  # an atom is quicker to hash
    for key in itertools.product(["together"], axes, settings):
        if key not in facts.known.slots:
            facts.set(facts.known, key, True)


def are_mixed_up(facts: Facts, a: Extent, b: Extent, shapes: Iterable[Sequence[Any]]) -> bool:
    """Whether two sizes that have to be equal are two axes of one operand, of unlike kinds."""
    a, b = facts.resolve(a), facts.resolve(b)
    if facts.tested_together(a, b):
        return False
    for written in shapes:
        note_together(facts, dims := facts.resolve_all(written))
        # A size that has only turned out to be a number may be the other one.
        are_there = all(size in (written if isinstance(size, int) else dims) for size in (a, b))
        if are_there and (_are_unlike(a, b) or _are_unlike(b, a)):
            asked = (side for test in facts.conditions() for side in test.equal or ())
            return not any(type(side) is int and side in (a, b) for side in asked)
    return False


def _are_unlike(size: Extent, other: Extent) -> bool:
    """Whether it is a name beside a number or a product of other names, or varies with the data."""
    if any(origin_of(part).varies for part in symbols(size)):
        return any(origin_of(s).standing > Standing.FREE for s in symbols(other) - symbols(size))
    if type(part := as_atom(size)) is not Symbol or _may_be_number(size, other):
        return False
    origin = origin_of(part)
    if origin.standing is Standing.FREE:
        others = [origin_of(s) for s in symbols(other)]
        if origin.is_declared and others and not any(one.is_declared for one in others):
            return True  # an axis of `*batch`, beside one that is not
        is_product = len(others) > 1 and part not in symbols(other)
        return origin.of_input and is_product and all(one.of_input for one in others)
    if isinstance(other, int):
        return origin.standing is Standing.NAMED or (
            origin.standing is Standing.SETTING and other > 1 and origin.default != other
        )
    return origin.standing is Standing.NAMED and _is_made_of_other_names(other, part)


def _is_made_of_other_names(size: Any, name: Symbol) -> bool:
    parts = symbols(size)
    is_named = all(o.standing is Standing.NAMED or o.is_declared for o in map(origin_of, parts))
    return bool(parts) and is_named and name not in parts and type(size.atom) is not Symbol


@functools.lru_cache(maxsize=256)
def _source(size: Extent | Atom) -> str:
    """ "input" if a size depends on an input's axes, "settings" if on settings alone, else ""."""
    found = set()
    for part in symbols(from_terms(single(size)) if isinstance(size, Atom) else size):
        origin = origin_of(part)
        if origin.choice is not None:
            found |= {
                _source(side) for side in (origin.choice.yes, origin.choice.no) if symbols(side)
            }
        elif (
            part.name == NAMELESS
            or origin.may_be_setting
            or (origin.standing is Standing.SETTING) == origin.is_axis
            or (origin.standing is Standing.FREE and not origin.of_input)
        ):
            found.add("")
        else:
            found.add("input" if origin.is_axis else "settings")
    return "" if "" in found else min(found, default="")


def _is_product_beside(product: Extent, other: Extent) -> bool:
    """Whether these are like `heads * head_dim` and `hidden`, which many configs keep equal."""
    parts, others = symbols(product), symbols(other)
    settings = all(origin_of(part).standing <= Standing.SETTING for part in parts | others)
    is_axis = any(origin_of(part).is_axis for part in others)
    if isinstance(product, Poly) and (ONE in product.terms or max(map(len, product.terms)) < 2):
        return False
    return settings and len(parts) > 1 and not others & parts and not is_axis


def reconcile(facts: Facts, a: Extent, b: Extent, stretches: bool = False) -> set[Symbol] | None:
    """Let two sizes be equal, or return None if that is a bug.

    The result holds the symbols to overlook, where no equation could be recorded. With `stretches`,
    a size of 1 would do too.
    """
    a, b = facts.resolve(a), facts.resolve(b)
    if not (isinstance(a, int | Poly) and isinstance(b, int | Poly)) or equal(a, b) is not False:
        return set()
    if _merge_namesakes(facts, a, b):
        return reconcile(facts, a, b, stretches)
    involved = symbols(a) | symbols(b)
    lone = [part for part in map(as_atom, (a, b)) if isinstance(part, Symbol)]
    may_be_one = [part for part in lone if origin_of(part).standing is Standing.FREE] * stretches
    if stretches and (
        ones := {s for s in lone if facts.default_of(s) == 1 and facts.is_setting(s)}
    ):
        return ones
    if facts.are_known_to_differ(a, b):
        return set(may_be_one) or None
    if tested := facts.tested_together(a, b):
        return tested
    is_data = all(origin_of(part).standing is Standing.FREE for part in involved)
    is_data = is_data and bool(involved) and not any(origin_of(s).is_declared for s in involved)
    if is_data and (0 in (a, b) or any(map(_finds_nothing, facts.conditions()))):
        return set(involved)  # what comes from the data may be empty
    if symbols(a) & symbols(b) and all(
        part.name == NAMELESS and not origin_of(part).varies for part in involved
    ):
        return set(involved)  # one may stand for a size that has stretched it
    if _stand_together(facts, a, b) or _is_own_batch(facts, a, b) or _is_own_batch(facts, b, a):
        return None
    for part in involved:  # as `cond_dim=0` where no condition is given, or `expansion=1`
        origin = origin_of(part)
        neutral = origin.default
        if neutral is None and part not in symbols(a) & symbols(b) and facts.conditions():
            neutral = 0
        elif neutral is None and origin.where.count(".") > 1:
            neutral = 1  # a config inside a config has defaults that are not seen
        if neutral in (0, 1) and origin.standing is Standing.SETTING and not origin.is_axis:
            with contextlib.suppress(ValueError, ZeroDivisionError):
                ours, theirs = (substitute(size, {part: neutral}) for size in (a, b))
                if ours == theirs and symbols(ours):
                    return {part}
    if choices := [part for part in involved if origin_of(part).choice]:
        return _reconcile_choice(facts, max(choices, key=_age), a, b, stretches)
    defaults = facts.by_default(a), facts.by_default(b)
    conditions = facts.conditions()
    trusted = None not in defaults and defaults[0] == defaults[1]
    if (
        None not in defaults
        and not trusted
        and (not involved or all(test.default for test in conditions))
    ):
        return set(involved) if stretches and 1 in defaults and involved else None
    if not trusted and len(lone) == 2 and have_unlike_roles(*lone):
        return None
    if all(test.default for test in conditions) and _differ_by_default(facts, a, b):
        return None
    at_stake = symbols(gap := without_common_factor(a - b))
    if not trusted and (_are_unlike_settings(facts, gap) or _is_scaled(facts, a, b)):
        return None
    is_swap = len(at_stake) == 2 and sorted(terms_of(a - b).values()) == [-1, 1]  # n + m for 2*m
    if conditions and at_stake and (is_swap or not at_stake & symbols(a) & symbols(b)):
        # A caller who takes this path, as by giving a block no projection, may see to it.
        trusted |= all(origin_of(part).standing is Standing.SETTING for part in at_stake)
        if not all(test.default for test in conditions):
            is_by_flag = not all(test.default or test.is_option for test in conditions)
            trusted |= all(map(facts.is_setting, at_stake)) or _are_siblings(a, b, is_by_flag)
    solutions = [
        row for row in facts.solutions(a, b) if origin_of(row[0]).standing < Standing.RIGID
    ]
    solved = [(part, value) for part, value in solutions if value not in (None, UNKNOWN)]
    if not trusted and any(_collapses(facts, part, value) for part, value in solved[:1]):
        return None
    if any(_stand_together(facts, symbol(*part), value) for part, value in solved[:1]):
        return None
    if not (trusted or has_nameless((a, b))) and isinstance(a, int) != isinstance(b, int):
        number = a if isinstance(a, int) else b
        if any(_is_apart(facts, symbol(*part), number) for part in involved):
            return None
    if not trusted and len(lone) == 2 and (names_another(*lone) or names_another(*lone[::-1])):
        return None
    if stretches and not (symbols(a) and symbols(b)):  # the setting may be 1, and stay so
        may_be_one += [part for part in lone if origin_of(part).standing is Standing.SETTING]
    if may_be_one:
        facts.set(facts.known, ("have met", frozenset((a, b))), True)
        return {max(may_be_one, key=_age)}
    for part, value in solved:
        is_direct = part in lone and _is_direct(a, b)
        if value is not None and (trusted or _is_plausible(part, value, is_direct)):
            facts.bind(part, value)
            return set()
    unsolved = {part for part, value in solutions if value is UNKNOWN}
    if (
        len(involved) == 1
        and symbols(a) == symbols(b)
        and all(origin_of(s).tensors for s in involved)
    ):
        return None  # an axis is not a part of itself, as `n // 2` is
    return unsolved if unsolved and (trusted or not _is_apart(facts, a, b)) else None


def may_be_equal(facts: Facts, a: Extent, b: Extent, stretches: bool = False) -> bool:
    """Whether `reconcile` would allow two sizes. Nothing is learned of them."""
    mark = facts.mark()
    fits = reconcile(facts, a, b, stretches) is not None
    facts.undo(mark)
    return fits


def _merge_namesakes(facts: Facts, a: Extent, b: Extent) -> bool:
    """Take a name in two annotations, as a function's and a record's, to be one size."""
    for ours, theirs in itertools.product(symbols(a) - symbols(b), symbols(b) - symbols(a)):
        low, high = sorted((ours, theirs), key=lambda s: (origin_of(s).standing, -_age(s)))
        is_alike = ours.name == theirs.name and origin_of(high).standing is Standing.NAMED
        if is_alike and not origin_of(low).standing:  # a result's `dim` may be our `dim - 1`
            gap = (a - symbol(*ours)) - (b - symbol(*theirs))
            is_alike = not isinstance(gap, int) or gap == 0
        if is_alike and not (_collapses(facts, low, symbol(*high)) or low.loose or high.loose):
            facts.bind(low, symbol(*high))
            return True
    return False


def _finds_nothing(test: Test) -> bool:
    """Whether it holds only if some data is empty."""
    sides = test.equal or ()
    return 0 in sides and any(origin_of(part).is_axis for side in sides for part in symbols(side))


def _are_siblings(a: Extent, b: Extent, is_by_flag: bool) -> bool:
    """Whether two names are for the same axis of two arguments, as the lengths of q and k are.

    If one annotation has both, it takes more than an optional argument to make them equal.
    """
    origins = [origin_of(part) for part in map(as_atom, (a, b)) if type(part) is Symbol]
    if [origin.standing for origin in origins] != [Standing.NAMED] * 2:
        return False
    if origins[0].tensors & origins[1].tensors and not is_by_flag:
        return False
    first, second = (origin.where.partition(" of ") for origin in origins)
    return (
        first[0] == second[0] and first[2] != second[2] and origins[0].behind == origins[1].behind
    )


def _are_unlike_settings(facts: Facts, gap: Extent) -> bool:
    """Whether it is the difference of two settings that are set apart and measure unlike things."""
    if len(parts := symbols(gap)) != 2:
        return False
    pairs = {pair for part in parts for pair in origin_of(part).apart}
    return any(
        type(ours := as_atom(a)) is type(theirs := as_atom(b)) is Symbol
        and have_unlike_roles(ours, theirs)
        and facts.resolve(a) - facts.resolve(b) in (gap, -gap)
        for a, b in pairs
    )


def _is_own_batch(facts: Facts, name: Extent, size: Extent) -> bool:
    """Whether a size is made of the axes of a `*batch` that all stand beside a name."""
    parts = symbols(size)
    return len(parts) > 1 and all(
        origin_of(part).is_declared and _is_apart(facts, symbol(*part), name) for part in parts
    )


def _is_scaled(facts: Facts, a: Extent, b: Extent) -> bool:
    """Whether one is a name in an annotation, and the other that name times a ratio of settings."""
    for name, scaled in ((a, b), (b, a)):
        if type(part := as_atom(name)) is Symbol and origin_of(part).standing is Standing.NAMED:
            try:
                ratio = substitute(scaled, {part: 1})
            except (ValueError, ZeroDivisionError):  # it divides the name, so it is no such product
                continue
            is_ratio = len(symbols(ratio)) > 1 and all(map(facts.is_setting, symbols(ratio)))
            if is_ratio and ratio * name == scaled and facts.by_default(ratio) != 1:
                return all(test.default for test in facts.conditions())
    return False


def _differ_by_default(facts: Facts, a: Extent, b: Extent) -> bool:
    """Whether two multiples of one size differ, as `d` and `ratio * d` do if the ratio is 4."""
    defaults = {s: n for s in symbols(a) ^ symbols(b) if (n := facts.default_of(s)) is not None}
    if not defaults or not symbols(a) & symbols(b):
        return False
    with contextlib.suppress(ValueError):
        shared = symbols(a) & symbols(b)
        gaps = [substitute(a - b, defaults | dict.fromkeys(shared, n)) for n in (5040, 10080)]
        return isinstance(gaps[0], int) and gaps[0] != 0 and gaps[1] == 2 * gaps[0]
    return False


def _stand_together(facts: Facts, a: Any, b: Any) -> bool:
    """Whether one is a setting, and the other an axis beside it, or a sum with such an axis."""
    if ("have met", frozenset((a, b))) in facts.known.slots:
        return False  # they are equal unless one stretched, and a result may have got both
    for setting, size in ((a, b), (b, a)) if isinstance(a, Poly) and isinstance(b, Poly) else ():
        is_sum = not (size.atom or is_nameless(size) or setting.symbols & size.symbols)
        summands = [from_terms({term: 1}) for term in terms_of(size)] if is_sum else []
        pairs = itertools.product((size, *summands), {setting, assume_exact(setting)})
        if any(
            ("together", *(as_atom(s) or s for s in pair)) in facts.known.slots for pair in pairs
        ):
            return True
    return False


def _is_direct(a: Extent, b: Extent) -> bool:
    """Whether two sizes can be equal for settings that are neither 0 nor 1."""
    return not symbols(a) & symbols(b)


def _age(part: Symbol) -> int:
    return origin_of(part).serial


def _reconcile_choice(
    facts: Facts, part: Symbol, a: Extent, b: Extent, stretches: bool
) -> set[Symbol] | None:
    """A size that is one of two is at fault if both are, or the one that the defaults give."""
    choice = origin_of(part).choice
    assert choice is not None
    is_plain = all(test.default for test in facts.conditions())
    for side in (choice.test, choice.test.negated):
        if is_plain and side.default is False:
            continue
        mark = facts.mark()
        facts.assume(side)
        fits = stretches and 1 in (facts.resolve(a), facts.resolve(b))
        fits = fits or reconcile(facts, a, b, stretches) is not None
        facts.undo(mark)
        if fits:
            return {part}
    return None


def _collapses(facts: Facts, part: Symbol, value: Any) -> bool:
    """Whether giving a symbol this value makes two sizes equal that are set apart."""
    for pair in origin_of(part).apart:
        a, b = map(facts.resolve, pair)
        if equal(a, b) is False:
            try:
                ours, theirs = (substitute(size, {part: value}) for size in (a, b))
                if UNKNOWN not in (ours, theirs) and (
                    equal(ours, theirs) is not False or assume_exact(ours) == assume_exact(theirs)
                ):
                    return True
            except ValueError:
                continue
    return False


def _is_apart(facts: Facts, a: Extent, b: Extent) -> bool:
    pairs = (pair for part in symbols(a) | symbols(b) for pair in origin_of(part).apart)
    return any({*map(facts.resolve, pair)} == {a, b} for pair in pairs)


def _is_plausible(part: Symbol, value: Extent, is_direct: bool) -> bool:
    """Code is not written for a name or a setting that has to be 0 or 1, unless it says so."""
    origin = origin_of(part)
    if origin.standing is Standing.FREE:
        return not at_least(0 if origin.is_axis else -1, value)
    if at_least(0, value):
        return is_direct and value == 0 and not origin.is_axis
    if value == 1:
        return is_direct
    if origin.standing is Standing.NAMED and len(symbols(value)) == 1:
        (other,) = symbols(value)  # as `b` is not `s - 1`
        is_beside = origin.tensors & origin_of(other).tensors and origin_of(other).standing
        if is_beside and not are_akin(symbol(*part), symbol(*other)):
            return False
    firm = [origin_of(other).standing >= Standing.NAMED for other in symbols(value)]
    return origin.standing is Standing.SETTING or is_direct or not any(firm)
