"""Interpolation and convolution of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from dimtensor.core.dtypes import kind_of
from dimtensor.core.facts import count
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.promotion import promote, promote_to_float
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.ops.accumulation import added, is_half
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules import searching as rules
from dimtensor.shapes.spec import Kind
from dimtensor.shapes.unknown import Extent
from dimtensor.system.forks import uses_blas

__all__ = ["convolve", "correlate", "interp"]


def _wide(xp: Namespace, x: Any) -> Array:
    """`x` in double precision, which holds Python's floats and large ints as they were given."""
    is_complex = hasattr(x, "dtype") and kind_of(x.dtype) is Kind.COMPLEX
    return xp.asarray(x, dtype=xp.complex128 if is_complex else xp.float64)


@op(rules.interp, Does.COMPUTE, grad=Grad.DERIVED, validates=Kind.ANY)
def interp(
    xp: Namespace,
    x: Operand | Sequence[float],
    points: Operand | Sequence[float],
    values: Operand | Sequence[float],
    /,
    left: float | None = None,
    right: float | None = None,
) -> AnyTensor:
    """At each `x`, the line through `values` `[N]` at the ascending `points` `[N]`.

    Outside the points it is `left` and `right`, which default to the first and the last value.

    >>> dt.interp(dt.asarray([0.5, 9.0]), [0, 1], [10, 20]).tolist()
    [15.0, 20.0]
    """
    dtype = xp.result_type(*promote_to_float(xp, x, points, values))
    at, knots, heights = (_wide(xp, value) for value in (x, points, values))
    if not knots.shape[0] or xp.any(knots[1:] < knots[:-1]):
        raise ValueError("interp: there must be at least one point, and they must be ascending")
    if isinstance(at, np.ndarray):
        return xp.asarray(np.interp(at, knots, heights, left, right), dtype=dtype)
    flat: Array = xp.reshape(at, (-1,))
    after, last = xp.searchsorted(knots, flat, side="right"), knots.shape[0] - 1
    lower, upper = xp.clip(after - 1, 0, last), xp.clip(after, 0, last)
    start, width = xp.take(knots, lower), xp.take(knots, upper) - xp.take(knots, lower)
    share = (xp.clip(flat, knots[0], knots[-1]) - start) / xp.where(width == 0, 1.0, width)
    low, high = xp.take(heights, lower), xp.take(heights, upper)
    high = xp.where((share == 0) & ~xp.isfinite(high), 0.0, high)  # a point keeps its own value
    line = low * (1 - share) + high * share
    for outside, value in ((flat < knots[0], left), (flat > knots[-1], right)):
        line = line if value is None else xp.where(outside, value, line)
    return xp.astype(xp.reshape(line, at.shape), dtype)


def _cost(out: Any, a: Any, v: Any, mode: str) -> Extent:
    n, m = count(a), count(v)
    return 2 * (n * m if mode == "full" else count(out) * (n if at_least(m, n) else m))


@op(rules.convolve, Does.COMPUTE, grad=Grad.DERIVED, cost=_cost)
@uses_blas
def convolve(
    xp: Namespace,
    a: Operand | Sequence[complex],
    v: Operand | Sequence[complex],
    /,
    mode: Literal["full", "same", "valid"] = "full",
) -> AnyTensor:
    """The convolution of two vectors: `[N]` and `[M]` give `[N + M - 1]`.

    "same" keeps the middle of that, as long as the longer input, and "valid" the part where the
    two overlap wholly. Their length is Dyn unless it is certain which input is the longer.

    >>> dt.convolve(dt.asarray([1, 2, 3]), [1, 1], "valid").tolist()
    [3, 5]
    """
    short, long = sorted(promote(xp, v, a), key=lambda x: x.shape[0])
    if is_half(long) and is_half(short):
        wide = (xp.astype(x, xp.float32) for x in (long, short))
        return xp.astype(op_of(convolve).body(xp, *wide, mode), long.dtype)
    if isinstance(long, np.ndarray):
        return xp.convolve(long, short, mode)
    n, m = long.shape[0], short.shape[0]
    spans = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    first, length = spans[mode]
    zeros = xp.zeros(m - 1, dtype=long.dtype)  # pads the products, as 0 * inf would be NaN
    shifted = (xp.concat([zeros[:i], long * short[i], zeros[i:]]) for i in range(m))
    terms = (products[first : first + length] for products in shifted)
    return xp.asarray(added(terms))


@op(rules.convolve, Does.COMPUTE, grad=Grad.DERIVED, cost=_cost)
def correlate(
    xp: Namespace,
    a: Operand | Sequence[complex],
    v: Operand | Sequence[complex],
    /,
    mode: Literal["full", "same", "valid"] = "valid",
) -> AnyTensor:
    """The product of `a` with the conjugate of `v` at each shift. The modes are `convolve`'s.

    >>> dt.correlate(dt.asarray([1, 2, 3]), [0, 1]).tolist()
    [2, 3]
    """
    signal, pattern = promote(xp, a, v)
    if kind_of(pattern.dtype) is Kind.COMPLEX:
        pattern = xp.conj(pattern)
    convolved = op_of(convolve).body
    if signal.shape[0] >= pattern.shape[0]:
        return xp.asarray(convolved(xp, signal, xp.flip(pattern), mode))
    # NumPy swaps the two and reverses the result, which decides where "same" has its middle.
    return xp.flip(convolved(xp, pattern, xp.flip(signal), mode))
