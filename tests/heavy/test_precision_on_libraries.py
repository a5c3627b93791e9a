"""Long sums and 16-bit training on the arrays of other libraries."""

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests import long_sums
from tests.test_optim import push

pytestmark = pytest.mark.parametrize("device", ["torch", "jax:cpu", "dask"])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("name", sorted(long_sums.CASES.keys() - {"median", "quantile"}))
def test_a_long_sum_keeps_its_digits(name, dtype, device):
    # Each library has trees of its own, and cov is its matrix product.
    limit = 2 if dtype is not np.float32 else 512 if name == "cov" else 32
    assert long_sums.value_error(name, dtype, 0, device) < limit


def test_small_updates_add_up_and_resume(device):
    def build(value):
        w = nn.parameter(dt.asarray(value, ml_dtypes.bfloat16, device=device))
        return w, dt.optim.AdamW([w], lr=2**-11, weight_decay=0)

    w, optimizer = build([1.0, 1.0])
    push(optimizer, 3)
    twin, resumed = build(w)
    resumed.load_state_dict(optimizer.state_dict())
    twin[0] = 0
    push(resumed, 5)
    assert twin.tolist() == [-5 * 2**-11, 1 - 8 * 2**-11]
