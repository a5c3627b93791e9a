"""Fast paths: how an op computes on NumPy data, where its portable body would be slower.

An op's `fast` is asked once for each kind of call. It gets the op's arguments, with a
`kernels.StandIn` for each tensor and float, and answers with one of:

- A function that takes the body's arguments but `xp`. It returns the result, or None to leave this
  call to the body. Most kernels, given stand-ins, answer with one that needs no Python to run.
- Such a function `OnTensors`.
- None, if the body is to run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dimtensor.core.tensor import Tensor
from dimtensor.kernels import Launch, StandIn


class OnTensors(NamedTuple):
    """A function that takes tensors in place of their data, which for a weight may be packed."""

    function: Callable[..., Any]
    launch: Launch | None = None  # tried first, when a call is repeated


Way: TypeAlias = Callable[..., Any] | OnTensors | None


def always(way: Way) -> Callable[..., Way]:
    """A `fast` whose answer is the same for every call."""
    return lambda *_, **__: way


def way_for(
    fast: Callable[..., Way], args: tuple[Any, ...], kwargs: dict[str, Any], *, is_operator: bool
) -> Way:
    """What `fast` answers for all calls with this one's key."""

    def shown(place: int | str, x: Any) -> Any:
        if isinstance(x, Tensor | np.ndarray):
            return StandIn(place, "_data", x.shape, x.dtype, x.ndim, x.size)
        varies = type(x) in (int, float) if is_operator else isinstance(x, float | np.floating)
        return StandIn(place) if varies else x

    named = {name: shown(name, value) for name, value in kwargs.items()}
    return fast(*[shown(place, value) for place, value in enumerate(args)], **named)
