"""Matches the dims of an annotation with those of a value, and solves for its variables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dimtensor.analysis.declared import hints
from dimtensor.analysis.declared.given import LIKELY_BATCH, default_of
from dimtensor.analysis.declared.hints import (
    Hint,
    Solution,
    Variable,
    key_of,
)
from dimtensor.analysis.findings import Severity
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.agreement import are_mixed_up, reconcile
from dimtensor.analysis.state.display import provenance, shape_text
from dimtensor.analysis.state.naming import are_akin
from dimtensor.analysis.state.origins import Standing, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    Node,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import (
    Poly,
    Symbol,
    as_atom,
    at_least,
    fulfils,
    solve_for,
    symbol,
    symbols,
)
from dimtensor.shapes.spec import Run, show, show_shape
from dimtensor.shapes.terms import show_operand
from dimtensor.shapes.unknown import UNKNOWN, Symbolic

About = Literal["ranks", "sizes"] | None
"""What differs."""


class Misfit(Exception):
    def __init__(self, message: str, code: str = "shape", about: About = None) -> None:
        self.message, self.code, self.about = message, code, about
        self.severity: Severity = "warning" if code == "shape-annotation" else "error"


@dataclass(frozen=True)
class Subject:
    """What is being fitted, for messages."""

    name: str
    wanted: tuple[Any, ...] = ()
    found: tuple[Any, ...] = ()
    is_size: bool = False
    is_object: bool = False
    """Whether it is no tensor, and so may be of a subclass that keeps two axes equal."""


class Matcher:
    def __init__(self, m: Machine, node: Node, solution: Solution, may_split: bool = False) -> None:
        self.m, self.node, self.solution, self.may_split = m, node, solution, may_split
        self.sources: dict[Hashable, str] = {}
        """Where each variable was learned."""
        self.owner = ""
        """Where those that were known from the start came from."""
        self.has_warned = False
        """Whether a loose annotation has been reported, so that the call goes on in spite of it."""
        self.pending: list[tuple[Poly, Any, Subject]] = []
        self.orders: dict[Any, tuple[Any, ...]] = {}
        """The axes that were merged into each size, where it was first met."""
        self.later: list[Callable[[], None]] = []
        self.last: list[Callable[[], None]] | None = []
        """What waits for the defaults. None once those have been given."""
        self.stretched: dict[Hashable, list[tuple[tuple[Any, ...], Subject]]] = {}
        """What the arguments have for each `*#batch` and each `#n`."""
        self.present: dict[Hashable, bool] = {}
        """For each name in a union, whether the option that its argument took has it."""
        self.batches: list[Sequence[Any]] = []
        """What the arguments have for each `...` and `*batch`."""

    def tie(self, named: Sequence[Any], found: Sequence[Any]) -> bool:
        """Take some dims to be those that an annotation names. Return whether all are known."""
        m = self.m
        at, found = _run_at(named), m.resolve_all(found)
        for _ in range(0 if at is None else len(named) - at - 1):
            if len(found) < len(named) and type(found[0]) is Run and found[0].name:
                m.bind_run(found[0], (m.run(like=origin_of(found[0])), m.size(is_axis=True)))
                found = m.resolve_all(found)
        if at is None and _run_at(found) == 0 and found[0].name and len(found) <= len(named) + 1:
            m.bind_run(found[0], named[: len(named) - len(found) + 1])
            found = m.resolve_all(found)
        if at == 0 and _run_at(found) is None and len(found) >= len(named) - 1:
            named, found, at = named[1:], found[len(found) - len(named) + 1 :], None
        if len(found) != len(named) or _run_at(found) != at:
            return False
        for ours, theirs in zip(named, found, strict=True):
            if type(theirs) is not Run:
                m.assume_equal(theirs, ours)
            elif theirs.name and theirs is not ours:
                m.bind_run(theirs, [ours])
        return UNKNOWN not in found

    def _match_shape(self, wanted: Sequence[Any], found: Sequence[Any], subject: Subject) -> None:
        m = self.m
        wanted, found = m.resolve_all(wanted), m.resolve_all(found)
        ours, theirs = _run_at(wanted), _run_at(found)
        if (
            ours is None
            and theirs is not None
            and found[theirs].loose
            and len(wanted) >= len(found) - 1
        ):
            m.learn_rank(found[theirs], len(wanted) - len(found) + 1)
            found, theirs = m.resolve_all(found), None
        is_open = theirs is not None and (found[theirs].name is None or found[theirs].loose)
        least, have = len(wanted) - (ours is not None), len(found) - (theirs is not None)
        if (
            (ours is None and have > least)
            or (theirs is None and have < least)
            or (theirs is not None and not is_open and (ours is None or have < least))
        ):
            more = [" or more" * (at is not None) for at in (ours, theirs)]
            ranks = f"{least}{more[0]} and {have}{more[1]}"
            self._refuse(subject, f"the ranks differ, {ranks}", about="ranks")
        front = min(at for at in (ours, theirs, len(wanted)) if at is not None)
        ends = [
            len(dims) - at - 1 for dims, at in ((wanted, ours), (found, theirs)) if at is not None
        ]
        back = min(ends, default=0)
        for axis in (*range(front), *range(-back, 0)):
            self._match(wanted[axis], found[axis], subject)
        rest = wanted[front : len(wanted) - back]
        if ours is not None:
            self.batches.append(found[front : len(found) - back] if ours == 0 else (Run(),))
        if len(rest) == 1 and ours is not None and rest[0].name is not None:
            self._match_run(rest[0], found[front : len(found) - back], subject)

    def _match_run(self, run: Run, dims: Sequence[Any], subject: Subject) -> None:
        m = self.m
        if not hints.is_variable(run):
            if tuple(dims) == (run,):
                return
            theirs = dims[0] if len(dims) == 1 and type(dims[0]) is Run else None
            if theirs and theirs.name and origin_of(theirs).standing is Standing.FREE:
                m.bind_run(theirs, [run])
            elif run.loose and _run_at(dims) is None:
                m.bind_run(run, dims)
            elif not run.loose and not any(
                type(d) is Run and (d.loose or not d.name) for d in dims
            ):
                self._refuse(subject, f"{run.label()} is not {show_shape(dims)}")
            return
        key = key_of(run)
        if not isinstance(known := self.solution.get(key), tuple):
            self.solution[key], self.sources[key] = tuple(dims), subject.name
            return
        try:
            self._match_shape(known, dims, subject)
        except Misfit:
            if (source := self.sources.get(key, self.owner)) == "":
                raise
            first, second = shape_text(m, known), shape_text(m, dims)
            self._refuse(
                subject, f"{run.label()} is {first} in {source}, but {second} in {subject.name}"
            )
        if _run_at(m.resolve_all(known)) is not None and _run_at(dims) is None:
            self.solution[key] = tuple(dims)

    def _match(self, wanted: Any, found: Any, subject: Subject) -> None:
        found = self.m.resolve(found)
        if wanted is UNKNOWN or type(wanted) is Run:
            return
        if found is UNKNOWN:
            self.sources |= {key_of(part): "" for part in hints.variables_in(wanted)} | self.sources
        elif (variable := hints.lone_variable(wanted)) is not None:
            key = key_of(variable)
            known = self.solution.get(key, UNKNOWN)
            if not isinstance(known, int | Poly) or self.m.resolve(known) is UNKNOWN:
                self.solution[key], self.sources[key] = found, subject.name
                if variable.key is hints.AXIS:
                    self._check_name(variable.name, found, subject)
                    if not any(self.m.was_tested(s) or _varies_by_pass(s) for s in symbols(found)):
                        self.m.christen(found, variable.name)
            elif subject.is_object and self.sources.get(key) == subject.name and symbols(found):
                self.m.assume_equal(known, found)  # a method for square ones says that it is one
            else:
                self._agree(known, found, subject, variable.name, self.sources.get(key, self.owner))
        elif hints.variables_in(wanted):
            self.pending.append((wanted, found, subject))
        else:
            self._agree(wanted, found, subject)

    def _check_name(self, name: str, found: Any, subject: Subject) -> None:
        """Refuse a setting that has the name of another axis, if the two have changed places."""
        names = [getattr(as_atom(dim), "name", "") for dim in subject.wanted]
        settings = [as_atom(dim) for dim in subject.found]
        have = [
            s.name
            for s in settings
            if type(s) is Symbol and origin_of(s).standing is Standing.SETTING
            if not origin_of(s).tensors
        ]
        if (own := show(found)) != name and own in names and {own, name} <= set(have):
            self._refuse(subject, f"{name} and {own} have changed places")

    def _agree(self, a: Any, b: Any, subject: Subject, name: str = "", source: str = "") -> None:
        m = self.m
        a, b = m.resolve(a), m.resolve(b)
        if fulfils(b, a) is not False:
            theirs = getattr(b, "factors", ())
            ours = (
                getattr(a, "factors", ())
                or self.orders.get(a)
                or m.known.slots.get(("split", a), ())
            )
            self.orders.setdefault(a, theirs)
            if ours != theirs and sorted(map(show, ours)) == sorted(map(show, theirs)):
                orders = " and ".join("*".join(map(show_operand, one)) for one in (ours, theirs))
                orders += "; swap the axes of one before merging them"
                self._refuse(
                    subject, f"the dims were merged in different orders, {orders}", "shape-order"
                )
            return
        is_mixed_up = are_mixed_up(m, a, b, [subject.found]) or _has_moved(a, b, subject)
        is_mixed_up |= (
            a == 0 and m.is_guessing and type(as_atom(b)) is Symbol and not is_nameless(b)
        )
        if not is_mixed_up and reconcile(m, a, b) is not None and not _only_rounds(m, a, b):
            return
        reason = f"the dims differ, {show(a)} and {show(b)}"
        if name and source:
            reason = f"{name} is {show(a)} in {source}, but {show(b)} in {subject.name}"
        code = "shape-annotation" if are_akin(a, b) else "shape"
        if code == "shape" or not self.has_warned:
            self._refuse(subject, reason + provenance(a, b), code, "sizes")

    def _refuse(
        self, subject: Subject, reason: str, code: str = "shape", about: About = None
    ) -> None:
        # An axis keeps its name if it has only now been given a size.
        own = {key for key, source in self.sources.items() if source == subject.name}
        known = {k: v for k, v in self.solution.items() if k not in own or type(k) is not tuple}
        try:
            wanted = self.m.resolve_all(hints.filled(subject.wanted, known))
        except ShapeError:
            wanted = subject.wanted
        ours, theirs = show_shape(wanted), shape_text(self.m, subject.found)
        if subject.is_size:
            ours, theirs = show(wanted[0]), show(subject.found[0])
        raise Misfit(f"expected {subject.name} to be {ours}, got {theirs}: {reason}", code, about)

    def _settle(self) -> None:
        """Check or solve the arithmetic in which at most one variable is left."""
        while ready := [row for row in self.pending if len(self._open(row[0])) < 2]:
            wanted, found, subject = ready[0]
            self.pending.remove(ready[0])
            try:
                (rest,) = hints.filled((wanted,), self.solution)
                if not (left := hints.variables_in(rest)):
                    self._agree(rest, found, subject)
                elif (size := solve_for(left[0], rest, self.m.resolve(found))) is UNKNOWN:
                    self.sources.setdefault(key_of(left[0]), "")
                elif isinstance(size, int) and size < 0:
                    raise ShapeError(f"{show(found)} is too small")
                else:
                    size = int(size) if isinstance(size, int) else size
                    self._match(symbol(left[0].name, left[0].key), size, subject)
            except ShapeError as error:
                self._refuse(subject, str(error))

    def _open(self, wanted: Poly) -> list[Any]:
        parts = hints.variables_in(wanted)
        return [p for p in parts if not isinstance(self.solution.get(key_of(p)), int | Symbolic)]

    def finish(self, left_out: Sequence[tuple[Variable, str]] = ()) -> None:
        """Solve what is left. The variables of `left_out` arguments take their defaults."""
        self._settle()
        while self.later:
            self.later.pop(0)()
            self._settle()
        self._stretch()
        for variable, name in left_out:
            is_given = variable in self.sources and variable not in self.solution
            try:
                size = None if is_given else default_of(self.m, variable, self.solution)
            except ShapeError as error:  # the default is arithmetic on the others
                raise Misfit(f"{error}, as the default of {name} needs") from None
            if size is not None:
                source, found = self.sources.get(variable, ""), self.solution.get(variable, size)
                self.solution[variable], self.sources[variable] = size, f"the default of {name}"
                self._match(variable.dim, found, Subject(source, (size,), (found,), is_size=True))
                self._settle()
        waiting, self.last = self.last or [], None
        for fit in waiting:
            fit()
        batches = [self.m.resolve_all(dims) for dims in self.batches] * self.m.is_guessing
        if batches and all(_run_at(dims) is None for dims in batches):
            self.solution[LIKELY_BATCH] = max(batches, key=len)
        elif self.owner and not self.batches:  # a method that is given no batch has its object's
            self.solution = self.m.known.slots.get(LIKELY_BATCH, {}) | self.solution

    def _stretch(self) -> None:
        for key, found in self.stretched.items():
            is_run = type(key) is tuple and key[1]
            (self._broadcast if is_run else self._broadcast_axis)(key, found)

    def _broadcast_axis(self, key: Any, found: list[tuple[tuple[Any, ...], Subject]]) -> None:
        """The sizes that arguments have for one `#n` are equal, but for those that may be 1."""
        m = self.m
        whole, source = self.solution.get(key), self.sources.get(key, self.owner)
        for (size,), subject in found:
            if (size := m.resolve(size)) == 1 or size is UNKNOWN:
                continue
            if whole is None or m.resolve(whole) == 1:
                whole, source = size, subject.name
            elif reconcile(m, whole, size, stretches=True) is None:
                both = f"{show(m.resolve(whole))} in {source}, but {show(size)} in {subject.name}"
                self._refuse(subject, f"{key[0]} is {both}{provenance(whole, size)}", about="sizes")
            if all(origin_of(part).standing for part in symbols(size)):
                self.solution.setdefault(key, size)

    def _broadcast(self, key: Hashable, found: list[tuple[tuple[Any, ...], Subject]]) -> None:
        """The axes that arguments have for one `*#batch` must stretch to each other."""
        m, whole = self.m, self.solution.get(key, ())
        for own, subject in found:
            long, short = sorted(map(m.resolve_all, (whole, own)), key=len, reverse=True)
            if Run in map(type, (*long, *short)):
                if short and (long != short or any(type(d) is Run and not d.name for d in long)):
                    self.solution.setdefault(key, (m.run(),))
                    return
                whole = long
                continue
            met = []
            for a, b in zip(long[len(long) - len(short) :], short, strict=True):
                if 1 not in (a, b) and reconcile(m, a, b, stretches=True) is None:
                    shapes = f"{shape_text(m, whole)} and {shape_text(m, own)}"
                    self._refuse(subject, f"{shapes} do not broadcast{provenance(a, b)}")
                met.append(
                    b if a == 1 else a if b == 1 or m.resolve(a) == m.resolve(b) else UNKNOWN
                )
            whole = (*long[: len(long) - len(short)], *met)
        self.solution.setdefault(key, whole)

    def check_result(self, hint: Hint, where: str = "the result") -> None:
        """Raise if the solved sizes break a `Div` in a hint, or make a dim negative."""
        for dim in hints.dims_in(hint):
            if isinstance(dim, Poly) and not hints.lone_variable(dim):
                solved = {key: self.m.resolve(value) for key, value in self.solution.items()}
                try:
                    (size,) = hints.filled((dim,), solved)
                except ShapeError as error:
                    raise Misfit(f"{error}, but {where} has {show(dim)}") from None
                if isinstance(size, int) and not at_least(size, 0):
                    raise Misfit(
                        f"an argument is too small: {where} would have {show(dim)} = {size}"
                    )


def _has_moved(wanted: Any, found: Any, subject: Subject) -> bool:
    """Whether an axis of 1 that an annotation asks for is in the place of one that it names."""
    if wanted != 1 or type(as_atom(found)) is not Symbol or is_nameless(found):
        return False
    ours, theirs = subject.wanted, subject.found
    return len(ours) == len(theirs) and ours.count(1) == theirs.count(1) > 0


def _varies_by_pass(part: Symbol) -> bool:
    """Whether it comes from the data in a loop, so that one name would stand for many sizes."""
    return origin_of(part).varies and origin_of(part).made_in.depth > 0


def _only_rounds(m: Machine, a: Any, b: Any) -> bool:
    """Whether two sizes still differ as declared, though an op would leave them to run time."""
    a, b = m.resolve(a), m.resolve(b)
    parts = symbols(a) | symbols(b)
    is_rigid = all(origin_of(part).standing is Standing.RIGID for part in parts)
    return is_rigid and fulfils(b, a) is False and not any(map(m.was_tested, parts))


def _run_at(dims: Sequence[Any]) -> int | None:
    return next((axis for axis, dim in enumerate(dims) if type(dim) is Run), None)
