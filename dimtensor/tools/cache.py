"""Keeps each file's outcome for as long as nothing that it depends on changes.

A record is a seal, a newline and JSON. The seal is a digest of that JSON, the path, the search
paths, Python's version and dimtensor's sources, so a damaged or foreign record is just absent.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from dimtensor.analysis.findings import Finding, Span
from dimtensor.analysis.reading.sources import MAX_NOTEBOOK_BYTES, digest
from dimtensor.tools.discovery import Target
from dimtensor.tools.files import replace
from dimtensor.tools.outcomes import Entry, Outcome

FOLDER = ".dimtensor_cache"

_MARKS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}


class Cache:
    """For one run: it looks at each file once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._state = functools.cache(state_of)

    def get(self, target: Target) -> Outcome | None:
        try:
            seal, _, body = self._record(target).read_bytes().partition(b"\n")
        except OSError:
            return None
        if seal != _seal(target, body):
            return None
        fields = json.loads(body)
        if any(self._state(path) != state for path, state in fields["read"].items()):
            return None
        return Outcome(**fields | {"entries": [_entry(entry) for entry in fields["entries"]]})

    def put(self, target: Target, outcome: Outcome) -> None:
        if not outcome.is_checked or outcome.is_our_fault:
            return
        read = {path: state or self._state(path) for path, state in outcome.read.items()}
        entries = [dataclasses.asdict(entry) for entry in outcome.entries]
        body = json.dumps(vars(outcome) | {"entries": entries, "read": read}).encode()
        with contextlib.suppress(OSError):
            if not self._folder.is_dir():
                self._folder.mkdir(parents=True)
                for name, content in _MARKS.items():
                    replace(self._folder / name, content)
            replace(self._record(target), _seal(target, body) + b"\n" + body)

    def _record(self, target: Target) -> Path:
        return self._folder / digest(os.fsencode(target.path))


def state_of(path: str) -> str:
    """The digest of a file, or what there is in its place. A bare folder is a package too."""
    if not os.path.isfile(path):
        return "absent" if os.path.isdir(os.path.dirname(path)) else "no folder"
    try:
        if os.path.getsize(path) > MAX_NOTEBOOK_BYTES:
            return "too large"
        return digest(Path(path).read_bytes())
    except OSError:
        return "unreadable"


def _seal(target: Target, body: bytes) -> bytes:
    # The packages around a file decide which folder its imports are first looked for in.
    packages = [os.path.isfile(folder / "__init__.py") for folder in Path(target.path).parents]
    key = ascii((own_version(), target.path, packages, target.settings.search_paths))
    return digest(key.encode() + body).encode()


@functools.cache
def own_version() -> str:
    folders = os.walk(Path(__file__).parents[1])
    paths = (os.path.join(folder, name) for folder, _, names in folders for name in names)
    texts = [sys.version.encode()]
    for path in sorted(path for path in paths if path.endswith(".py")):
        with open(path, "rb", buffering=0) as file:
            texts.append(file.readall())
    return digest(b"\0".join(texts))


def _entry(fields: dict[str, Any]) -> Entry:
    finding = fields.pop("finding")
    return Entry(Finding(Span(**finding.pop("span")), **finding), **fields)
