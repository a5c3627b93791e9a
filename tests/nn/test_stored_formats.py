"""Each checkpoint in fixtures/ was written by a release, and must open whole in every later one.

Never rewrite one. A new format version adds a file, with the function that wrote it.
"""

import importlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import _moved, nn

FIXTURES = Path(__file__).parents[1] / "fixtures"
START = np.arange(6, dtype="f4").reshape(3, 2)
GRADIENT = np.array([[1, -2], [3, -4], [5, -6]], "f4")
FIRST_BATCH = [4, 0]


class Tied(nn.Module):
    def __init__(self):
        self.tokens = nn.Embedding(3, 2)
        self.head = nn.Linear(2, 3, bias=False)
        self.head.weight = self.tokens.weight
        self.seen = nn.buffer(dt.asarray([0, 0]))


def fresh(lr, seed):
    model = Tied()
    optimizer = dt.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.0)
    return model, optimizer, dt.optim.Batches(6, 2, seed=seed)


def step(model, optimizer, gradient):
    with dt.Tape() as tape:
        loss = (model.head.weight * gradient).sum()
    optimizer.step(tape.gradients(loss))


def write_fixture(path):
    model, optimizer, batches = fresh(lr=0.1, seed=1)
    model.tokens.weight[...], model.seen[...] = START, dt.asarray([7, 9])
    step(model, optimizer, GRADIENT)
    assert next(iter(batches)).tolist() == FIRST_BATCH
    dt.random.seed(5)
    nn.save(model, path, optimizer=optimizer, batches=batches)


@pytest.mark.parametrize("name", ["checkpoint-v1.safetensors"])
def test_a_released_checkpoint_resumes(name):
    model, optimizer, batches = fresh(lr=0.7, seed=2)
    nn.load(model, FIXTURES / name, optimizer=optimizer, batches=batches)
    assert dt.random.get_state() == np.random.default_rng(5).bit_generator.state
    assert model.seen.tolist() == [7, 9] and model.head.weight is model.tokens.weight
    assert sorted(FIRST_BATCH + [i for rows in batches for i in rows.tolist()]) == [*range(6)]
    after_one = START - 0.1 * np.sign(GRADIENT)
    np.testing.assert_allclose(model.head.weight, after_one, atol=1e-6)

    step(model, optimizer, np.ones_like(GRADIENT))  # Adam's second step, from its definition
    mean = (0.9 * 0.1 * GRADIENT + 0.1) / (1 - 0.9**2)
    square = (0.999 * 0.001 * GRADIENT**2 + 0.001) / (1 - 0.999**2)
    np.testing.assert_allclose(model.head.weight, after_one - 0.1 * mean / square**0.5, atol=1e-5)


class Implying(nn.Module):
    """The release that wrote its fixture saved and trained `w` alone."""

    def __init__(self):
        shift = nn.parameter(dt.zeros(2))
        self.shifted = lambda x: x + shift
        self.scale = dt.exp(nn.parameter(dt.zeros(2)))
        self.w = nn.parameter(dt.zeros((3, 2)))
        self.start, self.positive = self.w.copy(), self.w > 0


def fresh_pair(lr, seed):
    models = {"first": Implying(), "second": Implying()}
    parameters = [p for model in models.values() for p in model.parameters()]
    return models, dt.optim.SGD(parameters, lr=lr, momentum=0.5), dt.optim.Batches(6, 2, seed=seed)


def step_pair(models, optimizer):
    with dt.Tape() as tape:
        first, second = (model.shifted(model.w * model.scale) for model in models.values())
        loss = ((first + 2 * second) * GRADIENT).sum()
    optimizer.step(tape.gradients(loss))


def write_pair_fixture(path):
    models, optimizer, batches = fresh_pair(lr=1.0, seed=1)
    step_pair(models, optimizer)
    assert next(iter(batches)).tolist() == FIRST_BATCH
    dt.random.seed(5)
    nn.save(models, path, optimizer=optimizer, batches=batches)


def test_a_released_checkpoint_resumes_without_what_a_model_only_implies():
    models, optimizer, batches = fresh_pair(lr=0.7, seed=2)
    path = FIXTURES / "checkpoint-v1-implied.safetensors"
    with pytest.warns(UserWarning, match=r"without first\.start, .*second\.scale\.source"):
        nn.load(models, path, optimizer=optimizer, batches=batches)
    assert dt.random.get_state() == np.random.default_rng(5).bit_generator.state
    assert sorted(FIRST_BATCH + [i for rows in batches for i in rows.tolist()]) == [*range(6)]
    step_pair(models, optimizer)
    for factor, model in enumerate(models.values(), start=1):
        np.testing.assert_allclose(model.w, -(1 + 1.5) * factor * GRADIENT)
        np.testing.assert_allclose(model.shifted(0), -factor * GRADIENT.sum(axis=0))
    with pytest.raises(nn.CheckpointError, match="missing: w"):
        nn.load(Implying(), {"start": START})


class Small(nn.Module):
    def __init__(self):
        self.tokens, self.mix = nn.Embedding(3, 35), nn.Linear(35, 35)
        self.head = nn.Linear(35, 3, bias=False)
        self.head.weight = self.tokens.weight


# Values that 8 and 4 bits hold as they are, with another scale in each row and each group.
STEPS = np.where(np.arange(35) < 32, 0.375, -1.25) * np.arange(1, 36)[:, None]
TOKENS = (np.arange(105).reshape(3, 35) * 37 % 255 - 127) * STEPS[:3]
MIX = (np.arange(1225).reshape(35, 35) * 7 % 16 - 8) * STEPS


def write_quantized_fixture(path):
    model = Small()
    model.tokens.weight[...], model.mix.weight[...] = TOKENS.astype("f4"), MIX.astype("f4")
    model.mix.bias[...] = dt.arange(35.0)
    nn.save(nn.quantize(model, bits=4), path)


def test_a_released_checkpoint_with_quantized_weights_opens():
    nn.load(model := Small(), FIXTURES / "checkpoint-v2.safetensors")
    assert [x._levels().bits for x in (model.tokens.weight, model.mix.weight)] == [8, 4]
    np.testing.assert_array_equal(model.head.weight, TOKENS)
    np.testing.assert_array_equal(model.mix.weight, MIX)
    assert model.mix.bias.tolist() == [*range(35)] and model.head.weight is model.tokens.weight


def test_a_pickle_of_the_first_release_opens():
    """It holds layers with ops as attributes, a compiled one, and what each gave for `x`."""
    stored = pickle.loads((FIXTURES / "pickle-0.1.0.pkl").read_bytes())
    x = stored["x"]
    np.testing.assert_array_equal(stored["top"].values, x.max(axis=-1, keepdims=True))
    assert set(stored["calls"]) == {"sequential", "encoder", "compiled", "rotary"}
    for layer, expected in stored["calls"].values():
        np.testing.assert_allclose(layer(x), expected, atol=1e-5)


def test_each_moved_module_is_found():
    for old, new in _moved.MOVED.items():
        assert importlib.import_module(old).__name__ == new
