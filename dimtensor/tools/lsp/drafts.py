"""The code of an open file or notebook as it is checked, and changes to try on it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dimtensor.analysis.findings import Finding, Span
from dimtensor.analysis.reading.sources import Source, Unreadable, read
from dimtensor.tools.lsp.texts import Buffer, Text

Cell = int | None


class Edit(NamedTuple):
    span: Span
    text: str

    @classmethod
    def at(cls, cell: Cell, line: int, column: int, text: str) -> Edit:
        return cls(Span(cell, line, column, line, column), text)

    @classmethod
    def after(cls, span: Span, text: str) -> Edit:
        return cls.at(span.cell, span.end_line, span.end_column, text)


@dataclass(eq=False)
class Draft:
    """A text that is half typed, and does not parse, has the last one that did in its place."""

    buffer: Buffer
    texts: dict[Cell, Text]
    source: Source | None
    """None if the file has not parsed since it was opened."""
    errors: dict[Cell, Finding] = field(default_factory=dict)
    """The syntax error of each text that has been stood in for."""
    unparsed: set[str] = field(default_factory=set)
    """The texts that do not parse, and have nothing to stand in for them."""

    @classmethod
    def of(cls, buffer: Buffer, earlier: Draft | None) -> Draft:
        draft = cls(buffer, buffer.texts, None)
        errors = draft._parse()
        known = {text.uri: text for text in earlier.texts.values()} if earlier else {}
        for cell, error in errors.items():
            uri = draft.texts[cell].uri
            if earlier and uri in known and uri not in earlier.unparsed and error.code == "syntax":
                draft.texts[cell], draft.errors[cell] = known[uri], error
            else:
                draft.unparsed.add(uri)
        if draft.errors:
            draft._parse()
        return draft

    @property
    def content(self) -> str:
        return _content({cell: text.content for cell, text in self.texts.items()})

    def cell_of(self, uri: str) -> Cell:
        return next(cell for cell, text in self.texts.items() if text.uri == uri)

    def edited(self, edits: Iterable[Edit]) -> Source | None:
        """The source after some edits that do not overlap, if it parses."""
        lines = {cell: [*text.lines] for cell, text in self.texts.items()}
        for at, text in sorted(edits, reverse=True):
            own = lines[at.cell]
            start, end = (
                own[at.line - 1][: at.column - 1],
                own[at.end_line - 1][at.end_column - 1 :],
            )
            own[at.line - 1 : at.end_line] = [start + text + end]
        try:
            return read(self.buffer.path, _content({c: "\n".join(v) for c, v in lines.items()}))
        except Unreadable:
            return None

    def _parse(self) -> dict[Cell, Finding]:
        try:
            self.source = read(self.buffer.path, self.content)
        except Unreadable as failure:
            return dict.fromkeys(self.texts, failure.finding)
        return {error.span.cell: error for error in self.source.broken}


def _content(cells: Mapping[Cell, str]) -> str:
    if None in cells:
        return cells[None]
    numbers = range(1, max(filter(None, cells), default=0) + 1)
    listed = [
        {"cell_type": "code" if n in cells else "raw", "source": cells.get(n)} for n in numbers
    ]
    return json.dumps({"cells": listed})
