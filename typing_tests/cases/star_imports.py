# ruff: noqa: F403, F405
from collections.abc import *
from typing import *

from dimtensor import *

D = TypeVar("D")


class Holder(Generic[D]):
    def __init__(self, width: Size[D]) -> None:
        self.weight = zeros(width)


def first(rows: Sequence[Tensor[Const[3]]]) -> Tensor[Const[4]]:
    assert_type(Holder(3), Holder[Const[3]])
    return rows[0]  # E: shape: differ, 4 and 3
