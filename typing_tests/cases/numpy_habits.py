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
    x[mask * 1.0]  # E: shape: an index must hold ints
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


def methods_of_ufuncs(x: Tensor[N, D], ids: IntTensor[N]) -> Tensor[N, D]:
    dt.add.at(x, ids, 1.0)
    dt.add.outer(ids, [1, 2]).sum()
    dt.logical_or.reduce(x > 0, axis=1)
    dt.add.reduceat(x, [0, 1])
    dt.add.at(x)  # E: call-arg: Too few arguments for "at" of "Ufunc"
    dt.add.fold(x)  # E: attr-defined: "Ufunc[[Tensor[*tuple[Any, ...]] | ndarray[Any, Any] |
    dt.exp.at(x, ids)  # E: attr-defined: "Callable[[Tensor[*tuple[Any, ...]] | ndarray[Any, Any] |
    dt.add(x, x.T)  # E: shape: dims of axis -2 differ, N and D
    return dt.maximum.accumulate(x, axis=0)


def messages_name_tensor(x: Tensor[N, D]) -> None:
    x.squeeze("rows")  # E: arg-type: "squeeze" of "Tensor" has
    x.sum(dim=0)  # E: call-arg: "sum" of "Tensor"
    x.__matmul__()  # E: call-arg: "__matmul__" of "Tensor"


def moved(x: Tensor[N, D], device: str, anything: Any) -> None:
    assert_type(x.to_device(device), Tensor[N, D])
    assert_type(x.to_device(anything), Tensor[N, D])
    assert_type(x.to_device("cupy:7"), Tensor[N, D])


def settings_from_data(x: Tensor[N, D], ids: IntTensor[N]) -> None:
    k = ids.max()
    assert_type(dt.tril(x, k=k) + dt.triu(x, np.int64(1)), Tensor[N, D])
    assert_type(dt.round(x, decimals=k) + x.round(k), Tensor[N, D])
    assert_type(dt.eye(len(x), k=k) + dt.tri(len(x), k=k), Tensor[N, N])
    assert_type(dt.diag(x[0], k), Tensor[Dyn, Dyn])
    assert_type(dt.diag(x, k), Tensor[Dyn])
    assert_type(x.diagonal(k), Tensor[Dyn])
    assert_type(dt.linalg.diagonal(x, offset=k), Tensor[Dyn])
    assert_type(x.trace(k) + dt.linalg.trace(x, offset=k), Tensor[()])
    assert_type(dt.diff(x, n=k), Tensor[N, Dyn])
    assert_type(dt.top_k(x, k).values, Tensor[N, Dyn])
    assert_type(dt.polyfit(x[0], x[0], k), Tensor[Dyn])
    assert_type(dt.tril_indices(k, k)[0], IntTensor[Dyn])
    dt.tril(x, k=0.5)  # E: arg-type: Argument "k" to "tril" has incompatible type "float"
    dt.tril(x, k=ids)  # E: shape: a tensor that stands for an int must be an IntTensor with no axes
