"""Users' own ops."""

import numpy as np
import pytest

import dimtensor as dt
from tests.autograd.finite_differences import check_gradients
from tests.autograd.test_tape import Batch, gradients, parameter, record
from tests.table.row import call


@dt.custom_op(x=lambda g, x, out: g * x / out, y=lambda g, y, out: g * y / out)
def hypot(x, y):
    return dt.asarray(np.hypot(np.asarray(x), np.asarray(y)))


@dt.custom_op(x=lambda g, scale: scale * g[0] - g[1])
def both_ways(x, *, scale=2.0):
    return x * scale, -x


def test_gradients_match_finite_differences():
    x, y = np.arange(1.0, 7.0).reshape(2, 3), np.arange(3.0)
    assert check_gradients(hypot, call(x, y=y)) == 2
    assert check_gradients(both_ways, call(x)) == 1
    assert check_gradients(lambda x: both_ways(x, scale=3.0)[0], call(x)) == 1


def test_the_given_gradient_replaces_the_steps():
    reverse = dt.custom_op(x=lambda g: -g)(lambda x: x)
    x = dt.ones((Batch(2),))
    _, y = record(lambda: reverse(x), x)
    assert y is not x and type(y.dims[0]) is Batch
    assert gradients(lambda: (reverse(x) * 3 + x).sum(), x)[x].tolist() == [-2, -2]


def test_what_it_saved_is_guarded():
    w = parameter(3)
    tape, loss = record(lambda: hypot(w, dt.ones(1)).sum())
    w += 1
    assert tape.gradients(loss)[w].item() == pytest.approx(3 / 10**0.5)


@pytest.mark.parametrize(
    ("formulas", "error", "message"),
    [
        ({"y": lambda g: g}, TypeError, "names y"),
        ({"x": lambda grad: grad}, TypeError, "names grad"),
        ({"x": lambda g: g[:1]}, dt.ShapeError, r"gradient has \(1,\), its input \(2,\)"),
        ({"x": lambda g: 1.0}, TypeError, "must be a tensor"),
        ({}, RuntimeError, "no gradient for x"),
    ],
)
def test_a_faulty_gradient_is_reported(formulas, error, message):
    def double(x):
        return 2 * x

    with pytest.raises(error, match=f"double: .*{message}"):
        gradients(lambda: dt.custom_op(**formulas)(double)(parameter(1, 2)).sum())


def test_a_captured_parameter_is_refused():
    w = parameter(2)
    scaled = dt.custom_op(x=lambda g: g * w)(lambda x: x * w)
    with pytest.raises(RuntimeError, match="not among its arguments"):
        record(lambda: scaled(dt.ones(1)))
