"""How tapes, gradients and optimizers take part in `compile`, which lies above them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

from dimtensor.core.access import RECORDER
from dimtensor.core.op import Args, Kwargs

F = TypeVar("F", bound=Callable[..., Any])


class Stage(Protocol):
    """The part of a tracer that knows of training: see `compiler/training/stage.py`."""

    def tape(self, cls: type, /) -> Any: ...

    def defer(
        self, function: Callable[..., Any], args: Args, kwargs: Kwargs, gives: type | None, /
    ) -> Any: ...


def current_stage() -> Stage | None:
    """None unless `compile` is tracing."""
    return getattr(RECORDER.get(), "stage", None)


def deferred(gives: type | None = None) -> Callable[[F], F]:
    """Mark a function that each replay calls in its turn, and that a trace does not run.

    So nothing that it reads needs a guard. It `gives` an int, a float or nothing.
    """

    def mark(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if (stage := current_stage()) is None:
                return function(*args, **kwargs)
            return stage.defer(function, args, kwargs, gives)

        return cast(F, call)

    return mark


_CALL = deferred()(current_stage).__code__


def is_deferred(member: object) -> bool:
    """Whether a class's member is a property that only a replay reads and sets."""
    return type(member) is property and all(
        getattr(way, "__code__", None) is _CALL for way in (member.fget, member.fset)
    )
