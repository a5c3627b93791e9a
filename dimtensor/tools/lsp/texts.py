"""An editor's texts, and places in them.

pygls has these too, but it also ends a line at a form feed or U+2028, as neither the protocol nor
Python does.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from lsprotocol import types

from dimtensor.analysis.findings import Span

_BOM = "\ufeff"
_BREAK = re.compile(r"\r\n?|\n")
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@dataclass(frozen=True, eq=False)
class Text:
    """One version of a file or a cell."""

    uri: str
    content: str
    version: int | None = None
    encoding: str = "utf-16"
    """What the editor counts columns in."""

    @functools.cached_property
    def lines(self) -> list[str]:
        return _BREAK.split(self.content.removeprefix(_BOM))

    def _before(self, line: int) -> str:
        """What the editor counts at the start of a line, and Python does not."""
        return _BOM * (line == 1 and self.content.startswith(_BOM))

    def changed(self, change: types.TextDocumentContentChangeEvent, version: int) -> Text:
        content = change.text
        if isinstance(change, types.TextDocumentContentChangePartial):
            starts = [0, *(found.end() for found in _BREAK.finditer(self.content))]
            places = map(self._own_place, (change.range.start, change.range.end))
            start, end = sorted(starts[line - 1] + column - 1 for line, column in places)
            content = self.content[:start] + content + self.content[end:]
        return Text(self.uri, content, version, self.encoding)

    def place(self, position: types.Position) -> tuple[int, int]:
        """The line and the column, as a `Span` counts them. Past an end is at that end."""
        line, column = self._own_place(position)
        return line, max(column - len(self._before(line)), 1)

    def _own_place(self, position: types.Position) -> tuple[int, int]:
        line = min(position.line + 1, len(self.lines))
        start = self._before(line) + self.lines[line - 1]
        if position.line < line:
            codec, size = _UNITS[self.encoding]
            units = start.encode(codec, "replace")[: position.character * size]
            start = units.decode(codec, "ignore")
        return line, len(start) + 1

    def position(self, line: int, column: int) -> types.Position:
        codec, size = _UNITS[self.encoding]
        line = min(max(line, 1), len(self.lines))
        start = self._before(line) + self.lines[line - 1][: max(column - 1, 0)]
        return types.Position(line - 1, len(start.encode(codec, "replace")) // size)

    def range(self, span: Span) -> types.Range:
        start = self.position(span.line, span.column)
        return types.Range(start, self.position(span.end_line, span.end_column))


@dataclass(frozen=True, eq=False)
class Buffer:
    """One version of an open file or notebook."""

    path: str
    cells: tuple[Text | None, ...]
    """A file has one. A cell that is not Python is None."""

    @property
    def is_notebook(self) -> bool:
        return self.path.endswith(".ipynb")

    @property
    def texts(self) -> dict[int | None, Text]:
        """By the number that a `Span` has for the cell."""
        numbered = enumerate(self.cells, start=1)
        return {number if self.is_notebook else None: text for number, text in numbered if text}
