"""Attention with dropout: its mask, its gradients and its memory, on either path."""

import tracemalloc

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.matmul import scores


@pytest.fixture(autouse=True)
def seeded():
    dt.random.seed(0)


def dropped(q, k, v, p, **options):
    dt.random.seed(1)
    return dt.attention(q, k, v, dropout=p, **options)


def factors_of(shape, p, dtype=dt.float32):
    """What each weight is multiplied by: the weights are equal, and the values pick them out."""
    *heads, queries, keys = shape
    q, k = (dt.zeros((*heads, n, 1), dtype=dtype) for n in (queries, keys))
    v = dt.broadcast_to(dt.eye(keys, dtype=dtype), (*heads, keys, keys))
    return dropped(q, k, v, p) * keys


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_weights_are_dropped_independently(p):
    shape = 2, 3, 200, 256
    factors = np.asarray(factors_of(shape, p))
    np.testing.assert_allclose(factors, factors_of(shape, p, dt.float64), rtol=1e-6)
    np.testing.assert_allclose(factors[factors != 0], 1 / (1 - p), rtol=1e-6)
    z = ((factors == 0) - p) / (p * (1 - p)) ** 0.5  # mean 0 and variance 1
    pairs = [z * np.roll(z, 1, axis) for axis in range(4)]
    rectangles = pairs[2] * np.roll(pairs[2], 1, 3)
    for x in (z, *pairs, rectangles):
        assert abs(x.mean()) < 6 * x.size**-0.5
    for lines in (z.reshape(-1, 256), z.reshape(-1, 256).T):
        correlations = lines @ lines.T / lines.shape[1] ** 0.5
        assert correlations[np.triu_indices(len(lines), 1)].std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("dtype", [dt.float32, dt.float64])
@pytest.mark.parametrize("bias_shape", [None, (9, 7), (1, 7), (9, 1), (1, 4, 9, 7), (2, 1, 1, 7)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("p", [0.0, 0.3])
@pytest.mark.parametrize("window", [None, 2])
def test_it_is_dropout_of_the_weights(monkeypatch, window, p, causal, bias_shape, dtype):
    monkeypatch.setattr(scores, "BLOCK_SCORES", 1)
    shapes = [(2, 4, 9, 2), (2, 2, 7, 2), (2, 2, 7, 3), *filter(None, [bias_shape])]
    q, k, v, *bias = inputs = [dt.random.randn(shape, dtype=dtype) for shape in shapes]
    options = {"causal": causal, "window": window, "key_mask": dt.random.bernoulli(0.8, (2, 7))}
    options["bias"] = bias[0] if bias else None
    grad, factors = dt.random.randn(2, 4, 9, 3), factors_of((2, 4, 9, 7), p, dtype)

    def results(attend):
        with dt.Tape() as tape:
            tape.watch(*inputs)
            loss = ((y := attend()) * grad).sum()
        grads = tape.gradients(loss)
        return [y, *(grads[x] for x in inputs)]

    found = results(lambda: dropped(q, k, v, p, **options))
    expected = results(
        lambda: (nn.attention_weights(q, k, **options) * factors) @ dt.repeat(v, 2, axis=1)
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("wrap", [lambda layer: layer, dt.compile], ids=["eager", "compiled"])
def test_the_layer_draws_anew_in_each_call_and_a_seed_repeats_it(wrap):
    layer, x = nn.MultiheadAttention(8, 2, dropout=0.5), dt.random.randn(1, 6, 8)
    run = wrap(layer)
    dt.random.seed(1)
    outputs = [np.asarray(run(x)) for _ in range(3)]
    assert len({y.tobytes() for y in outputs}) == 3
    dt.random.seed(1)
    np.testing.assert_allclose([np.asarray(layer(x)) for _ in range(3)], outputs, atol=1e-6)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("learns_bias", [False, True])
def test_training_never_holds_all_the_scores(monkeypatch, dropout, learns_bias):
    monkeypatch.setattr(scores, "BLOCK_SCORES", 1 << 15)
    length, layer = 1500, nn.MultiheadAttention(4, 1, dropout)
    x, bias = dt.random.randn(1, length, 4), nn.parameter(dt.zeros((1, length)))
    tracemalloc.start()
    try:
        with dt.Tape() as tape:
            loss = layer(x, bias=bias if learns_bias else None).sum()
        tape.gradients(loss)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * length**2  # half of one float32 matrix of scores


def test_16_bit_gradients_are_computed_in_32():
    def gradient(dtype):
        x = dt.asarray([[[300.0, 300.0], [300.0, 301.0]]], dtype=dtype)
        with dt.Tape() as tape:
            tape.watch(v := x / 300)
            loss = dt.attention(x, x, v).sum()
        return tape.gradients(loss)[v]

    np.testing.assert_allclose(gradient(dt.float16), gradient(dt.float64), atol=1e-3)
