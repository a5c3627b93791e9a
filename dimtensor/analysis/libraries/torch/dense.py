"""The layers that work on features: linear ones, embeddings, and activations."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Shape
from dimtensor.analysis.libraries.torch import products, reductions, views
from dimtensor.analysis.libraries.torch.conventions import (
    functional,
    held,
    like,
    position,
    ranked,
    resized,
    torch,
    within,
)
from dimtensor.shapes.rules.basics import as_shape, as_size, need_rank, unify, unify_shapes
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.layers import half_of
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent

Attributes = dict[str, Any]


@torch.function(functional("linear"))
def linear(input: Spec, weight: Spec, bias: Any = None) -> Spec:
    need_rank(input, 1)
    *outputs, inputs = ranked(weight, 1, 2, what="the weight")
    misplaced = input.rank > 2 and inputs in input.dims[1:-1] and inputs is not UNKNOWN
    hint = "features go last: is a transpose missing?" * misplaced
    unify(input.dims[-1], inputs, "the input's last dim and in_features", hint)
    if isinstance(bias, Spec):
        broadcast(outputs, bias.dims[-1:])
    return Spec([*input.dims[:-1], *outputs], min(input.kind, weight.kind))


def _linear(input: Spec, *, weight: Spec) -> Spec:
    return linear(input, weight)


@torch.layer("nn.Linear", _linear)
def linear_layer(
    in_features: Extent,
    out_features: Extent,
    bias: Any = True,
    device: Any = None,
    dtype: Any = None,
) -> Attributes:
    kind = dtype if isinstance(dtype, Kind) else Kind.FLOAT
    weight = Spec(as_shape((out_features, in_features)), kind)
    return {"weight": weight, "bias": held(bias, out_features)}


def _lazy_linear(input: Spec, *, out_features: Extent) -> Spec:
    return linear(input, Spec([out_features, UNKNOWN], Kind.FLOAT))


@torch.layer("nn.LazyLinear", _lazy_linear)
def lazy_linear_layer(out_features: Extent, *_: Any, **__: Any) -> None:
    return None


def _bilinear(input1: Spec, input2: Spec, *, weight: Spec) -> Spec:
    outputs, *inputs = ranked(weight, 3, what="the weight")
    for x, size in zip((input1, input2), inputs, strict=True):
        linear(x, Spec([size], Kind.ANY))
    return Spec([*unify_shapes(input1.dims[:-1], input2.dims[:-1]), outputs], Kind.FLOAT)


@torch.layer("nn.Bilinear", _bilinear)
def bilinear_layer(
    in1_features: Extent, in2_features: Extent, out_features: Extent, bias: Any = True, **_: Any
) -> Attributes:
    weight = held(True, out_features, in1_features, in2_features)
    return {"weight": weight, "bias": held(bias, out_features)}


@torch.function(functional("embedding"))
def embedding(input: Spec, weight: Spec, *_: Any, **__: Any) -> Spec:
    return Spec([*input.dims, ranked(weight, 2, what="the weight")[1]], weight.kind)


def _embedding(input: Spec, *, weight: Spec) -> Spec:
    return embedding(input, weight)


@torch.layer("nn.Embedding", _embedding)
def embedding_layer(
    num_embeddings: Extent, embedding_dim: Extent, *_: Any, **__: Any
) -> Attributes:
    return {"weight": held(True, num_embeddings, embedding_dim)}


def _embedding_bag(input: Spec, offsets: Any = None, *_: Any, weight: Spec, **__: Any) -> Spec:
    bags = ranked(input, 1, 2)[0] if input.rank != 1 else UNKNOWN
    return embedding(Spec([bags], Kind.INT), weight)


torch.layer("nn.EmbeddingBag", _embedding_bag)(embedding_layer)


@torch.function(functional("one_hot"))
def one_hot(tensor: Spec, num_classes: Extent = -1) -> Spec:
    return Spec([*tensor.dims, UNKNOWN if num_classes == -1 else as_size(num_classes)], Kind.INT)


@torch.function(functional("relu relu_ relu6 hardtanh threshold"))
@torch.function(functional("dropout dropout1d dropout2d dropout3d alpha_dropout"))
def unchanged(input: Spec, *_: Any, **__: Any) -> Spec:
    return like(input)


@torch.function(
    functional(
        """gelu silu mish elu selu celu leaky_relu leaky_relu_ rrelu prelu softplus logsigmoid
        hardsigmoid hardswish hardshrink softshrink"""
    )
)
def activation(input: Spec, *_: Any, **__: Any) -> Spec:
    return like(input, Kind.FLOAT)


@torch.function(functional("sigmoid tanh softsign tanhshrink"))
def squashed(input: Spec) -> Spec:
    return like(input, max(input.kind, Kind.FLOAT))


@torch.layer(within("nn", "ReLU ReLU6 Hardtanh Threshold"), unchanged)
@torch.layer(within("nn", "Dropout Dropout1d Dropout2d Dropout3d AlphaDropout"), unchanged)
@torch.layer(within("nn", "Sigmoid Tanh Softsign Tanhshrink"), squashed)
@torch.layer(
    within(
        "nn",
        """GELU SiLU Mish ELU SELU CELU LeakyReLU RReLU PReLU Softplus LogSigmoid Hardsigmoid
        Hardswish Hardshrink Softshrink Softmax2d LocalResponseNorm LazyBatchNorm1d LazyBatchNorm2d
        LazyBatchNorm3d""",
    ),
    activation,
)
def sizeless_layer(*_: Any, **__: Any) -> None:
    return None


@torch.function(functional("softmax log_softmax softmin"))
def softmax(input: Spec, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Spec:
    return reductions.softmax(input, dim)


@torch.function(functional("gumbel_softmax"))
def gumbel_softmax(
    logits: Spec, tau: Any = 1, hard: Any = False, eps: Any = None, dim: Any = -1
) -> Spec:
    return softmax(logits, dim)


@torch.function(functional("normalize"))
def normalize(input: Spec, p: Any = 2, dim: Any = 1, eps: Any = None) -> Spec:
    return reductions.along(input, dim)


@torch.function(functional("glu"))
def glu(input: Spec, dim: Any = -1) -> Spec:
    need_rank(input, 1)
    axis = position(dim, input.rank)
    return resized(input, axis, [half_of(input.dims[axis], f"axis {axis}")])


def _softmax(input: Spec, *, dim: Any) -> Spec:
    return softmax(input, dim)


def _glu(input: Spec, *, dim: Any) -> Spec:
    return glu(input, dim)


@torch.layer(within("nn", "Softmax LogSoftmax Softmin"), _softmax)
def softmax_layer(dim: Any = None) -> None:
    return None


@torch.layer("nn.GLU", _glu)
def glu_layer(dim: Any = -1) -> None:
    return None


def _flatten(input: Spec, *, start_dim: Any, end_dim: Any) -> Spec:
    return views.flatten(input, start_dim, end_dim)


@torch.layer("nn.Flatten", _flatten)
def flatten_layer(start_dim: Any = 1, end_dim: Any = -1) -> None:
    return None


def _unflatten(input: Spec, *, dim: Any, unflattened_size: Shape) -> Spec:
    return views.unflatten(input, dim, unflattened_size)


@torch.layer("nn.Unflatten", _unflatten)
def unflatten_layer(dim: Any, unflattened_size: Any) -> None:
    return None


torch.function(functional("cosine_similarity"))(products.cosine_similarity)


def _cosine_similarity(x1: Spec, x2: Spec, *, dim: Any) -> Spec:
    return products.cosine_similarity(x1, x2, dim)


@torch.layer("nn.CosineSimilarity", _cosine_similarity)
def cosine_similarity_layer(dim: Any = 1, eps: Any = 1e-8) -> None:
    return None


@torch.function(f"pairwise_distance {functional('pairwise_distance')}")
def pairwise_distance(
    x1: Spec, x2: Spec, p: Any = 2, eps: Any = None, keepdim: Any = False
) -> Spec:
    both = Spec(broadcast(x1.dims, x2.dims), Kind.FLOAT)
    return reductions.reduced(both, -1, keepdim, Kind.FLOAT)
