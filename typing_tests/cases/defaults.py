"""A tensor as the default of a generic parameter."""

from typing import Generic, assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Tensor

from typing_tests.cases.names import B, D, N

ONES = dt.ones(3)


def scaled(x: Tensor[B, D], scale: Tensor[D] = ONES) -> Tensor[B, D]:
    return x * scale


def wrong_rank(w: Tensor[B, D] = ONES) -> None: ...  # E: shape: the ranks differ, 2 and 1


def wrong_kind(ids: IntTensor[N] = ONES) -> None: ...  # E: shape: expected the default of ids to be an IntTensor


def wrong_size(w: Tensor[Const[4]] = ONES) -> None: ...  # E: shape: differ, 4 and 3


class Scale(Generic[D]):
    def __init__(self, weight: Tensor[D] = ONES) -> None:
        self.weight = weight

    def reset(self, weight: Tensor[D] = ONES) -> None:  # E: shape: differ, D and 3
        self.weight = weight


def calls(x: Tensor[B, N], scale: Tensor[N]) -> None:
    assert_type(scaled(x, scale), Tensor[B, N])
    assert_type(scaled(x), Tensor[B, Dyn])
    scaled(x.T, scale)  # E: shape: D is B in x, but N in scale
    assert_type(Scale().weight, Tensor[Dyn])
    assert_type(Scale(scale).weight, Tensor[N])
