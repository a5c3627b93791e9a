"""Which modules may have tensors, by what they import. The others are left alone."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from dimtensor.mypy_plugin.internals import Build

_LIBRARIES = ("dimtensor", "einops", "einx", "jaxtyping", "numpy", "torch")
_OPENING = r"(?m)(?:^|^\xef\xbb\xbf|[;:])[ \t]*(?:from[ \t]+|import[ \t]+(?:[\w., \t]*,[ \t]*)?)"
_IMPORT = re.compile(rf"{_OPENING}(?:{'|'.join(_LIBRARIES)})\b".encode())


def _package(module: str) -> str:
    return module.partition(".")[0]


class Imports:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._dimtensor: dict[str, bool] = {}
        self._others: dict[str, bool] = {}

    def reach_dimtensor(self, module: str) -> bool:
        """Whether a module imports dimtensor, through any other modules."""
        if (known := self._dimtensor.get(module)) is None:
            known = self._search(
                module, self._dimtensor, lambda m: _package(m) == "dimtensor" or None
            )
        return known

    def reach_tensors(self, module: str) -> bool:
        """Whether it does, or imports another tensor library through the project's own modules."""
        return self.reach_dimtensor(module) or self._search(module, self._others, self._has_library)

    def summary(self, module: str) -> str | None:
        """Which of the two holds, if any."""
        if self.reach_dimtensor(module):
            return "dimtensor"
        return "another library" if self.reach_tensors(module) else None

    def is_of_the_project(self, module: str) -> bool:
        tree = self._build.modules.get(module)
        is_installed = tree is None or tree.is_stub or "-packages" in tree.path
        return not is_installed and _package(module) != "dimtensor"

    def _has_library(self, module: str) -> bool | None:
        if not self.is_of_the_project(module):
            return False
        # mypy's own list lacks the imports that it skips, and those in a silent module's functions.
        path = Path(self._build.modules[module].path).absolute()
        text = self._build.texts.get(str(path)) or (path.read_bytes() if path.is_file() else b"")
        is_named = any(name.encode() in text for name in _LIBRARIES)
        return True if is_named and _IMPORT.search(text) else None

    def _search(
        self, start: str, known: dict[str, bool], test: Callable[[str], bool | None]
    ) -> bool:
        """Whether `test` holds for a module that is reached. Where it gives None, go on."""
        seen, pending = {start}, [start]
        while pending:
            module = pending.pop()
            if found := known[module] if module in known else test(module):
                known[start] = True
                return True
            if found is None:
                new = set(self._build.imports_of(module)) - seen
                seen |= new
                pending += new
        known |= dict.fromkeys(seen, False)
        return False
