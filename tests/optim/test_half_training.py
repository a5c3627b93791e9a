"""A model with 16-bit weights trains as its float32 twin does."""

import copy
import gc

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.core.weights import masters

each_half = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


class Net(nn.Module):
    """It uses weights whole, sliced, transposed and tied."""

    def __init__(self):
        self.embed = nn.Embedding(11, 8)
        self.attention = nn.MultiheadAttention(8, 2)
        self.norm = nn.LayerNorm(8)
        self.conv = nn.Conv1d(5, 5, 3, padding=1)

    def __call__(self, ids):
        x = self.embed(ids)
        return self.conv(self.norm(self.attention(x, x[:, :3]))) @ self.embed.weight.T


def twins(dtype):
    dt.random.seed(0)
    narrow = Net().astype(dtype)
    return narrow, copy.deepcopy(narrow).astype(dt.float32)


def gradients(model, scale=1.0):
    ids = dt.arange(10).reshape(2, 5)
    with dt.Tape() as tape:
        loss = nn.cross_entropy(model(ids), ids) * scale
    return tape.gradients(loss)


def moments(model, grads):
    optimizer = dt.optim.SGD(model.parameters(), momentum=0.9)
    optimizer.step(grads)
    state = optimizer.state_dict()
    return np.concatenate(
        [
            np.ravel(x)
            for key, x in state.items()
            if key[0].isdigit() and x.ndim and "master" not in key
        ]
    )


@each_half
@pytest.mark.parametrize("scale", [1e-9, 1e7])
def test_an_optimizer_gets_gradients_that_are_beyond_float16(dtype, scale):
    found, expected = (moments(model, gradients(model, scale)) / scale for model in twins(dtype))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@each_half
def test_gradients_add_up_over_many_batches(dtype):
    w = nn.parameter(dt.ones(2, dtype=dtype))
    with dt.Tape() as tape:
        loss = w.sum()
    one = tape.gradients(loss)
    mean = sum([one] * 4096) / 4096
    assert (mean[w].dtype, mean[w].tolist()) == (dtype, [1, 1])


@each_half
def test_looking_at_a_gradient_changes_nothing_and_writing_to_it_counts(dtype):
    model, _ = twins(dtype)
    grads = gradients(model)
    norm = grads.norm()
    assert all(g.dtype == dtype for _, g in grads.items())
    assert grads.norm() == norm
    for _, g in grads.items():
        g[:][...] = 0
    assert grads.norm() == 0
    grads[model.norm.bias] = dt.full(8, 1e-12)
    assert grads.norm() == pytest.approx(1e-12 * 8**0.5, rel=1e-5)


@each_half
@pytest.mark.parametrize("compiled", [False, True])
def test_small_updates_in_place_add_up(dtype, compiled):
    def descend(w):
        w -= 1e-4
        return w + 0

    w = nn.parameter(dt.ones(3, dtype=dtype))
    step = dt.compile(descend) if compiled else descend
    for _ in range(1000):
        step(w)
    np.testing.assert_allclose(w.tolist(), 0.9, atol=3e-3)
    w[0] = 4
    step(w)
    np.testing.assert_allclose(w.tolist(), [4, 0.9, 0.9], atol=3e-3)


@each_half
def test_a_moving_average_moves_while_its_model_runs(dtype):
    average, model = nn.Linear(4, 64).astype(dtype), nn.Linear(4, 64).astype(dtype)
    average.weight[...], model.weight[...] = 1, 1.5
    for _ in range(300):
        for a, p in zip(average.parameters(), model.parameters(), strict=True):
            a += (1 - 0.9995) * (p - a)
        average(dt.ones((1, 4)))  # which packs the weight
    np.testing.assert_allclose(average.weight.tolist(), 1.5 - 0.5 * 0.9995**300, atol=5e-3)


def test_a_master_is_kept_only_for_a_living_weight_that_is_updated_again():
    w = nn.parameter(dt.ones(3, dtype=dt.float16))
    w += 1
    assert masters._MASTERS[key := id(w)] is None
    w += 1
    del w
    gc.collect()
    assert key not in masters._MASTERS
