"""Lists of patterns, as in a .gitignore file."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


class Patterns:
    """Patterns that are relative to `base`. Those that are not valid are listed in `invalid`."""

    def __init__(self, base: Path, lines: Iterable[str]) -> None:
        self._prefix = os.path.join(base, "")
        self._rules: list[tuple[re.Pattern[str], bool, str]] = []
        self.invalid: list[str] = []
        for line in lines:
            text = line if line.endswith("\\ ") else line.rstrip()
            try:
                with warnings.catch_warnings(action="ignore"):  # of `[[`, from `re`
                    pattern = GitIgnoreSpecPattern(text.removesuffix("/"))
            except (ValueError, re.error):
                self.invalid.append(line)
                continue
            if pattern.regex is not None:
                self._rules.insert(0, (pattern.regex, bool(pattern.include), text))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches leaves the path out. None if none matches.

        As in Git, a pattern is about the path itself: the caller asks about each folder above it.
        """
        name = path.removeprefix(self._prefix).replace(os.sep, "/").lstrip("/")
        for regex, leaves_out, text in self._rules:
            if (is_folder or not text.endswith("/")) and (match := regex.search(name)):
                is_of_a_parent = match[0].endswith("/") and not text.endswith(("**", "**/"))
                if not is_of_a_parent:
                    return leaves_out
        return None


def leaves_out(lists: Sequence[Patterns], path: str, is_folder: bool) -> bool:
    """A later list overrides an earlier one."""
    verdicts = (patterns.verdict(path, is_folder) for patterns in reversed(lists))
    return next((verdict for verdict in verdicts if verdict is not None), False)
