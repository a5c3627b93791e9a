"""Attention, in memory linear in the number of keys."""

import functools
from typing import Any, TypeAlias

from dimtensor.kernels._launch import launch_into
from dimtensor.kernels._memory import FLOAT32, Array, allocator, empty
from dimtensor.kernels._runtime import runtime

Dropout: TypeAlias = tuple[Array, Array, float]
"""Random int32 for the queries `[*B, H, Q]` and the keys `[K]`, and the probability."""


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    key_mask: Array | None = None,
    bias: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    dropout: Dropout | None = None,
    cache: tuple[Any, ...] = (),
) -> Array | None:
    """`softmax(q @ k.mT * scale + bias) @ v`, as `[*B, H, Q, Dv]`.

    q is `[*B, H, Q, D]`, k `[*B, G, K, D]` and v `[*B, G, K, Dv]`, with G dividing H. `mask` (bool)
    and `bias` are `[Q, K]` or `[*B, H, Q, K]`, and `key_mask` (bool) is `[*B, K]`; their axes of
    size 1 stretch. False, or a bias of -inf, hides a key, along with any NaN in it or its value.
    `causal` and `window` align the last query with the last key. One that sees no key gives zeros.

    `cache` is room for keys and for values, `[B, G, room, D]`, and how many positions are filled.
    k and v are then written after those, and K counts them all.

    The result's memory is `[*B, Q, H, Dv]`, so that merging the heads copies nothing.
    """
    if q.dtype != FLOAT32 or not q.ndim == v.ndim >= 3:
        return None
    allocate = functools.partial(_empty_heads, (*q.shape[:-1], v.shape[-1]))
    problem = _problem(q, k, v, mask, key_mask, bias, causal, scale, window, dropout)
    name = "cached_attention" if cache else "attention"
    out: Array | None = launch_into(name, allocate, *problem, *cache)
    return out


def self_attention(
    projected: Array,
    heads: int,
    groups: int,
    causal: bool = False,
    key_mask: Array | None = None,
    turns: tuple[Array, Array] | None = None,
    cache: tuple[Array, ...] | None = None,
    past: int = 0,
    *,
    scale: float | None = None,
    window: int | None = None,
) -> Array | None:
    """From queries, keys and values `[B, S, (H + 2G) * D]` to the merged heads `[B, S, H * D]`.

    `turns` are the cosines and sines of `rotary`, and are applied to `projected` in place. `cache`
    is room for keys and for values, `[B, G, room, D]`, and is written to from position `past` on.
    """
    if (native := runtime.native) is None:
        return None
    batch, length, width = projected.shape
    depth = width // (heads + 2 * groups)
    out = allocator((batch, length, depth * heads))()
    arrays = out, projected, *(cache or (None, None)), *(turns or (None, None)), key_mask
    settings = _settings(causal, window, scale, depth)
    return out if native.self_attention(*arrays, heads, groups, past, *settings) else None


def attention_backward(
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    key_mask: Array | None = None,
    bias: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    dropout: Dropout | None = None,
) -> tuple[Array, ...] | None:
    """The gradients of `attention` with respect to q, k and v, given that of its result.

    None also if one of them would hold a NaN, as it may then have come from a hidden key.
    """
    if q.dtype != FLOAT32 or not q.ndim == k.ndim == v.ndim >= 3:
        return None
    shapes = q.shape, k.shape, v.shape
    problem = _problem(q, k, v, mask, key_mask, bias, causal, scale, window, dropout)
    found: tuple[Array, ...] | None = launch_into(
        "attention_backward", lambda: tuple(map(_empty_heads, shapes)), grad, *problem
    )
    return found


def _empty_heads(shape: tuple[int, ...]) -> Array:
    """`[*B, H, S, D]`, with the heads of one position side by side in memory."""
    return empty((*shape[:-3], shape[-2], shape[-3], shape[-1])).swapaxes(-3, -2)


def _problem(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    key_mask: Array | None,
    bias: Array | None,
    causal: bool,
    scale: float | None,
    window: int | None,
    dropout: Dropout | None,
) -> tuple[object, ...]:
    """The arguments of csrc/kernels/attention/attention_problem.h."""
    settings = _settings(causal, window, scale, q.shape[-1])
    return q, k, v, mask, key_mask, bias, *settings, *(dropout or (None, None, 0.0))


def _settings(
    causal: bool, window: int | None, scale: float | None, depth: int
) -> tuple[bool, int, float]:
    return bool(causal), int(window or 0), (depth or 1) ** -0.5 if scale is None else scale
