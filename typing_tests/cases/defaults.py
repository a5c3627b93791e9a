"""A tensor as the default of a generic parameter."""

from typing import Generic, assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Tensor

from typing_tests.cases.names import B, D, N

ONES = dt.ones(3)


def scaled(x: Tensor[B, D], scale: Tensor[D] = ONES) -> Tensor[B, D]:
    return x * scale


def wrong_rank(w: Tensor[B, D] = ONES) -> None: ...  # E: assignment


def wrong_kind(ids: IntTensor[N] = ONES) -> None: ...  # E: assignment


def wrong_size(w: Tensor[Const[4]] = ONES) -> None: ...  # E: assignment


class Scale(Generic[D]):
    def __init__(self, weight: Tensor[D] = ONES) -> None:
        self.weight = weight

    def reset(self, weight: Tensor[D] = ONES) -> None:  # E: assignment
        self.weight = weight


def calls(x: Tensor[B, N], scale: Tensor[N]) -> None:
    assert_type(scaled(x, scale), Tensor[B, N])
    assert_type(scaled(x), Tensor[B, Dyn])
    scaled(x.T, scale)  # E: shape
    assert_type(Scale().weight, Tensor[Dyn])
    assert_type(Scale(scale).weight, Tensor[N])
