"""What must happen before a tensor's memory is written to, or handed to another library."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from dimtensor.core.tensor import Tensor


class TraceError(RuntimeError):
    """Code that cannot run without data, under `infer_shape` or `compile`."""


class Recorder(Protocol):
    """A tape, as the layers below it see one."""

    def tracks(self, value: object, /) -> bool: ...


class Observer(Protocol):
    """Holds values that it expects to stay as they are."""

    def note_write(self, x: Tensor, /) -> None: ...

    def note_export(self, x: Tensor, /) -> None: ...


RECORDER: ContextVar[Recorder | None] = ContextVar("dimtensor_recorder", default=None)

OBSERVERS: set[weakref.ref[Observer]] = set()
"""Those of all threads: a tape relies on what it saved until its gradients have been taken."""


def is_tracked(*values: object) -> bool:
    """Whether a tape is recording, and tracks a tensor among `values`."""
    recorder = RECORDER.get()
    return recorder is not None and recorder.tracks(values)


def is_traced() -> bool:
    """Whether `compile` is tracing, so that what is not an op happens in this call only."""
    return hasattr(RECORDER.get(), "trace")  # a tracer stands in for the tape, and is told by this


def before_read(how: str) -> None:
    """Call this before Python reads a tensor's values, which a trace would keep for good."""
    if is_traced():
        raise TraceError(
            f"{how}: the values of a tensor are needed, but a compiled function may only pass them "
            "to ops; to choose by value use where, and read values outside the function"
        )


def before_write(x: Tensor, *, passed_on: bool = False) -> None:
    """Call this before changing `x`'s data. Ops that declare `Does.WRITE` do so by themselves.

    A view on another library parts from its base, unless the write will be `passed_on` to that.
    """
    if OBSERVERS:
        for reference in tuple(OBSERVERS):
            if (observer := reference()) is not None:
                observer.note_write(x)
    if x._is_weight or x._spec.xp is not np:
        x._count_write(passed_on=passed_on)


def before_export(x: Tensor, how: str = "np.asarray") -> None:
    """Call this before handing `x`'s data to another library. `how` names the way in the error."""
    before_read(how)
    if is_tracked(x):
        raise RuntimeError(
            f"{how}: a tape tracks this tensor, and cannot follow it into another library; "
            "use dimtensor's ops, or x.detach() if no gradient is to flow through it"
        )
    if OBSERVERS:
        for reference in tuple(OBSERVERS):
            if (observer := reference()) is not None:
                observer.note_export(x)
    if x._is_weight:
        x._count_export()


def is_scalar(x: object) -> bool:
    """Whether `x` is a value, as NumPy's scalars are, and no storage: see `Does`.

    It can be the key of a dict, and `total += x` replaces it, or else the list that `total` was
    appended to would change too.
    """
    return getattr(x, "_scalar", False)
