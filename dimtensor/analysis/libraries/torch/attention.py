"""Attention, and the Transformer's layers."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    functional,
    has_shape,
    ranked,
    torch,
    unless_empty,
)
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.analysis.libraries.torch.elementwise import fits
from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import exact_div
from dimtensor.shapes.rules.basics import need_rank, unify
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.spec import Kind, Spec, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent


@torch.function(functional("scaled_dot_product_attention"))
def scaled_dot_product_attention(
    query: Spec,
    key: Spec,
    value: Spec,
    attn_mask: Any = None,
    dropout_p: Any = None,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Spec:
    unless_empty(query, key, value)
    grouped = flag(enable_gqa)
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        need_rank(tensor, 2 + grouped, f"the {name}")
    unify(query.dims[-1], key.dims[-1], "the head sizes of the query and the key")
    keys = unify(key.dims[-2], value.dims[-2], "the lengths of the key and the value")
    of_key, of_value = ((*x.dims[:-3], 1) if grouped else x.dims[:-2] for x in (key, value))
    try:
        batch = broadcast(query.dims[:-2], of_key, of_value)
    except ShapeError as error:
        raise ShapeError(f"the batches and heads do not broadcast: {error}") from None
    if isinstance(attn_mask, Spec):
        fits(attn_mask, Spec([*batch, query.dims[-2], keys], Kind.FLOAT), "attn_mask")
    return Spec([*batch, query.dims[-2], value.dims[-1]], Kind.FLOAT)


def sequence(
    x: Spec, width: Extent, batch_first: bool, name: str
) -> tuple[tuple[Extent, ...], Extent]:
    """The batch axis, if there is one, and the length of sequences of vectors."""
    ranked(x, 2, 3, what=name)
    unify(x.dims[-1], width, f"the last dim of {name} and the layer's size")
    leading = x.dims[:-1] if batch_first else x.dims[-2::-1]
    return leading[:-1], leading[-1]


def _attended(
    query: Spec, key: Spec, masks: tuple[Any, Any], heads: Extent, batch_first: bool
) -> list[Extent]:
    """The batch and the two lengths, checked against the padding mask and the attention mask."""
    unless_empty(query, key)
    batch, queries = sequence(query, UNKNOWN, batch_first, "the query")
    others, keys = sequence(key, UNKNOWN, batch_first, "the key")
    order = f"with batch_first={batch_first}, the batch is axis {int(not batch_first)}"
    if query.rank != key.rank:
        ranks = f"{query.rank} and {key.rank}"
        raise ShapeError(f"the ranks of the query and the key differ, {ranks}")
    batch = tuple(unify(*pair, "the batches", order) for pair in zip(batch, others, strict=True))
    padding, mask = masks
    has_shape(padding, [*batch, keys], f"{order}, so the padding mask")
    if isinstance(mask, Spec):
        each = [batch[0] * heads if batch else heads] * (mask.rank > 2)
        has_shape(mask, [*each, queries, keys], f"{order}, so the mask")
    return [*batch, queries, keys]


def _multihead(
    query: Spec,
    key: Spec,
    value: Spec,
    key_padding_mask: Any = None,
    need_weights: Any = True,
    attn_mask: Any = None,
    average_attn_weights: Any = True,
    is_causal: Any = False,
    *,
    embed_dim: Extent,
    num_heads: Extent,
    kdim: Extent,
    vdim: Extent,
    batch_first: Any,
    add_bias_kv: Any,
    add_zero_attn: Any,
) -> tuple[Spec, Spec | None]:
    first = flag(batch_first)
    sequence(query, embed_dim, first, "the query")
    sequence(key, kdim, first, "the key")
    has_shape(value, [*key.dims[:-1], vdim], "the value")
    mask = attn_mask if is_causal is False else None  # the hint may take its place
    *batch, queries, keys = _attended(query, key, (key_padding_mask, mask), num_heads, first)
    output = Spec([*query.dims[:-1], embed_dim], Kind.FLOAT)
    if not flag(need_weights):
        return output, None
    heads = [] if flag(average_attn_weights) else [num_heads]
    keys += flag(add_bias_kv) + flag(add_zero_attn)
    return output, Spec([*batch, *heads, queries, keys], Kind.FLOAT)


def _head_size(width: Extent, heads: Extent) -> Extent:
    try:
        return exact_div(width, heads)
    except ShapeError:
        raise ShapeError(f"{show(width)} features do not make {show(heads)} heads") from None


@torch.layer("nn.MultiheadAttention", _multihead)
def multihead_layer(
    embed_dim: Extent,
    num_heads: Extent,
    dropout: Any = 0.0,
    bias: Any = True,
    add_bias_kv: Any = False,
    add_zero_attn: Any = False,
    kdim: Extent | None = None,
    vdim: Extent | None = None,
    batch_first: Any = False,
    **_: Any,
) -> Attributes:
    return {
        "head_dim": _head_size(embed_dim, num_heads),
        "kdim": embed_dim if kdim is None else kdim,
        "vdim": embed_dim if vdim is None else vdim,
    }


def _encoder(
    src: Spec,
    src_mask: Any = None,
    src_key_padding_mask: Any = None,
    is_causal: Any = False,
    *,
    d_model: Extent,
    nhead: Extent,
    batch_first: Any,
) -> Spec:
    first = flag(batch_first)
    sequence(src, d_model, first, "the input")
    masks = src_key_padding_mask, src_mask if is_causal is False else None
    _attended(src, src, masks, nhead, first)
    return Spec([*src.dims[:-1], d_model], Kind.FLOAT)


def _decoder(
    tgt: Spec,
    memory: Spec,
    tgt_mask: Any = None,
    memory_mask: Any = None,
    tgt_key_padding_mask: Any = None,
    memory_key_padding_mask: Any = None,
    tgt_is_causal: Any = False,
    memory_is_causal: Any = False,
    *,
    d_model: Extent,
    nhead: Extent,
    batch_first: Any,
) -> Spec:
    first = flag(batch_first)
    sequence(memory, d_model, first, "the memory")
    masks = memory_key_padding_mask, memory_mask if memory_is_causal is False else None
    _attended(tgt, memory, masks, nhead, first)
    settings = {"d_model": d_model, "nhead": nhead, "batch_first": first}
    return _encoder(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal, **settings)


@torch.layer("nn.TransformerEncoderLayer", _encoder)
@torch.layer("nn.TransformerDecoderLayer", _decoder)
def transformer_layer(
    d_model: Extent,
    nhead: Extent,
    dim_feedforward: Any = None,
    dropout: Any = None,
    activation: Any = "relu",
    layer_norm_eps: Any = None,
    batch_first: Any = False,
    *_: Any,
    **__: Any,
) -> Attributes:
    _head_size(d_model, nhead)
    return {"dropout": SOMETHING, "activation": SOMETHING}


def _transformer(
    src: Spec, tgt: Spec, *_: Any, d_model: Extent, nhead: Extent, batch_first: Any, **__: Any
) -> Spec:
    return _decoder(tgt, src, d_model=d_model, nhead=nhead, batch_first=batch_first)


@torch.layer("nn.Transformer", _transformer)
def transformer(
    d_model: Extent = 512,
    nhead: Extent = 8,
    num_encoder_layers: Any = None,
    num_decoder_layers: Any = None,
    dim_feedforward: Any = None,
    dropout: Any = None,
    *,
    batch_first: Any = False,
    **_: Any,
) -> None:
    return None
