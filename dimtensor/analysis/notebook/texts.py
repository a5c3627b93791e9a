"""The source behind live functions and classes: earlier cells, and the files of modules."""

from __future__ import annotations

import ast
import dis
import os
import re
import types
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dimtensor.analysis.reading.sources import MAX_BYTES, Source, Unreadable, parse_cell, read
from dimtensor.analysis.reading.syntax import BLOCKS, FUNCTIONS, first_line

MAX_FILES = 200
"""The most files that stay parsed from one cell to the next."""

_USES_TENSORS = re.compile(rb"(?m)^[ \t]*(import|from) +(torch|dimtensor|einops)\b")


class Cell(NamedTuple):
    number: int
    text: str


class History(Protocol):
    """The cells that have been run."""

    def cell(self, filename: str) -> Cell | None:
        """The one that was compiled under this name."""

    def cells(self) -> Iterable[Cell]:
        """All of them, the latest first."""


@dataclass
class Stretch:
    """A cell or a file, whose first line is the one after `offset` in its `Source`."""

    tree: ast.Module
    offset: int = 0

    @cached_property
    def definitions(self) -> dict[tuple[str, int], tuple[Any, ast.ClassDef | None]]:
        """Each `def` and `class` by its name and first line, with the class that it stands in."""
        return {(one.name, first_line(one)): (one, owner) for one, owner in _walk(self.tree, None)}

    def function(self, code: types.CodeType) -> tuple[Any, ast.ClassDef | None]:
        """The node that some code was compiled from, or None, and its class."""
        line = code.co_firstlineno + self.offset
        if code.co_name == "<lambda>":
            found = [n for n in ast.walk(self.tree) if type(n) is ast.Lambda and n.lineno == line]
            return found[0] if len(found) == 1 else None, None
        return self.definitions.get((code.co_name, line), (None, None))


def _walk(node: ast.AST, owner: ast.ClassDef | None) -> Iterator[Any]:
    for inner in (inner for block in BLOCKS for inner in getattr(node, block, ())):
        if isinstance(inner, (*FUNCTIONS, ast.ClassDef)):
            yield inner, owner
            yield from _walk(inner, inner if type(inner) is ast.ClassDef else None)
        else:
            yield from _walk(inner, owner)


class Script:
    """The cell to check. Earlier ones are put behind it as they are needed, so that the analysis
    sees one module. Raises `Unreadable`."""

    def __init__(self, path: str, text: str, packages: Iterable[str]) -> None:
        if len(text) > MAX_BYTES:
            raise Unreadable("limit", f"the cell is not checked: it has over {MAX_BYTES:,} bytes")
        lines = re.split(r"\r\n?|\n", text)
        self.cell = Source(path, "\n".join(lines), parse_cell(lines), "")
        # The analysis reads a module's imports to tell which library an unknown tensor is of.
        whole = "\n".join([*lines, *(f"import {package}" for package in packages)])
        self.source = Source(path, whole, self.cell.tree, "", ((1, None),))  # type: ignore[arg-type]
        self._earlier: dict[str, Stretch | None] = {}

    def earlier(self, cell: Cell) -> Stretch | None:
        if cell.text not in self._earlier:
            source, self._earlier[cell.text] = self.source, None
            offset = len(source.lines)
            try:
                tree = parse_cell(["\n" * offset + cell.text])
            except Unreadable:
                return None
            self._earlier[cell.text] = Stretch(tree, offset)
            source.text += f"\n{cell.text}"
            source.lines += cell.text.split("\n")
            source.cells += ((offset + 1, cell.number),)
        return self._earlier[cell.text]


class File(Stretch):
    """A module's file as it is on disk, which may not be what was imported."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.tree)
        self.source = source

    def function(self, code: types.CodeType) -> tuple[Any, ast.ClassDef | None]:
        if is_installed(self.source.path):
            return super().function(code)
        named = [one for one in self._codes if one.co_name == code.co_name]
        alike = (one for one in named if _steps(one) == _steps(code))
        found = code if code in named else next(alike, None)
        return super().function(found) if found else (None, None)

    @cached_property
    def _codes(self) -> list[types.CodeType]:
        try:
            with warnings.catch_warnings(action="ignore"):
                codes = [compile(self.source.text, self.source.path, "exec", dont_inherit=True)]
        except SyntaxError:
            return []
        for code in codes:
            codes += (inner for inner in code.co_consts if type(inner) is types.CodeType)
        return codes


def _steps(code: types.CodeType) -> list[object]:
    """What some code does, whatever line it is on, and also if `%autoreload` compiled it alone."""
    steps: list[object] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if type(step.argval) is types.CodeType:
            steps.append(_steps(step.argval))
        elif step.opname not in ("EXTENDED_ARG", "NOP", "PUSH_NULL"):
            name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
            steps.append(name if step.opcode in dis.hasjrel else (name, step.argval))
    return steps


def is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


class Files:
    """Keeps files parsed between cells. Of installed ones, only those that work with tensors are
    read: pandas or matplotlib would take long, and tell nothing."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, File | None]] = {}

    def get(self, path: str) -> File | None:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        stamp = status.st_mtime_ns, status.st_size
        kept = self._kept.pop(path, None)
        if kept is None or kept[0] != stamp:
            kept = stamp, _read(path) if path.endswith(".py") and stamp[1] <= MAX_BYTES else None
        self._kept[path] = kept
        if len(self._kept) > MAX_FILES:
            del self._kept[next(iter(self._kept))]
        return kept[1]


def _read(path: str) -> File | None:
    try:
        content = Path(path).read_bytes()
        is_wanted = not is_installed(path) or _USES_TENSORS.search(content)
        return File(read(path, content)) if is_wanted else None
    except (OSError, Unreadable):
        return None
