"""The adapter that LoRA puts beside a weight."""

from __future__ import annotations

from typing import Any

import dimtensor as dt
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.nn import defaults
from dimtensor.nn.dropping import dropout, probability
from dimtensor.nn.module import Module
from dimtensor.nn.state import parameter
from dimtensor.ops.neural.linear import linear


class LowRank(Module):
    """`x @ a.T @ b.T * alpha / rank`, which its layer adds to its result. `b` starts as zeros."""

    def __init__(self, dims: tuple[Any, Any], rank: int, alpha: float, dropout: float) -> None:
        """`dims` are those of the weight, `[Out, In]`."""
        self.rank, self.alpha, self.dropout = int(rank), float(alpha), probability(dropout)
        self.a = defaults.by_fan_in((self.rank, dims[1]), dims[1])
        self.b = parameter(dt.zeros((dims[0], self.rank)))

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def __call__(self, x: Tensor) -> AnyTensor:
        wide = x.astype(dt.float32) if x.itemsize == 2 else x
        y = linear(linear(dropout(wide, self.dropout, self.training), self.a) * self.scale, self.b)
        result: AnyTensor = y if wide is x else y.astype(x.dtype)
        return result
