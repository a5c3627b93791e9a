"""Solves the dims of a signature from the shapes of its arguments."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass, replace

from dimtensor.dims import ShapeError
from dimtensor.mypy_plugin.dimtypes import Dims, Origin, is_dynamic
from dimtensor.shapes import algebra
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, equal, fulfils, symbols
from dimtensor.shapes.spec import Run, show, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent


@dataclass(frozen=True)
class Site:
    """One comparison of what is wanted with what is given, as messages describe it."""

    name: str
    wanted: Dims
    given: Dims
    is_shape: bool = True
    holder: str = ""  # the generic class whose arguments the dims are

    def __str__(self) -> str:
        return (
            f"expected {self.name} to be {self._spell(self.wanted)}, got {self._spell(self.given)}"
        )

    def _spell(self, dims: Dims) -> str:
        listed = ", ".join(map(show, dims))
        if self.holder:
            return f"{self.holder}[{listed}]"
        return show_shape(dims) if self.is_shape else listed


class Mismatch(Exception):
    """An argument that does not fit. `axis` indexes the wanted shape, where one is at fault."""

    def __init__(self, reason: str, site: Site | None = None, axis: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.site, self.axis = reason, site, axis
        self.hint = ""
        self.dims: tuple[Extent, Extent] | None = None

    def __str__(self) -> str:
        text = self.reason if self.site is None else f"{self.site}: {self.reason}"
        return f"{text}; {self.hint}" if self.hint else text


def _is_free(key: Hashable) -> bool:
    return isinstance(key, Origin) and key.free


def free_symbols(dim: Extent) -> set[Symbol]:
    return {symbol for symbol in symbols(dim) if _is_free(symbol.key)}


class Equations:
    """What the arguments seen so far say of the free symbols and runs."""

    def __init__(self) -> None:
        self.values: dict[Symbol, Extent] = {}
        self.runs: dict[Hashable, Dims] = {}
        self.trusted: list[Site] = []  # where a Dyn was taken to be some particular dim
        self._sources: dict[Hashable, str] = {}
        self._waiting: list[tuple[Extent, Extent, Site, int]] = []

    def fork(self) -> Equations:
        twin = Equations()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def merge(self, forks: list[Equations]) -> None:
        """Learn what holds in each of the forks. Where they differ, a symbol is Dyn."""
        for symbol in {symbol for fork in forks for symbol in fork.values}:
            first, *others = (fork.values.get(symbol, UNKNOWN) for fork in forks)
            self.values[symbol] = first if all(first == other for other in others) else UNKNOWN
        for key in {key for fork in forks for key in fork.runs}:
            run, *rest = (fork.runs.get(key) for fork in forks)
            self.runs[key] = run if run is not None and all(run == r for r in rest) else [Run()]
        for fork in forks:
            self._sources |= fork._sources

    def match(self, site: Site) -> None:
        """Make the given shape the wanted one."""
        self._match(site.wanted, site.given, site, numbered=True)

    def _match(self, wanted: Dims, given: Dims, site: Site, *, numbered: bool) -> None:
        run = next((dim for dim in wanted if isinstance(dim, Run)), None)
        fixed, middle = _align(wanted, given, site)
        axes = [axis for axis, dim in enumerate(wanted) if dim is not run]
        for axis, have in zip(axes, fixed, strict=True):
            want = wanted[axis]
            assert not isinstance(want, Run)
            self._equate(want, have, site, axis if numbered else -1)
        if run is None or run.name is None:
            return
        if _is_free(run.key):
            self._bind_run(run, middle, site)
        elif not _may_be(middle, run):
            raise Mismatch(f"{show_shape(middle)} is not {run.label()}", site)

    def _bind_run(self, run: Run, given: Dims, site: Site) -> None:
        known = self.runs.setdefault(run.key, given)
        source = self._sources.setdefault(run.key, site.name)
        if known is given:
            return
        try:
            self._match(known, given, site, numbered=False)
        except Mismatch:
            places = f"{show_shape(known)} in {source}, but {show_shape(given)} in {site.name}"
            raise Mismatch(f"{run.label()} is {places}", site) from None
        if _vagueness(given) < _vagueness(known):
            self.runs[run.key], self._sources[run.key] = given, site.name

    def _equate(self, want: Extent, have: Extent, site: Site, axis: int) -> None:
        free = free_symbols(want)
        if have is UNKNOWN and want is not UNKNOWN and (not free or free <= self.values.keys()):
            self.trusted.append(site)
        if not free:
            self._compare(want, have, want, site, axis)
        elif isinstance(symbol := as_atom(want), Symbol):
            if self.values.get(symbol, UNKNOWN) is UNKNOWN:
                self.values[symbol], self._sources[symbol] = have, site.name
            else:
                self._compare(self.values[symbol], have, want, site, axis)
        else:
            self._waiting.append((want, have, site, axis))

    def _compare(self, value: Extent, have: Extent, want: Extent, site: Site, axis: int) -> None:
        if (fulfils(have, want) if value is want else equal(value, have)) is not False:
            return
        if source := self._sources.get(as_atom(want)):
            reason = f"{show(want)} is {show(value)} in {source}, but {show(have)} in {site.name}"
        elif free_symbols(want):
            reason = f"{show(want)} is {show(value)} here, not {show(have)}"
        else:
            where = f"the dims of axis {_from_an_end(site, axis)}" if site.is_shape else "the dims"
            reason = f"{where} differ, {show(value)} and {show(have)}"
        if list(map(show, site.wanted)) == list(map(show, site.given)):
            # The caller has the same names for other dims, so those are what tells them apart.
            solved = [dim if isinstance(dim, Run) else self._known(dim) for dim in site.wanted]
            site = replace(site, wanted=solved)
        mismatch = Mismatch(reason, site, axis)
        mismatch.dims, mismatch.hint = (value, have), _hint(site, value, have)
        raise mismatch

    def solve(self) -> None:
        """Settle the arithmetic, in whichever order lets each equation have one unknown."""
        while ready := [entry for entry in self._waiting if len(self._unknowns(entry[0])) < 2]:
            entry = min(ready, key=lambda entry: len(self._unknowns(entry[0])))
            self._waiting.remove(entry)
            try:
                self._settle(*entry)
            except ShapeError as error:
                raise Mismatch(f"in {show(entry[0])}, {error}", entry[2]) from None

    def _unknowns(self, dim: Extent) -> set[Symbol]:
        return {s for s in free_symbols(dim) if self.values.get(s, UNKNOWN) is UNKNOWN}

    def _known(self, dim: Extent) -> Extent:
        known = {symbol: value for symbol, value in self.values.items() if value is not UNKNOWN}
        return algebra.substitute(dim, known)

    def _settle(self, want: Extent, have: Extent, site: Site, axis: int) -> None:
        rest = self._known(want)
        if not (unknowns := free_symbols(rest)):
            self._compare(rest, have, want, site, axis)
            return
        (symbol,) = unknowns
        value = algebra.solve_for(symbol, rest, have)
        if isinstance(value, int) and value < 0:
            raise ShapeError(f"{symbol.name} would be {value}")
        self.values[symbol], self._sources[symbol] = value, site.name

    def give_up(self) -> None:
        """What is left has several unknowns, which are thus Dyn."""
        for want, *_ in self._waiting:
            self.values |= dict.fromkeys(self._unknowns(want), UNKNOWN)
        self._waiting.clear()


def _align(wanted: Dims, given: Dims, site: Site) -> tuple[list[Extent], Dims]:
    """The given dim for each wanted one that is not a run, and what is left for the run."""
    want_at, have_at = _run_index(wanted), _run_index(given)
    count = len(wanted) - (want_at is not None)
    if have_at is None:
        fits = len(given) >= count if want_at is not None else len(given) == count
    elif is_dynamic(given[have_at]):
        fits = want_at is not None or len(given) - 1 <= count
    else:
        fits = want_at is not None and len(given) - 1 >= count
    if not fits:
        least = f"at least {count}" if want_at is not None else str(count)
        named = have_at is not None and not is_dynamic(given[have_at])
        have = f"{'at least ' * (have_at is not None)}{len(given) - (have_at is not None)}"
        reason = f"the ranks differ, {least} and {have}"
        raise Mismatch(f"the rank is not known to be {least}" if named else reason, site)
    if want_at is None:
        at = len(given) if have_at is None else have_at
        filled = [*given[:at], *[UNKNOWN] * (count - len(given) + 1) * (at < len(given))]
        return _extents([*filled, *given[at + 1 :]]), []
    head, rest = _peel(given, want_at)
    tail, rest = _peel(rest[::-1], count - want_at)
    return [*head, *tail[::-1]], rest[::-1]


def _peel(dims: Dims, count: int) -> tuple[list[Extent], Dims]:
    """The first dims of a shape, and the rest. Past a run, nothing is certain of either."""
    at = _run_index(dims[:count])
    if at is None:
        return _extents(dims[:count]), dims[count:]
    return [*_extents(dims[:at]), *[UNKNOWN] * (count - at)], [Run(), *dims[count + 1 :]]


def _extents(dims: Dims) -> list[Extent]:
    return [UNKNOWN if isinstance(dim, Run) else dim for dim in dims]


def _run_index(dims: Dims) -> int | None:
    return next((i for i, dim in enumerate(dims) if isinstance(dim, Run)), None)


def _may_be(given: Dims, run: Run) -> bool:
    runs = [dim for dim in given if isinstance(dim, Run)]
    if runs and runs[0].name is None:
        return True
    return len(given) == 1 and bool(runs) and runs[0].key == run.key


def _vagueness(dims: Dims) -> tuple[bool, int]:
    return any(isinstance(d, Run) and is_dynamic(d) for d in dims), sum(map(is_dynamic, dims))


def _from_an_end(site: Site, axis: int) -> int:
    run = _run_index(site.wanted)
    return axis if run is None or axis < run else axis - len(site.wanted)


def _hint(site: Site, want: Extent, have: Extent) -> str:
    wanted, given = (sorted(map(show, dims)) for dims in (site.wanted, site.given))
    if site.is_shape and wanted == given and len(set(wanted)) > 1:
        return "are the axes in the wrong order?"
    if show(want) == show(have):
        return "they share a name, but belong to different functions or classes"
    if isinstance(as_atom(have), Symbol) and not isinstance(want, Poly) and want != 1:
        return "if it is always that size, say so with realize"
    return ""
