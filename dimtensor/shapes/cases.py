"""Runs a rule on arguments that are known only in part, by trying the cases that they allow.

A rule is written for fixed ranks and plain arguments. In the analysis an operand may be
`Tensor[*Bs, D]` and an axis any int, so `explore` runs the rule once in each *case*: each length of
a `Run`, each option of a `OneOf`, each answer to a `choose`. What all cases agree on is the result,
and only what fails in all of them is an error. In a result, a symbol whose key is a `Run` stands
for the product of its axes.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Symbol, exact_div, factors_of, merged, symbol, symbols
from dimtensor.shapes.spec import Kind, KindError, Pattern, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic, Undecided

T = TypeVar("T")

# The first length is the one that messages show. The last two stand for every greater length.
RUN_LENGTHS = (1, 2, 0, 3, 4, 5, 6, 12, 13)
TENSOR_COUNTS = (2, 1, 3)
MAX_CASES = 256


@dataclass(frozen=True)
class OneOf:
    """An argument that is one of several values, as its type is a union."""

    options: tuple[Any, ...]


@dataclass(frozen=True)
class Tie:
    """The key of a `Run` of items, of which there are `each` for each axis of a run, and `more`."""

    run: Run
    each: int
    more: int


@dataclass(slots=True)
class Verdict:
    """The rule's outputs (None if nothing is known), its error, and its warnings by code."""

    result: Any = None
    error: str | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    failures: tuple[Exception, ...] = ()
    """What the rule raised, in each case in which it did."""
    fails: bool = False
    """Whether it did so in every case that was tried."""
    cases: int = 1
    ranks: dict[Run, int] = field(default_factory=dict)
    """Each named run that passes at one length only, and that length."""


@dataclass(slots=True)
class _Case:
    script: list[int]
    lengths: Sequence[int]
    choices: list[tuple[int, int]] = field(default_factory=list)  # (option taken, options)
    runs: dict[Hashable, tuple[Run, list[Extent]]] = field(default_factory=dict)
    open_ended: bool = False
    warnings: dict[str, str] = field(default_factory=dict)
    result: Any = None
    error: Exception | None = None


_SIZES = (int, Symbolic)
_OPEN = frozenset({Run, OneOf})
_CASE: ContextVar[_Case | None] = ContextVar("dimtensor_case", default=None)


def choose(options: Sequence[T]) -> T:
    """Stand in for a value that is not known: the rule is run once with each option."""
    case = _CASE.get()
    if case is None or not options:
        raise Undecided
    depth = len(case.choices)
    taken = case.script[depth] if depth < len(case.script) else 0
    case.choices.append((taken, len(options)))
    return options[taken]


def truth(flag: object) -> bool:
    """A flag, as `if` reads it. One that is not known is tried as each."""
    return bool(flag) if flag is None or isinstance(flag, int) else choose([False, True])


def warnings() -> dict[str, str] | None:
    """Where a rule notes, by its code, what is legal but nearly always a bug. None at run time."""
    case = _CASE.get()
    return None if case is None else case.warnings


def warn(code: str, message: str) -> None:
    """Note legal code that is nearly always a bug. Only the analysis reports it."""
    if (noted := warnings()) is not None:
        noted.setdefault(code, message)


def explore(
    rule: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    lengths: Sequence[int] = RUN_LENGTHS,
) -> Verdict:
    """Apply `rule` to arguments that may hold `Run`s, `OneOf`s and unknown values."""
    cases: list[_Case] = []
    try:
        for case in _visit(rule, args, kwargs, lengths):
            cases.append(case)
            if len(cases) > MAX_CASES:
                results = [c.result for c in cases if c.error is None]
                return Verdict(_join(results, lambda specs: [Run()]) if results else None)
    except Undecided:
        return Verdict()
    passed = [case for case in cases if case.error is None]
    failures = tuple(case.error for case in cases if case.error)
    # Code that is generic in *Bs and works only when Bs is empty does not work.
    telling = [c for c in passed if all(dims or run.loose for run, dims in c.runs.values())]
    if not telling:
        failed = [case for case in cases if case.error is not None]
        reasons = {str(case.error.__cause__ or case.error) for case in failed if case.error}
        # Where a rank is unknown, an error that varies with it may go away at a rank not tried.
        if len(reasons) > 1 and any(case.open_ended for case in failed):
            return Verdict(failures=failures, fails=True)
        return Verdict(error=str(failed[0].error), failures=failures, fails=True)
    if all(any(len(dims) > RUN_LENGTHS[-3] for _, dims in c.runs.values()) for c in passed):
        return Verdict(failures=failures)  # the least rank that works was not tried
    shared = {
        code: message
        for code, message in telling[0].warnings.items()
        if all(code in case.warnings for case in telling)
    }
    result = _join([c.result for c in passed], lambda specs: _join_dims(specs, passed))
    ranks = {
        run: len(dims)
        for key, (run, dims) in passed[0].runs.items()
        if len(dims) + 1 in lengths[:-2]
        and all(key in c.runs and len(c.runs[key][1]) == len(dims) for c in passed)
    }
    return Verdict(result, warnings=shared, failures=failures, cases=len(cases), ranks=ranks)


def _visit(
    rule: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], lengths: Sequence[int]
) -> Iterator[_Case]:
    """Run the rule in every case, depth first."""
    script: list[int] = []
    while True:
        case = _Case(script, lengths)
        token = _CASE.set(case)
        try:
            named = kwargs and {name: _settle(value, case) for name, value in kwargs.items()}
            case.result = rule(*_settle(tuple(args), case), **named)
        except (ShapeError, KindError) as error:
            case.error = _without_frames(error)
        finally:
            _CASE.reset(token)
        yield case
        choices = [*case.choices]
        while choices and choices[-1][0] + 1 == choices[-1][1]:
            choices.pop()
        if not choices:
            return
        script = [taken for taken, _ in choices]
        script[-1] += 1


def _without_frames(error: Exception) -> Exception:
    """A verdict is kept for long, and a traceback would keep every caller's variables with it."""
    link: BaseException | None = error
    while link is not None:
        link = link.with_traceback(None).__context__
    return error


def _settle(value: Any, case: _Case) -> Any:
    """The value that `value` has in this case."""
    if isinstance(value, Spec):
        if isinstance(value, Pattern) or _OPEN.isdisjoint(map(type, value.dims)):
            return value
        dims: list[Any] = []
        for dim in value.dims:
            cls: type = type(dim)
            if cls is Run:
                dims += _unroll(dim, case, False)  # type: ignore[arg-type]
            else:
                dims.append(_settle(dim, case) if cls is OneOf else dim)
        return Spec(dims, value.kind, spelled=value.spelled)
    if isinstance(value, OneOf):
        return _settle(choose(value.options), case)
    if isinstance(value, slice):
        return slice(*(_settle(part, case) for part in (value.start, value.stop, value.step)))
    if isinstance(value, (tuple, list)):
        items: list[Any] = []
        for item in value:
            if isinstance(item, _SIZES):
                items.append(item)
            elif isinstance(item, Run):
                items += _unroll(item, case, isinstance(value, list) and len(value) == 1)
            else:
                items.append(_settle(item, case))
        return items if isinstance(value, list) else tuple(items)
    return value


def _unroll(run: Run, case: _Case, in_list: bool) -> list[Any]:
    if type(tie := run.key) is Tie:
        count = len(_unroll(tie.run, case, False)) * tie.each + tie.more
        return [_settle(run.item, case)] * count
    if run.name is None:
        case.open_ended |= not isinstance(run.item, Spec)
        # An empty list has no kind of its own to tell, so a list is taken to hold something.
        lengths = [n for n in case.lengths if n or not in_list]
        count = choose(TENSOR_COUNTS if isinstance(run.item, Spec) else lengths)
        return [_settle(run.item, case)] * count
    key = (run.name, run.key)
    if key not in case.runs:
        case.runs[key] = run, _axes(run.name, run.key, run.loose, choose(case.lengths))
        case.open_ended |= run.loose
    return case.runs[key][1]


@functools.lru_cache(maxsize=1024)
def _axes(name: str, key: Hashable, loose: bool, count: int) -> list[Extent]:
    """A symbol for each axis of a run."""
    names = [Run(name=name).label()] if count == 1 else [f"{name}[{i}]" for i in range(count)]
    return [symbol(own, (name, key), loose) for own in names]


def is_axis_of_run(part: Symbol) -> bool:
    """Whether a symbol stands for an axis in one case, and means nothing outside it."""
    return type(part.key) is tuple


def _merged_run(sizes: list[Extent], cases: list[_Case]) -> Extent:
    """A size that is in each case the same multiple of the product of a loose run's axes."""
    for key, (run, dims) in cases[0].runs.items() if len(sizes) == len(cases) > 2 else ():
        if run.loose and all(key in case.runs for case in cases):
            with contextlib.suppress(ShapeError):
                rest = exact_div(sizes[0], math.prod(dims))
                is_whole = rest is not UNKNOWN and not any(map(is_axis_of_run, symbols(rest)))
                pairs = zip(sizes, cases, strict=True)
                if is_whole and all(s == rest * math.prod(c.runs[key][1]) for s, c in pairs):
                    return rest * symbol("?", run)
    return UNKNOWN


def _join(results: list[Any], join_dims: Callable[[list[Spec]], list[Any]]) -> Any:
    """What a rule's results, one from each case, have in common."""
    first = results[0]
    if all(isinstance(result, Spec) for result in results):
        kind = first.kind if all(spec.kind is first.kind for spec in results) else Kind.ANY
        return Spec(join_dims(results), kind, spelled=all(spec.spelled for spec in results))
    if all(isinstance(result, Run) for result in results):
        count = first.count if all(run.count == first.count for run in results) else UNKNOWN
        return Run(_join([run.item for run in results], join_dims), count=count)
    if all(isinstance(r, int | Symbolic) and not isinstance(r, bool | Kind) for r in results):
        dims = join_dims([Spec([size], Kind.INT) for size in results])
        return dims[0] if len(dims) == 1 and not isinstance(dims[0], Run) else UNKNOWN
    if all(isinstance(result, dict) and result.keys() == first.keys() for result in results):
        return {name: _join([result[name] for result in results], join_dims) for name in first}
    if not all(isinstance(result, tuple | list) for result in results):
        return first if all(result is first for result in results) else None
    are_shapes = all(type(r) is tuple and all(isinstance(n, _SIZES) for n in r) for r in results)
    if are_shapes and len(set(map(len, results))) > 1:
        return tuple(join_dims([Spec(result, Kind.INT) for result in results]))
    if len({tuple(isinstance(item, Run) for item in result) for result in results}) == 1:
        columns = [_join(list(column), join_dims) for column in zip(*results, strict=True)]
        return first._make(columns) if hasattr(first, "_make") else type(first)(columns)
    items = [item.item if isinstance(item, Run) else item for result in results for item in result]
    return (list if type(first) is list else tuple)([Run(_join(items, lambda specs: [Run()]))])


def _join_dims(specs: list[Spec], cases: list[_Case]) -> list[Any]:
    shapes = [spec.dims for spec in specs]
    if len(cases) == len(shapes) == 1 and not cases[0].runs:
        return list(shapes[0])

    def column(axis: int) -> Extent:
        first = shapes[0][axis]
        if any(map(is_axis_of_run, symbols(first))):
            return _merged_run([shape[axis] for shape in shapes], cases)
        if not (others := [shape[axis] for shape in shapes if shape[axis] is not first]):
            return first
        if any(dim != first for dim in others):
            return UNKNOWN
        if any(factors_of(dim) != factors_of(first) for dim in others):
            return merged(first, [])
        return first

    def around(run: Run, before: int, after: int) -> list[Any]:
        return [*map(column, range(before)), run, *map(column, range(-after, 0))]

    for key, (run, dims) in cases[0].runs.items():
        if dims and dims[0] in shapes[0]:
            before = shapes[0].index(dims[0])
            after = len(shapes[0]) - before - len(dims)
            if after >= 0 and all(
                key in case.runs
                and len(shape) == before + len(case.runs[key][1]) + after
                and list(shape[before : len(shape) - after]) == case.runs[key][1]
                for shape, case in zip(shapes, cases, strict=True)
            ):
                return around(run, before, after)
    least = min(map(len, shapes))
    if all(len(shape) == least for shape in shapes):
        return [column(axis) for axis in range(least)]
    splits = [around(Run(), before, least - before) for before in range(least + 1)]
    best = min(splits, key=lambda dims: dims.count(UNKNOWN))
    return best if best.count(UNKNOWN) < least else [Run()]
