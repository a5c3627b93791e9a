"""Arithmetic and subscripts, on every kind of value."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

from dimtensor.analysis.declared import hinting, hints, solving
from dimtensor.analysis.language import conditions, sequences
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.ops.operands import as_extent, spelled_out
from dimtensor.analysis.reading import surveys
from dimtensor.analysis.reading.surveys import ask
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed, join_all, renew
from dimtensor.analysis.state.values import (
    FIELDS,
    Array,
    Call,
    Choice,
    Dict,
    External,
    Instance,
    Invalid,
    List,
    Many,
    Native,
    Node,
    Quotient,
    Scope,
    Test,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import MAX_COEFFICIENT, MAX_DEGREE, Poly
from dimtensor.shapes.unknown import SOME_COMPLEX, SOME_FLOAT, UNKNOWN, Extent, Symbolic

NAMES: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NUMBERS = (int, bool, float, complex)
_ON_SIZES = ("add", "sub", "mul", "floordiv", "mod", "pow")
MAX_TEXT = 10_000


def _python(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def _is_int(value: Value) -> bool:
    return type(value) in (int, bool, Test) or isinstance(value, Symbolic)


def _counted(value: Value) -> Value:
    return Choice(value, 1, 0) if type(value) is Test else value


def binary(m: Machine, name: str, left: Value, right: Value, node: Node, scope: Scope) -> Value:
    left, right = m.narrow(left), m.narrow(right)
    if type(left) is Choice or type(right) is Choice:
        options = [leaf for side in (left, right) for leaf in leaves(side)]
        are_sizes = all(  # a choice of unannotated inputs alone may be one of tensors
            any(_is_int(v) or (type(v) is Unknown and unknowns.is_size(v)) for v in leaves(side))
            for side in (left, right)
            if type(side) is Choice
        )
        if (
            are_sizes
            and name in _ON_SIZES
            and all(_is_int(v) or (type(v) is Unknown and v.is_input) for v in options)
        ):
            sizes = [as_extent(m, side) if type(side) is Choice else side for side in (left, right)]
            if None not in sizes:
                return _binary(m, name, sizes[0], sizes[1], node, scope)
        return m.each(left, lambda a: m.each(right, lambda b: _binary(m, name, a, b, node, scope)))
    return _binary(m, name, left, right, node, scope)


def on_tensors(m: Machine, name: str, left: Value, right: Value, node: Node) -> Value | None:
    """An operator's result if an operand is a tensor, else None."""
    left, right = unknowns.settled(m, left), unknowns.settled(m, right)
    arrays = [side for side in (left, right) if type(side) is Array]
    if not arrays:
        return None
    if left is None or right is None:
        is_elementwise = name in ("eq", "ne") and arrays[0].library == "numpy"
        if not is_elementwise:
            if name not in ("eq", "ne"):
                raise Invalid
            return name == "ne"
        left, right = arrays[0], 0
    if type(left) is Array and type(left.source) is Instance:
        return tensors.operate(m, f"__{name}__", node, left, right)
    if type(left) is Instance:
        return None
    if type(right) is Array and type(right.source) is Instance:
        return tensors.operate(m, f"__{_MIRRORED.get(name, f'r{name}')}__", node, right, left)
    if any(not array.library for array in arrays) or type(right) is Instance:
        return m.unknown(
            next((a.reason for a in arrays if not a.library), "") or "an operand is no tensor"
        )
    first = min(arrays, key=lambda array: tensors.LIBRARIES.index(array.library))
    if name in ("mul", "pow") and first.library == "numpy" and Unknown in (type(left), type(right)):
        other = next(side for side in (left, right) if type(side) is Unknown)
        module = m.frame.scope.module
        if not unknowns.is_number(other) and any(
            ask(module, surveys.has_text, text) for text in ("sparse", "matrix(")
        ):
            return m.unknown(other.reason)  # for a sparse matrix, * is a matrix product
    if first is left:
        return tensors.operate(m, f"__{name}__", node, left, right)
    return tensors.operate(m, f"__{_MIRRORED.get(name, f'r{name}')}__", node, first, left)


def _binary(m: Machine, name: str, a: Value, b: Value, node: Node, scope: Scope) -> Value:
    if type(a) in _NUMBERS and type(b) in _NUMBERS:
        return _numbers(name, a, b)
    if type(a) is Unknown and (type(b) in _NUMBERS or name in ("truediv", "pow")):
        a = tensors.as_layer_input(m, a, type(b) is float or name in ("truediv", "pow")) or a
    is_repeat = name == "mul" and any(isinstance(side, tuple | List) for side in (a, b))
    if (
        not (is_repeat and any(type(s) is Array and not s.dims for s in (a, b)))
        and (result := on_tensors(m, name, a, b, node)) is not None
    ):
        return result
    if name == "or" and (hinting.is_type(a) or hinting.is_type(b)):
        return hinting.union([hinting.as_hint(m, side, node, scope) for side in (a, b)])
    if type(a) is Instance or type(b) is Instance:
        own, other, method = (a, b, name) if type(a) is Instance else (b, a, f"r{name}")
        return m.call(m.attribute(own, f"__{method}__", node), Call(node, (other,)))
    if a is None or b is None:
        raise Invalid
    if isinstance(a, tuple | List) or isinstance(b, tuple | List):
        return _sequences(m, name, a, b, node)
    if type(a) is type(b) is str and name == "add" and len(a) + len(b) < MAX_TEXT:
        return a + b
    if name in ("and", "or") and isinstance(a, bool | Test) and isinstance(b, bool | Test):
        return (m.all_of if name == "and" else m.any_of)([a, b])
    if Unknown in (type(a), type(b)):
        return _with_unknown(m, name, a, b)
    if _is_int(a) and _is_int(b):
        return _sizes(m, name, as_extent(m, _counted(a)), as_extent(m, _counted(b)))
    if (exact := _quotient(m, name, a, b)) is not None:
        return exact
    if all(_is_int(v) or type(v) in (float, Quotient) or v is SOME_FLOAT for v in (a, b)):
        return SOME_FLOAT
    return (
        SOME_COMPLEX
        if a is SOME_COMPLEX or b is SOME_COMPLEX
        else m.unknown("it is not computed from shapes")
    )


def _numbers(name: str, a: Any, b: Any) -> Value:
    if (
        name in ("pow", "lshift")
        and type(b) is type(a) is int
        and b > 64
        and abs(a) > (name == "pow")
    ):
        return UNKNOWN
    try:
        result = _python(name)(a, b)
    except (ArithmeticError, TypeError, ValueError):
        raise Invalid from None
    return UNKNOWN if type(result) is int and abs(result) > MAX_COEFFICIENT else result


def _sizes(m: Machine, name: str, a: Any, b: Any) -> Value:
    if type(a) is type(b) is int:
        return _numbers(name, a, b)
    if name == "truediv":
        return Quotient(a, b)
    if name == "pow":
        if type(b) is int and b < 0:
            return SOME_FLOAT
        return math.prod([a] * b) if type(b) is int and b <= MAX_DEGREE else m.opaque(name, a, b)
    if name == "mod" and a - a // b * b == 0:
        return 0
    if name not in ("add", "sub", "mul", "floordiv"):
        return m.opaque(name, a, b)
    return m.simple(_python(name)(a, b))


def _quotient(m: Machine, name: str, a: Value, b: Value) -> Value:
    """`d * 4.0` or `n / 2 * 3`, kept exact for the `int` that often follows."""
    ratios = []
    for side in (a, b):
        if type(side) is float and math.isfinite(side) and Fraction(side).denominator <= 1024:
            side = Quotient(*side.as_integer_ratio())
        elif type(side) is int or isinstance(side, Poly):
            side = Quotient(side, 1)
        ratios.append(side)
    x, y = ratios
    if type(x) is not Quotient or type(y) is not Quotient or name not in ("mul", "truediv"):
        return None
    top, bottom = (y.top, y.bottom) if name == "mul" else (y.bottom, y.top)
    return Quotient(x.top * top, x.bottom * bottom)


def _with_unknown(m: Machine, name: str, a: Value, b: Value) -> Value:
    """The result is unknown too. If it turns out to be an int, it is this formula."""
    sides = [side for side in (a, b) if type(side) is Unknown]
    blamed = next(filter(has_failed, sides), sides[0])
    are_ints = name in _ON_SIZES and all(type(v) is Unknown or _is_int(v) for v in (a, b))
    are_sizes = are_ints and all(map(unknowns.is_one_size, sides)) and not has_failed(blamed)
    if are_sizes and any(map(unknowns.may_be_data, sides)):
        are_sizes = getattr(m.frame.scope.function, "name", "") == "__init__"
    if are_sizes and not any(map(unknowns.may_be_lengths, sides)):
        return _sizes(m, name, as_extent(m, _counted(a)), as_extent(m, _counted(b)))
    result = Unknown(blamed.reason, made_in=m.now, is_input=all(side.is_input for side in sides))
    if are_sizes:
        result.derived[unknowns.LENGTHS] = True
    numbers = (int, float, Quotient, Symbolic)
    if all(
        unknowns.is_number(v) if type(v) is Unknown else isinstance(v, numbers) or v is SOME_FLOAT
        for v in (a, b)
    ):
        result.derived[float] = True
    depth = 1 + max(side.derived.get("depth", 0) for side in sides)
    if are_ints and depth < MAX_DEGREE:

        def formula() -> Extent:
            try:
                size = _sizes(m, name, as_extent(m, _counted(a)), as_extent(m, _counted(b)))
            except Invalid:
                return UNKNOWN
            return size if isinstance(size, int | Symbolic) else UNKNOWN

        result.derived |= {unknowns.FORMULA: formula, "depth": depth}
    else:
        result.is_input = False
    return result


def _sequences(m: Machine, name: str, a: Value, b: Value, node: Node) -> Value:
    own, other = (a, b) if isinstance(a, tuple | List) else (b, a)
    wrap = List if type(own) is List else tuple
    if name == "add" and (
        isinstance(other, tuple | List) or (type(other) is Unknown and wrap is tuple)
    ):
        return wrap(
            sequences.bounded(m, [*sequences.items_of(m, a, node), *sequences.items_of(m, b, node)])
        )
    is_count = _is_int(other) or (type(other) is Unknown and other.is_input)
    if name != "mul" or not is_count:
        return m.unknown(
            other.reason if type(other) is Unknown else "it is not computed from shapes"
        )
    items, count = sequences.items_of(m, own, node), as_extent(m, _counted(other))
    if type(count) is int and count * len(items) <= sequences.MAX_ITEMS:
        return wrap(items * count)
    total = sequences.length(m, items) * (UNKNOWN if count is None else count)
    return wrap((Many(join_all(m, items), total),) if items else ())


def unary(m: Machine, name: str, value: Value, node: Node) -> Value:
    value = unknowns.settled(m, value)
    if type(value) is Array:
        return tensors.operate(m, f"__{name}__", node, value)
    if type(value) in (int, float, bool) or (isinstance(value, Poly) and name == "neg"):
        try:
            return _python(name)(int(value) if type(value) is bool else value)
        except TypeError:
            raise Invalid from None
    if type(value) is Unknown and name == "neg":
        result = Unknown(value.reason, made_in=m.now, is_input=value.is_input)
        result.derived[unknowns.FORMULA] = lambda: -unknowns.as_size(value)
        return -unknowns.as_size(value) if unknowns.is_size(value) else result
    if _is_int(value):
        return UNKNOWN
    if value is SOME_FLOAT or type(value) is Quotient:
        return SOME_FLOAT
    return m.unknown(value.reason if type(value) is Unknown else "it is not computed from shapes")


def in_place(m: Machine, name: str, target: Value, value: Value, node: Node, scope: Scope) -> Value:
    """What `target` is after `target += value`."""
    target = unknowns.settled(m, target)
    if type(target) is List and name == "add":
        added = sequences.items_of(m, value, node)
        check_items(m, target, added, node)
        sequences.update(m, target, lambda items: (*items, *added))
        return target
    if type(target) is Instance and any(
        f"__i{name}__" in base.members for base in target.cls.order
    ):
        return m.call(m.attribute(target, f"__i{name}__", node), Call(node, (value,)))
    if type(target) in (List, Dict):
        unknowns.escape(m, target, "it was changed in place")
        return target
    if type(target) is Array and target.library:
        # A NumPy result with no axes is a scalar, which makes a new array in place of itself.
        is_scalar = target.library != "torch" and all(map(is_stretch, m.resolve_all(target.dims)))
        method = f"__i{name}__"
        if not is_scalar and method in tensors.library_named(target.library).methods:
            result = m.each(value, lambda one: tensors.operate(m, method, node, target, one))
            return target if type(result) is Array or has_failed(result) else result
    return binary(m, name, target, value, node, scope)


def comparison(m: Machine, op: ast.cmpop, left: Value, right: Value, node: Node) -> Value:
    if type(op) is ast.Eq and type(right) is str and right == "__main__":
        return m.usually()  # what a script does is no special case, in which sizes may agree
    options = [unknowns.settled(m, leaf) for side in (left, right) for leaf in leaves(side)]
    if type(op) in NAMES and Array in map(type, options):

        def one(a: Value, b: Value) -> Value:
            if (result := on_tensors(m, NAMES[type(op)], a, b, node)) is not None:
                return result
            # What is a tensor on one path may well be one on the others.
            if a is None and type(b) in (int, float):
                return m.unknown("what is compared may be None")
            blamed = next((side for side in (a, b) if type(side) is Unknown), None)
            return m.unknown(blamed.reason) if blamed else conditions.compare(m, op, a, b, node)

        return m.each(left, lambda a: m.each(right, lambda b: one(a, b)))
    vague = {one for one in options if type(one) is Unknown and not unknowns.is_one_size(one)}
    verdict = conditions.compare(m, op, left, right, node)
    if type(op) in NAMES and type(verdict) is Test and Unknown in map(type, options):
        # It may be a tensor of bools, so only a test of it is this test.
        blamed = next(option for option in options if type(option) is Unknown)
        compared = [*filter(unknowns.is_size, vague)]
        if compared or not (unknowns.is_size(blamed) and Poly in map(type, options)):
            result = Unknown(blamed.reason, made_in=m.now)
            result.derived |= {("test", bool): verdict, unknowns.COMPARED: compared}
            for size in compared:
                unknowns.put_off_size(size)
            return result
    return verdict


def subscript(m: Machine, base: Value, index: Value, node: Node, scope: Scope) -> Value:
    """`base[index]`, where `base` is no choice."""
    base = unknowns.settled(m, base)
    if (
        type(base) is Unknown
        and type(index) is tuple
        and any(type(entry) is slice or entry is ... for entry in index)
    ):
        base = tensors.as_layer_input(m, base) or base
    if type(base) is Array:
        return tensors.operate(m, "__getitem__", node, base, index)
    if type(base) is List:
        if type(index) is Choice and slice in map(type, leaves(index)):
            return m.each(index, lambda one: subscript(m, base, one, node, scope))
        found = m.each(base.items, lambda items: _from_items(m, items, index))
        return m.each(found, lambda one: List(one)) if type(index) is slice else found
    if isinstance(base, tuple):
        return _from_items(m, base, index)
    if type(base) is Dict:
        return m.each(
            index, lambda key: sequences.look_up(m, sequences.flattened(m, base.items), key)
        )
    if type(base) is Instance:
        if sequences.fields_of(base):
            return _from_items(m, sequences.items_of(m, base, node), index)
        if FIELDS in base.slots:
            return _from_fields(m, base, base.slots[FIELDS], index, node)
        return m.call(m.attribute(base, "__getitem__", node), Call(node, (index,)))
    if (
        type(base) is External
        and type(brackets := m.external(f"{base.name}.__getitem__")) is Native
    ):
        return m.call(brackets, Call(node, (index,)))
    if hinting.is_type(base):
        return hinting.subscript(m, base, index, node, scope)
    if type(base) is Unknown:
        if type(index) in (int, str):
            return unknowns.part_of(base, ("item", index), f"[{index!r}]")
        return m.unknown(base.reason)
    if base is None:
        raise Invalid
    return m.unknown("it is an item of something that is not followed")


def _from_fields(m: Machine, output: Instance, names: Value, index: Value, node: Node) -> Value:
    if type(index) is str:
        return m.attribute(output, index, node)
    if type(index) is not int or index < 0 or type(names) is not tuple or not names:
        return m.unknown("it is one of an output's items")

    def after(first: Value) -> Value:
        if type(first) is Unknown:
            return m.unknown(first.reason)
        if first is not None and index == 0:
            return first
        return _from_fields(m, output, names[1:], index - (first is not None), node)

    return m.each(m.attribute(output, names[0], node), after)


def _from_items(m: Machine, items: tuple[Value, ...], index: Value) -> Value:
    items = spelled_out(m, items)

    def one(key: Value) -> Value:
        if type(key) is slice:
            return sequences.sliced(m, items, key)
        is_slice = key.derived.get(slice) if type(key) is Unknown else None
        if is_slice and m.decide(is_slice) is not False:
            return m.unknown("its index may be a slice")
        return sequences.pick(m, items, m.resolve(key))

    return m.each(index, one)


def assign_item(m: Machine, base: Value, index: Value, value: Value, node: Node) -> None:
    base = unknowns.settled(m, base)
    if type(base) is Array:
        tensors.operate(m, "__setitem__", node, base, index, value)
    elif type(base) is List:
        key = m.resolve(m.narrow(index))
        stored = (
            sequences.any_item(m, sequences.items_of(m, value, node))
            if type(key) is slice
            else value
        )
        check_items(m, base, (stored,), node)
        sequences.update(m, base, lambda items: sequences.with_item(m, items, key, stored))
    elif type(base) is Dict:
        check_items(m, base, (value,), node)
        sequences.update(m, base, lambda pairs: sequences.with_pair(pairs, m.narrow(index), value))
    elif type(base) is Instance:
        m.call(m.attribute(base, "__setitem__", node), Call(node, (index, value)))
    elif type(base) is Unknown:
        entry = base.derived.get(("declared", index)) if type(index) is str else None
        if entry and hints.is_ours(entry):
            solving.check(m, node, entry, value, f"the entry {index!r}", {})
        keys = [key for key in base.derived if type(key) is tuple and key[0] == "part"]
        for key in [("part", ("item", index))] if type(index) is str else keys:
            base.derived[key] = renew(m, Unknown(base.reason))


def check_items(m: Machine, target: List | Dict, items: Iterable[Value], node: Node) -> None:
    """Hold what is put in a list or a dict to its annotation."""
    if target.declared and target.declared[0].is_checked:
        for item in items:
            item = item.item if type(item) is Many else item
            solving.check(m, node, target.declared[0], item, "the item", target.declared[1])
