"""Running sums and products, and differences."""

from __future__ import annotations

from typing import Any

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.facts import in_64_bits, per_result
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import AnyTensor, Count, Data, Operand
from dimtensor.ops.accumulation import accumulated
from dimtensor.ops.fused import widened
from dimtensor.ops.indexing.keys import along
from dimtensor.shapes.rules import reduction as rules

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff"]


def _along(x: Any, axis: int, part: slice) -> Any:
    return x[along(axis, x.ndim, part)]


def _sum_from_end(xp: Any, g: Any, axis: int) -> Any:
    return xp.flip(xp.cumulative_sum(xp.flip(g, axis=axis), axis=axis), axis=axis)


def _sum_gradient(xp: Any, g: Any, axis: int | None, include_initial: bool) -> Any:
    return _sum_from_end(xp, _along(g, axis or 0, slice(int(include_initial), None)), axis or 0)


def _product_gradient(xp: Any, g: Any, x: Any, axis: int | None, include_initial: bool) -> Any:
    """Up to the first zero an element can be divided out; past it no element matters."""
    axis, x = axis or 0, widened(xp, x)
    g = _along(g, axis, slice(int(include_initial), None))
    zeros = xp.cumulative_sum(x == 0, axis=axis)
    first = (x == 0) & (zeros == 1)
    before = _sum_from_end(xp, g * xp.cumulative_prod(x, axis=axis), axis)
    at = _sum_from_end(xp, g * xp.cumulative_prod(xp.where(first, 1, x), axis=axis), axis)
    return xp.where(zeros == 0, before / xp.where(x == 0, 1, x), xp.where(first, at, 0))


@op(rules.cumulative, Does.COMPUTE, grad={"x": _sum_gradient}, cost=per_result, dtype=in_64_bits)
def cumulative_sum(
    xp: Namespace,
    x: Data,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> AnyTensor:
    """The running sum along `axis`, beginning with 0 if `include_initial`."""
    return accumulated(xp, xp.cumulative_sum, x, axis, dtype, include_initial=include_initial)


@op(
    rules.cumulative, Does.COMPUTE, grad={"x": _product_gradient}, cost=per_result, dtype=in_64_bits
)
def cumulative_prod(
    xp: Namespace,
    x: Data,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> AnyTensor:
    """The running product along `axis`, beginning with 1 if `include_initial`."""
    return accumulated(xp, xp.cumulative_prod, x, axis, dtype, include_initial=include_initial)


@op(rules.flat_cumulative, Does.COMPUTE, grad=Grad.DERIVED, cost=per_result, dtype=in_64_bits)
def cumsum(
    xp: Namespace, x: Data, /, axis: int | None = None, *, dtype: DTypeLike | None = None
) -> AnyTensor:
    """The running sum along `axis`, or over the flattened elements.

    >>> dt.cumsum(dt.asarray([[1, 2], [3, 4]])).tolist()
    [1, 3, 6, 10]
    """
    line = xp.reshape(x, (-1,)) if axis is None else x
    return accumulated(xp, xp.cumulative_sum, line, axis, dtype)


@op(rules.flat_cumulative, Does.COMPUTE, grad=Grad.DERIVED, cost=per_result, dtype=in_64_bits)
def cumprod(
    xp: Namespace, x: Data, /, axis: int | None = None, *, dtype: DTypeLike | None = None
) -> AnyTensor:
    """The running product along `axis`, or over the flattened elements."""
    line = xp.reshape(x, (-1,)) if axis is None else x
    return accumulated(xp, xp.cumulative_prod, line, axis, dtype)


@op(rules.diff, Does.COMPUTE, grad=Grad.DERIVED, cost=per_result)
def diff(
    xp: Namespace,
    x: Data,
    /,
    n: Count = 1,
    axis: int = -1,
    *,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> AnyTensor:
    """The difference of neighbours along `axis`, taken `n` times.

    `prepend` and `append`, tensors or scalars, are joined to `x` first.

    >>> dt.diff(dt.asarray([1, 4, 9]), prepend=0).tolist()
    [1, 3, 5]
    """
    x = xp.asarray(x)
    parts = promote(xp, *(part for part in (prepend, x, append) if part is not None))
    edge = tuple(1 if i == axis % x.ndim else size for i, size in enumerate(x.shape))
    dtype = xp.result_type(*parts)
    parts = tuple(xp.asarray(part, dtype=dtype, device=x.device) for part in parts)
    parts = tuple(part if part.ndim else xp.broadcast_to(part, edge) for part in parts)
    result: AnyTensor = xp.concat(parts, axis=axis) if len(parts) > 1 or not n else parts[0]
    for _ in range(n):
        later, earlier = _along(result, axis, slice(1, None)), _along(result, axis, slice(-1))
        result = later != earlier if dtype == xp.bool else later - earlier
    return result
