"""Gradients that pass through complex values, and the ops that refuse them."""

import numpy as np
import pytest

import dimtensor as dt
from tests.autograd.finite_differences import check_gradients
from tests.table.row import call

REAL, IMAG = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    "function",
    [
        abs,
        dt.angle,
        lambda z: dt.angle(z, deg=True),
        lambda z: z * dt.conj(z[0]) - z.real,
        lambda z: -z / (z[:, :1] + 2j) + 1 / z,
        lambda z: z.imag * z,
        lambda z: z.T.reshape(2, 6)[[1, 1, 0], 1:],
        lambda z: dt.split(z, 2, axis=1)[1],
        lambda z: abs(dt.stft(z.real.reshape(12), 4)[1:] - dt.stft(z.imag.reshape(12), 4)[:-1]),
    ],
)
def test_a_gradient_passes(function):
    assert check_gradients(lambda a, b: function(a + 1j * b), call(REAL, IMAG)) == 2


def gradient(function):
    x = dt.array(REAL)
    with dt.Tape() as tape:
        tape.watch(x)
        loss = function(x).sum()
    return tape.gradients(loss)[x]


@pytest.mark.parametrize("part", [dt.abs, dt.angle])
def test_silence_has_no_gradient(part):
    assert not gradient(lambda x: part(dt.stft(x * 0, 4))).any()


def written(z):
    z[0] = z[1]
    return z


def written_under_a_view(z):
    view = z.real
    z[0] = z[1] * 1j
    return view


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("sign", dt.sign),
        ("irfft", dt.fft.irfft),
        ("var", dt.var),
        ("assign", written),
        ("assign", written_under_a_view),
    ],
)
def test_any_other_op_is_refused_by_name(name, function):
    with pytest.raises(RuntimeError, match=f"{name}: this op has no gradient for complex values"):
        gradient(lambda x: abs(function(x * 1j + 1)))
