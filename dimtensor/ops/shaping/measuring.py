"""NumPy's questions about the shape of any data. In the analysis only `x.shape` keeps the dims."""

from __future__ import annotations

import math

from dimtensor.core.tensor import Data, Tensor
from dimtensor.ops.constructors.data import asarray

__all__ = ["ndim", "shape", "size"]


def shape(x: Data, /) -> tuple[int, ...]:
    """The sizes of a tensor, an array, nested lists or a number.

    >>> dt.shape([[1, 2, 3]])
    (1, 3)
    """
    return (x if isinstance(x, Tensor) else asarray(x)).shape


def ndim(x: Data, /) -> int:
    """The number of axes."""
    return len(shape(x))


def size(x: Data, /, axis: int | None = None) -> int:
    """The number of elements, or the size of one axis."""
    return math.prod(shape(x)) if axis is None else shape(x)[axis]
