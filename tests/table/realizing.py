import numpy as np

import dimtensor as dt
from dimtensor.ops.shaping.realizing import realize
from tests.table.row import Row, call


def cast(draw):
    x = draw.array(dtype="bif")
    dims = tuple(draw.choice(dt.Const[size], dt.Dyn) for size in x.shape)
    return call(x, draw.choice(x.shape, dt.Tensor[dims]))


ROWS = [
    Row(realize, lambda x, _: np.array(x), cast, ("bs.realize((size_n, size_d))", "Tensor[N, D]"))
]
