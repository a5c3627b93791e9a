import math
from typing import Any, Final, assert_type

import dimtensor as dt
import numpy as np
from dimtensor import Add, Const, Dim, DimEq, Div, Dyn, FloorDiv, Mul, Size, Sub, Tensor

from typing_tests.cases.names import B, Batch, Bs, D, H, S, Seq

WIDTH: Final = 768
HEADS: Final[int] = 12


def arithmetic(d: Size[D], h: Size[H], n: int) -> None:
    assert_type(3 * d + h - 1, Size[Sub[Add[Mul[D, Const[3]], H], Const[1]]])
    assert_type(d // h, Size[FloorDiv[D, H]])
    assert_type(2 * (d // 2), Size[Mul[Const[2], FloorDiv[D, Const[2]]]])
    assert_type(4 * WIDTH * d, Size[Mul[Const[3072], D]])
    assert_type(d + n, int)
    assert_type(d % 2, int)
    assert_type(d / 2, float)
    assert_type(n + 1, int)
    assert_type(Batch(2) * 2, Size[Mul[Const[2], Batch]])


def constants() -> None:
    assert_type(dt.zeros((4 * WIDTH, WIDTH // HEADS)), Tensor[Const[3072], Const[64]])
    assert_type(dt.zeros((1024 // 12, 2**4)), Tensor[Const[85], Const[16]])
    assert_type(dt.zeros(dt.dyn(3)), Tensor[Dyn])
    assert_type(dt.zeros(9**9**9), Tensor)


def broken(x: Tensor[Div[Const[768], Const[7]]]) -> None: ...  # E: shape: not divisible


def takes(dim: Dim, other: DimEq, shape: tuple[int, ...], sizes: list[int]) -> None: ...


def shapes(x: Tensor[B, S, D], y: Tensor[Batch, Seq], i: int) -> None:
    assert_type(x.shape, tuple[Size[B], Size[S], Size[D]])
    assert_type(x.dims[-1], Size[D])
    assert_type(len(x), Size[B])
    assert_type(x.size, Size[Mul[B, Mul[S, D]]])
    assert_type(math.prod(x.shape[1:]), Size[Mul[S, D]])
    assert_type(dt.zeros(x.shape[i]), Tensor[Dyn])
    assert_type(dt.zeros((*x.shape[:2], 3)), Tensor[B, S, Const[3]])
    assert_type(dt.zeros(max(x.shape)), Tensor[Dyn])
    assert_type(dt.zeros(min(x.shape[0], x.shape[1])), Tensor[Dyn])
    assert_type(dt.zeros(sum([len(x), len(x)])), Tensor[Dyn])
    assert_type(x.dims[0].name, str | None)
    takes(x.dims[0].dim_eq(3), x.dims[1], x.shape, list(x.shape))
    np.zeros(x.shape)
    if y.shape[0] == y.shape[1] or y.shape == y.T.shape or y.shape == (2, 3):
        assert_type(dt.zeros(y.shape), Tensor[Batch, Seq])
    sizes = list(y.shape)
    sizes[0] = 3
    sizes.append(x.shape[0])
    others = [len(x)]
    others.append(3)
    others.append(len(y))
    others[0] = 2
    named = {"batch": len(x)}
    named["other"] = len(y)
    assert_type(dt.zeros(others[0]), Tensor[Dyn])


def a_size_may_be_reassigned(x: Tensor[B, S]) -> None:
    n = x.shape[0]
    n += 1
    assert_type(dt.zeros(n), Tensor[Add[B, Const[1]]])
    n = 5
    assert_type(dt.zeros(n), Tensor[Dyn])
    count = len(x)
    while count > 1:
        count //= 2
    assert_type(dt.zeros(count), Tensor[Dyn])
    total = 0
    for row in x:
        total += len(row)
    assert_type(dt.zeros(total), Tensor[Dyn])


def variadic(x: Tensor[*Bs, D], h: Size[H]) -> Tensor[*Bs, H, Div[D, H]]:
    *batch, d = x.shape
    assert_type(d, Size[D])
    assert_type(x.shape[-1], Size[D])
    assert_type(dt.zeros(x.shape), Tensor[*Bs, D])
    assert_type(dt.zeros(x.dims[:-1]), Tensor[*Bs])
    assert_type(dt.zeros((*x.shape[:-1], h)), Tensor[*Bs, H])
    assert_type(dt.zeros(x.shape[:-1] + (h,)), Tensor[*Bs, H])  # noqa: RUF005
    assert_type(dt.zeros(x.shape[0]), Tensor[Dyn])
    assert_type(dt.zeros(x.shape[1:]), Tensor)
    assert_type(x.reshape(-1, d), Tensor[Dyn, D])
    takes(x.dims[0], x.dims[-1], x.shape[:-1], batch)
    return x.reshape(*batch, h, d // h)


def starred(x: Tensor[B, S, D], y: Tensor[*tuple[Any, ...], D]) -> None:
    *batch, d = x.shape
    assert_type(dt.zeros((d, *batch)), Tensor[D, B, S])
    first, *changed = x.shape
    changed.reverse()
    assert_type(dt.zeros((first, *changed)), Tensor[B, *tuple[Any, ...]])
    rows, columns = y.shape
    assert_type(dt.zeros((rows, columns)), Tensor[Dyn, Dyn])
