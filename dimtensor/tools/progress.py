"""Says on stderr how far a long run has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from dimtensor.tools.terminal import is_terminal

T = TypeVar("T")

TERMINAL_SECONDS = 0.5
LOG_SECONDS = 30.0

_ERASE = "\r\x1b[K"


def with_progress(files: Iterable[T], total: int) -> Iterator[T]:
    """`files`, counted on one line of a terminal, or now and then in a log."""
    in_place = is_terminal(sys.stderr)
    pause = TERMINAL_SECONDS if in_place else LOG_SECONDS
    start = last = time.monotonic()
    try:
        for done, file in enumerate(files, start=1):
            if time.monotonic() - last >= pause:
                last = time.monotonic()
                text = f"Checked {done:,} of {total:,} files in {last - start:.0f} s"
                print(
                    _ERASE + text if in_place else text + "\n", end="", file=sys.stderr, flush=True
                )
            yield file
    finally:
        if in_place and last != start:
            print(_ERASE, end="", file=sys.stderr, flush=True)
