"""Comments that silence findings."""

from __future__ import annotations

import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dimtensor.analysis.findings import CODES, Finding
from dimtensor.analysis.reading.sources import Source

_COMMENT = re.compile(
    r"#\s*(?P<tool>dimtensor|type):\s*ignore(?P<file>-file)?"
    r"(?:\s*\[(?P<codes>[^\]]*)\]|(?![\w-]|\s*[\[(]))"
)
_BLANK = (tokenize.NL, tokenize.COMMENT, tokenize.ENDMARKER)


class Ignores:
    """A comment holds for all lines of its statement, or of the head of an `if` or a `def`."""

    def __init__(self, source: Source) -> None:
        self._in_file: set[str] = set()
        self._on_line: dict[tuple[int | None, int], set[str]] = defaultdict(set)
        starts = [start for start, _ in source.cells] or [1]
        for start, end in zip(starts, [*starts[1:], len(source.lines) + 1], strict=True):
            lines = source.lines[start - 1 : end - 1]
            if any(map(_COMMENT.search, lines)):
                for numbers, comments in _statements(lines):
                    if codes := self._read(comments):
                        for number in numbers:
                            self._on_line[source.place(start + number)] |= codes

    def covers(self, finding: Finding) -> bool:
        on_line = self._on_line.get((finding.span.cell, finding.span.line), ())
        return finding.code != "internal" and finding.code in {*on_line, *self._in_file}

    def _read(self, comments: list[str]) -> set[str]:
        """The codes that some comments name for their statement."""
        codes: set[str] = set()
        for match in (match for comment in comments for match in _COMMENT.finditer(comment)):
            # A bare `type: ignore` was most likely written for some other error.
            every = CODES if match["tool"] == "dimtensor" and match["codes"] is None else ()
            named = (match["codes"] or "").replace(",", " ").split()
            (self._in_file if match["file"] else codes).update(named, every)
        return codes


def _statements(lines: Sequence[str]) -> Iterator[tuple[range, list[str]]]:
    """The indices and comments of each logical line. What is not Python is passed over."""
    first = 0
    while first < len(lines):
        offset, has_code, comments = first, False, []
        rest = (lines[index].lstrip() + "\n" for index in range(first, len(lines)))
        try:
            for token in tokenize.generate_tokens(rest.__next__):
                has_code |= token.type not in _BLANK
                if token.type == tokenize.COMMENT:
                    comments.append(token.string)
                elif token.type == tokenize.NEWLINE or (token.type == tokenize.NL and not has_code):
                    yield range(first, offset + token.end[0]), comments
                    first, has_code, comments = offset + token.end[0], False, []
        except (tokenize.TokenError, SyntaxError):
            pass
        first += 1
