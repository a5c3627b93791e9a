"""What is known of a text, and how that follows its lines through an edit."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dimtensor.analysis.findings import Shown, Span
from dimtensor.tools.outcomes import Entry

MAX_COMPARED = 4_000_000
"""The most pairs of lines that are compared between the first change and the last."""


class Moves:
    """Where the lines that an edit has left alone have gone."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        head, tail = _common(old, new), 0
        if head < min(len(old), len(new)):
            tail = _common(old[head:][::-1], new[head:][::-1])
        a, b = old[head : len(old) - tail], new[head : len(new) - tail]
        self._runs = [(0, 0, head)]
        if len(a) * len(b) <= MAX_COMPARED:
            runs = difflib.SequenceMatcher(None, a, b).get_matching_blocks()
            self._runs += [(head + i, head + j, count) for i, j, count in runs if count]
        self._runs.append((len(old) - tail, len(new) - tail, tail))

    def line(self, line: int) -> int | None:
        return next((line - i + j for i, j, count in self._runs if i < line <= i + count), None)

    def span(self, span: Span) -> Span | None:
        """None if any of its lines has changed."""
        for i, j, count in self._runs:
            if i < span.line and span.end_line <= i + count:
                return replace(span, line=span.line - i + j, end_line=span.end_line - i + j)
        return None

    def touched(self) -> list[int]:
        """The lines that are new, and those on both sides of any that are just gone."""
        found: list[int] = []
        for (i, j, count), (next_i, next_j, _) in zip(self._runs, self._runs[1:], strict=False):
            if next_i > i + count or next_j > j + count:
                found += range(j + count + 1, next_j + 1) or (max(next_j, 1), next_j + 1)
        return found


def _common(a: Sequence[str], b: Sequence[str]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((place for place, (x, y) in pairs if x != y), min(len(a), len(b)))


@dataclass(frozen=True)
class Page:
    """The findings and shapes of a file or a cell, for some version of its lines."""

    lines: Sequence[str]
    entries: Sequence[Entry] = ()
    shapes: Sequence[Shown] = ()

    def moved(self, lines: Sequence[str]) -> Page:
        """What still has a place in other lines."""
        if lines == self.lines:
            return self
        to = Moves(self.lines, lines).span
        entries = [
            replace(entry, finding=replace(entry.finding, span=span))
            for entry in self.entries
            if (span := to(entry.finding.span))
        ]
        shapes = [replace(one, span=span) for one in self.shapes if (span := to(one.span))]
        return Page(lines, entries, shapes)

    def mended(self, part: Page, covers: Callable[[Span], bool]) -> Page:
        """With newer results for some stretches of it."""
        old = self.moved(part.lines)
        entries = [entry for entry in old.entries if not covers(entry.finding.span)]
        shapes = [shown for shown in old.shapes if not covers(shown.span)]
        entries += (entry for entry in part.entries if covers(entry.finding.span))
        return Page(part.lines, entries, [*shapes, *part.shapes])

    def filled(self, part: Page) -> Page | None:
        """With what a hurried check adds. None if a finding would go, as it may have to return."""
        old = self.moved(part.lines)
        taken = {*(entry.finding.span for entry in old._faults), *(one.span for one in old.shapes)}
        entries = [entry for entry in part._faults if entry.finding.span not in taken]
        shapes = [shown for shown in part.shapes if shown.known and shown.span not in taken]
        page = Page(part.lines, [*old.entries, *entries], [*old.shapes, *shapes])
        return page if len(page._faults) >= len(self._faults) else None

    @property
    def _faults(self) -> list[Entry]:
        """The entries that say more than that a shape is not known."""
        return [entry for entry in self.entries if entry.finding.code != "shape-dyn"]
