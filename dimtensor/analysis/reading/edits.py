"""Carries the statements that an edit has left alone over into the new tree.

They stay the same objects, on their new lines, so what is known of them stays true and in place.
"""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import first_line


def carry_over(old: Source, new: Source) -> list[ast.stmt]:
    """Put old statements in place of the like ones of `new`. The result is those that are gone."""
    waiting: defaultdict[Hashable, deque[ast.stmt]] = defaultdict(deque)
    for statement in old.tree.body:
        waiting[_text(old, statement)].append(statement)
    for place, statement in enumerate(new.tree.body):
        if like := waiting[_text(new, statement)]:
            kept = new.tree.body[place] = like.popleft()
            if by := statement.lineno - kept.lineno:
                for node in _placed_nodes(kept):
                    node.lineno += by
                    node.end_lineno += by
    return [statement for like in waiting.values() for statement in like]


def _text(source: Source, statement: ast.stmt) -> tuple[object, ...]:
    lines = source.lines[first_line(statement) - 1 : statement.end_lineno]
    return type(statement).__name__, statement.col_offset, statement.end_col_offset, *lines


def _placed_nodes(statement: ast.stmt) -> list[Any]:
    """Those that have a line. They are listed once, as each new line above them moves them."""
    if "placed" not in (kept := vars(statement)):
        kept["placed"] = [n for n in ast.walk(statement) if hasattr(n, "lineno")][1:]
    return [statement, *kept["placed"]]
