"""Multi-head attention: self, cross and grouped-query."""

from __future__ import annotations

from typing import Any, Generic, Literal

import numpy as np
from typing_extensions import TypeAliasType, TypeVar

import dimtensor as dt
from dimtensor import kernels
from dimtensor.core.op import composite
from dimtensor.core.tensor import BoolTensor, IntTensor, Tensor
from dimtensor.dims import Add, Const, Div, Dyn, Mul, Size
from dimtensor.matmul.attention import dropped_attention
from dimtensor.nn import checks, defaults
from dimtensor.nn.cache import KVCache
from dimtensor.nn.dense import Linear
from dimtensor.nn.dropping import probability, seeds
from dimtensor.nn.module import Module
from dimtensor.nn.positions import RotaryEmbedding
from dimtensor.nn.state import parameter
from dimtensor.ops.neural.heads import merge_heads, split_heads
from dimtensor.ops.neural.linear import linear

__all__ = ["MultiheadAttention"]

D = TypeVar("D", default=Dyn)
H = TypeVar("H", default=Dyn)
G = TypeVar("G", default=H)
Dk = TypeVar("Dk", default=D)
Dv = TypeVar("Dv", default=Dk)
B = TypeVar("B")
Q = TypeVar("Q")
K = TypeVar("K", default=Q)
Past = TypeVar("Past", default=Const[0])  # the positions in a cache

Mask = TypeAliasType(
    "Mask",
    BoolTensor[Q, Dyn] | BoolTensor[Const[1], Dyn] | BoolTensor[Dyn, Dyn, Dyn, Dyn],
    type_params=(Q,),
)
"""`[Q, K]` or `[B, H, Q, K]`, where axes of size 1 stretch."""


def _case(layer: Any, query: Any, cache: Any, key_mask: Any, _: bool, at: Any, more: Any) -> object:
    """All that decides the checks and the dims of a call that one kernel can carry out."""
    weight, rotary = layer.in_proj_weight, layer.rotary
    if more or weight is None or type(query) is not Tensor or (layer.training and layer.dropout):
        return None
    if cache is not None and type(cache) is not KVCache:
        return None
    if rotary is not None:
        if type(rotary) is not RotaryEmbedding or rotary.interleaved:
            return None
        rotary = rotary.head_dim, type(rotary.head_dim), getattr(at, "_spec", None)
    elif at is not None:
        return None
    if key_mask is not None:  # its length is left out, as that grows with each token
        if not isinstance(key_mask, BoolTensor) or key_mask.ndim != 2 or query.ndim != 3:
            return None
        if key_mask.shape[1] != (cache.length if cache else 0) + query.shape[1]:
            return None
        key_mask = key_mask._spec.xp, key_mask.shape[0], *map(type, key_mask.dims)
    heads, groups = layer.num_heads, layer.num_kv_heads
    sizes = layer.embed_dim, layer.head_dim, heads, type(heads), groups, type(groups)
    return query._spec, weight._spec, sizes, rotary, key_mask, cache and cache._names()


def _in_one_kernel(layer: Any, query: Tensor, cache: KVCache | None, *_: Any) -> Any:
    """Decoding attends for each layer and token, where a dozen ops take longer to call than run."""
    spec, heads, groups = query._spec, int(layer.num_heads), int(layer.num_kv_heads)
    batch, length, width = query.dims
    if kernels.path() == "portable" or spec.xp is not np or spec.dtype != np.float32:
        return None
    rows = len(layer.in_proj_weight)
    if (width, rows) != (heads * layer.head_dim, (heads + 2 * groups) * layer.head_dim):
        return None
    appended = cache and cache._last_appended()

    def run(layer: Any, x: Tensor, cache: Any, key_mask: Any, causal: bool, at: Any, _: Any) -> Any:
        stacked, turns = linear(x, layer.in_proj_weight, layer.in_proj_bias)._data, None
        if layer.rotary is not None:
            cos, sin = layer.rotary._turns(_start(at, cache), batch, length, spec)
            turns = cos._data, sin._data
        given = stacked, heads, groups, causal, None if key_mask is None else key_mask._data, turns
        if cache is None:
            return kernels.self_attention(*given)
        return cache._append_by(kernels.self_attention, given, appended)

    return run


def _start(positions: int | IntTensor | None, cache: KVCache | None) -> int | IntTensor:
    return (cache.length if cache else 0) if positions is None else positions


class MultiheadAttention(Module, Generic[D, H, G, Dk, Dv]):
    """Attention with `H` heads over a width `D`, whose head size is `Div[D, H]`.

    With `num_kv_heads`, groups of query heads share `G` heads of keys and values. `kdim` and `vdim`
    are the widths of what cross-attention reads. As `value` defaults to `key`, `vdim` defaults to
    `kdim`, where PyTorch's is `embed_dim`. `rotary` turns the queries and keys. The weights are
    PyTorch's: `in_proj_weight` stacks the rows for queries, keys and values, unless the widths
    differ, when there are `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.

    >>> dt.nn.MultiheadAttention(16, 4)(dt.zeros((Batch(2), Seq(5), 16)), causal=True).dims
    (Batch(2), Seq(5), Const(16))
    """

    head_dim: Size[Div[D, H]]
    num_kv_heads: Size[G]
    group_size: Size[Div[H, G]]
    kdim: Size[Dk]
    vdim: Size[Dv]
    in_proj_weight: Tensor[Add[D, Mul[Const[2], Mul[G, Div[D, H]]]], D]
    in_proj_bias: Tensor[Add[D, Mul[Const[2], Mul[G, Div[D, H]]]]]
    q_proj_weight: Tensor[D, D]
    k_proj_weight: Tensor[Mul[G, Div[D, H]], Dk]
    v_proj_weight: Tensor[Mul[G, Div[D, H]], Dv]

    def __init__(
        self,
        embed_dim: Size[D],
        num_heads: Size[H],
        dropout: float = 0.0,
        bias: bool = True,
        *,
        num_kv_heads: Size[G] | None = None,
        kdim: Size[Dk] | None = None,
        vdim: Size[Dv] | None = None,
        rotary: RotaryEmbedding[Div[D, H]] | None = None,
        batch_first: Literal[True] = True,
    ) -> None:
        checks.batch_first(batch_first)
        self.embed_dim = embed_dim
        self.num_heads = num_heads
        self.num_kv_heads = checks.given(num_kv_heads, num_heads)
        checks.divides(self, embed_dim=embed_dim, num_heads=num_heads)
        checks.divides(self, num_heads=num_heads, num_kv_heads=self.num_kv_heads)
        self.head_dim = embed_dim // num_heads
        self.group_size = num_heads // self.num_kv_heads
        self.kdim = checks.given(kdim, embed_dim)
        self.vdim = checks.given(vdim, self.kdim)
        self.dropout = probability(dropout)
        if rotary is not None and rotary.head_dim != self.head_dim:
            raise dt.ShapeError(
                f"MultiheadAttention: the head size is {self.head_dim}, "
                f"but rotary was made for {rotary.head_dim}"
            )
        self.rotary = rotary

        kv_width = self.num_kv_heads * self.head_dim
        self.in_proj_weight = defaults.ABSENT
        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = defaults.xavier((embed_dim + 2 * kv_width, embed_dim))
        else:
            self.q_proj_weight = defaults.xavier((embed_dim, embed_dim))
            self.k_proj_weight = defaults.xavier((kv_width, self.kdim))
            self.v_proj_weight = defaults.xavier((kv_width, self.vdim))
        self.in_proj_bias = (
            parameter(dt.zeros(embed_dim + 2 * kv_width)) if bias else defaults.ABSENT
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if bias:
            self.out_proj.bias = parameter(dt.zeros(embed_dim))

    def __call__(
        self,
        query: Tensor[B, Q, D],
        key: Tensor[B, K, Dk] | None = None,
        value: Tensor[B, K, Dv] | None = None,
        *,
        cache: KVCache[B, G, Div[D, H], Div[D, H], Past] | None = None,
        mask: Mask[Q] | None = None,
        key_mask: BoolTensor[B, Add[Past, K]] | None = None,
        bias: Tensor | None = None,
        causal: bool = False,
        positions: int | IntTensor[Q] | IntTensor[B, Q] | None = None,
    ) -> Tensor[B, Q, D]:
        """Attend from `query` to `key` (by default `query`), and read `value` (by default `key`).

        `mask`, `key_mask`, `bias` and `causal` are those of `dimtensor.attention`: True means
        attend. The keys and values are appended to `cache`, and the masks then cover all that it
        holds. `positions`, for `rotary`, start by default where the cache ends.
        """
        key = query if key is None else key
        value = key if value is None else value
        plain = key is query and value is query and mask is None and bias is None
        more = None if plain else (key, value, mask, bias)
        if cache is None:
            return self.out_proj(self._attend(query, None, key_mask, causal, positions, more))
        with KVCache.transaction(cache):
            return self.out_proj(self._attend(query, cache, key_mask, causal, positions, more))

    @composite(case=_case, fast=_in_one_kernel)
    def _attend(
        self,
        query: Tensor[B, Q, D],
        cache: KVCache[B, G, Div[D, H], Div[D, H], Past] | None,
        key_mask: BoolTensor | None,
        causal: bool,
        positions: int | IntTensor | None,
        more: tuple[Tensor, Tensor, BoolTensor | None, Tensor | None] | None,
    ) -> Tensor[B, Q, D]:
        """All but the output's projection. `more` is what goes beyond plain self-attention."""
        checks.expect(self, query, batch=None, length=None, width=self.embed_dim)
        if self.rotary is None and positions is not None:
            raise TypeError("MultiheadAttention: positions are for a layer made with rotary=")
        key, value, mask, bias = more or (query, query, None, None)
        if key is query and value is query and self.in_proj_weight is not None:
            stacked = linear(query, self.in_proj_weight, self.in_proj_bias)
            queries, keys, values = dt.split(stacked, self._cuts(), axis=-1)
        else:
            queries, keys, values = self._project_apart(query, key, value)
        q = split_heads(queries, self.num_heads)
        k = split_heads(keys, self.num_kv_heads)
        v = split_heads(values, self.num_kv_heads)
        if self.rotary is not None:
            at = _start(positions, cache)
            q, k = self.rotary(q, at), self.rotary(k, at)
        if cache is not None:
            k, v = cache.append(k, v)
        if self.training and (p := probability(self.dropout)):
            bits = seeds(q.dims[:3], q.device), seeds(k.dims[2:3], k.device)
            y = dropped_attention(
                q, k, v, *bits, float(p), mask=mask, key_mask=key_mask, bias=bias, causal=causal
            )
        else:
            y = dt.attention(q, k, v, mask=mask, key_mask=key_mask, bias=bias, causal=causal)
        return merge_heads(y)

    def _cuts(self) -> list[int]:
        """Where the keys and the values start among the rows of `in_proj_weight`."""
        return [self.embed_dim, self.embed_dim + self.num_kv_heads * self.head_dim]

    def _project_apart(
        self, query: Tensor[B, Q, D], key: Tensor, value: Tensor
    ) -> tuple[
        Tensor[B, Q, D], Tensor[B, Dyn, Mul[G, Div[D, H]]], Tensor[B, Dyn, Mul[G, Div[D, H]]]
    ]:
        cuts = self._cuts()
        checks.expect(self, key, batch=None, length=None, kdim=self.kdim)
        checks.expect(self, value, batch=None, length=None, vdim=self.vdim)
        if self.in_proj_weight is None:
            wq, wk, wv = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        else:
            wq, wk, wv = dt.split(self.in_proj_weight, cuts)
        bq, bk, bv = [None] * 3 if self.in_proj_bias is None else dt.split(self.in_proj_bias, cuts)
        return linear(query, wq, bq), linear(key, wk, bk), linear(value, wv, bv)
