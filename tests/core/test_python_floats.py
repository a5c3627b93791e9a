"""Python's floats become float32, unless they are large and that would spoil them."""

import numpy as np
import pytest

import dimtensor as dt

TIMES = [1700000000.5, 1700000001.5, 1700000003.0]
JULIAN_DATES = [2460000.51, 2460000.52, 2460000.53]


@pytest.mark.parametrize(
    "data",
    [TIMES, TIMES[0], JULIAN_DATES, [[t, 0.1] for t in TIMES], [1700000001, np.nan], [1e39, 1.0]],
)
@pytest.mark.parametrize("device", [None, "array_api_strict"])
def test_large_numbers_keep_their_digits(data, device):
    for make in (dt.asarray, dt.array):
        np.testing.assert_array_equal(make(data, device=device).tolist(), data)


@pytest.mark.parametrize(
    "data",
    [
        [0.1, 1e-60],
        [0.1 + 0.2, 0.3, -np.inf],
        [0.0, -1e12, -1e30, -3.4028234e38],
        [1234567.89, 2.5],
        [2.0**40],
        [np.float32(1), 1700000000.5],
        [[]],
    ],
)
def test_other_numbers_are_float32(data):
    assert dt.asarray(data).dtype == dt.float32


def test_a_list_that_stands_for_a_tensor_is_read_alike():
    assert dt.diff(TIMES).tolist() == [1, 1.5]
    assert dt.subtract(TIMES, TIMES[0]).tolist() == [0, 1, 2.5]
    assert dt.full(2, TIMES[0]).tolist() == [TIMES[0]] * 2
    assert dt.argmax(TIMES) == 2
    assert dt.std(TIMES).item() == pytest.approx(np.std(TIMES))
    assert (dt.zeros(3) + TIMES).dtype == dt.asarray(TIMES, dtype=dt.float32).dtype == dt.float32


def test_ranges_keep_their_steps():
    start = TIMES[0]
    assert dt.arange(start, start + 9, 1.5).tolist() == np.arange(start, start + 9, 1.5).tolist()
    assert dt.linspace(start, start + 9, 10).tolist() == np.linspace(start, start + 9, 10).tolist()
    usual = dt.arange(0.0, 2e6), dt.linspace(0, 1e9, 1000), dt.linspace(1e9, 1e9, 1)
    assert [x.dtype for x in usual] == [dt.float32] * 3
    named = dt.spec((type("Steps", (dt.Dim,), {}),))
    assert dt.infer_shape(lambda x: dt.linspace(0, 2e6, x.shape[0]), named).dtype == dt.float32


@pytest.mark.parametrize(
    "make",
    [
        lambda: dt.asarray(TIMES),
        lambda: dt.asarray(TIMES * 100),
        lambda: dt.asarray([0.1] * 300),
        lambda: dt.array(TIMES[0]),
        lambda: dt.diff(TIMES),
        lambda: dt.sqrt(TIMES[0]),
        lambda: dt.where(dt.arange(2) > 0, TIMES[0], 0.0),
        lambda: dt.arange(3) + TIMES,
        lambda: dt.arange(TIMES[0], TIMES[0] + 3),
        lambda: dt.linspace(TIMES[0], TIMES[1], 3),
        lambda: dt.full(2, TIMES[0]),
    ],
)
def test_inference_and_compile_agree(make):
    found = dt.infer_shape(lambda x: make() + x, dt.spec(()))
    compiled = dt.compile(lambda x: make() + x)(dt.zeros(()))
    assert found.dtype == compiled.dtype == make().dtype
    assert compiled.tolist() == make().tolist()


def test_a_float_made_from_a_size_is_float32_under_compile():
    scaled = dt.compile(lambda x: x * dt.asarray(x.shape[0] ** 0.5))
    for size in (4, 9):
        found = scaled(dt.ones(dt.dyn(size)))
        assert (found.dtype, found[0].item()) == (dt.float32, size**0.5)
