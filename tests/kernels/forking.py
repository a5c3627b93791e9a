import os
import signal
import warnings

PATIENCE_SECONDS = 120


def in_child(check):
    """Whether `check()` is true in a forked child. One that hangs or raises counts as false."""
    with warnings.catch_warnings(action="ignore"):  # forking with threads is the point
        pid = os.fork()
    if pid:
        return os.waitpid(pid, 0)[1] == 0
    try:
        signal.alarm(PATIENCE_SECONDS)
        os._exit(0 if check() else 1)
    finally:
        os._exit(2)
