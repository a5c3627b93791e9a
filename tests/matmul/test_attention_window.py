"""A window gives what the mask of its band does, and touches nothing outside it."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.matmul import scores


def band(queries, keys, window):
    return dt.asarray(abs(np.arange(keys - queries, keys)[:, None] - np.arange(keys)) < window)


def with_gradients(inputs, grad, **options):
    dt.random.seed(1)
    with dt.Tape() as tape:
        tape.watch(*inputs)
        loss = ((y := dt.attention(*inputs, **options)) * grad).sum()
    grads = tape.gradients(loss)
    return [y, *(grads[x] for x in inputs)]


@pytest.mark.parametrize("dtype", [dt.float32, dt.float64])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [1, 7, 64, 150, 10**12])
@pytest.mark.parametrize("lengths", [(300, 300), (1, 300), (3, 70), (140, 290), (290, 140), (0, 9)])
def test_it_is_the_mask_of_a_band(lengths, window, causal, dtype):
    dt.random.seed(0)
    queries, keys = lengths
    shapes = (2, 2, queries, 4), (2, 1, keys, 4), (2, 1, keys, 3), (2, 2, queries, 3)
    *inputs, grad = (dt.random.randn(shape, dtype=dtype) for shape in shapes)
    real = dt.asarray(np.arange(keys) >= np.array([[0], [keys // 3]]))
    options = {"causal": causal, "key_mask": real, "dropout": 0.2 * (window == 7)}
    found = with_gradients(inputs, grad, window=window, **options)
    expected = with_gradients(inputs, grad, mask=band(*lengths, window), **options)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5, strict=True)


def test_a_nan_reaches_only_the_queries_that_see_it():
    q, k, v = (dt.random.randn(1, 100, 4) for _ in range(3))
    k[0, 10] = v[0, 50] = np.nan
    y = np.asarray(dt.attention(q, k, v, causal=True, window=3))
    assert np.flatnonzero(np.isnan(y).any(-1)).tolist() == [10, 11, 12, 50, 51, 52]


def test_the_portable_path_scores_only_the_band():
    x = np.zeros((1, 4096, 1))
    spans = scores.Scores(np, x, x, None, None, None, True, None, 128).spans()
    assert sum((q.stop - q.start) * (k.stop - k.start) for q, k in spans) < 4096 * 256


def test_bad_settings_are_refused():
    x = dt.zeros((1, 2, 4))
    for window in (0, dt.asarray(0)):
        with pytest.raises(dt.ShapeError, match="window must be at least 1"):
            dt.attention(x, x, x, window=window)
    for dropout in (-0.1, 1.5, float("nan"), dt.asarray(0.5)):
        with pytest.raises(ValueError, match="dropout must be a number from 0 to 1"):
            dt.attention(x, x, x, dropout=dropout)


def test_the_weights_of_integer_queries_are_floats():
    x = dt.zeros((1, 3, 4), dtype=dt.int64)
    found = dt.nn.attention_weights(x, x, causal=True, window=2)
    assert found.tolist() == [[[1, 0, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]]]
