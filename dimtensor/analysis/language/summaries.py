"""A layer that has run without a fault is not run again on the like, in one file.

Each class of a model is checked by itself, so its innermost layers would be run once more for each
class around them. A summary holds what a run needed and gave, in terms of `places`. It serves two
kinds of run:

- One that tries a rank shows no shapes. It takes the summary of any such run of a layer that is
  built alike, on like arguments.
- The first run of a function whose ranks are tried later is there for its shapes. For inputs of
  unknown rank it takes those of the layer's own check, which hold for any arguments.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import Any, NamedTuple

from dimtensor.analysis import ranks
from dimtensor.analysis.language.places import MAX_DEPTH, Places, Unlike
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent, has_stretch
from dimtensor.analysis.reading.syntax import parameters
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.agreement import reconcile
from dimtensor.analysis.state.joins import has_failed, with_symbols
from dimtensor.analysis.state.origins import NAMELESS, Standing, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Choice,
    Function,
    Instance,
    Test,
    Unknown,
    Value,
    leaves,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, substitute, symbol, symbols
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN

MIN_STEPS = 80
"""A shorter run is as quick as its summary."""
FAIR_STEPS = 800
"""A call that ends past its caller's budget is summarized only if it has had so many."""

_SHOWN = "shown"
"""The precedent of a method that has a summary for the runs that show shapes."""

Relations = tuple[tuple[str, Any], ...]
"""Places, each with its size in terms of others."""


class Summary(NamedTuple):
    """Its symbols are named for places. It holds nothing of the run, and so compares by value."""

    result: Any
    """Nested tuples, each of which starts with the class of what it stands for."""
    given: Relations = ()
    """What held at the start."""
    learned: Relations = ()
    free: tuple[str, ...] = ()
    """The axes of arguments that came from data, and stayed so."""
    named: tuple[tuple[str, str], ...] = ()
    """The names that the run gave to some of those."""


class Occasion:
    """A call of a layer, or its own check, from just before it runs."""

    def __init__(self, m: Machine, function: Function, arguments: dict[str, Value]) -> None:
        self.m, self.steps, self.faults = m, m.steps, len(m.faults)
        self.places = places = Places(m, arguments)
        self._has_defaults = any(default for _, default in parameters(function.node.args))
        self._node = function.node
        layer = function.node, m.is_guessing, places.build
        self._as_called = layer, "called", places.arguments
        self._as_checked = layer, "checked", places.shaped

    @classmethod
    def of(
        cls, m: Machine, function: Function, arguments: dict[str, Value], is_own_check: bool = False
    ) -> Occasion | None:
        """None unless it is a layer, in a run that has a use for summaries."""
        if not (m.is_guessing or m.is_cursory) or m.choose_rank:
            return None
        is_method = ranks.is_layer(function) and not function.scope.function
        if not (is_method and type(next(iter(arguments.values()), None)) is Instance):
            return None
        if m.is_guessing or is_own_check or m.precedents.get((_SHOWN, function.node)):
            with contextlib.suppress(Unlike):
                return cls(m, function, arguments)
        return None

    def recall(self) -> Value:
        """What the call gives by a summary, or `MISSING`."""
        m, places = self.m, self.places
        keys = [self._as_called] * m.is_guessing
        # A call takes the defaults for granted, and so may find what the layer's own check cannot.
        is_first_call = self._has_defaults and not m.in_callee
        if not ((places.has_constants or is_first_call) if m.is_guessing else places.axes):
            keys.append(self._as_checked)
        for summary in filter(None, map(m.precedents.get, keys)):
            mark = m.mark()
            with contextlib.suppress(Unlike, ShapeError):
                return _Reader(m, places).result(summary)
            m.undo(mark)
        return MISSING

    def keep(self, result: Value, is_own_check: bool) -> None:
        """Summarize the run that has just ended."""
        m, key = self.m, self._as_checked if is_own_check else self._as_called
        is_whole = is_own_check or (
            m.is_guessing and not m.budget < m.steps < self.steps + FAIR_STEPS
        )
        has_passed = result is not MISSING and len(m.faults) == self.faults and not m.muted
        has_passed &= not (m.is_guessing and m.is_far_fetched)
        if is_whole and has_passed and m.steps >= self.steps + MIN_STEPS:
            with contextlib.suppress(Unlike, ShapeError):
                if m.precedents.get(key) is None:
                    m.precedents[key] = _Writer(m, self.places).summary(result)
                    if not m.is_guessing:
                        m.precedents[_SHOWN, self._node] = True


class _Writer:
    def __init__(self, m: Machine, places: Places) -> None:
        self.m, self.places = m, places
        self.names: dict[Any, Any] = {}
        """For a size, a symbol that is named for the first place with it. For a run, the place."""
        self.others: dict[Any, int] = {}
        """A number for each size and run of the result that has no place."""

    def summary(self, result: Value) -> Summary:
        m, places = self.m, self.places
        before = {
            place: unknowns.as_size(size) if type(size) is Unknown else size
            for place, size in places.sizes.items()
            if isinstance(size, Poly) or (type(size) is Unknown and unknowns.is_size(size))
        }
        after = {place: m.resolve(size) for place, size in before.items()}
        given, ended = self._related(before) if m.is_guessing else {}, self._related(after)
        for place, run in places.sizes.items():
            dims = m.resolve_all([run]) if type(run) is Run else None
            if dims and len(dims) == 1 and type(dims[0]) is Run and dims[0].name:
                self.names[dims[0]] = place
            elif dims is not None and not (m.is_guessing or has_stretch(dims)):
                raise Unlike  # the caller would learn a rank
        if not m.is_guessing:
            if self._is_vague(result[0] if type(result) is tuple and result else result):
                raise Unlike  # it may well tell more with a caller's arguments
            return Summary(self._form(result, 0))
        free = [place for place in places.axes if place in after and place not in ended]
        if not all(_is_from_data(after[place]) for place in free):
            raise Unlike  # it may have met a setting that has no place
        learned = [row for row in ended.items() if after[row[0]] != before[row[0]]]
        fixed = [place for place in places.axes if place in ended]
        tensors = [place.rpartition(".")[0] for place in fixed]
        for place, tensor in zip(fixed, tensors, strict=True):
            is_bound = _is_from_data(before[place]) and not _is_from_data(after[place])
            if is_bound and tensors.count(tensor) > 1:
                raise Unlike  # it passed by taking a second axis for a setting, which may be luck
        named = [(p, after[p].label()) for p in free if after[p] != before[p] and after[p].atom]
        found = given.items(), learned, free, named
        return Summary(self._form(result, 0), *map(tuple, found))  # type: ignore[arg-type]

    def _related(self, sizes: dict[str, Any]) -> dict[str, Any]:
        """Each size that follows from those in other places. The others get `names`."""
        self.names, found = {}, {}
        for place, size in sorted(sizes.items(), key=lambda row: as_atom(row[1]) is None):
            if (written := self._written(size)) is None:
                self.names[size] = symbol(place)
            else:
                found[place] = written
        return found

    def _written(self, size: Any) -> Any:
        """A size in terms of places, or None."""
        if size is UNKNOWN:
            raise Unlike
        if not isinstance(size, Poly):
            return size
        name = self.names.get(size)
        if not size.factors and (name is not None or type(size.atom) is Symbol):
            return name
        parts: Any = {part: self.names.get(symbol(*part)) for part in symbols(size)}
        return name if None in parts.values() else substitute(size, parts)

    def _is_vague(self, value: Value) -> bool:
        return any(
            type(leaf) is Unknown
            or (type(leaf) is Array and any(map(is_nameless, self.m.resolve_all(leaf.dims)[-1:])))
            for leaf in leaves(self.m.narrow(value))
        )

    def _form(self, value: Value, depth: int) -> Any:
        m = self.m
        cls = type(value := unknowns.settled(m, m.narrow(value)))
        if depth > MAX_DEPTH or has_failed(value):
            raise Unlike
        if value is None or cls in (bool, int, str):
            return None, value
        if cls is Array:
            dims = m.resolve_all(value.dims)
            if value.source and (type(value.source) is not Array or 1 in dims):
                raise Unlike  # what it was made from says whether it may stretch
            rest = value.kind, value.library, value.reason, value.untyped, value.spelled, value.held
            return Array, tuple(map(self._form_of_axis, dims)), *rest
        if cls is tuple:
            return tuple, *(self._form(item, depth + 1) for item in value)
        if cls is Choice:
            test = value.test
            if m.is_guessing and test.default is None and not test.vague and self._has_rank(value):
                raise Unlike  # a fault counts or not by the test that picks it
            sides = (value.no, value.yes) if test.default is False else (value.yes, value.no)
            is_usual = test.default is not None and not (test.vague and test.negated.vague)
            if m.is_guessing and is_usual:  # no fault on the other side would count
                sides = sides[0], Unknown("")
            return Choice, is_usual, *(self._form(side, depth + 1) for side in sides)
        if cls is Instance and value.cls.record and not (value.given or value.cls.parameters):
            slots = [(name, self._form(one, depth + 1)) for name, one in value.slots.items()]
            return Instance, value.cls, *slots
        if cls is Unknown:
            return Unknown, value.reason
        if cls is Test or (cls is Instance and not self._has_rank(value)):
            return Unknown, "it comes from a layer that has been checked"
        raise Unlike

    def _has_rank(self, value: Value, depth: int = 0) -> bool:
        """Whether it holds a tensor of known rank."""
        if type(value) is Array:
            return not has_stretch(self.m.resolve_all(value.dims))
        inner = leaves(value) if type(value) is Choice else value if type(value) is tuple else ()
        if type(value) is Instance and depth < 2:
            return any(self._has_rank(one, depth + 1) for one in value.slots.values())
        return any(self._has_rank(one, depth) for one in inner)

    def _form_of_axis(self, dim: Any) -> Any:
        if type(dim) is Run:
            return Run, self.names.get(dim), self.others.setdefault(dim, len(self.others))
        if dim is not UNKNOWN and (written := self._written(dim)) is not None:
            return Poly, written
        part = as_atom(dim)
        if type(part) is Symbol and not (origin_of(part).standing or origin_of(part).choice):
            name = NAMELESS if ".shape[" in part.name else part.name
            return Symbol, name, self.others.setdefault(dim, len(self.others))
        if is_nameless(dim):
            return None, UNKNOWN
        raise Unlike


class _Reader:
    def __init__(self, m: Machine, places: Places) -> None:
        self.m, self.places = m, places
        self.others: dict[Hashable, Any] = {}

    def result(self, summary: Summary) -> Value:
        if not all(_is_from_data(self._size_at(place)) for place in summary.free):
            raise Unlike
        for place, size in summary.given:
            pair = self._size_at(place), self._filled(size)
            if pair[0] != pair[1] and UNKNOWN not in pair:
                raise Unlike
        for place, size in summary.learned:
            if reconcile(self.m, self._size_at(place), self._filled(size)) is None:
                raise Unlike
        for place, name in summary.named:
            self.m.christen(self._size_at(place), name)
        return self._made(summary.result)

    def _size_at(self, place: str) -> Any:
        if (size := as_extent(self.m, self.places.sizes.get(place))) is None:
            raise Unlike
        return size

    def _filled(self, size: Any) -> Any:
        return substitute(size, {part: self._size_at(part.name) for part in symbols(size)})

    def _made(self, form: Any) -> Value:
        m, (cls, *parts) = self.m, form
        if cls is Array:
            return with_symbols(m, Array(tuple(map(self._made, parts[0])), *parts[1:]))
        if cls is Poly:
            return m.simple(self._filled(parts[0]))
        if cls is Symbol:
            return self.others.setdefault(form, m.size(parts[0], is_axis=True))
        if cls is Run:
            return self._run_at(parts[0]) or self.others.setdefault(form, m.run())
        if cls is Instance:
            instance = Instance(parts[0], m.now)
            instance.slots = {name: self._made(value) for name, value in parts[1:]}
            return instance
        if cls is Choice:
            test = m.usually() if parts[0] else m.test(vague=True)
            return Choice(test, self._made(parts[1]), self._made(parts[2]))
        if cls is tuple:
            return tuple(map(self._made, parts))
        return m.unknown(parts[0]) if cls is Unknown else parts[0]

    def _run_at(self, place: str | None) -> Run | None:
        """The run in a place, if no axis comes before it."""
        run, (tensor, _, axis) = self.places.sizes.get(place or ""), (place or "").rpartition(".")
        is_first = type(run) is Run and f"{tensor}.{int(axis) - 1}" not in self.places.sizes
        return run if is_first else None


def _is_from_data(size: Any) -> bool:
    return any(origin_of(part).standing is Standing.FREE for part in symbols(size))
