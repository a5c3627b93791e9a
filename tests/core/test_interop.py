"""Tensors among NumPy's arrays and functions, and as an Array API namespace."""

import copy
import pickle

import numpy as np
import pytest

import dimtensor as dt
from dimtensor._numpy import _SAME_MEANING


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


DATA = np.array([[3.0, 1.5, 2.0], [0.5, 4.0, 6.0]])


@pytest.fixture
def x():
    return dt.asarray(DATA.copy()).realize((Batch(2), 3))


def test_memory_is_shared_both_ways():
    data = np.zeros(3, "f8")
    x = dt.asarray(data)
    for exported in (np.asarray(x), np.from_dlpack(x), dt.from_dlpack(x)):
        exported += 1
    assert (x.dtype, data.tolist()) == (dt.float64, [3, 3, 3])
    assert not np.shares_memory(np.array(x), data)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, dtype="f4", copy=False)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: np.ones(3) + x,
        lambda x: np.float64(2) * x,
        lambda x: np.int64(2) ** x,
        lambda x: np.ones(3) < x,
        lambda x: np.ones(3) == x,
        lambda x: np.exp(x),
        lambda x: np.arctan2(1, x),
        lambda x: np.fabs(x),
        lambda x: np.float_power(x, 2),
        lambda x: np.modf(x)[0],
        lambda x: divmod(np.full(3, 7.0), x)[1],
        lambda x: np.add(x, 1, dtype="f8"),
        lambda x: np.matmul(x, np.eye(3)),
    ],
)
def test_ufuncs_give_tensors_with_dims(x, compute):
    result = compute(x)
    assert isinstance(result, dt.Tensor)
    assert type(result.dims[0]) is Batch
    np.testing.assert_array_equal(result, compute(DATA), strict=True)


@pytest.mark.parametrize("ufunc", [np.add, np.float_power])
def test_ufuncs_check_dims(x, ufunc):
    with pytest.raises(dt.ShapeError, match=f"{ufunc.__name__}: .*Batch=2 and Seq=2"):
        ufunc(x, dt.ones((Seq(2), 3)))


def test_ufunc_outputs_and_methods(x):
    array = before = np.ones((2, 3))
    array += x
    assert array is before
    np.testing.assert_array_equal(array, DATA + 1)
    assert np.negative(x, out=x) is x
    np.add.at(x, (0, dt.asarray([0, 0])), 10)
    assert np.add.reduce(x, axis=1).tolist() == [13.5, -10.5]


CALLS = {
    **dict.fromkeys(
        ["all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "max", "mean", "median"],
        lambda f, x: f(x, 1),
    ),
    **dict.fromkeys(
        [
            "around",
            "diagonal",
            "expand_dims",
            "flip",
            "min",
            "prod",
            "round",
            "sort",
            "sum",
            "trace",
        ],
        lambda f, x: f(x, 1),
    ),
    **dict.fromkeys(["imag", "ravel", "real", "transpose"], lambda f, x: f(x)),
    **dict.fromkeys(["concatenate", "hstack", "stack", "vstack"], lambda f, x: f([x, DATA])),
    **dict.fromkeys(["std", "var"], lambda f, x: f(x, 0, ddof=1)),
    **dict.fromkeys(["clip", "moveaxis", "swapaxes"], lambda f, x: f(x, 0, 1)),
    **dict.fromkeys(["repeat", "take"], lambda f, x: f(x, [1, 2], 0 if f is np.repeat else 1)),
    "broadcast_to": lambda f, x: f(x, (4, 2, 3)),
    "dot": lambda f, x: f(x, DATA.T),
    "einsum": lambda f, x: f("ij,kj", x, x),
    "isclose": lambda f, x: f(x, 2, 0.3),
    "outer": lambda f, x: f(x[0], x[1]),
    "reshape": lambda f, x: f(x, (3, 2)),
    "where": lambda f, x: f(x > 2, x, 0),
}


@pytest.mark.parametrize("name", sorted(_SAME_MEANING - {"allclose"}))
def test_numpy_function_runs_as_the_op(x, name):
    result = CALLS[name](getattr(np, name), x)
    assert isinstance(result, dt.Tensor)
    np.testing.assert_allclose(result, CALLS[name](getattr(np, name), DATA), strict=True)


def test_numpy_functions_check_dims(x):
    with pytest.raises(dt.ShapeError):
        np.concatenate([x, dt.ones((Seq(2), 3))], axis=1)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: np.sum(x, where=x > 1),
        lambda x: np.mean(x, 0, np.float32),
        lambda x: np.squeeze(x[None]),
        lambda x: np.where(x > 2)[1],
        lambda x: np.reshape(x, (3, 2), "F"),
        lambda x: np.block([[x, x]]),
        lambda x: np.linalg.norm(x),
        lambda x: np.interp(1.0, xp=x[1], fp=x[0]),
        lambda x: np.shape(x),
        lambda x: np.allclose(x, DATA),
    ],
)
def test_other_numpy_calls_give_numpys_answer(x, compute):
    np.testing.assert_array_equal(compute(x), compute(DATA), strict=True)


def test_numpy_testing_sees_differences(x):
    for check in (np.testing.assert_allclose, np.testing.assert_array_equal):
        check(x, x)
        with pytest.raises(AssertionError):
            check(x, x + 1)
    np.testing.assert_equal(x, DATA)
    np.testing.assert_almost_equal(x.sum(), DATA.sum())
    assert x.sum() == pytest.approx(DATA.sum())
    assert x == pytest.approx(DATA)


@pytest.mark.parametrize(
    "leak", [np.asarray, np.from_dlpack, np.cov, np.spacing, pickle.dumps, copy.deepcopy]
)
def test_a_tracked_tensor_cannot_leave_unnoticed(x, leak):
    with dt.Tape() as tape:
        tape.watch(x)
        with pytest.raises(RuntimeError, match="detach"):
            leak(x * 2)
        leak(x.detach())


def test_a_tape_follows_numpy_into_ops(x):
    with dt.Tape() as tape:
        tape.watch(x)
        assert np.shape(x) == (2, 3)
        loss = np.sum(np.square(copy.copy(x)))
    np.testing.assert_array_equal(tape.gradients(loss)[x], 2 * DATA)


def test_the_namespace(x):
    assert x.__array_namespace__(api_version="2025.12") is dt
    assert dt.__array_api_version__ == "2025.12"
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="2020.01")
    info = dt.__array_namespace_info__()
    assert info.default_dtypes()["real floating"] == dt.zeros(1).dtype
    assert list(info.dtypes(kind="complex floating")) == ["complex64", "complex128"]
    assert x.to_device(info.default_device()) is x
    with pytest.raises(ValueError, match="there is no device 'cuda'"):
        x.to_device("cuda")
