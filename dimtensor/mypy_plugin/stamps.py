"""Keeps mypy's cache true. It watches signatures, but the analysis reads bodies and settings too.

mypy stores a stamp with each module, and checks the module again if the stamp has changed. It does
not show the old one, so the files that went into it are listed in a folder of its cache.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from mypy.options import Options


class Lists:
    """For each module that the analysis has checked, the files that it read."""

    def __init__(self, options: Options) -> None:
        version = ".".join(map(str, options.python_version))
        self._folder = Path(options.cache_dir, version, "@dimtensor")
        is_kept = options.incremental and options.cache_dir != os.devnull
        self.outcomes = self._folder / "@outcomes" if is_kept else None
        """The folder for the command's own cache."""

    def get(self, module: str) -> list[str] | None:
        try:
            return list(json.loads((self._folder / module).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def put(self, module: str, paths: Iterable[str] | None) -> None:
        """A list that is lost or damaged gives another stamp, and so costs only time."""
        with contextlib.suppress(OSError):
            if paths is None:
                os.unlink(self._folder / module)
            else:
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / module).write_text(json.dumps(list(paths)))
