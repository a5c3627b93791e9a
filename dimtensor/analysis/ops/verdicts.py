"""Runs a rule on its arguments, in as few cases as will do, and remembers the answer.

Each function has symbols of its own. A rule is run on stand-ins for them, which differ in nothing
that it can see, so that its answer serves every function that asks the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from dimtensor.analysis.libraries.table import Entry, Rule
from dimtensor.analysis.state.origins import Origin, Standing, origin_of
from dimtensor.dims import ConstDim
from dimtensor.shapes.algebra import (
    Poly,
    Symbol,
    at_fault,
    factors_of,
    mismatch,
    needing,
    renamed,
    symbols,
)
from dimtensor.shapes.cases import RUN_LENGTHS, Verdict, explore
from dimtensor.shapes.spec import Pattern, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Opaque

T = TypeVar("T")

MAX_RUNS = 3
"""The most operands of unknown rank that a rule is run for."""
MAX_REMEMBERED = 50_000
_FEW_RANKS = (1, 0, 7)
_RANKS_OF_SEVERAL = (1, 2, 0, 3, 4, 5)
_END = object()
_CONSTANTS = frozenset({int, ConstDim, type(None)})
_NAMED = Standing.NAMED
Arguments = tuple[list[Any], dict[str, Any]]


class _Answer(NamedTuple):
    verdict: Verdict
    """In terms of the stand-ins."""
    dims: tuple[Any, ...] | None
    """Those of a result that is one tensor. A plain int is a place in `_Question.sizes`."""


_answers: dict[Hashable, _Answer] = {}


def verdict_of(entry: Entry, arguments: Arguments, named: bool = False) -> Verdict:
    """Its messages have the names of the sizes only if it is `named`, which fewer calls share."""
    args, kwargs = arguments
    if Pattern in map(type, (*args, *kwargs.values()) if kwargs else args):  # `mapped` skips it
        there = {part: part for part in _symbols(arguments)}
    else:
        there = _with_names(arguments) if named else {}
    question = _Question(entry.rule, there)
    question.add(args)
    if kwargs:
        question.key += kwargs
        question.add(kwargs.values())
    if (answer := _answers.get(key := tuple(question.key))) is None:
        if len(_answers) >= MAX_REMEMBERED:
            _answers.clear()
        verdict = _answer(entry.rule, mapped(arguments, renamed, there))
        answer = _answers[key] = _Answer(verdict, question.places_in(verdict.result))
    return question.restored(*answer) if there else answer.verdict


class _Question:
    """A key that is equal for two calls only if their rule cannot tell them apart."""

    __slots__ = ("key", "sizes", "stand_ins")

    def __init__(self, rule: Rule, stand_ins: dict[Symbol, Symbol]) -> None:
        self.key: list[Any] = [rule]
        self.stand_ins = stand_ins
        self.sizes: list[Poly] = []
        """Each one in the arguments, in order."""

    def add(self, values: Iterable[Any]) -> None:
        key, stand_ins, sizes = self.key, self.stand_ins, self.sizes
        for value in values:
            cls: Any = type(value)
            if cls is Poly and type(part := value.atom) is Symbol and not value.factors:
                key.append(stand_ins.get(part) or self._stand_in(part))
                sizes.append(value)
            elif cls in _CONSTANTS:
                key += cls, value
            elif cls is Spec or cls is Pattern:
                key += cls, value.kind, value.spelled
                self.add(value.dims)
            elif cls is tuple or cls is list:
                key.append(cls)
                self.add(value)
            elif cls is slice:
                key.append(cls)
                self.add((value.start, value.stop, value.step))
            elif cls is Opaque:
                key += cls, id(value)
            elif cls is Run and not value.name:
                key += cls, value.key
                self.add([value.item])
            elif isinstance(value, Poly):
                form, inside = _form(value, value.factors)
                key.append(form)
                key += [stand_ins.get(part) or self._stand_in(part) for part in inside]
                sizes.append(value)
            else:
                key += cls, value
        key.append(_END)

    def _stand_in(self, part: Symbol) -> Symbol:
        """One that is named for its place. Of a standing, a rule sees only `may_be_one`."""
        if type(origin := part.key) is not Origin:
            return part
        new = _nameless(len(self.stand_ins), origin.standing >= _NAMED, part.loose)
        return self.stand_ins.setdefault(part, new)

    def places_in(self, result: Any) -> tuple[Any, ...] | None:
        """See `_Answer.dims`. Most axes of a result are an operand's, and need no renaming."""
        if type(result) is not Spec:
            return None
        asked = [renamed(size, self.stand_ins) for size in self.sizes]
        places = {(type(size), size, factors_of(size)): i for i, size in enumerate(asked)}
        return tuple(
            places.get((type(dim), dim, dim.factors), dim) if isinstance(dim, Poly) else dim
            for dim in result.dims
        )

    def restored(self, verdict: Verdict, places: tuple[Any, ...] | None) -> Verdict:
        """An answer in the symbols of this call."""
        result, failures, sizes = verdict.result, verdict.failures, self.sizes
        if places is None:
            result = mapped(result, renamed, self._originals())
        else:
            dims: list[Any] = []
            for dim in places:
                if type(dim) is int:
                    dims.append(sizes[dim])
                else:
                    dims.append(renamed(dim, self._originals()) if isinstance(dim, Poly) else dim)
            result = Spec(dims, result.kind, spelled=result.spelled)
        if failures:
            failures = tuple([_restored(error, self._originals()) for error in failures])
        rest = verdict.fails, verdict.cases, verdict.ranks
        return Verdict(result, verdict.error, verdict.warnings, failures, *rest)

    def _originals(self) -> dict[Symbol, Symbol]:
        return {stand_in: part for part, stand_in in self.stand_ins.items()}


@functools.lru_cache(maxsize=4096, typed=True)
def _form(size: Poly, factors: tuple[Extent, ...]) -> tuple[object, list[Symbol]]:
    """A token that is the same for sizes that differ only in their symbols, and those symbols."""
    inside = _in_order(size.symbols.union(*map(symbols, factors)))
    plain = renamed(size, {part: _nameless(i, False, False) for i, part in enumerate(inside)})
    return _token(plain, factors_of(plain)), inside


@functools.lru_cache(maxsize=4096, typed=True)
def _token(*_: Hashable) -> object:
    return object()


def _restored(error: Exception, names: dict[Symbol, Symbol]) -> Exception:
    if (fault := at_fault(error)) is None:
        return error
    a, b, need = fault
    return needing(mismatch(str(error), renamed(a, names), renamed(b, names)), need)


def _symbols(arguments: Arguments) -> list[Symbol]:
    sizes = [size for part in parts(arguments) for size in (part, *factors_of(part))]
    return _in_order(frozenset().union(*map(symbols, sizes)))


def _with_names(arguments: Arguments) -> dict[Symbol, Symbol]:
    """For each symbol, one with its name and standing, and the same place among its namesakes."""
    found: dict[Symbol, Symbol] = {}
    namesakes: dict[str, int] = {}
    for part in _symbols(arguments):
        place = namesakes[part.name] = namesakes.get(part.name, -1) + 1
        found[part] = Symbol(part.name, _origin(origin_of(part).standing, place), part.loose)
    return found


def _in_order(some: frozenset[Symbol]) -> list[Symbol]:
    """Those that get stand-ins, the oldest first."""
    own = [part for part in some if type(part.key) is Origin]
    return sorted(own, key=lambda part: origin_of(part).serial)


@functools.cache
def _nameless(place: int, is_named: bool, loose: bool) -> Symbol:
    return Symbol(f"s{place}", _origin(Standing.NAMED if is_named else Standing.FREE, 0), loose)


@functools.cache
def _origin(standing: Standing, serial: int) -> Origin:
    return Origin(standing, serial=serial)


def _answer(rule: Rule, arguments: Arguments) -> Verdict:
    """The verdict, with one failure of each sort."""
    try:
        verdict = _explore(rule, arguments)
    except (TypeError, AttributeError):  # a call that does not fit the parameters
        return Verdict()
    if len(verdict.failures) < 2:
        return verdict
    sorts: dict[object, Exception] = {}
    for error in verdict.failures:
        sorts.setdefault((type(error), at_fault(error)), error)
    return replace(verdict, failures=tuple(sorts.values()))


def _explore(rule: Rule, arguments: Arguments) -> Verdict:
    """Most rules treat all ranks alike, which a few cases are enough to show."""
    runs = len({part for part in parts(arguments) if type(part) is Run})
    if runs > MAX_RUNS:
        return Verdict()
    verdict = explore(rule, *arguments, _FEW_RANKS if runs else RUN_LENGTHS)
    specs = list(specs_in(verdict.result))
    if not runs or (specs and not verdict.failures and not any(UNKNOWN in s.dims for s in specs)):
        return verdict
    return (
        explore(rule, *arguments, RUN_LENGTHS if runs == 1 else _RANKS_OF_SEVERAL)
        if runs < 3
        else Verdict()
    )


def mapped(value: Any, change: Callable[[Any, T], Any], table: T) -> Any:
    """Arguments or results of a rule, with `change(part, table)` for each size and named run."""
    cls = type(value)
    if cls is Spec:
        dims = [
            change(dim, table) if type(dim) is Poly else mapped(dim, change, table)
            for dim in value.dims
        ]
        return Spec(dims, value.kind, spelled=value.spelled)
    if isinstance(value, Poly) or (cls is Run and value.name):
        return change(value, table)
    if isinstance(value, (tuple, list)):
        items = [mapped(item, change, table) for item in value]
        return value._make(items) if hasattr(value, "_make") else cls(items)
    if cls is dict:
        return {name: mapped(item, change, table) for name, item in value.items()}
    if cls is slice:
        return slice(*mapped((value.start, value.stop, value.step), change, table))
    if cls is Run:
        item, count = mapped(value.item, change, table), mapped(value.count, change, table)
        return Run(item, key=value.key, count=count)
    return value


def parts(value: Any) -> Iterator[Any]:
    """Each size and run in the arguments of a rule."""
    found: list[Any] = []
    pending = [value]
    while pending:
        cls = type(value := pending.pop())
        if isinstance(value, Poly) or (cls is Run and value.name):
            found.append(value)
        elif cls is Spec:
            pending += value.dims
        elif isinstance(value, (tuple, list)):
            pending += value
        elif cls is dict:
            pending += value.values()
        elif cls is slice:
            pending += value.start, value.stop, value.step
        elif cls is Run:
            pending += value.item, value.count
    return iter(found[::-1])


def specs_in(value: Any) -> Iterator[Spec]:
    if type(value) is Spec:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from specs_in(item)
    elif type(value) is Run:
        yield from specs_in(value.item)
