"""Source files and notebooks: reading, parsing, and places in them."""

from __future__ import annotations

import ast
import bisect
import functools
import hashlib
import importlib.util
import json
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from dimtensor.analysis.findings import Finding, Span
from dimtensor.analysis.reading import outlines

MAX_BYTES = 4_000_000
"""The most code that is read from one file. A notebook may be larger by its outputs."""
MAX_NOTEBOOK_BYTES = 500_000_000

_SHELL = re.compile(
    r"(\s*)((?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)(?:%[A-Za-z%]|![^=]|\?).*|(\s*)[\w.]+\?\??"
)
_TYPE_PARAMETERS = re.compile(r"\s*((async )?(def|class) \w+\[|type \w+)")
_TIMED = re.compile(r"%%(time|timeit|capture|prun)\b")


class Unreadable(Exception):
    """A file that gives no syntax tree."""

    def __init__(self, code: str, message: str, line: int = 1, column: int = 1) -> None:
        self.finding = Finding(Span(None, line, column, line, column + 1), code, message)


@dataclass(eq=False)
class Source:
    path: str
    text: str
    """For a notebook, its code cells one after another."""
    tree: ast.Module
    digest: str
    cells: tuple[tuple[int, int], ...] = ()
    """For each code cell of a notebook, its first line in `text` and its number."""
    broken: tuple[Finding, ...] = ()
    """The syntax errors of cells, which are left out of the tree."""

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def place(self, line: int) -> tuple[int | None, int]:
        """The cell, if any, that a line of `text` is in, and its number there."""
        if not self.cells:
            return None, line
        start, cell = self.cells[bisect.bisect(self.cells, line, key=lambda c: c[0]) - 1]
        return cell, line - start + 1

    def line_at(self, span: Span) -> str:
        """The text of the line on which a span starts."""
        return self.lines[min(self.line_number(span.cell, span.line), len(self.lines)) - 1]

    def line_number(self, cell: int | None, line: int) -> int:
        """The line of `text` that a line of a cell is."""
        return next((start for start, own in self.cells if own == cell), 1) + line - 1

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        last = node.end_lineno or node.lineno
        cell, line = self.place(node.lineno)
        start = self._column(node.lineno, node.col_offset)
        end = self._column(last, node.end_col_offset or node.col_offset)
        return Span(cell, line, start, line + last - node.lineno, end)

    def _column(self, line: int, offset: int) -> int:
        """`ast` counts bytes."""
        return len(self.lines[line - 1].encode()[:offset].decode(errors="ignore")) + 1


def installed_paths() -> list[str]:
    """Where this Python finds installed packages."""
    standard = sysconfig.get_path("stdlib")
    return [p for p in sys.path if p and ("-packages" in p or not p.startswith(standard))]


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def read(path: str, content: bytes | str | None = None, in_outline: bool = False) -> Source:
    """Parse a file, or `content` in its place: a str is decoded already. Raises `Unreadable`.

    `in_outline` gives the same tree, and is faster if few of its functions are looked into.
    """
    in_outline = in_outline and content is None
    text = None
    if isinstance(content, str):
        text = re.sub(r"\r\n?", "\n", content).removeprefix("\ufeff")
        content = content.encode(errors="replace")
    is_notebook = path.endswith(".ipynb")
    limit = MAX_NOTEBOOK_BYTES if is_notebook else MAX_BYTES
    if content is None:
        try:
            with Path(path).open("rb") as file:
                content = file.read(limit + 1)
        except OSError as error:
            raise Unreadable("unreadable", f"cannot read the file: {error.strerror}") from None
    if len(content) > limit:
        raise Unreadable("limit", f"the file is not checked, as it has over {limit:,} bytes")
    if is_notebook:
        return _notebook(path, content)
    try:
        text = importlib.util.decode_source(content) if text is None else text
    except (SyntaxError, UnicodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Unreadable("unreadable", f"cannot decode the file: {error}", line) from None
    tree = outlines.outline(text) if in_outline and outlines.was_compiled(path) else None
    return Source(path, text, tree or _parse(text), digest(content))


def has_word(path: str, content: bytes | str | None, word: str) -> bool:
    """Whether a file, or `content` in its place, has an ASCII word. It is not parsed."""
    if content is None:
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_BYTES)
        except OSError:
            return False
    return word in content if isinstance(content, str) else word.encode() in content


def _parse(text: str) -> ast.Module:
    try:
        return outlines.parse(text)
    except SyntaxError as error:
        is_new = sys.version_info < (3, 12) and _TYPE_PARAMETERS.match(error.text or "")
        message = error.msg + "; for type parameters, run dimtensor on Python 3.12" * bool(is_new)
        raise Unreadable("syntax", message, error.lineno or 1, error.offset or 1) from None
    except ValueError as error:
        raise Unreadable("syntax", str(error)) from None
    except (RecursionError, MemoryError):
        raise Unreadable("limit", "the file is nested too deeply for Python to parse") from None


def _notebook(path: str, content: bytes) -> Source:
    try:
        notebook = json.loads(content)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        code = [
            (number, "".join(cell["source"]))
            for number, cell in enumerate(notebook["cells"], start=1)
            if cell["cell_type"] == "code" and language.lower().startswith("python")
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Unreadable("unreadable", f"cannot read the notebook: {reason}") from None
    if sum(len(text) for _, text in code) > MAX_BYTES:
        raise Unreadable("limit", f"the file is not checked, as it has over {MAX_BYTES:,} bytes")
    lines: list[str] = []
    cells, body, broken = [], [], []
    for number, text in code:
        own = re.split(r"\r\n?|\n", text)
        cells.append((len(lines) + 1, number))
        try:
            body += ast.increment_lineno(parse_cell(own), len(lines)).body
        except Unreadable as error:
            at = error.finding.span
            span = Span(number, at.line, at.column, at.line, at.end_column)
            broken.append(Finding(span, error.finding.code, error.finding.message))
        lines += own
    tree = ast.Module(body, [])
    return Source(path, "\n".join(lines), tree, digest(content), tuple(cells), tuple(broken))


def parse_cell(lines: list[str]) -> ast.Module:
    """A cell, without IPython's magics and shell commands. What they assign is not known."""
    first = next((line.strip() for line in lines if line.strip()), "")
    if first.startswith("%%") and not _TIMED.match(first):
        return ast.Module([], [])
    try:
        return _parse("\n".join(lines))
    except Unreadable:
        if re.match(r"(pip|conda|ls|cd|pwd|cat|mkdir|rm)\b(?!\s*[=(.\[])", first):
            return ast.Module([], [])
    plain, continued = [], False
    for line in lines:
        magic = _SHELL.fullmatch(line)
        if continued:
            plain.append("")
        elif magic and (timed := re.match(r"(\s*)(%time +)(.+)", line)):
            plain.append(f"{timed[1]}{'0;'.ljust(len(timed[2]))}{timed[3]}")
        else:
            plain.append(f"{magic[1] or magic[3] or ''}{magic[2] or ''}_()" if magic else line)
        continued = bool(magic or continued) and line.endswith("\\")
    return _parse("\n".join(plain))
