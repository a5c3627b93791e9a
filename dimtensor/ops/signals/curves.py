"""Slopes and areas of sampled curves, polynomials, and the windows that taper a signal."""

from __future__ import annotations

import math
from typing import Any

from dimtensor.core.dtypes import DTypeLike, kind_of
from dimtensor.core.facts import count, in_64_bits
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.promotion import as_float, promote
from dimtensor.core.tensor import AnyTensor, Count, Data, Operand
from dimtensor.ops.accumulation import summable, total
from dimtensor.ops.constructors.creation import or_float32
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.fused import narrowed, widened
from dimtensor.ops.reductions.statistics import float_dtype
from dimtensor.shapes.rules import curves as rules
from dimtensor.shapes.spec import Kind
from dimtensor.system.forks import uses_blas

__all__ = [
    "blackman",
    "gradient",
    "hamming",
    "hanning",
    "polyfit",
    "polyval",
    "trapezoid",
    "unwrap",
    "vander",
]


def _gaps(xp: Namespace, positions: Any, like: Array) -> Array:
    """The distances between neighbours, taken before the positions are rounded to `like`."""
    exact: Array = xp.asarray(positions, dtype=xp.float64)
    return xp.astype(exact[1:] - exact[:-1], like.dtype)


def _slope(xp: Namespace, f: Array, spacing: Any, axis: int) -> Array:
    if xp is NUMPY and isinstance(spacing, int | float):  # writes the parts in place
        return xp.gradient(f, float(spacing), axis=axis)
    line: Array = xp.moveaxis(f, axis, -1)
    if xp.asarray(spacing).ndim:
        gaps = _gaps(xp, spacing, f)
        chords = (line[..., 1:] - line[..., :-1]) / gaps
        first, last = chords[..., :1], chords[..., -1:]
        inner = (chords[..., :-1] * gaps[1:] + chords[..., 1:] * gaps[:-1]) / (gaps[:-1] + gaps[1:])
    else:
        step = xp.asarray(spacing, dtype=f.dtype)
        first = (line[..., 1:2] - line[..., :1]) / step
        last = (line[..., -1:] - line[..., -2:-1]) / step
        inner = (line[..., 2:] - line[..., :-2]) / (2 * step)
    return xp.moveaxis(xp.concat([first, inner, last], axis=-1), -1, axis)


def _exact(xp: Namespace, x: Array) -> Array:
    """Integers as float64, in which the difference of two large ones survives."""
    return xp.astype(x, xp.float64) if kind_of(x.dtype) < Kind.FLOAT else x


@op(rules.gradient, Does.COMPUTE, grad=Grad.DERIVED)
def gradient(xp: Namespace, f: Data, /, *spacing: Operand, axis: int | None = None) -> AnyTensor:
    """The slope of samples, by central differences, and by one-sided ones at the ends.

    `spacing` is the distance between samples, 1 unless given, or a vector of their positions.
    Without `axis`, an input of several axes gives a tuple, with the slope along each, and each may
    have its own spacing. For derivatives of a computation, see `Tape`.

    >>> dt.gradient(dt.asarray([0, 1, 4, 9])).tolist()
    [1.0, 2.0, 4.0, 5.0]
    """
    f = xp.asarray(f)
    values, dtype = _exact(xp, f), float_dtype(xp, f)
    axes = range(f.ndim) if axis is None else [axis]
    steps = zip(rules.spacings(spacing, len(axes)), axes, strict=True)
    slopes = [xp.astype(_slope(xp, values, *step), dtype, copy=False) for step in steps]
    result: Any = slopes[0] if len(slopes) == 1 else tuple(slopes)
    return result  # type: ignore[no-any-return]


@op(rules.trapezoid, Does.COMPUTE, grad=Grad.DERIVED)
def trapezoid(
    xp: Namespace, y: Data, /, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1
) -> AnyTensor:
    """The area under samples that lie `dx` apart along `axis`, or at the positions `x`.

    >>> dt.trapezoid(dt.asarray([0, 2, 2]), dx=0.5).item()
    1.5
    """
    samples = as_float(xp, y)
    line: Array = xp.moveaxis(summable(xp, samples), axis, -1)
    widths = xp.asarray(dx, dtype=line.dtype) if x is None else _gaps(xp, x, line)
    area = total(xp, (line[..., 1:] + line[..., :-1]) * (widths / 2), -1)
    return xp.astype(xp.asarray(area), samples.dtype, copy=False)


@op(rules.unwrap, Does.COMPUTE, grad={"p": lambda g: g})
def unwrap(xp: Namespace, p: Data, /, *, axis: int = -1, period: float = 2 * math.pi) -> AnyTensor:
    """Phases, with whole periods added so that no two neighbours differ by more than half of one.

    >>> dt.unwrap(dt.asarray([350, 10, 30]), period=360).tolist()
    [350.0, 370.0, 390.0]
    """
    p = as_float(xp, p)
    line: Array = xp.moveaxis(widened(xp, p), axis, -1)  # 16 bits cannot count the turns
    jumps = (line[..., 1:] - line[..., :-1]) / period
    turns = xp.cumulative_sum(xp.sign(jumps) * xp.ceil(xp.abs(jumps) - 0.5), axis=-1)
    joined = xp.concat([line[..., :1], line[..., 1:] - turns * period], axis=-1)
    return narrowed(xp, xp.moveaxis(joined, -1, axis), p)


@op(rules.vander, Does.COMPUTE, grad=Grad.DERIVED, dtype=in_64_bits)
def vander(
    xp: Namespace, x: Data, /, N: Count | None = None, *, increasing: bool = False
) -> AnyTensor:
    """The powers of `x` `[M]` from `N - 1` down to 0, one a column: `[M, N]`, by default square.

    >>> dt.vander(dt.asarray([2, 3]), 3).tolist()
    [[4, 2, 1], [9, 3, 1]]
    """
    x = xp.asarray(x)
    count = x.shape[0] if N is None else int(N)
    factors = xp.broadcast_to(x[:, None], (x.shape[0], max(count - 1, 0)))
    powers = xp.cumulative_prod(factors, axis=1, include_initial=True)[:, :count]
    return powers if increasing else xp.flip(powers, axis=1)


@op(
    rules.polyval,
    Does.COMPUTE,
    grad=Grad.DERIVED,
    cost=lambda out, p, **_: 2 * count(out) * count(p),
)
def polyval(xp: Namespace, p: Operand, x: Operand, /) -> AnyTensor:
    """The polynomial whose coefficients are `p`, highest power first, at each `x`.

    >>> dt.polyval([2, 0, 1], dt.asarray([0, 3])).tolist()
    [1, 19]
    """
    operands = promote(xp, p, x)
    dtype = xp.result_type(*operands)
    coefficients, at = (xp.asarray(value, dtype=dtype) for value in operands)
    total = xp.zeros_like(at)
    for i in range(coefficients.shape[0]):
        total = total * at + coefficients[i]
    return total


@op(rules.polyfit, Does.COMPUTE, grad=Grad.DERIVED, validates=Kind.ANY)
@uses_blas
def polyfit(xp: Namespace, x: Data, y: Data, /, deg: Count) -> AnyTensor:
    """The `deg + 1` coefficients, highest power first, that fit `y` `[N]` at `x` `[N]` best.

    The columns of a `y` `[N, K]` are fitted each by itself. The fit is made in double precision.

    >>> dt.polyfit([0, 1, 2], [1, 3, 5], 1).round(4).tolist()
    [2.0, 1.0]
    """
    points, values = as_operand(xp, x), as_operand(xp, y)
    dtype = float_dtype(xp, points, values)
    points, values = (xp.astype(v, xp.result_type(dtype, xp.float64)) for v in (points, values))
    powers: Array = op_of(vander).body(xp, points, deg + 1)
    lengths = xp.linalg.vector_norm(powers, axis=0)  # columns of one length condition it far better
    lengths = xp.where(lengths == 0, 1.0, lengths)
    return xp.astype((xp.linalg.pinv(powers / lengths) / lengths[:, None]) @ values, dtype)


def _cosine_sum(xp: Namespace, size: Count, dtype: Any, *weights: float) -> AnyTensor:
    count = int(size)
    if count == 1:
        return xp.ones(1, dtype=or_float32(xp, dtype))
    angles = xp.linspace(-math.pi, math.pi, count, dtype=xp.float64)
    waves = [weight * xp.cos(n * angles) for n, weight in enumerate(weights)]
    return xp.astype(sum(waves[1:], waves[0]), or_float32(xp, dtype))


@op(rules.taper, Does.COMPUTE, grad=Grad.ZERO)
def hanning(
    xp: Namespace, size: Count, /, *, dtype: DTypeLike | None = None, device: Any = None
) -> AnyTensor:
    """The symmetric Hann window, `[Size]`.

    >>> dt.hanning(3).tolist()
    [0.0, 1.0, 0.0]
    """
    return _cosine_sum(xp, size, dtype, 0.5, 0.5)


@op(rules.taper, Does.COMPUTE, grad=Grad.ZERO)
def hamming(
    xp: Namespace, size: Count, /, *, dtype: DTypeLike | None = None, device: Any = None
) -> AnyTensor:
    """The symmetric Hamming window, `[Size]`."""
    return _cosine_sum(xp, size, dtype, 0.54, 0.46)


@op(rules.taper, Does.COMPUTE, grad=Grad.ZERO)
def blackman(
    xp: Namespace, size: Count, /, *, dtype: DTypeLike | None = None, device: Any = None
) -> AnyTensor:
    """The symmetric Blackman window, `[Size]`."""
    return _cosine_sum(xp, size, dtype, 0.42, 0.5, 0.08)
