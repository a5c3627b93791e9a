"""Finds the source of a module as Python would, without importing anything."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dimtensor.analysis.reading.reads import TEXT, Part, Reads
from dimtensor.analysis.reading.sources import Unreadable, read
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


class Loader:
    def __init__(self, paths: Sequence[str], unsaved: Mapping[str, bytes]) -> None:
        self.paths = tuple(paths)
        self.unsaved = unsaved
        self.modules: dict[str, Module] = {}
        self.failures: dict[str, Unreadable] = {}
        self.reads = Reads()
        self.ours: dict[str, Any] = {}
        """The value of each name in dimtensor that has been read."""
        self._found: dict[tuple[tuple[str, ...], str], tuple[Module | None, list[str]]] = {}
        self._roots: dict[str, tuple[str, ...]] = {}

    def load(self, path: str) -> Module:
        """The module in a file. One that cannot be parsed has no source: see `failures`."""
        if path not in self.modules:
            file = Path(path)
            is_package = file.stem == "__init__"
            name = file.parent.name if is_package else file.stem
            module = self.modules[path] = Module(name, path, None, (str(file.parent),) * is_package)
            try:
                module.source = read(path, self.unsaved.get(path))
            except Unreadable as failure:
                self.failures[path] = failure
        return self.modules[path]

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
                if path in self.unsaved or os.path.isfile(path):
                    return self.load(path)
                absent.append(path)
        portions = tuple(filter(os.path.isdir, stems))
        return (
            Module(name, os.path.join(portions[0], "__init__.py"), None, portions)
            if portions
            else None
        )

    def _search_path(self, importer: Part) -> tuple[str, ...]:
        """First the folder above the importer's outermost package, which is a script's own."""
        folder = os.path.dirname(importer.module.path)
        if folder not in self._roots:
            root = Path(folder)
            while (root / "__init__.py").is_file() and root != root.parent:
                root = root.parent
            self._roots[folder] = tuple(dict.fromkeys([str(root), *self.paths]))
        self.reads.note(importer, [os.path.join(self._roots[folder][0], "__init__.py")])
        return self._roots[folder]
