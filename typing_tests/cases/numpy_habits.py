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


def scripts(x: Tensor[N, D], v: Tensor[N], w: Tensor[D]) -> None:
    n, d = x.shape
    rows, columns = dt.mgrid[:n, :d]
    assert_type(x[rows, columns], Tensor[N, D])
    down, across = dt.ogrid[:n, :d]
    assert_type(down + across > 2, BoolTensor[N, D])
    assert_type(dt.where(dt.diff(v))[0], IntTensor[Dyn])
    assert_type(dt.linspace(0, 1, n, retstep=True), tuple[Tensor[N], Tensor[()]])
    assert_type(dt.insert(v, dt.searchsorted(v, 0.5), 0.5)[1:], Tensor[N])
    assert_type(dt.fft.fftfreq(n, v[1] - v[0]), Tensor[N])
    dt.c_[x, w]  # E: shape: differ, N and D
    dt.lexsort((v, w))  # E: shape: the keys must have one shape
    dt.select([v > 0], [w])  # E: shape: differ, N and D
    dt.histogram2d(v, w)  # E: shape: one value for each of x
