"""Products with weights of 8 and 4 bits, on every instruction set.

A product with the identity shows how the activations were rounded. That is checked against the
bounds that the docs give, and any other product against float64 arithmetic on those activations.
"""

import ml_dtypes
import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels._runtime import runtime
from tests.kernels import reference
from tests.kernels.arrays import assert_close, maybe, normal, rearranged, sizes

pytestmark = [
    pytest.mark.usefixtures("native"),
    pytest.mark.parametrize("native", list(runtime.available), indirect=True),
    pytest.mark.parametrize("bits", [8, 4]),
]

EXTREMES = {8: (-127, 127), 4: (-8, 7)}
FEWEST_ROUNDED = 128


def matrix(levels, scales, bits):
    """A packed matrix, and its values."""
    outputs, inputs = levels.shape
    scales = np.broadcast_to(scales, (outputs, -(-inputs // 32))).astype(ml_dtypes.bfloat16)
    packed = kernels.packed_levels(levels.shape, bits)
    packed.write_levels(0, levels.astype(np.int8), scales.view(np.uint16))
    return packed, levels * scales.astype(float).repeat(32, 1)[:, :inputs]


def random_matrix(rng, outputs, inputs, bits):
    levels = rng.integers(*EXTREMES[bits], (outputs, inputs), endpoint=True)
    scales = rng.standard_normal((outputs, -(-inputs // 32))) / 2**bits / (inputs + 1) ** 0.5
    return matrix(levels, scales, bits)


def with_outliers(rng, *shape):
    x = rng.standard_normal(shape, np.float32)
    return rearranged(rng, np.where(rng.random(shape) < 0.01, 200 * x, x))


def rounded(x, bits):
    return kernels.linear(x, matrix(np.eye(x.shape[-1], dtype=np.int8), 1, bits)[0])


def largest_of_group(x):
    starts = np.arange(0, x.shape[-1], 32)
    return np.maximum.reduceat(abs(x).astype(float), starts, -1).repeat(32, -1)[..., : x.shape[-1]]


def test_activations_round_to_half_a_step_of_their_group(rng, bits):
    for inputs in 128, 129, 159, 200:
        x = with_outliers(rng, 82, inputs) * np.float32(10) ** np.arange(-46, 36)[:, None]
        x = x.astype(np.float32)
        x[::3, 32:64] = 0
        assert (abs(rounded(x, bits) - x) <= 0.5001 / 127 * largest_of_group(x)).all()


def test_short_rows_are_not_rounded(rng, bits):
    for rows, inputs in (1, 1), (2, 40), (9, FEWEST_ROUNDED - 1):
        x = with_outliers(rng, rows, inputs)
        np.testing.assert_array_equal(rounded(x, bits), x)


def test_the_neighbours_of_an_outlier_keep_their_digits(rng, bits):
    x = rng.standard_normal((8, 200), np.float32)
    x[:, [5, 100, 199]] = 500, -1e3, 400
    outlying = largest_of_group(x) >= 400
    error = abs(rounded(x, bits) - x) / largest_of_group(x)
    assert error[outlying].max() <= 0.51 / 32_000


def test_products(rng, bits):
    cases = [((0,), 200, 3), ((2,), 0, 3), ((2,), 200, 0), ((), 70, 9), ((2, 4), 64, 64)]
    cases += [((1,), 600, 130), ((7,), 600, 70), ((401,), 130, 70), ((2, 3), 128, 64)]
    cases += [((n,), FEWEST_ROUNDED + sizes(rng, 1)[0], *sizes(rng, 1)) for n in range(1, 14)]
    for leading, inputs, outputs in cases:
        weight, values = random_matrix(rng, outputs, inputs, bits)
        x = with_outliers(rng, *leading, inputs)
        epilogue = (
            maybe(rng, normal(rng, outputs)),
            rng.choice(list(reference.ACTIVATIONS)),
            maybe(rng, normal(rng, *leading, outputs)),
        )
        expected = reference.linear(rounded(x, bits), values, *epilogue)
        assert_close(kernels.linear(x, weight, *epilogue), expected, atol=2e-5)


@pytest.mark.parametrize("rows", [2, 6])
def test_the_largest_levels_do_not_saturate(bits, rows):
    low, high = EXTREMES[bits]
    levels = np.tile([[low] * 4, [high] * 4, [low, low, high, high]], 32)
    weight, values = matrix(levels, 1, bits)
    x = np.resize(np.sign(levels, dtype=np.float32), (rows, 128))
    assert_close(kernels.linear(x, weight), x @ values.T)


def test_a_row_depends_on_neither_the_other_rows_nor_the_threads(rng, bits):
    weight, _ = random_matrix(rng, 150, 300, bits)
    x = with_outliers(rng, 215, 300)
    x[3, 7], x[4] = np.nan, 1e-35
    whole = kernels.linear(x, weight)
    for threads in 1, 3:
        kernels.set_num_threads(threads)
        for count in *range(1, 9), 100:
            part = slice(count, 2 * count)
            np.testing.assert_array_equal(kernels.linear(x[part], weight), whole[part])


def test_rows_so_long_that_a_block_is_one_tile(rng, bits):
    weight, values = random_matrix(rng, 2, 220_000, bits)
    x = rng.choice(np.float32([-1, 0, 1]), (7, 220_000))
    assert_close(kernels.linear(x, weight), x @ values.T, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 3e38, -1e35])
def test_special_values_act_as_among_floats(rng, bits, rows, special):
    scales = np.full((21, 5), 2.0**-8)
    scales[3, 1], scales[4] = np.nan, 0
    weight, values = matrix(rng.integers(-1, 2, (21, 134)), scales, bits)
    for place in 0, 40, 133:
        x = rng.choice(np.float32([-1, 1]), (rows, 134))
        x[0, place], x[-1, 32:40] = special, 0
        expected = (x[:, None, :] * values).sum(-1)
        assert_close(kernels.linear(x, weight), expected)
    assert np.isnan(kernels.linear(np.zeros((rows, 134), np.float32), weight)[:, 3]).all()


@pytest.mark.parametrize(("power", "of_weights"), [(-140, 100), (-99, 120), (90, -130), (120, -99)])
def test_extreme_scales_that_cancel(rng, bits, power, of_weights):
    weight, values = matrix(rng.integers(-7, 8, (5, 128)), 2.0**of_weights, bits)
    x = rng.choice(np.float32([-1, 1]), (7, 128)) * np.float32(2.0**power)
    assert_close(kernels.linear(x, weight), x @ values.T, atol=2e-5 * 2.0 ** (power + of_weights))
