"""What the form of a call says of two sizes: that they are meant to be equal, or are mixed up."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.ops.operands import Reader
from dimtensor.analysis.ops.uses import Use, symbols_in
from dimtensor.analysis.reading.syntax import is_named
from dimtensor.analysis.state.origins import Standing, is_nameless, origin_of
from dimtensor.shapes.algebra import (
    Need,
    Symbol,
    as_atom,
    substitute,
    symbols,
)
from dimtensor.shapes.spec import Run

_PRODUCTS = frozenset({"matmul", "mm", "bmm", "Linear", "linear"})
_COMPARISONS = frozenset({"__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"})
_SIDES = ({"h", "w"}, {"height", "width"})
ARITHMETIC = re.compile(r"__[ir]?(add|sub|mul|truediv)__")


def _is_product(use: Use) -> bool:
    return use.entry.name.lstrip("_r").rstrip("_") in _PRODUCTS


def is_lost_axis(use: Use, reader: Reader, a: Any, b: Any) -> bool:
    """Whether a product needs an axis to be 1 that has a name, or that stands beside a 1."""
    if not _is_product(use) or 1 not in (a, b):
        return False
    parts = symbols_in((a, b))
    if any(origin_of(part).choice for part in parts):
        return False
    if not all(o.standing or o.of_input for o in map(origin_of, parts)):
        return False  # it may be a 1 that was lost track of, as in a loop
    if all(origin_of(part).is_axis and origin_of(part).standing for part in parts):
        return True
    shapes = [use.m.resolve_all(array.dims) for array in reader.arrays]
    is_known = not any(is_nameless(size) or use.m.tested_together(size, 1) for size in (a, b))
    return is_known and any(a in dims and b in dims for dims in shapes)


def is_own_fraction(use: Use, a: Any, b: Any) -> bool:
    """Whether a size meets a multiple or a part of itself, as `h` does `(h + 1) // 2` after a
    stride. They agree only for the smallest of sizes."""
    parts = symbols(a)
    if len(parts) != 1 or parts != symbols(b) or is_nameless(a):
        return False
    (part,) = parts
    origin = origin_of(part)
    is_setting = origin.standing is Standing.SETTING and origin.default not in (0, 1)
    if not (origin.of_input or is_setting) or origin.choice or use.m.was_tested(part):
        return False
    if not all(test.default for test in use.m.conditions()):
        return False
    with contextlib.suppress(ValueError):
        gaps = [substitute(a - b, {part: size}) for size in (5040, 10080)]
        return isinstance(gaps[0], int) and gaps[0] != 0 and gaps[1] == 2 * gaps[0]
    return False


def asks_for_a_square(use: Use, reader: Reader, a: Any, b: Any, need: Need) -> bool:
    """Whether the call itself says that two plain axes are equal, as `inv(x)` and `x + x.T`."""
    sides = [as_atom(a), as_atom(b)]
    origins = [origin_of(side) for side in sides if isinstance(side, Symbol)]
    if len(origins) < 2:
        is_plain = any(origin.standing is Standing.FREE and origin.of_input for origin in origins)
        return Need.SQUARE in need and is_plain and not symbols(a) & symbols(b)
    is_plain = all(origin.standing is Standing.FREE for origin in origins)
    if not (
        any(origin.is_declared for origin in origins)
        or (is_plain and (use.m.choose_rank or not use.m.is_guessing))
    ):
        return False
    shapes = [use.m.resolve_all(array.dims) for array in reader.arrays]
    are_neighbours = all({(a, b), (b, a)} & {*itertools.pairwise(dims)} for dims in shapes)
    node, is_mirrored = use.call.node, False
    if are_neighbours and len({*map(len, shapes)}) == 1 and _has_itself(node, len(shapes)):
        is_mirrored = len({*shapes}) > 1 or (use.m.is_guessing and type(node) is ast.BinOp)
    return is_mirrored or Need.SQUARE in need


def _has_itself(node: Any, count: int) -> bool:
    """Whether one of a call's operands is written within another, as in `maximum(x, x.T)`."""
    if type(node) is ast.Call:
        operands = [one for arg in node.args for one in getattr(arg, "elts", [arg])]
        operands += [getattr(node.func, "value", node.func)] * (len(operands) < count)
    else:
        operands = [one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr)]
    texts = sorted((ast.unparse(one) for one in operands if type(one) is not ast.Constant), key=len)
    return any(
        re.search(rf"\b{re.escape(short)}(?!\w|\.shape|\.size)", long)
        for short, long in itertools.combinations(texts, 2)
    )


def meets_a_square(use: Use, reader: Reader, a: Any, b: Any) -> bool:
    """Whether the last two axes of an input meet those of a square: as an image's do, or a
    matrix's in a function that makes an identity matrix."""
    shapes = [use.m.resolve_all(array.dims) for array in reader.arrays]
    for side, axis in ((a, b), (b, a)):
        is_plain = {origin_of(part).standing for part in symbols(axis)} == {Standing.FREE}
        if is_plain and not symbols(a) & symbols(b) and (side, side) in [d[-2:] for d in shapes]:
            for dims in shapes:
                if axis in dims[-2:] and symbols_in(dims[-2:]) == symbols_in((a, b)):
                    is_image = len(dims) > 3 and not _is_product(use)
                    return is_image or (side in dims[-2:] and _makes_an_identity(use))
    return False


def _makes_an_identity(use: Use) -> bool:
    function = use.m.frame.scope.function
    nodes = ast.walk(function.node if function and not _is_product(use) else use.call.node)
    return any(type(node) is ast.Call and is_named(node, "eye", "identity") for node in nodes)


def fixes_an_image(use: Use, a: Any, b: Any) -> bool:
    """Whether settings fix the height or the width of an input: as they have fixed the other one,
    or as a factor of a layer's width."""
    for size, fixed in ((a, b), (b, a)):
        axes = [part for part in symbols(size) if not origin_of(part).standing]
        others = [_other_side(part) for part in axes]
        if axes and None not in others and all(origin_of(s).standing for s in symbols(fixed)):
            return bool(symbols(a) & symbols(b)) or [*map(use.m.resolve, others)] == [fixed]
    return False


def _other_side(axis: Symbol) -> Any:
    """The width that was unpacked beside a height, or the reverse, or else None."""
    for pair in origin_of(axis).apart:
        parts = [part for part in map(as_atom, pair) if type(part) is Symbol]
        if axis in parts and {part.name.lower() for part in parts} in _SIDES:
            return pair[1 - parts.index(axis)]
    return None


def is_applied_twice(use: Use, a: Any, b: Any) -> bool:
    """Whether an input's axis meets a layer that is given its own result, as in `f(f(x).mT)`."""
    origins = [origin_of(side) for side in map(as_atom, (a, b)) if type(side) is Symbol]
    if not any(origin.standing is Standing.FREE and origin.of_input for origin in origins):
        return False
    frames = use.m.frames[use.m.base + 1 :]
    node = frames[0].call if frames else use.call.node
    if type(node) is not ast.Call or len(node.args) != 1:
        return False
    inner = (one.func for one in ast.walk(node.args[0]) if type(one) is ast.Call)
    return ast.dump(node.func) in map(ast.dump, inner)


def puts_last_axes_first(reader: Reader, sizes: Sequence[Any]) -> bool:
    """Whether an `expand` has its operand's last axes, and after them any number of others."""
    first, *last = reader.shapes[0] or (1,)
    if type(first) is not Run or not last or not symbols(last[-1]):
        return False
    return len(sizes) == len(last) + 1 and [*sizes[:-1]] == last and type(sizes[-1]) is Run


def lacks_keepdims(use: Use, reader: Reader) -> bool:
    """Whether a tensor meets its own leading axes, as in `x - x.mean(-1)`."""
    is_elementwise = ARITHMETIC.fullmatch(use.entry.name) or use.entry.name in _COMPARISONS
    if len(reader.arrays) != 2 or not is_elementwise:
        return False
    short, long = sorted(reader.shapes, key=len)
    if not short or short != long[:-1] or short[-1] in (1, long[-1]) or long[-1] == 1:
        return False
    if use.m.choose_rank and not use.m.in_callee and _is_own_reduction(use.call.node):
        return Run not in map(type, long) and not use.m.tested_together(*long[-2:])
    if type(long[-1]) is Run or is_nameless(long[-1]):
        return False
    if type(short[-1]) is Run:
        is_firm = all(origin_of(part).standing for part in symbols(long[-1]))
        run = origin_of(short[-1])
        may_be_scalar = not (run.standing or run.is_declared or run.behind or symbols(long[-1]))
        return bool(short[-1].name) and use.m.is_checking and is_firm and not may_be_scalar
    parts = symbols(short[-1]) | symbols(long[-1])
    doubts = (use.m.was_tested(p) or origin_of(p).choice for p in parts)
    firm = any(origin_of(p).standing is Standing.SETTING for p in symbols(long[-1]))
    return firm and not any(doubts) and not is_nameless(short[-1]) and bool(symbols(short[-1]))


def _is_own_reduction(node: Any) -> bool:
    """Whether an operator's right operand is computed from its left, as in `x / x.sum(1)`."""
    left = getattr(getattr(node, "left", None) or getattr(node, "target", None), "id", None)
    right = getattr(node, "right", None) or getattr(node, "value", None)
    if type(right) is not ast.Call or is_named(right, "diag", "diagonal"):
        return False
    return any(type(name) is ast.Name and name.id == left for name in ast.walk(right))
