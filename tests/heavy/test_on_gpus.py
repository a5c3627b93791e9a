"""The tests of the other libraries, on each GPU that there is. Without one, they skip.

Each library has its default settings.
"""

import importlib.util

import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import dimtensor as dt
from dimtensor.models import GPT2, Llama
from tests.backends import gradients, table
from tests.backends.behaviour import *  # noqa: F403
from tests.backends.behaviour import assert_close, values
from tests.backends.hazards import *  # noqa: F403
from tests.backends.training import *  # noqa: F403
from tests.models import tiny

PRESENT = {
    "torch:cuda": torch.cuda.is_available(),
    "torch:mps": torch.backends.mps.is_available(),
    "jax:gpu": jax.default_backend() == "gpu",
    "cupy": importlib.util.find_spec("cupy") and importlib.import_module("cupy").is_available(),
}


@pytest.fixture(params=[name for name, present in PRESENT.items() if present])
def device(request):
    return request.param


@pytest.mark.parametrize("row", table.ROWS, ids=table.name_of)
def test_the_table_of_ops(row, device):
    """A GPU may lack a kernel, but gives no wrong result."""
    if (outcome := table.outcome(row, device)) != "yes":
        pytest.skip(f"{table.name_of(row)} on {device}: {outcome}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", gradients.ROWS, ids=table.name_of)
def test_gradients_are_those_on_numpy(row, device):
    if dt.zeros((), dt.float64, device=device).dtype != dt.float64:
        pytest.skip("it has no float64")
    gradients.test_gradients_are_those_on_numpy(row, device)


@pytest.mark.parametrize("cls", [GPT2, Llama])
def test_generate_gives_the_same_greedy_tokens(device, cls, tmp_path):
    model = cls.from_pretrained(tiny.write(tmp_path, cls.__name__.lower()))
    prompts = [[5, 36, 0, 11], [1, 2]]
    expected = model.generate(prompts, max_new_tokens=4)
    assert model.to_device(device).generate(prompts, max_new_tokens=4) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("queries", [1, 77, 333])
def test_attention_at_sizes_that_reach_the_fused_kernels(device, dtype, queries):
    arrays = [
        values(2, 6, queries, 64),
        values(2, 2, 333, 64, seed=1),
        values(2, 2, 333, 64, seed=2),
    ]
    keep, bias = values(2, 333) > 0, values(2, 6, queries, 333).astype(dtype)
    keep[1, :300] = False

    def attend(device, wide, **options):
        q, k, v = (dt.asarray(x.astype(dtype).astype(wide), device=device) for x in arrays)
        masks = {name: dt.asarray(x, device=device) for name, x in options.items()}
        return dt.attention(q, k, v, causal=True, **masks).astype(dt.float32)

    for options in ({}, {"key_mask": keep}, {"bias": bias}, {"mask": bias[0, 0] > 0}):
        found, expected = attend(device, dtype, **options), attend("cpu", np.float32, **options)
        assert_close(found, expected, device, 1e-5 if dtype is np.float32 else 3e-2)


def test_data_passes_between_the_libraries(device):
    x = dt.asarray(values(3, 4), device=device).T
    for other in filter(PRESENT.get, PRESENT):
        assert_close(x.to_device(other), values(3, 4).T, other)
    np.testing.assert_array_equal(torch.from_dlpack(x.copy()).cpu(), values(3, 4).T)
