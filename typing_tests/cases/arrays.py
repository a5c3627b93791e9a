from typing import TypeVar, assert_type

import dimtensor as dt
import numpy as np
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor

M = TypeVar("M")
N = TypeVar("N")


def least_squares(a: Tensor[M, N], b: Tensor[M], square: Tensor[N, N]) -> None:
    solution, residuals, rank, values = dt.linalg.lstsq(a, b)
    assert_type(solution, Tensor[N])
    assert_type(residuals, Tensor[Dyn])
    assert_type(rank, IntTensor[()])
    assert_type(values, Tensor[Dyn])
    assert_type(dt.linalg.lstsq(square, a.T).singular_values, Tensor[N])
    dt.linalg.lstsq(a, solution)  # E: shape: the rows of the two sides differ, M and N
    dt.linalg.inv(a)  # E: shape: the matrix must be square


def decompositions(a: Tensor[M, N]) -> None:
    u, s, vh = dt.linalg.svd(a, full_matrices=False)
    assert_type((u * s) @ vh, Tensor[M, N])


def in_place(x: Tensor[M], y: Tensor[N], ids: IntTensor[M], mask: BoolTensor[M]) -> None:
    x *= ids
    mask &= x > 0
    assert_type(x, Tensor[M])
    x += y  # E: shape: differ, M and N
    ids /= 2  # E: shape: a float result does not fit in int data


def operands(x: Tensor[M], y: Tensor[N], ids: IntTensor[M]) -> None:
    assert_type(np.float64(2) * x, Tensor[M])
    assert_type(x * [1, 2], Tensor[M])
    assert_type(dt.power(ids, 2), IntTensor[M])
    assert_type(ids.sum().item(), int)
    dt.where(x, x, 0)  # E: shape: to be a BoolTensor
    dt.allclose(x, y)  # E: shape: differ, M and N
