"""A range that would run backwards is empty, so its length is no plain difference."""

from typing import Generic, assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, FloorDiv, IntTensor, Size, Sub, Tensor

from typing_tests.cases.names import H, S, T


def forwards(s: Size[S], t: Size[T], h: Size[H]) -> None:
    assert_type(dt.arange(s, s + t), IntTensor[T])
    assert_type(dt.arange(1, s + 1), IntTensor[S])
    assert_type(dt.arange(1, s), IntTensor[Sub[S, Const[1]]])
    assert_type(dt.arange(s - 1), IntTensor[Sub[S, Const[1]]])
    assert_type(dt.arange(h // 2), IntTensor[FloorDiv[H, Const[2]]])
    assert_type(dt.arange(1, h, 2), IntTensor[FloorDiv[H, Const[2]]])


def perhaps_backwards(s: Size[S], t: Size[T], h: Size[H]) -> None:
    assert_type(dt.arange(1, h // 2), IntTensor[Dyn])
    assert_type(dt.arange(h // 2 - 1), IntTensor[Dyn])
    assert_type(dt.arange(h // s, 1, -1), IntTensor[Dyn])
    assert_type(dt.arange(s - 2), IntTensor[Dyn])
    assert_type(dt.arange(s - t), IntTensor[Dyn])


def shortened(x: Tensor[S], half: Tensor[FloorDiv[H, Const[2]]], t: Size[T]) -> None:
    assert_type(dt.diff(x), Tensor[Sub[S, Const[1]]])
    assert_type(dt.diff(x, t), Tensor[Dyn])
    assert_type(dt.diff(half), Tensor[Dyn])
    assert_type(dt.diff(dt.diff(x)), Tensor[Dyn])
    assert_type(dt.diagonal(dt.outer(x, x), 1), Tensor[Sub[S, Const[1]]])
    assert_type(dt.diagonal(dt.outer(half, half), 1), Tensor[Dyn])


class Steps(Generic[S]):
    def __init__(self, s: Size[S]) -> None:
        self.s = s
        self.later = dt.arange(1, s)

    def halves(self, s: Size[S]) -> IntTensor[Dyn]:
        return dt.arange(1, s // 2)


assert_type(Steps(3).later, IntTensor[Const[2]])
assert_type(Steps(0).later, IntTensor[Dyn])
Steps(1).halves(1)
