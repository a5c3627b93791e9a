"""Where a library's defaults or its threads could give a wrong number in silence.

A test module imports these, and supplies the `device` fixture.
"""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.backends.devices import namespace_on
from tests.backends.behaviour import assert_close, values
from tests.backends.table import placed

ROWS = np.random.default_rng(0).integers(-3, 3, 100_000)


@pytest.mark.parametrize(
    "key",
    [np.s_[ROWS], np.s_[:, ROWS], np.s_[ROWS, :, ROWS[::-1]], np.s_[ROWS[:, None], [0, 1, 0], 1]],
    ids=["rows", "columns", "apart", "broadcast"],
)
def test_a_repeated_index_keeps_its_last_value(device, key):
    data = values(4, 3, 3)
    x = placed(data, device)
    data[key] = new = values(*data[key].shape, seed=1)
    entries = key if isinstance(key, tuple) else (key,)
    key = tuple(dt.asarray(k, device=device) if type(k) is np.ndarray else k for k in entries)
    x[key] = dt.asarray(new, device=device)
    np.testing.assert_array_equal(x, data)


def test_a_few_repeated_indices_into_a_long_axis(device):
    x = dt.zeros(1000, device=device)
    x[[-1, 5, 999, 5]] = [1.0, 2.0, 3.0, 4.0]
    assert (x[5].item(), x[-1].item(), x.sum().item()) == (4, 3, 7)


def test_a_write_may_read_what_it_replaces(device):
    data = values(300, 300)
    x, order = placed(data, device), np.random.default_rng(0).permutation(300)
    data[1:] = data[:-1].copy()
    x[1:] = x[:-1]
    data[order] = data.copy()
    x[dt.asarray(order, device=device)] = x
    data += data.T.copy()
    x += x.T
    np.testing.assert_array_equal(x, data)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sums_at_repeated_indices_are_right_and_repeatable(device, dtype):
    if dtype == "float16" and device.startswith("array_api_strict"):
        pytest.skip("it has no float16")
    rows, addends = ROWS[:20_000], abs(values(20_000, 2)).astype(dtype)
    expected = np.zeros((3, 2))
    np.add.at(expected, rows, addends.astype(float))
    given = [dt.asarray(a, device=device) for a in (np.zeros((3, 2), dtype), rows, addends)]
    first = dt.index_add(*given)
    assert_close(first, expected, device, 1e-3)
    np.testing.assert_array_equal(dt.index_add(*given), first)


def test_a_long_sum_at_one_index_does_not_drift(device):
    addends = 1000 + values(300_000) / 100
    given = (np.zeros(2, np.float32), np.ones(len(addends), np.int32), addends)
    found = dt.index_add(*(placed(array, device) for array in given))
    assert_close(found, [0, addends.sum(dtype=float)], device, 1e-5)


def test_float32_products_keep_their_digits(device):
    """A GPU's TF32 would be wrong in the fourth."""
    a, b, images, filters = (
        values(256, 512),
        values(512, 256, seed=1),
        values(2, 32, 16, 16),
        values(32, 32, 3, 3, seed=1),
    )
    for function, *arrays in [
        (dt.matmul, a, b),
        (nn.linear, a, b.T),
        (lambda a, b: dt.einsum("ij,jk->ik", a, b), a, b),
        (lambda a, b: dt.tensordot(a, b, axes=1), a, b),
        (nn.conv2d, images, filters),
        (lambda q, k: dt.attention(q, k, k), a.reshape(2, 4, 256, 64), b.reshape(2, 4, 256, 64)),
    ]:
        found = np.asarray(function(*(placed(x, device) for x in arrays)))
        exact = np.asarray(function(*(dt.asarray(x.astype(float)) for x in arrays)))
        assert abs(found - exact).max() < 1e-5 * abs(exact).max()


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_matrix_that_cannot_be_factored_raises(device, batch):
    data = np.tile(np.eye(2, dtype=np.float32), (*batch, 1, 1))
    data.reshape(-1, 2, 2)[-1] = [[1, 2], [2, 4]]
    x = placed(data, device)
    for function in (
        dt.linalg.inv,
        dt.linalg.cholesky,
        lambda x: dt.linalg.cholesky(-x),
        lambda x: dt.linalg.solve(x, dt.ones(2, device=device)),
        lambda x: dt.linalg.matrix_power(x, -1),
    ):
        with pytest.raises(np.linalg.LinAlgError):
            np.asarray(function(x))
    assert_close(dt.linalg.det(x), np.linalg.det(data), device)
    assert_close(dt.linalg.slogdet(x)[0], np.linalg.slogdet(data)[0], device)
    assert_close(dt.linalg.slogdet(x)[1], np.linalg.slogdet(data)[1], device)
    assert_close(dt.linalg.pinv(x), np.linalg.pinv(data), device)


@pytest.mark.parametrize(
    "name", ["max", "min", "argmax", "argmin", "sort", "argsort", "cumsum", "sign", "median"]
)
def test_ties_and_nan_in_a_long_row(device, name):
    data = values(3, 5000).round()
    data[0, [70, 4000]], data[1, [9, 3000]] = [np.nan, -np.nan], [np.inf, -np.inf]
    options = {} if name == "sign" else {"axis": 1}
    stable = {"stable": True} if name == "argsort" else {}
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(data, **options, **stable)
        assert_close(getattr(dt, name)(placed(data, device), **options), expected, device)


def test_an_integer_total_never_wraps_where_numpys_does_not(device):
    data = np.full(5, 2**30, np.int32)
    x = placed(data, device)
    for name in ("sum", "cumsum"):
        if namespace_on(device).stored(np.int64) == np.int64:
            assert getattr(dt, name)(x).tolist() == getattr(np, name)(data).tolist()
        else:
            with pytest.raises(OverflowError, match="jax_enable_x64"):
                getattr(dt, name)(x)
    assert (x[:1].sum().item(), (-x[:2]).sum().item()) == (2**30, -(2**31))


def test_a_broadcast_tensor_takes_no_racing_write(device):
    x = dt.broadcast_to(dt.zeros(2, device=device), (3, 2))
    new = values(3, 2)
    for key in (..., [0, 1, 2]):
        try:
            x[key] = dt.asarray(new, device=device)
        except ValueError as refusal:
            assert "read-only" in str(refusal)
        else:
            np.testing.assert_array_equal(x, new)


FLOATS = np.array([0, -0.0, 0.1, 1, -1, 2.5, -3, 90, 1e10, -1e30, np.inf, -np.inf, np.nan], "f4")
INTS = np.array([0, 1, -1, 2, 7, -7, 31, 32, 40, 2**24 + 1, 2**31 - 1, 1 - 2**31], np.int32)
UFUNCS = {
    ufunc: name
    for name in dt.__all__
    if isinstance(ufunc := getattr(np, name, None), np.ufunc) and ufunc.signature is None
}


@pytest.mark.parametrize("grid", [FLOATS, INTS], ids=["floats", "ints"])
@pytest.mark.parametrize("name", UFUNCS.values())
def test_extreme_values_elementwise(device, name, grid):
    operands = [grid] if getattr(np, name).nin == 1 else np.meshgrid(grid, grid)
    if grid is INTS and ("pow" in name or "shift" in name):  # a negative count is undefined
        operands = np.meshgrid(grid, np.arange(41, dtype=np.int32))
    with np.errstate(all="ignore"):
        try:
            expected = getattr(dt, name)(*map(dt.asarray, operands))
            found = getattr(dt, name)(*(dt.asarray(x, device=device) for x in operands))
        except (TypeError, NotImplementedError):
            pytest.skip("not for this dtype, or not on this library")
        for ours, theirs in zip(
            *(x if type(x) is tuple else [x] for x in (found, expected)), strict=True
        ):
            tolerance = 1e-5 if theirs.dtype.kind == "f" else 0
            wrong = ~np.isclose(
                np.asarray(ours), np.asarray(theirs), tolerance, 1e-30, equal_nan=True
            )
            assert not wrong.any(), [
                np.asarray(x)[wrong][:8].tolist() for x in (*operands, ours, theirs)
            ]


def test_copy_false_shares_memory_or_raises(device):
    x = dt.zeros(3, device=device)
    for share in (
        np.asarray,
        np.from_dlpack,
        lambda x, copy: dt.asarray(x, device="cpu", copy=copy),
    ):
        x[0] = 0.0
        try:
            share(x, copy=False)[0] = 5.0
        except (ValueError, BufferError, RuntimeError):  # NumPy's last for a GPU's memory
            continue
        assert x[0].item() == 5


def test_an_infinity_spreads_no_further_than_in_numpy(device):
    line, taps = np.array([1, 2, np.inf, 4, 5], "f4"), np.array([np.inf, 1], "f4")
    at, points = np.array([-1, 1, 1.5, 2, 3, 9], "f4"), np.arange(5, dtype="f4")
    calls = [("convolve", line, taps), ("correlate", line, taps), ("interp", at, points, line)]
    for name, *arrays in calls[:2] if device == "dask" else calls:
        with np.errstate(invalid="ignore"):
            found = getattr(dt, name)(*(placed(x, device) for x in arrays))
            assert_close(found, getattr(np, name)(*arrays), device)


def test_a_write_through_a_reversed_slice(device):
    x = dt.zeros((2, 3), device=device)
    x[::-1][0] = 1.0
    x[0, ::-2] += 2.0
    assert x.tolist() == [[2, 0, 2], [1, 1, 1]]


@pytest.mark.parametrize("name", ["flip", "fliplr", "flipud", "rot90"])
def test_a_write_through_a_tensor_that_is_turned_over(name, device):
    x, wanted = dt.zeros((2, 3), device=device), np.zeros((2, 3))
    getattr(dt, name)(x)[0, 1] = 1.0
    getattr(np, name)(wanted)[0, 1] = 1.0
    assert x.tolist() == wanted.tolist()
