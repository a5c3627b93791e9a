"""Calls as NumPy's users write them."""

from typing import Any, TypeVar, assert_type

import dimtensor as dt
import numpy as np
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor

N = TypeVar("N")
D = TypeVar("D")


def lists(values: list[float], counts: list[int], rows: list[Tensor[D]]) -> None:
    assert_type(dt.median(values), Tensor[()])
    assert_type(dt.sort(counts), IntTensor[Dyn])
    assert_type(dt.mean(rows, axis=0), Tensor[D])
    dt.sum(np.ones(3))


def sizes_from_data(labels: IntTensor[N]) -> None:
    assert_type(dt.zeros(labels.max() + 1), Tensor[Dyn])
    assert_type(dt.one_hot(labels, labels.max() + 1), Tensor[N, Dyn])


def indices(x: Tensor[N, D], mask: BoolTensor[N, D], untyped: Any) -> None:
    rows, columns = dt.where(mask)
    assert_type(x[rows, columns], Tensor[Dyn])
    assert_type(dt.where(mask, untyped, x).sum(), Tensor[()])
    x[dt.asarray(untyped)]
    x[untyped.argmax()]
    x[dt.argsort(untyped)]
    x[mask * 1.0]  # E: shape: a Tensor may hold floats
    dt.take(x, x[0])  # E: shape: a Tensor may hold floats
