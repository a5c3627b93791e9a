"""Scaled dot-product attention."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.arguments import unwrap
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import op
from dimtensor.core.promotion import promote_to_float
from dimtensor.core.tensor import AnyTensor, BoolTensor, Tensor, tensor
from dimtensor.matmul.blas import product
from dimtensor.matmul.weights import shifted_exp
from dimtensor.shapes.rules import matmul as rules

__all__ = ["attention"]

BLOCK_SCORES = 1 << 22
"""The portable path takes the queries in blocks of about this many scores, to bound its memory."""


@dataclass
class Scores:
    """The scores `[*B, H, Q, K]` of queries against keys, computed a block of queries at a time."""

    xp: Any
    q: Array
    k: Array
    mask: Array | None
    key_mask: Array | None
    bias: Array | None
    causal: bool
    scale: float | None

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(max(self.q.shape[-1], 1)) if self.scale is None else float(self.scale)

    def block(self, start: int, stop: int, keys: int) -> Array:
        """Queries `start:stop` against the first `keys` keys; -inf where they do not attend."""
        xp, q = self.xp, self.q[..., start:stop, :]

        def part(x: Array) -> Array:
            return (x if x.shape[-2] == 1 else x[..., start:stop, :])[..., :keys]

        scores = _by_group(xp, q * self.factor, xp.matrix_transpose(self.k[..., :keys, :]))
        allowed = [] if self.mask is None else [part(self.mask)]
        if self.bias is not None:
            scores = scores + xp.astype(part(self.bias), scores.dtype)
            allowed.append(part(self.bias) != -math.inf)
        if self.key_mask is not None:
            allowed.append(self.key_mask[..., None, None, :keys])
        ahead = self.k.shape[-2] - self.q.shape[-2]
        if self.causal and start + ahead < keys - 1:
            last = xp.arange(start + ahead, stop + ahead, device=q.device)
            allowed.append(last[:, None] >= xp.arange(keys, device=q.device))
        for mask in allowed:
            scores = xp.where(mask, scores, -math.inf)
        return scores

    def weights(self, scores: Array) -> Array:
        """The softmax of each row, or zeros for a row with nothing to attend to."""
        if not scores.shape[-1]:
            return scores
        weights, _ = shifted_exp(self.xp, scores, -1)
        total = self.xp.sum(weights, axis=-1, keepdims=True)
        return weights / self.xp.where(total == 0, 1, total)


def _grouped(xp: Any, x: Array, groups: int) -> Array:
    """`[*B, H, Q, N]` as `[*B, G, H/G * Q, N]`: the heads that share keys become more queries."""
    *batch, heads, queries, width = x.shape
    return xp.reshape(x, (*batch, groups, heads // groups * queries, width))


def _by_group(xp: Any, x: Array, shared: Array) -> Array:
    """`[*B, H, Q, N] @ [*B, G, N, M]`, without repeating `shared` for each head of a group."""
    result = product(xp, _grouped(xp, x, shared.shape[-3]), shared)
    return xp.reshape(result, (*x.shape[:-1], shared.shape[-1]))


def _average(xp: Any, scores: Array, weights: Array, v: Array) -> Array:
    """`weights @ v`, where a NaN or an inf in `v` reaches only the queries that attend to it."""
    result = _by_group(xp, weights, v)
    if xp is np and np.isfinite(result).all():
        return result
    finite = xp.isfinite(v)
    attended, broken = (xp.astype(x, v.dtype) for x in (scores != -math.inf, ~finite))
    reached = _by_group(xp, attended, broken) > 0
    return xp.where(reached, result, _by_group(xp, weights, xp.where(finite, v, 0)))


def _gradients(
    xp: Any,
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
) -> tuple[Any, ...]:
    if g._spec.xp is np and not wanted[-1]:  # the kernel has no gradient for the bias
        masks = {"mask": unwrap(mask), "key_mask": unwrap(key_mask), "bias": unwrap(bias)}
        arrays = map(unwrap, (g, q, k, v))
        if found := kernels.attention_backward(*arrays, **masks, causal=causal, scale=scale):
            return (*map(tensor, found), None)
    scores = Scores(xp, q, k, mask, key_mask, bias, causal, scale)
    weights = scores.weights(scores.block(0, q.shape[-2], k.shape[-2]))
    # What is masked out may hold anything, and must not reach a gradient through a weight of zero.
    k, v = (xp.where(xp.isfinite(x), x, 0) for x in (k, v))
    d_scores = weights * (_by_group(xp, g, v.mT) - (g * out).sum(axis=-1, keepdims=True))
    groups = k.shape[-3]
    d_q = _by_group(xp, d_scores, k) * scores.factor
    d_k = _grouped(xp, d_scores, groups).mT @ _grouped(xp, q, groups) * scores.factor
    d_v = _grouped(xp, weights, groups).mT @ _grouped(xp, g, groups)
    return d_q, d_k, d_v, d_scores


@op(rules.attention, grad={("q", "k", "v", "bias"): _gradients}, native=kernels.attention)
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
    operands = promote_to_float(xp, q, k, v)
    dtype = xp.result_type(*operands)
    wide = xp.result_type(dtype, xp.float32)  # 16-bit scores overflow
    queries, keys, values = (xp.astype(x, wide, copy=False) for x in operands)
    scores = Scores(xp, queries, keys, mask, key_mask, bias, causal, scale)
    count, length = queries.shape[-2], keys.shape[-2]
    step = max(BLOCK_SCORES // max(math.prod(queries.shape[:-2]) * length, 1), 1)
    step = min(step, 128) if causal else step  # each block skips the keys that lie ahead of it
    blocks = []
    with np.errstate(invalid="ignore"):
        for start in range(0, max(count, 1), step):
            stop = min(start + step, count)
            seen = max(stop + length - count, 0) if causal else length
            block = scores.block(start, stop, seen)
            blocks.append(_average(xp, block, scores.weights(block), values[..., :seen, :]))
    result = blocks[0] if len(blocks) == 1 else xp.concat(blocks, axis=-2)
    return xp.astype(result, dtype, copy=False)
