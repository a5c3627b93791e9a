"""The ways in which the command ends."""

from __future__ import annotations

import enum


class Exit(enum.IntEnum):
    CLEAN = 0
    ERRORS = 1
    FAILED = 2
    """A wrong call, or a fault of ours."""
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class UsageError(Exception):
    """A wrong argument or setting. Its message is all that the user sees."""
