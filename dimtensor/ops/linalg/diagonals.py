"""The diagonal of the last two axes. The main namespace, like NumPy, takes the first two."""

from __future__ import annotations

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.facts import in_64_bits
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Count, Tensor
from dimtensor.ops.accumulation import total
from dimtensor.ops.shaping.diagonals import diagonal_of
from dimtensor.shapes.rules import linalg as rules


@op(rules.diagonal, Does.PICK, grad=Grad.DERIVED)
def diagonal(xp: Namespace, x: Tensor, /, *, offset: Count = 0) -> AnyTensor:
    """A diagonal of each matrix: `[*B, N, N]` to `[*B, N]`. `offset` counts upwards."""
    return diagonal_of(xp, x, offset, -2, -1)


@op(rules.trace, Does.COMPUTE, grad=Grad.DERIVED, dtype=in_64_bits)
def trace(
    xp: Namespace, x: Tensor, /, *, offset: Count = 0, dtype: DTypeLike | None = None
) -> AnyTensor:
    """The sum of a diagonal of each matrix: `[*B, M, N]` to `[*B]`."""
    return total(xp, diagonal_of(xp, x, offset, -2, -1), -1, dtype=dtype)
