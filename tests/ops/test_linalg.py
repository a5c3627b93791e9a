"""Beyond the table's rows for `linalg` and `fft`: names, refusals and degenerate input."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import fft, linalg


class Batch(dt.Dim): ...


class Rows(dt.Dim): ...


def shapes(result):
    return " ".join(str(part.dims) for part in result)


def gradient(function, values):
    x = dt.asarray(np.array(values, "f8"))
    with dt.Tape() as tape:
        tape.watch(x)
        loss = function(x).sum()
    return tape.gradients(loss)[x]


def test_names_stay_on_untouched_axes_alone():
    x = dt.random.normal(size=(Batch(2), Rows(3), 3))
    assert shapes(linalg.svd(x, full_matrices=False)) == (
        "(Batch(2), Rows(3), Dyn(3)) (Batch(2), Dyn(3)) (Batch(2), Dyn(3), Const(3))"
    )
    assert shapes(linalg.lstsq(x[0, :, :2], dt.ones((Rows(3), Batch(4))))) == (
        "(Const(2), Batch(4)) (Dyn(4),) () (Dyn(2),)"
    )
    assert shapes([fft.fft(x, axis=1), fft.rfft(x, axis=1), fft.fft(x, n=3, axis=1)]) == (
        "(Batch(2), Rows(3), Const(3)) (Batch(2), Dyn(2), Const(3)) (Batch(2), Const(3), Const(3))"
    )


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (lambda: linalg.inv(dt.ones((2, 3))), r"inv: \(2, 3\): .*square.* 2 and 3"),
        (lambda: linalg.det(dt.ones((Batch(2), Rows(2)))), "Batch=2 and Rows=2"),
        (lambda: linalg.svd(dt.ones(3)), "a matrix needs at least 2 axes"),
        (lambda: linalg.solve(dt.ones((4, 3, 3)), dt.ones((4, 3))), r"write b\[\.\.\., None\]"),
        (lambda: linalg.lstsq(dt.ones((5, 2)), dt.ones(2)), "the rows of the two sides differ"),
        (lambda: linalg.cross(dt.ones(2), dt.ones(2)), "2 and 3"),
        (lambda: linalg.norm(dt.ones((2, 2, 2)), 1), "needs one axis or two"),
        (lambda: linalg.norm(dt.ones(2), "fro"), "is for matrices"),
        (lambda: linalg.qr(dt.eye(2), mode="r"), "mode must be one of"),
        (lambda: fft.irfft(dt.ones(1)), "at least one point"),
        (lambda: fft.fftn(dt.eye(2), s=(2,), axes=(0, 1)), "1 sizes for 2 axes"),
    ],
)
def test_wrong_shapes_are_refused(compute, words):
    with pytest.raises(dt.ShapeError, match=words):
        compute()


def test_a_singular_matrix_raises():
    with pytest.raises(linalg.LinAlgError):
        linalg.solve(dt.ones((2, 2)), dt.ones(2))


def test_rank_deficient_least_squares_has_no_residuals():
    result = linalg.lstsq(dt.ones((3, 2)), dt.asarray([2, 2, 2]))
    assert (result.residuals.shape, result.rank.item()) == ((0,), 1)
    dt.testing.assert_close(result.solution, dt.ones(2), check_dtype=True)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (linalg.norm, [0, 0], [0, 0]),
        (lambda x: linalg.norm(x, 3), [0, 2], [0, 1]),
        (lambda x: linalg.norm(x, np.inf), [2, -2], [0.5, -0.5]),
        (lambda x: linalg.eigh(x).eigenvalues, np.eye(2), np.eye(2)),
        (lambda x: linalg.svd(x).S ** 2, np.eye(3, 2), 2 * np.eye(3, 2)),
        (lambda x: linalg.svd(x).S ** 2, [[1, 0], [0, 0], [0, 0]], [[2, 0], [0, 0], [0, 0]]),
        (lambda x: linalg.qr(x, "complete").R ** 2, [[3], [4]], [[6], [8]]),
    ],
)
def test_gradients_at_degenerate_input(function, at, expected):
    dt.testing.assert_close(gradient(function, at), expected)


def test_vectors_that_only_complete_a_basis_have_no_gradient():
    with pytest.raises(RuntimeError, match="svd: the vectors that complete the basis"):
        gradient(lambda x: linalg.svd(x).U, [[1], [2]])


def test_a_compiled_decomposition_keeps_the_names_of_its_parts():
    assert dt.compile(lambda x: dt.linalg.svd(x).S)(2 * dt.eye(2)).tolist() == [2, 2]
