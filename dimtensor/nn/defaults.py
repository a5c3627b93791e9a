"""The parameters that the layers start with. Inside `uninitialized()` nothing is drawn."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import dimtensor as dt
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.nn.state import UNINITIALIZED, parameter
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.spec import show_shape

ABSENT: Any = None
"""A bias or a scale that a layer was built without.

As in PyTorch, such attributes are typed as present, so that code which reads them needs no guard.
"""


def _drawn(shape: tuple[int, ...], draw: Callable[[], Any]) -> AnyTensor:
    made: AnyTensor = parameter(dt.broadcast_to(0.0, shape) if UNINITIALIZED.get() else draw())
    return made


def uniform(shape: tuple[int, ...], bound: float) -> AnyTensor:
    """A parameter drawn evenly from `[-bound, bound)`."""
    return _drawn(shape, lambda: dt.random.uniform(-bound, bound, shape))


def normal(shape: tuple[int, ...]) -> AnyTensor:
    """A parameter drawn from the standard normal distribution."""
    return _drawn(shape, lambda: dt.random.normal(0.0, 1.0, shape))


def by_fan_in(shape: tuple[int, ...], fan_in: int) -> AnyTensor:
    """PyTorch's default for the weight and the bias of a layer that sums `fan_in` inputs."""
    return uniform(shape, 1 / math.sqrt(fan_in) if fan_in > 0 else 0.0)


def xavier(shape: tuple[int, ...]) -> AnyTensor:
    """Glorot's uniform initialisation of a matrix."""
    return uniform(shape, math.sqrt(6 / max(sum(shape), 1)))


def per_feature(layer: object, size: int, /, **setting: float | Tensor) -> AnyTensor:
    """A parameter of `size` features, from one value for all or one for each."""
    ((name, value),) = setting.items()
    blank, values = dt.zeros((size,)), dt.asarray(value, dtype=dt.float32)
    try:
        stretch(values.dims, blank.dims)
    except dt.ShapeError as reason:
        shapes = f"{show_shape(values.dims)} does not broadcast to {show_shape(blank.dims)}"
        raise dt.ShapeError(f"{type(layer).__name__}: {name}: {shapes}: {reason}") from None
    made: AnyTensor = parameter((blank + values).realize(blank.dims))
    return made
