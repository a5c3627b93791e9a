"""The one-edit mistakes that are planted in a function. They come from its syntax alone."""

from __future__ import annotations

import ast
import copy
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

Definition: TypeAlias = ast.FunctionDef
Choices: TypeAlias = tuple[str, list[ast.expr]]
"""A kind of mistake, and the ways to make it in one expression."""

TRANSPOSES = re.compile(r"transpose|permute|t|swapaxes|movedim|T|mT")
PRODUCTS = re.compile(r"matmul|mm|bmm|mv|linear|outer|solve|cholesky_solve|solve_triangular")
PATTERNS = re.compile(r"rearrange|repeat|reduce|einsum|Rearrange|Reduce")
LAYERS = re.compile(r"Linear\w*|Conv\w*[dD]|Embedding")
SHAPES = re.compile(r"view|reshape|expand|(new_)?(zeros|ones|empty)|randn?")
ALONG = re.compile(
    r"sum|mean|prod|var|std|amax|amin|argmax|argmin|any|all|cumsum|logsumexp|softmax|squeeze"
    r"|unsqueeze|unbind|flatten|size|transpose|gather|index_select"
)
"""Methods whose first argument is an axis."""
JOINS = re.compile(r"cat|concat|stack")
AXIS_KEYWORDS = ("dim", "axis", "dim1", "dim2", "start_dim")


@dataclass(frozen=True)
class Edit:
    """A replacement of one expression, which leaves every line its number."""

    kind: str
    line: int
    column: int
    end_line: int
    end_column: int
    """Columns count bytes, as `ast` does."""
    old: str
    new: str

    def apply(self, source: bytes) -> bytes:
        lines = source.splitlines(keepends=True)
        before = b"".join(lines[: self.line - 1]) + lines[self.line - 1][: self.column]
        after = lines[self.end_line - 1][self.end_column :] + b"".join(lines[self.end_line :])
        padding = "\n" * (self.end_line - self.line)
        return before + f"({self.new}{padding})".encode() + after


def definitions(tree: ast.Module) -> Iterator[tuple[str, Definition]]:
    """A module's functions and methods, each after the name of its class, if any."""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield "", node
        elif isinstance(node, ast.ClassDef):
            yield from ((node.name, one) for one in node.body if isinstance(one, ast.FunctionDef))


def edits(function: Definition, draw: random.Random) -> Iterator[Edit]:
    """For each expression, one edit of each kind that applies to it."""
    for node in (node for statement in function.body for node in _expressions(statement)):
        old = ast.unparse(node)
        for kind, choices in _mistakes(node):
            if texts := [text for text in map(ast.unparse, choices) if text != old]:
                assert node.end_lineno is not None and node.end_col_offset is not None
                place = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
                yield Edit(kind, *place, old, draw.choice(texts))


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """All that compute: none in an annotation, a message or an assertion."""
    if isinstance(node, (ast.JoinedStr, ast.Raise, ast.Assert, ast.arguments)):
        return
    if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        yield node
    types = getattr(node, "annotation", None), getattr(node, "returns", None)
    for child in ast.iter_child_nodes(node):
        if child not in types:
            yield from _expressions(child)


def _mistakes(node: ast.expr) -> Iterator[Choices]:
    match node:
        case ast.Attribute(value, name) if name in ("T", "mT"):
            yield "transpose", [value]
        case ast.BinOp(left, ast.MatMult(), right):
            yield "operands", [ast.BinOp(right, node.op, left)]
        case ast.Subscript(value, ast.Constant(None)):
            yield "None", [value]
        case ast.Subscript(value, ast.Tuple(items)):
            places = [i for i, item in enumerate(items) if ast.unparse(item) == "None"]
            rests = [ast.Tuple(items[:i] + items[i + 1 :], ast.Load()) for i in places]
            yield "None", [ast.Subscript(value, rest, ast.Load()) for rest in rests]
        case ast.Subscript(ast.Attribute(_, "shape") as value, index):
            yield "axis", [ast.Subscript(value, other, ast.Load()) for other in _neighbours(index)]
        case ast.Call(ast.Name(name)):
            yield from _in_call(node, name, None)
        case ast.Call(ast.Attribute(value, name)):
            is_module = ast.unparse(value) in ("torch", "np", "F", "nn.functional", "einops")
            yield from _in_call(node, name, None if is_module else value)


def _in_call(call: ast.Call, name: str, receiver: ast.expr | None) -> Iterator[Choices]:
    args = call.args
    subject = [receiver] if receiver else args[:1]
    if TRANSPOSES.fullmatch(name):
        yield "transpose", subject
    if name in ("unsqueeze", "expand_dims"):
        yield "None", subject
    if kept := [one for one in call.keywords if one.arg in ("keepdim", "keepdims")]:
        yield "keepdim", [ast.Call(call.func, args, [k for k in call.keywords if k not in kept])]
    yield "axis", list(_other_axes(call, name, receiver is not None))
    if PRODUCTS.fullmatch(name) and len(args) >= 2:
        yield "operands", [_swapped(call, 0)]
    if PATTERNS.fullmatch(name):
        yield "pattern", list(_other_patterns(call))
        tensors = [i for i, one in enumerate(args) if not isinstance(one, ast.Constant)]
        if name == "einsum" and len(tensors) >= 2:
            yield "operands", [_swapped(call, tensors[0])]
    if LAYERS.fullmatch(name) and len(args) >= 2:
        yield "layer sizes", [_swapped(call, 0)]
    if SHAPES.fullmatch(name):
        yield "shape sizes", [_swapped(call, i) for i in range(len(args) - 1)]


def _other_axes(call: ast.Call, name: str, is_method: bool) -> Iterator[ast.expr]:
    for i, keyword in enumerate(call.keywords):
        for other in _neighbours(keyword.value) if keyword.arg in AXIS_KEYWORDS else ():
            changed = copy.deepcopy(call)
            changed.keywords[i].value = other
            yield changed
    place = 0 if is_method else 1
    if (ALONG.fullmatch(name) or JOINS.fullmatch(name)) and len(call.args) > place:
        yield from (_with(call, place, other) for other in _neighbours(call.args[place]))
    if name == "permute":
        yield from (_swapped(call, i) for i in range(place, len(call.args) - 1))


def _neighbours(axis: ast.expr) -> list[ast.expr]:
    """The axes beside a literal one, counted from the same end."""
    if not re.fullmatch(r"-?\d", text := ast.unparse(axis)):
        return []
    return [ast.Constant(n) for n in (int(text) - 1, int(text) + 1) if (n < 0) == (int(text) < 0)]


def _other_patterns(call: ast.Call) -> Iterator[ast.expr]:
    """Two neighbouring axes of a pattern change places."""
    for i, one in enumerate(call.args):
        if isinstance(one, ast.Constant) and isinstance(text := one.value, str) and "->" in text:
            is_lettered = ast.unparse(call.func) in ("torch.einsum", "np.einsum")
            pair = r"(?=(\w)()(\w))" if is_lettered else r"\b(?=(\w+)( +)(\w+))"
            for m in re.finditer(pair, text):
                other = text[: m.start(1)] + m[3] + m[2] + m[1] + text[m.end(3) :]
                yield _with(call, i, ast.Constant(other))


def _with(call: ast.Call, place: int, argument: ast.expr) -> ast.Call:
    args = [*call.args[:place], argument, *call.args[place + 1 :]]
    return ast.Call(call.func, args, call.keywords)


def _swapped(call: ast.Call, place: int) -> ast.Call:
    return _with(_with(call, place, call.args[place + 1]), place + 1, call.args[place])
