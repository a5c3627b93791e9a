"""Runs a kernel that fills one new array, or says how, so that C can repeat the call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from dimtensor.kernels._memory import FLOAT32, Array, allocator
from dimtensor.kernels._runtime import runtime


@dataclass(slots=True)
class StandIn:
    """For an array or a float of the calls to come. It has only what all of them have in common."""

    place: int | str  # among the positional arguments, or the keywords
    attribute: str | None = None  # of that argument, which holds the value or a tuple of several
    shape: tuple[int, ...] = ()
    dtype: Any = None
    ndim: int = 0
    size: int = 1


class Launch(NamedTuple):
    """A call `kernel(allocate(), *sources)`, where a pair is a stand-in's place and attribute."""

    kernel: Callable[..., bool]
    allocate: Callable[[], Array]
    sources: tuple[Any, ...]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Array | None:
        """Make the call from Python, with the values that the stand-ins stood for."""
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        out = self.allocate()
        values = [given[s[0]] if type(s) is tuple else s for s in self.sources]
        return out if self.kernel(out, *values) else None


def launch(name: str, shape: tuple[int, ...], x: Any, *rest: Any) -> Array | None:
    """The result of a kernel whose first input is float32, or None. For stand-ins, a `Launch`."""
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    kernel, allocate = getattr(native, name), allocator(shape)
    if type(x) is StandIn:
        sources = [(s.place, s.attribute) if type(s) is StandIn else s for s in (x, *rest)]
        return cast(Array, Launch(kernel, allocate, tuple(sources)))
    out = allocate()
    return out if kernel(out, x, *rest) else None
