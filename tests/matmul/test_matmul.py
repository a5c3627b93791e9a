"""`@` and `gemm`: dims, errors, and the calls that reach BLAS."""

import itertools

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.matmul import blas


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def normal(*shape, dtype="f4"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def test_the_error_names_the_op_the_shapes_and_the_dims():
    with pytest.raises(dt.ShapeError) as raised:
        dt.zeros((Batch(2), Seq(16), 768)) @ dt.zeros((512, 64))
    assert str(raised.value) == (
        "matmul: (Batch=2, Seq=16, 768) @ (512, 64): the inner dims differ, 768 and 512"
    )


@pytest.mark.parametrize(
    ("left", "right"), list(itertools.product([int, dt.dyn, Batch, Seq], repeat=2))
)
def test_every_mix_of_inner_dims(left, right):
    with pytest.raises(dt.ShapeError, match="inner dims differ"):
        dt.ones((2, left(3))) @ dt.ones((right(5), 7))
    if {left, right} == {Batch, Seq}:
        with pytest.raises(dt.ShapeError, match="realize"):
            dt.ones((2, left(3))) @ dt.ones((right(3), 7))
    else:
        assert (dt.ones((2, left(3))) @ dt.ones((right(3), 7))).tolist() == [[3] * 7] * 2


def test_a_batch_of_one_stretches_unless_it_is_named():
    weights = dt.ones((Seq(5), 3, 7))
    for one in (1, dt.dyn(1)):
        assert repr((dt.ones((one, 2, 3)) @ weights).dims) == "(Seq(5), Const(2), Const(7))"
    with pytest.raises(dt.ShapeError, match=r"batches .* do not broadcast"):
        dt.ones((Batch(1), 2, 3)) @ dt.ones((5, 3, 7))


def test_a_missing_transpose_and_a_scalar_get_their_fix():
    with pytest.raises(dt.ShapeError, match=r"\.mT"):
        dt.ones((5, 3)) @ dt.ones((7, 3))
    with pytest.raises(dt.ShapeError, match=r"use \*"):
        dt.ones((5, 3)) @ 2


def misaligned(array):
    raw = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    raw[...] = array
    return raw


LAYOUTS = {
    "plain": lambda a: a,
    "transposed": lambda a: a.mT.copy().mT,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[..., ::-1, :].copy()[..., ::-1, :],
    "misaligned": misaligned,
    "half": lambda a: a.astype("f2"),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70, 80), (80, 90)),
        ((3, 5, 70, 80), (80, 90)),
        ((3, 70, 80), (1, 1, 80, 90)),
        ((70, 80), (3, 5, 80, 7)),
    ],
)
def test_one_gemm_on_matrices_that_blas_can_read(monkeypatch, layout, left, right):
    calls = []

    def spy(a, b):
        calls.append((a, b))
        return a @ b

    monkeypatch.setattr(blas.np, "matmul", spy)
    a, b = layout(normal(*left)), layout(normal(*right))
    result = dt.asarray(a) @ dt.asarray(b)
    (operands,) = calls
    for x in operands:
        assert x.ndim == 2 and x.dtype == "f4" and x.flags.aligned and min(x.strides) == 4
    tolerance = 2e-2 if a.dtype == "f2" else 1e-4
    assert result.dtype == a.dtype
    np.testing.assert_allclose(result, a.astype("f8") @ b, rtol=tolerance, atol=tolerance)


def test_a_transposed_operand_is_not_copied():
    weight = normal(90, 80)
    assert np.shares_memory(blas._readable(weight.T, weight.dtype), weight)


def test_integers_do_not_widen_floats():
    assert (dt.asarray([[1, 2]]) @ dt.ones((2, 3))).dtype == dt.float32


@pytest.mark.parametrize(
    ("rows", "columns", "z"),
    list(itertools.product([1, 5], [1, 7], [(), (1,), (7,), (5, 1), (1, 1), (5, 7), (2, 1, 7)])),
)
def test_gemm_broadcasts_sizes_that_are_1_at_run_time(rows, columns, z):
    a, b, z = normal(rows, 3), normal(3, columns), normal(*z)
    before = z.copy()
    result = dt.gemm(dt.asarray(a), dt.asarray(b), dt.asarray(z), alpha=2, beta=-3)
    np.testing.assert_allclose(np.asarray(result), -3 * z + 2 * (a @ b), atol=1e-5, strict=True)
    assert np.array_equal(z, before)


def test_gemm_with_beta_0_ignores_the_values_of_z_but_not_its_shape():
    a, b = dt.ones((1, 3)), dt.ones((3, 2))
    assert dt.gemm(a, b, dt.full((2, 2), dt.nan), beta=0).tolist() == [[3, 3], [3, 3]]
    with pytest.raises(dt.ShapeError, match="gemm"):
        dt.gemm(a, b, dt.ones((2, 5)), beta=0)


def test_long_products_with_a_vector_keep_their_digits():
    m = 2 + np.random.default_rng(0).standard_normal((500_000, 3), np.float32) / 1000
    expected, v, m = m.sum(0, np.float64), dt.ones(len(m)), dt.asarray(m)
    for found in (v @ m, m.T @ v, (v @ m[None])[0], dt.vecdot(m, v[:, None], axis=0)):
        np.testing.assert_allclose(found, expected.astype(np.float32), rtol=5e-5, strict=True)
    assert (v @ m[:, 0]).item() == pytest.approx(expected[0], rel=5e-5)


def test_vecdot_of_bfloat16():
    x = dt.ones((2, 1000), dtype=pytest.importorskip("ml_dtypes").bfloat16)
    assert dt.vecdot(x, x).dtype == x.dtype
    assert dt.vecdot(x, x).tolist() == [1000, 1000]
