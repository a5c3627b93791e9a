"""Runs a rule on its arguments, in as few cases as will do, and remembers the answer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from dimtensor.analysis.libraries.table import Entry
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.spec import Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Opaque
from dimtensor.shapes.worlds import RUN_LENGTHS, Verdict, explore

MAX_RUNS = 3
"""The most operands of unknown rank that a rule is run for."""
MAX_REMEMBERED = 50_000
_FEW_RANKS = (1, 0, 7)
_RANKS_OF_SEVERAL = (1, 2, 0, 3, 4, 5)
Arguments = tuple[list[Any], dict[str, Any]]
_verdicts: dict[Hashable, Verdict] = {}


def verdict_of(entry: Entry, arguments: Arguments) -> Verdict:
    args, kwargs = arguments
    key = (entry.rule, frozen(args), *kwargs, frozen([*kwargs.values()]))
    if (verdict := _verdicts.get(key)) is None:
        try:
            verdict = _explore(entry.rule, arguments)
        except (TypeError, AttributeError):  # a call that does not fit the parameters
            verdict = Verdict()
        if len(_verdicts) >= MAX_REMEMBERED:
            _verdicts.clear()
        _verdicts[key] = verdict
    return verdict


def _explore(rule: Callable[..., Any], arguments: Arguments) -> Verdict:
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
    cls = type(value)
    if isinstance(value, Spec):
        return cls, value.kind, value.spelled, *map(frozen, value.dims)
    if isinstance(value, Poly):
        return cls, value, value.factors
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
        return Spec(mapped(value.dims, change), value.kind, spelled=value.spelled)
    if isinstance(value, tuple | list):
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
    mapped(value, lambda part: found.append(part) or part)  # type: ignore[func-returns-value]
    return iter(found)


def specs_in(value: Any) -> Iterator[Spec]:
    if type(value) is Spec:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from specs_in(item)
    elif type(value) is Run:
        yield from specs_in(value.item)
