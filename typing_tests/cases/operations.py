from typing import Any, Literal, assert_type

import dimtensor as dt
import numpy as np
import numpy.typing as npt
from dimtensor import Add, BoolTensor, Const, Dyn, IntTensor, Mul, Size, Sub, Tensor

from typing_tests.cases.names import B, Batch, Bs, D, H, N, S, Seq


def operators(x: Tensor[B, D], y: Tensor[D, B], ids: IntTensor[B, D], scale: float) -> None:
    assert_type(x + x, Tensor[B, D])
    assert_type(2 * x - scale, Tensor[B, D])
    assert_type(x @ y, Tensor[B, B])
    assert_type(-ids * 2, IntTensor[B, D])
    assert_type(ids / 2, Tensor[B, D])
    assert_type(x > 0, BoolTensor[B, D])
    assert_type((x == ids) & (x > 0), BoolTensor[B, D])
    assert_type(abs(ids), IntTensor[B, D])
    assert_type(y.T, Tensor[B, D])
    assert_type(np.float32(2) * x, Tensor[B, D])
    assert_type(x / x.shape[1] ** 0.5 * scale**-0.5 / np.sqrt(8), Tensor[B, D])
    x + y  # E: shape: add: (B, D) + (D, B)
    x @ x  # E: shape: the inner dims differ, D and B
    x < y  # E: shape: dims of axis -2 differ, B and D
    x += x
    assert_type(x, Tensor[B, D])
    x += y  # E: shape: dims of axis -2 differ, B and D
    ids += 0.5  # E: shape: a float result does not fit in int data


def one_mistake_is_one_error(x: Tensor[B, D], y: Tensor[D, B]) -> IntTensor[B]:
    z = (x + y).sum(axis=0) * 2  # E: shape: dims of axis -2 differ, B and D
    print(max(1, len(z @ x)))
    return z + z


def an_error_in_an_operator_is_not_any(x: Tensor[B, D], y: Tensor[D, B]) -> Tensor[B, D]:
    return x + y  # E: shape: dims of axis -2 differ, B and D


def indexing(x: Tensor[B, S, Const[8]], ids: IntTensor[N], n: Size[H], i: int) -> None:
    assert_type(x[0], Tensor[S, Const[8]])
    assert_type(x[:, -1:, 2:100], Tensor[B, Const[1], Const[6]])
    assert_type(x[:, 1:, i], Tensor[B, Sub[S, Const[1]]])
    assert_type(x[:, :n], Tensor[B, H, Const[8]])
    assert_type(x[:, -n:], Tensor[B, H, Const[8]])
    assert_type(x[:, :i], Tensor[B, Dyn, Const[8]])
    assert_type(x[ids, ..., None], Tensor[N, S, Const[8], Const[1]])
    assert_type(x[slice(None), slice(n)], Tensor[B, H, Const[8]])
    assert_type(x[x > 0], Tensor[Dyn])
    x[0, 0, 8]  # E: shape: index 8 is out of range for axis 2, of 8
    x[0, 0, 0, 0]  # E: shape: too many indices, 4 for rank 3
    x[..., 9] = 0  # E: shape: index 9 is out of range for axis 2, of 8
    x[:, 0] = x[0]  # E: shape: dims of axis -2 differ, S and B
    x[0] = x[1]
    x[:, 0] += 1
    for row in x:
        assert_type(row, Tensor[S, Const[8]])
    for _, (row, token) in enumerate(zip(x, ids, strict=False)):
        assert_type((row, token), tuple[Tensor[S, Const[8]], IntTensor[()]])
    for _, row in enumerate(x):
        assert_type(row, Tensor[S, Const[8]])
    first, _ = x
    assert_type(first, Tensor[S, Const[8]])


def sequences(x: Tensor[B, D], y: Tensor[S, D], rows: list[Tensor[D]], shape: list[int]) -> None:
    assert_type(dt.concat([x, y]), Tensor[Add[B, S], D])
    assert_type(dt.stack(rows), Tensor[Dyn, D])
    assert_type(dt.stack([row * 2 for row in rows], axis=1), Tensor[D, Dyn])
    assert_type(dt.stack([rows[0], *rows]), Tensor[Dyn, D])
    assert_type(dt.zeros(shape), Tensor)
    assert_type(sum(rows, start=rows[0]), Tensor[D])
    assert_type(sum(rows, start=x), Tensor)
    parts = [x, y]
    assert_type(dt.concat(parts), Tensor[Dyn, D])
    dt.concat([x, y], axis=1)  # E: shape: dims of axis 0 differ, B and S
    values, _ = dt.unique_counts(x)
    assert_type(values, Tensor[Dyn])
    assert_type(dt.unique_counts(x).counts, IntTensor[Dyn])


def unknown_arguments(x: Tensor[B, D], axis: int, flag: bool, end: Literal[0, 1], z: Any) -> None:
    assert_type(x.sum(axis), Tensor[Dyn])
    assert_type(x.sum(end, keepdims=True), Tensor[Dyn, Dyn])
    assert_type(x.sum(0, keepdims=flag), Tensor[*tuple[Any, ...], D])
    assert_type(dt.zeros((z, 3)), Tensor[Dyn, Const[3]])
    assert_type(dt.add(x, z), Tensor[*tuple[Any, ...], B, D])


def embed(ids: IntTensor[*Bs]) -> None: ...


def kinds(
    x: Tensor[B], ids: IntTensor[B], z: Any, a: npt.NDArray[np.int64], numbers: list[int]
) -> None:
    assert_type(x.astype(dt.int64), IntTensor[B])
    assert_type(x.astype(np.int32), IntTensor[B])
    assert_type(x.astype(bool), BoolTensor[B])
    assert_type(x.astype(ids.dtype), IntTensor[B])
    assert_type(ids.astype(dt.float32), Tensor[B])
    assert_type(dt.asarray(a), IntTensor)
    assert_type(dt.asarray(numbers), IntTensor[Dyn])
    embed(dt.asarray(z))
    embed(dt.asarray(z)[:, 1:] + 1)
    embed(dt.zeros(3, dtype=z))
    embed(dt.asarray([[1, 2]]))
    embed(dt.zeros(3, dtype=x.dtype))  # E: shape: IntTensor
    embed(dt.asarray(z) / 2)  # E: shape: IntTensor
    embed(x)  # E: shape: to be an IntTensor


def realizing(x: Tensor, y: Tensor[B, Const[3]], n: Size[N]) -> None:
    assert_type(x.realize(Tensor[Batch, Mul[Const[2], Seq]]), Tensor[Batch, Mul[Seq, Const[2]]])
    assert_type(y.realize(IntTensor), IntTensor[B, Const[3]])
    assert_type(y.realize((n, 3)), Tensor[N, Const[3]])
    y.realize(Tensor[Batch, Const[4]])  # E: shape: axis 1 is 3, not 4
    y.realize(Tensor[N, Const[3]])  # E: shape: N is a type variable


def variadic(x: Tensor[*Bs, D], w: Tensor[D, H]) -> Tensor[*Bs, H]:
    assert_type(x.mean(axis=-1, keepdims=True), Tensor[*Bs, Const[1]])
    x @ w.T  # E: shape: the inner dims differ, D and H
    return x @ w


def stretching(column: Tensor[N, Const[1]], row: Tensor[N]) -> None:
    column - row  # E: shape-broadcast: the operands stretch each other, to (N, N)
    assert_type(row[:, None] >= row, BoolTensor[N, N])
    assert_type(row - row[:, None], Tensor[N, N])
    assert_type(np.float32(1) * row, Tensor[N])


def unchanged(x: Tensor[N, D]) -> None:
    x.transpose(0, 1)  # E: shape-transpose: this changes nothing


def same(x: Tensor[N, S]) -> Tensor[N, S]:
    return x


def merge_order(scores: Tensor[H, B, S], bias: Tensor[B, S]) -> Tensor[Mul[B, H], S]:
    h, b, s = scores.shape
    by_head = same(scores.reshape(h * b, s))
    by_batch = dt.repeat(bias, h, axis=0)
    assert_type(by_head, Tensor[Mul[B, H], S])
    by_head + by_batch  # E: shape-order: H*B and B*H
    by_head + dt.tile(bias, (h, 1))
    by_head = scores.swapaxes(0, 1).reshape(b * h, s)
    return by_head + by_batch
