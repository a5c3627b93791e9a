"""State that a loop carries from step to step, and whose dims change as it goes."""

import dataclasses
from typing import Generic, NamedTuple, assert_type

import dimtensor as dt
from dimtensor import Add, Const, Dyn, Tensor

from typing_tests.cases.names import B, D, N, S


class Cache(NamedTuple, Generic[S, D]):
    keys: Tensor[S, D]
    scale: Tensor[D]


@dataclasses.dataclass
class State(Generic[B, S]):
    ids: Tensor[B, S]
    done: Tensor[B]


def pushed(cache: Cache[S, D], new: Tensor[N, D]) -> Cache[Add[S, N], D]:
    cache._replace(keys=new[0])  # E: shape: the ranks differ
    return cache._replace(keys=dt.concat([cache.keys, new]))


def decode(cache: Cache[S, D], new: Tensor[Const[1], D]) -> None:
    caches = [cache, cache]
    for i in range(2):
        caches[i] = pushed(caches[i], new)
    assert_type(caches[0].keys, Tensor[Dyn, D])


def advanced(state: State[B, S], new: Tensor[B]) -> State[B, Dyn]:
    for _ in range(3):
        state = dataclasses.replace(state, ids=dt.concat([state.ids, new[:, None]], axis=1))
    return state


def seeded(x: Tensor[B, D]) -> None:
    history = dt.zeros((0, x.shape[1]))
    for step in range(4):
        if step > 0:
            print(history[-1] + x)
        history = dt.concat([history, x])
    previous = dt.zeros(1)
    for step, row in enumerate(x):
        if step:
            print(row @ previous)
            print(x.T @ row)  # E: shape
        previous = row
    empty = dt.zeros(0)
    for _ in range(3):
        empty[-1]  # E: shape
        empty = dt.concat([empty, x[0]])


def guarded_in_a_loop(x: Tensor[B, D], y: Tensor[B, S]) -> None:
    step = 0
    for step in range(3):
        if x.shape == y.shape:
            print(step, x + y)


def one_mistake(x: Tensor[B, D], scale: Tensor[S], shift: Tensor[S]) -> Tensor[B, D]:
    y = x * scale  # E: shape
    y = dt.tanh(y + shift)
    return x + y
