import numpy as np
import pytest

import dimtensor as dt
from dimtensor.testing import assert_close, assert_shape


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


X = dt.ones((Batch(2), 3))


def test_close_values_pass():
    assert_close(X + 1e-6, X)
    assert_close(X, np.ones((2, 3)) + 1e-6)  # float32's tolerance holds
    assert_close(X, 1)
    assert_close(dt.asarray([np.inf, np.nan]), [np.inf, np.nan], equal_nan=True)
    assert_close(dt.asarray([1, 2]), [1, 3], atol=1)
    assert_close([X[0], X[1]], X)


@pytest.mark.parametrize(
    ("actual", "expected", "options", "words"),
    [
        (X, X[0], {}, r"got \(Batch=2, 3\), expected \(3,\): the ranks differ"),
        (X, X[:, :1], {}, "the dims of axis 1 differ, 3 and 1"),
        (X, dt.ones((Seq(2), 3)), {}, "Batch=2 and Seq=2"),
        (X, np.ones((2, 3)), {"check_dtype": True}, "got dtype float32, expected float64"),
        (X, [[1, 1, 2], [1, 5, 1]], {}, r"2 of 6 .*\n.* at \(1, 1\): 1.0, expected 5"),
        (X * np.nan, X * np.nan, {}, "6 of 6 .*\n.*nan"),
        (X * np.inf, X * -np.inf, {}, "6 of 6"),
        (X.astype("f8") + 1e-6, 1.0, {}, "rtol=1e-07"),
        (dt.asarray([2**60]), [2**60 + 1], {}, "1 of 1"),
        (X * 1j, X * -1j, {}, "6 of 6"),
    ],
)
def test_differences_are_named(actual, expected, options, words):
    with pytest.raises(AssertionError, match=words):
        assert_close(actual, expected, **options)


@pytest.mark.parametrize(
    "shape",
    [(2, 3), X.dims, (Batch, None), (..., 3), (dt.Dyn, 3, ...), dt.Tensor[Batch, dt.Const[3]]],
)
def test_matching_shapes_pass(shape):
    assert_shape(X, shape)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((2,), r"got \(Batch=2, 3\), expected \(2,\): the rank is 2, not 1"),
        ((..., 1, 2, 3), "the rank is 2, not 3 or more"),
        ((2, 4), "axis 1 is 3, not 4"),
        ((Seq(2), 3), "axis 0 is Batch=2, not Seq=2"),
        ((2, Seq), "axis 1 is 3, not Seq"),
        (dt.Tensor[Batch, dt.Const[4]], "4"),
        (dt.IntTensor[Batch, dt.Const[3]], "not IntTensor"),
    ],
)
def test_shape_mismatches_are_named(shape, words):
    with pytest.raises(AssertionError, match=words):
        assert_shape(X, shape)
