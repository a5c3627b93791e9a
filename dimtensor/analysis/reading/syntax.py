"""Questions about syntax trees that need no interpreter."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
"""For `isinstance`, as the functions in an outline are of a subclass."""
_WITHOUT_BLOCKS = (ast.Assign, ast.Expr, ast.Return, *FUNCTIONS, ast.ClassDef, ast.Lambda)
"""Scopes, and the commonest of the simple statements."""
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def is_named(node: ast.AST, *names: str) -> bool:
    """Whether an expression is one of some names, alone or after a dot, or a call of one."""
    if isinstance(node, ast.Call):
        node = node.func
    return getattr(node, "id", None) in names or getattr(node, "attr", None) in names


def text_of(node: ast.AST, limit: int = 40) -> str:
    """An expression as a message quotes it."""
    text = _dotted(node) or ast.unparse(node)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _dotted(node: ast.AST) -> str:
    """The text of a name or of its attributes, else "". `ast.unparse` takes 50 times as long."""
    if isinstance(node, ast.Attribute):
        return (whole := _dotted(node.value)) and f"{whole}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def first_line(statement: ast.stmt) -> int:
    """That of its first decorator, if it has one."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def statements(body: Iterable[Any]) -> Iterator[Any]:
    """Each statement of a block and of the blocks in it, but not of the functions and classes."""
    for statement in body:
        yield statement
        if not isinstance(statement, _WITHOUT_BLOCKS):
            for block in BLOCKS:
                yield from statements(getattr(statement, block, ()))


def nodes_in(root: ast.AST) -> list[Any]:
    """What `ast.walk` gives, in half the time."""
    found = [root]
    for node in found:
        for name in node._fields:
            if type(child := getattr(node, name, None)) is list:
                found += [one for one in child if isinstance(one, ast.AST)]
            elif isinstance(child, ast.AST):
                found.append(child)
    return found


def targets(statement: ast.AST) -> Iterator[ast.expr]:
    """The names, attributes and items that one statement assigns or deletes."""
    pending: list[Any] = list(getattr(statement, "targets", ()))
    if not (isinstance(statement, ast.AnnAssign) and statement.value is None):
        pending.append(getattr(statement, "target", None))
    pending += [item.optional_vars for item in getattr(statement, "items", ())]
    if type(statement).__name__ == "TypeAlias":
        pending.append(statement.name)  # type: ignore[attr-defined]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Tuple | ast.List):
            pending += node.elts
        elif isinstance(node, ast.Starred):
            pending.append(node.value)
        elif node is not None:
            yield node


def bound_names(statement: ast.AST) -> Iterator[str]:
    """The names that one statement binds, apart from those in its blocks."""
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        yield statement.name
    elif isinstance(statement, ast.Import | ast.ImportFrom):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
    else:
        yield from (node.id for node in targets(statement) if isinstance(node, ast.Name))


def parameters(arguments: ast.arguments) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each named parameter, with its default."""
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    pairs = zip(
        [*positional, *arguments.kwonlyargs], [*defaults, *arguments.kw_defaults], strict=True
    )
    return list(pairs)


def is_stub(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether a function does nothing, and so is meant to be overridden."""
    return all(
        isinstance(s, ast.Pass | ast.Raise)
        or (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
        or (isinstance(s, ast.Return) and getattr(s.value, "value", s.value) is None)
        for s in node.body
    )


def is_generator(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(
        isinstance(getattr(statement, "value", None), ast.Yield | ast.YieldFrom)
        for statement in statements(node.body)
    )


def is_shape(node: ast.AST | None) -> bool:
    """Whether an expression is a tensor's shape, or a slice of one, by how it is written."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        node = node.value
    if isinstance(node, ast.Call):
        return is_named(node, "size") and not node.args and not node.keywords
    return isinstance(node, ast.Attribute) and node.attr in ("shape", "dims")
