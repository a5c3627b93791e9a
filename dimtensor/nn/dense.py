"""Layers that are matrices: Linear, Embedding and SwiGLU."""

from __future__ import annotations

from typing import Generic, TypeVarTuple

from typing_extensions import TypeVar

from dimtensor.core.tensor import IntTensor, Tensor
from dimtensor.dims import Dyn, Size
from dimtensor.nn import checks, defaults
from dimtensor.nn.low_rank import LowRank
from dimtensor.nn.module import Module
from dimtensor.nn.state import UNINITIALIZED
from dimtensor.ops.neural.activation import swiglu
from dimtensor.ops.neural.linear import check_padding_idx, embedding, linear

__all__ = ["Bias1d", "Embedding", "Linear", "SwiGLU"]

B = TypeVarTuple("B")
In = TypeVar("In", default=Dyn)
Out = TypeVar("Out", default=Dyn)
V = TypeVar("V", default=Dyn)
D = TypeVar("D", default=Dyn)
F = TypeVar("F", default=Dyn)


class Linear(Module, Generic[In, Out]):
    """`x @ weight.T + bias`, over the last axis.

    >>> dt.nn.Linear(3, 5)(dt.zeros((Batch(2), 3))).dims
    (Batch(2), Const(5))
    """

    weight: Tensor[Out, In]
    bias: Tensor[Out]
    adapter: LowRank | None = None  # LoRA's

    def __init__(self, in_features: Size[In], out_features: Size[Out], bias: bool = True) -> None:
        checks.sizes(self, in_features=in_features, out_features=out_features)
        self.in_features = in_features
        self.out_features = out_features
        self.weight = defaults.by_fan_in((out_features, in_features), in_features)
        self.bias = defaults.by_fan_in((out_features,), in_features) if bias else defaults.ABSENT

    def __call__(self, x: Tensor[*B, In]) -> Tensor[*B, Out]:
        y: Tensor[*B, Out] = linear(x, self.weight, self.bias)
        return y if self.adapter is None else y + self.adapter(x)


class Embedding(Module, Generic[V, D]):
    """A table with a vector for each id. The row `padding_idx` starts as zeros and is not trained.

    >>> dt.nn.Embedding(10, 4)(dt.asarray([[7, 0, 9]])).shape
    (1, 3, 4)
    """

    weight: Tensor[V, D]

    def __init__(
        self, num_embeddings: Size[V], embedding_dim: Size[D], padding_idx: int | None = None
    ) -> None:
        checks.sizes(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = padding_idx
        self.weight = defaults.normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            check_padding_idx(padding_idx, num_embeddings)
            if not UNINITIALIZED.get():
                self.weight[padding_idx] = 0.0

    def __call__(self, ids: IntTensor[*B]) -> Tensor[*B, D]:
        return embedding(ids, self.weight, self.padding_idx)


class SwiGLU(Module, Generic[D, F]):
    """Llama's feed-forward block: `down_proj(silu(gate_proj(x)) * up_proj(x))`."""

    def __init__(self, features: Size[D], hidden_features: Size[F], bias: bool = False) -> None:
        self.gate_proj = Linear(features, hidden_features, bias)
        self.up_proj = Linear(features, hidden_features, bias)
        self.down_proj = Linear(hidden_features, features, bias)

    def __call__(self, x: Tensor[*B, D]) -> Tensor[*B, D]:
        return self.down_proj(swiglu(self.gate_proj(x), self.up_proj(x)))


class Bias1d(Module, Generic[D]):
    """Adds a learned value, at first `shift`, to each feature of the last axis."""

    bias: Tensor[D]

    def __init__(self, features: Size[D], shift: float | Tensor[()] | Tensor[D] = 0.0) -> None:
        checks.sizes(self, features=features)
        self.bias = defaults.per_feature(self, features, shift=shift)

    def __call__(self, x: Tensor[*B, D]) -> Tensor[*B, D]:
        checks.expect(self, x, any_batch=True, features=self.bias.dims[0])
        checks.same_dtype(self, x, self.bias)
        return x + self.bias.astype(x.dtype)
