"""Syntax trees whose functions are parsed when they are first looked into.

Few of an imported module's functions are ever used. So each is found by its indentation, and the
parser gets a stand-in that ends on the same line and column. That can hide a syntax error, so it is
only for a file that Python has compiled. Brackets are not counted: a function that is cut short
inside them leaves a closing one behind, which the parser refuses.
"""

from __future__ import annotations

import ast
import importlib.util
import re
import struct
import sys
import unicodedata
import warnings
from pathlib import Path
from typing import Any

from dimtensor.analysis.reading.syntax import BLOCKS


def _many(pattern: str) -> str:
    """Any number, without backtracking. Before Python 3.11.5, `*+` goes wrong on a group."""
    return f"(?>(?:{pattern})*)"


def _strings(special: str, inside: str) -> str:
    """A literal in any quotes, where `inside` matches what starts with a `special` character."""
    long = (q * 3 + _many(f"[^{q}{special}]++|{inside}|{q}(?!{q}{q})") + q * 3 for q in "\"'")
    short = (f"{q}(?!{q}{q})" + _many(rf"[^{q}{special}\n]++|{inside}") + q for q in "\"'")
    return "|".join([*long, *short])


_PLAIN = _strings(r"\\", r"\\.")
_FIELD = "{" + _many(r"""[^{}'"#]++|'[^'\\\n]*+'|"[^"\\\n]*+"|{[^{}'"#]*+}""") + "}"
_FORMATTED = _strings(r"\\{", r"\\[^{]?+|{{|" + _FIELD)
"""From Python 3.12, a field may hold the quotes that are around it."""
_PREFIX = "(?<=[fFtT])|(?<=[fFtT][rR])"
_CODE = rf"""[^\n'"#\\]++|\\\n|(?!{_PREFIX})(?:{_PLAIN})|(?:{_PREFIX})(?:{_FORMATTED})"""
_LINE_END = r"[ \t]*+(?:#[^\n]*+)?\n"
_UP_TO_THE_END_OF_A_FUNCTION = re.compile(
    _many(r"(?![ \t]*+def )" + _many(_CODE) + _LINE_END)
    + r"(?:(?P<function>(?P<head>(?P<indent>[ \t]*+)def +[^\s(\[\\]++)"
    + _many(rf"{_CODE}|(?=[#\n]){_many(_LINE_END)}(?=(?P=indent)[ \t]|[ \t]*+[)\]}}])")
    + r")(?=[#\n])|\Z)",
    re.DOTALL,
)
_PARTS = ("args", "body", "returns", "type_params")


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def was_compiled(path: str | Path) -> bool:
    """Whether this Python has left bytecode for a file as it is now, and so can parse it."""
    file = Path(path)
    bytecode = file.parent / "__pycache__" / f"{file.stem}.{sys.implementation.cache_tag}.pyc"
    try:
        status = file.stat()
        if not bytecode.is_file() or bytecode.stat().st_mtime_ns <= status.st_mtime_ns:
            return False
        with bytecode.open("rb") as stream:
            header = stream.read(16)
    except OSError:
        return False
    stamp = struct.pack("<3L", 0, int(status.st_mtime) % 2**32, status.st_size % 2**32)
    return header == importlib.util.MAGIC_NUMBER + stamp


def outline(text: str) -> ast.Module | None:
    """The tree of a text that has no syntax error, or None if its layout is too unusual."""
    if "\f" in text:  # it resets the indentation
        return None
    text += "\n"
    functions: dict[int, str] = {}
    kept: list[str] = []
    place, line = 0, 1
    while (found := _UP_TO_THE_END_OF_A_FUNCTION.match(text, place)) and found["function"]:
        before, code = text[place : found.start("function")], found["function"].rstrip(" \t")
        if code.endswith("\n"):  # after a backslash
            return None
        line += before.count("\n")
        if height := code.count("\n"):
            functions[line] = code
            width = len(code.rpartition("\n")[2].encode())
            code = found["head"] + "():(" + "\n" * height + ")".rjust(width)
        kept += before, code
        place, line = found.end(), line + height
    if found is None:
        return None
    try:
        tree = parse("".join([*kept, text[place:]]))
    except (SyntaxError, RecursionError, MemoryError):
        return None
    nodes: list[Any] = [*tree.body]
    for node in nodes:
        if type(node) is ast.FunctionDef and node.lineno in functions:
            FunctionDef.make(node, functions.pop(node.lineno))
        else:
            nodes += (inner for block in BLOCKS for inner in getattr(node, block, ()))
    return None if functions else tree


def may_have_name(function: ast.AST, name: str) -> bool:
    """False only if a function is sure not to have a name in it. It does not get parsed."""
    if not isinstance(function, FunctionDef):
        return True
    return name in unicodedata.normalize("NFKC", function.unparsed[1])


class _Part:
    """It parses the function, whose own attributes then come before it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, node: FunctionDef | None, owner: type) -> Any:
        if node is None:
            return None
        line, code = node.unparsed
        is_inner = not code.startswith("def")
        outer: Any = parse("if 1:" * is_inner + "\n" * (line - 1) + code).body[0]
        parsed = outer.body[0] if is_inner else outer
        vars(node).update({name: part for name, part in vars(parsed).items() if name in _PARTS})
        return getattr(parsed, self.name)


class FunctionDef(ast.FunctionDef):
    """It has the name of its base, by which `ast.unparse` and the interpreter go."""

    unparsed: tuple[int, str]
    """The line that it started on, before any edit moved it, and its text."""
    args: Any = _Part()
    body: Any = _Part()
    returns: Any = _Part()
    type_params: Any = _Part() if sys.version_info >= (3, 12) else ()

    @classmethod
    def make(cls, stand_in: ast.FunctionDef, code: str) -> None:
        for name in _PARTS:
            vars(stand_in).pop(name, None)
        vars(stand_in)["unparsed"] = stand_in.lineno, code
        stand_in.__class__ = cls
