"""Runs a kernel that fills new arrays, or says how, so that C can repeat the call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dimtensor.kernels._memory import FLOAT32, Array, allocator
from dimtensor.kernels._runtime import runtime


@dataclass(slots=True)
class StandIn:
    """For an array or a float of the calls to come. It has only what all of them have in common.

    One that is `planned` is for a `Program`, beside whose other kernels any kernel beats NumPy. It
    also tells how a weight is packed, and can be transposed.
    """

    place: int | str  # among the positional arguments, or the keywords
    attribute: str | None = None  # of that argument, which holds the value
    shape: tuple[int, ...] = ()
    dtype: Any = None
    ndim: int = 0
    size: int = 1
    count: int = 1  # above 1, the attribute holds a tuple of so many of the kernel's arguments
    planned: bool = False
    packed: bool = False
    transposed: bool = False  # whether it is the transpose that is packed, or that is meant

    @property
    def T(self) -> StandIn:
        assert self.planned and not self.packed and self.ndim == 2
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed)

    def member(self, attribute: str, count: int = 1) -> StandIn:
        """For another attribute of the same argument."""
        return StandIn(self.place, attribute, count=count)

    @property
    def source(self) -> tuple[int | str, str | None, int, bool]:
        return self.place, self.attribute, self.count, self.transposed and not self.packed


def are_planned(*operands: object) -> bool:
    """Whether each is a stand-in for a `Program`."""
    return all(type(x) is StandIn and x.planned for x in operands)


class Launch(NamedTuple):
    """A call `kernel(allocate(), *sources)`, where a tuple is a stand-in's `source`.

    `allocate` gives one float32 array, or a tuple of them: the kernel's first arguments.
    """

    kernel: Callable[..., bool]
    allocate: Callable[[], Any]
    sources: tuple[Any, ...]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Make the call from Python, with the values that the stand-ins stood for."""
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        values = [given[s[0]] if type(s) is tuple else s for s in self.sources]
        return _filled(self.kernel, self.allocate(), values)


def _filled(kernel: Callable[..., bool], out: Any, given: Any) -> Any:
    done = kernel(*out, *given) if type(out) is tuple else kernel(out, *given)
    return out if done else None


def launch_into(name: str, allocate: Callable[[], Any], *given: Any) -> Any:
    """What `allocate` makes, once a kernel has filled it, or None. For stand-ins, a `Launch`."""
    if (native := runtime.native) is None:
        return None
    kernel = getattr(native, name)
    if StandIn in map(type, given):
        return Launch(
            kernel, allocate, tuple([s.source if type(s) is StandIn else s for s in given])
        )
    return _filled(kernel, allocate(), given)


def launch(name: str, shape: tuple[int, ...], x: Any, *rest: Any) -> Array | None:
    """`launch_into` one dense array, for a kernel whose first input must be float32."""
    return launch_into(name, allocator(shape), x, *rest) if x.dtype == FLOAT32 else None
