"""EmbeddingBag."""

from __future__ import annotations

from typing import Generic, Literal, overload

from typing_extensions import TypeVar

from dimtensor.core.tensor import IntTensor, Tensor
from dimtensor.dims import Const, Dyn, Size, Sub
from dimtensor.nn.dense import Embedding
from dimtensor.nn.module import Module
from dimtensor.ops.neural.bags import Mode, check_mode, embedding_bag

__all__ = ["EmbeddingBag"]

B = TypeVar("B")
N = TypeVar("N")
V = TypeVar("V", default=Dyn)
D = TypeVar("D", default=Dyn)
Last = TypeVar("Last", default=Const[0])  # 1 with `include_last_offset`


class EmbeddingBag(Module, Generic[V, D, Last]):
    """A table that gives one vector for each bag of ids. See `embedding_bag`.

    >>> dt.nn.EmbeddingBag(10, 4)(dt.asarray([7, 0, 9]), dt.asarray([0, 2])).shape
    (2, 4)
    """

    weight: Tensor[V, D]

    @overload
    def __init__(
        self: EmbeddingBag[V, D, Const[0]],
        num_embeddings: Size[V],
        embedding_dim: Size[D],
        *,
        mode: Mode = "mean",
        include_last_offset: Literal[False] = False,
        padding_idx: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: EmbeddingBag[V, D, Const[1]],
        num_embeddings: Size[V],
        embedding_dim: Size[D],
        *,
        mode: Mode = "mean",
        include_last_offset: Literal[True],
        padding_idx: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: EmbeddingBag[V, D, Dyn],
        num_embeddings: Size[V],
        embedding_dim: Size[D],
        *,
        mode: Mode = "mean",
        include_last_offset: bool,
        padding_idx: int | None = None,
    ) -> None: ...
    def __init__(
        self,
        num_embeddings: Size[V],
        embedding_dim: Size[D],
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        check_mode(mode)
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.mode: Mode = mode
        self.include_last_offset = include_last_offset
        self.padding_idx = padding_idx
        self.weight = Embedding(num_embeddings, embedding_dim, padding_idx).weight

    @overload
    def __call__(
        self,
        ids: IntTensor[B, N],
        offsets: None = None,
        per_sample_weights: Tensor[B, N] | None = None,
    ) -> Tensor[B, D]: ...
    @overload
    def __call__(
        self, ids: IntTensor[N], offsets: IntTensor[B], per_sample_weights: Tensor[N] | None = None
    ) -> Tensor[Sub[B, Last], D]: ...
    def __call__(
        self,
        ids: IntTensor,
        offsets: IntTensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        return embedding_bag(
            ids,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )
