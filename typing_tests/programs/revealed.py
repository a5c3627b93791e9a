"""Reads a type that mypy revealed, and tells whether a value is of that type."""

import ast
import functools
import operator
import re
from fractions import Fraction

OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": Fraction,
    "FloorDiv": operator.floordiv,
}
TENSORS = ("Tensor", "IntTensor", "BoolTensor", "AnyTensor")
MANY = object()


@functools.lru_cache(maxsize=4096)
def _parse(text):
    return ast.parse(text.replace("?", ""), mode="eval").body


def is_dynamic(text):
    """Whether a type leaves a size or a rank open."""
    return bool(re.search(r"\bAny|\bDyn|Tensor\b(?!\[)|\bint\b|\bDim\b|\bobject\b|\||Union", text))


def admits(text, sizes, found):
    """Whether `found`, an int or a tensor's class name and shape, is of the type under `sizes`."""
    return _admits(_parse(text), sizes, found)


def _split(node):
    if not isinstance(node, ast.Subscript):
        return getattr(node, "id", None), None
    return node.value.id, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _admits(node, sizes, found):
    name, args = _split(node)
    if isinstance(node, ast.BinOp) or name == "Union":
        return any(_admits(member, sizes, found) for member in args or (node.left, node.right))
    if name in ("Any", "object"):
        return True
    if name not in TENSORS:
        return isinstance(found, int) and found in (_options(node, sizes) or [found])
    if not isinstance(found, tuple) or (name in ("IntTensor", "BoolTensor") and name != found[0]):
        return False
    return fits(found[1], [MANY] if args is None else [d for a in args for d in _axes(a, sizes)])


def fits(shape, wanted):
    """Whether each axis has one of its `wanted` sizes. None is any size, and `MANY` any axes."""
    wanted = list(wanted)
    if MANY in wanted:
        at = wanted.index(MANY)
        wanted[at : at + 1] = [None] * (len(shape) - len(wanted) + 1)
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(size in (options or [size]) for size, options in pairs)


def _axes(node, sizes):
    name, args = _split(node)
    if isinstance(node, ast.Starred) or name == "Unpack":
        packed, _ = _split(args[0] if args else node.value)
        return [[size] for size in sizes["Bs"]] if packed == "Bs" else [MANY]
    return [_options(node, sizes)]


def _options(node, sizes):
    """The values that a dim may have, or None if it may have any."""
    name, args = _split(node)
    if isinstance(node, ast.BinOp) or name == "Union":
        members = [_options(member, sizes) for member in args or (node.left, node.right)]
        return [size for options in members for size in options] if all(members) else None
    if name in ("Const", "Literal"):
        return [ast.literal_eval(arg) for arg in args]
    if name == "Size":
        return _options(args[0], sizes)
    if name in OPERATORS:
        a, b = (_options(arg, sizes) for arg in args)
        return a and b and [OPERATORS[name](x, y) for x in a for y in b if y or "Div" not in name]
    if name in ("Any", "Dyn", "int", "Dim", "bool", "object"):
        return None
    return [sizes.get(name, "no size is of this type")]
