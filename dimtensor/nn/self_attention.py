"""The middle of `MultiheadAttention` for inference, straight on the kernels.

Decoding calls it for every layer and token, where a dozen ops would take longer to dispatch than to
compute. It takes only calls that are plainly right; any other goes through the ops, which give the
errors, and which it must agree with.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dimtensor import kernels
from dimtensor.core.layout import Cache, Layout
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.tensor import BoolTensor, Tensor, with_layout
from dimtensor.dims import ConstDim, DynDim
from dimtensor.nn.cache import KVCache
from dimtensor.nn.positions import RotaryEmbedding
from dimtensor.ops.heads import merge_heads, split_heads

_UNNAMED = (ConstDim, DynDim)


class _Split(NamedTuple):
    """How a projection `[B, S, (H + 2G) * Dh]` falls into heads, and the layouts on the way."""

    shape: tuple[int, ...]  # [B, S, H + 2G, Dh]
    first_key: int
    first_value: int
    queries: Layout
    keys: Layout
    merged: Layout


_SPLITS: Cache[object, _Split | None] = Cache()


def _split(projected: Tensor, heads: int, groups: int, head_dim: int) -> _Split | None:
    if projected._spec.xp is not np or projected.dtype != np.float32:
        return None
    if projected.shape[2] != (heads + 2 * groups) * head_dim:
        return None
    q = split_heads(projected[..., : heads * head_dim], heads)
    k = split_heads(projected[..., : groups * head_dim], groups)
    shape = (*projected.shape[:2], int(heads + 2 * groups), int(head_dim))
    return _Split(shape, int(heads), int(heads + groups), q._spec, k._spec, merge_heads(q)._spec)


def _plainly_fits(key_mask: object, queries: Layout, cache: KVCache | None) -> bool:
    if not isinstance(key_mask, BoolTensor) or key_mask._spec.xp is not np:
        return False
    batch, _, length, _ = queries.dims
    keys = length if cache is None else DynDim(cache.length + queries.shape[2])
    return key_mask.shape == (batch, keys) and all(
        type(dim) is type(wanted) or type(dim) in _UNNAMED
        for dim, wanted in zip(key_mask.dims, (batch, keys), strict=True)
    )


def attend(
    projected: Tensor,
    heads: int,
    groups: int,
    head_dim: int,
    rotary: RotaryEmbedding | None,
    positions: Any,
    cache: KVCache | None,
    key_mask: Any,
    causal: bool,
) -> Any:
    """The merged heads `[B, S, D]`; or None, having changed nothing, if this is no plain call."""
    if ACTIVE.get() is not None or OPEN_TAPES or kernels.path() == "portable":
        return None
    case = projected._spec, heads, type(heads), groups, type(groups), head_dim
    if (split := _SPLITS.get(case)) is None:
        split = _SPLITS.keep(case, _split(projected, heads, groups, head_dim))
    if split is None or not (key_mask is None or _plainly_fits(key_mask, split.queries, cache)):
        return None
    shape, first_key, first_value, queries, keys, merged = split
    every = projected._data.reshape(shape).swapaxes(1, 2)
    turned: Any = every
    if rotary is not None:
        if type(rotary) is not RotaryEmbedding or rotary.interleaved or rotary.head_dim != head_dim:
            return None
        cos, sin = rotary._turns(positions, queries)
        turned = kernels.rotary(every[:, :first_value], cos._data, sin._data)
    q, k, v = turned[:, :first_key], turned[:, first_key:first_value], every[:, first_value:]
    if cache is not None:
        all_keys, all_values = cache.append(with_layout(k, keys), with_layout(v, keys))
        k, v = all_keys._data, all_values._data
    shown = None if key_mask is None else key_mask._data
    y: Any = kernels.attention(q, k, v, key_mask=shown, causal=causal)
    return with_layout(y.swapaxes(1, 2).reshape(merged.shape), merged)
