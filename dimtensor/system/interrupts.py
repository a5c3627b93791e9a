"""Changes of several arrays that Ctrl-C must not leave half made."""

from __future__ import annotations

import importlib
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2"
_SIGNALS = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]
"""Those whose handlers stop a program, or save its state."""

# `signal` wraps this module in enums, which take longer than a small model's optimizer step.
_plain: Any = importlib.import_module("_signal")


class Uninterrupted:
    """A `with` block during which the handlers of signals wait. They run as it ends.

    So KeyboardInterrupt is raised before the block or after it, and a handler that saves a
    checkpoint sees none of the block's changes or all. Keep the block short.
    """

    def __enter__(self) -> None:
        self._handlers: dict[int, Callable[..., object]] = {}
        self._arrived: dict[int, object] = {}
        self._open_in: int | None = os.getpid()  # a child that another thread forks never ends it
        if threading.current_thread() is not threading.main_thread():  # no other runs handlers
            return
        try:
            for number in _SIGNALS:
                if callable(handler := _plain.getsignal(number)):
                    self._handlers[number] = handler
                    _plain.signal(number, self._note)
        except BaseException:
            self.__exit__()
            raise

    def _note(self, number: int, frame: object) -> None:
        if self._open_in == os.getpid():
            self._arrived[number] = frame
        else:  # it came as the handlers were put back, or another one cut that short
            self._handlers[number](number, frame)

    def __exit__(self, *_: object) -> None:
        self._open_in = None
        for number, handler in self._handlers.items():
            _plain.signal(number, handler)
        if self._arrived:
            with ExitStack() as calls:  # each runs, even if an earlier one raises
                for number, frame in reversed(self._arrived.items()):
                    calls.callback(self._handlers[number], number, frame)
