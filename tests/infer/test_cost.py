"""The FLOPs in `nn.summary`, against counts by hand."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn


class Batch(dt.Dim): ...


def flops(function, *shapes):
    class Net(nn.Module):
        def __call__(self, *args):
            return function(*args)

    return nn.summary(Net(), *map(dt.spec, shapes)).flops


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: dt.tensordot(a, b, 1),
        lambda a, b: dt.tensordot(a, b, (1, 0)),
        lambda a, b: dt.tensordot(b, a, ([0], [-1])),
        lambda a, b: dt.linalg.tensordot(a, b, axes=1),
        lambda a, b: dt.dot(a, b),
        lambda a, b: dt.inner(a, b.T),
        lambda a, b: dt.vecdot(a[:, :, None], b, axis=-2),
        lambda a, b: dt.einsum("ij,jk", a, b),
        lambda a, b: dt.einsum("...j,jk->...k", a, b),
        lambda a, b: nn.linear(a, b.T),
        lambda a, b: a @ np.ones((3, 5), np.float32),
    ],
)
@pytest.mark.parametrize("rows", [2, Batch])
def test_every_spelling_of_a_matrix_product_counts_the_same(product, rows):
    assert flops(product, (rows, 3), (3, 5)) == flops(dt.matmul, (rows, 3), (3, 5))
    assert flops(dt.matmul, (2, 3), (3, 5)) == 2 * 2 * 3 * 5


@pytest.mark.parametrize(
    ("function", "shapes", "terms"),
    [
        (dt.tensordot, [(2, 3, 5), (3, 5, 7)], 2 * 3 * 5 * 7),
        (lambda a, b: dt.tensordot(a, b, 0), [(2, 3), (5,)], 2 * 3 * 5),
        (lambda b: np.ones((2, 3), np.float32) @ b, [(3, 5)], 2 * 3 * 5),
        (dt.dot, [(2, 3), ()], 2 * 3),
        (dt.outer, [(2,), (3,)], 2 * 3),
        (dt.kron, [(2, 3), (5, 7)], 2 * 3 * 5 * 7),
        (dt.vdot, [(2, 3), (2, 3)], 2 * 3),
        (dt.linalg.cross, [(5, 3), (5, 3)], 5 * 3 * 2),
        (lambda a: dt.linalg.matrix_power(a, 5), [(2, 7, 7)], 3 * 2 * 7**3),
        (dt.convolve, [(3,), (11,)], 3 * 11),
        (dt.correlate, [(11,), (3,)], 9 * 3),
        (dt.cov, [(3, 11)], 3 * 3 * 11),
        (dt.polyval, [(3,), (11,)], 3 * 11),
        (nn.attention_weights, [(2, 3, 5), (2, 7, 5)], 2 * 3 * 7 * 5),
        (dt.attention, [(2, 3, 5), (2, 7, 5), (2, 7, 11)], 2 * 3 * 7 * (5 + 11)),
        (nn.conv_transpose2d, [(1, 2, 5, 5), (2, 7, 3, 3)], 2 * 25 * 7 * 9),
        (lambda *x: dt.einsum("ij,jk,kl", *x), [(2, 3), (3, 5), (5, 7)], 2 * 3 * 5 + 2 * 5 * 7),
    ],
)
def test_a_product_counts_two_for_each_term(function, shapes, terms):
    assert flops(function, *shapes) == 2 * terms


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: x.sum(axis=0, keepdims=True), 15),
        (lambda x: dt.cumsum(x, axis=0), 15),
        (lambda x: dt.maximum(x[0], x), 15),
        (lambda x: dt.einsum("ij->i", x), 15),
        (lambda x: dt.einsum("ij->ji", x), 0),
        (lambda x: x.__setitem__(0, 1.0), 0),
    ],
)
def test_other_arithmetic_counts_once_and_moving_data_not_at_all(function, wanted):
    assert flops(function, (3, 5)) == wanted
