from typing import Final, assert_type

import dimtensor as dt
from dimtensor import Add, Const, Div, Dyn, IntTensor, Mul, Size, Tensor

from typing_tests.cases.names import B, Batch, Bs, D, H, S

SPLIT_HEADS: Final = "b s (h d) -> b h s d"


def data(ids: list[int], rows: list[list[float]], steps: list[Tensor[B, D]]) -> None:
    assert_type(dt.asarray([ids]), IntTensor[Dyn, Dyn])
    assert_type(dt.asarray(rows), Tensor[Dyn, Dyn])
    assert_type(dt.stack(steps, axis=1), Tensor[B, Dyn, D])
    assert_type(dt.concatenate([2 * step for step in steps], axis=1), Tensor[B, Dyn])


def indexing(x: Tensor[B, S, Const[4]], ids: IntTensor[H], i: int) -> None:
    assert_type(x[i, :, -4], Tensor[S])
    assert_type(x[ids, :, ids], Tensor[H, S])
    assert_type(x[x.sum(axis=2) > 0], Tensor[Dyn, Const[4]])
    assert_type(dt.concat([x, x[:, -1:]], axis=1), Tensor[B, Add[S, Const[1]], Const[4]])
    x[x > 0] = 0
    x[..., 4]  # E: shape: index 4 is out of range
    x[..., 4] = 0  # E: shape: index 4 is out of range
    x[:, :, :, 0] = 0  # E: shape: too many indices
    x[0] = x[:, 0]  # E: shape: the value does not fit
    x[x[0] > 0]  # E: shape: mask


def patterns(x: Tensor[B, S, D], h: Size[H], pattern: str) -> Tensor[B, S, D]:
    heads = dt.rearrange(x, SPLIT_HEADS, h=h)
    assert_type(heads, Tensor[B, H, S, Div[D, H]])
    assert_type(dt.einsum("bhqd,bhkd->bhqk", heads, heads), Tensor[B, H, S, S])
    assert_type(dt.rearrange(heads, "b h s d -> b s (h d)"), Tensor[B, S, D])
    dt.einsum("bsd,bd->bs", x, x[0])  # E: shape: the dims of 'b' differ, B and S
    dt.rearrange(x, "b s -> s b")  # E: shape: names 2 axes
    return dt.einsum(pattern, x)


def merge_order(scores: Tensor[H, B], bias: Tensor[B], h: Size[H]) -> None:
    assert_type(scores.flatten() + dt.tile(bias, h), Tensor[Mul[H, B]])
    scores.flatten() + dt.repeat(bias, h)  # E: shape-order: of axis -1 were merged in different orders, H*B and B*H


def draws(d: Size[D]) -> None:
    rng = dt.random.default_rng(0)
    assert_type(rng.normal(size=(Batch(2), d)), Tensor[Batch, D])
    assert_type(rng.integers(0, 9, d), IntTensor[D])
    assert_type(dt.random.randint(0, 9, (d, 2)), IntTensor[D, Const[2]])
    dt.random.normal((d, d))  # E: shape: size=


def head_count_that_is_dyn(x: Tensor[B, S, D], heads: int) -> None:
    b, s, d = x.shape
    x.reshape(b, heads, s, d // heads)  # E: shape-reshape: reshaping to (B, heads, S, D/heads) moves data across axes
    split = x.reshape(b, s, heads, -1).swapaxes(1, 2)
    split.reshape(b, s, d)  # E: shape-reshape: reshaping to (B, S, D) moves data across axes
    split.swapaxes(1, 2).reshape(b, s, d)
    split.reshape(b * heads, s, -1).reshape(b, heads, s, -1)
    split[0, 0].reshape(-1, s, d // heads)


def merged_by_a_dyn(x: Tensor[*Bs, Const[6], D], rows: Tensor[Dyn]) -> None:
    x.reshape(*x.shape[:-2], len(rows) * x.shape[-1])
    x.reshape(*x.shape[:-2], x.shape[-1], 6)  # E: shape-reshape: moves data across axes
