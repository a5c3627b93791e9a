"""Finds the source of a module as Python would, without importing anything."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dimtensor.analysis.reading.reads import TEXT, Part, Reads
from dimtensor.analysis.reading.sources import Unreadable, has_word, read
from dimtensor.analysis.state.values import External, Module

BY_TABLE = frozenset(
    {
        "dimtensor",
        "einops",
        "einx",
        "jaxtyping",
        "numpy",
        "torch",
        "tqdm",
        "typeguard",
        "typing_extensions",
        "beartype",
        "numba",
    }
)
"""Packages whose source is not followed into, as Python's own is not."""
MAX_LOOKS = 50_000
"""The paths that a long-lived loader may have looked for, as imports were typed."""
CLOCK_GRAIN = 2.0
"""The seconds within which a file system may give two writes the same time."""


class Loader:
    def __init__(self, paths: Sequence[str], unsaved: Mapping[str, bytes | str]) -> None:
        self.paths = tuple(paths)
        self.unsaved = unsaved
        self.modules: dict[str, Module] = {}
        self.failures: dict[str, Unreadable] = {}
        self.reads = Reads()
        self.ours: dict[str, Any] = {}
        """The value of each name in dimtensor that has been read."""
        self._found: dict[tuple[tuple[str, ...], str], tuple[Module | None, list[str]]] = {}
        self._roots: dict[str, tuple[str, ...]] = {}
        self._looks: dict[tuple[str, Callable[[Loader, str], bool]], bool] = {}
        """What each test of a path gave."""
        self._stamps: dict[str, tuple[float, ...] | None] = {}

    def load(self, path: str, in_outline: bool = False) -> Module:
        """The module in a file. One that cannot be parsed has no source: see `failures`."""
        if path not in self.modules:
            file = Path(path)
            is_package = file.stem == "__init__"
            name = file.parent.name if is_package else file.stem
            module = self.modules[path] = Module(name, path, None, (str(file.parent),) * is_package)
            self.read(module, in_outline)
        return self.modules[path]

    def read(self, module: Module, in_outline: bool = False) -> None:
        """Give a module the source that its file has now."""
        path = module.path
        stamp = _stamp(path)
        is_recent = stamp and abs(time.time() - stamp[1]) < CLOCK_GRAIN
        self._stamps[path] = None if is_recent or path in self.unsaved else stamp
        try:
            module.source = read(path, self.unsaved.get(path), in_outline)
        except Unreadable as failure:
            module.source, self.failures[path] = None, failure.with_traceback(None)

    def is_touched(self, path: str) -> bool:
        """Whether a file may have changed since it was read."""
        return self._stamps[path] != _stamp(path)

    def is_outdated(self) -> bool:
        """Whether an import may now find another file."""
        return len(self._looks) > MAX_LOOKS or any(
            test(self, path) != found for (path, test), found in self._looks.items()
        )

    def _is_file(self, path: str) -> bool:
        return path in self.unsaved or os.path.isfile(path)

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def _is_our_stub(self, path: str) -> bool:
        """A stub counts if it is written for dimtensor. Any other tells less than the source."""
        return self._is_file(path) and has_word(path, self.unsaved.get(path), "dimtensor")

    def _look(self, path: str, test: Callable[[Loader, str], bool] = _is_file) -> bool:
        if (path, test) not in self._looks:
            self._looks[path, test] = test(self, path)
        return self._looks[path, test]

    def imported(self, importer: Part, name: str, level: int = 0) -> Module | External:
        """The module that an import statement names."""
        parts = name.split(".") if name else []
        if level:
            parents = Path(importer.module.path).parents
            folder = parents[min(level, len(parents)) - 1]
            found = self.inside(importer, (str(folder.parent),), folder.name)
        elif parts[0] in BY_TABLE or parts[0] in sys.stdlib_module_names:
            return External(name)
        else:
            found = self.inside(importer, self._search_path(importer), parts.pop(0))
        for part in parts:
            found = found and self.inside(importer, found.folders, part)
        return found or External("." * level + name)

    def inside(self, importer: Part, folders: tuple[str, ...], name: str) -> Module | None:
        """The module or package of this name in the first of some folders that has one."""
        if (folders, name) not in self._found:
            tried: list[str] = []
            self._found[folders, name] = self._find(folders, name, tried), tried
        found, absent = self._found[folders, name]
        self.reads.note(importer, [*absent, Part(found, TEXT)] if found else absent)
        return found

    def _find(self, folders: tuple[str, ...], name: str, absent: list[str]) -> Module | None:
        stems = [os.path.join(folder, name) for folder in folders]
        for stem in stems:
            for path in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if stub := self._stub(f"{path}i", absent):
                    return stub
                if self._look(path):
                    return self.load(path, in_outline=True)
                absent.append(path)
        portions = tuple(stem for stem in stems if self._look(stem, Loader._is_folder))
        return (
            Module(name, os.path.join(portions[0], "__init__.py"), None, portions)
            if portions
            else None
        )

    def _stub(self, path: str, tried: list[str]) -> Module | None:
        tried.append(path)
        stub = self.load(path) if self._look(path, Loader._is_our_stub) else None
        return stub if stub and stub.source else None

    def _search_path(self, importer: Part) -> tuple[str, ...]:
        """First the folder above the importer's outermost package, which is a script's own."""
        folder = os.path.dirname(importer.module.path)
        if folder not in self._roots:
            root = Path(folder)
            while self._look(str(root / "__init__.py")) and root != root.parent:
                root = root.parent
            self._roots[folder] = tuple(dict.fromkeys([str(root), *self.paths]))
        self.reads.note(importer, [os.path.join(self._roots[folder][0], "__init__.py")])
        return self._roots[folder]


def _stamp(path: str) -> tuple[float, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ctime, status.st_mtime, status.st_size, status.st_ino
