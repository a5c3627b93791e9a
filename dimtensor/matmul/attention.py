"""Scaled dot-product attention, in memory linear in the length."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np

from dimtensor import kernels
from dimtensor.core.arguments import unwrap
from dimtensor.core.facts import (
    count,
    dims_of,
    like,
)
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import in_wide_floats
from dimtensor.core.tensor import AnyTensor, BoolTensor, Tensor, tensor
from dimtensor.matmul.blas import product
from dimtensor.matmul.scores import Scores, by_group, dropout_factors, grouped
from dimtensor.shapes.rules import matmul as rules
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Extent
from dimtensor.system.generator import GENERATOR

__all__ = ["attention"]

F = TypeVar("F", bound=Callable[..., Any])

Dropout = tuple[Array, Array, float]
"""The seeds of the queries and of the keys, and the probability."""


def _factors(scores: Scores, dropout: Dropout, queries: slice, keys: slice) -> Array:
    query_seeds, key_seeds, p = dropout
    seeds = query_seeds[..., queries], key_seeds[keys]
    return dropout_factors(scores.xp, *seeds, p, scores.q.dtype)


def _average(xp: Any, scores: Array, weights: Array, v: Array) -> Array:
    """`weights @ v`, where a NaN or an inf in `v` reaches only the queries that attend to it."""
    result = by_group(xp, weights, v)
    if xp is np and np.isfinite(result).all():
        return result
    finite = xp.isfinite(v)
    attended, broken = (xp.astype(x, v.dtype) for x in (scores != -math.inf, ~finite))
    reached = by_group(xp, attended, broken) > 0
    return xp.where(reached, result, by_group(xp, weights, xp.where(finite, v, 0)))


def _attend(xp: Any, q: Array, k: Array, v: Array, dropout: Dropout | None, *options: Any) -> Any:
    (q, k, v), dtype = in_wide_floats(xp, q, k, v)
    scores, blocks = Scores(xp, q, k, *options), []
    with np.errstate(invalid="ignore"):
        for queries, keys in scores.spans():
            block = scores.block(queries, keys)
            weights = scores.weights(block)
            if dropout:
                weights = weights * _factors(scores, dropout, queries, keys)
            blocks.append(_average(xp, block, weights, v[..., keys, :]))
    return xp.astype(_joined(xp, blocks), dtype, copy=False)


def _joined(xp: Any, blocks: list[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else xp.concat(blocks, axis=-2)


def _padded(xp: Any, x: Array, axis: int, before: int, length: int) -> Array:
    """`x` from place `before` on, with zeros for the other keys, which its block skipped."""

    def zeros(size: int) -> list[Array]:
        shape = list(x.shape)
        shape[axis] = size
        return [xp.zeros(tuple(shape), dtype=x.dtype)] if size else []

    parts = [*zeros(before), x, *zeros(length - before - x.shape[axis])]
    return xp.concat(parts, axis=axis) if parts[1:] else x


def _summed_to(xp: Any, d_scores: Array, bias: Array, keys: slice) -> Array:
    """A block's share of the gradient of the bias, which may have been stretched."""
    sizes = (1,) * (d_scores.ndim - bias.ndim) + bias.shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    share = xp.sum(d_scores, axis=axes, keepdims=True)
    return share if sizes[-1] == 1 else _padded(xp, share, -1, keys.start, sizes[-1])


class _KeySums:
    """Adds up blocks' shares `[*B, G, keys, N]`. Their keys only move on, up to the last."""

    def __init__(self, xp: Any, groups: int) -> None:
        self.xp, self.groups = xp, groups
        self.done: list[Array] = []  # for the keys before `start`, to which no block will add
        self.open: Array = None
        self.start = 0

    def add(self, keys: slice, weights: Array, rows: Array) -> None:
        xp, groups = self.xp, self.groups
        share = product(
            xp, xp.matrix_transpose(grouped(xp, weights, groups)), grouped(xp, rows, groups)
        )
        if self.open is not None:
            left = keys.start - self.start
            self.done += [xp.asarray(self.open[..., :left, :], copy=True)] if left else []
            share = share + _padded(xp, self.open[..., left:, :], -2, 0, share.shape[-2])
        self.open, self.start = share, keys.start

    def total(self, length: int) -> Array:
        sums = _joined(self.xp, [*self.done, self.open])
        return _padded(self.xp, sums, -2, length - sums.shape[-2], length)


def _portable_gradients(
    scores: Scores, g: Array, out: Array, v: Array, dropout: Dropout | None, of_bias: bool
) -> list[Array]:
    xp, q, groups, length = scores.xp, scores.q, v.shape[-3], v.shape[-2]
    # What is masked out may hold anything, and must not reach a gradient through a weight of zero.
    k, v = (xp.where(xp.isfinite(x), x, 0) for x in (scores.k, v))
    expected = xp.sum(g * out, axis=-1, keepdims=True)
    d_q: list[Array] = []
    d_bias: list[Array] = []
    d_k, d_v = _KeySums(xp, groups), _KeySums(xp, groups)
    # Each block adds to all its keys, which fewer queries than their width would not pay for.
    for queries, keys in scores.spans(fewest=q.shape[-1]):
        rows = ..., queries, slice(None)
        kept = weights = scores.weights(scores.block(queries, keys))
        d_weights = by_group(xp, g[rows], xp.matrix_transpose(v[..., keys, :]))
        if dropout:
            factors = _factors(scores, dropout, queries, keys)
            kept, d_weights = weights * factors, d_weights * factors
        d_scores = weights * (d_weights - expected[rows])
        d_q.append(by_group(xp, d_scores, k[..., keys, :]) * scores.factor)
        d_k.add(keys, d_scores, q[rows] * scores.factor)
        d_v.add(keys, kept, g[rows])
        if of_bias and (bias := scores.bias) is not None:
            share = _summed_to(xp, d_scores, bias, keys)
            d_bias.append(d_bias.pop() + share if d_bias and bias.shape[-2] == 1 else share)
    sums = d_k.total(length), d_v.total(length)
    return [_joined(xp, d_q), *sums, _joined(xp, d_bias) if d_bias else None]


def _gradients(
    g: Any,
    out: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    key_mask: Any,
    bias: Any,
    causal: bool,
    scale: float | None,
    window: int | None,
    dropout: Any,
    wanted: tuple[bool, ...],
) -> tuple[Any, ...]:
    options = {"mask": mask, "key_mask": key_mask, "bias": bias, "causal": causal, "scale": scale}
    options |= {"window": window, "dropout": dropout or None}
    if not wanted[-1]:  # the kernel has no gradient for the bias
        return (*attention_backward(g, out, q, k, v, **options), None)
    named = {name: unwrap(value) for name, value in options.items()}
    arrays = _backward(g._spec.xp, *map(unwrap, (g, out, q, k, v)), of_bias=True, **named)
    return tuple(map(tensor, arrays))


def _backward(xp: Any, *arrays: Array, dropout: Any, of_bias: bool, **options: Any) -> list[Array]:
    (g, out, q, k, v), _ = in_wide_floats(xp, *arrays)
    with np.errstate(invalid="ignore"):
        return _portable_gradients(Scores(xp, q, k, **options), g, out, v, dropout, of_bias)


def _natively_backward(g: Any, out: Any, q: Any, k: Any, v: Any, **options: Any) -> Any:
    return kernels.attention_backward(g, q, k, v, **options)


def _fast_backward(*operands: Any, **options: Any) -> Any:
    planned = kernels.are_planned(*operands)
    return _natively_backward(*operands, **options) if planned else _natively_backward


@op(
    lambda q, k, v, **_: tuple(Spec(x.dims, Kind.FLOAT) for x in (q, k, v)),
    Does.COMPUTE,
    grad=Grad.MISSING,
    fast=_fast_backward,
    dtype=lambda _, out, **__: np.result_type(out.dtype, np.float32),
)
def attention_backward(
    xp: Namespace,
    g: Tensor,
    out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    mask: Tensor | None,
    key_mask: Tensor | None,
    bias: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
    dropout: Dropout | None,
) -> tuple[AnyTensor, ...]:
    """The gradients of `attention` for the queries, the keys and the values."""
    options = {"mask": mask, "key_mask": key_mask, "bias": bias, "causal": causal, "scale": scale}
    found = _backward(xp, g, out, q, k, v, dropout=dropout, of_bias=False, window=window, **options)
    return tuple(found[:3])


def _cost(out: Any, q: Any, k: Any, causal: bool, window: Any, **_: Any) -> Extent:
    keys = dims_of(k)[-2]
    if window is not None:  # a length that is not known is taken to be longer
        seen = window if causal else 2 * window - 1
        keys = min(keys, seen) if isinstance(keys, int) and isinstance(seen, int) else seen
    return 2 * keys * (count(q) + count(out))


@op(rules.dropout_seeds, Does.DRAW, grad=Grad.ZERO, dtype=lambda *_, **__: np.dtype(np.int32))
def dropout_seeds(xp: Namespace, q: Tensor, k: Tensor) -> tuple[AnyTensor, AnyTensor]:
    """32 random bits for each query, `[*B, H, Q]`, and for each key, `[K]`."""
    shapes = q.shape[:-1], k.shape[-2:-1]
    of_q, of_k = (xp.asarray(GENERATOR.integers(-(2**31), 2**31, s, np.int32)) for s in shapes)
    return of_q, of_k


def _drawing(attend: F) -> F:
    """Hands the op a `Dropout` for a probability. So it draws nothing, and keeps no mask."""

    @functools.wraps(attend)
    def draw(*args: Any, **kwargs: Any) -> Any:
        if "dropout" in kwargs and isinstance(p := kwargs["dropout"], Real) and 0 < float(p) <= 1:
            given = dict(zip("qk", args, strict=False)) | kwargs
            if isinstance(q := given.get("q"), Tensor) and isinstance(k := given.get("k"), Tensor):
                kwargs["dropout"] = (*dropout_seeds(q, k), float(p))
        if isinstance(window := kwargs.get("window"), Tensor):
            kwargs["window"] = operator.index(window)  # so that the rule sees its value
        return attend(*args, **kwargs)

    return cast(F, draw)


def _drawn(dropout: Any) -> Dropout | None:
    if isinstance(dropout, tuple):
        return dropout
    if not isinstance(dropout, Real) or dropout:
        raise ValueError(f"attention: dropout must be a number from 0 to 1, got {dropout!r}")
    return None


def _natively(q: Array, k: Array, v: Array, dropout: Any = None, **options: Any) -> Array | None:
    drawn = None if dropout is None else _drawn(dropout)
    return kernels.attention(q, k, v, dropout=drawn, **options)


def fast_attention(q: Any, k: Any, v: Any, **options: Any) -> Any:
    """Only in a plan is `dropout` known, and are the seeds in it stand-ins."""
    return _natively(q, k, v, **options) if kernels.are_planned(q, k, v) else _natively


@_drawing
@op(
    rules.attention,
    Does.COMPUTE,
    grad={("q", "k", "v", "bias"): _gradients},
    fast=fast_attention,
    cost=_cost,
    dtype=like("q", "k", "v"),
)
def attention(
    xp: Namespace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: BoolTensor | None = None,
    key_mask: BoolTensor | None = None,
    bias: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    dropout: float = 0.0,
) -> AnyTensor:
    """`softmax(q @ k.mT * scale + bias) @ v`, for each head.

    >>> q, kv = dt.zeros((Batch(2), 12, Seq(5), 64)), dt.zeros((Batch(2), 4, 7, 64))
    >>> dt.attention(q, kv, kv, causal=True).dims
    (Batch(2), Const(12), Seq(5), Const(64))

    A query with nothing to attend to gives zeros. A NaN comes through only if it is attended to.
    PyTorch equivalent: `scaled_dot_product_attention` with `enable_gqa=True`.

    Args:
        q: Queries `[*B, H, Q, Dh]`.
        k: Keys `[*B, G, K, Dh]`. G divides H, and H / G neighbouring heads share one key head.
        v: Values `[*B, G, K, Dv]`. The result is `[*B, H, Q, Dv]`.
        mask: True where to attend: `[Q, K]` or `[*B, H, Q, K]`, where axes of size 1 stretch.
        key_mask: `[*B, K]`, True for the keys that are not padding.
        bias: Added to the scores; shaped as `mask`.
        causal: Attend to no later key. The last query lines up with the last key.
        scale: `1 / sqrt(Dh)` by default.
        window: Attend only to keys that are less than this away, lined up as for `causal`: with
            that, to the last `window` keys. The time taken is in proportion to it.
        dropout: The probability that a weight is dropped. Pass 0 outside training.
    """
    options = mask, key_mask, bias, causal, scale, window
    result: AnyTensor = _attend(xp, q, k, v, _drawn(dropout), *options)
    return result
