"""Fits values to annotations, and so solves the variables of a signature."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dimtensor.analysis.declared import hinting, hints
from dimtensor.analysis.declared.given import Maker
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
)
from dimtensor.analysis.declared.matching import Matcher, Misfit, Subject
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.language import classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import Undivided, as_extent, spelled_out
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed, join_all, with_symbols
from dimtensor.analysis.state.origins import has_nameless, is_nameless, origin_of
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Choice,
    Class,
    Dict,
    Function,
    Instance,
    Invalid,
    List,
    Many,
    Node,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
    object_of,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import Poly, symbols
from dimtensor.shapes.spec import Kind, Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Symbolic

MAX_SPLITS = 4
_NO_SIZES = (type(None), bool, Test, float, str, Instance)


class _Unlike(Misfit):
    """A value of another type altogether. That is for a type checker to report."""


def solve(
    m: Machine, node: Node, title: str, work: Callable[[Solver], Value], known: Solution
) -> Value:
    """Run `work` with a solver, once for each choice that it meets, and report a misfit."""

    def attempt(depth: int, has_warned: bool = False) -> Value:
        solver = Solver(m, node, dict(known), may_split=depth < MAX_SPLITS)
        solver.has_warned = has_warned
        mark = m.mark()
        try:
            return work(solver)
        except Undivided as undivided:
            m.undo(mark)
            return m.split(undivided.choice, lambda: attempt(depth + 1, has_warned))
        except Misfit as misfit:
            failed = _report(m, node, misfit, title)
            if misfit.severity == "error" or has_warned:
                return failed
            m.undo(mark)
            return attempt(depth, has_warned=True)

    return attempt(0)


def _report(m: Machine, node: Node, misfit: Misfit, title: str = "") -> Unknown:
    message = f"{title}: " * bool(title) + misfit.message
    return m.report(node, misfit.code, message, misfit.severity, of_sizes=misfit.about == "sizes")


def check(
    m: Machine,
    node: Node,
    hint: Hint,
    value: Value,
    name: str,
    known: Solution,
    keeps: bool = False,
    holds: bool = False,
) -> Value:
    """Report a value that does not fit its annotation. Return the better known of the two, or if
    it `keeps` it, the value with the annotation's names for the sizes that had none. If the
    annotation `holds` from now on, so must what is later put in a list or a dict."""

    def work(solver: Solver) -> Value:
        try:
            solver.fit(hint, value, name)
            solver.finish()
        except Misfit as misfit:  # the value keeps its shape, whatever is declared
            _report(m, node, misfit)
            return m.narrow(value)
        narrowed = m.narrow(value)
        is_vague = type(narrowed) is Unknown or (type(narrowed) is Array and _is_vague(m, narrowed))
        if (
            is_vague
            and not keeps
            and isinstance(hint, TensorHint | UnionHint | TupleHint)
            and hint.has_shapes
        ):
            return Maker(m, solver.solution, False, narrowed.reason).value(hint)
        if type(narrowed) is Array and has_nameless(narrowed.dims):  # the facts end with the path
            return replace(narrowed, dims=m.resolve_all(narrowed.dims))
        return narrowed

    fitted = solve(m, node, "", work, known)
    if isinstance(hint, ItemsHint | MappingHint) and type(fitted) in (List, Dict) and holds:
        fitted.declared = hint.item, known
    return Maker(m, dict(known), False).value(hint) if has_failed(fitted) else fitted


def _is_vague(m: Machine, array: Array) -> bool:
    dims = m.resolve_all(array.dims)
    return any(is_nameless(d) and not (type(d) is Run and origin_of(d).is_declared) for d in dims)


def _is_trusted(m: Machine, dims: Sequence[Any]) -> bool:
    """Whether a dim that was not known has been taken to be the one that is wanted."""
    return any(is_nameless(dim) and m.resolve_all([dim]) != (dim,) for dim in dims)


class Solver(Matcher):
    """Fits values of any kind to hints, and hands their dims to the matcher."""

    def fit(self, hint: Hint, value: Value, name: str) -> None:
        if not hint.has_shapes and not all(type(one) in _NO_SIZES for one in leaves(value)):
            self.batches.append((Run(),))  # it may say which axes the result has
        try:
            self._fit(hint, value, name)
        except _Unlike:
            self._give_up(hint)

    def _give_up(self, hint: Hint) -> None:
        """The variables of a hint are given, but not known: they do not take their defaults."""
        self.later.append(lambda: self._blank(hint))
        self.batches.append((Run(),))

    def _blank(self, hint: Hint) -> None:
        self._blank_runs(hint)
        for variable in hint.variables:
            self.sources.setdefault(variable, "")

    def _blank_runs(self, hint: Hint) -> None:
        for run in hints.dims_in(hint):
            if type(run) is Run and run.key is hints.AXIS:
                self.stretched.setdefault(hints.key_of(run), []).append(((Run(),), Subject("")))

    def _fit(self, hint: Hint, value: Value, name: str) -> None:
        m = self.m
        value = unknowns.settled(m, m.narrow(value))
        if isinstance(hint, Variable):
            self.solution.setdefault((hints.VALUE, hint), value)
            self._fit(hint.bound or hints.ANY, value, name)
        elif isinstance(hint, Literally) and type(value) is int and value not in hint.values:
            raise _Unlike("")
        elif not hint.is_checked or has_failed(value):
            return
        elif type(value) is Choice:
            self._fit_choice(hint, value, name)
        elif isinstance(hint, UnionHint):
            self._fit_union(hint, value, name)
        elif isinstance(hint, TensorHint) and type(value) in (Array, Unknown):
            self._fit_tensor(hint, value, name)
        elif isinstance(hint, TensorHint) and hint.cls and type(value) is Instance:
            shape = shape_of(m, self.node, value)
            self._fit_tensor(hint, Array(shape, Kind.ANY, ""), name)
        elif isinstance(hint, SizeHint) and (size := as_extent(m, value)) is not None:
            self._match(hint.dim, size, Subject(name, (hint.dim,), (size,), is_size=True))
        elif isinstance(hint, CallableHint) and value is not None:
            self.later.append(lambda: self._fit_callable(hint, value, name))
        elif isinstance(hint, ClassHint) and type(value) is Instance:
            self._fit_instance(hint, value, name)
        elif isinstance(hint, ClassHint) and type(value) is Dict:
            self._fit_entries(hint, value, name)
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
            self._fit_roughly(hint, join_all(self.m, options), name)

    def _fit_roughly(self, hint: Hint, common: Value, name: str) -> None:
        """Solve what can be solved from what the sides of a choice have in common."""
        if type(common) is Array and NONE not in getattr(hint, "options", ()):
            self._fit(hint, with_symbols(self.m, common), name)
        else:
            self._give_up(hint)

    def _fit_if_given(self, hint: Hint, value: Value, name: str) -> None:
        """Check what may also be None. It solves nothing, unless None is not allowed."""
        before = dict(self.solution)
        self.fit(hint, value, name)
        self._settle()
        if isinstance(hint, UnionHint) and NONE in hint.options:
            self.solution = before
            self._blank_runs(hint)

    def _fit_union(self, hint: UnionHint, value: Value, name: str) -> None:
        options = [option for option in hint.options if option is not NONE]
        if value is None or len(options) == 1:
            self._fit_option(hint, NONE if value is None else options[0], value, name)
            return
        sums = (
            dim for dim in hints.dims_in(hint) if type(dim) is Poly and not hints.lone_variable(dim)
        )
        if self.last is not None and hints.is_ours(hint) and any(map(self._open, sums)):
            # Which option fits `Add[Past, K]` shows only once those have their defaults.
            self.last.append(lambda: self._fit_if_given(hint, value, name))
            return
        arrays = [option for option in options if isinstance(option, TensorHint)]
        if type(value) is Instance and arrays == options and any(one.cls for one in arrays):
            value = Array(shape_of(self.m, self.node, value), Kind.ANY, "", source=value)
        fitting: list[Hint] = []
        misfits, solutions = [], []
        alike = [option for option in options if _is_of_class(option, value)]
        alike = alike if any(option.has_shapes for option in alike) else options
        is_object = type(object_of(value)) is Instance  # its shape may be declared for a tensor
        for option in (*alike, *(one for one in options if is_object and one not in alike)):
            if _is_plainly_not(option, value) or (fitting and option not in alike):
                continue
            mark, saved, met = self.m.mark(), self._state(), len(self.batches)
            try:
                self._fit(option, value, name)
                self._settle()
                self._stretch()
                fitting.append(option)
                solutions.append(self.solution)
            except Misfit as misfit:
                misfits.append(misfit)
            finally:
                self.m.undo(mark)
                self.solution, self.sources, self.pending, self.later, self.stretched = saved
                del self.batches[met:]
        if len(fitting) == 1 or (fitting and self._has_axes_of(fitting[0], value)):
            self._fit_option(hint, fitting[0], value, name)
        elif fitting:
            for key, size in solutions[0].items() if type(value) is Array else ():
                if key not in self.solution and all(one.get(key) == size for one in solutions):
                    self.solution[key], self.sources[key] = size, name
            self._give_up(hint)
        else:
            misfits.sort(key=lambda one: (isinstance(one, _Unlike), one.about == "ranks"))
            raise misfits[0] if misfits else _Unlike("")

    def _fit_option(self, union: UnionHint, option: Hint, value: Value, name: str) -> None:
        self._fit(option, value, name)
        if type(value) is not Unknown:
            self.present |= dict.fromkeys(union.names - self.present.keys(), False)
            self.present |= dict.fromkeys(option.names, True)

    def _has_axes_of(self, option: Hint, value: Value) -> bool:
        """Whether a tensor is known to have as many axes as an option names."""
        if type(value) is not Array:
            return False
        found, wanted = self.m.resolve_all(value.dims), getattr(option, "dims", None) or ()
        fixed = [sum(type(dim) is not Run for dim in dims) for dims in (found, wanted)]
        return Run not in map(type, found) or (Run in map(type, wanted) and fixed[0] >= fixed[1])

    def _state(self) -> tuple[Any, ...]:
        stretched = {key: [*found] for key, found in self.stretched.items()}
        return dict(self.solution), dict(self.sources), [*self.pending], [*self.later], stretched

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
            for method, wanted in _methods_of(self.m, hint):
                with contextlib.suppress(Invalid):
                    member = self.m.attribute(instance, method, self.node)
                    self._fit(wanted, member, name if method == "__call__" else f"{name}.{method}")
            return
        own = arguments_of(self.m, instance, hint.cls)
        for parameter, argument in hinting.paired(hint.cls.parameters, hint.arguments).items():
            found = own.get(parameter)
            if isinstance(found, int | Symbolic):
                wanted = hints.as_dims(argument)
                label = f"{hint.cls.name}'s {parameter.name} in {name}"
                self._match(wanted[0], found, Subject(label, wanted, (found,), is_size=True))
            elif (hints.VALUE, parameter) in own:
                self.fit(argument, own[hints.VALUE, parameter], f"the {parameter.name} of {name}")
            else:
                self._give_up(argument)

    def _fit_entries(self, hint: ClassHint, entries: Dict, name: str) -> None:
        """A dict that stands for a typed dict."""
        arguments = hinting.paired(hint.cls.parameters, hint.arguments)
        for pairs in leaves(self.m.narrow(entries.items)):
            for key, value in (pair for pair in pairs if type(pair) is tuple):
                if type(key) is str and (declared := classes.declared(self.m, hint.cls, key)):
                    self.fit(hints.replaced(declared[0], arguments), value, f"{name}[{key!r}]")

    def _fit_callable(self, hint: CallableHint, callee: Value, name: str) -> None:
        if hint.parameters is None:
            self._blank(hint)
            return
        maker = Maker(self.m, dict(self.solution), False)
        args = tuple(maker.value(parameter) for parameter in hint.parameters)
        self.fit(hint.result, self.m.call(callee, Call(self.node, args)), f"the result of {name}")

    def _fit_tensor(self, hint: TensorHint, value: Array | Unknown, name: str) -> None:
        array = value if isinstance(value, Array) else unknowns.as_tensor(self.m, value)
        self.check_kind(hint, array, name)
        if hint.dims is None:
            return
        found = self.m.resolve_all(array.dims)
        wanted = tuple(
            (Run() if type(dim) is Run else UNKNOWN) if axis in hint.lax else dim
            for axis, dim in enumerate(hint.dims)
        )
        subject = Subject(name, hint.dims, found, is_object=hint.cls is not None)
        self._match_shape(wanted, found, subject)
        if hint.library == "dimtensor" and self.m.is_checking and _is_trusted(self.m, found):
            self.m.report(
                self.node, "shape-dyn", f"only run time checks {name} {show_shape(found)}"
            )
        found, count = self.m.resolve_all(found), len(hint.dims)
        for axis in hint.lax:
            dim, after = hint.dims[axis], count - axis - 1
            if type(dim) is Run and dim.name:
                own = found[axis : len(found) - after]
                is_placed = len(found) >= count - 1 and Run not in map(
                    type, (*found[:axis], *found[axis + len(own) :])
                )
                self.stretched.setdefault(hints.key_of(dim), []).append(
                    (own if is_placed else (Run(),), subject)
                )
            elif variable := hints.lone_variable(dim):
                is_last = Run in map(type, hint.dims[:axis])
                side = found[::-1][: after + 1] if is_last else found[: axis + 1]
                if side and Run not in map(type, side):
                    self.stretched.setdefault(hints.key_of(variable), []).append(
                        (side[-1:], subject)
                    )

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


def _methods_of(m: Machine, hint: ClassHint) -> Iterator[tuple[str, Hint]]:
    """What a protocol asks of each method."""
    arguments = hinting.paired(hint.cls.parameters, hint.arguments)
    if not hints.is_structural(hint.cls):
        raise _Unlike("")
    for node in classes.methods(hint.cls):
        method = classes.find(m, hint.cls, node.name)[0]
        if type(method) is Function and method.binding == "instance" and not method.overloads:
            signature = signature_of(m, method)
            own = CallableHint(tuple(p.hint for p in signature.named[1:]), signature.result)
            yield node.name, hints.replaced(own, arguments)


def _is_of_class(hint: Hint, value: Value) -> bool:
    """Whether an option is for a tensor just if a value is one, and not an object with a shape."""
    is_object = type(object_of(value)) is Instance
    return not isinstance(hint, TensorHint) or (hint.cls is not None) == is_object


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


def shape_of(m: Machine, node: Node, instance: Instance) -> tuple[Any, ...]:
    """The `shape` of an object. One without axes is a placeholder for any."""
    with m.quietly(), contextlib.suppress(Invalid):
        shape = m.narrow(m.attribute(instance, "shape", node))
        if type(shape) is tuple and [*map(type, shape)] == [Many] and symbols(shape[0].count):
            return (m.run(),)  # whatever sizes its constructor was given
        if shape and isinstance(shape, tuple) and sum(map(is_stretch, shape)) < 2:
            return tuple(
                dim if type(dim) is Run else Run() if is_stretch(dim) else _size_or_unknown(m, dim)
                for dim in shape
            )
    return (Run(),)


def _size_or_unknown(m: Machine, value: Value) -> Any:
    return UNKNOWN if (size := as_extent(m, value)) is None else size
