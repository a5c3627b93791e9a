"""Long sums and 16-bit training on the arrays of other libraries."""

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.ops import long_sums
from tests.optim.test_optim import push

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


def test_a_rule_of_the_users_adds_up_too(device):
    w = nn.parameter(dt.ones(2, ml_dtypes.bfloat16, device=device))
    for _ in range(9):
        w -= 2**-11
    assert w.tolist() == [1 - 2**-8] * 2


def test_integers_are_not_rounded_before_an_offset_is_taken(device):
    stamps = dt.asarray([1_700_000_001, 1_700_000_003], device=device)
    for found in (stamps - 1_700_000_000.5, -1_700_000_000.5 + stamps):
        assert (found.tolist(), found.dtype) == ([0.5, 2.5], dt.float32)
    assert (dt.asarray(-1.7e9, device=device) - -stamps).tolist() == [1, 3]
