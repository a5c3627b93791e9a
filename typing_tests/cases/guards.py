"""Code that tests its sizes, and relies on the outcome."""

import dimtensor as dt
from dimtensor import Const, Dyn, Mul, Size, Tensor, nn

from typing_tests.cases.names import B, D, H, S


def repeat_heads(x: Tensor[B, H, D], times: Size[S]) -> Tensor[B, Mul[H, S], D]:
    if times == 1:
        return x
    if times == 2:
        return x  # E: shape
    return dt.repeat(x, times, axis=1)


def repeat_in_one_line(x: Tensor[H], times: Size[S]) -> Tensor[Mul[H, S]]:
    return dt.repeat(x, times) if times > 1 else x


def one_token(x: Tensor[B, S, D]) -> Tensor[B, D]:
    if x.shape[1] > 1:
        return x.squeeze(1)  # E: shape
    return x.squeeze(1)


def skip_connection(x: Tensor[B, S], y: Tensor[B, D]) -> None:
    if x.shape == y.shape:
        print(x + y)
        print(x + y.T)  # E: shape
    else:
        print(x + y)  # E: shape
    print(x + y)  # E: shape


def validated(x: Tensor[B, S], y: Tensor[B, D], layer: nn.Linear[Const[8], H]) -> None:
    layer(x)  # E: shape
    if x.shape[1] != 8 or y.shape[1] != x.shape[1]:
        raise ValueError
    layer(x)
    nn.Sequential(layer)(y)
    assert len(x) == 8
    layer(x.T)


def cut_or_padded(x: Tensor[B, S], length: Size[D]) -> Tensor[B, D]:
    if x.shape[1] > length:
        x = x[:, :length]
    elif x.shape[1] < length:
        x = dt.pad(x, ((0, 0), (0, length - x.shape[1])))
    return x


def batched(x: Tensor[B, D] | Tensor[D]) -> Tensor[Dyn, D]:
    if x.ndim == 1:
        x = x[None]
    return x


def tests_that_tell_nothing(x: Tensor[B, S], y: Tensor[B, D], n: int, mode: str) -> None:
    assert x.shape[1] % 2 == 0 and len(x) == len(y)
    assert x.shape[1] == n and x.shape[1] <= y.shape[1]
    assert x.ndim == 2 and x.dtype == y.dtype
    if mode == "sum":
        print(x + y)  # E: shape
