"""Adding at positions without writing in place, so that a tape can follow it."""

from __future__ import annotations

import functools
import operator

from dimtensor.backends.devices import checked
from dimtensor.backends.indexing import check_range
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.indexing.keys import along
from dimtensor.ops.indexing.scatter import scatter_add
from dimtensor.shapes.rules import indexing as rules

__all__ = ["index_add"]


@op(
    rules.index_add,
    Does.COMPUTE,
    grad={"x": lambda g: g, "values": lambda g, indices, axis: g.take(indices, axis)},
)
def index_add(
    xp: Namespace, x: Tensor, indices: Tensor, values: Tensor, /, axis: int = 0
) -> AnyTensor:
    """A copy of `x`, with `values` added at `indices` along `axis`. An index may repeat.

    `values` has the shape of `take(x, indices, axis)`: for x `[N, D]` and indices `[K]`, `[K, D]`.
    It does the job of `x[indices] += values` under a tape. PyTorch equivalent: `index_add`.

    >>> dt.index_add(dt.zeros(3), dt.asarray([2, 0, 2]), dt.asarray([1.0, 2.0, 4.0])).tolist()
    [2.0, 0.0, 5.0]
    """
    base, addends = promote(xp, x, values)
    axis = operator.index(axis) % x.ndim
    check = functools.partial(check_range, f"index_add: {tuple(x.shape)}", axis, x.shape[axis])
    key = along(axis, x.ndim, checked(xp, xp.astype(indices, xp.int64), check))
    total: AnyTensor = base + scatter_add(xp, x.shape, key, addends)
    return total
