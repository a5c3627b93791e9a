"""The exponentials behind a softmax, for attention and for the softmax ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.namespace import Array
from dimtensor.core.tensor import Axes


def shifted_exp(xp: Any, x: Array, axis: Axes) -> tuple[Array, Array]:
    """`exp(x - shift)` and the shift, which is the maximum wherever that is finite."""
    if 0 in x.shape:
        return xp.exp(x), xp.sum(x, axis=axis, keepdims=True)
    shift = xp.max(x, axis=axis, keepdims=True)
    shift = xp.where(xp.isinf(shift), 0, shift)
    shifted = x - shift
    return (np.exp(shifted, out=shifted) if xp is np and x.ndim else xp.exp(shifted)), shift
