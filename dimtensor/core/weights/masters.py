"""Master copies: the float32 values behind a 16-bit array, in which small changes add up."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dimtensor.core.namespace import Array
from dimtensor.core.tensor import Tensor
from dimtensor.core.weights.derived import Derived
from dimtensor.shapes.spec import Kind

Write: TypeAlias = Callable[[Any, list[Any], Any], None]  # takes a namespace and an op's arguments

_MASTERS: dict[int, Array | None] = {}  # by the id of a weight; None after its first update


def in_step(xp: Any, master: Array, stored: Array) -> Array:
    """`master`, with the stored value wherever it does not round to that.

    So it follows a load, a clamp or any other write to what is stored.
    """
    rounded = xp.astype(master, stored.dtype)
    if xp is not np:
        return xp.where(rounded == stored, master, xp.astype(stored, master.dtype))
    bits = f"u{stored.itemsize}"  # NumPy compares these many times faster than 16-bit floats
    if (written := rounded.view(bits) != stored.view(bits)).any():
        np.copyto(master, stored, where=written)
    return master


def writer(x: Tensor, write: Write) -> Write:
    """What carries out `x += y` or its kin: `write`, on the master if `x` is a 16-bit weight."""
    narrow = x._is_weight and x._spec.kind is Kind.FLOAT and x.itemsize == 2
    return functools.partial(_update, x, write) if narrow and not isinstance(x, Derived) else write


def _update(weight: Tensor, write: Write, xp: Any, arrays: list[Any], named: Any) -> None:
    """The master is kept from the second update on, so one merge into a model costs no memory."""
    stored, key = arrays[0], id(weight)
    master = _MASTERS.get(key)
    if master is None or master.device != stored.device:
        master = xp.astype(stored, np.float32)
    else:
        master = in_step(xp, master, stored)
    write(xp, [master, *arrays[1:]], named)
    stored[...] = master
    if key not in _MASTERS:
        master = None
        weakref.finalize(weight, _MASTERS.pop, key)
    _MASTERS[key] = master
