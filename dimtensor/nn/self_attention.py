"""`MultiheadAttention` for inference, in three kernels.

Decoding calls it for every layer and token, where a dozen ops would take longer to dispatch than to
compute. It takes only calls that are plainly right; any other goes through the ops, which give the
errors, and which it must agree with.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dimtensor import kernels
from dimtensor.core.layout import Cache, Layout, layout_of
from dimtensor.core.op import ACTIVE, OPEN_TAPES
from dimtensor.core.tensor import BoolTensor, Tensor, with_layout
from dimtensor.dims import ConstDim, DynDim
from dimtensor.nn import checks
from dimtensor.nn.cache import KVCache
from dimtensor.nn.positions import RotaryEmbedding
from dimtensor.ops.heads import merge_heads, split_heads
from dimtensor.ops.linear import linear

if TYPE_CHECKING:
    from dimtensor.nn.attention import MultiheadAttention

_UNNAMED = (ConstDim, DynDim)


class _Layouts(NamedTuple):
    """Those that the ops give on the way from a projection `[B, S, (H + 2G) * Dh]`."""

    queries: Layout
    keys: Layout
    merged: Layout


_LAYOUTS: Cache[object, _Layouts] = Cache()


def _layouts_for(layer: MultiheadAttention, projected: Tensor) -> _Layouts | None:
    heads, groups, head_dim = layer.num_heads, layer.num_kv_heads, layer.head_dim
    if projected.shape[2] != (heads + 2 * groups) * head_dim:
        return None
    q = split_heads(projected[..., : heads * head_dim], heads)
    k = split_heads(projected[..., : groups * head_dim], groups)
    return _Layouts(q._spec, k._spec, merge_heads(q)._spec)


def _plainly_fits(key_mask: object, queries: Layout, cache: KVCache | None) -> bool:
    if not isinstance(key_mask, BoolTensor) or key_mask._spec.xp is not np:
        return False
    batch, _, length, _ = queries.dims
    keys = length if cache is None else DynDim(cache.length + queries.shape[2])
    return key_mask.shape == (batch, keys) and all(
        type(dim) is type(wanted) or type(dim) in _UNNAMED
        for dim, wanted in zip(key_mask.dims, (batch, keys), strict=True)
    )


def _is_plain(layer: MultiheadAttention, query: Tensor) -> bool:
    native = query._spec.xp is np and kernels.path() != "portable"
    if not (native and query.dtype == np.float32 and query.size > 0):
        return False
    checks.expect(layer, query, batch=None, length=None, width=layer.embed_dim)
    return True


def attend(
    layer: MultiheadAttention,
    query: Any,
    cache: KVCache | None,
    key_mask: Any,
    causal: bool,
    positions: Any,
) -> Any:
    """The layer's result; or None, having changed nothing, if this is no plain call."""
    weight, rotary = layer.in_proj_weight, layer.rotary
    if ACTIVE.get() is not None or OPEN_TAPES or weight is None or not isinstance(query, Tensor):
        return None
    if (layer.dropout and layer.training) or not (cache is None or type(cache) is KVCache):
        return None
    if rotary is None:
        if positions is not None:
            return None
    elif type(rotary) is not RotaryEmbedding or rotary.interleaved:
        return None
    heads, groups = layer.num_heads, layer.num_kv_heads
    case = query._spec, weight._spec, heads, type(heads), groups, type(groups)
    layouts = _LAYOUTS.get(case)
    if layouts is None and not _is_plain(layer, query):
        return None
    projected = linear(query, weight, layer.in_proj_bias)
    if layouts is None:
        if (layouts := _layouts_for(layer, projected)) is None:
            return None
        _LAYOUTS.keep(case, layouts)
    queries, keys, merged = layouts
    if key_mask is not None:
        if not _plainly_fits(key_mask, queries, cache):
            return None
        key_mask = key_mask._data
    past, turns = 0 if cache is None else cache._length, None
    if rotary is not None:
        if rotary.head_dim != queries.shape[3]:
            return None
        cos, sin = rotary._turns(past if positions is None else positions, queries)
        turns = cos._data, sin._data
    room = None if cache is None else cache._room_for(keys, keys)
    heads, groups = queries.shape[1], keys.shape[1]
    y = kernels.self_attention(projected._data, heads, groups, causal, key_mask, turns, room, past)
    if y is None:
        return None
    if cache is not None and cache._last_fit.names[0] is not type(merged.dims[0]):
        dims: Any = cache._last_fit.dims[0][0], *merged.dims[1:]  # the batch, as the cache names it
        merged = layout_of(y, dims)
    result = layer.out_proj(with_layout(y, merged))
    if cache is not None:  # last, so that a call that raises adds nothing
        cache._length, cache._held = past + keys.shape[2], None
    return result
