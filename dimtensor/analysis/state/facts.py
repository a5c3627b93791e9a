"""What is known on the current path: which tests hold, and what they show of sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dimtensor.analysis.state.origins import (
    Standing,
    origin_of,
)
from dimtensor.analysis.state.sizes import Sizes, deepest, made_in
from dimtensor.analysis.state.values import MISSING, Choice, Test, Unknown, Value
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import (
    ONE,
    Poly,
    Symbol,
    as_atom,
    at_least,
    substitute,
    symbols,
)
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_PARTS = 16
"""A test that is made of more is one by itself."""


class Facts(Sizes):
    def test(self, vague: bool = False) -> Test:
        """A test that nothing is known of."""
        test = Test(self.now)
        test.vague = test.negated.vague = vague
        return test

    def conditions(self) -> list[Test]:
        """The tests that lead here."""
        return []

    def usually(self) -> Test:
        """A test that holds for most programs, so that a fault counts only where it does."""
        test = self.test()
        set_default(test, True)
        test.negated.vague = True
        return test

    def equals(self, a: Extent, b: Extent) -> bool | Test:
        a, b = self.resolve(a), self.resolve(b)
        difference = a - b
        if not isinstance(difference, Poly):
            return self.test() if difference is UNKNOWN else difference == 0
        if not (self.at_least(difference, 0) and self.at_least(0, difference)):
            return False
        key = ("==", frozenset({difference, 0 - difference}))
        if key not in self.interned:
            test = self.interned[key] = Test(made_in(difference))
            test.equal = (a, b)
            test.compares = test.negated.compares = True
            if (default := self.by_default(difference)) is not None:
                set_default(test, default == 0)
        found: Test = self.interned[key]
        return found

    def are_known_to_differ(self, a: Extent, b: Extent) -> bool:
        """Whether the tests on this path have shown that."""
        if self.compared.isdisjoint(symbols(a)) and self.compared.isdisjoint(symbols(b)):
            return False
        return isinstance(test := self.equals(a, b), Test) and self.decide(test) is False

    def at_least(self, a: Extent, b: Extent) -> bool | Test:
        difference = self.resolve(a) - self.resolve(b)
        if not isinstance(difference, Poly):
            return self.test() if difference is UNKNOWN else bool(difference >= 0)
        if all(
            origin_of(part).is_axis or origin_of(part).rank_of for part in symbols(difference)
        ) and (at_least(difference, 0) or at_least(-1, difference)):
            return at_least(difference, 0)
        if (">=", difference) not in self.interned:
            test = Test(made_in(difference))
            for side, size in ((test, difference), (test.negated, -1 - difference)):
                side.at_least, side.compares, self.interned[">=", size] = size, True, side
            if (default := self.by_default(difference)) is not None:
                set_default(test, default >= 0)
        found: Test = self.interned[">=", difference]
        return found

    def all_of(self, tests: Iterable[bool | Test]) -> bool | Test:
        if type(tests) is tuple and len(tests) == 1:
            return tests[0]
        parts: dict[Test, None] = {}
        for test in tests:
            if test is False:
                return False
            if test is not True:
                for part in test.parts or (test,):
                    parts[part] = None
        for part in parts:
            if part.negated in parts:
                return False
        if len(parts) < 2:
            return next(iter(parts), True)
        if (key := frozenset(parts)) not in self.interned:
            both = self.interned[key] = Test(deepest([part.made_in for part in parts]))
            both.size = both.negated.size = sum(part.size for part in parts)
            if both.size <= MAX_PARTS:
                both.parts = tuple(parts)
                both.compares = both.negated.compares = any(part.compares for part in parts)
            else:
                both.size = both.negated.size = 1
            both.vague = both.negated.vague = any(part.vague for part in parts)
            asked = (symbol for part in parts for symbol in part.frees & part.negated.frees)
            both.frees = both.negated.frees = frozenset(asked)
            defaults = {part.default for part in parts}
            if False in defaults or None not in defaults:
                set_default(both, False not in defaults)
                both.negated.vague &= False not in defaults  # the defaults are enough to refute it
        found: Test = self.interned[key]
        return found

    def any_of(self, tests: Iterable[bool | Test]) -> bool | Test:
        return negate(self.all_of(map(negate, tests)))

    def decide(self, test: Test) -> bool | None:
        slots, negated = self.known.slots, test.negated
        if test in slots:
            return True
        pick = test.picks or negated.picks
        if pick and pick[1] not in slots.get(("among", pick[0]), pick[1:]):
            return test.picks is None
        if negated in slots:
            return False
        is_plain = not (test.compares or test.parts or negated.parts)
        return None if is_plain else self.derive(test, self.decide)

    def derive(self, test: Test, decide: Callable[[Test], bool | None]) -> bool | None:
        """What follows of a test from the sizes, and from what `decide` says of its parts."""
        for side in (test, test.negated):
            if side.parts:
                is_open = False
                for part in side.parts:
                    if (verdict := decide(part)) is False:
                        return side is not test
                    is_open |= verdict is None
                if not is_open:
                    return side is test
            elif side.equal:
                gap = self.resolve(side.equal[0]) - self.resolve(side.equal[1])
                if isinstance(gap, int):
                    return (side is test) == (gap == 0)
                is_bounded = symbols(gap) <= self.compared
                if is_bounded and (self._is_implied(gap - 1) or self._is_implied(-1 - gap)):
                    return side is not test
        if test.at_least is None:
            return None
        if isinstance(size := self.resolve(test.at_least), int):
            return size >= 0
        if not symbols(size) <= self.compared:
            return None
        return self._is_implied(size) or (False if self._is_implied(-1 - size) else None)

    def _is_implied(self, size: Extent) -> bool:
        """Whether a test has shown `size >= 0`, as `n > 6` shows `n > 5`."""
        if not isinstance(size, Poly) or not size.symbols <= self.compared:
            return False
        constant = size.terms.get(ONE, 0) // 1
        least = self.known.slots.get(("least", size - constant if constant else size))
        return least is not None and least + constant >= 0

    def assume(self, test: Test) -> None:
        self.set(self.known, test, True)
        for part in test.parts:
            self.assume(part)
        if (options := test.negated.parts) or test.picks:
            self._assume_among([option.negated.picks for option in options] or [test.picks])
        if options:
            self._assume_not_all(test, options)
        if (other := self.known.slots.get(("rules out", test))) is not None:
            self.set(self.known, ("rules out", test), MISSING)
            self.assume(other)  # not both, and now one: so not the other
        for variable in test.frees:
            self.set(self.known, ("tested", variable), True)
        if test.equal:
            self.assume_equal(*test.equal)
        elif test.negated.equal:
            self.compared.update(*map(symbols, test.negated.equal))
        elif test.compares and isinstance(size := self.resolve(test.at_least), Poly):
            self.compared |= size.symbols
            if not self._is_implied(size):
                constant = size.terms.get(ONE, 0) // 1
                self.set(self.known, ("least", size - constant), -constant)
            if len(size.symbols) > 1 and _holds_if_all_are_equal(size):
                self.note_compared(size, 0)  # as after `if n > m: pad(...)`
            if self.interned.get((">=", 0 - size)) in self.known.slots:
                self.assume_equal(size, 0)
            elif (most := size.terms.get(ONE, 0)) in (0, 1) and (part := as_atom(most // 1 - size)):
                origin = origin_of(part) if isinstance(part, Symbol) else None
                if origin and (
                    origin.is_axis
                    or origin.standing > Standing.FREE
                    or (origin.rank_of and not most)
                ):
                    # A size that is at most 0, or at most 1, is just that.
                    self.assume_equal(size, 0)

    def _assume_among(self, picks: list[tuple[Unknown, str] | None]) -> None:
        """If these are texts that one unknown value may be, then it is no other."""
        if picks[0] and all(pick and pick[0] is picks[0][0] for pick in picks):
            texts = frozenset(pick[1] for pick in picks if pick)
            key = "among", picks[0][0]
            self.set(self.known, key, texts & self.known.slots.get(key, texts))

    def _assume_not_all(self, test: Test, options: tuple[Test, ...]) -> None:
        still_open = []
        for option in options:
            if (verdict := self.decide(option)) is False:
                return  # it is known why not all of them hold
            if verdict is None:
                still_open.append(option)
        if len(still_open) == 1:
            self.assume(still_open[0].negated)
        else:  # one of several holds, so sizes that any of them compares may be equal
            self.note_tested(test)
            for part in still_open:
                for sign in (part, *(one.negated for one in part.negated.parts)):
                    self.set(self.known, ("rules out", sign), test)

    def note_tested(self, test: Test) -> None:
        """Code that is not followed has been given a test, and may insist on it."""
        for pair in _equations(test):
            self.note_compared(*pair)

    def narrow(self, value: Value) -> Value:
        """A value without the choices that this path has made."""
        while type(value) is Choice and (side := self.decide(value.test)) is not None:
            value = value.yes if side else value.no
        return value


def negate(test: bool | Test) -> bool | Test:
    return test.negated if isinstance(test, Test) else not test


def set_default(test: Test, holds: bool) -> None:
    test.default, test.negated.default = holds, not holds


def _holds_if_all_are_equal(size: Poly) -> bool:
    """Whether `size >= 0` only just allows its symbols to be equal."""
    if any(origin_of(part).standing is Standing.RIGID for part in size.symbols):
        return False
    try:
        return substitute(size, dict.fromkeys(size.symbols, 5040)) == 0
    except ShapeError:
        return False


def _equations(test: Test) -> Iterable[tuple[Extent, Extent]]:
    """The equations of which some may be why a test holds."""
    if not test.compares:
        return
    if test.equal:
        yield test.equal
    for part in (*test.parts, *(option.negated for option in test.negated.parts)):
        yield from _equations(part)
