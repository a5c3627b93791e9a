"""State that a loop carries from step to step, and whose dims change as it goes."""

import dataclasses
from typing import Generic, NamedTuple, assert_type

import dimtensor as dt
from dimtensor import Add, Const, Dyn, Size, Tensor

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
            print(x.T @ row)  # E: shape: the inner dims differ, B and D
        previous = row
    empty = dt.zeros(0)
    for _ in range(3):
        empty[-1]  # E: shape: index -1 is out of range for axis 0, of 0
        empty = dt.concat([empty, x[0]])


def guarded_in_a_loop(x: Tensor[B, D], y: Tensor[B, S]) -> None:
    step = 0
    for step in range(3):
        if x.shape == y.shape:
            print(step, x + y)


def one_mistake(x: Tensor[B, D], scale: Tensor[S], shift: Tensor[S]) -> Tensor[B, D]:
    y = x * scale  # E: shape: dims of axis -1 differ, D and S
    y = dt.tanh(y + shift)
    return x + y


class Memory(Generic[B, D]):
    def size(self) -> None:
        assert_type(self.keys, Tensor[B, Dyn, D])

    def __init__(self, b: Size[B], d: Size[D]) -> None:
        self.keys = dt.zeros((b, 0, d))
        self.values, self.scale = dt.zeros((b, 0, d)), dt.ones(d)
        self.window = dt.zeros((4, d))

    def last(self) -> Tensor[B, D]:
        return self.keys[:, -1] + self.values[:, -1]

    def add(self, k: Tensor[B, S, D], row: Tensor[Const[1], D]) -> None:
        self.keys = dt.concat([self.keys, k], axis=1)
        values = dt.concatenate((self.values, k), -2)
        self.values = values
        self.window = dt.concat([self.window[1:], row])
        self.keys = k.swapaxes(0, 2)  # E: shape: expected self.keys to stay (B, 0, D), got (D, S, B)


class History:
    def __init__(self) -> None:
        self.losses = dt.zeros(0)

    def add(self, loss: float) -> None:
        self.losses = dt.append(self.losses, loss)


def remembered(memory: Memory[B, D], history: History) -> None:
    assert_type(memory.values, Tensor[B, Dyn, D])
    assert_type(memory.scale, Tensor[D])
    assert_type(memory.window, Tensor[Const[4], D])
    assert_type(history.losses, Tensor[Dyn])
