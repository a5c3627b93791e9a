"""Reads a shape that the analysis shows, and tells whether a run bears it out."""

import ast
import contextlib
import functools
import re

from typing_tests.programs.revealed import MANY, OPERATORS, fits


def admits(text, shape, sizes, scopes=()):
    """Whether a tensor's shape, or None for any other value, is one of those in `text`.

    A name is one of `sizes`, or else it may have any value that it has in one of the `scopes`.
    """
    for option in _options(text):
        if not isinstance(option, ast.Tuple):
            if shape is None or getattr(option, "id", "") == "unknown":
                return True
        elif shape is not None:
            dims = [dim for item in option.elts for dim in _axes(item, sizes, scopes)]
            if fits(shape, dims) or fits(shape, _stretched(option, dims)):
                return True
    return False


def _stretched(option, dims):
    """The dims, where arithmetic that comes to 1 has met a setting or an unknown operand's axis."""
    if len(dims) != len(option.elts):
        return dims
    pairs = zip(option.elts, dims, strict=True)
    return [None if isinstance(node, ast.BinOp) and dim == {1} else dim for node, dim in pairs]


@functools.lru_cache(maxsize=4096)
def _options(text):
    """The trees of the branches in a text. That of a tuple of values is a list."""
    text = re.sub(r"\((\*\w+|\.\.\.)\)", r"(\1,)", text.replace("?", "unknown"))
    pending, options = ast.parse(f"[{text}]", mode="eval").body.elts, []
    if len(pending) != 1:  # it is not told where a tuple ends and the next branch begins
        options.append(ast.List())
        pending = [node for node in pending if isinstance(node, ast.BinOp)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.BinOp):
            pending += [node.left, node.right]
        else:
            options.append(node)
    return options


def _axes(node, sizes, scopes):
    if isinstance(node, ast.Starred):
        return [[size] for size in sizes[node.value.id]] if node.value.id in sizes else [MANY]
    return [MANY if getattr(node, "value", None) is ... else _values(node, sizes, scopes)]


def _values(node, sizes, scopes):
    """The values that a dim may have, or None if it may have any."""
    match node:
        case ast.Constant(value=size):
            return {size}
        case ast.Name(id=name) if name in sizes:
            return {sizes[name]}
        case ast.UnaryOp(operand=operand):
            return _values(ast.BinOp(ast.Constant(0), ast.Sub(), operand), sizes, scopes)
        case ast.BoolOp(values=sides):
            options = [_values(side, sizes, scopes) for side in sides]
            return set().union(*options) if all(options) else None
        case ast.BinOp(left=left, op=op, right=right):
            a, b = (_values(side, sizes, scopes) for side in (left, right))
            name = type(op).__name__.replace("Mult", "Mul")
            return (
                a and b and {OPERATORS[name](x, y) for x in a for y in b if y or "Div" not in name}
            )
    code, found = compile(ast.Expression(node), "<dim>", "eval"), set()
    for scope in (sizes, *scopes):
        with contextlib.suppress(Exception):
            found.add(int(eval(code, {}, scope)))
    # Where an unannotated axis meets a size in broadcasting, that is taken not to be 1.
    return None if 1 in found else found or None
