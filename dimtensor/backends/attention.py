"""Brings attention's arguments into the one form that libraries' fused kernels take."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dimtensor.backends.arrays import Array


def fused_attention(
    xp: Any,
    portable: Callable[..., Array],
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array = None,
    key_mask: Array = None,
    bias: Array = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    dropout: Any = 0.0,
) -> Array | None:
    """Attention by `xp.attend`, which takes the library's own arrays, with one batch axis.

    Kernels let a NaN or an infinity through a mask, so a result that holds one is computed again.
    They have neither our dropout nor a window, for which a mask would cost as much as all the keys.
    """
    if dropout or (window is not None and window < max(q.shape[-2], k.shape[-2])):
        return None
    alike = q.dtype == k.dtype == v.dtype and q.dtype.kind in "fV"  # V is bfloat16's kind
    if not (alike and q.size and k.size and v.size and xp.can_attend(q, v)):
        return None
    *batch, _, queries, width = q.shape
    keys = k.shape[-2]
    batch = list(map(max, batch, k.shape[:-3], v.shape[:-3]))

    def folded(x: Array) -> Array:
        if x is None or x.ndim == 2:
            return None if x is None else x[None, None].raw
        x = xp.broadcast_to(x, (*batch, *x.shape[-3:]))
        return xp.reshape(x, (math.prod(batch), *x.shape[-3:])).raw

    allowed = [] if mask is None else [mask]
    if key_mask is not None:
        allowed.append(key_mask[..., None, None, :])
    if bias is not None:
        allowed.append(bias != -math.inf)
    square = causal and queries == keys and not allowed  # the one alignment that kernels know
    if causal and queries > 1 and not square:
        allowed.append(xp.arange(keys - queries, keys)[:, None] >= xp.arange(keys))
    joined = None
    for part in allowed:
        joined = part if joined is None else joined & part
    shift = None if bias is None else xp.asarray(bias, q.dtype)
    factor = 1 / math.sqrt(width) if scale is None else float(scale)
    raw = xp.attend(*map(folded, (q, k, v, joined, shift)), square, factor)
    result = xp.reshape(xp.lift(raw), (*batch, *raw.shape[1:]))
    if joined is not None:
        result = xp.where(xp.any(joined, -1, True), result, result.dtype.type(0))
    options = {"mask": mask, "key_mask": key_mask, "bias": bias, "causal": causal, "scale": scale}
    return xp.if_finite(result, lambda: portable(xp, q, k, v, **options))
