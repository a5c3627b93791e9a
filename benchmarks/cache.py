"""Files that take long to make, kept from run to run. Delete the folder to have them made anew."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dimtensor-bench")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """`make` writes a file or a folder, which gets its name only once it is whole."""
    path = FOLDER / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return path
