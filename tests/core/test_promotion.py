"""Result dtypes, and the values at which elementwise ops are easy to get wrong."""

import math
import operator

import numpy as np
import pytest

import dimtensor as dt


def of(dtype):
    return dt.ones(2, dtype=dtype)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (of("f4"), of("f8"), "f8"),
        (of("f4"), of("i8"), "f4"),
        (of("f2"), of("i8"), "f2"),
        (of("f4"), of("?"), "f4"),
        (of("c8"), of("i8"), "c8"),
        (of("c8"), of("f8"), "c16"),
        (of("f4"), 0.1, "f4"),
        (of("f4"), np.float64(0.1), "f4"),
        (of("f4"), np.int64(3), "f4"),
        (of("f4"), dt.dyn(3), "f4"),
        (of("f4"), 1j, "c8"),
        (of("f4"), np.ones(2, "i8"), "f4"),
        (of("f4"), np.ones(2), "f8"),
        (of("f4"), [0.1, 0.2], "f4"),
        (of("f2"), [0.1, 0.2], "f2"),
        (of("i8"), 0.5, "f4"),
        (of("i8"), [0.5, 1], "f4"),
        (of("i1"), 3, "i1"),
        (of("i1"), dt.dyn(3), "i1"),
        (of("i1"), of("u1"), "i2"),
        (of("?"), 3, "i8"),
        (of("?"), True, "?"),
        (2, 0.5, "f4"),
        (2, 3, "i8"),
    ],
)
def test_result_dtype(a, b, expected):
    for pair in ((a, b), (b, a)) * 2:  # the repeat takes the cached path
        assert dt.multiply(*pair).dtype == dt.where(True, *pair).dtype == expected
        if not any(isinstance(operand, list) for operand in pair):
            assert dt.result_type(*pair) == expected
        if isinstance(a, dt.Tensor):
            assert operator.add(*pair).dtype == expected


def test_a_list_is_as_precise_as_the_tensor_that_it_meets():
    assert (of("f8") * [0.1, 0.2]).tolist() == [0.1, 0.2]
    assert (dt.asarray([0.1, 0.2]) == [0.1, 0.2]).all()


def test_a_list_is_checked_like_a_tensor():
    with pytest.raises(dt.ShapeError, match=r"add: .* differ, 2 and 3"):
        of("f4") + [1, 2, 3]  # noqa: RUF005


def test_a_scalar_integer_repeats_a_list():
    assert [0] * of("i8").sum() == [0, 0]


def test_an_int_that_does_not_fit_is_not_wrapped():
    for compute in (dt.add, lambda x, n: dt.where(False, x, n)):
        with pytest.raises(OverflowError):
            compute(of("u1"), 300)


def test_integers_without_a_common_dtype_are_refused():
    with pytest.raises(TypeError, match="no integer dtype holds both uint64 and int64"):
        of("u8") + of("i8")


def test_integers_are_compared_exactly():
    large = dt.asarray([2**24, 2**24 + 1])
    assert (large == float(2**24)).tolist() == [True, False]
    assert (large > dt.asarray(float(2**24))).tolist() == [False, True]
    assert (dt.asarray([0.1]) == np.float64(0.1)).all()


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (lambda: of("f4") & of("?"), r"bitwise_and: \(2,\) & \(2,\): needs integers or booleans"),
        (lambda: -of("?"), "booleans have no sign"),
        (lambda: of("c8") // 2, "not defined for complex"),
        (lambda: of("f4") + "a", "expected a tensor or a number, got str"),
        (lambda: of("f4") + None, "expected a tensor or a number, got NoneType"),
        (lambda: dt.exp(None), "expected a tensor or a number, got NoneType"),
    ],
)
def test_wrong_kinds_are_refused(compute, words):
    with pytest.raises(TypeError, match=words):
        compute()


@pytest.mark.parametrize(("dtype", "rtol"), [("f2", 1e-3), ("f4", 1e-6), ("f8", 1e-14)])
def test_erf_is_accurate(dtype, rtol):
    tiny = np.geomspace(1e-4 if dtype == "f2" else 1e-30, 1, 100)
    x = np.concatenate([np.linspace(-7, 7, 20001), tiny, [np.inf, -np.inf, np.nan]]).astype(dtype)
    expected = [math.erf(value) for value in x]
    np.testing.assert_allclose(dt.erf(dt.asarray(x)), expected, rtol=rtol)
    assert dt.erf(dt.asarray([-10, 10, np.inf], dtype=dtype)).tolist() == [-1, 1, 1]


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (dt.abs, [0.0, -2.0], [0, -1]),
        (lambda x: x**0, [0.0, 2.0], [0, 0]),
        (lambda x: x**2, [0.0, -2.0], [0, -4]),
        (lambda x: x ** dt.asarray([0, 1]), [0.0, 0.0], [0, 1]),
        (lambda x: 0.0**x, [1.0, 2.0], [0, 0]),
        (lambda x: dt.maximum(x, 1), [0.0, 1.0, 2.0], [0, 0.5, 1]),
        (lambda x: dt.minimum(x, x), [1.0], [1]),
        (lambda x: x.clip(0, 1), [-1.0, 0.0, 0.5, 1.0, 2.0], [0, 1, 1, 1, 0]),
        (lambda x: dt.hypot(x, 0), [0.0, -2.0], [0, -1]),
        (dt.nan_to_num, [math.nan, math.inf, 1.0], [0, 0, 1]),
        (lambda x: x * x.detach(), [3.0], [3]),
        (lambda x: dt.logaddexp(x, -math.inf), [1.0], [1]),
    ],
)
def test_gradients_at_corners(function, at, expected):
    x = dt.asarray(at)
    with dt.Tape() as tape:
        tape.watch(x)
        loss = function(x).sum()
    assert tape.gradients(loss)[x].tolist() == expected


def test_dtype_functions():
    assert type(dt.finfo(of("c8")).eps) is float
    assert (dt.finfo(dt.complex64).dtype, dt.finfo(dt.float16).max) == (dt.float32, 65504)
    assert (dt.iinfo(of("i1")).min, dt.iinfo(dt.uint8).max) == (-128, 255)
    assert dt.can_cast(of("i1"), dt.int16)
    assert not dt.can_cast(dt.float32, dt.int64)
    assert not dt.isdtype(dt.bool, "numeric")
