"""Calls as NumPy's users write them, each beside NumPy's own answer."""

import tracemalloc

import numpy as np
import pytest

import dimtensor as dt

ARRAYS = {
    "a": np.arange(-5, 7, dtype="f4").reshape(3, 4),
    "times": 1_700_000_000 + np.array([0, 1, 2, 5]),  # float32 cannot tell these apart
    "halves": np.linspace(0, 200, 5000).astype("f2"),  # whose squares overflow float16
}


@pytest.mark.parametrize(
    "expression",
    [
        "xp.median([3, 1, 2])",
        "xp.sort((3, 1, 2))",
        "xp.diff(range(4))",
        "xp.mean([a[0], a[1]], axis=0)",
        "xp.linalg.solve([[1, 2], [3, 4]], [1, 2])",
        "xp.linalg.norm([3, 4])",
        "xp.where(a > 0)[1]",
        "xp.mean(times, dtype=xp.float64) - 1_700_000_000",
        "xp.argsort(a, kind='stable')",
        "xp.delete(a, -1, 1)",
        "xp.cov(times)",
        "xp.corrcoef(times, times % 4)",
        "xp.nanstd(times)",
        "xp.gradient(times)",
        "xp.trapezoid(a, times)",
        "xp.polyfit(times - times[0], a[0], 1)",
        "xp.cov(halves)",
    ],
)
def test_agrees_with_numpy(expression):
    tensors = {name: dt.asarray(array) for name, array in ARRAYS.items()}
    found, expected = (
        eval(expression, {"xp": dt, **tensors}),
        eval(expression, {"xp": np, **ARRAYS}),
    )
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_a_list_of_floats_is_float32():
    assert dt.sum([0.5, 1.5]).dtype == dt.float32


def test_a_tape_follows_tensors_in_a_list():
    x = dt.ones(2)
    with dt.Tape() as tape:
        tape.watch(x)
        loss = dt.sum([x, 2 * x])
    assert tape.gradients(loss)[x].tolist() == [3, 3]


def test_where_needs_both_values_or_neither():
    with pytest.raises(TypeError, match="both values"):
        dt.where(dt.ones(2) > 0, 1)


@pytest.mark.parametrize(
    ("function", "dtype", "copies"),
    [
        (dt.mean, "i4", 0),
        (dt.nanmax, "f4", 0),
        (lambda x: dt.pad(x, 1), "f4", 1),
        (lambda x: x * (x > 0), "f4", 1),
    ],
)
def test_allocates_only_its_result(function, dtype, copies):
    x = dt.ones((500, 500), dtype)
    tracemalloc.start()
    try:
        function(x)
        assert tracemalloc.get_traced_memory()[1] < (copies + 0.5) * x.nbytes
    finally:
        tracemalloc.stop()
