"""Sums that are long, far from 0 or of 16-bit floats, against float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.ops import long_sums
from tests.ops.long_sums import CASES, DTYPES, data, error, gradient

HALVES = [np.float16, ml_dtypes.bfloat16]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.__name__)


@each_dtype
@pytest.mark.parametrize("name", CASES)
def test_a_long_sum_keeps_its_digits(name, dtype):
    assert max(long_sums.value_error(name, dtype, axis) for axis in (0, 1)) < 4


@each_dtype
@pytest.mark.parametrize("name", "mean var std nanstd norm softmax log_softmax rms_norm".split())  # noqa: SIM905
def test_so_does_its_gradient(name, dtype):
    function, x = CASES[name][0], data(dtype, 0)
    # The mean that a spread's gradient takes off is itself rounded to float32, near 1000.
    limit = 200 if name in ("var", "std") and dtype is np.float32 else 4
    assert error(gradient(function, x, 0), gradient(function, x.astype(np.float64), 0)) < limit


def layouts(x):
    yield x
    yield np.asfortranarray(x)
    yield x[::-1, :, ::2]
    yield x.transpose(1, 0, 2)
    yield np.broadcast_to(x[:1], x.shape)


@pytest.mark.parametrize("shape", [(4099, 3, 4), (31, 30, 29), (2, 1, 20_000), (640, 1, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_every_set_of_axes_in_every_layout(shape, keepdims):
    whole = np.random.default_rng(0).normal(1000, 1, shape).astype(np.float32)
    axes = [None, -1, *(c for n in (0, 1, 2, 3) for c in itertools.combinations(range(3), n))]
    pairs = [(dt.sum, np.sum), (dt.var, np.var), (dt.linalg.vector_norm, np.linalg.vector_norm)]
    for x, axis, (ours, theirs) in itertools.product(layouts(whole), axes, pairs):
        found = ours(dt.asarray(x), axis=axis, keepdims=keepdims)
        expected = theirs(x.astype(np.float64), axis=axis, keepdims=keepdims)
        dt.testing.assert_close(found.astype(dt.float64), expected, rtol=1e-5, atol=1e-9)


def test_complex_sums_and_a_given_dtype():
    x = data(np.float32, 0)
    exact = x.sum(axis=0, dtype=np.float64)
    np.testing.assert_allclose(dt.sum(x * (1 + 1j), axis=0), exact * (1 + 1j), rtol=2e-7)
    assert error(dt.sum(x.astype(np.float64), axis=0, dtype=dt.float32), exact) < 1
    assert error(dt.mean(x, axis=0, dtype=dt.float32), exact / len(x)) < 1
    assert dt.sum(dt.ones(3000, dt.int32), dtype=ml_dtypes.bfloat16).item() == 3008


@each_dtype
def test_a_long_product(dtype):
    x = np.random.default_rng(0).normal(1, 0.01, (5000, 2)).astype(dtype)
    assert error(dt.prod(x, axis=0), x.astype(np.float64).prod(axis=0)) < 1
    assert error(dt.cumprod(x, axis=0), x.astype(np.float64).cumprod(axis=0)) < 1


@each_dtype
def test_the_methods_of_a_ufunc(dtype):
    x = (data(dtype, 0) * 2**-7).astype(dtype)  # an older NumPy widens bfloat16
    for method in ("reduce", "accumulate"):
        found = getattr(dt.add, method)(dt.asarray(x))
        assert found.dtype == dtype
        assert error(found, getattr(np.add, method)(x.astype(np.float64))) < 1


ROWS = 100_001
IDS = dt.zeros(ROWS, dtype=dt.int64)
WEIGHTS = {
    "broadcast": ((3,), lambda x, w: x + w),
    "linear's bias": ((3,), lambda x, w: nn.linear(x, dt.eye(3, dtype=x.dtype), w)),
    "linear's weight": ((3, 3), nn.linear),
    "layer_norm's bias": ((3,), lambda x, w: nn.layer_norm(x, None, w)),
    "rms_norm's weight": ((3,), nn.rms_norm),
    "embedding": ((2, 3), lambda x, w: nn.embedding(IDS, w)),
    "index": ((2, 3), lambda x, w: w[IDS]),
    "conv1d": ((3, 3, 1), lambda x, w: nn.conv1d(x.T[None], w)[0].T),
    "prelu": ((3,), lambda x, w: nn.prelu(-x, w)),
    "tile": ((1, 3), lambda x, w: dt.tile(w, (ROWS, 1))),
}


@each_dtype
@pytest.mark.parametrize("name", WEIGHTS)
def test_a_weights_gradient_adds_up_a_long_batch(name, dtype):
    shape, function = WEIGHTS[name]

    def found(x):
        w = nn.parameter(dt.ones(shape, dtype=x.dtype))
        with dt.Tape() as tape:
            loss = (function(x, w).astype(dt.float64) * x.astype(dt.float64)).sum()
        return np.asarray(tape.gradients(loss)[w])

    x = dt.asarray(np.random.default_rng(0).normal(0.3, 0.01, (ROWS, 3)).astype(dtype))
    assert error(found(x), found(x.astype(dt.float64))) < 16


@each_dtype
def test_wide_windows(dtype):
    x = data(dtype, 1, 5000)
    pooled = nn.avg_pool1d(dt.asarray(x)[None], 5000)[0]
    assert error(pooled, x.astype(np.float64).mean(axis=1, keepdims=True)) < 2
    line, window = x[0], np.full(1000, 2**-10, dtype)
    expected = np.convolve(line.astype(np.float64), window.astype(np.float64))
    assert error(dt.convolve(dt.asarray(line), dt.asarray(window)), expected) < 8
    shares = gradient(lambda x, _: nn.avg_pool1d(x[None], 600, 1), x[:, :1500], 1)
    exact = gradient(lambda x, _: nn.avg_pool1d(x[None], 600, 1), x[:, :1500].astype("f8"), 1)
    assert error(shares, exact) < (64 if dtype is np.float32 else 2)


@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_batch_norm_far_from_zero(offset):
    x = np.random.default_rng(0).normal(offset, 1, (500, 3)).astype(np.float32)
    x[:, 2] = offset + 0.1  # a constant channel
    layer, wide = nn.BatchNorm1d(3, momentum=None), x.astype(np.float64)
    np.testing.assert_allclose(layer(dt.asarray(x)), long_sums.standardized(wide, 0), atol=2e-5)
    np.testing.assert_allclose(layer.running_mean, wide.mean(0), rtol=2e-7)
    np.testing.assert_allclose(layer.running_var, wide.var(0, ddof=1), atol=1e-5)


@pytest.mark.parametrize("half", HALVES)
def test_batch_norm_tracks_in_16_bits(half):
    x, layer = data(half, 0, 5000), nn.BatchNorm1d(3).astype(half)
    layer(dt.asarray(x))
    np.testing.assert_allclose(layer.running_mean, 0.1 * x.astype(np.float64).mean(0), rtol=1e-6)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_batch_norm_in_16_bits_tracks_what_a_wide_one_does(dtype):
    narrow, wide = nn.Sequential(nn.BatchNorm1d(2)).astype(dtype), nn.BatchNorm1d(2)
    x = dt.asarray(np.random.default_rng(0).normal(1001, [1, 500], (64, 2)), dtype=dt.float32)
    for _ in range(100):
        narrow(x), wide(x)
    dt.testing.assert_close(narrow.eval()(x), wide.eval()(x))
    assert {p.dtype for p in narrow.parameters()} == {np.dtype(dtype)}


@pytest.mark.parametrize("dtype", HALVES)
def test_unwrap_counts_many_turns(dtype):
    phases = np.arange(20_000) % 6
    assert error(dt.unwrap(dt.asarray(phases, dtype=dtype)), np.unwrap(phases)) < 4


@pytest.mark.parametrize("device", ["cpu", "array_api_strict"])
def test_integers_are_not_rounded_before_an_offset_is_taken(device):
    stamps = dt.asarray([1_700_000_001, 1_700_000_003], device=device)
    start = dt.asarray(1.7e9, device=device)
    for found in (stamps - 1.7e9, -1.7e9 + stamps, stamps - start, stamps % 100.0):
        assert (found.tolist(), found.dtype) == ([1, 3], dt.float32)


def test_bfloat16_is_a_float_like_any_other():
    half = ml_dtypes.bfloat16
    assert dt.finfo(half).eps == 2**-7
    assert dt.isdtype(half, "real floating") and not dt.isdtype(half, ("integral", dt.float32))
    x = dt.asarray([np.nan, np.inf, 1], dtype=half)
    assert dt.nan_to_num(x).tolist() == [0, dt.finfo(half).max, 1]
