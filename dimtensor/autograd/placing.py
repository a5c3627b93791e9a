"""The `xp` of gradients and derived bodies: dimtensor, which makes new tensors beside the op's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import dimtensor as dt
from dimtensor.backends.devices import device_of
from dimtensor.core.op import Op


class _Placed:
    def __init__(self, device: str) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        found = getattr(dt, name)
        op = getattr(found, "op", None)
        if not (isinstance(op, Op) and "device" in op.signature.parameters):
            return found
        return lambda *args, **kwargs: found(*args, **kwargs | {"device": self._device})


@functools.cache
def dimtensor_beside(xp: Any) -> Any:
    """dimtensor's namespace, whose creation functions use the device of the data's `xp`."""
    return dt if xp is np else _Placed(device_of(xp))
