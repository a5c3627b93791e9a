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

BAND_QUERIES = 128
"""Causal or in a window, a block has at most so many queries, and skips the keys that none sees."""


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
    window: int | None = None

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(max(self.q.shape[-1], 1)) if self.scale is None else float(self.scale)

    def spans(self, fewest: int = 1) -> Iterator[tuple[slice, slice]]:
        """The arguments of `block` that cover the scores, with `fewest` queries or more in each."""
        count, length = self.q.shape[-2], self.k.shape[-2]
        behind, ahead = self._reach()
        seen = min(length, behind + BAND_QUERIES + ahead)
        step = max(BLOCK_SCORES // max(math.prod(self.q.shape[:-2]) * seen, 1), fewest, 1)
        step = min(step, BAND_QUERIES) if self.causal or self.window else step
        for start in range(0, max(count, 1), step):
            stop = min(start + step, count)
            ends = start + length - count - behind, stop + length - count + ahead
            yield slice(start, stop), slice(*(min(max(end, 0), length) for end in ends))

    def _reach(self) -> tuple[int, int]:
        """How many keys before its own a query sees at most, and how many after it."""
        every = max(self.q.shape[-2], self.k.shape[-2])
        behind = min(self.window - 1, every) if self.window else every
        return behind, 0 if self.causal else behind

    def block(self, queries: slice, keys: slice) -> Array:
        """These queries against these keys; -inf where they do not attend."""
        xp, q, k = self.xp, self.q[..., queries, :], self.k[..., keys, :]

        def part(x: Array) -> Array:
            x = x if x.shape[-2] == 1 else x[..., queries, :]
            return x if x.shape[-1] == 1 else x[..., keys]

        scores = by_group(xp, q * self.factor, xp.matrix_transpose(k))
        allowed = [] if self.mask is None else [part(self.mask)]
        if self.bias is not None:
            scores = scores + xp.astype(part(self.bias), scores.dtype)
            allowed.append(part(self.bias) != -math.inf)
        if self.key_mask is not None:
            allowed.append(self.key_mask[..., None, None, keys])
        (behind, ahead), shift = self._reach(), self.k.shape[-2] - self.q.shape[-2]
        first, end = queries.start + shift, queries.stop + shift
        if first + ahead < keys.stop - 1 or end - 1 - behind > keys.start:
            own = xp.arange(first, end, device=q.device)[:, None]
            places = xp.arange(keys.start, keys.stop, device=q.device)
            near = places <= own + ahead
            allowed.append(near & (places >= own - behind) if self.window else near)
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
    """0 or `1 / (1 - p)` for each query and key, by the hash of the kernel's attention_dropout.h.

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
