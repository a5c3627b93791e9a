"""Checks each function and class by itself, on any arguments that its signature allows."""

from __future__ import annotations

import ast
import contextlib
import functools
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dimtensor.analysis import ranks, search, stored
from dimtensor.analysis.declared import arguments, conforming, hints, signatures, solving
from dimtensor.analysis.declared.defaults import Defaults
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.language import (
    classes,
    construction,
    definitions,
    expecting,
    functions,
)
from dimtensor.analysis.language.summaries import Occasion
from dimtensor.analysis.machine import (
    FIRST_STEPS,
    STEPS_A_LINE,
    Machine,
    Problem,
    Refuted,
    Site,
    TooLong,
)
from dimtensor.analysis.ranks import Guess, Trial, at_every_rank
from dimtensor.analysis.reading.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    bound_names,
    is_named,
    is_stub,
    statements,
)
from dimtensor.analysis.search import Search
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.display import ANNOTATED
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.paths import DECLARED, Dead, Fault, Fork
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Call,
    Choice,
    Class,
    Function,
    Instance,
    Invalid,
    List,
    Module,
    Scope,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.spec import Run

STRICT = False
"""Whether a fault in the analysis is raised, and not reported."""
_AT_ANY_RANK = "; no other rank of the input works either"
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_OF_A_MODEL = ("forward", "__call__", "fit", "predict")
_OF_THE_UNKNOWN = ("shape-dyn", "assert-type")


def check_script(m: Machine, module: Module, scope: Scope | None = None) -> None:
    """Run the top level of a module. `scope` holds the variables that there are before."""
    assert module.source is not None
    m.script = scope = scope or Scope(module, None, None)
    with m.inside(scope), contextlib.suppress(Dead, functions.Return):
        for statement in module.source.tree.body:
            with _guarded(m, statement):
                m.execute([statement], scope)


def check_definition(m: Machine, node: Any, scope: Scope) -> None:
    """Check a function, or a class with its methods. The state is left as it was."""
    mark, known, shown, defaults = m.mark(), len(m.faults), len(m.shown), m.defaults
    with m.inside(scope), _guarded(m, node):
        if scope.function is None and expecting.is_strict(scope.module):
            _check_heads(m, node, scope)
            known, shown = len(m.faults), len(m.shown)
        if isinstance(node, ast.ClassDef):
            m.defaults = Defaults()
            _check_class(m, cls := definitions.class_of(m, node, scope), {})
            if any(map(ranks.is_error, m.faults[known:])) and (
                twins := classes.twin_parameters(cls)
            ):
                del m.faults[known:], m.shown[shown:]
                m.undo(mark)
                _check_class(m, cls, twins)
            elif not any(map(ranks.is_error, m.faults[known:])):
                m.undo(mark)
                _check_at_defaults(m, cls)
        else:
            check_at_each_rank(m, definitions.function_of(m, node, scope), MISSING)
    m.defaults = defaults
    m.undo(mark)


def _check_at_defaults(m: Machine, cls: Class) -> None:
    """Check a class with the lists of sizes that it has by default. No shape is shown from that."""
    for config in m.defaults.configs:
        read = {name for name, one in config.lazy.items() if type(one) in (Unknown, tuple, List)}
        if read and config.cls.record == "dataclass":
            tables = (classes.survey(base).writes for base in config.cls.order)
            read.difference_update(*(names for table in tables for names in table.values()))
            for field in construction.record_signature(m, config.cls).named:
                if field.name in read:
                    m.defaults.note(f"{config.name}.{field.name}", field.default_value(m))
    if not m.defaults.lists:
        return
    known, shown, precedents = len(m.faults), len(m.shown), m.precedents
    m.defaults.are_taken, m.precedents = True, {}
    try:
        _check_class(m, cls, classes.twin_parameters(cls))
    finally:
        faults = (f for f in m.faults[known:] if ranks.is_fatal(f) or f.what.code == "internal")
        m.faults[known:] = [_with_note(fault, f"; with {m.defaults}") for fault in faults]
        m.precedents = precedents
        del m.shown[shown:]


def _with_note(fault: Fault, note: str) -> Fault:
    return replace(fault, what=replace(fault.what, message=fault.what.message + note))


def _check_heads(m: Machine, node: Any, scope: Scope) -> None:
    """Check what runs when a definition does: the defaults, and the assignments of a class."""
    inner, mark, steps = Scope(scope.module, scope, None), m.mark(), m.steps
    for one in node.body if isinstance(node, ast.ClassDef) else [node]:
        value: Value = m.unknown("it is set in the body of a class")
        if isinstance(one, FUNCTIONS):
            for default in filter(None, (*one.args.defaults, *one.args.kw_defaults)):
                m.evaluate(default, inner)
        elif isinstance(one, ast.Assign | ast.AnnAssign) and one.value:
            found = m.evaluate(one.value, inner)
            is_plain = all(type(t) is ast.Name for t in getattr(one, "targets", ()))
            value = found if is_plain else value
        inner.slots |= {name: value for part in statements([one]) for name in bound_names(part)}
    m.undo(mark)
    m.steps = steps


def check_nested(m: Machine, node: Any, scope: Scope) -> None:
    """Check what a function defines. It runs later, when only what is not set again is known."""
    home, is_lambda = m.frame.scope, type(node) is ast.Lambda
    outer: Any = home.function.node if home.function else getattr(home.module.source, "tree", node)
    body = outer.body if type(outer.body) is list else []
    own = "a lambda" if is_lambda else node.name
    inner = (m.statement if is_lambda else node).lineno
    around = [s for s in statements(body) if type(s) in _LOOPS]
    start = min((s.lineno for s in around if s.lineno <= inner <= s.end_lineno), default=inner)
    changing = {
        name
        for s in statements(body)
        if getattr(s, "lineno", 0) >= start and (home.function or not isinstance(s, DEFINITIONS))
        for name in bound_names(s)
    }
    assigned: set[str] = set()
    for one in ast.walk(outer):
        changing.update(one.names if isinstance(one, ast.Nonlocal | ast.Global) else ())
        if type(one) is ast.Attribute and type(one.ctx) is ast.Store and one.lineno >= start:
            assigned.add(one.attr)
    mark = m.mark()
    for value in [leaf for one in home.slots.values() for leaf in leaves(one)]:
        unknowns.escape(m, value, f"it may change before {own} runs")
        if type(value) is Instance:
            for key in [key for key in value.slots if type(key) is tuple and key[0] == "set"]:
                m.set(value, key, MISSING)
            m.set(value, "<changed>", True)
            for name in assigned & value.slots.keys():
                m.set(value, name, m.unknown(f"{name} may change before {own} runs"))
                m.set(value, ("set", name), True)
    for name in changing - {own}:
        m.set(home, name, m.unknown(f"{name} may change before {own} runs"))
    spent = m.steps, m.budget, m.limit, m.ceiling
    (_check_lambda if is_lambda else check_definition)(m, node, scope)
    m.undo(mark)
    m.steps, m.budget, m.limit, m.ceiling = spent


def _check_lambda(m: Machine, node: Any, scope: Scope) -> None:
    """Nothing is known of its arguments, so only what fails for all of them is a fault."""
    inner = Scope(scope.module, scope, Function(node, scope))
    for one in ast.iter_child_nodes(node.args):
        if type(one) is ast.arg:
            inner.slots[one.arg] = m.unknown(f"{one.arg} is a parameter of a lambda")
    known, lost_rank, is_open = len(m.faults), m.lost_rank, bool(inner.slots)
    with m.inside(inner), contextlib.suppress(Dead):
        m.evaluate(node.body, inner)
    m.lost_rank = lost_rank
    if is_open:
        m.faults[known:] = [f for f in m.faults[known:] if f.what.code not in _OF_THE_UNKNOWN]


@contextlib.contextmanager
def _guarded(m: Machine, node: ast.stmt) -> Iterator[None]:
    """Report what stops the check of one function or statement, and go on with the next."""
    m.begin(node)
    state = len(m.open), m.now, m.muted
    try:
        yield
    except (Dead, Refuted, functions.Return):
        raise
    except (TooLong, RecursionError):
        what = "this is too long or too deeply nested to check in full"
        problem = (
            "limit",
            f"{what}; shapes from here to the end of the block are unknown",
            "warning",
        )
    except Exception as error:
        if STRICT:
            raise
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{last.filename.rpartition('dimtensor')[2].lstrip('/')}:{last.lineno}"
        text = f"dimtensor failed here, by a fault of its own: {error!r} at {where}"
        problem = ("internal", text, "error")
    else:
        return
    del m.open[state[0] :]
    m.now, m.muted = state[1:]
    if not m.muted:  # on every path, as what is known of this one may be the very trouble
        site = Site(m.frame.scope.module, m.statement, m.frame.scope.function)
        m.faults.append(Fault([], Problem((site,), *problem)))  # type: ignore[arg-type]
    if m.frame.scope is m.script:
        for name in (name for statement in statements([node]) for name in bound_names(statement)):
            m.set(m.frame.scope, name, m.unknown("its statement was not checked"))


def _check_class(m: Machine, cls: Class, twins: dict[str, str]) -> None:
    """`twins` holds parameters of the constructor, each with another whose value it gets."""
    instance = Instance(cls, m.now)
    instance.given, instance.name = True, "self"
    instance.lazy |= {"<built>": True, arguments.TWINS: twins}
    maker = Maker(m, {}, True)
    own = [
        maker.dims((variable.dim,), "", Standing.RIGID, is_axis=False)
        for variable in cls.parameters
    ]
    instance.arguments[cls] = {
        variable: dims if variable.is_variadic else dims[0]
        for variable, dims in zip(cls.parameters, own, strict=True)
    }
    scope = classes.body_scope(cls)
    methods = [
        definitions.function_of(m, node, scope)
        for node in classes.methods(cls)
        if not is_stub(node) or node.returns or node.args.args[1:]
        if node.name != "__init__" or not any(is_named(d, "overload") for d in node.decorator_list)
    ]
    if cls.has_dims:
        conforming.check_fields(m, cls)
    made = len(m.made)
    builders = [method for method in methods if method.name in ("__init__", "__post_init__")]
    if methods and not any(method.name == "__init__" for method in builders):
        with _guarded(m, cls.node), m.quietly():  # type: ignore[arg-type]
            _inherit(m, instance)
    for builder in builders:
        with _guarded(m, builder.node):  # type: ignore[arg-type]
            construction.loosen(check_function(m, builder, instance).types, instance)
    for one in (instance, *m.made[made:]):
        m.set(one, "<changed>", True)
    for one in m.made[made:]:
        construction.share_containers(m, instance, one)
    if m.defaults.are_taken:
        is_known = m.steps <= m.budget
        methods = [one for one in methods if ranks.is_layer(one) or (is_known and _runs(cls, one))]
    for method in methods:
        if method not in builders and method.node not in m.skipped:
            mark, known = m.mark(), len(m.faults)
            with _guarded(m, method.node):  # type: ignore[arg-type]
                receiver = {"static": MISSING, "class": Unknown("it may be a subclass")}
                if classes.is_called_by_setting(cls, method.name):
                    m.pass_by(Fork(m.test(), in_caller=True))
                check_at_each_rank(m, method, receiver.get(method.binding, instance))
                if not (method.binding in receiver or any(map(ranks.is_error, m.faults[known:]))):
                    _check_after_provider(m, method, instance, methods)
            m.undo(mark)
    for node in statements(cls.node.body if cls.node else ()):
        if isinstance(node, ast.ClassDef):
            check_definition(m, node, scope)


def _runs(cls: Class, method: Function) -> bool:
    """Whether it runs a model on an input. Another method may be meant for other sizes only."""
    is_model = any(name in base.members for base in cls.order for name in _OF_A_MODEL)
    return is_model and len(method.node.args.args) > 1


def _inherit(m: Machine, instance: Instance) -> None:
    """Run the constructor of a base class on any arguments."""
    owner = next((b for b in instance.cls.order if "__init__" in b.members or b.record), None)
    if owner is not None and not owner.record:
        with contextlib.suppress(Invalid, Dead):
            construction.initialize(m, instance, Call(instance.cls.node, (), more=True))  # type: ignore[arg-type]


def check_at_each_rank(m: Machine, function: Function, receiver: Value) -> None:
    """Check a function. If the rank of its input is not known, a fault at every rank is a fault."""
    mark, known = m.mark(), len(m.faults)
    m.lost_rank = False
    checked = check_function(m, function, receiver)
    is_open = any(Run in map(type, m.resolve_all(array.dims)) for array in checked.inputs)
    m.undo(mark)
    if any(map(ranks.is_error, m.faults[known:])):
        return
    guesses = ranks.guesses(function, checked.inputs) if is_open else [None] * m.lost_rank
    run = checked.inputs[0].run if is_open else None
    faults = _try_each(m, function, receiver, guesses, origin_of(run).where if run else "")
    if not faults and checked.search and m.steps < search.MAX_STEPS_OF_ONE:
        faults, is_open = _search(m, function, receiver, checked.search), True
    meant = [f.what.sites[-1].node for f in m.faults[known:] if f.what.code == "shape-broadcast"]
    for fault in (fault for fault in faults if fault.what.sites[-1].node not in meant):
        m.faults.append(_with_note(fault, _AT_ANY_RANK * (is_open and fault.what.code == "shape")))


def _check_after_provider(
    m: Machine, method: Function, instance: Instance, methods: Sequence[Function]
) -> None:
    """Check a method with what another has stored, at all ranks of the inputs of both."""
    first = m.steps < search.MAX_STEPS_OF_ONE and stored.provider(instance, method, methods)
    if first and (ways := search.plan_pair(first, method)):
        for fault in _search(m, method, instance, ways):
            m.faults.append(_with_note(fault, f"; with what {first.name} has stored"))


def _try_each(
    m: Machine, function: Function, receiver: Value, guesses: Sequence[Guess | None], name: str
) -> list[Fault]:
    """The faults at all the guesses. There are none if one passes, so the first to be tried is that
    which passed last for an input of this name."""
    key, trials = ("passed", name), []
    likely = m.precedents.get(key) if name else None
    for guess in sorted(guesses, key=lambda guess: guess != likely):
        if trial := _try(m, function, receiver, guess):
            trials.append(trial)
            trials.sort(key=lambda one: guesses.index(one.guess))
            if not (trial.is_far_fetched or at_every_rank(trials)):
                if name and guess != Guess(0):  # which is excused if it is all that was tried
                    m.precedents[key] = guess
                break
    return at_every_rank(trials)


def _search(m: Machine, function: Function, receiver: Value, ways: Search) -> list[Fault]:
    trials, steps = [], 0
    while steps < search.MAX_STEPS:
        if trial := _try(m, function, receiver, ways):
            if not trial.fatal and (ways.earlier or not trial.is_far_fetched):
                return []
            least = Guess(min(ways.chosen)) if ways.chosen else None
            if not ways.earlier or trial.fatal[0].what.sites[0].function is function:
                trials.append(Trial(least, trial.fatal[:1], trial.is_far_fetched))
        steps += m.steps
        if not ways.advance(trial):
            return at_every_rank(trials)
    return []


def _try(
    m: Machine, function: Function, receiver: Value, guess: Guess | Search | None
) -> Trial | None:
    """What goes wrong at some ranks. None if the function itself refuses them."""
    mark, known, shown = m.mark(), len(m.faults), len(m.shown)
    m.begin(function.node)  # type: ignore[arg-type]
    earlier = m.is_guessing, m.choose_rank
    m.is_guessing, m.is_far_fetched = True, False
    m.choose_rank = functools.partial(guess.choose, m) if type(guess) is Search else None
    try:
        ends = True
        if type(guess) is Search:
            guess.start(m)
            if guess.earlier:
                ends = check_function(m, guess.earlier, receiver, guess).ends
                stored.let_time_pass(m, receiver, guess.earlier, function)
        ends = ends and check_function(m, function, receiver, guess).ends
    except Refuted:
        ends = False
    finally:
        m.is_guessing, m.choose_rank = earlier
        is_declared = signatures.signature_of(m, function).has_shapes
        faults = [
            f for f in m.faults[known:] if ranks.is_error(f) and (is_declared or f.is_usual())
        ]
        del m.faults[known:], m.shown[shown:]
    m.undo(mark)
    trial = Trial(guess if type(guess) is Guess else None, faults, m.is_far_fetched)
    return trial if ends or trial.fatal else None


class Checked(NamedTuple):
    types: hints.Solution
    """What the function's type variables stood for."""
    inputs: list[Array]
    """Its inputs whose rank is not known."""
    ends: bool
    """Whether it can return."""
    search: Search | None


def check_function(
    m: Machine, function: Function, receiver: Value, guess: Guess | Search | None = None
) -> Checked:
    """Check a function's body, on an input of some rank or of any."""
    node = function.node
    assert isinstance(node, FUNCTIONS)
    scope = Scope(function.scope.module, function.scope, function)
    instance = receiver if type(receiver) is Instance else None
    scope.types = functions.known_variables(m, function, instance)
    with m.inside(scope) as frame:
        if not (m.is_guessing and (signature := function.signature)):
            signature = signatures.read(m, function)
            function.signature = function.signature or signature  # for the runs that try ranks
        inputs = ranks.open_inputs(m, function, arguments.give(m, scope, signature, receiver))
        scope.slots[ANNOTATED], frame.result = signature.has_shapes, signature.result
        m.set(m.known, DECLARED, signature.has_shapes)
        if instance and instance.cls.has_dims and signature.result.has_shapes:
            _check_override(m, function, scope, signature)
        if not m.is_guessing:
            is_first = function.name == "__init__"
            known = {} if is_first else functions.known_variables(m, function, instance)
            conforming.check_defaults(m, signature.named, known)
            if instance and instance.cls.has_dims and signature.has_shapes:
                conforming.check_parameters(m, function, signature, instance)
        if signature.has_shapes:
            m.widen_budget()
        for run in filter(None, (array.run for array in inputs)):
            origin_of(run).of_input = True
        ways = None if m.is_guessing or signature.has_shapes else search.plan(function, scope)
        was_cursory, m.is_cursory = m.is_cursory, False
        if isinstance(guess, Search):
            guess.enter(m, scope)
        elif inputs and guess is not None:
            ranks.take(m, function, inputs, guess)
            for value in scope.slots.values():
                is_needed = type(value) is Choice and value.yes is None and value.no is inputs[0]
                if is_needed and not signature.has_shapes:
                    m.assume(value.test.negated)
        elif inputs and not (signature.has_shapes or m.is_guessing) and function.name != "__init__":
            # Its calls are followed once it has a rank.
            lines = (node.end_lineno or 0) - node.lineno
            m.limit = m.budget = min(m.budget, FIRST_STEPS + STEPS_A_LINE * lines // 2)
            m.is_cursory = True
        given = {one.name: scope.slots[one.name] for one in signature.named}
        occasion = None if signature.has_shapes else Occasion.of(m, function, given, True)
        try:
            result = None if is_stub(node) else functions.run(m, frame, node)
        finally:
            m.is_cursory = was_cursory
        if occasion:
            occasion.keep(result, is_own_check=True)
    if ways and not ways.settle(given):
        ways = None
    return Checked(scope.types, inputs, result is not MISSING, ways)


def _check_override(
    m: Machine, method: Function, scope: Scope, signature: signatures.Signature
) -> None:
    """A method's result must be what the method that it overrides declares."""
    assert method.owner is not None
    base = classes.find(m, method.owner, method.name, after=method.owner)[0]
    if type(base) is Function and signatures.signature_of(m, base).result.has_shapes:
        mark, args = (
            m.mark(),
            [scope.slots[p.name] for p in signature.named[: signature.positional]],
        )
        with contextlib.suppress(Invalid):
            with m.quietly():
                promised = m.call(base, Call(method.node, tuple(args)))
            name = f"the result of {base.owner and base.owner.name}.{method.name}"
            solving.check(m, method.node, signature.result, promised, name, scope.types)
        m.undo(mark)
