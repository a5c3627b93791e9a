"""What each part of a module has read, from which follows what a file's findings depend on.

A value is worked out once, so a later file that uses it reads nothing. It depends on all that the
value's own part read. Parts are single globals, so an `__init__.py` that gathers a hundred names
ties a file only to the modules of those that it uses.
"""

from __future__ import annotations

import ast
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.reading.syntax import first_line
from dimtensor.analysis.state.values import Module

TEXT = "<text>"
"""The file alone, which every part depends on."""
ATTRIBUTES = "<attributes>"
"""The module as a value: all that has been read after a dot."""
INNER_IMPORTS = "<imports>"
"""The import statements in its functions and classes."""

_MARKS = string.punctuation.replace("_", "").encode()
_SPACED = bytes.maketrans(_MARKS, b" " * len(_MARKS))
"""For bytes, as a text with one character beyond ASCII is many times slower to translate."""


class Part(NamedTuple):
    module: Module
    name: str
    """A global, or one of the above."""


class Reads:
    def __init__(self) -> None:
        self._read: defaultdict[Module, dict[str, set[Part | str]]] = defaultdict(dict)

    def note(self, reader: Part, read: Iterable[Part | str]) -> None:
        """A string is the path of a file that would have been read if it were there."""
        self._read[reader.module].setdefault(reader.name, set()).update(read)

    def readers_of(self, parts: Iterable[Part]) -> dict[Module, set[str]]:
        """Some parts, and all that depend on them, by module."""
        found: dict[Module, set[str]] = {}
        new = set(parts)
        while new:
            for part in new:
                found.setdefault(part.module, set()).add(part.name)
            new = {
                Part(module, name)
                for module, own in self._read.items()
                for name, read in own.items()
                if not read.isdisjoint(new) and name not in found.get(module, ())
            }
        return found

    def drop(self, module: Module, names: Iterable[str] | None = None) -> None:
        """Forget what some parts of a module have read, or all of them."""
        if names is None:
            self._read.pop(module, None)
        for name in names or ():
            self._read[module].pop(name, None)

    def files(self, module: Module) -> dict[str, str | None]:
        """The digest of each file that anything in a module depends on, or None if it has none."""
        pending: list[Part | str] = [Part(module, name) for name in (TEXT, *self._read[module])]
        seen = set(pending)
        while pending:
            if isinstance(part := pending.pop(), Part):
                new = self._read[part.module].get(part.name, set()) - seen
                seen |= new
                pending += new
        found: dict[str, str | None] = {path: None for path in seen if isinstance(path, str)}
        for one in {part.module for part in seen if isinstance(part, Part)}:
            found[one.path] = one.source.digest if one.source else None
        return dict(sorted(found.items()))


def words_in(source: Source, statements: Sequence[ast.stmt]) -> set[str]:
    """Every name that some statements could look up, those in quoted annotations included."""
    lines = []
    for statement in statements:
        lines += source.lines[first_line(statement) - 1 : statement.end_lineno]
    text = unicodedata.normalize("NFKC", "\n".join(lines)).encode(errors="replace")
    return set(text.translate(_SPACED).decode().split())
