"""The tests of the other libraries, on each GPU that there is. Without one, they skip."""

import importlib.util

import jax
import pytest
import torch

from tests.heavy.test_on_torch import test_gpt2_gives_the_same_greedy_tokens  # noqa: F401
from tests.libraries import table
from tests.libraries.behaviour import *  # noqa: F403
from tests.libraries.training import *  # noqa: F403

PRESENT = {
    "torch:cuda": torch.cuda.is_available(),
    "torch:mps": torch.backends.mps.is_available(),
    "jax:gpu": jax.default_backend() == "gpu",
    "cupy": importlib.util.find_spec("cupy") and importlib.import_module("cupy").is_available(),
}


@pytest.fixture(params=PRESENT)
def device(request):
    if not PRESENT[request.param]:
        pytest.skip(f"no GPU for {request.param}")
    with jax.default_matmul_precision("highest"):
        yield request.param


def test_the_table_of_ops(device):
    """A GPU lacks some kernels, as for products of integers, but gives no wrong result."""
    outcomes = [table.outcome(row, device) for row in table.ROWS]
    assert outcomes.count("no") < len(outcomes) // 10
