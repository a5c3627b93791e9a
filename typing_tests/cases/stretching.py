"""Which operands of different rank may stretch each other, when a variable holds the new axis."""

import dimtensor as dt
from dimtensor import BoolTensor, Const, IntTensor, Size, Tensor, nn

from typing_tests.cases.names import B, D, S


def sinusoids(length: Size[S], rates: Tensor[D], n: int) -> Tensor[S, D]:
    position = dt.arange(length)[:, None]
    scaled = position.astype(dt.float32) / 2
    unknown = dt.arange(n).reshape(-1, 1)
    print(unknown * dt.ones(n))
    return dt.sin(position * rates) + dt.cos(scaled * rates)


def padding(lengths: IntTensor[B], longest: Size[S]) -> BoolTensor[B, S]:
    lengths = dt.expand_dims(lengths, 1)
    return dt.arange(longest) < lengths


def causal(n: Size[S]) -> BoolTensor[S, S]:
    rows, columns = dt.arange(n)[:, None], dt.arange(n)
    return rows >= columns


def differences(x: Tensor[B, D]) -> Tensor[B, B, D]:
    each = x[:, None]
    return each - x


def distances(x: Tensor[B, D], codes: Tensor[S, D]) -> Tensor[B, S]:
    norms = (x**2).sum(axis=1, keepdims=True)
    return norms + (codes**2).sum(axis=1) - 2 * x @ codes.T


def bugs(x: Tensor[B, D], y: Tensor[B], z: Tensor[S], head: nn.Linear[D, Const[1]]) -> None:
    mean = x.mean(axis=1, keepdims=True)
    mean - y  # E: shape-broadcast: the operands stretch each other, to (B, B)
    mean - x[:, 0]  # E: shape-broadcast: the operands stretch each other, to (B, B)
    value = head(x)
    value - y  # E: shape-broadcast: the operands stretch each other, to (B, B)
    value - z  # E: shape-broadcast: the operands stretch each other, to (B, S)
    chosen = x[dt.arange(len(x)), 0][:, None]
    2 * chosen - y  # E: shape-broadcast: the operands stretch each other, to (B, B)
    y = y.reshape(-1, 1)
    y - x.max(axis=1)  # E: shape-broadcast: the operands stretch each other, to (B, B)
    chosen = head(x)
    chosen - z  # E: shape-broadcast: the operands stretch each other, to (B, S)
