"""Ops that models written for PyTorch reach for."""

import numpy as np

import dimtensor as dt
from dimtensor import nn
from tests.table.layers import like
from tests.table.row import Row, call


def draw_index_add(d):
    x = d.array(d.shape(1, 3, least=1), "if")
    axis = d.axis(x.ndim)
    indices = d.array(d.shape(0, 2), "i", low=-x.shape[axis], high=x.shape[axis])
    return call(x, indices, d.array(x.take(indices, axis).shape, x.dtype), axis=axis)


def index_add(x, indices, values, axis):
    total = x.copy()
    np.add.at(total, (*[slice(None)] * (axis % x.ndim), indices), values)
    return total


def draw_normalize(d):
    x = d.array(d.shape(1, 3))
    return call(x, axis=d.axis(x.ndim), eps=d.choice(1e-12, 2.5))


ROWS = [
    Row(
        dt.index_add,
        index_add,
        draw_index_add,
        ("dt.index_add(nd, int_bs, bsd)", "Tensor[N, D]"),
    ),
    Row(
        nn.normalize,
        like(lambda x, axis, eps: x / np.maximum(np.linalg.norm(x, axis=axis, keepdims=True), eps)),
        draw_normalize,
        ("dt.nn.normalize(bsd)", "Tensor[B, S, D]"),
    ),
]
