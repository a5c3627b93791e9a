"""PyTorch's tensors inside dimtensor's, on the CPU."""

import ml_dtypes
import numpy as np
import pytest
import torch

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import GPT2
from tests.backends import table
from tests.backends.behaviour import *  # noqa: F403
from tests.backends.behaviour import values
from tests.backends.gradients import test_gradients_are_those_on_numpy  # noqa: F401
from tests.backends.hazards import *  # noqa: F403
from tests.backends.training import *  # noqa: F403


@pytest.fixture
def device():
    return "torch"


@pytest.mark.parametrize("row", table.ROWS, ids=table.name_of)
def test_the_table_of_ops(row, device):
    table.check_row(row, device)


def test_gpt2_gives_the_same_greedy_tokens(device):
    model = GPT2.from_pretrained("openai-community/gpt2")
    prompts = [[464, 2068, 7586, 21831, 18045], [40313, 318]]
    expected = model.generate(prompts, max_new_tokens=20)
    assert model.to_device(device).generate(prompts, max_new_tokens=20) == expected
    tokens = model.generate(dt.asarray(prompts[:1], device=device), max_new_tokens=4)
    assert tokens.unwrap().tolist() == [expected[0][:9]]


def test_attention_and_the_norms_are_fused(device):
    x = dt.asarray(values(2, 4, 5, 8), device=device)
    with torch.profiler.profile() as profile:
        dt.attention(x, x[:, :2], x[:, :2], causal=True)
        nn.LayerNorm(8).to_device(device)(x)
        nn.RMSNorm(8).to_device(device)(x)
    ran = {event.name.removeprefix("aten::") for event in profile.events()}
    assert {"scaled_dot_product_attention", "layer_norm", "rms_norm"} <= ran
    assert "exp" not in ran


def test_memory_is_shared_with_pytorch():
    raw = torch.zeros(2, 3)
    x = dt.asarray(raw)
    x[0][::-2] = dt.asarray(torch.tensor([1.0, 2.0]))
    x += 1
    dt.from_dlpack(x)[1] = 9.0
    assert raw.tolist() == np.asarray(x).tolist() == [[3, 1, 2], [9, 9, 9]]
    assert (dt.from_dlpack(raw).device, x.device) == ("cpu", "torch:cpu")
    assert dt.ones(2, device=raw.device).device == "torch:cpu"


def test_a_write_behind_the_tapes_back_is_noticed():
    raw, w = torch.ones(3), nn.parameter(dt.ones(3, device="torch"))
    with dt.Tape() as tape:
        loss = (w * dt.asarray(raw)).sum()
    raw[1:].zero_()
    with pytest.raises(RuntimeError, match="written to"):
        tape.gradients(loss)


def test_pytorchs_own_autograd_passes_through():
    raw = torch.tensor([1.0, 2.0], requires_grad=True)
    y = dt.sum(dt.asarray(raw)[::-1] ** 2 * [1, 10])
    y.unwrap().backward()
    assert (raw.grad.tolist(), y.item()) == ([20, 4], 14)


def test_bfloat16_travels_both_ways():
    x = dt.asarray(torch.tensor([1.5, -2.0], dtype=torch.bfloat16))
    assert (x.dtype, np.asarray(x).tolist()) == (ml_dtypes.bfloat16, [1.5, -2])
    assert (x + x).to_device("cpu").to_device("torch").unwrap().dtype == torch.bfloat16


def test_a_second_device():
    """PyTorch's meta device has no data, but refuses a tensor that was made on the CPU."""
    model = nn.TransformerEncoderLayer(8, 2).eval().to_device("torch:meta")
    x = dt.zeros((2, 3, 8), device="torch:meta")
    assert model(x).unwrap().is_meta
    with pytest.raises(TypeError, match='"torch:meta" and "torch:cpu"'):
        x + dt.zeros(8, device="torch")


def test_errors_name_the_op_and_the_library():
    x = dt.asarray(torch.ones(2, 2, dtype=torch.uint32))
    with pytest.raises(NotImplementedError, match="subtract: PyTorch cannot do this"):
        x - x
    with pytest.raises(np.linalg.LinAlgError):
        dt.linalg.inv(x)
    with pytest.raises(NotImplementedError, match="quantize: PyTorch cannot do this"):
        nn.quantize(nn.Linear(2, 2).to_device("torch"))


def test_dlpack_with_the_options_of_pytorch_2_5(monkeypatch):
    own = torch.Tensor.__dlpack__
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda x, stream=None: own(x, stream=stream))
    x = dt.arange(3.0, device="torch")
    for consumer in (np, dt, torch):
        assert consumer.from_dlpack(x).tolist() == [0, 1, 2]
