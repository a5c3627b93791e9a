"""What each kind of statement does."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.analysis.declared import hinting, hints, solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.findings import Severity
from dimtensor.analysis.language import (
    changes,
    conditions,
    expecting,
    functions,
    loops,
    modules,
    operators,
    sequences,
)
from dimtensor.analysis.language.assignments import assign, delete, set_name
from dimtensor.analysis.language.expressions import test_of
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading import surveys, syntax
from dimtensor.analysis.state import agreement, unknowns
from dimtensor.analysis.state.display import record
from dimtensor.analysis.state.paths import Dead, Fault
from dimtensor.analysis.state.store import Place
from dimtensor.analysis.state.values import (
    ITEMS,
    Array,
    Call,
    Instance,
    Invalid,
    List,
    Many,
    Scope,
    Test,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.unknown import UNKNOWN

Executor = Callable[[Machine, Any, Scope], None]
EXECUTORS: dict[str, Executor] = {}

_LAZY = ("zip", "enumerate", "reversed", "map", "filter")
"""These read their lists as the loop runs."""
_ABOUT_SHAPES = re.compile(r"\.(shape|ndim|dim\(\)|size\()")


def _executes(*kinds: str) -> Callable[[Executor], Executor]:
    def enter(executor: Executor) -> Executor:
        EXECUTORS.update(dict.fromkeys(kinds, executor))
        return executor

    return enter


def _nothing() -> None:
    """The side of a branch that has no code."""


def _end(m: Machine, message: ast.expr | None, scope: Scope) -> None:
    """Raise an exception."""
    if message and m.is_checking and not m.is_guessing and expecting.is_strict(scope.module):
        m.evaluate(message, scope)
    raise Dead


@_executes("Expr")
def _expression(m: Machine, node: ast.Expr, scope: Scope) -> None:
    m.evaluate(node.value, scope)


@_executes("Assign")
def _assign(m: Machine, node: ast.Assign, scope: Scope) -> None:
    is_kept = isinstance(node.value, ast.GeneratorExp) and isinstance(node.targets[0], ast.Name)
    around = scope.function and scope.function.node
    if is_kept and surveys.ask(scope.module, surveys.reads_what_changes, node, around):
        value: Value = m.unknown("the generator reads a variable that is assigned later")
    else:
        value = m.evaluate(node.value, scope)
    if type(value) is List and value.form == "iterator" and _is_read_again(node.targets[0], scope):
        left = sequences.flattened(m, value.items)  # any number of them may have been taken
        m.set(value, ITEMS, (Many(sequences.standing_for(m, left)),) if left else ())
    if not isinstance(node.targets[0], ast.Subscript):
        record(m, node, value)
    if value is UNKNOWN and len(node.targets) > 1:  # `h = w = ...` is one size
        value = m.size(getattr(node.targets[0], "id", ""))
    for target in node.targets:
        if type(target) is ast.Name and m.is_checking and (hint := _declared(m, target.id, scope)):
            value = solving.check(m, node.value, hint, value, target.id, scope.types, holds=True)
        assign(m, target, value, scope, node.value)


def _is_read_again(target: ast.expr, scope: Scope) -> bool:
    if type(target) is not ast.Name:
        return type(target) not in (ast.Tuple, ast.List)
    around = scope.function and scope.function.node
    return surveys.ask(scope.module, surveys.is_read_twice, target.id, around)


def _declared(m: Machine, name: str, scope: Scope) -> hints.Hint | None:
    """The annotation that a variable must keep to. A parameter may be given any other shape."""
    if not surveys.ask(scope.module, surveys.has_text, "dimtensor"):
        return None
    is_global = scope.function is None or scope.declared.get(name, scope) is None
    around = None if is_global or scope.function is None else scope.function.node
    text = surveys.ask(scope.module, surveys.annotated_variables, around).get(name)
    with m.quietly():
        hint = hinting.as_hint(m, text, m.statement, scope) if text else hints.ANY
    return hint if hints.is_ours(hint) else None


@_executes("AnnAssign")
def _annotated(m: Machine, node: ast.AnnAssign, scope: Scope) -> None:
    if node.value is None:
        return
    value = m.evaluate(node.value, scope)
    hint = (
        hinting.read(m, node.annotation, scope) if isinstance(node.target, ast.Name) else hints.ANY
    )
    if hint.is_checked:
        name = syntax.text_of(node.target)
        value = solving.check(m, node.value, hint, value, name, scope.types, holds=True)
    if (
        not hint.has_shapes
        and type(value) is Unknown
        and isinstance(hint, hints.TensorHint | hints.ClassHint)
    ):
        value = Maker(m, {}, False, value.reason).value(hint)
    record(m, node, value)
    assign(m, node.target, value, scope, node.value)


@_executes("AugAssign")
def _augmented(m: Machine, node: ast.AugAssign, scope: Scope) -> None:
    old, change = m.evaluate(node.target, scope), m.evaluate(node.value, scope)
    name = operators.NAMES[type(node.op)]
    try:
        if any(type(unknowns.settled(m, leaf)) in (Array, List) for leaf in leaves(old)):
            new = m.each(old, lambda one: operators.in_place(m, name, one, change, node, scope))
        else:
            new = operators.in_place(m, name, old, change, node, scope)
    except Invalid:
        new = m.unknown("its operands do not fit")
    if not isinstance(node.target, ast.Subscript):
        record(m, node, new)
    is_weight = type(old) is Unknown and getattr(node.target, "attr", "") in ("weight", "bias")
    if new is not old and not is_weight:  # which stays the tensor that it was
        with m.quietly():
            assign(m, node.target, new, scope)


@_executes("TypeAlias")
def _alias(m: Machine, node: Any, scope: Scope) -> None:
    inner, parameters = hinting.with_type_parameters(m, node, scope)
    set_name(m, node.name.id, hints.Alias(hinting.read(m, node.value, inner), parameters), scope)


@_executes("Delete")
def _delete(m: Machine, node: ast.Delete, scope: Scope) -> None:
    for target in syntax.targets(node):
        delete(m, target, scope)


@_executes("Return")
def _return(m: Machine, node: ast.Return, scope: Scope) -> None:
    value, frame = m.evaluate(node.value, scope) if node.value else None, m.frame
    hint = frame.result if frame.yields is None else getattr(frame.result, "returned", None)
    if node.value and hint and hint.is_checked:
        value = solving.check(m, node.value, hint, value, "the result", scope.types)
    record(m, node, value)
    functions.leave(m, value)


@_executes("Raise")
def _raise(m: Machine, node: ast.Raise, scope: Scope) -> None:
    _end(m, node.exc, scope)


@_executes("Assert")
def _assert(m: Machine, node: ast.Assert, scope: Scope) -> None:
    holds = test_of(m, node.test, scope)
    if holds is False and not m.muted and _ABOUT_SHAPES.search(text := ast.unparse(node.test)):
        severity: Severity = "warning" if scope is m.script else "error"
        m.report(node, "shape", f"this assertion never holds: {text}", severity)
    else:
        m.branch(holds, _nothing, lambda: _end(m, node.msg, scope))


@_executes("If")
def _if(m: Machine, node: ast.If, scope: Scope) -> None:
    yes, no = (functools.partial(m.execute, body, scope) for body in (node.body, node.orelse))
    holds = syntax.is_named(node.test, "TYPE_CHECKING") or test_of(m, node.test, scope)
    m.branch(holds, yes, no)
    if type(holds) is Test and holds.compares and not node.orelse and all(map(_warns, node.body)):
        m.note_tested(holds.negated)  # what follows may be meant only for the other side


def _warns(statement: ast.stmt) -> bool:
    call = statement.value if type(statement) is ast.Expr else None
    return type(call) is ast.Call and syntax.is_named(call, "print", "warn", "warning", "error")


@_executes("For", "AsyncFor")
def _for(m: Machine, node: ast.For, scope: Scope) -> None:
    iterated = m.narrow(m.evaluate(node.iter, scope))
    is_lazy = type(node.iter) is ast.Call and syntax.is_named(node.iter, *_LAZY)
    read = m.called[1].args if is_lazy and m.called and m.called[1].node is node.iter else ()
    first = {one: one.slots[ITEMS] for one in (iterated, *read) if type(one) is List}

    def is_changed() -> bool:
        return any(one.slots[ITEMS] is not items for one, items in first.items())

    def body(item: Value) -> None:
        if is_changed():  # it may have ended, or go on with other items
            m.branch(m.test(vague=True), _nothing, lambda: loops.leave(m, is_break=False))
            item = m.unknown("its list changes in the loop")
        assign(m, node.target, item, scope)
        m.execute(node.body, scope)

    def otherwise() -> None:
        if is_changed():
            loops.over(m, [Many(None)], body)
        m.execute(node.orelse, scope)

    loops.over(m, sequences.items_of(m, iterated, node.iter), body, otherwise)


@_executes("While")
def _while(m: Machine, node: ast.While, scope: Scope) -> None:
    def done() -> None:
        m.execute(node.orelse, scope)
        loops.leave(m, is_break=True)

    def body() -> None:
        m.branch(test_of(m, node.test, scope), lambda: m.execute(node.body, scope), done)

    def is_certain() -> bool:
        return not isinstance(node.test, ast.Constant) and test_of(m, node.test, scope) is True

    loops.forever(m, body, is_certain)


@_executes("Break", "Continue")
def _leave(m: Machine, node: ast.stmt, scope: Scope) -> None:
    loops.leave(m, isinstance(node, ast.Break))


def _attempt(
    m: Machine, body: Sequence[ast.stmt], scope: Scope, may_fail: bool, tried: Sequence[ast.stmt]
) -> bool:
    """Run a block. If the code expects it to fail, nothing in it is a fault; return if it does.

    In strict code that holds only for the `tried` statements, and for one side of a choice.
    """
    known, depth = len(m.faults), len(m.forks())
    is_strict = m.is_checking and not m.is_guessing and expecting.is_strict(scope.module)

    def is_expected(fault: Fault) -> bool:
        is_tried = bool(tried) and fault.what.sites[0].node.lineno >= tried[0].lineno
        may_pass = is_tried or any(fork.choice for fork in fault.forks[depth:])
        return may_fail and (not is_strict or (fault.what.code == "shape" and may_pass))

    try:
        m.execute(body, scope)
    finally:
        expected, forks = [*filter(is_expected, m.faults[known:])], len(m.forks())
        m.faults[known:] = [fault for fault in m.faults[known:] if not is_expected(fault)]
    return any(f.what.code == "shape" and len(f.forks) <= forks for f in expected)


def _forget_names(m: Machine, body: Sequence[ast.stmt], scope: Scope) -> None:
    """After a block has been left halfway, what it assigns is not known."""
    for statement in syntax.statements(body):
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            for name in syntax.bound_names(statement):
                set_name(m, name, m.unknown("it is set in a block that may fail"), scope)


@_executes("Try", "TryStar")
def _try(m: Machine, node: ast.Try, scope: Scope) -> None:
    touched: list[Place] = []
    raises = any(type(statement) is ast.Raise for statement in syntax.statements(node.body))
    passes = m.test(vague=True) if raises else m.usually()

    def succeed() -> None:
        mark = m.mark()
        try:
            may_fail, tried = expecting.may_hide_faults(node), expecting.attempted(node)
            if _attempt(m, node.body, scope, may_fail, tried):
                passes.vague = True  # if it gets through after all, nothing is known of it
                _forget_names(m, node.body, scope)
        finally:
            touched.extend(place for place in m.changes(mark) if place[0].born < mark.clock)
        m.execute(node.orelse, scope)

    def handle(place: int) -> None:
        handler = node.handlers[place]

        def this() -> None:
            _forget_names(m, node.body[:-1] or [s for s in node.body if hasattr(s, "body")], scope)
            for cell, key in touched if node.body[1:] or hasattr(node.body[0], "body") else ():
                unknowns.escape(m, cell, "it is changed in a block that may fail")
                if type(cell) in (Instance, Scope) and type(key) is str and key[0] != "<":
                    m.set(cell, key, m.unknown("it is set in a block that may fail"))
            if handler.name:
                set_name(m, handler.name, m.unknown("it is an exception"), scope)
            m.execute(handler.body, scope)

        m.branch(
            place == len(node.handlers) - 1 or m.test(vague=True), this, lambda: handle(place + 1)
        )

    is_import = all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in node.body)
    final = functools.partial(m.execute, node.finalbody, scope)
    m.frame.finals.append((len(m.frame.loops), final))
    try:
        m.branch(not node.handlers or is_import or passes, succeed, lambda: handle(0))
    finally:
        m.frame.finals.pop()
    final()


@_executes("With", "AsyncWith")
def _with(m: Machine, node: ast.With, scope: Scope) -> None:
    def send(manager: Value, method: str, *args: Value) -> Value:
        try:
            return m.call(m.attribute(manager, method, node), Call(node, args))
        except Invalid:
            return m.unknown("it comes from a with statement")

    may_fail, entered = False, []
    for item in node.items:
        manager = m.evaluate(item.context_expr, scope)
        may_fail |= expecting.is_expecting(item.context_expr)
        if is_own := type(manager) is Instance:
            entered.append(manager)
        value = send(manager, "__enter__") if is_own or item.optional_vars else None
        if item.optional_vars:
            assign(m, item.optional_vars, value, scope)

    def leave() -> None:
        for manager in reversed(entered):
            send(manager, "__exit__", None, None, None)

    run = functools.partial(_attempt, m, node.body, scope, may_fail, node.body)
    finals = m.frame.finals
    count = len(finals)
    finals += [(len(m.frame.loops), leave)] * bool(entered)
    try:
        m.branch(not may_fail or m.usually(), run, lambda: _forget_names(m, node.body, scope))
    finally:
        del finals[count:]
    leave()


@_executes("Match")
def _match(m: Machine, node: ast.Match, scope: Scope) -> None:
    subject = m.evaluate(node.subject, scope)

    def from_case(place: int) -> None:
        if place < len(node.cases):
            case = node.cases[place]
            asked = (one.cls for one in ast.walk(case.pattern) if type(one) is ast.MatchClass)
            conditions.open_kind(m, node.subject, tuple(m.evaluate(cls, scope) for cls in asked))
            mark = m.mark()
            if (fits := _fits(m, case.pattern, subject, scope)) is False:
                m.undo(mark)
            elif case.guard:
                fits = m.all_of([fits, test_of(m, case.guard, scope)])
            m.branch(fits, lambda: m.execute(case.body, scope), lambda: from_case(place + 1))

    from_case(0)


def _fits(m: Machine, pattern: ast.pattern, value: Value, scope: Scope) -> bool | Test:
    """Whether a value fits a pattern, whose names are bound either way."""
    match pattern:
        case ast.MatchValue(value=wanted):
            return conditions.equal(m, value, m.evaluate(wanted, scope))
        case ast.MatchSingleton(value=constant):
            return conditions.equal(m, value, constant)
        case ast.MatchOr(patterns=options):
            return m.any_of([_fits(m, option, value, scope) for option in options])
        case ast.MatchAs(pattern=inner, name=name):
            if name:
                set_name(m, name, value, scope)
            return inner is None or _fits(m, inner, value, scope)
        case ast.MatchSequence(patterns=parts) if ast.MatchStar not in map(type, parts):
            if isinstance(value, tuple):
                items = sequences.items_of(m, value, pattern)  # type: ignore[arg-type]
                if (is_as_long := m.equals(sequences.length(m, items), len(parts))) is False:
                    return False
                picked = [sequences.pick(m, items, place) for place in range(len(parts))]
                pairs = zip(parts, picked, strict=True)
                return m.all_of([is_as_long, *[_fits(m, *pair, scope) for pair in pairs]])
        case ast.MatchClass(cls=cls, patterns=[]) if type(value) is Instance:
            if m.evaluate(cls, scope) in value.cls.order:
                fields = zip(pattern.kwd_patterns, pattern.kwd_attrs, strict=True)
                at: Any = pattern
                return m.all_of([_fits(m, p, m.attribute(value, n, at), scope) for p, n in fields])
    for part in ast.walk(pattern):
        if name := getattr(part, "name", None) or getattr(part, "rest", None):
            set_name(m, name, m.unknown("it is bound by a pattern"), scope)
    return m.test(vague=True)


@_executes("FunctionDef", "AsyncFunctionDef", "ClassDef")
def _definition(m: Machine, node: Any, scope: Scope) -> None:
    if scope is m.script and len(modules.index_of(scope.module).bindings.get(node.name, ())) == 1:
        _forget_registries(m, node, scope)
        return  # it is a global, which is worked out when it is needed
    set_name(m, node.name, m.define(node, scope), scope)
    if m.is_checking and scope.function is not None:
        mark = m.mark()
        if type(node) is not ast.ClassDef:
            m.set(m.known, agreement.NESTED, True)
        m.check_nested(node, scope)
        m.undo(mark)


def _forget_registries(m: Machine, node: ast.FunctionDef | ast.ClassDef, script: Scope) -> None:
    """A decorator of the file's own may enter a definition in one of its lists or dicts."""
    bindings = modules.index_of(script.module).bindings
    for decorator in node.decorator_list:
        name = getattr(getattr(decorator, "func", decorator), "id", "")
        if any(isinstance(one, syntax.FUNCTIONS) for one in bindings.get(name, ())):
            functions.hand_over(m, modules.lookup(m, name, script), f"{name} may change it")


@_executes("Import", "ImportFrom")
def _import(m: Machine, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
    bindings = modules.index_of(scope.module).bindings
    if node.names[0].name == "*":
        changes.forget_settings(m, scope, "import * may assign it")
    if scope is not m.script or any(
        len(bindings.get(name, ())) != 1 for name in syntax.bound_names(node)
    ):
        for name, value in modules.imported(m, node, scope.module):
            set_name(m, name, value, scope)


@_executes("Global", "Nonlocal")
def _declare(m: Machine, node: ast.Global | ast.Nonlocal, scope: Scope) -> None:
    for name in node.names:
        holder = scope.outer if isinstance(node, ast.Nonlocal) else None
        while holder is not None and name not in holder.slots:
            holder = holder.outer
        scope.declared[name] = holder
