"""The findings that a project has accepted for now, so that only new ones fail its checks.

A finding is known by its file, its code, its source text and its function. No line number is kept.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dimtensor.tools.exits import UsageError
from dimtensor.tools.files import replace, shown
from dimtensor.tools.outcomes import Entry

FORMAT = 1
MAX_SOURCE = 200


class Accepted(NamedTuple):
    code: str
    source: str
    scope: str

    @classmethod
    def of(cls, entry: Entry) -> Accepted:
        span = entry.finding.span
        end = span.end_column - 1 if span.end_line == span.line else None
        source = " ".join(entry.line[span.column - 1 : end].split())
        return cls(entry.finding.code, source[:MAX_SOURCE], entry.scope)

    def key(self, with_scope: bool) -> tuple[str, ...]:
        """Without what a formatter changes."""
        return self.code, self.source.replace(" ", "").replace("'", '"'), self.scope * with_scope


class Baseline:
    def __init__(self, path: Path, must_exist: bool) -> None:
        self.path = path
        self._files = _read(path) if must_exist or os.path.lexists(path) else {}

    def sift(self, path: str, entries: Sequence[Entry]) -> tuple[list[Entry], list[Accepted]]:
        """A file's new entries, and what was accepted in it but is not found any more."""
        new, unused = list(entries), self._files.get(self._name(path), [])
        for with_scope in (True, False):  # its function may have been renamed
            found = [Accepted.of(entry).key(with_scope) for entry in new]
            kept = [accepted.key(with_scope) for accepted in unused]
            new = [new[index] for index in _surplus(found, kept)]
            unused = [unused[index] for index in _surplus(kept, found)]
        return new, unused

    def accept(self, path: str, entries: Sequence[Entry], codes: frozenset[str]) -> None:
        """Take a file's entries, and drop what it had of `codes` that is not among them."""
        kept = [one for one in self.sift(path, entries)[1] if one.code not in codes]
        self._files[self._name(path)] = sorted([*kept, *map(Accepted.of, entries)])

    def is_blank(self) -> bool:
        """Whether it has neither findings nor a file."""
        return not any(self._files.values()) and not os.path.lexists(self.path)

    def save(self) -> None:
        """Files that were not in this run keep what they had, as long as they exist."""
        files = {
            name: [one._asdict() for one in accepted]
            for name, accepted in sorted(self._files.items())
            if accepted and os.path.exists(self.path.parent / name)
        }
        text = json.dumps({"format": FORMAT, "files": files}, indent=2) + "\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            replace(self.path.resolve(), text.encode())
        except OSError as error:
            raise UsageError(f"cannot write {shown(self.path)}: {error.strerror}") from None

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self.path.parent).replace(os.sep, "/")


def _surplus(keys: Sequence[tuple[str, ...]], others: Sequence[tuple[str, ...]]) -> list[int]:
    """The indices of the keys that are left when each of `others` has cancelled one."""
    counts, left = Counter(others), []
    for index, key in enumerate(keys):
        counts[key] -= 1
        if counts[key] < 0:
            left.append(index)
    return left


def _read(path: Path) -> dict[str, list[Accepted]]:
    name = shown(path)
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise UsageError(f"{name} has format {content['format']!r}, from a later dimtensor")
        return {
            file: [Accepted(*(str(one[key]) for key in Accepted._fields)) for one in accepted]
            for file, accepted in content["files"].items()
        }
    except OSError as error:
        hint = "; --write-baseline makes one" * isinstance(error, FileNotFoundError)
        raise UsageError(f"cannot read the baseline {name}: {error.strerror}{hint}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f" ({error})" if isinstance(error, ValueError) else ""
        raise UsageError(
            f"{name} is not a baseline{reason}; mend it, or remove it and use --write-baseline"
        ) from None
