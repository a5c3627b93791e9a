"""Finds the files that may import a file, from their import statements alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dimtensor.analysis.reading.sources import MAX_BYTES

MAX_TOTAL_BYTES = 4_000_000  # some 100,000 lines

_IMPORT = re.compile(r"(?m)^[ \t]*(from[ \t]+[\w.]+[ \t]+)?import\b((?:\([^)]*\)|\\\n|.)*)")


class _Imports(NamedTuple):
    stamp: tuple[int, int]
    words: frozenset[str]


class Importers:
    def __init__(self) -> None:
        self._files: dict[str, _Imports] = {}

    def of(self, path: str, candidates: Iterable[str]) -> list[str]:
        """Those that import it, then those that import them, up to `MAX_TOTAL_BYTES`."""
        left = {one: imports for one in candidates if (imports := self._imports(one))}
        left.pop(path, None)
        found: list[str] = []
        newest, room = [path], MAX_TOTAL_BYTES
        while newest:
            names = set(map(_name, newest))
            newest = [one for one, imports in left.items() if not names.isdisjoint(imports.words)]
            for one in newest:
                if (room := room - left.pop(one).stamp[1]) < 0:
                    return found
                found.append(one)
        return found

    def _imports(self, path: str) -> _Imports | None:
        try:
            status = os.stat(path)
            stamp = status.st_mtime_ns, status.st_size
            if status.st_size > MAX_BYTES:
                return None
            if path not in self._files or self._files[path].stamp != stamp:
                statements = _IMPORT.findall(Path(path).read_text("utf-8-sig", "replace"))
                text = " ".join(map(" ".join, statements))
                own = [Path(path).parent.name] * bool(re.search(r"from\s+\.+\s", text))
                self._files[path] = _Imports(stamp, frozenset([*re.findall(r"\w+", text), *own]))
        except OSError:
            return None
        return self._files[path]


def _name(path: str) -> str:
    file = Path(path)
    return file.parent.name if file.stem == "__init__" else file.stem
