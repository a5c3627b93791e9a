"""Fits values to annotations, and so solves the variables of a signature."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from dimtensor.analysis.declared import hinting, hints
from dimtensor.analysis.declared.given import Maker, default_of
from dimtensor.analysis.declared.hints import (
    NONE,
    CallableHint,
    ClassHint,
    Hint,
    ItemsHint,
    Literally,
    MappingHint,
    SizeHint,
    Solution,
    TensorHint,
    TupleHint,
    UnionHint,
    Variable,
    key_of,
)
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.findings import Severity
from dimtensor.analysis.language import classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import Undivided, as_extent, spelled_out
from dimtensor.analysis.reading.syntax import is_stub
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.agreement import are_akin, reconcile
from dimtensor.analysis.state.display import provenance, shape_text
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.origins import Standing, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Choice,
    Class,
    Dict,
    Function,
    Instance,
    List,
    Many,
    Node,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Poly, at_least, fulfils, solve_for, symbol, symbols
from dimtensor.shapes.spec import Kind, Run, show, show_shape
from dimtensor.shapes.terms import show_operand
from dimtensor.shapes.unknown import UNKNOWN, Symbolic

MAX_SPLITS = 4


class Misfit(Exception):
    def __init__(self, message: str, code: str = "shape") -> None:
        self.message, self.code = message, code
        self.severity: Severity = "warning" if code == "shape-annotation" else "error"


class _Unlike(Misfit):
    """A value of another type altogether. That is for a type checker to report."""


@dataclass(frozen=True)
class _Subject:
    """What is being fitted, for messages."""

    name: str
    wanted: tuple[Any, ...] = ()
    found: tuple[Any, ...] = ()
    is_size: bool = False


def solve(
    m: Machine, node: Node, title: str, work: Callable[[Solver], Value], known: Solution
) -> Value:
    """Run `work` with a solver, once for each choice that it meets, and report a misfit."""

    def attempt(depth: int) -> Value:
        solver = Solver(m, node, dict(known), may_split=depth < MAX_SPLITS)
        mark = m.mark()
        try:
            return work(solver)
        except Undivided as undivided:
            m.undo(mark)
            return m.split(undivided.choice, lambda: attempt(depth + 1))
        except Misfit as misfit:
            return m.report(
                node, misfit.code, f"{title}: " * bool(title) + misfit.message, misfit.severity
            )

    return attempt(0)


def check(m: Machine, node: Node, hint: Hint, value: Value, name: str, known: Solution) -> Value:
    """Report a value that does not fit its annotation. Return the better known of the two."""

    def work(solver: Solver) -> Value:
        try:
            solver.fit(hint, value, name)
            solver.finish()
        except Misfit as misfit:  # the value keeps its shape, whatever is declared
            m.report(node, misfit.code, misfit.message, misfit.severity)
            return value
        narrowed = m.narrow(value)
        is_vague = type(narrowed) is Unknown or (type(narrowed) is Array and _is_vague(m, narrowed))
        if is_vague and isinstance(hint, TensorHint | UnionHint | TupleHint) and hint.has_shapes:
            return Maker(m, solver.solution, False, narrowed.reason).value(hint)
        return value

    fitted = solve(m, node, "", work, known)
    return Maker(m, dict(known), False).value(hint) if has_failed(fitted) else fitted


def _is_vague(m: Machine, array: Array) -> bool:
    return any(map(is_nameless, m.resolve_all(array.dims)))


class Solver:
    def __init__(self, m: Machine, node: Node, solution: Solution, may_split: bool = False) -> None:
        self.m, self.node, self.solution, self.may_split = m, node, solution, may_split
        self.sources: dict[Hashable, str] = {}
        """Where each variable was learned."""
        self.owner = ""
        """Where those that were known from the start came from."""
        self.pending: list[tuple[Poly, Any, _Subject]] = []
        self.orders: dict[Any, tuple[Any, ...]] = {}
        """The axes that were merged into each size, where it was first met."""
        self.later: list[Callable[[], None]] = []

    def fit(self, hint: Hint, value: Value, name: str) -> None:
        try:
            self._fit(hint, value, name)
        except _Unlike:
            self._give_up(hint)

    def _give_up(self, hint: Hint) -> None:
        """The variables of a hint are given, but not known: they do not take their defaults."""
        self.later.append(lambda: self._blank(hint))

    def _blank(self, hint: Hint) -> None:
        for variable in hint.variables:
            self.sources.setdefault(variable, "")

    def _fit(self, hint: Hint, value: Value, name: str) -> None:
        m = self.m
        value = unknowns.settled(m, m.narrow(value))
        if isinstance(hint, Variable):
            self.solution.setdefault((hints.VALUE, hint), value)
        elif isinstance(hint, Literally) and type(value) is int and value not in hint.values:
            raise _Unlike("")
        elif not hint.has_shapes or has_failed(value):
            return
        elif type(value) is Choice:
            self._fit_choice(hint, value, name)
        elif isinstance(hint, UnionHint):
            self._fit_union(hint, value, name)
        elif isinstance(hint, TensorHint) and type(value) in (Array, Unknown):
            self._fit_tensor(hint, value, name)
        elif isinstance(hint, SizeHint) and (size := as_extent(m, value)) is not None:
            self._match(hint.dim, size, _Subject(name, (hint.dim,), (size,), is_size=True))
        elif isinstance(hint, CallableHint) and value is not None:
            self.later.append(lambda: self._fit_callable(hint, value, name))
        elif isinstance(hint, ClassHint) and type(value) is Instance:
            self._fit_instance(hint, value, name)
        elif type(value) is Unknown:
            self._give_up(hint)
        elif isinstance(hint, MappingHint) and type(value) is Dict:
            for pairs in leaves(m.narrow(value.items)):
                for pair in pairs:
                    self.fit(hint.item, (pair.item if type(pair) is Many else pair)[1], name)
        elif isinstance(hint, TupleHint | ItemsHint) and isinstance(value, tuple | List):
            items = m.narrow(value.items) if type(value) is List else value
            self._fit_items(hint, items, name)
        else:
            raise _Unlike("")

    def _fit_choice(self, hint: Hint, choice: Choice, name: str) -> None:
        options = [leaf for leaf in leaves(choice) if leaf is not None]
        if isinstance(hint, SizeHint) and as_extent(self.m, choice) is not None:
            self._fit(hint, as_extent(self.m, choice), name)
        elif len(options) == 1:
            self.later.append(lambda: self._fit_if_given(hint, options[0], name))
        elif self.may_split:
            raise Undivided(choice)
        else:
            self._give_up(hint)

    def _fit_if_given(self, hint: Hint, value: Value, name: str) -> None:
        """Check what may also be None. It solves nothing, unless None is not allowed."""
        before = dict(self.solution)
        self.fit(hint, value, name)
        self._settle()
        if isinstance(hint, UnionHint) and NONE in hint.options:
            self.solution = before

    def _fit_union(self, hint: UnionHint, value: Value, name: str) -> None:
        options = [option for option in hint.options if option is not NONE]
        if value is None:
            return
        if len(options) == 1:
            self._fit(options[0], value, name)
            return
        misfits, fitting = [], []
        for option in options:
            if _is_plainly_not(option, value):
                continue
            mark, saved = self.m.mark(), self._state()
            try:
                self._fit(option, value, name)
                self._settle()
                fitting.append(option)
            except Misfit as misfit:
                misfits.append(misfit)
            finally:
                self.m.undo(mark)
                self.solution, self.sources, self.pending, self.later = saved
        if len(fitting) == 1 or (fitting and type(value) is Array and not value.run):
            self._fit(fitting[0], value, name)
        elif fitting:
            self._give_up(hint)
        else:
            misfits.sort(
                key=lambda one: (isinstance(one, _Unlike), "the ranks differ" in one.message)
            )
            raise misfits[0] if misfits else _Unlike("")

    def _state(self) -> tuple[Any, Any, Any, Any]:
        return dict(self.solution), dict(self.sources), [*self.pending], [*self.later]

    def _fit_items(self, hint: TupleHint | ItemsHint, items: Value, name: str) -> None:
        if type(items) is Choice:
            self._fit_choice(hint, items, name)
            return
        items = spelled_out(self.m, items)
        wanted = hint.items if isinstance(hint, TupleHint) else (Many(hint.item),)
        if len(wanted) == 1 and type(wanted[0]) is Many:
            wanted = (wanted[0].item,) * len(items)
            items = tuple(item.item if type(item) is Many else item for item in items)
        if len(wanted) != len(items) or any(map(is_stretch, (*wanted, *items))):
            raise _Unlike("")
        for place, (part, item) in enumerate(zip(wanted, items, strict=True)):
            self.fit(part, item, f"item {place} of {name}")

    def _fit_instance(self, hint: ClassHint, instance: Instance, name: str) -> None:
        if hint.cls not in instance.cls.order:
            self._fit(_as_callable(self.m, hint), instance, name)
            return
        own = arguments_of(self.m, instance, hint.cls)
        for parameter, argument in hinting.paired(hint.cls.parameters, hint.arguments).items():
            found = own.get(parameter)
            if isinstance(found, int | Symbolic):
                wanted = hints.as_dims(argument)
                label = f"{hint.cls.name}'s {parameter.name} in {name}"
                self._match(wanted[0], found, _Subject(label, wanted, (found,), is_size=True))
            else:
                self._give_up(argument)

    def _fit_callable(self, hint: CallableHint, callee: Value, name: str) -> None:
        if hint.parameters is None:
            self._blank(hint)
            return
        maker = Maker(self.m, dict(self.solution), False)
        args = tuple(maker.value(parameter) for parameter in hint.parameters)
        self.fit(hint.result, self.m.call(callee, Call(self.node, args)), f"the result of {name}")

    def _fit_tensor(self, hint: TensorHint, value: Array | Unknown, name: str) -> None:
        array = value if isinstance(value, Array) else unknowns.as_tensor(self.m, value)
        if hint.dims is None:
            return
        self.check_kind(hint, array, name)
        found = self.m.resolve_all(array.dims)
        wanted = tuple(
            (Run() if type(dim) is Run else UNKNOWN) if axis in hint.lax else dim
            for axis, dim in enumerate(hint.dims)
        )
        self._match_shape(wanted, found, _Subject(name, hint.dims, found))

    @staticmethod
    def check_kind(hint: TensorHint, array: Array, name: str) -> None:
        is_wanted = hint.library == array.library == "dimtensor" and hint.kind < Kind.FLOAT
        if (
            is_wanted
            and array.kind is not hint.kind
            and not (array.untyped and array.kind is Kind.ANY)
        ):
            wanted = "an IntTensor" if hint.kind is Kind.INT else "a BoolTensor"
            raise Misfit(f"expected {name} to be {wanted}; convert it with astype")

    # Dims.

    def _match_shape(self, wanted: Sequence[Any], found: Sequence[Any], subject: _Subject) -> None:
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
            self._refuse(subject, f"the ranks differ, {least}{more[0]} and {have}{more[1]}")
        front = min(at for at in (ours, theirs, len(wanted)) if at is not None)
        ends = [
            len(dims) - at - 1 for dims, at in ((wanted, ours), (found, theirs)) if at is not None
        ]
        back = min(ends, default=0)
        for axis in (*range(front), *range(-back, 0)):
            self._match(wanted[axis], found[axis], subject)
        rest = wanted[front : len(wanted) - back]
        if len(rest) == 1 and ours is not None and rest[0].name is not None:
            self._match_run(rest[0], found[front : len(found) - back], subject)

    def _match_run(self, run: Run, dims: Sequence[Any], subject: _Subject) -> None:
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

    def _match(self, wanted: Any, found: Any, subject: _Subject) -> None:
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
                    self.m.christen(found, variable.name)
            else:
                self._agree(known, found, subject, variable.name, self.sources.get(key, self.owner))
        elif hints.variables_in(wanted):
            self.pending.append((wanted, found, subject))
        else:
            self._agree(wanted, found, subject)

    def _agree(self, a: Any, b: Any, subject: _Subject, name: str = "", source: str = "") -> None:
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
        if reconcile(m, a, b) is not None and not _only_rounds(m, a, b):
            return
        reason = f"the dims differ, {show(a)} and {show(b)}"
        if name and source:
            reason = f"{name} is {show(a)} in {source}, but {show(b)} in {subject.name}"
        self._refuse(
            subject, reason + provenance(a, b), "shape-annotation" if are_akin(a, b) else "shape"
        )

    def _refuse(self, subject: _Subject, reason: str, code: str = "shape") -> None:
        try:
            wanted = self.m.resolve_all(hints.filled(subject.wanted, self.solution))
        except ShapeError:
            wanted = subject.wanted
        ours, theirs = show_shape(wanted), shape_text(self.m, subject.found)
        if subject.is_size:
            ours, theirs = show(wanted[0]), show(subject.found[0])
        raise Misfit(f"expected {subject.name} to be {ours}, got {theirs}: {reason}", code)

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
        for variable, name in left_out:
            is_given = variable in self.sources and variable not in self.solution
            if not is_given and (size := default_of(self.m, variable, self.solution)) is not None:
                source, found = self.sources.get(variable, ""), self.solution.get(variable, size)
                self.solution[variable], self.sources[variable] = size, f"the default of {name}"
                self._match(variable.dim, found, _Subject(source, (size,), (found,), is_size=True))
                self._settle()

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


def _as_callable(m: Machine, hint: ClassHint) -> Hint:
    """What a protocol with `__call__` asks for."""
    method = classes.find(m, hint.cls, "__call__")[0]
    if type(method) is not Function or not is_stub(method.node):  # type: ignore[arg-type]
        raise _Unlike("")
    signature = signature_of(m, method)
    own = CallableHint(tuple(p.hint for p in signature.named[1:]), signature.result)
    wanted: Hint = hints.replaced(own, hinting.paired(hint.cls.parameters, hint.arguments))
    return wanted


def _only_rounds(m: Machine, a: Any, b: Any) -> bool:
    """Whether two sizes still differ as declared, though an op would leave them to run time."""
    a, b = m.resolve(a), m.resolve(b)
    parts = symbols(a) | symbols(b)
    is_rigid = all(origin_of(part).standing is Standing.RIGID for part in parts)
    return is_rigid and fulfils(b, a) is False and not any(map(m.was_tested, parts))


def _run_at(dims: Sequence[Any]) -> int | None:
    return next((axis for axis, dim in enumerate(dims) if type(dim) is Run), None)


def _is_plainly_not(hint: Hint, value: Value) -> bool:
    """Whether a value is not of an option that has no shapes, such as the `float` of a union."""
    if hint.has_shapes or hint is hints.ANY or type(value) is Unknown:
        return False
    if type(value) is Array:
        return not isinstance(hint, TensorHint | Variable | ItemsHint)
    return isinstance(hint, TensorHint) or (
        isinstance(hint, Literally) and value not in hint.values
    )


def arguments_of(m: Machine, instance: Instance, cls: Class) -> Solution:
    """What the type variables of one of an object's classes stand for."""
    if cls not in instance.arguments:
        found: Solution = {}
        for base, own in instance.arguments.items():  # solved by the constructor of a base
            listed = hinting.paired(base.parameters, cls.base_arguments.get(base, ()))
            found |= {v: own[p] for p, v in listed.items() if isinstance(v, Variable) and p in own}
        for heir in instance.cls.order:
            if listed := heir.base_arguments.get(cls):
                known = arguments_of(m, instance, heir)
                for parameter, argument in hinting.paired(cls.parameters, listed).items():
                    try:
                        dims = hints.filled(hints.as_dims(argument), known)
                    except ShapeError:
                        continue
                    if not any(map(hints.variables_in, dims)) and UNKNOWN not in dims:
                        found[parameter] = dims if parameter.is_variadic else dims[0]
                break
        if not found:  # the constructor may not have solved them yet
            return found
        instance.arguments[cls] = found
    return instance.arguments[cls]
