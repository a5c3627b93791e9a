"""The rules of the fused ops behind the layers."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import equal, exact_div, merged
from dimtensor.shapes.rules import matmul
from dimtensor.shapes.rules.basics import (
    as_size,
    is_one,
    need_rank,
    tensor_spec,
    unify,
    unify_shapes,
)
from dimtensor.shapes.rules.broadcasting import stretch
from dimtensor.shapes.spec import Kind, KindError, Spec, show
from dimtensor.shapes.unknown import UNKNOWN, Extent

HALF_WIDTH = ("float16", "bfloat16")
"""The dtypes that only store a weight: it is widened to float32 to compute with."""


def floats(value: Any, what: str = "the input") -> Spec:
    """An argument that must hold real floats."""
    x = tensor_spec(value)
    if x.kind not in (Kind.FLOAT, Kind.ANY):
        kind = x.kind.name.lower()
        raise KindError(f"{what} must hold floats, not {kind} data; convert it with astype")
    return x


def of_rank(x: Spec, axes: str, what: str = "the input") -> tuple[Extent, ...]:
    """The dims of a tensor that must have these axes, given as in "batch, width"."""
    if x.rank != len(axes.split(",")):
        raise ShapeError(f"{what} must have the axes ({axes})")
    return x.dims


def weight_for(x: Spec, value: Any, axes: str, what: str = "the weight") -> tuple[Extent, ...]:
    """The dims of a weight, which must compute in the dtype of `x`."""
    weight = floats(value, what)
    # Only a tensor with data has a dtype.
    ours, theirs = (getattr(getattr(spec, "dtype", None), "name", None) for spec in (x, weight))
    computes_in = "float32" if theirs in HALF_WIDTH else theirs
    if ours and theirs and ours not in (theirs, computes_in):
        raise KindError(
            f"the input is {ours}, but {what} is {theirs}; convert the input with "
            f"x.astype(dt.{computes_in}), or the layer with layer.astype({ours!r})"
        )
    return of_rank(weight, axes, what)


def per_feature(x: Spec, features: Extent, **vectors: Any) -> Extent:
    """`features`, checked against each of the vectors that is given."""
    for name, vector in vectors.items():
        if vector is not None:
            (size,) = weight_for(x, vector, "features", f"the {name}")
            features = unify(features, size, f"the features and the {name}'s size")
    return features


def linear(x: Any, weight: Any, bias: Any) -> Spec:
    need_rank(floats(x), 1)
    outputs, inputs = weight_for(x, weight, "outputs, inputs")
    hint = ""
    if x.rank > 1 and equal(x.dims[-2], inputs):
        hint = "features go last: is a transpose missing?"
    unify(x.dims[-1], inputs, "the input's last dim and the layer's input size", hint)
    return Spec((*x.dims[:-1], per_feature(x, outputs, bias=bias)), Kind.FLOAT)


def embedding(ids: Any, weight: Any, **_: Any) -> Spec:
    if tensor_spec(ids).kind not in (Kind.INT, Kind.ANY):
        kind = ids.kind.name.lower()
        raise KindError(f"ids must be integers, not {kind} data; convert them with astype")
    width = of_rank(floats(weight, "the weight"), "ids, width", "the weight")[1]
    return Spec((*ids.dims, width), Kind.FLOAT)


def norm(x: Any, weight: Any, bias: Any = None, **_: Any) -> Spec:
    """The rule of a normalisation over the last axis."""
    need_rank(floats(x), 1)
    return Spec((*x.dims[:-1], per_feature(x, x.dims[-1], weight=weight, bias=bias)), Kind.FLOAT)


def activation(x: Any, **_: Any) -> Spec:
    """The rule of a function of each element."""
    return Spec(floats(x).dims, Kind.FLOAT, spelled=x.spelled)


def gated(gate: Any, up: Any) -> Spec:
    return Spec(unify_shapes(floats(gate, "the gate").dims, floats(up).dims), Kind.FLOAT)


def half_of(width: Extent, what: str) -> Extent:
    """Half of a size that must be even."""
    try:
        return exact_div(width, 2)
    except ShapeError:
        raise ShapeError(f"{what} must be even, not {show(width)}") from None


def rotary(x: Any, cos: Any, sin: Any, **_: Any) -> Spec:
    need_rank(floats(x), 2)
    angles = unify_shapes(floats(cos, "cos").dims, floats(sin, "sin").dims)
    if len(angles) not in (2, x.rank):
        raise ShapeError("cos and sin must be (positions, pairs), or have the input's rank")
    unify(half_of(x.dims[-1], "the last dim"), angles[-1], "the input's pairs and the angles")
    unify(x.dims[-2], angles[-2], "the numbers of positions")
    stretch((*angles[:-1], 1), x.dims)
    return Spec(x.dims, Kind.FLOAT)


def per_channel(x: Any, eps: Any = None, **vectors: Any) -> Spec:
    """The rule of an op whose other arguments hold a value for each channel, which is axis 1."""
    need_rank(floats(x), 2)
    return Spec((x.dims[0], per_feature(x, x.dims[1], **vectors), *x.dims[2:]), Kind.FLOAT)


def prelu(x: Any, weight: Any) -> Spec:
    (slopes,) = weight_for(floats(x), weight, "channels")
    if is_one(slopes) or slopes is UNKNOWN:
        return Spec(x.dims, Kind.FLOAT)
    return per_channel(x, weight=weight)


def attention_weights(q: Any, k: Any, **masks: Any) -> Spec:
    attended = matmul.attention(q=q, k=k, v=k, **masks)
    return Spec((*attended.dims[:-1], k.dims[-2]), Kind.FLOAT)


def split_heads(x: Any, heads: Any) -> Spec:
    need_rank(tensor_spec(x), 2)
    *batch, length, width = x.dims
    count = as_size(heads)
    return Spec((*batch, count, length, exact_div(width, count)), x.kind)


def merge_heads(x: Any) -> Spec:
    need_rank(tensor_spec(x), 3)
    *batch, heads, length, size = x.dims
    return Spec((*batch, length, merged(heads * size, [heads, size])), x.kind)
