"""The feed-forward network of GPT-2 and BERT."""

from __future__ import annotations

from typing import Generic, Literal, TypeVar

from dimtensor import Size, Tensor, nn

B = TypeVar("B")  # batch
S = TypeVar("S")  # tokens
D = TypeVar("D")  # width
F = TypeVar("F")  # inner width


class FeedForward(nn.Module, Generic[D, F]):
    """Widens each token's vector, applies GELU, and narrows it again."""

    def __init__(self, width: Size[D], inner: Size[F], gelu: Literal["none", "tanh"]) -> None:
        self.up_proj = nn.Linear(width, inner)
        self.down_proj = nn.Linear(inner, width)
        self.approximate: Literal["none", "tanh"] = gelu

    def __call__(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        return self.down_proj(nn.gelu(self.up_proj(x), approximate=self.approximate))
