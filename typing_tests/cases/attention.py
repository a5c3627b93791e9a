from typing import Generic, assert_type

import dimtensor as dt
from dimtensor import Const, Div, Size, Tensor, nn

from typing_tests.cases.names import B, Batch, D, H, S, Seq


class SelfAttention(nn.Module, Generic[D, H]):
    def __init__(self, width: Size[D], heads: Size[H]) -> None:
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def split(self, x: Tensor[B, S, D]) -> Tensor[B, H, S, Div[D, H]]:
        b, s, d = x.shape
        return x.reshape((b, s, self.heads, d // self.heads)).swapaxes(1, 2)

    def __call__(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        q, k, v = dt.split(self.qkv(x), 3, axis=-1)
        y = dt.attention(self.split(q), self.split(k), self.split(v), causal=True)
        self.out(y.reshape(x.shape))  # E: shape-reshape: reshaping to (B, S, D) moves data across axes
        return self.out(y.swapaxes(1, 2).reshape(x.shape))


x = dt.zeros((Batch(2), Seq(16), 768))
assert_type(x, Tensor[Batch, Seq, Const[768]])
assert_type(SelfAttention(768, 12)(x), Tensor[Batch, Seq, Const[768]])
assert_type(SelfAttention(768, 12).split(x), Tensor[Batch, Const[12], Seq, Const[64]])
SelfAttention(512, 8)(x)  # E: shape: D is 512 in the layer, but 768 in x
SelfAttention(768, 7)(x)  # E: shape: 768 is not divisible by 7
nn.MultiheadAttention(768, 7)  # E: shape: 768 is not divisible by 7
