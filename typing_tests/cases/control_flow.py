from typing import Any, assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Mul, Tensor

from typing_tests.cases.names import B, D, S


def redefined(x: Tensor[B, S, D]) -> Tensor[D, Mul[B, S]]:
    x = x.swapaxes(0, 1)
    assert_type(x, Tensor[S, B, D])
    x = x.reshape(-1, x.shape[2])
    x = x.T
    return x


def redefined_as_dyn(x: Tensor[B, S], n: int) -> Tensor[B, Const[3]]:
    x = x[:, :n]
    assert_type(x * 2, Tensor[B, Dyn])
    return x


def predict(ids: IntTensor[B, S]) -> IntTensor[B, Const[1]]:
    return ids[:, -1:]


def generate(ids: IntTensor[B, S], steps: int) -> IntTensor[B, Dyn]:
    mask = dt.ones(ids.shape)
    for _ in range(steps):
        ids = dt.concat([ids, predict(ids)], axis=1)
        mask = dt.concat([mask, mask[:, :1]], axis=1)
        print(ids * mask)
    assert_type(ids * 1, IntTensor[B, Dyn])
    assert_type(dt.zeros(ids.shape), Tensor[B, Dyn])
    return ids


def branches(x: Tensor[B, S], y: Tensor[B, D], w: Tensor[D, S], flag: bool) -> Tensor[B, S]:
    either = x if flag else y
    assert_type(either.sum(axis=1), Tensor[B])
    assert_type(dt.exp(either), Tensor[B, Dyn])
    assert_type(either.T, Tensor[Dyn, B])
    assert_type(either + either, Tensor[B, Dyn])
    assert_type(predict(either.astype(int)), IntTensor[B, Const[1]])
    x + either  # E: shape: differ, S and D
    w * either  # E: shape: dims of axis -2 differ, D and B
    either[:, 0] = w  # E: shape: (D, S) has more axes than (B,)
    either + w  # E: shape: dims of axis -2 differ, B and D
    if not flag:
        return either @ w
    return either


def each_branch_returns(x: Tensor[B, S], y: Tensor[B, D], flag: bool) -> Tensor[B, S]:
    return x if flag else y  # E: shape: differ, S and D


def ranks(x: Tensor[B, D], flag: bool) -> None:
    if flag:
        x = x[None]
    assert_type(x * 2, Tensor[*tuple[Any, ...], B, D])


def growing_rank(x: Tensor[D], unknown: Tensor, flag: bool) -> Tensor[*tuple[Any, ...], D]:
    for _ in range(3):
        x = x[None]
    assert_type(x * 2, Tensor[*tuple[Any, ...], D])
    total = dt.zeros(())
    if flag:
        total = total + unknown
    total[0]  # E: shape: too many indices
    return x


def dyn_is_not_taken_for_a_const(x: Tensor[Dyn], unknown: Tensor, flag: bool) -> None:
    y = x
    while flag:
        y = y[None]
        break
    assert_type(y * 2, Tensor)
    if flag:
        z = x * 2
        z += 1
    else:
        z = dt.stack([unknown, unknown])
    assert_type(z * 2, Tensor)


def accumulate(rows: list[Tensor[D]]) -> Tensor[D] | None:
    total = None
    for row in rows:
        total = row if total is None else total + row
    collected = []
    for row in rows:
        collected.append(row[None])
    assert_type(dt.concat(collected), Tensor[Dyn, D])
    return total


def recurrent(xs: Tensor[S, B, D], w: Tensor[D, D]) -> Tensor[B, D]:
    state = dt.zeros(xs.shape[1:])
    for x in xs:
        state = dt.tanh(state @ w + x)
    return state


class Cache:
    def __init__(self) -> None:
        self.fixed = dt.zeros((0, 4))
        self.growing: Tensor[Dyn, Const[4]] = dt.zeros((0, 4))

    def add(self, row: Tensor[Const[1], Const[4]]) -> None:
        self.growing = dt.concat([self.growing, row])
        self.fixed = row  # E: shape: annotate it with Dyn
