"""The scores and weights of attention, a block of queries at a time, in any array library."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimtensor.core.namespace import Array
from dimtensor.core.tensor import Axes
from dimtensor.matmul.blas import product

BLOCK_SCORES = 1 << 22
"""A block has about this many scores, which bounds the portable path's memory."""

CAUSAL_QUERIES = 128
"""A causal block has at most so many queries, and skips the keys that lie ahead of them."""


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

    def spans(self, fewest: int = 1) -> Iterator[tuple[int, int, int]]:
        """The arguments of `block` that cover the scores, with `fewest` queries or more in each."""
        count, length = self.q.shape[-2], self.k.shape[-2]
        step = max(BLOCK_SCORES // max(math.prod(self.q.shape[:-2]) * length, 1), fewest, 1)
        step = min(step, CAUSAL_QUERIES) if self.causal else step
        for start in range(0, max(count, 1), step):
            stop = min(start + step, count)
            yield start, stop, max(stop + length - count, 0) if self.causal else length

    def block(self, start: int, stop: int, keys: int) -> Array:
        """Queries `start:stop` against the first `keys` keys; -inf where they do not attend."""
        xp, q = self.xp, self.q[..., start:stop, :]

        def part(x: Array) -> Array:
            return (x if x.shape[-2] == 1 else x[..., start:stop, :])[..., :keys]

        scores = by_group(xp, q * self.factor, xp.matrix_transpose(self.k[..., :keys, :]))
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


def grouped(xp: Any, x: Array, groups: int) -> Array:
    """`[*B, H, Q, N]` as `[*B, G, H/G * Q, N]`: the heads that share keys become more queries."""
    *batch, heads, queries, width = x.shape
    return xp.reshape(x, (*batch, groups, heads // groups * queries, width))


def by_group(xp: Any, x: Array, shared: Array) -> Array:
    """`[*B, H, Q, N] @ [*B, G, N, M]`, without repeating `shared` for each head of a group."""
    result = product(xp, grouped(xp, x, shared.shape[-3]), shared)
    return xp.reshape(result, (*x.shape[:-1], shared.shape[-1]))


def dropout_factors(xp: Any, query_seeds: Array, key_seeds: Array, p: float, dtype: Any) -> Array:
    """0 or `1 / (1 - p)` for each query and key, by the hash of csrc/kernels/attention_dropout.h.

    It is in int32, which wraps in every library, as some have no uint32 and others no int64.
    """
    bits = (query_seeds[..., None] ^ key_seeds) * 0x2C1B3C6D
    bits = (bits ^ (xp.bitwise_right_shift(bits, 16) & 0xFFFF)) * 0x297A2D39
    kept = bits >= min(int(p * 2**32) - 2**31, 2**31 - 1)
    return xp.astype(kept, dtype) * (1 / (1 - p) if p < 1 else 0.0)


def shifted_exp(xp: Any, x: Array, axis: Axes) -> tuple[Array, Array]:
    """`exp(x - shift)` and the shift, which is the maximum wherever that is finite."""
    if 0 in x.shape:
        return xp.exp(x), xp.sum(x, axis=axis, keepdims=True)
    shift = xp.max(x, axis=axis, keepdims=True)
    shift = xp.where(xp.isinf(shift), 0, shift)
    shifted = x - shift
    return (np.exp(shifted, out=shifted) if xp is np and x.ndim else xp.exp(shifted)), shift
