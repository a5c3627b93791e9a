"""Code that tests its sizes, and relies on the outcome."""

from typing import Generic

import dimtensor as dt
from dimtensor import Add, Const, Dyn, Mul, Size, Tensor, nn

from typing_tests.cases.names import B, Bs, D, H, S


def repeat_heads(x: Tensor[B, H, D], times: Size[S]) -> Tensor[B, Mul[H, S], D]:
    if times == 1:
        return x
    if times == 2:
        return x  # E: shape: differ, 2*H and H
    return dt.repeat(x, times, axis=1)


def repeat_in_one_line(x: Tensor[H], times: Size[S]) -> Tensor[Mul[H, S]]:
    return dt.repeat(x, times) if times > 1 else x


def one_token(x: Tensor[B, S, D]) -> Tensor[B, D]:
    if x.shape[1] > 1:
        return x.squeeze(1)  # E: shape: axis 1 is S, not 1
    return x.squeeze(1)


def skip_connection(x: Tensor[B, S], y: Tensor[B, D]) -> None:
    if x.shape == y.shape:
        print(x + y)
        print(x + y.T)  # E: shape: dims of axis -2 differ, B and S
    else:
        print(x + y)  # E: shape: dims of axis -1 differ, S and D
    print(x + y)  # E: shape: dims of axis -1 differ, S and D


def validated(x: Tensor[B, S], y: Tensor[B, D], layer: nn.Linear[Const[8], H]) -> None:
    layer(x)  # E: shape: In is 8 in the layer, but S in x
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


def neither_longer_nor_shorter(x: Tensor[B, S], length: Size[D]) -> Tensor[B, D]:
    if x.shape[1] > length:
        return x[:, :length]
    elif length > x.shape[1]:
        return dt.pad(x, ((0, 0), (0, length - x.shape[1])))
    return x


def nothing_to_add(x: Tensor[S], extra: Size[H]) -> Tensor[Add[S, H]]:
    if not extra:
        return x
    if extra < 1:
        return x
    return x  # E: shape: differ, H+S and S


def one_or_as_many(x: Tensor[B, D], y: Tensor[S, D]) -> None:
    assert len(y) in (1, len(x))
    print(x + y)


def matched(x: Tensor[B, D]) -> Tensor[B]:
    match x.shape:
        case (_, 1):
            return x.squeeze(1)
        case _:
            return x.squeeze(1)  # E: shape: axis 1 is D, not 1


def with_the_past(new: Tensor[B, S], past: Tensor[B, H] | None) -> Tensor[B, Add[H, S]]:
    if past is not None:
        new = dt.concat([past, new], axis=1)
    return new


def masked(x: Tensor[B, S], mask: Tensor[B, S] | None) -> Tensor[B, S]:
    if mask is not None:
        x = (x * mask).T
    return x  # E: shape: differ, B and S


class Shortcut(nn.Module, Generic[D, H]):
    def __init__(self, before: Size[D], after: Size[H]) -> None:
        self.layer = nn.Linear(before, after)
        self.projection = nn.Linear(before, after) if before != after else None

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, H]:
        if self.projection is None:
            return self.layer(x) + x
        return self.layer(x) + x  # E: shape: dims of axis -1 differ, H and D

    def projected(self, x: Tensor[B, D]) -> Tensor[B, H]:
        if self.projection:
            x = self.projection(x)
        return x


def by_rank(x: Tensor[*Bs, D], w: Tensor[D], other: Tensor[S]) -> Tensor[*Bs]:
    if x.ndim == 1:
        return (x * w).sum()
    if len(x.shape) == 2:
        x @ other  # E: shape: the inner dims differ, D and S
        return dt.einsum("bd,d->b", x, w)
    return x @ w


def for_another_rank(x: Tensor[B, D]) -> None:
    if x.ndim == 3:
        print(x[:, -1, :])
    if len(x.shape) < 3:
        print(x[:, -1, :])  # E: shape: too many indices, 3 for rank 2
    else:
        print(x[:, -1, :])
    if x.size == 1:
        print(x.item())


def batched(x: Tensor[B, D] | Tensor[D]) -> Tensor[Dyn, D]:
    if x.ndim == 1:
        x = x[None]
    return x


def tests_that_tell_nothing(x: Tensor[B, S], y: Tensor[B, D], n: int, mode: str) -> None:
    assert x.shape[1] % 2 == 0 and len(x) == len(y)
    assert x.shape[1] == n and x.shape[1] <= y.shape[1]
    assert x.ndim == 2 and x.dtype == y.dtype
    if mode == "sum":
        print(x + y)  # E: shape: dims of axis -1 differ, S and D
