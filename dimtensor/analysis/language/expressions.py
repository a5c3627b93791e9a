"""The value of each kind of expression."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.analysis.declared import hinting, solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import ANY, ItemsHint
from dimtensor.analysis.language import (
    conditions,
    expecting,
    loops,
    modules,
    operators,
    sequences,
    shaped,
)
from dimtensor.analysis.language.sequences import Items
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.reading import surveys
from dimtensor.analysis.reading.syntax import is_named, is_shape, text_of
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.facts import negate
from dimtensor.analysis.state.values import (
    MISSING,
    RETURNED,
    YIELDED,
    Array,
    Call,
    Choice,
    Dict,
    External,
    Function,
    Invalid,
    List,
    Many,
    Native,
    Node,
    Partial,
    Scope,
    Test,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import symbols

Evaluator = Callable[[Machine, Any, Scope], Value]
EVALUATORS: dict[type, Evaluator] = {}


def _evaluates(*kinds: type) -> Callable[[Evaluator], Evaluator]:
    def enter(evaluator: Evaluator) -> Evaluator:
        EVALUATORS.update(dict.fromkeys(kinds, evaluator))
        return evaluator

    return enter


def test_of(m: Machine, node: ast.expr, scope: Scope) -> bool | Test:
    """The truth of an expression."""
    if isinstance(node, ast.BoolOp):
        return _all_or_any(m, node.values, isinstance(node.op, ast.And), scope)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return negate(test_of(m, node.operand, scope))
    if isinstance(node, ast.Compare):
        return conditions.truth(m, _compare(m, node, scope, is_test=True), node)
    holds = conditions.truth(m, value := m.evaluate(node, scope), node)
    if type(node) is not ast.Call or not m.called or m.called[1].node is not node:
        return holds
    callee, call = m.called
    while type(callee) is Partial:
        callee, call = callee.function, call.after(*callee.args)
    if type(callee) is Function and node.args and (guarded := _guarded_type(m, callee)):
        conditions.open_kind(m, node.args[0], guarded)
    is_guess = type(holds) is Test and holds.vague and type(value) is not Array
    return (is_guess and _on_tensors(m, callee, call)) or holds


def _guarded_type(m: Machine, function: Function) -> Value:
    """What a type guard tests its argument for."""
    result = getattr(function.node, "returns", None)
    if type(result) is not ast.Subscript or not is_named(result.value, "TypeGuard", "TypeIs"):
        return None
    with m.quietly():
        return hinting.read(m, result.slice, function.scope)


def _on_tensors(m: Machine, callee: Value, call: Call) -> Test | None:
    """The test for a call like `is_square(x)`, which may say anything of its tensors' shapes."""
    given = (leaf for value in (*call.args, *call.kwargs.values()) for leaf in leaves(value))
    arrays = [leaf for leaf in given if type(leaf) is Array]
    is_library = type(callee) is External and callee.name.partition(".")[0] in tensors.LIBRARIES
    if not arrays or is_library or type(callee) is Native:
        return None
    test = m.test(vague=True)
    sizes = (dim for array in arrays for dim in m.resolve_all(array.dims))
    test.frees = test.negated.frees = frozenset(part for dim in sizes for part in symbols(dim))
    return test


def _all_or_any(m: Machine, nodes: Sequence[ast.expr], is_all: bool, scope: Scope) -> bool | Test:
    first = test_of(m, nodes[0], scope)
    if len(nodes) == 1 or (first is not is_all and isinstance(first, bool)):
        return first
    rest: list[bool | Test] = []

    def go_on() -> None:
        rest.append(_all_or_any(m, nodes[1:], is_all, scope))

    m.branch(first if is_all else negate(first), go_on, lambda: None)
    return (m.all_of if is_all else m.any_of)([first, *rest])


@_evaluates(ast.Constant)
def _constant(m: Machine, node: ast.Constant, scope: Scope) -> Value:
    return node.value


@_evaluates(ast.Name)
def _name(m: Machine, node: ast.Name, scope: Scope) -> Value:
    if (value := scope.slots.get(node.id, MISSING)) is MISSING:
        value = modules.lookup(m, node.id, scope)
    if type(value) is Choice:
        return _held(m.narrow(value))
    return _held(value) if type(value) is Array and value.spelled else value


def _held(value: Value) -> Value:
    if type(value) is Choice:
        yes, no = _held(value.yes), _held(value.no)
        is_new = yes is not value.yes or no is not value.no
        return Choice(value.test, yes, no, value.within) if is_new else value
    if type(value) is Array and value.spelled and not value.held:
        rest = value.library, value.reason, value.untyped, True, True, value.source, value.alias
        return Array(value.dims, value.kind, *rest)
    return value


@_evaluates(ast.Attribute)
def _attribute(m: Machine, node: ast.Attribute, scope: Scope) -> Value:
    value = shaped.attribute(m, m.evaluate(node.value, scope), node.attr, node)
    if type(value) is not Choice and type(value) is not Array:
        return value
    return m.narrow(value) if node.attr in ("T", "mT") else _held(m.narrow(value))


@_evaluates(ast.Subscript)
def _subscript(m: Machine, node: ast.Subscript, scope: Scope) -> Value:
    base, index = m.evaluate(node.value, scope), m.evaluate(node.slice, scope)
    if type(base) is Choice:
        return m.narrow(m.each(base, functools.partial(_item, m, index, node, scope)))
    return m.narrow(_item(m, index, node, scope, base))


def _item(m: Machine, index: Value, node: ast.Subscript, scope: Scope, base: Value) -> Value:
    if type(base) is tuple and type(index) is int and is_shape(node.value):
        return tensors.axis_size(m, m.resolve_all(base), index, node)
    return operators.subscript(m, base, index, node, scope)


@_evaluates(ast.Slice)
def _slice(m: Machine, node: ast.Slice, scope: Scope) -> Value:
    bounds = [bound and m.evaluate(bound, scope) for bound in (node.lower, node.upper, node.step)]
    return slice(*bounds)


def _spread(
    m: Machine, nodes: Sequence[ast.expr], scope: Scope, use: Callable[[Any], Value]
) -> Value:
    """Use the items of a display or the arguments of a call, once for each choice under a `*`."""
    values, has_star = [], False
    for node in nodes:
        if type(node) is ast.Starred:
            node, has_star = node.value, True
        values.append(m.evaluate(node, scope))
    return _joined(m, [*zip(nodes, values, strict=True)], (), use) if has_star else use((*values,))


def _joined(
    m: Machine, rest: list[tuple[ast.expr, Value]], items: Items, use: Callable[[Items], Value]
) -> Value:
    while rest and type(rest[0][0]) is not ast.Starred:
        items, rest = (*items, rest[0][1]), rest[1:]
    if not rest:
        return use(sequences.bounded(m, items))
    node, value = rest[0][0], m.narrow(rest[0][1])
    return m.each(
        value.items if type(value) is List else value,
        lambda one: _joined(m, rest[1:], (*items, *sequences.items_of(m, one, node)), use),
    )


@_evaluates(ast.Tuple)
def _tuple(m: Machine, node: ast.Tuple, scope: Scope) -> Value:
    return _spread(m, node.elts, scope, lambda items: sequences.bounded(m, items))


@_evaluates(ast.List)
def _list(m: Machine, node: ast.List, scope: Scope) -> Value:
    return List(_spread(m, node.elts, scope, lambda items: sequences.bounded(m, items)))


@_evaluates(ast.Set)
def _set(m: Machine, node: ast.Set, scope: Scope) -> Value:
    items = _spread(m, node.elts, scope, tuple)
    is_plain = isinstance(items, tuple) and all(type(item) is str for item in items)
    return List((*dict.fromkeys(items),), "collection") if is_plain else m.unknown("it is a set")


@_evaluates(ast.Starred)
def _starred(m: Machine, node: ast.Starred, scope: Scope) -> Value:
    return sequences.items_of(m, m.evaluate(node.value, scope), node)[0]


def pairs_of(m: Machine, value: Value) -> tuple[Value, ...]:
    """What `**value` gives."""
    if type(value := m.narrow(value)) is Dict:
        return sequences.flattened(m, value.items)
    return (Many((Unknown(""), Unknown("it came through **"))),)


@_evaluates(ast.Dict)
def _dict(m: Machine, node: ast.Dict, scope: Scope) -> Value:
    pairs: list[Value] = []
    for key, item in zip(node.keys, node.values, strict=True):
        if key is None:
            pairs += pairs_of(m, m.evaluate(item, scope))
        else:
            pairs.append((m.evaluate(key, scope), m.evaluate(item, scope)))
    return Dict(sequences.distinct(m, pairs))


@_evaluates(ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
def _comprehension(m: Machine, node: Any, scope: Scope) -> Value:
    inner = Scope(scope.module, scope, scope.function)
    form = "iterator" if type(node) is ast.GeneratorExp else "list"
    result = Dict() if isinstance(node, ast.DictComp) else List((), form)

    def add() -> None:
        if isinstance(node, ast.DictComp):
            key, value = m.evaluate(node.key, inner), m.evaluate(node.value, inner)
            sequences.update(m, result, lambda pairs: sequences.with_pair(pairs, key, value))
        else:
            item = m.evaluate(node.elt, inner)
            sequences.update(m, result, lambda items: (*items, item))

    def level(depth: int) -> None:
        if depth == len(node.generators):
            return add()
        clause = node.generators[depth]

        def one(item: Value) -> None:
            m.assign(clause.target, item, inner)
            kept = _all_or_any(m, clause.ifs, True, inner) if clause.ifs else True
            m.branch(kept, lambda: level(depth + 1), lambda: None)

        items = sequences.items_of(m, m.evaluate(clause.iter, inner if depth else scope), node)
        return loops.over(m, items, one)

    frame = m.frame
    around, frame.inner = frame.inner, inner
    try:
        level(0)
    finally:
        frame.inner = around
    if form == "iterator" and surveys.ask(scope.module, surveys.has_text, ":="):
        for one in ast.walk(node):  # `any` and `next` stop at an item that is not known
            if type(one) is ast.NamedExpr:
                m.assign(one.target, m.unknown("a generator assigns it"), frame.scope)
    return m.unknown("it is a set") if isinstance(node, ast.SetComp) else result


@_evaluates(ast.BinOp)
def _binary(m: Machine, node: ast.BinOp, scope: Scope) -> Value:
    left, right = m.evaluate(node.left, scope), m.evaluate(node.right, scope)
    return operators.binary(m, operators.NAMES[type(node.op)], left, right, node, scope)


@_evaluates(ast.UnaryOp)
def _unary(m: Machine, node: ast.UnaryOp, scope: Scope) -> Value:
    if isinstance(node.op, ast.Not):
        return test_of(m, node, scope)
    name = operators.NAMES[type(node.op)]
    return m.each(m.evaluate(node.operand, scope), lambda v: operators.unary(m, name, v, node))


@_evaluates(ast.Compare)
def _comparison(m: Machine, node: ast.Compare, scope: Scope) -> Value:
    return _compare(m, node, scope, is_test=False)


def _compare(m: Machine, node: ast.Compare, scope: Scope, is_test: bool) -> Value:
    values = [m.evaluate(operand, scope) for operand in (node.left, *node.comparators)]
    if not is_test and any(type(value) in (int, float) for value in values):
        for value in values:  # `result == 0` may be a mask, and says nothing of what `result` is
            is_open = type(value) is Unknown and not (value.is_input or unknowns.is_number(value))
            if is_open and type(unknowns.settled(m, value)) is Unknown:
                return m.unknown(value.reason)
    if len(values) == 2:
        return operators.comparison(m, node.ops[0], values[0], values[1], node)
    links = zip(node.ops, values, values[1:], strict=False)
    results = [operators.comparison(m, op, left, right, node) for op, left, right in links]
    return m.all_of(conditions.truth(m, result, node) for result in results)


@_evaluates(ast.BoolOp)
def _either(m: Machine, node: ast.BoolOp, scope: Scope) -> Value:
    def rest(place: int) -> Value:
        value = m.evaluate(node.values[place], scope)
        if place == len(node.values) - 1:
            return value
        holds = conditions.truth(m, value, node)
        is_and = isinstance(node.op, ast.And)

        def stop() -> Value:
            return not is_and if type(value) is Test else m.narrow(value)

        return m.branch(holds if is_and else negate(holds), lambda: rest(place + 1), stop)

    value = rest(0)
    is_bool = type(value) is Choice and all(isinstance(v, bool | Test) for v in leaves(value))
    return conditions.truth(m, value, node) if is_bool else value


@_evaluates(ast.IfExp)
def _conditional(m: Machine, node: ast.IfExp, scope: Scope) -> Value:
    yes, no = (functools.partial(m.evaluate, side, scope) for side in (node.body, node.orelse))
    return m.branch(test_of(m, node.test, scope), yes, no)


@_evaluates(ast.NamedExpr)
def _walrus(m: Machine, node: ast.NamedExpr, scope: Scope) -> Value:
    m.assign(node.target, m.evaluate(node.value, scope), m.frame.scope)
    return m.evaluate(node.target, m.frame.scope)


@_evaluates(ast.Lambda)
def _lambda(m: Machine, node: ast.Lambda, scope: Scope) -> Value:
    is_checked = m.is_checking and not m.is_guessing and expecting.is_strict(scope.module)
    if is_checked and not any(map(expecting.is_expecting, ast.walk(m.statement))):
        m.check_nested(node, scope)
    return m.define(node, scope)


@_evaluates(ast.JoinedStr)
def _formatted(m: Machine, node: ast.JoinedStr, scope: Scope) -> Value:
    text: str | None = ""
    for piece in node.values:
        value = m.resolve(
            m.evaluate(
                getattr(piece, "value", piece) if type(piece) is ast.FormattedValue else piece,
                scope,
            )
        )
        is_plain = type(piece) is ast.Constant or not (piece.format_spec or piece.conversion > 0)  # type: ignore[attr-defined]
        is_known = text is not None and is_plain and type(value) in (str, int)
        text = f"{text}{value}" if is_known and len(text or "") < operators.MAX_TEXT else None
    return unknowns.text(m.now) if text is None else text


@_evaluates(ast.Yield, ast.YieldFrom)
def _yield(m: Machine, node: ast.Yield | ast.YieldFrom, scope: Scope) -> Value:
    value, frame = m.evaluate(node.value, scope) if node.value else None, m.frame
    added = (value,) if isinstance(node, ast.Yield) else sequences.items_of(m, value, node)
    if isinstance(frame.result, ItemsHint) and frame.result.is_checked:
        solving.check(m, node, ItemsHint(frame.result.item), added, "what is yielded", scope.types)
    if frame.yields is not None:
        sequences.update(m, frame.yields, lambda items: (*items, *added))
    if type(node) is ast.Yield and isinstance(value, List | Dict):
        m.set(value, YIELDED, True)
    if isinstance(node, ast.YieldFrom):
        returned = value.slots.get(RETURNED, MISSING) if type(value) is List else MISSING
        return m.unknown("it is what a generator returns") if returned is MISSING else returned
    reason, sent = "it is sent to a generator", getattr(frame.result, "sent", ANY)
    is_known = sent.has_shapes
    return Maker(m, dict(scope.types), False, reason).value(sent) if is_known else m.unknown(reason)


@_evaluates(ast.Await)
def _await(m: Machine, node: ast.Await, scope: Scope) -> Value:
    return m.evaluate(node.value, scope)


@_evaluates(ast.Call)
def _call(m: Machine, node: ast.Call, scope: Scope) -> Value:
    node.func.is_called = True  # type: ignore[attr-defined]
    callee = m.evaluate(node.func, scope)
    try:
        return _spread(m, node.args, scope, functools.partial(_make_call, m, callee, node, scope))
    except Invalid:
        kind = "function" if type(callee) is Function else "rule"
        return m.unknown(
            f"the arguments of {text_of(node.func)} do not fit its {kind}, or are not known"
        )


def _make_call(m: Machine, callee: Value, node: ast.Call, scope: Scope, args: Items) -> Value:
    named = []
    for keyword in node.keywords:
        named.append((keyword.arg, m.evaluate(keyword.value, scope)))
    for name, value in named:
        items = m.narrow(value.items) if not name and type(value) is Dict else None
        if type(items) is Choice and m.steps < m.budget:
            return m.split(items, functools.partial(_finish_call, m, callee, node, args, named))
    return _finish_call(m, callee, node, args, named)


def _finish_call(
    m: Machine, callee: Value, node: Node, args: Items, named: list[tuple[str | None, Value]]
) -> Value:
    call = Call(node, args, {})
    for name, value in named:
        for pair in [(name, value)] if name else pairs_of(m, value):
            if isinstance(pair, tuple) and type(pair[0]) is str:
                call.kwargs[pair[0]] = pair[1]
            else:
                call.more = True
    result = m.call(callee, call)
    m.called = callee, call
    return result
