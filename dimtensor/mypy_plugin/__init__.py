"""The mypy plugin. Switch it on with `plugins = ["dimtensor.mypy_plugin"]`.

The analysis checks all shapes, and mypy checks the rest. So that mypy has nothing to say of shapes,
its types hold no dims: every tensor is one type to it, and a layer's dims are `Any`.

- `hooks` maps mypy's questions to the modules below, and `imports` says which code has tensors.
- `checks` runs the analysis on a module and reports its findings. `stamps` keeps mypy's cache true.
- `erasing` takes the dims out of types.
- `values` keeps what the analysis knows of each expression. From that, `results` types the few
  things that mypy cannot, and `spelling` writes what `reveal_type` shows.
- `review` puts right the messages whose subject is a type with its dims.
- `internals` holds all use of mypy's private API.
"""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from dimtensor.mypy_plugin import faults

if TYPE_CHECKING:
    from mypy.plugin import Plugin

# mypy drops its cache when this changes. It watches no other file of a plugin.
__version__ = str(
    zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__path__[0]).glob("*.py")))))
)


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    if faults.release(version) < faults.OLDEST:
        raise faults.unsupported(version, "it is too old")
    try:
        from dimtensor.mypy_plugin.hooks import DimtensorPlugin
    except ImportError as error:
        raise faults.unsupported(version, str(error)) from None
    return DimtensorPlugin
