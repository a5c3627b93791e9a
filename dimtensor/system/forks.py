"""What a fork waits for.

A child has only the thread that forked, so a lock that another thread held stays held for good,
and a module that it was importing never finishes. And OpenBLAS stops its threads before a fork,
which hangs the parent if another thread is using them.
"""

from __future__ import annotations

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Lock = TypeVar("Lock", bound=AbstractContextManager[Any])

_POLL_SECONDS = 0.001

_GATE = threading.RLock()  # held by a thread that is about to fork
_BUSY: set[int] = set()  # the threads that it waits for
_LOCKS: set[weakref.ref[Any]] = set()
_forking = threading.local()


def held_over_forks(lock: Lock) -> Lock:
    """`lock`, which a fork takes first and then releases in both processes."""
    _LOCKS.add(weakref.ref(lock, _LOCKS.discard))
    return lock


def uses_blas(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, which a fork waits for, and which does not start while a fork is waiting."""
    return _awaited(function, _GATE)


def imports(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, which a fork waits for. It starts at once, as another import may need it."""
    return _awaited(function, nullcontext())


def _awaited(function: Callable[P, R], gate: AbstractContextManager[Any]) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        thread = threading.get_ident()
        if thread in _BUSY:
            return function(*args, **kwargs)
        try:
            with gate:
                _BUSY.add(thread)
            return function(*args, **kwargs)
        finally:
            _BUSY.discard(thread)

    return call


def _before_fork() -> None:
    held = _forking.held = ExitStack()
    held.enter_context(_GATE)
    while _BUSY - {threading.get_ident()}:
        time.sleep(_POLL_SECONDS)
    for reference in tuple(_LOCKS):
        if (lock := reference()) is not None:
            held.enter_context(lock)


def _after_fork() -> None:
    _forking.held.close()


def _in_child() -> None:
    _BUSY.intersection_update({threading.get_ident()})
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
