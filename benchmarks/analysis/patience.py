"""A bound on CPU time, for code that was not written to have one."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator


class TooSlow(BaseException):
    """Not an `Exception`, which the code that is run may catch."""


def _interrupt(*_: object) -> None:
    raise TooSlow


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raise `TooSlow` inside once the time is spent. 0 is no bound."""
    signal.signal(signal.SIGPROF, _interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
