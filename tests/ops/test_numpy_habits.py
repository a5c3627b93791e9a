"""Calls as NumPy's users write them, each beside NumPy's own answer."""

import tracemalloc

import numpy as np
import pytest

import dimtensor as dt
from tests.autograd.finite_differences import check_gradients
from tests.table.row import call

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
        "xp.insert(a[0], xp.searchsorted(a[0], -3.5), -3.5)",
        "xp.fft.rfftfreq(4, d=a[2, 1] - a[2, 0])",
        "xp.nan_to_num(a * xp.nan, nan=a.mean())",
        "xp.pad(a[0], (0, a.argmax()), constant_values=a.min())",
        "xp.cov(a, bias=True)",
        "xp.add.reduce([a[0], a[1]])",
        "xp.maximum.accumulate(-abs(a), axis=1)",
        "xp.subtract.outer(a[0], a[1])",
        "xp.add.reduceat(a, [0, 2], 1)",
        "xp.apply_along_axis(xp.diag, 0, a)",
        "xp.apply_along_axis(xp.percentile, -1, a, q=30)",
        "xp.angle(a + 1j, deg=True)",
        "xp.sinc(a / 2)",
        "xp.heaviside(a, 0.5)",
        "xp.mgrid[a.min() : a.max() : 4j, :2]",
        "xp.r_[1:4, 0.5, [7, 8]]",
        "xp.c_[[1, 2, 3]]",
        "xp.c_[1, 2]",
        "xp.c_[a[None], a[None]]",
        "a[xp.ix_([True, False, True], [3, 0])]",
        "a[xp.ix_([], [3])]",
        "xp.meshgrid(range(2), [4, 5, 6])[1]",
        "xp.repeat(3, 4)",
        "xp.tile([1, 2], reps=2)",
        "xp.roll([1, 2, 3], 1)",
        "xp.zeros_like(3.0)",
        "xp.take([1, 2, 3], [2])",
        "xp.where(a)[0]",
        "xp.linspace(start=0, stop=1, num=4)",
        "xp.arange(start=1, stop=4)",
        "xp.logspace(0, 3, 7, dtype=int)",
        "xp.array([1, 2], ndmin=3)",
        "xp.array([xp.ndim(a), xp.size([[1, 2]]), xp.size(a, 1), *xp.shape(3)])",
        "xp.histogram2d(times % 7, times % 3, [2, [0, 1, 2]], density=True)[0]",
        "xp.nanmedian(xp.where(a > 4, xp.nan, a), axis=(0, 1))",
        "xp.select([a < 0, a < 3], [0, 1], 2)",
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


def test_add_at_counts_each_repeat():
    counts = dt.zeros(3)
    dt.add.at(counts, dt.asarray([0, 2, 2]), 1)
    assert counts.tolist() == [1, 0, 2]


def test_a_tape_refuses_the_methods_of_ufuncs():
    x = dt.ones(2)
    with dt.Tape() as tape:
        tape.watch(x)
        for attempt in (lambda: dt.add.reduce([x, x]), lambda: dt.r_[0 : x[0]]):
            with pytest.raises(RuntimeError, match="a tape tracks this tensor"):
                attempt()


@pytest.mark.parametrize("device", ["cpu", "array_api_strict"])
def test_partition_splits_at_one_position(device):
    x = dt.asarray(np.random.default_rng(0).permutation(500), device=device)
    for parted in (dt.partition(x, 123), x[dt.argpartition(x, 123)]):
        assert sorted(parted[:123].tolist()) == list(range(123))
        assert parted[123] == 123
    with pytest.raises(dt.ShapeError, match="500 is out of range"):
        dt.partition(x, 500)


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        (dt, "ndarray", "; use dt.Tensor"),
        (dt, "genfromtxt", "; use numpy.genfromtxt; NumPy's functions take tensors"),
        (dt, "zeroes", "'zeroes'$"),
        (dt.linalg, "tensorsolve", "; use numpy.linalg.tensorsolve"),
        (dt.random, "RandomState", "; use dt.random.default_rng"),
        (dt.testing, "assert_allclose", "; use dt.testing.assert_close"),
    ],
)
def test_a_name_that_only_numpy_has_says_what_to_use(module, name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(module, name)


def test_a_gradient_reaches_what_stands_in_for_nan():
    gaps = dt.asarray([dt.nan, 2, dt.nan], dt.float64)
    assert check_gradients(lambda value: dt.nan_to_num(gaps, nan=value), call(np.array(0.3)))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("dt.nanquantile(v, 0.5, 0, method='hazen')", "method must be one of linear"),
        ("dt.histogram2d(v, v, 'auto')", "counts or edges"),
        ("dt.histogram2d(v, v, 2, [[0, 1]])", "a pair for each axis"),
        ("dt.clip(v, 0, a_min=1)", "give each bound once"),
        ("dt.insert(v, v.sum().astype(int) + 1, 0)", "index 4 is out of range"),
        ("dt.geomspace(0, 1)", "both positive or both negative"),
        ("dt.r_['0,2', v]", "use concat or stack"),
    ],
)
def test_an_option_that_cannot_be_met_is_named(expression, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(expression, {"dt": dt, "v": dt.ones(3)})
