"""Multi-head attention: self, cross and grouped-query."""

from __future__ import annotations

from typing import Any, Generic, Literal

import numpy as np
from typing_extensions import TypeAliasType, TypeVar

import dimtensor as dt
from dimtensor import kernels
from dimtensor.core.growing import restore, states_of
from dimtensor.core.op import composite
from dimtensor.core.tensor import BoolTensor, IntTensor, Tensor, tensor
from dimtensor.dims import Add, Const, Div, Dyn, Mul, Size
from dimtensor.nn import checks, defaults
from dimtensor.nn.dense import Linear
from dimtensor.nn.dropping import probability
from dimtensor.nn.low_rank import LowRank
from dimtensor.nn.module import Module
from dimtensor.nn.norms import LayerNorm, RMSNorm
from dimtensor.nn.sequences.cache import KVCache
from dimtensor.nn.sequences.positions import RotaryEmbedding
from dimtensor.nn.state import parameter
from dimtensor.ops.neural.heads import merge_heads, split_heads
from dimtensor.ops.neural.linear import linear

__all__ = ["MultiheadAttention"]

D = TypeVar("D", default=Dyn)
H = TypeVar("H", default=Dyn)
G = TypeVar("G", default=H)
Dk = TypeVar("Dk", default=D)
Dv = TypeVar("Dv", default=Dk)
Dh = TypeVar("Dh", default=Div[D, H])
B = TypeVar("B")
Q = TypeVar("Q")
K = TypeVar("K", default=Q)
Past = TypeVar("Past", default=Const[0])  # the positions in a cache

Mask = TypeAliasType(
    "Mask",
    BoolTensor[Q, K]
    | BoolTensor[Const[1], K]
    | BoolTensor[Dyn, Dyn, Dyn, K]
    | BoolTensor[Q, Const[1]]
    | BoolTensor[Const[1], Const[1]]
    | BoolTensor[Dyn, Dyn, Dyn, Const[1]],
    type_params=(Q, K),
)
"""`[Q, K]` or `[B, H, Q, K]`, where axes of size 1 stretch."""

Bias = TypeAliasType(
    "Bias",
    Tensor[Dyn, Dyn] | Tensor[Dyn, H, Dyn, Dyn] | Tensor[Dyn, Const[1], Dyn, Dyn],
    type_params=(H,),
)
"""As a `Mask`, but of floats, and often with a row for each head."""

PARTS = ("q_proj", "k_proj", "v_proj")
_PLAIN_NORMS = frozenset({type(None), RMSNorm, LayerNorm})


def _case(layer: Any, query: Any, cache: Any, key_mask: Any, _: bool, at: Any, more: Any) -> object:
    """All that decides the checks and the dims of a call that one kernel can carry out."""
    weight, rotary = layer.in_proj_weight, layer.rotary
    if more or weight is None or type(query) is not Tensor or (layer.training and layer.dropout):
        return None
    if cache is not None and type(cache) is not KVCache:
        return None
    if type(layer.q_norm) not in _PLAIN_NORMS or type(layer.k_norm) not in _PLAIN_NORMS:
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
    heads, groups, size = layer.num_heads, layer.num_kv_heads, layer.head_dim
    sizes = layer.embed_dim, size, type(size), heads, type(heads), groups, type(groups)
    settings = sizes, rotary, layer.window, layer.scale
    return query._spec, weight._spec, settings, key_mask, cache and cache._names()


def _in_one_kernel(layer: Any, query: Tensor, cache: KVCache | None, *_: Any) -> Any:
    """Decoding attends for each layer and token, where a dozen ops take longer to call than run."""
    spec, heads, groups = query._spec, int(layer.num_heads), int(layer.num_kv_heads)
    (batch, length, _width), size = query.dims, int(layer.head_dim)
    if kernels.path() == "portable" or spec.xp is not np or spec.dtype != np.float32:
        return None
    if len(layer.in_proj_weight) != (heads + 2 * groups) * size:
        return None
    appended, settings = cache and cache._last_appended(), (layer.scale, layer.window)

    def kernel(*given: Any) -> Any:
        return kernels.self_attention(*given, scale=settings[0], window=settings[1])

    def run(layer: Any, x: Tensor, cache: Any, key_mask: Any, causal: bool, at: Any, _: Any) -> Any:
        stacked, turns = layer._project(x)._data, None
        if layer.q_norm is not None or layer.k_norm is not None:
            split = stacked.reshape(batch, length, heads + 2 * groups, size)
            parts = split[:, :, :heads], split[:, :, heads : heads + groups]
            for norm, part in zip((layer.q_norm, layer.k_norm), parts, strict=True):
                if norm is not None:
                    part[...] = norm(tensor(part))._data
            stacked = split.reshape(stacked.shape)
        if layer.rotary is not None:
            cos, sin = layer.rotary._turns(_start(at, cache), batch, length, spec)
            turns = cos._data, sin._data
        given = stacked, heads, groups, causal, None if key_mask is None else key_mask._data, turns
        return kernel(*given) if cache is None else cache._append_by(kernel, given, appended)

    return run


def _start(positions: int | IntTensor | None, cache: KVCache | None) -> int | IntTensor:
    return (cache.length if cache else 0) if positions is None else positions


class MultiheadAttention(Module, Generic[D, H, G, Dk, Dv, Dh]):
    """Attention with `H` heads of size `Dh`, by default `Div[D, H]`, over a width `D`.

    >>> dt.nn.MultiheadAttention(16, 4)(dt.zeros((Batch(2), Seq(5), 16)), causal=True).dims
    (Batch(2), Seq(5), Const(16))

    The weights are PyTorch's: `in_proj_weight` stacks the rows for queries, keys and values, unless
    the widths differ, when there are `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.

    Args:
        embed_dim: The width of the queries and of the result.
        num_heads: The number of heads of the queries.
        dropout: The probability that a weight of attention is dropped, in training.
        bias: Whether the projections have biases.
        num_kv_heads: The `G` heads of keys and values, which groups of query heads share.
        kdim: The width of what cross-attention makes its keys from.
        vdim: The same for values. It defaults to `kdim`, where PyTorch's is `embed_dim`.
        head_dim: A head size other than `embed_dim / num_heads`.
        out_bias: Whether `out_proj` has a bias, if not as `bias` says.
        scale: The factor on the scores, if not `1 / sqrt(head_dim)`.
        window: Attend only to keys that are less than this away: see `dimtensor.attention`.
        q_norm: Normalises each head's queries, before `rotary`.
        k_norm: The same for the keys.
        rotary: Turns the queries and keys.
        batch_first: Taken from PyTorch's code, but only as True.
    """

    head_dim: Size[Dh]
    num_kv_heads: Size[G]
    group_size: Size[Div[H, G]]
    kdim: Size[Dk]
    vdim: Size[Dv]
    in_proj_weight: Tensor[Mul[Add[H, Mul[Const[2], G]], Dh], D]
    in_proj_bias: Tensor[Mul[Add[H, Mul[Const[2], G]], Dh]]
    q_proj_weight: Tensor[Mul[H, Dh], D]
    k_proj_weight: Tensor[Mul[G, Dh], Dk]
    v_proj_weight: Tensor[Mul[G, Dh], Dv]
    out_proj: Linear[Mul[H, Dh], D]
    scale: float | None = None
    window: int | None = None
    q_norm: RMSNorm[Dh] | LayerNorm[Dh] | None = None
    k_norm: RMSNorm[Dh] | LayerNorm[Dh] | None = None
    adapters: dict[str, LowRank] | None = None  # LoRA's, for the `PARTS` or for "in_proj"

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
        head_dim: Size[Dh] | None = None,
        out_bias: bool | None = None,
        scale: float | None = None,
        window: int | None = None,
        q_norm: RMSNorm[Dh] | LayerNorm[Dh] | None = None,
        k_norm: RMSNorm[Dh] | LayerNorm[Dh] | None = None,
        rotary: RotaryEmbedding[Dh] | None = None,
        batch_first: Literal[True] = True,
    ) -> None:
        checks.batch_first(batch_first)
        self.embed_dim = embed_dim
        self.num_heads = num_heads
        self.num_kv_heads = checks.given(num_kv_heads, num_heads)
        if head_dim is None:
            checks.divides(self, embed_dim=embed_dim, num_heads=num_heads)
        checks.divides(self, num_heads=num_heads, num_kv_heads=self.num_kv_heads)
        self.head_dim = checks.given(head_dim, embed_dim // num_heads)
        checks.sizes(self, embed_dim=embed_dim, head_dim=self.head_dim)
        self.group_size = num_heads // self.num_kv_heads
        self.kdim = checks.given(kdim, embed_dim)
        self.vdim = checks.given(vdim, self.kdim)
        self.dropout = probability(dropout)
        self.scale = scale
        self.window = None if window is None else checks.single(self, "window", window)
        for name, part in {"q_norm": q_norm, "k_norm": k_norm, "rotary": rotary}.items():
            size = getattr(part, "head_dim", getattr(part, "normalized_shape", self.head_dim))
            if size != self.head_dim:
                raise dt.ShapeError(
                    f"MultiheadAttention: the head size is {self.head_dim}, "
                    f"but {name} was made for {size}"
                )
        self.q_norm, self.k_norm, self.rotary = q_norm, k_norm, rotary

        width, kv_width = self._cuts()[0], self.num_kv_heads * self.head_dim
        self.in_proj_weight = defaults.ABSENT
        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = defaults.xavier((width + 2 * kv_width, embed_dim))
        else:
            self.q_proj_weight = defaults.xavier((width, embed_dim))
            self.k_proj_weight = defaults.xavier((kv_width, self.kdim))
            self.v_proj_weight = defaults.xavier((kv_width, self.vdim))
        self.in_proj_bias = parameter(dt.zeros(width + 2 * kv_width)) if bias else defaults.ABSENT
        self.out_proj = Linear(width, embed_dim, bias if out_bias is None else out_bias)
        if self.out_proj.bias is not None:
            self.out_proj.bias = parameter(dt.zeros(embed_dim))

    def __call__(
        self,
        query: Tensor[B, Q, D],
        key: Tensor[B, K, Dk] | None = None,
        value: Tensor[B, K, Dv] | None = None,
        *,
        cache: KVCache[B, G, Dh, Dh, Past] | None = None,
        memory_cache: KVCache[B, G, Dh] | None = None,
        mask: Mask[Q, Add[Past, K]] | None = None,
        key_mask: BoolTensor[B, Add[Past, K]] | None = None,
        bias: Bias[H] | None = None,
        causal: bool = False,
        positions: int | IntTensor[Q] | IntTensor[B, Q] | None = None,
    ) -> Tensor[B, Q, D]:
        """Attend from `query` to `key` (by default `query`), and read `value` (by default `key`).

        `mask`, `key_mask`, `bias` and `causal` are those of `dimtensor.attention`: True means
        attend. The keys and values are appended to `cache`, and the masks then cover all that it
        holds. `positions`, for `rotary`, start by default where the cache ends.

        `memory_cache` is for cross-attention, where each call passes the whole of `key` and
        `value`. It keeps their projections for as long as they and the weights stay the same.
        """
        if memory_cache is not None and (key is None or cache is not None):
            raise TypeError("MultiheadAttention: memory_cache goes with a key, and with no cache")
        key = query if key is None else key
        value = key if value is None else value
        plain = key is query and value is query and mask is None and bias is None
        more = None if plain and memory_cache is None else (key, value, mask, bias, memory_cache)
        grows = memory_cache if cache is None else cache
        before = grows is not None and states_of([grows])  # a transaction, in fewer calls
        try:
            return self.out_proj(self._attend(query, cache, key_mask, causal, positions, more))
        except BaseException:
            if before:
                restore(before)
            raise

    @composite(case=_case, fast=_in_one_kernel)
    def _attend(
        self,
        query: Tensor[B, Q, D],
        cache: KVCache[B, G, Dh, Dh, Past] | None,
        key_mask: BoolTensor | None,
        causal: bool,
        positions: int | IntTensor | None,
        more: tuple[Tensor, Tensor, BoolTensor | None, Tensor | None, KVCache | None] | None,
    ) -> Tensor[B, Q, Mul[H, Dh]]:
        """All but the output's projection. `more` is what goes beyond plain self-attention."""
        checks.expect(self, query, batch=None, length=None, width=self.embed_dim)
        if self.rotary is None and positions is not None:
            raise TypeError("MultiheadAttention: positions are for a layer made with rotary=")
        key, value, mask, bias, memory = more or (query, query, None, None, None)
        if key is query and value is query and self.in_proj_weight is not None and memory is None:
            queries, keys, values = dt.split(self._project(query), self._cuts(), axis=-1)
            k, v = self._heads(keys, values)
        else:
            queries = self._project_one(0, query)
            k, v = self._recall(key, value, memory)
        q = split_heads(queries, self.num_heads)
        if self.q_norm is not None:
            q = self.q_norm(q)
        if self.rotary is not None:
            at = _start(positions, cache)
            q, k = self.rotary(q, at), self.rotary(k, at)
        if cache is not None:
            k, v = cache.append(k, v)
        y = dt.attention(
            q,
            k,
            v,
            mask=mask,
            key_mask=key_mask,
            bias=bias,
            causal=causal,
            scale=self.scale,
            window=self.window,
            dropout=self.dropout if self.training else 0.0,
        )
        return merge_heads(y)

    def _heads(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        k, v = split_heads(keys, self.num_kv_heads), split_heads(values, self.num_kv_heads)
        return k if self.k_norm is None else self.k_norm(k), v

    def _recall(self, key: Tensor, value: Tensor, memory: KVCache | None) -> tuple[Tensor, Tensor]:
        """The heads' keys and values. What `memory` has of them is not projected again."""
        checks.expect(self, key, batch=None, length=None, kdim=self.kdim)
        checks.expect(self, value, batch=None, length=None, vdim=self.vdim)
        assert key.shape[-1] == self.kdim and value.shape[-1] == self.vdim
        if memory is None:
            return self._heads(self._project_one(1, key), self._project_one(2, value))
        parts = filter(None, [self, self.k_norm, *(self.adapters or {}).values()])
        weights = [x for part in parts for x in vars(part).values() if isinstance(x, Tensor)]
        seen = memory._seen(key if value is key else dt.concat([key, value], axis=-1), weights)
        if not seen or seen < key.shape[1]:
            memory.append(*self._recall(key[:, seen:], value[:, seen:], None))
        return memory.keys, memory.values

    def _cuts(self) -> list[int]:
        """Where the keys and the values start among the rows of `in_proj_weight`."""
        width = self.num_heads * self.head_dim
        width = self.embed_dim if width == self.embed_dim else width  # which may have a name
        return [width, width + self.num_kv_heads * self.head_dim]

    def _project(self, x: Tensor) -> Tensor:
        """The queries, the keys and the values, side by side in new memory."""
        y: Tensor = linear(x, self.in_proj_weight, self.in_proj_bias)
        if (adapters := self.adapters) is None:
            return y
        parts = zip(PARTS, dt.split(y, self._cuts(), axis=-1), strict=True)
        added = [part + adapters[name](x) if name in adapters else part for name, part in parts]
        y = dt.concat(added, axis=-1)
        return y + adapters["in_proj"](x) if "in_proj" in adapters else y

    def _project_one(self, part: int, x: Tensor) -> Tensor:
        """The queries, the keys or the values."""
        cuts, bias = self._cuts(), self.in_proj_bias
        if self.in_proj_weight is None:
            weight = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[part]
        else:
            weight = dt.split(self.in_proj_weight, cuts)[part]
        y: Tensor = linear(x, weight, None if bias is None else dt.split(bias, cuts)[part])
        if (adapters := self.adapters) is None:
            return y
        if "in_proj" in adapters:
            y = y + dt.split(adapters["in_proj"](x), cuts, axis=-1)[part]
        return y + adapters[PARTS[part]](x) if PARTS[part] in adapters else y
