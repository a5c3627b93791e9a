"""The cross product, powers of a matrix, and the dot product of whole tensors."""

from __future__ import annotations

from typing import Any

from dimtensor.core.facts import count, dims_of
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.promotion import as_float, promote
from dimtensor.core.tensor import AnyTensor, Data
from dimtensor.matmul.contractions import vecdot
from dimtensor.shapes.rules import linalg as rules
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent
from dimtensor.system.forks import uses_blas

__all__ = ["cross", "vdot"]  # those that NumPy has in its main namespace


@op(
    rules.cross,
    Does.COMPUTE,
    grad={
        "x1": lambda xp, g, x2, axis: xp.linalg.cross(x2, g, axis=axis),
        "x2": lambda xp, g, x1, axis: xp.linalg.cross(g, x1, axis=axis),
    },
    cost=lambda out, **_: 4 * count(out),
)
def cross(xp: Namespace, x1: Data, x2: Data, /, *, axis: int = -1) -> AnyTensor:
    """The cross product of the vectors along `axis`, which have 3 elements. Other axes broadcast.

    >>> dt.linalg.cross(dt.asarray([1, 0, 0]), dt.asarray([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    return xp.linalg.cross(*promote(xp, x1, x2), axis=axis)


def _power_cost(out: Any, x: Any, n: int) -> Extent:
    """It squares for each bit after the first, and multiplies for each that is set."""
    products = abs(n).bit_length() + abs(n).bit_count() - 2 if n else 0
    return 2 * products * count(out) * dims_of(x)[-1]


@op(rules.matrix_power, Does.COMPUTE, grad=Grad.DERIVED, cost=_power_cost, validates=Kind.ANY)
@uses_blas
def matrix_power(xp: Namespace, x: Data, n: int, /) -> AnyTensor:
    """`x @ x @ ...`, `n` times, for `x` `[*B, N, N]`. A negative `n` inverts `x` first."""
    x = xp.asarray(x)
    if n == 0:  # `where` gives this the batch axes, and keeps it on a tape
        return xp.where(xp.ones(x.shape, dtype=xp.bool), xp.eye(x.shape[-1], dtype=x.dtype), x)
    base = x if n > 0 else xp.linalg.inv(as_float(xp, x))
    result = xp.asarray(base, copy=True)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@op(rules.vdot, Does.COMPUTE, grad=Grad.DERIVED, cost=lambda out, x1, **_: 2 * count(x1))
def vdot(xp: Namespace, x1: Data, x2: Data, /) -> AnyTensor:
    """`vecdot` of the flattened tensors: the sum of the products, with `x1` conjugated."""
    if xp is NUMPY:
        return xp.vdot(*promote(xp, x1, x2))
    return xp.asarray(op_of(vecdot).body(xp, xp.reshape(x1, (-1,)), xp.reshape(x2, (-1,))))
