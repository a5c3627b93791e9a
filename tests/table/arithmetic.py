import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def two(draw):
    shape, dtype = draw.shape(), draw.dtype("if")
    return call(*(draw.array(draw.broadcastable(shape), dtype) for _ in range(2)))


ROWS = [
    Row(dt.add, np.add, two, ("dt.add(bsd, d)", "Tensor[B, S, D]")),
    Row(dt.multiply, np.multiply, two, ("dt.multiply(int_bs, 2)", "IntTensor[B, S]")),
]
