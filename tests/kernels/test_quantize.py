"""Rounding rows to levels and scales, in C and in NumPy."""

import ml_dtypes
import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels._runtime import runtime
from dimtensor.nn.calibration import Inputs
from tests.kernels.arrays import normal, rearranged

SHAPES = [(1, 1), (1, 64), (17, 31), (45, 75), (0, 5), (5, 0)]


def values_of(levels, scales):
    steps = scales.view(ml_dtypes.bfloat16).astype(np.float32)
    return levels * steps.repeat(32, axis=1)[:, : levels.shape[1]]


def rounded(weights, bits, guide=None):
    return values_of(*kernels.round_rows(weights, bits, guide))


def inputs(rng, count, width):
    """Most of their energy lies along three directions, which are the same in each call."""
    main = np.random.default_rng(1).normal(size=(3, width))
    return rng.normal(size=(count, 3)) @ main * 3 + rng.normal(size=(count, width))


def guide_for(x):
    return Inputs(0, np.zeros(x.shape[1]), x[:0]).joined(x).guide()


def guides(rng, width):
    yield None
    yield kernels.Guide(rng.uniform(0, 9, width).astype(np.float32))
    if width:
        yield guide_for(inputs(rng, 40, width))


def awkward(rng, rows, width):
    """Rows of every magnitude, of zeros, of few values and of the largest floats."""
    weights = rng.normal(size=(rows, width)) * 10.0 ** rng.integers(-45, 37, (rows, 1))
    weights[1::7] = rng.integers(-3, 4, weights[1::7].shape) * 0.375
    weights[2::7, :32] = 0
    weights[3::7] = rng.uniform(-1, 1, weights[3::7].shape) * np.finfo(np.float32).max
    weights[4::7] = rng.normal(size=weights[4::7].shape).round(1)  # with ties for the largest
    return weights.astype(np.float32)


@pytest.mark.parametrize("bits", [8, 4])
def test_numpy_gives_the_same_bits(native, monkeypatch, rng, bits):
    for rows, width in SHAPES:
        for guide in guides(rng, width):
            first = rearranged(rng, awkward(rng, rows, width))
            for weights in first, rounded(first, bits, guide):
                found = kernels.round_rows(weights, bits, guide)
                with monkeypatch.context() as patch:
                    patch.setattr(runtime, "native", None)
                    expected = kernels.round_rows(weights, bits, guide)
                for ours, theirs in zip(found, expected, strict=True):
                    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("bits", [8, 4])
def test_values_stay_finite_and_are_rounded_only_once(rng, bits):
    for guide in guides(rng, 75):
        once = rounded(awkward(rng, 150, 75), bits, guide)
        assert np.isfinite(once).all()
        for other in guides(rng, 75):
            np.testing.assert_array_equal(rounded(once, bits, other), once)
        usual = once[abs(once).max(axis=1) < 1e36]  # which 8 bits hold too
        np.testing.assert_array_equal(rounded(usual, 8), usual)


def test_8_bits_give_the_largest_weight_the_last_level(rng):
    weights = (normal(rng, 64, 4, 32) * 10 ** rng.uniform(-3, 3, (64, 4, 1))).astype(np.float32)
    steps = abs(weights).max(-1, keepdims=True) / np.float32(127)
    steps = steps.astype(ml_dtypes.bfloat16).astype(np.float32)
    expected = (np.rint(weights / steps) * steps).reshape(64, 128)
    np.testing.assert_array_equal(rounded(weights.reshape(64, 128), 8), expected)


def test_4_bits_beat_the_plain_rounding_and_keep_the_largest_weights(rng):
    groups = rng.standard_t(5, (2000, 32)).astype(np.float32)
    largest = np.arange(2000), abs(groups).argmax(axis=1)
    steps = groups[largest][:, None] / -8
    plain = np.clip(np.rint(groups / steps), -8, 7) * steps
    levels, scales = kernels.round_rows(groups, 4)
    ours = values_of(levels, scales)
    assert (levels.min(), levels.max()) == (-8, 7)
    assert ((ours - groups) ** 2).mean() < ((plain - groups) ** 2).mean()
    np.testing.assert_allclose(ours[largest], groups[largest], rtol=2**-8)


@pytest.mark.parametrize("bits", [8, 4])
def test_errors_cancel_on_inputs_like_those_seen(rng, bits):
    weights, later = normal(rng, 64, 200), inputs(rng, 500, 200)
    blind, guided = (
        ((later @ (rounded(weights, bits, guide) - weights).T) ** 2).mean()
        for guide in (None, guide_for(inputs(rng, 300, 200)))
    )
    assert guided < blind / 5


def test_an_important_input_is_rounded_more_closely(rng):
    weights, importance = normal(rng, 500, 32), np.ones(32, np.float32)
    importance[5] = 1e4
    errors = ((rounded(weights, 8, kernels.Guide(importance)) - weights) ** 2).mean(axis=0)
    assert errors[5] < np.median(errors) / 10
