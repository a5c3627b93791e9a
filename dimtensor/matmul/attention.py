"""Scaled dot-product attention, with or without dropout, in memory linear in the length."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.arguments import unwrap
from dimtensor.core.facts import (
    count,
    dims_of,
    like,
)
from dimtensor.core.fast import always
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import in_wide_floats
from dimtensor.core.tensor import AnyTensor, BoolTensor, IntTensor, Tensor, tensor
from dimtensor.matmul.blas import product
from dimtensor.matmul.scores import Scores, by_group, dropout_factors, grouped
from dimtensor.shapes.rules import matmul as rules
from dimtensor.shapes.unknown import Extent

__all__ = ["attention"]

Dropout = tuple[Array, Array, float]
"""The seeds of the queries and of the keys, and the probability."""


def _factors(scores: Scores, dropout: Dropout, start: int, stop: int, keys: int) -> Array:
    query_seeds, key_seeds, p = dropout
    seeds = query_seeds[..., start:stop], key_seeds[:keys]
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
        for start, stop, seen in scores.spans():
            block = scores.block(start, stop, seen)
            weights = scores.weights(block)
            if dropout:
                weights = weights * _factors(scores, dropout, start, stop, seen)
            blocks.append(_average(xp, block, weights, v[..., :seen, :]))
    return xp.astype(_joined(xp, blocks), dtype, copy=False)


def _joined(xp: Any, blocks: list[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else xp.concat(blocks, axis=-2)


def _padded(xp: Any, x: Array, axis: int, length: int) -> Array:
    """`x`, with zeros for the keys that its block skipped."""
    shape = list(x.shape)
    shape[axis] = length - shape[axis]
    if not shape[axis]:
        return x
    return xp.concat([x, xp.zeros(tuple(shape), dtype=x.dtype)], axis=axis)


def _summed_to(xp: Any, d_scores: Array, bias: Array) -> Array:
    """A block's share of the gradient of the bias, which may have been stretched."""
    sizes = (1,) * (d_scores.ndim - bias.ndim) + bias.shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    return _padded(xp, xp.sum(d_scores, axis=axes, keepdims=True), -1, sizes[-1])


def _portable_gradients(
    scores: Scores, g: Array, out: Array, v: Array, dropout: Dropout | None, of_bias: bool
) -> list[Array]:
    xp, q, groups, length = scores.xp, scores.q, v.shape[-3], v.shape[-2]

    def add_to_keys(total: Array, weights: Array, rows: Array) -> Array:
        share = product(
            xp, xp.matrix_transpose(grouped(xp, weights, groups)), grouped(xp, rows, groups)
        )
        share = _padded(xp, share, -2, length)
        return share if total is None else total + share

    # What is masked out may hold anything, and must not reach a gradient through a weight of zero.
    k, v = (xp.where(xp.isfinite(x), x, 0) for x in (scores.k, v))
    expected = xp.sum(g * out, axis=-1, keepdims=True)
    d_q: list[Array] = []
    d_bias: list[Array] = []
    d_k = d_v = None
    # Each block adds to all the keys, which fewer queries than their width would not pay for.
    for start, stop, seen in scores.spans(fewest=q.shape[-1]):
        rows = ..., slice(start, stop), slice(None)
        kept = weights = scores.weights(scores.block(start, stop, seen))
        d_weights = by_group(xp, g[rows], xp.matrix_transpose(v[..., :seen, :]))
        if dropout:
            factors = _factors(scores, dropout, start, stop, seen)
            kept, d_weights = weights * factors, d_weights * factors
        d_scores = weights * (d_weights - expected[rows])
        d_q.append(by_group(xp, d_scores, k[..., :seen, :]) * scores.factor)
        d_k = add_to_keys(d_k, d_scores, q[rows] * scores.factor)
        d_v = add_to_keys(d_v, kept, g[rows])
        if of_bias and (bias := scores.bias) is not None:
            share = _summed_to(xp, d_scores, bias)
            d_bias.append(d_bias.pop() + share if d_bias and bias.shape[-2] == 1 else share)
    return [_joined(xp, d_q), d_k, d_v, _joined(xp, d_bias) if d_bias else None]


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
    wanted: tuple[bool, ...],
    query_seeds: Any = None,
    key_seeds: Any = None,
    p: float = 0.0,
) -> tuple[Any, ...]:
    xp = g._spec.xp
    g, out, q, k, v = map(unwrap, (g, out, q, k, v))
    masks = {"mask": unwrap(mask), "key_mask": unwrap(key_mask), "bias": unwrap(bias)}
    options = {**masks, "causal": causal, "scale": scale}
    dropout = None if query_seeds is None else (unwrap(query_seeds), unwrap(key_seeds), p)
    natively = xp is np and not wanted[-1]  # the kernel has no gradient for the bias
    if natively and (found := kernels.attention_backward(g, q, k, v, dropout=dropout, **options)):
        return (*map(tensor, found), None)
    (g, out, q, k, v), _ = in_wide_floats(xp, g, out, q, k, v)
    with np.errstate(invalid="ignore"):
        arrays = _portable_gradients(Scores(xp, q, k, **options), g, out, v, dropout, wanted[-1])
    return tuple(None if x is None else tensor(x) for x in arrays)


def _cost(out: Any, q: Any, k: Any, **_: Any) -> Extent:
    return 2 * dims_of(k)[-2] * (count(q) + count(out))


@op(
    rules.attention,
    Does.COMPUTE,
    grad={("q", "k", "v", "bias"): _gradients},
    fast=always(kernels.attention),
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
    """
    result: AnyTensor = _attend(xp, q, k, v, None, mask, key_mask, bias, causal, scale)
    return result


def _natively_dropped(
    q: Array, k: Array, v: Array, query_seeds: Array, key_seeds: Array, p: float, **options: Any
) -> Array | None:
    return kernels.attention(q, k, v, dropout=(query_seeds, key_seeds, p), **options)


@op(
    rules.attention,
    Does.COMPUTE,
    grad={("q", "k", "v", "bias"): _gradients},
    fast=always(_natively_dropped),
    cost=_cost,
    dtype=like("q", "k", "v"),
)
def dropped_attention(
    xp: Namespace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_seeds: IntTensor,
    key_seeds: IntTensor,
    p: float,
    *,
    mask: BoolTensor | None = None,
    key_mask: BoolTensor | None = None,
    bias: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> AnyTensor:
    """`attention`, with dropout of probability `p` on its weights.

    The seeds are random int32, `[*B, H, Q]` and `[K]`. They decide which weights are dropped, so
    the op itself draws nothing, and its gradient needs no mask to be kept.
    """
    dropout = query_seeds, key_seeds, p
    result: AnyTensor = _attend(xp, q, k, v, dropout, mask, key_mask, bias, causal, scale)
    return result
