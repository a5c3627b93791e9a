"""Runs a rule on its arguments, in as few cases as will do, and remembers the answer.

Each function has symbols of its own. A rule is run on stand-ins for them, which differ in nothing
that it can see, so that its answer serves every function that asks the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from dimtensor.analysis.libraries.table import Entry, Rule
from dimtensor.analysis.state.origins import Origin, Standing, origin_of
from dimtensor.shapes.algebra import Poly, Symbol, at_fault, mismatch, needing, renamed, symbols
from dimtensor.shapes.cases import RUN_LENGTHS, Verdict, explore
from dimtensor.shapes.spec import Pattern, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Opaque

MAX_RUNS = 3
"""The most operands of unknown rank that a rule is run for."""
MAX_REMEMBERED, MAX_RECENT = 50_000, 2000
"""Answers on stand-ins, and those on a function's own symbols, which are soon of no use."""
_FEW_RANKS = (1, 0, 7)
_RANKS_OF_SEVERAL = (1, 2, 0, 3, 4, 5)
Arguments = tuple[list[Any], dict[str, Any]]
_verdicts: dict[Hashable, Verdict] = {}
_recent: dict[Hashable, Verdict] = {}


def verdict_of(entry: Entry, arguments: Arguments) -> Verdict:
    return _remembered(_by_stand_ins, entry.rule, arguments)


def _remembered(
    work: Callable[[Rule, Arguments], Verdict], rule: Rule, arguments: Arguments
) -> Verdict:
    args, kwargs = arguments
    memo, most = (_verdicts, MAX_REMEMBERED) if work is _explore else (_recent, MAX_RECENT)
    key = (rule, frozen(args), *kwargs, *map(frozen, kwargs.values()))
    if (verdict := memo.get(key)) is None:
        try:
            verdict = work(rule, arguments)
        except (TypeError, AttributeError):  # a call that does not fit the parameters
            verdict = Verdict()
        if len(memo) >= most:
            memo.clear()
        memo[key] = verdict
    return verdict


def _by_stand_ins(rule: Rule, arguments: Arguments) -> Verdict:
    if not (own := _symbols(arguments)):
        return _explore(rule, arguments)
    for keeps_names in (False, True):  # only a message needs them
        there = _stand_ins(own, keeps_names)
        verdict = _remembered(
            _explore, rule, mapped(arguments, functools.partial(renamed, names=there))
        )
        if not (verdict.fails or verdict.warnings):
            break
    back = {stand_in: part for part, stand_in in there.items()}

    def restored(error: Exception) -> Exception:
        if (fault := at_fault(error)) is None:
            return error
        a, b, need = fault
        return needing(mismatch(str(error), renamed(a, back), renamed(b, back)), need)

    result = mapped(verdict.result, lambda part: renamed(part, back))
    failures = tuple(map(restored, verdict.failures))
    return Verdict(
        result,
        verdict.error,
        verdict.warnings,
        failures,
        verdict.fails,
        verdict.cases,
        verdict.ranks,
    )


def _symbols(arguments: Arguments) -> list[Symbol]:
    """Those that have stand-ins, in the order in which they stand."""
    if Pattern in map(type, (*arguments[0], *arguments[1].values())):  # `mapped` leaves it as it is
        return []
    own: dict[Symbol, None] = {}
    for size in parts(arguments):
        if type(size) is Run:
            continue
        if type(size.atom) is Symbol and not size.factors:
            own[size.atom] = None
        else:
            inside = size.symbols.union(*map(symbols, size.factors))
            own |= dict.fromkeys(sorted(inside, key=lambda part: origin_of(part).serial))
    return [part for part in own if type(part.key) is Origin]


def _stand_ins(own: list[Symbol], keeps_names: bool) -> dict[Symbol, Symbol]:
    """For each symbol, one with the same standing, and the same place among its namesakes."""
    if not keeps_names:
        return {
            part: _stand_in(f"s{place}", origin_of(part).standing, 0, part.loose)
            for place, part in enumerate(own)
        }
    found: dict[Symbol, Symbol] = {}
    namesakes: dict[str, int] = {}
    for part in sorted(own, key=lambda part: origin_of(part).serial):
        place = namesakes[part.name] = namesakes.get(part.name, -1) + 1
        found[part] = _stand_in(part.name, origin_of(part).standing, place, part.loose)
    return found


@functools.lru_cache(maxsize=MAX_REMEMBERED)
def _stand_in(name: str, standing: Standing, place: int, loose: bool) -> Symbol:
    return Symbol(name, _origin(standing, place), loose)


@functools.cache
def _origin(standing: Standing, serial: int) -> Origin:
    return Origin(standing, serial=serial)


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


def frozen(value: Any) -> Hashable:
    """A key that is equal for two arguments only if a rule cannot tell them apart."""
    cls: Any = type(value)
    if isinstance(value, Poly):  # an atom is quicker to hash
        is_plain = cls is Poly and not value.factors
        return (value.atom or value) if is_plain else (cls, value, value.factors)
    if isinstance(value, Spec):
        return cls, value.kind, value.spelled, *map(frozen, value.dims)
    if cls is tuple or cls is list:
        return cls, *map(frozen, value)
    if cls is Run:
        return value if value.name else (cls, frozen(value.item))
    if cls is slice:
        return cls, frozen(value.start), frozen(value.stop), frozen(value.step)
    return id(value) if cls is Opaque else (cls, value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Arguments or results of a rule, with a function applied to each size and named run."""
    if isinstance(value, Poly) or (type(value) is Run and value.name):
        return change(value)
    if type(value) is Spec:
        dims = [dim if isinstance(dim, int) else mapped(dim, change) for dim in value.dims]
        return Spec(dims, value.kind, spelled=value.spelled)
    if isinstance(value, (tuple, list)):
        items = [mapped(item, change) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if type(value) is dict:
        return {name: mapped(item, change) for name, item in value.items()}
    if type(value) is slice:
        return slice(*mapped((value.start, value.stop, value.step), change))
    if type(value) is Run:
        return Run(mapped(value.item, change), count=mapped(value.count, change))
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
