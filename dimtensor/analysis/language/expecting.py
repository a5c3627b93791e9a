"""Code that expects a failure of shapes, in which that failure is no finding."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from dimtensor.analysis.reading import surveys, syntax
from dimtensor.analysis.state.values import Module

_WIDE = ("Exception", "BaseException")
_NARROW = ("ShapeError", "ValueError", "IndexError")
_OF_OTHERS = ("RuntimeError", "LinAlgError", "EinopsError", "AxisError", "AssertionError")
_EXPECTS = re.compile(r"(?i)raises|suppress|warns")


def is_strict(module: Module) -> bool:
    """Whether it is written for dimtensor alone, whose shapes are declared and not tried out."""
    uses = surveys.ask(module, surveys.imported_libraries)
    return "dimtensor" in uses and "torch" not in uses


def is_expecting(call: ast.AST) -> bool:
    """Whether it is a call such as `pytest.raises(...)`."""
    function = getattr(call, "func", None)
    return bool(_EXPECTS.search(getattr(function, "attr", getattr(function, "id", ""))))


def _catches(node: ast.Try, *names: str) -> bool:
    """Whether a handler takes one of some exceptions, and goes on."""
    for handler in node.handlers:
        caught = getattr(handler.type, "elts", [handler.type or ast.Name("BaseException")])
        goes_on = not isinstance(handler.body[-1], ast.Raise)
        if goes_on and any(syntax.is_named(one, *names) for one in caught):
            return True
    return False


def may_hide_faults(node: ast.Try) -> bool:
    return _catches(node, *_WIDE, *_NARROW, *_OF_OTHERS)


def attempted(node: ast.Try) -> Sequence[ast.stmt]:
    """The statements that a `try` is there to try: the last that computes, and what follows it.

    One that fails before those keeps the rest from ever running. `except Exception` around several
    statements is there for whatever else may go wrong.
    """
    count = max((i for i, one in enumerate(node.body) if not _only_tells(one)), default=0)
    is_meant = _catches(node, *_NARROW) or (not count and _catches(node, *_WIDE))
    return node.body[count:] if is_meant else ()


def _only_tells(statement: ast.stmt) -> bool:
    """Whether it only makes known that what came before it got through."""
    match statement:
        case ast.Raise() | ast.Assert() | ast.Pass() | ast.Break() | ast.Continue():
            return True
        case ast.Return(value=value) | ast.Assign(value=value):
            return value is None or isinstance(value, ast.Constant | ast.Name)
        case ast.Expr(value=ast.Call() as call):
            return syntax.is_named(call, "print", "fail", "debug", "info", "warning", "error")
    return False


def lenient_lines(tree: ast.AST) -> set[int]:
    """The lines in which a failure may be expected."""
    found: set[int] = set()
    for node in ast.walk(tree):
        is_try = isinstance(node, ast.Try) and may_hide_faults(node)
        calls = [one.context_expr for one in node.items] if isinstance(node, ast.With) else [node]
        if isinstance(node, ast.stmt | ast.Call) and (is_try or any(map(is_expecting, calls))):
            found.update(range(node.lineno, (node.end_lineno or 0) + 1))
    return found
