"""What a hover says: a shape, and where its sizes came from or why it is not known."""

from __future__ import annotations

import ast
import re
from typing import Any

from dimtensor.analysis.findings import Span
from dimtensor.analysis.live import LiveProject
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import FUNCTIONS, parameters, text_of
from dimtensor.analysis.state.display import explain
from dimtensor.analysis.state.origins import NAMELESS, Standing, origin_of
from dimtensor.analysis.state.values import Value
from dimtensor.shapes.algebra import Symbol
from dimtensor.tools.terminal import inert

MAX_SHAPES = 8


def hover(
    project: LiveProject, source: Source, cell: int | None, line: int, column: int
) -> tuple[Span, str] | None:
    """The innermost expression at a place, and the text for it. For a function it is its call."""
    if (node := _node_at(source, source.line_number(cell, line), column)) is None:
        return None

    def describe(m: Machine, met: ast.AST, value: Value) -> Any:
        if met is not node:
            return None
        told = explain(m, value)
        return told, {label: _origin(m, part) for label, part in told.sizes.items()}

    span = source.span(node)
    paths = project.sketch(source, [(cell, line)], describe).report.values.get(span, [])
    texts = [*dict.fromkeys(text for told, _ in paths for text in told.texts)]
    reasons = dict.fromkeys(told.reason for told, _ in paths if told.reason)
    sizes = {label: text for _, origins in paths for label, text in origins.items()}
    if isinstance(node, ast.Constant) or not (
        reasons or any(told.is_tensor or told.sizes for told, _ in paths) or _are_numbers(texts)
    ):
        return None
    title = node.arg if isinstance(node, ast.arg) else text_of(node)
    shown = " | ".join([*texts[:MAX_SHAPES], *["..."] * (len(texts) > MAX_SHAPES)])
    notes = [f"{label} is {text}" for label, text in sizes.items() if label != NAMELESS]
    notes += (f"not known: {reason}" for reason in reasons)
    return span, "\n".join(map(inert, [f"{title}: {shown}", *[""] * bool(notes), *notes]))


def as_markdown(text: str) -> str:
    """A block of code, which nothing in the text can close."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}text\n{text}\n{fence}"


def _are_numbers(texts: list[str]) -> bool:
    return bool(texts) and all(re.fullmatch(r"-?\d+(, -?\d+)*", text) for text in texts)


def _node_at(source: Source, line: int, column: int) -> Any:
    place = line, len(source.lines[line - 1][: column - 1].encode())

    def holds(node: Any) -> bool:
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return bool(start <= place < end)

    found, pending = None, [*ast.iter_child_nodes(source.tree)]
    while pending:
        node = pending.pop()
        if hasattr(node, "lineno") and not holds(node):
            continue
        if isinstance(node, ast.expr | ast.arg) and node is not getattr(found, "func", None):
            found = found if isinstance(node, ast.Slice | ast.Starred) else node
        pending += () if isinstance(node, ast.arg) else ast.iter_child_nodes(node)
    return found


def _origin(m: Machine, part: Symbol) -> str:
    origin, function = origin_of(part), m.frame.scope.function
    text = origin.where
    if text == "a parameter" and function:
        body = function.owner.node.body if function.owner and function.owner.node else []
        builders = [s for s in body if isinstance(s, FUNCTIONS) and s.name == "__init__"]
        for node in [function.node, *builders]:
            if any(argument.arg == part.name for argument, _ in parameters(node.args)):
                text += f" of {getattr(node, 'name', 'the lambda')}"
                break
    elif not text and origin.standing > Standing.SETTING:
        text = "a dim that an annotation declares"
    elif not text and origin.choice:
        text = "one of two sizes, by an earlier branch"
    default = m.default_of(part)
    return (text or "found as the program runs") + f", {default} by default" * (default is not None)
