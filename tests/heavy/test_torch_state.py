"""`nn.load` of a PyTorch state dict, as PyTorch hands it over."""

import ml_dtypes
import numpy as np
import pytest
import torch

from dimtensor import nn


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("keep_vars", [False, True])
def test_every_float_is_widened_exactly(dtype, keep_vars):
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)).to(dtype)
    ours = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    nn.load(ours, theirs.state_dict(keep_vars=keep_vars))
    for key, x in theirs.state_dict().items():
        assert ours.state_dict()[key].tolist() == x.tolist()


def test_bfloat16_stays_bfloat16_and_is_not_rounded_to_float16():
    state = {"weight": torch.tensor([[1e30], [-3.0]], dtype=torch.bfloat16).T}
    nn.load(ours := nn.Linear(2, 1, bias=False).astype(ml_dtypes.bfloat16), state)
    assert np.asarray(ours.weight).astype(float).tolist() == state["weight"].tolist()
    with pytest.raises(nn.CheckpointError, match="weight is bfloat16, but float16"):
        nn.load(nn.Linear(2, 1, bias=False).astype(np.float16), state)


def test_a_layer_that_was_compiled():
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
    theirs[1] = torch.compile(theirs[1], backend="eager")
    nn.load(ours := nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)), theirs.state_dict())
    assert ours[1].weight.tolist() == theirs[1].weight.tolist()
