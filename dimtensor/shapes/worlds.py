"""Runs a rule on arguments that are known only in part, by trying the cases that they allow.

A rule is written for fixed ranks and plain arguments. Under mypy an operand may be `Tensor[*Bs, D]`
and an axis any int, so `explore` runs the rule once in each *world*: each length of a `Run`, each
option of a `OneOf`, each answer to a `choose`. What all worlds agree on is the result, and only
what fails in all of them is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import factors_of, merged, symbol, symbols
from dimtensor.shapes.spec import Kind, KindError, Pattern, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Symbolic, Undecided

T = TypeVar("T")

# The first length is the one that messages show. The last two stand for every greater length.
RUN_LENGTHS = (1, 2, 0, 3, 4, 5, 6, 12, 13)
TENSOR_COUNTS = (2, 1, 3)
MAX_WORLDS = 256


@dataclass(frozen=True)
class OneOf:
    """An argument that is one of several values, as its type is a union."""

    options: tuple[Any, ...]


@dataclass(frozen=True)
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


@dataclass
class _World:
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
_WORLD: ContextVar[_World | None] = ContextVar("dimtensor_world", default=None)


def choose(options: Sequence[T]) -> T:
    """Stand in for a value that is not known: the rule is run once with each option."""
    world = _WORLD.get()
    if world is None or not options:
        raise Undecided
    depth = len(world.choices)
    taken = world.script[depth] if depth < len(world.script) else 0
    world.choices.append((taken, len(options)))
    return options[taken]


def warnings() -> dict[str, str] | None:
    """Where a rule notes, by mypy code, what is legal but nearly always a bug. None at run time."""
    world = _WORLD.get()
    return None if world is None else world.warnings


def warn(code: str, message: str) -> None:
    """Note legal code that is nearly always a bug. Only mypy reports it."""
    if (noted := warnings()) is not None:
        noted.setdefault(code, message)


def explore(
    rule: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    lengths: Sequence[int] = RUN_LENGTHS,
) -> Verdict:
    """Apply `rule` to arguments that may hold `Run`s, `OneOf`s and unknown values."""
    worlds: list[_World] = []
    try:
        for world in _visit(rule, args, kwargs, lengths):
            worlds.append(world)
            if len(worlds) > MAX_WORLDS:
                results = [w.result for w in worlds if w.error is None]
                return Verdict(_join(results, lambda specs: [Run()]) if results else None)
    except Undecided:
        return Verdict()
    passed = [world for world in worlds if world.error is None]
    failures = tuple(world.error for world in worlds if world.error)
    # Code that is generic in *Bs and works only when Bs is empty does not work.
    telling = [w for w in passed if all(dims or run.loose for run, dims in w.runs.values())]
    if not telling:
        failed = [world for world in worlds if world.error is not None]
        reasons = {str(world.error.__cause__ or world.error) for world in failed if world.error}
        # Where a rank is unknown, an error that varies with it may go away at a rank not tried.
        if len(reasons) > 1 and any(world.open_ended for world in failed):
            return Verdict(failures=failures, fails=True)
        return Verdict(error=str(failed[0].error), failures=failures, fails=True)
    shared = {
        code: message
        for code, message in telling[0].warnings.items()
        if all(code in world.warnings for world in telling)
    }
    result = _join([w.result for w in passed], lambda specs: _join_dims(specs, passed))
    ranks = {
        run: len(dims)
        for key, (run, dims) in passed[0].runs.items()
        if len(dims) + 1 in lengths[:-2]
        and all(key in w.runs and len(w.runs[key][1]) == len(dims) for w in passed)
    }
    return Verdict(result, warnings=shared, failures=failures, cases=len(worlds), ranks=ranks)


def _visit(
    rule: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], lengths: Sequence[int]
) -> Iterator[_World]:
    """Run the rule in every world, depth first."""
    script: list[int] = []
    while True:
        world = _World(script, lengths)
        token = _WORLD.set(world)
        try:
            named = {name: _settle(value, world) for name, value in kwargs.items()}
            world.result = rule(*_settle(tuple(args), world), **named)
        except (ShapeError, KindError) as error:
            world.error = _without_frames(error)
        finally:
            _WORLD.reset(token)
        yield world
        open_choices = [i for i, (taken, of) in enumerate(world.choices) if taken + 1 < of]
        if not open_choices:
            return
        script = [taken for taken, _ in world.choices[: open_choices[-1] + 1]]
        script[-1] += 1


def _without_frames(error: Exception) -> Exception:
    """A verdict is kept for long, and a traceback would keep every caller's variables with it."""
    link: BaseException | None = error
    while link is not None:
        link = link.with_traceback(None).__context__
    return error


def _settle(value: Any, world: _World) -> Any:
    """The value that `value` has in this world."""
    if isinstance(value, Spec):
        if isinstance(value, Pattern) or _OPEN.isdisjoint(map(type, value.dims)):
            return value
        return Spec(_settle(value.dims, world), value.kind, spelled=value.spelled)
    if isinstance(value, OneOf):
        return _settle(choose(value.options), world)
    if isinstance(value, slice):
        return slice(*(_settle(part, world) for part in (value.start, value.stop, value.step)))
    if isinstance(value, (tuple, list)):
        items: list[Any] = []
        for item in value:
            if isinstance(item, _SIZES):
                items.append(item)
            elif isinstance(item, Run):
                items += _unroll(item, world, isinstance(value, list) and len(value) == 1)
            else:
                items.append(_settle(item, world))
        return items if isinstance(value, list) else tuple(items)
    return value


def _unroll(run: Run, world: _World, in_list: bool) -> list[Any]:
    if run.name is None:
        world.open_ended |= not isinstance(run.item, Spec)
        # An empty list has no kind of its own to tell, so a list is taken to hold something.
        lengths = [n for n in world.lengths if n or not in_list]
        count = choose(TENSOR_COUNTS if isinstance(run.item, Spec) else lengths)
        return [_settle(run.item, world)] * count
    key = (run.name, run.key)
    if key not in world.runs:
        world.runs[key] = run, _axes(run.name, run.key, run.loose, choose(world.lengths))
        world.open_ended |= run.loose
    return world.runs[key][1]


@functools.lru_cache(maxsize=1024)
def _axes(name: str, key: Hashable, loose: bool, count: int) -> list[Extent]:
    """A symbol for each axis of a run."""
    names = [Run(name=name).label()] if count == 1 else [f"{name}[{i}]" for i in range(count)]
    return [symbol(own, (name, key), loose) for own in names]


def _join(results: list[Any], join_dims: Callable[[list[Spec]], list[Any]]) -> Any:
    """What a rule's results, one from each world, have in common."""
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


def _join_dims(specs: list[Spec], worlds: list[_World]) -> list[Any]:
    shapes = [spec.dims for spec in specs]
    if len(worlds) == len(shapes) == 1 and not worlds[0].runs:
        return list(shapes[0])
    private = {s for w in worlds for _, dims in w.runs.values() for d in dims for s in symbols(d)}

    def column(axis: int) -> Extent:
        first, *others = (shape[axis] for shape in shapes)
        if symbols(first) & private or any(dim != first for dim in others):
            return UNKNOWN
        if any(factors_of(dim) != factors_of(first) for dim in others):
            return merged(first, [])
        return first

    def around(run: Run, before: int, after: int) -> list[Any]:
        return [*map(column, range(before)), run, *map(column, range(-after, 0))]

    for key, (run, dims) in worlds[0].runs.items():
        if dims and dims[0] in shapes[0]:
            before = shapes[0].index(dims[0])
            after = len(shapes[0]) - before - len(dims)
            if after >= 0 and all(
                key in world.runs
                and len(shape) == before + len(world.runs[key][1]) + after
                and list(shape[before : len(shape) - after]) == world.runs[key][1]
                for shape, world in zip(shapes, worlds, strict=True)
            ):
                return around(run, before, after)
    least = min(map(len, shapes))
    if all(len(shape) == least for shape in shapes):
        return [column(axis) for axis in range(least)]
    splits = [around(Run(), before, least - before) for before in range(least + 1)]
    best = min(splits, key=lambda dims: dims.count(UNKNOWN))
    return best if best.count(UNKNOWN) < least else [Run()]
