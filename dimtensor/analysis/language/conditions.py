"""Truth and comparisons. What cannot be decided is a `Test`, the same one for the same question."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dimtensor.analysis.declared import hints
from dimtensor.analysis.declared.hints import NONE, TensorHint
from dimtensor.analysis.language import classes, sequences
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent, spelled_out
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.facts import negate
from dimtensor.analysis.state.joins import same
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Call,
    Choice,
    Class,
    Dict,
    External,
    Function,
    Instance,
    List,
    Many,
    Module,
    Native,
    Node,
    Partial,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import Symbolic

Verdict = bool | Test

_CONSTANTS = (type(None), bool, int, float, str, bytes, complex, type(...))
_ORDERS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def for_each(m: Machine, value: Value, ask: Callable[[Value], Verdict]) -> Verdict:
    """A question about a value that may be a choice."""
    value = m.narrow(value)
    if type(value) is not Choice:
        return ask(value)
    yes, no, test = for_each(m, value.yes, ask), for_each(m, value.no, ask), value.test
    if yes is no:
        return yes
    if yes is True or no is True:
        return m.any_of([test, no] if yes is True else [test.negated, yes])
    return m.any_of([m.all_of([test, yes]), m.all_of([test.negated, no])])


def _for_pairs(
    m: Machine, left: Value, right: Value, ask: Callable[[Machine, Value, Value], Verdict]
) -> Verdict:
    if type(left) is not Choice and type(right) is not Choice:
        return ask(m, left, right)
    return for_each(m, right, lambda b: for_each(m, left, lambda a: ask(m, a, b)))


def truth(m: Machine, value: Value, node: Node) -> Verdict:
    if type(value) is Choice:
        return for_each(m, value, lambda one: truth(m, one, node))
    cls = type(value)
    if cls is Test:
        return value if (known := m.decide(value)) is None else known
    if cls in _CONSTANTS:
        return bool(value)
    if isinstance(value, Symbolic):
        return negate(m.equals(as_extent(m, value), 0))  # type: ignore[arg-type]
    if cls is Unknown:
        for compared in value.derived.get(unknowns.COMPARED, ()):
            unknowns.as_size(compared)
        default = unknowns.default_of(value)
        own = unknowns.as_test(value, bool, bool(default) if type(default) in _CONSTANTS else None)
        return m.all_of([negate(_is_none(value)), own]) if value.is_input else own
    if cls in (List, Dict):
        return truth(m, value.items, node)
    if isinstance(value, tuple):
        items = spelled_out(m, value)
        if not items or not all(map(is_stretch, items)):
            return bool(items)
        return negate(m.equals(sequences.length(m, items), 0))
    if cls is Instance:
        for name in ("__bool__", "__len__"):
            if any(name in base.members for base in value.cls.order):
                return truth(m, m.call(m.attribute(value, name, node), Call(node, ())), node)
        return not value.cls.is_open or m.test(vague=True)
    return cls in (Class, Function, Native, Partial, Module) or m.test(vague=True)


def open_kind(m: Machine, subject: ast.expr, cls: Value) -> None:
    """Once `isinstance(x, IntTensor)` has been asked, a plain tensor may be used as any kind."""

    def opened(value: Value) -> Value:
        if type(value) is Choice:
            return replace(value, yes=opened(value.yes), no=opened(value.no))
        is_plain = type(value) is Array and value.library == "dimtensor" and value.kind > Kind.INT
        return replace(value, kind=Kind.ANY, untyped=True) if is_plain else value

    listed = cls if type(cls) is tuple else (cls,)
    asked = hints.walk(tuple(c.cache.get(TensorHint) if type(c) is Class else c for c in listed))
    is_asked = any(type(hint) is TensorHint and hint.kind < Kind.FLOAT for hint in asked)
    if is_asked and isinstance(subject, ast.Name | ast.Attribute):
        scope = m.frame.inner or m.frame.scope
        with m.quietly():
            value = m.evaluate(subject, scope)
            if any(opened(leaf) is not leaf for leaf in leaves(value)):
                m.assign(subject, opened(value), scope)


def _is_none(value: Unknown) -> Verdict:
    if value.derived.get(NONE) is False:
        return False
    test = unknowns.as_test(value, None, unknowns.default_of(value) is None)
    test.asks_type = test.negated.asks_type = value.is_input and test.default is None
    return test


def compare(m: Machine, op: ast.cmpop, left: Value, right: Value, node: Node) -> Verdict:
    """A comparison of values that are no tensors."""
    kind = type(op)
    if kind in (ast.In, ast.NotIn):
        verdict = for_each(m, right, lambda b: for_each(m, left, lambda a: contains(m, b, a, node)))
    elif kind in (ast.Is, ast.IsNot):
        verdict = _for_pairs(m, left, right, _identical)
    elif kind in (ast.Eq, ast.NotEq):
        verdict = equal(m, left, right)
    else:
        return for_each(m, right, lambda b: for_each(m, left, lambda a: _ordered(m, kind, a, b)))
    return negate(verdict) if kind in (ast.NotIn, ast.IsNot, ast.NotEq) else verdict


def _identical(m: Machine, a: Value, b: Value) -> Verdict:
    if type(a) is not Unknown:
        a, b = b, a
    if type(a) is Unknown:
        return _is_none(a) if b is None else a is b or _asked(m, a, b)
    if a is None or b is None:
        return a is b or (External in (type(a), type(b)) and m.test(vague=True))
    if isinstance(a, bool | Test) and isinstance(b, bool | Test):
        return equal(m, a, b)
    if isinstance(a, bool) or isinstance(b, bool):
        return False
    return (a is b and type(a) is not Array) or m.test(vague=True)


def _asked(m: Machine, unknown: Unknown, other: Value) -> Test:
    """Whether an unknown value is a constant."""
    if type(other) not in (*_CONSTANTS, External, Class):
        return m.test(vague=True)
    default = unknowns.default_of(unknown)
    by_default = None if default is MISSING else same(default, other)
    test = unknowns.as_test(unknown, ("==", other), by_default)
    if type(other) is str:
        test.picks = unknown, other
    return test


def equal(m: Machine, left: Value, right: Value) -> Verdict:
    return _for_pairs(m, left, right, _equal)


def _equal(m: Machine, a: Value, b: Value) -> Verdict:
    if type(a) in _CONSTANTS and type(b) in _CONSTANTS:
        return bool(a == b)
    if type(b) is Unknown or type(b) is Test:
        a, b = b, a
    if type(a) is Test and isinstance(b, bool):
        return a if b else a.negated
    if type(a) is type(b) is Test:
        return m.any_of([m.all_of([a, b]), m.all_of([a.negated, b.negated])])
    if _has_own_equality(a) or _has_own_equality(b):
        return m.test(vague=True)
    if b is None or a is None:
        return _identical(m, a, b)
    if _are_sizes(a, b):
        return m.equals(as_extent(m, a), as_extent(m, b))  # type: ignore[arg-type]
    if type(a) is Unknown and not isinstance(b, tuple):
        return _asked(m, a, b)
    if type(a) is type(b) is List:
        return for_each(m, a.items, lambda x: for_each(m, b.items, lambda y: _equal(m, x, y)))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return _equal_items(m, spelled_out(m, a), spelled_out(m, b))
    if str in (type(a), type(b)) and any(isinstance(v, Symbolic | tuple | List) for v in (a, b)):
        return False
    return (type(a) is not Kind and same(a, b)) or m.test(vague=True)


def _has_own_equality(value: Value) -> bool:
    return type(value) is Instance and classes.has_code(value.cls, "__eq__")


def _are_sizes(a: Value, b: Value) -> bool:
    sizes = [isinstance(v, Symbolic) or type(v) is int for v in (a, b)]
    if type(a) is type(b) is Unknown:
        return a.is_input and b.is_input
    return any(sizes) and all(
        is_size or type(v) is Unknown for is_size, v in zip(sizes, (a, b), strict=True)
    )


def _equal_items(m: Machine, a: tuple[Value, ...], b: tuple[Value, ...]) -> Verdict:
    if [item if is_stretch(item) else 0 for item in a] == [i if is_stretch(i) else 0 for i in b]:
        pairs = zip(a, b, strict=True)
        return m.all_of(equal(m, x, y) for x, y in pairs if not (type(x) is Run and x.name))
    lengths = m.equals(sequences.length(m, a), sequences.length(m, b))
    last = []
    for x, y in zip(reversed(a), reversed(b), strict=False):
        if is_stretch(x) or is_stretch(y):
            break
        last.append(equal(m, x, y))
    return m.all_of([lengths, *last, m.test(vague=True)])


def _ordered(m: Machine, kind: type, a: Value, b: Value) -> Verdict:
    if type(a) in (int, float, bool) and type(b) in (int, float, bool):
        return _ORDERS[kind](a, b)
    unknown, other = (a, b) if type(a) is Unknown else (b, a)
    if type(unknown) is Unknown and type(other) in _CONSTANTS and not unknowns.is_size(unknown):
        return unknowns.as_test(unknown, (kind, unknown is a, other))  # it may be a float
    if not _are_sizes(a, b):
        return m.test(vague=True)
    low, high = (a, b) if kind in (ast.Lt, ast.LtE) else (b, a)
    sizes: list[Any] = [as_extent(m, high), as_extent(m, low)]
    return m.at_least(sizes[0], sizes[1] + (kind in (ast.Lt, ast.Gt)))


def contains(m: Machine, container: Value, item: Value, node: Node) -> Verdict:
    if type(container) is type(item) is str:
        return item in container
    if type(container) is Unknown and type(item) in _CONSTANTS:
        return unknowns.as_test(container, ("has", item))
    if not isinstance(container, tuple | List | Dict):
        return m.test(vague=True)
    members = sequences.items_of(m, container, node)
    return m.any_of(
        m.test(vague=True) if type(v) in (Many, Run) else equal(m, item, v) for v in members
    )
