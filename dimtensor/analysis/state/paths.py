"""Branches: each side runs from one state, and what they leave is merged into one again.

A variable that differs becomes a `Choice` on the test, so a later test of the same thing picks the
value that belongs to it. An op on a choice runs once for each side.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dimtensor.analysis.state.facts import Facts
from dimtensor.analysis.state.joins import as_items, choose, same
from dimtensor.analysis.state.origins import Origin, is_nameless, origin_of
from dimtensor.analysis.state.store import Mark, Place
from dimtensor.analysis.state.unknowns import call_it
from dimtensor.analysis.state.values import (
    CLOCK,
    ITEMS,
    MISSING,
    Array,
    Cell,
    Choice,
    Instance,
    Invalid,
    Test,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Poly, Symbol, as_atom
from dimtensor.shapes.spec import Run

DECLARED = "declared"
"""The fact that says whether the function that is checked has shapes in its signature."""
_PASSED, _ENTERED = "passed", "entered"
_FOR_OTHER_CALLERS = Test()
"""Marks a choice that a callee made, where the caller may well know which side it is on."""


class Dead(Exception):
    """The path ends here: by a `raise`, or it has `left` by `return`, `break` or `continue`."""

    def __init__(self, left: bool = False) -> None:
        self.left = left


@dataclass(eq=False, slots=True)
class Fork:
    """One side of a test that a path has taken."""

    test: Test
    choice: Choice | None = None
    """The value that it was taken for, if not for an `if`."""
    in_callee: bool = False
    unopposed: bool = False
    """Whether too little is known on the other side to tell what happens there."""
    is_empty: bool = False
    """Whether the value here is a tensor without items, or its shape, as for an empty list."""
    in_caller: bool = False
    """Whether all calls of the function that is checked stand behind it."""
    is_entered: bool = False
    """Whether the value comes from a branch that a function with shapes has for this side."""
    is_usual: bool = False
    """Whether the other side has returned early, for some sizes."""

    @property
    def is_about_arguments(self) -> bool:
        """Whether it is for the option that arguments, and no setting, give a union."""
        other = self.test.negated
        return self.choice is not None and (
            other.is_option or (other.vague and other.default is False)
        )

    @property
    def is_provided_for(self) -> bool:
        """Whether it is a later shape of a union, for which the function has a branch."""
        return self.is_entered and self.test.negated.is_option


@dataclass(eq=False)
class Fault:
    """Something that goes wrong on one path."""

    forks: list[Fork]
    what: Any
    is_about_rank: bool = False
    """Whether the line cannot run, for another reason than two sizes that differ."""
    operands: frozenset[Symbol] = frozenset()
    """The symbols in the shapes that the line was given, if it calls an op."""

    def is_on_main_path(self) -> bool:
        """Whether it lies in no branch of the code, or in those that the defaults take."""
        return all(f.choice or f.test.default or f.in_caller or f.is_usual for f in self.forks)

    def is_usual(self) -> bool:
        """Whether each value that it depends on is a default, or all that is known of it."""
        chosen = (fork for fork in self.forks if fork.choice)
        return all(fork.test.default or fork.unopposed or fork.test.is_option for fork in chosen)

    def is_certain(self) -> bool:
        """Whether some run of the program takes that path.

        Each branch that the function itself has is taken to be reachable. A combination of two is
        not, as their tests may be related, and nor is a callee's branch for just this caller.
        """
        if any(f.test.frees & f.test.negated.frees & self.operands for f in self.forks):
            return False
        doubts = [fork for fork in self.forks if fork.choice or fork.in_callee]
        if any(fork.is_provided_for for fork in doubts):
            rest = [fork for fork in self.forks if not fork.is_provided_for]
            is_free = all(f.test.default or not (f.choice or f.test.compares) for f in rest)
            is_free &= not any(f.test.is_option and f.test.default for f in rest)
            return is_free and Fault(rest, self.what).is_certain()
        is_made_up = any(fork.test.vague and not fork.is_entered for fork in doubts)
        if is_made_up or any(fork.test.made_in.over or fork.is_empty for fork in doubts):
            return False
        if any(_is_coincidence(fork.test) for fork in doubts):
            return False
        has_other_side = any(fork.choice and not fork.test.negated.vague for fork in doubts)
        if has_other_side and self.what.code == "shape-broadcast":
            return False  # on the other side it is the outer product of two things
        if any(fork.test.is_option and fork.test.default for fork in doubts):
            return all(
                f.test.is_option or (f.test.default and (f.choice or f.test.negated.vague))
                for f in self.forks
            )
        # A default holds beside any branch that the defaults take, but maybe not in the others.
        is_plain = all(fork.test.default for fork in self.forks if fork not in doubts)
        # A setting that is not the default may go with an argument that is not either.
        is_unusual = any(fork.test.default is False and not fork.unopposed for fork in doubts)
        own = [fork for fork in self.forks if not (fork in doubts or fork.in_caller)]
        is_likely = all(fork.test.default or fork.test.is_option for fork in own)
        granted = [
            fork
            for fork in self.forks
            if fork.test.default
            and (
                fork.unopposed
                or (is_likely and fork.is_about_arguments)
                or (is_plain if fork.choice else fork.in_callee or not is_unusual)
            )
        ]
        doubts = [fork for fork in doubts if fork not in granted]
        if not all(fork.choice and _FOR_OTHER_CALLERS not in fork.choice.within for fork in doubts):
            return False
        needed = {fork.test for fork in self.forks if not (fork.unopposed or fork in granted)}
        return not doubts or any(
            needed <= {*fork.choice.within, fork.test} for fork in doubts if fork.choice
        )


def _is_coincidence(test: Test) -> bool:
    """Whether only a rank of 0 lets all its parts hold, as `n == -1 and n == x.ndim - 1` do."""
    pairs = (part.equal for part in test.parts if part.equal)
    atoms = (as_atom(gap) for a, b in pairs for gap in (a - b, b - a))
    return any(type(atom) is Symbol and origin_of(atom).rank_of for atom in atoms)


class Outcome(NamedTuple):
    """How a path ended, since some mark."""

    guard: tuple[Test, ...]
    changes: dict[Place, Value]
    value: Value
    clock: int


class Paths(Facts):
    def __init__(self, tests: dict[Hashable, Any] | None = None) -> None:
        super().__init__(tests)
        self.open: list[Fork] = []
        self.faults: list[Fault] = []
        self.in_callee = False
        self.is_guessing = False
        """Whether this run only looks for faults, and so may take the likely for granted."""

    def forks(self) -> list[Fork]:
        """The sides that lead here, those whose other side has returned included."""
        return [*self.known.slots.get(_PASSED, ()), *self.open]

    def pass_by(self, fork: Fork) -> None:
        """All that follows is on one side of a test."""
        self.set(self.known, _PASSED, (*self.known.slots.get(_PASSED, ()), fork))

    def is_possible(self) -> bool:
        """Whether the tests that lead here can all hold, as far as their parts show."""

        def afresh(test: Test) -> bool | None:
            derived = self.derive(test, afresh)
            return self.decide(test) if derived is None else derived

        tests = [fork.test for fork in self.forks()]
        # What a callee gave for a default outlives that fact, and is wrong on the other side.
        parts = (part for test in tests for part in (test, *test.parts))
        if self.is_guessing and any(("passed over", part) in self.interned for part in parts):
            return False
        # Such a run may have taken a default that rules this side out.
        parts = (part for test in tests for part in (test, *test.parts, *test.negated.parts))
        if self.is_guessing and any(part.is_tied for part in parts):
            return False
        return all(afresh(test) is not False for test in tests)

    def conditions(self) -> list[Test]:
        return [
            fork.test for fork in self.forks() if fork.test.vague or not fork.test.negated.vague
        ]

    def branch(
        self,
        test: bool | Test,
        yes: Callable[[], Value],
        no: Callable[[], Value],
        choice: Choice | None = None,
    ) -> Value:
        """Run both sides of a test, or the one that this path allows."""
        if not isinstance(test, Test):
            return yes() if test else no()
        if (known := self.decide(test)) is not None:
            return yes() if known else no()
        if self.is_guessing and self.in_callee and not choice and test.default is not None:
            self.assume(test if test.default else test.negated)  # the other side would not count
            self.interned["passed over", test.negated if test.default else test] = True
            return yes() if test.default else no()
        mark, depth = self.mark(), len(self.open)
        sides = [Fork(test, choice, self.in_callee), Fork(test.negated, choice, self.in_callee)]
        for fork in sides if choice else ():
            fork.is_entered = (_ENTERED, fork.test) in self.known.slots
        outcomes: dict[Fork, Outcome] = {}
        faults: dict[Fork, list[Fault]] = {}
        left = False
        for fork, run in ((sides[0], yes), (sides[1], no)):
            earlier = len(self.faults)
            self.open.append(fork)
            try:
                self.assume(fork.test)
                outcomes[fork] = self.outcome(mark, depth, run())
            except Dead as dead:
                left |= dead.left
            finally:
                self.open.pop()
                self.undo(mark)
            faults[fork] = self.faults[earlier:]
        if any(faults.values()):
            self._weigh(sides, faults, outcomes, left)
        if not outcomes:
            raise Dead(left)
        value = self.merge(mark, list(outcomes.values()), choice)
        if not (choice or self.in_callee) and self.known.slots.get(DECLARED):
            self._note_entered(outcomes, mark)
        if left and len(outcomes) == 1:
            (stayed,) = outcomes
            stayed.is_usual = test.at_least is not None and not (choice or self.in_callee)
            self.pass_by(stayed)
        return value

    def _note_entered(self, outcomes: dict[Fork, Outcome], mark: Mark) -> None:
        """A branch that assigns something is there to be taken, whatever is known of its test."""
        for fork, outcome in outcomes.items():
            for cell, key in outcome.changes:
                if cell is not self.known:
                    key = (_ENTERED, fork.test) if cell.born < mark.clock else None
                if type(key) is tuple and key[0] == _ENTERED and key[1].vague:
                    self.set(self.known, key, True)  # so is one within it

    def _weigh(
        self,
        sides: list[Fork],
        faults: dict[Fork, list[Fault]],
        outcomes: dict[Fork, Outcome],
        left: bool,
    ) -> None:
        """A fault does not depend on a test whose other side fails too."""
        inner = {
            fault: {one.test for one in fault.forks[fault.forks.index(fork) + 1 :]}
            for fork in sides
            for fault in faults[fork]
        }
        for fork, other in zip(sides, reversed(sides), strict=True):
            if not (fork.choice or fork.in_callee):
                continue
            refused = outcomes[other].value is MISSING if other in outcomes else not left
            if refused and (fork.choice or other not in outcomes):
                cleared = faults[fork]
            else:
                rivals = [inner[f] for f in faults[other] if f.what.code != "shape-dyn"]
                cleared = [f for f in faults[fork] if any(r <= inner[f] for r in rivals)]
            for fault in cleared:
                fault.forks.remove(fork)
            if fork.choice:
                own, rival = (fork.choice.yes, fork.choice.no)[:: 1 if fork is sides[0] else -1]
                fork.is_empty = 0 in own.dims if type(own) is Array else same(own, (0,))
                usual = own if fork.test.default else None
                is_open = _is_open if self.known.slots.get(DECLARED) else is_nameless
                fork.unopposed = all(_tells_less(one, usual, is_open) for one in leaves(rival))

    def likely(self, value: Value, otherwise: Value) -> Value:
        """What something is in most programs, and what it is in the others."""
        return value if self.is_guessing else Choice(self.usually(), value, otherwise)

    def each(self, value: Value, apply: Callable[[Value], Value]) -> Value:
        """Apply a function to each value that a choice may be, leaving out those it refuses."""
        if type(value) is not Choice or type(value := self.narrow(value)) is not Choice:
            return apply(value)
        return self.split(value, lambda: self.each(value, apply))

    def split(self, choice: Choice, run: Callable[[], Value]) -> Value:
        """Run a function once for each side of a choice."""

        def side() -> Value:
            try:
                return run()
            except Invalid:
                return MISSING

        if (value := self.branch(choice.test, side, side, choice)) is MISSING:
            raise Invalid
        return value

    def outcome(self, mark: Mark, depth: int, value: Value) -> Outcome:
        guard = tuple([fork.test for fork in self.open[depth:]])
        return Outcome(guard, self.changes(mark), value, next(CLOCK))

    def merge(
        self,
        mark: Mark,
        outcomes: Sequence[Outcome],
        choice: Choice | None = None,
        ignored: Cell | None = None,
    ) -> Value:
        """Go on from several outcomes at once. The state must be undone to `mark`.

        Each outcome holds where its guard does and no earlier one's.
        """
        if self.is_guessing and len(outcomes) == 2:
            outcomes = self._better_known(*outcomes)
        if len(outcomes) == 1:
            for (cell, key), value in outcomes[0].changes.items():
                if cell.slots.get(key, MISSING) is not value:
                    self.set(cell, key, value)
            return outcomes[0].value
        known, value = self.known, outcomes[0].value
        first, *others = written = [outcome.changes for outcome in outcomes]
        merged = {  # a fact stays only if all paths have it
            place: first[place]
            for place in set(first).intersection(*others)
            if place[0] is known and all(same(one[place], first[place]) for one in others)
        }
        places = [p for one in written for p in one if p[0] is not known and p[0] is not ignored]
        if places or any(outcome.value is not value for outcome in outcomes):
            value, chosen = self._combine(mark, outcomes, choice, dict.fromkeys(places))
            merged |= chosen
        for (cell, key), new in merged.items():
            if cell.slots.get(key, MISSING) is not new:
                self.set(cell, key, new)
        return value

    def _combine(
        self,
        mark: Mark,
        outcomes: Sequence[Outcome],
        choice: Choice | None,
        places: Iterable[Place],
    ) -> tuple[Value, dict[Place, Value]]:
        """One value for those of some outcomes, and one for what they leave in each place."""
        within = choice.within if choice else frozenset([fork.test for fork in self.forks()])
        guards = [self.all_of(outcome.guard) for outcome in outcomes]
        tests = (test for outcome in outcomes for test in outcome.guard)
        if self.in_callee and not choice and any(map(_is_up_to_the_caller, tests)):
            within |= {_FOR_OTHER_CALLERS}
        originals = self.originals(mark)
        has_news = any(news := [self._of_new_axes(outcome, mark) for outcome in outcomes])

        def combined(rows: list[tuple[int, Value]]) -> Value:
            if has_news:
                rows = [(index, _with_news(value, news[index])) for index, value in rows]
            value = rows[-1][1]
            for index, earlier in reversed(rows[:-1]):
                if earlier is value:
                    continue
                guard = guards[index]
                test = guard if isinstance(guard, Test) else self.test(vague=True)
                if self._is_special_case(earlier, value, outcomes[index]):
                    continue
                if len(rows) == 2 and self._is_special_case(value, earlier, outcomes[-1]):
                    value = earlier
                else:
                    value = choose(self, test, earlier, value, within)
            return value

        merged = {}
        for place in places:
            cell, key = place
            before = originals[place] if place in originals else cell.slots.get(key, MISSING)
            rows = [
                (index, outcome.changes.get(place, before))
                for index, outcome in enumerate(outcomes)
                if outcome.clock > cell.born
            ]
            if type(cell) is Instance and len(rows) == 2:
                rows = self._where_set(place, rows, guards)
            merged[place] = as_items(combined(rows)) if key is ITEMS else combined(rows)
            if type(key) is str and key.isidentifier():
                call_it(merged[place], key)
        return combined(list(enumerate([outcome.value for outcome in outcomes]))), merged

    def _of_new_axes(self, outcome: Outcome, mark: Mark) -> dict[Any, Any]:
        """What a path has shown of the axes that it made. As facts, that ends with the path."""
        known, found = self.known, {}
        for (cell, key), value in outcome.changes.items():
            if cell is known and value is not MISSING:
                origin = key.key if type(key) is Symbol else key
                if type(origin) is Origin and origin.serial > mark.clock:
                    found[key] = value
        return found

    def _where_set(
        self, place: Place, rows: list[tuple[int, Value]], guards: list[bool | Test]
    ) -> list[tuple[int, Value]]:
        """An attribute that is set twice, and only behind one test, never keeps its first value."""
        if (
            any(value is MISSING for _, value in rows)
            and (shared := _of_class(*place)) is not MISSING
        ):
            return [(index, shared if value is MISSING else value) for index, value in rows]
        guard, earlier = self.interned.get(key := ("set behind", place), (None, None))
        for (index, value), (_, other) in (rows, rows[::-1]):
            if other is MISSING or (other is earlier and guard is guards[index]):
                self.interned[key] = guards[index], value
                return [(index, value)]
        return rows

    def _better_known(self, a: Outcome, b: Outcome) -> list[Outcome]:
        """Of two paths, only the one that knows a tensor's rank, if the other loses it."""
        if not a.guard or any(t.compares or (t.vague and t.negated.vague) for t in a.guard):
            return [a, b]
        # What follows would not know that it rests on a setting other than the default.
        defaults = {test.default for test in a.guard}
        unusual = a if False in defaults else b if defaults == {True} else None
        places = [place for place in (*a.changes, *b.changes) if place[0] is not self.known]
        held = [(place, place[0].slots.get(place[1], MISSING)) for place in places]
        pairs = [(a.changes.get(place, old), b.changes.get(place, old)) for place, old in held]
        if not (self.in_callee and any(test.asks_type for test in a.guard)):
            pairs.insert(0, (a.value, b.value))  # or else the caller knows which it gets
        for pair in pairs:
            for outcome, (ours, other) in ((a, pair), (b, pair[::-1])):
                rivals = [leaf for leaf in leaves(other) if leaf is not None or other is None]
                has_rank = type(ours) is Array and not ours.run and 0 not in ours.dims
                if has_rank and all(map(_tells_nothing, rivals)):
                    return [a, b] if outcome is unusual else [outcome]
        return [a, b]

    def _is_special_case(self, special: Value, general: Value, outcome: Outcome) -> bool:
        """Whether `general` is `special` on that path, as `(h * n,)` is `(h,)` where n is 1."""
        if type(special) is type(general) is Array:
            if (special.kind, special.library) != (general.kind, general.library):
                return False
            if special.item != general.item:
                return False
            a, b = special.dims, general.dims
            if len(a) != len(b) and not (special.run or general.run):
                return False
        elif isinstance(general, Poly) and type(special) in (int, Poly):
            a, b = (special,), (general,)
        else:
            return False
        learned = {key: v for (cell, key), v in outcome.changes.items() if cell is self.known}
        slots = self.known.slots
        self.known.slots = slots | {key: v for key, v in learned.items() if v is not MISSING}
        try:
            return self.resolve_all(a) == self.resolve_all(b)
        finally:
            self.known.slots = slots


def _tells_less(value: Value, other: Value, is_open: Callable[[Any], bool]) -> bool:
    """Whether it is not known, or is the other tensor with unknown sizes in place of some."""
    if type(value) is type(other) is Array and len(value.dims) == len(other.dims):
        differing = [
            pair for pair in zip(value.dims, other.dims, strict=True) if pair[0] != pair[1]
        ]
        if differing and all(is_open(a) and not is_nameless(b) for a, b in differing):
            return True
    return _tells_nothing(value)


def _is_open(dim: Any) -> bool:
    """Whether a size is not known, be it that an annotation or a variable has named it."""
    origin = origin_of(part) if type(part := as_atom(dim)) is Symbol else None
    return is_nameless(dim) or bool(origin and not (origin.standing or origin.of_input))


def _of_class(instance: Any, name: Any) -> Value:
    """What an object has from its class where it has not set an attribute, or `MISSING`."""
    member = next((c.members[name] for c in instance.cls.order if name in c.members), MISSING)
    if member is MISSING or member is None:
        return member
    if type(member) in (int, bool, float, str, tuple) and not instance.given:
        return member
    return instance.lazy.get(name, Unknown(f"{name} may be that of its class"))


def _is_up_to_the_caller(test: Test) -> bool:
    """Whether it asks for sizes or for a type, or is one that the defaults decide."""
    is_plain = test.compares or test.asks_type or test.default is not None
    return is_plain or any(map(_is_up_to_the_caller, test.parts or test.negated.parts))


def _with_news(value: Value, news: dict[Any, Any]) -> Value:
    """A value with the size of each symbol in `news`, and the axes of each run."""
    if news and type(value) is Choice:
        yes, no = _with_news(value.yes, news), _with_news(value.no, news)
        return value if yes is value.yes and no is value.no else replace(value, yes=yes, no=no)
    if news and type(value) is Array:
        for axis, dim in enumerate(dims := value.dims):
            new = news.get(dim.key if type(dim) is Run else getattr(dim, "atom", None))
            if new is not None:
                axes = new if type(new) is tuple else (new,)
                dims = (*dims[:axis], *axes, *dims[axis + 1 :])
                return _with_news(replace(value, dims=dims), news)
    return value


def _tells_nothing(value: Value) -> bool:
    return type(value) is Unknown or (
        type(value) is Array and len(value.dims) == 1 and bool(value.run)
    )
