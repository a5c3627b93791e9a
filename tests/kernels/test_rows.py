import itertools

import numpy as np
import pytest

from dimtensor import kernels
from tests.kernels import reference
from tests.kernels.arrays import (
    EDGES,
    SPECIAL,
    assert_close,
    before_a_guard_page,
    maybe,
    normal,
    rearranged,
    shapes,
    sizes,
    sliced,
)

pytestmark = pytest.mark.usefixtures("native")

NAMES = [name for name in reference.ACTIVATIONS if name]
NORMS = [(kernels.layer_norm, True), (kernels.rms_norm, False)]


@pytest.mark.parametrize("name", NAMES)
def test_activation_on_random_layouts(rng, name):
    for shape in [(), *shapes(rng, 10)]:
        x = normal(rng, *shape)
        assert_close(kernels.activate(x, name), reference.ACTIVATIONS[name](x.astype(float)))


@pytest.mark.parametrize("name", NAMES)
def test_activation_over_the_whole_range(name):
    powers = np.logspace(-38, 38, 500)
    x = np.concatenate([np.linspace(-12, 12, 5001), powers, -powers, SPECIAL]).astype(np.float32)
    expected = reference.ACTIVATIONS[name](x.astype(float))
    assert_close(kernels.activate(x, name), expected, atol=3e-7, rtol=4e-7)


def test_erf_is_accurate_near_zero():
    x = np.logspace(-30, 0, 300, dtype=np.float32)
    assert_close(kernels.activate(x, "erf"), reference.erf(x), atol=0, rtol=3e-7)


UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


@pytest.mark.parametrize("symbol", UFUNCS)
def test_arithmetic(rng, symbol):
    for shape in [(), (3, 9001), (2, 300, 70), *shapes(rng, 10)]:
        a, b = normal(rng, *shape), normal(rng, *shape)
        stretched = normal(rng, *[size if rng.random() < 0.5 else 1 for size in shape[1:]])
        for pair in (a, b), (a.copy(), b.copy()), (a.T, b.T), (stretched, a), (a, 0.3), (3, b):
            found = kernels.arithmetic(symbol, *pair, any_order=True)
            np.testing.assert_array_equal(found, UFUNCS[symbol](*pair), strict=True)
    assert kernels.arithmetic(symbol, *[np.ones((3, 4), np.float32).T] * 2) is None
    assert kernels.arithmetic(symbol, np.ones(3, np.float32), 1e39) is None


@pytest.mark.parametrize("symbol", UFUNCS)
@pytest.mark.parametrize("size", [21, 1 << 15])
def test_arithmetic_declines_just_what_numpy_warns_of(symbol, size):
    for pair in itertools.product([*SPECIAL, 3e38], repeat=2):
        a, b = np.ones((2, size), np.float32)
        a[-1], b[-1] = pair
        try:
            with np.errstate(all="raise", under="ignore"):
                expected = UFUNCS[symbol](a, b)
        except FloatingPointError:
            assert kernels.arithmetic(symbol, a, b) is None
        else:
            np.testing.assert_array_equal(kernels.arithmetic(symbol, a, b), expected)


def test_softmax(rng):
    for shape in [(2, 200_000), *shapes(rng)]:
        x = rearranged(rng, rng.standard_normal(shape, np.float32) * 4)
        assert_close(kernels.softmax(x), reference.softmax(x), atol=1e-30, rtol=5e-6)


@pytest.mark.parametrize("length", [1, 3, 16, 21])
def test_softmax_with_a_special_value_anywhere(rng, length):
    x = np.where(np.eye(length, dtype=bool), SPECIAL[:, None, None], normal(rng, length, length))
    assert_close(kernels.softmax(x), reference.softmax(x))


@pytest.mark.parametrize(("norm", "centred"), NORMS)
def test_norm(rng, norm, centred):
    for shape in shapes(rng):
        x = normal(rng, *shape)
        weight, bias = (maybe(rng, normal(rng, shape[-1])) for _ in range(2))
        expected = reference.norm(x, weight, bias, 1e-3, centred)
        assert_close(norm(x, weight, bias, 1e-3), expected, atol=1e-5)


@pytest.mark.parametrize(("norm", "centred"), NORMS)
@pytest.mark.parametrize("length", [3, 21])
def test_norm_with_a_special_value_anywhere(rng, norm, centred, length):
    x = np.where(np.eye(length, dtype=bool), SPECIAL[:, None, None], normal(rng, length, length))
    assert_close(norm(x, None, None, 1e-5), reference.norm(x, None, None, 1e-5, centred))


def test_layer_norm_far_from_zero(rng):
    x = normal(rng, 4, 768) + 1000
    expected = reference.norm(x, None, None, 1e-5, True)
    assert_close(kernels.layer_norm(x, None, None, 1e-5), expected, atol=1e-4)
    constant = np.full(100, 12345.678, np.float32)
    assert not kernels.layer_norm(constant, None, None, 1e-12).any()


def test_broadcast_input(rng):
    for x in normal(rng, 1, 20), normal(rng, 7, 1):
        x = np.broadcast_to(x, (3, 7, 20))
        assert_close(kernels.softmax(x), reference.softmax(x))


def test_swiglu(rng):
    for shape in shapes(rng):
        gate, up = normal(rng, *shape), normal(rng, *shape)
        assert_close(kernels.swiglu(gate, up), reference.swiglu(gate, up))
    gate, up = np.meshgrid(SPECIAL, np.array([np.nan, -0.5, 0, 1], np.float32))
    assert_close(kernels.swiglu(gate, up), reference.swiglu(gate, up))


def test_rotary(rng):
    for length, half in [(0, 4), (3, 0), (300, 32), *(sizes(rng, 2) for _ in range(30))]:
        leading = (*sizes(rng, rng.integers(3), [1, 2, 3]), length)
        stretched = [size if rng.random() < 0.7 else 1 for size in leading]
        angles = normal(rng, *stretched[rng.integers(len(leading) + 1) :], half)
        cos, sin = rearranged(rng, np.cos(angles)), rearranged(rng, np.sin(angles))
        x = normal(rng, *leading, 2 * half)
        assert_close(kernels.rotary(x, cos, sin), reference.rotary(x, cos, sin))


def test_rotary_keeps_a_nan_to_its_pair():
    x, table = np.ones((1, 6), np.float32), np.ones(3, np.float32)
    x[0, 1] = np.nan
    assert np.flatnonzero(np.isnan(kernels.rotary(x, table, table))).tolist() == [1, 4]


def test_lookup(rng):
    for count, width in [(1, 2), (3000, 70), *(sizes(rng, 2, EDGES[1:]) for _ in range(20))]:
        values = rng.choice(SPECIAL, (count, width))
        table = [before_a_guard_page, sliced][rng.integers(2)](values)
        ids = rearranged(rng, rng.integers(count, size=sizes(rng, rng.integers(3), [0, 1, 30])))
        assert_close(kernels.lookup(table, ids), values[ids], atol=0, rtol=0)
        for wrong in -1, count, 2**62:
            assert kernels.lookup(table, np.array([0, wrong, 0])) is None
