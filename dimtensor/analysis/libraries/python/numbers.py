"""`int`, `min`, `math.prod` and the other functions of numbers."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from dimtensor.analysis.language import conditions, loops, operators, sequences
from dimtensor.analysis.libraries.natives import NATIVES, native
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent
from dimtensor.analysis.reading.syntax import parameters, text_of
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.display import shape_text
from dimtensor.analysis.state.facts import negate
from dimtensor.analysis.state.origins import Origin, Standing, new_size, origin_of
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Choice,
    Many,
    Node,
    Quotient,
    Scope,
    Test,
    Unknown,
    Value,
    is_stretch,
)
from dimtensor.shapes.algebra import Poly, at_least, symbols
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN, Symbolic

NATIVES.update({f"math.{name}": getattr(math, name) for name in ("e", "inf", "nan", "pi", "tau")})


def only_element(m: Machine, array: Array, name: str, node: Node) -> Value:
    """A tensor's one element. It is an error if the code sets its size apart from 1."""
    dims = m.resolve_all(array.dims)
    firm = Standing.RIGID if array.library == "dimtensor" else Standing.NAMED
    for dim in dims if array.library else ():
        parts = symbols(dim)
        is_firm = all(origin_of(p).standing >= firm and not m.was_tested(p) for p in parts)
        if (type(dim) is int and dim != 1) or (parts and is_firm and at_least(dim, 0)):
            return m.report(
                node, "shape", f"{name}: {shape_text(m, dims)}: needs exactly one element"
            )
    if array.kind is Kind.BOOL:
        return m.test(vague=True)
    return {Kind.INT: UNKNOWN, Kind.FLOAT: SOME_FLOAT}.get(array.kind, m.number())


def _rounded(name: str, exact: Callable[[Any], int], m: Machine, call: Call) -> Value:
    def one(value: Value) -> Value:
        value = unknowns.settled(m, value)
        if type(value) in (int, float, bool):
            return exact(value) if math.isfinite(value) else UNKNOWN
        if type(value) is Array:
            only_element(m, value, name, call.node)
        if type(value) is Quotient and at_least(value.top, 0) and at_least(value.bottom, 0):
            floor = value.top // value.bottom
            if name == "ceil":
                floor = (value.top + value.bottom - 1) // value.bottom
            if name != "round" or floor * value.bottom == value.top:
                return int(floor) if isinstance(floor, int) else floor
        if type(value) is Unknown and value.is_input and name == "int" and unknowns.is_size(value):
            return as_extent(m, value)
        if value is SOME_FLOAT or (type(value) is Unknown and unknowns.is_number(value)):
            return _scaled(m, call.node)
        if type(value) is Test:
            return as_extent(m, Choice(value, 1, 0))
        return value if isinstance(value, Poly) else UNKNOWN

    if len(call.args) != 1 or call.kwargs:
        return SOME_FLOAT if name == "round" else UNKNOWN
    return m.each(call.get(0), one)


def _scaled(m: Machine, node: Any) -> Value:
    """In a constructor, `int(dim * ratio)` is a new setting, unless the ratio defaults to 1."""
    scope, product = m.frame.scope, next(iter(getattr(node, "args", ())), None)
    is_product = isinstance(product, ast.BinOp) and isinstance(product.op, ast.Mult)
    if not (is_product and scope.function and scope.function.name == "__init__"):
        return UNKNOWN
    names = {part.id for part in ast.walk(node) if type(part) is ast.Name}
    listed = parameters(scope.function.node.args)
    if any(arg.arg in names and getattr(default, "value", 0) == 1 for arg, default in listed):
        return UNKNOWN
    label = text_of(node, 60).replace(" ", "")
    held = [scope.slots.get(name) for name in sorted(names)]
    earlier, size = m.interned.get((scope, label), (None, None))
    if earlier is None or not all(map(operator.is_, held, earlier)):
        size = new_size(label, Origin(Standing.SETTING, "", m.now))
        m.interned[scope, label] = held, size
    return size


for _module, _name, _exact in (
    ("builtins", "int", int),
    ("builtins", "round", round),
    ("math", "floor", math.floor),
    ("math", "ceil", math.ceil),
    ("operator", "index", int),
):
    native(_module, _name)(functools.partial(_rounded, _name, _exact))


@native("builtins", "float")
def _float(m: Machine, call: Call) -> Value:
    def one(value: Value) -> Value:
        if type(value) is Array:
            only_element(m, value, "float", call.node)
        if isinstance(value, Poly):
            return Quotient(value, 1)
        return float(value) if type(value) in (int, float) else SOME_FLOAT

    return m.each(call.get(0, default=0.0), one)


@native(
    "math", "sqrt exp log log2 log10 log1p sin cos tan tanh atan atan2 pow fabs erf hypot radians"
)
@native("random", "random uniform gauss")
@native("time", "time perf_counter")
def _real(m: Machine, call: Call) -> Value:
    return SOME_FLOAT


@native("math", "gcd lcm isqrt comb factorial")
@native("random", "randint randrange")
def _whole(m: Machine, call: Call) -> Value:
    return UNKNOWN


@native("builtins", "bool")
def _bool(m: Machine, call: Call) -> Value:
    return conditions.truth(m, call.get(0, default=False), call.node)


@native("builtins", "abs")
def _abs(m: Machine, call: Call) -> Value:
    def one(value: Value) -> Value:
        if isinstance(value, Poly):
            return UNKNOWN
        return operators.unary(m, "abs", value, call.node)

    return m.each(call.get(0), one)


@native("builtins", "divmod")
def _divmod(m: Machine, call: Call) -> Value:
    return tuple(_binary(name, m, call) for name in ("floordiv", "mod"))


def _binary(name: str, m: Machine, call: Call) -> Value:
    return operators.binary(m, name, call.get(0), call.get(1), call.node, m.frame.scope)


native("builtins", "pow")(functools.partial(_binary, "pow"))
for _name in ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"):
    native("operator", _name)(functools.partial(_binary, _name))


def _extreme(is_max: bool, m: Machine, call: Call) -> Value:
    items = sequences.items_of(m, call.get(0), call.node) if len(call.args) == 1 else call.args
    if not items or call.kwargs or any(map(is_stretch, items)):
        return sequences.any_item(
            m, [*items, *[call.kwargs.get("default")] * ("default" in call.kwargs)]
        )
    first, *others = (m.resolve(m.narrow(item)) for item in items)
    if len(others) == 1:
        return m.each(first, lambda a: m.each(others[0], lambda b: _pick(is_max, m, (a, b))))
    return _pick(is_max, m, (first, *others))


def _pick(is_max: bool, m: Machine, items: tuple[Any, ...]) -> Value:
    if all(type(item) in (int, float) for item in items):
        return (max if is_max else min)(items)
    if all(type(item) is int or isinstance(item, Poly) for item in items):
        for a in items:
            pairs = [(a, b) if is_max else (b, a) for b in items]
            are_sizes = all(type(b) is int or at_least(b, 0) for b in items)
            if all((are_sizes and at_least(*pair)) or _is_shown(m, *pair) for pair in pairs):
                return a
        return m.opaque("max" if is_max else "min", *items)
    if all(
        isinstance(item, int | Symbolic) or (type(item) is Unknown and unknowns.is_size(item))
        for item in items
    ):
        return UNKNOWN
    is_real = all(
        isinstance(item, int | float | Symbolic | Quotient) or item is SOME_FLOAT for item in items
    )
    return SOME_FLOAT if is_real else sequences.any_item(m, items)


def _is_shown(m: Machine, high: Any, low: Any) -> bool:
    """Whether the tests on this path show that one size is at least another."""
    holds = m.at_least(high, low)
    return bool(m.decide(holds)) if isinstance(holds, Test) else holds


native("builtins", "max")(functools.partial(_extreme, True))
native("builtins", "min")(functools.partial(_extreme, False))


def folded(m: Machine, items: Any, total: Value, step: Callable[[Value, Value], Value]) -> Value:
    """What is left after `total = step(total, item)` for each item."""
    cell = Scope(m.frame.scope.module, None, None)
    cell.slots["total"] = total
    loops.over(m, items, lambda item: m.set(cell, "total", step(cell.slots["total"], item)))
    return cell.slots["total"]


def _total(name: str, start: int, m: Machine, call: Call) -> Value:
    items = sequences.items_of(m, call.get(0), call.node)
    first = call.get(1, "start", start)
    if (
        name == "add"
        and len(items) == 1
        and type(items[0]) is Many
        and (type(like := m.resolve(items[0].item)) is int or isinstance(like, Poly))
    ):
        return operators.binary(m, name, first, like * items[0].count, call.node, m.frame.scope)
    if Run in map(type, items):
        return UNKNOWN
    return folded(
        m, items, first, lambda a, b: operators.binary(m, name, a, b, call.node, m.frame.scope)
    )


native("builtins", "sum")(functools.partial(_total, "add", 0))
native("math", "prod")(functools.partial(_total, "mul", 1))


@native("builtins.tuple", "numel")
def _numel(m: Machine, call: Call) -> Value:
    return _total("mul", 1, m, call)


def _quantifier(is_all: bool, m: Machine, call: Call) -> bool | Test:
    items = sequences.items_of(m, call.get(0), call.node)
    tests = [
        m.test(vague=True) if is_stretch(v) else conditions.truth(m, v, call.node) for v in items
    ]
    return m.all_of(tests) if is_all else negate(m.all_of(map(negate, tests)))


native("builtins", "all")(functools.partial(_quantifier, True))
native("builtins", "any")(functools.partial(_quantifier, False))


@native("builtins", "str")
def _str(m: Machine, call: Call) -> Value:
    if type(value := m.resolve(call.get(0, default=""))) in (int, str):
        return str(value)
    return unknowns.text(m.now)
