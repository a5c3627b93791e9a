"""Streams of random numbers, and the distributions that NumPy does not have."""

import json
import pickle

import numpy as np
import pytest

import dimtensor as dt
from tests.ops.named import Batch, Seq, dims


def test_a_seed_repeats_draws_weights_and_dropout():
    def run(seed):
        dt.random.seed(seed)
        layer, dropout = dt.nn.Linear(4, 8), dt.nn.Dropout(0.5)
        return dropout(layer(dt.random.randn(3, 4))).tolist()

    assert run(1) == run(1) != run(2)


def test_a_state_resumes_the_stream_through_json():
    dt.random.random(3)  # leaves half of a 64-bit word unused
    saved = json.dumps(dt.random.get_state())
    expected = dt.random.random(5).tolist()
    dt.random.set_state(json.loads(saved))
    assert dt.random.random(5).tolist() == expected


def test_a_generator_is_numpys_stream_and_apart_from_the_others():
    before, rng = dt.random.get_state(), dt.random.default_rng(7)
    twin = pickle.loads(pickle.dumps(rng))
    expected = np.random.default_rng(7).integers(0, 100, 6).tolist()
    assert rng.integers(0, 100, 6).tolist() == twin.integers(0, 100, 6).tolist() == expected
    assert dt.random.get_state() == before


def test_sizes_carry_their_names_and_floats_are_float32():
    size = (Batch(2), Seq(3))
    random = dt.random
    for x in (random.normal(size=size), random.uniform(0, np.float64(2), size), random.rand(size)):
        assert (dims(x), x.dtype) == ("Batch(2) Seq(3)", dt.float32)
    assert dims(random.permutation(Seq(3))) == dims(random.choice([1, 2], Seq(3))) == "Seq(3)"


def test_categorical_follows_the_softmax():
    chances = np.array([0, 0.1, 0.6, 0, 0.3, 0])
    with np.errstate(divide="ignore"):
        logits = dt.broadcast_to(dt.asarray(np.log(chances) + 1000), (20000, 6))
    shares = np.bincount(dt.random.categorical(logits), minlength=6) / 20000
    np.testing.assert_allclose(shares, chances, rtol=0.06)


def test_half_precision_draws_stay_below_one():
    x = dt.random.random(50000, dt.float16)
    assert float(x.max()) < 1
    assert abs(np.mean(np.asarray(x), dtype=float) - 0.5) < 0.01


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: dt.random.normal(dt.zeros(3), size=2), dt.ShapeError, "3 and 2"),
        (lambda: dt.random.normal((2, 3)), dt.ShapeError, "size="),
        (lambda: dt.random.uniform((2, 3)), dt.ShapeError, "size="),
        (lambda: dt.random.normal(0, -1), ValueError, "negative"),
        (lambda: dt.random.random(2, dt.int32), TypeError, "float"),
        (lambda: dt.random.randn(2, dtype=dt.int32), TypeError, "float"),
        (lambda: dt.random.integers(0, 2.5), TypeError, "ints"),
        (lambda: dt.random.bernoulli(1.5), ValueError, "between 0 and 1"),
        (lambda: dt.random.choice(3, 4, replace=False), dt.ShapeError, "4 of 3"),
        (lambda: dt.random.choice(3, p=dt.ones(2) / 2), dt.ShapeError, "one probability"),
        (lambda: dt.random.categorical(dt.asarray([0, np.nan])), ValueError, "NaN"),
        (lambda: dt.random.categorical(dt.full(2, -np.inf)), ValueError, "-inf"),
    ],
)
def test_bad_arguments_are_named(draw, error, message):
    with pytest.raises(error, match=message):
        draw()


def test_a_stream_serves_as_rng_and_as_a_seed():
    expected, stream = np.random.default_rng(3).integers(99, size=12), dt.random.default_rng(3)
    drawn = [
        dt.random.integers(99, size=4, rng=stream),
        stream.integers(99, size=4),
        dt.random.default_rng(stream).integers(99, size=4),
    ]
    assert dt.concat(drawn).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", [0, 7])
@pytest.mark.parametrize("draw", [dt.random.normal, dt.random.poisson])
def test_a_seed_given_as_rng_is_refused(draw, seed):
    with pytest.raises(TypeError, match="rng must be a generator"):
        draw(size=2, rng=seed)
