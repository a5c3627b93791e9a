from functools import partial
from typing import assert_type

import dimtensor as dt
from dimtensor import Const, Tensor, nn

from typing_tests.cases.names import B, Batch, D


@dt.compile
def flipped(x: Tensor[B, D]) -> Tensor[D, B]:
    return x.T


x = dt.zeros((Batch(2), 3))
layer = dt.compile(nn.Linear(3, 5))

assert_type(flipped(x), Tensor[Const[3], Batch])
assert_type(flipped.graph(x), str)
assert_type(layer(x), Tensor[Batch, Const[5]])
assert_type(partial(layer, x)(), Tensor[Batch, Const[5]])
flipped(x[0])  # E: shape: the ranks differ
layer(x.T)  # E: shape: 3 in the layer
dt.infer_shape(flipped, dt.spec((Batch, 3)))
