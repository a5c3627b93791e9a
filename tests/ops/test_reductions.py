"""Reductions beyond their rows in the table: dims, errors and extreme values."""

import numpy as np
import pytest

import dimtensor as dt


class Batch(dt.Dim): ...


def gradient(function, values):
    x = dt.asarray(values)
    with dt.Tape() as tape:
        tape.watch(x)
        loss = function(x).sum()
    return tape.gradients(loss)[x].tolist()


def test_untouched_axes_keep_their_names():
    x = dt.ones((Batch(2), 3))
    assert repr(x.mean(axis=1, keepdims=True).dims) == "(Batch(2), Const(1))"
    assert repr(x.max(axis=0).dims) == "(Const(3),)"
    assert repr(dt.diff(x, axis=0).dims) == "(Dyn(1), Const(3))"


def test_bad_axes():
    x = dt.ones((2, 0))
    with pytest.raises(IndexError, match=r"sum: \(2, 0\): axis 2 is out of range"):
        x.sum(axis=2)
    with pytest.raises(dt.ShapeError, match="twice"):
        x.sum(axis=(0, -2))
    with pytest.raises(dt.ShapeError, match="no element"):
        x.argmax(axis=1)


def test_the_spread_of_large_integers_is_not_rounded_away():
    assert dt.var(dt.asarray([2**40, 2**40 + 2])).item() == 1


@pytest.mark.parametrize("dtype", [dt.float16, dt.float32, dt.float64])
def test_softmax_of_extreme_values(dtype):
    x = dt.asarray(
        [[6e4, 6e4, -np.inf], [0, np.nan, 1], [-np.inf] * 3, [np.inf, 0, 0]], dtype=dtype
    )
    np.testing.assert_array_equal(dt.softmax(x), [[0.5, 0.5, 0], *[[np.nan] * 3] * 3])
    np.testing.assert_allclose(dt.log_softmax(x)[0], [-np.log(2)] * 2 + [-np.inf], rtol=1e-3)
    np.testing.assert_allclose(dt.logsumexp(x, 1), [6e4, np.nan, -np.inf, np.inf], rtol=1e-3)


def test_gradients_at_zeros_and_ties():
    assert gradient(dt.prod, [2.0, 0.0, 3.0]) == [0, 6, 0]
    assert gradient(dt.prod, [2.0, 0.0, 0.0]) == [0, 0, 0]
    assert gradient(dt.cumprod, [2.0, 0.0, 3.0, 0.0]) == [1, 8, 0, 0]
    assert gradient(dt.max, [1.0, 5.0, 5.0]) == [0, 0.5, 0.5]
    assert gradient(dt.std, [1.0, 1.0]) == [0, 0]
