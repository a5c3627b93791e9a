"""Text for a terminal: colour, widths, and users' text made harmless."""

from __future__ import annotations

import os
import unicodedata
from dataclasses import dataclass
from typing import TextIO

_STYLES = {"bold": "1", "faint": "2", "error": "1;31", "good": "32", "warning": "33", "shape": "36"}


@dataclass(frozen=True)
class Style:
    color: bool
    shows_source: bool

    @classmethod
    def of(cls, stream: TextIO, choice: str) -> Style:
        """The style for a stream, given the value of `--color`."""
        wanted = bool(os.environ.get("FORCE_COLOR")) or is_terminal(stream)
        automatic = wanted and not os.environ.get("NO_COLOR")
        color = automatic if choice == "auto" else choice == "always"
        return cls(color, color or stream.isatty())

    def paint(self, text: str, role: str) -> str:
        return f"\x1b[{_STYLES[role]}m{text}\x1b[0m" if self.color else text


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def inert(text: str) -> str:
    """`text` on one line, with an escape for each character that a terminal might act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def source_text(line: str) -> str:
    return inert(line.replace("\t", "    "))


def width(text: str) -> int:
    """The columns that printable text takes."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
