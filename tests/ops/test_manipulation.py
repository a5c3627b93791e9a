"""Ops that move, join and cut axes: the dims that they give, and what their errors say."""

import numpy as np
import pytest

import dimtensor as dt
from tests.ops.named import Batch, Seq, dims, sample


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (lambda x: x.transpose(2, 0, 1), "Const(6) Batch(2) Seq(5)"),
        (lambda x: dt.flatten(x, 1), "Batch(2) Dyn(30)"),
        (lambda x: dt.concat([x, x], axis=-1), "Batch(2) Seq(5) Const(12)"),
        (lambda x: dt.concat([dt.zeros(x.shape), x], axis=1), "Batch(2) Dyn(10) Const(6)"),
        (lambda x: dt.stack([x[0], x[1]], axis=1), "Seq(5) Const(2) Const(6)"),
        (lambda x: dt.split(x, 3, axis=2)[1], "Batch(2) Seq(5) Const(2)"),
        (lambda x: dt.split(x, 2)[1], "Dyn(1) Seq(5) Const(6)"),
        (lambda x: dt.repeat(x, 3, axis=2), "Batch(2) Seq(5) Const(18)"),
        (lambda x: dt.tile(x, (3, 1, 1)), "Dyn(6) Seq(5) Const(6)"),
        (lambda x: dt.pad(x, ((0, 0), (1, 0), (1, 1))), "Batch(2) Dyn(6) Const(8)"),
        (lambda x: dt.broadcast_to(x, (7, *x.shape)), "Const(7) Batch(2) Seq(5) Const(6)"),
        (lambda x: dt.top_k(x, 2).indices, "Batch(2) Seq(5) Const(2)"),
        (lambda x: dt.unique(x, axis=2), "Batch(2) Seq(5) Dyn(6)"),
        (lambda x: dt.einsum("...sd,...td->...st", x, x), "Batch(2) Seq(5) Seq(5)"),
        (lambda x: dt.rearrange(x, "b s (h d) -> (b h) s d", h=3), "Dyn(6) Seq(5) Const(2)"),
        (lambda x: dt.rearrange(x, "... d -> d 1 ..."), "Const(6) Const(1) Batch(2) Seq(5)"),
        (lambda x: dt.rearrange(x, "b ... -> b (...)"), "Batch(2) Dyn(30)"),
        (lambda x: dt.rearrange([x[0], x[1]], "n s d -> s (n d)"), "Seq(5) Const(12)"),
        (lambda x: dt.rearrange(x[0], "s (h d) -> s h d", h=np.int64(2)), "Seq(5) Dyn(2) Dyn(3)"),
    ],
)
def test_dims(act, expected):
    assert dims(act(sample())) == expected


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x: x[None].transpose(1, 2), r"use swapaxes\(1, 2\)"),
        (lambda x: x.transpose(0, 1, 1), "axis 1 is given twice"),
        (lambda x: x.T, r"x\.mT"),
        (lambda x: x[0, 0].T, r"x\[:, None\]"),
        (lambda x: x.squeeze(1), "axis 1 is Seq=5, not 1"),
        (lambda x: dt.squeeze(x[:, None], None), "axis=1"),
        (lambda x: dt.concat([x, x[0]]), "ranks differ, 3 and 2"),
        (lambda x: dt.concat([x, x[..., :2]]), "axis 2 differ, 6 and 2; only the axis"),
        (lambda x: dt.concat([]), "at least one"),
        (lambda x: dt.stack([x[:, :2, 0], x[:, :2, 0].T]) + x, "differ"),
        (lambda x: dt.stack([dt.zeros(Seq(2)), dt.zeros(Batch(2))]), "Seq=2 and Batch=2"),
        (lambda x: dt.split(x, 4, axis=2), "6, does not divide into 4 equal parts"),
        (lambda x: dt.split(x, dt.asarray(4), axis=2), "does not divide into 4"),
        (lambda x: dt.top_k(x, dt.asarray(7)), "k is 7"),
        (lambda x: dt.split(x, 0), "1 or more"),
        (lambda x: dt.broadcast_to(dt.zeros(Batch(1)), 3), "never stretches"),
        (lambda x: dt.broadcast_shapes((2,), (3,)), "2 and 3"),
        (lambda x: dt.repeat(x, dt.arange(3), axis=0), "3 and Batch=2"),
        (lambda x: dt.pad(x, (1, 1, 1, 1)), "one such pair for each of the 3 axes"),
        (lambda x: dt.pad(x, -1), "negative"),
        (lambda x: dt.take_along_axis(x, x.argmax(axis=-1)), r"indices\[\.\.\., None\]"),
        (lambda x: dt.top_k(x, 7), "k is 7, but axis 2 is only 6"),
        (lambda x: dt.einsum("bsd,bd->s", x, x[0]), "'b' differ, Batch=2 and Seq=5"),
        (lambda x: dt.einsum("bii->b", x), "diagonal"),
        (lambda x: dt.einsum("bs->b", x), "'bs' names 2 axes, but its operand has 3"),
        (lambda x: dt.einsum("bsd,d->b", x), "2 operands are named, but 1 given"),
        (lambda x: dt.einsum("bsd->z", x), "'z' is in no input"),
        (lambda x: dt.einsum("bsd->bb", x), "'b' is given twice"),
        (lambda x: dt.einsum("b...->b", x), "must be in the output"),
        (lambda x: dt.einsum("b.d->b", x), "letters"),
        (lambda x: dt.rearrange(x, "b s (h d) -> b h s d"), "as in h=2"),
        (lambda x: dt.rearrange(x, "b s (h d) -> b h s d", h=4), "6, not a multiple of 4"),
        (lambda x: dt.rearrange(x, "b s (h d) -> b h s d", h=np.int64(4)), "multiple of 4"),
        (lambda x: dt.rearrange(x, "b s (h d) -> b h s d", h=2, d=2), "is 6, not 4"),
        (lambda x: dt.rearrange(x, "b s d -> b s d", s=4), "Seq=5 and 4"),
        (lambda x: dt.rearrange(x, "b s d -> b s d", h=4), "no axis 'h'"),
        (lambda x: dt.rearrange(x, "b s d -> b s"), "'d' is on one side only"),
        (lambda x: dt.rearrange(x, "b s s -> b s"), "twice"),
        (lambda x: dt.rearrange(x, "b s 1 -> b s"), "is 6, not 1"),
        (lambda x: dt.rearrange(x, "b d -> d b"), "names 2 axes, but the input has 3"),
        (lambda x: dt.rearrange(x, "b s (d -> b s d"), "paired"),
        (lambda x: dt.rearrange(x, "b s (2 d) -> b s d 2"), "keyword"),
        (lambda x: dt.rearrange(x, "b s d"), "one ->"),
    ],
)
def test_errors_name_the_fault(act, message):
    with pytest.raises(dt.ShapeError, match=message):
        act(sample())


def test_axes_in_an_array_are_refused_with_the_fix():
    with pytest.raises(TypeError, match="tolist"):
        dt.transpose(sample(), np.argsort([2, 0, 1]))


def test_joining_ints_does_not_widen_floats():
    floats, ints = dt.zeros(2), dt.arange(2)
    joined = dt.concat([ints, floats]), dt.stack([floats, ints]), dt.hstack([floats, 1.5])
    assert all(x.dtype == dt.float32 for x in (*joined, dt.append(floats, [1.5])))
    assert dt.append(ints, 0.5).tolist() == [0, 1, 0.5]


def test_a_python_float_joins_float64_unrounded():
    wide = dt.zeros(1, dt.float64)
    for joined in (dt.hstack([wide, 0.1]), dt.append(wide, 0.1), dt.concat([wide, [0.1]])):
        assert joined.tolist() == [0, 0.1]


def test_einsum_contracts_small_pairs_first_by_matrix_products(monkeypatch):
    shapes = []

    def product(xp, a, b):
        shapes.append((a @ b).shape)
        return a @ b

    monkeypatch.setattr("dimtensor.ops.linalg.einsum.product", product)
    a, b, v = dt.random.randn(50, 3), dt.random.randn(3, 60), dt.random.randn(60)
    np.testing.assert_allclose(dt.einsum("ij,jk,k->i", a, b, v), a @ (b @ v), rtol=1e-5)
    assert shapes == [(3, 1), (50, 1)]


def test_nan_sorts_last_and_ties_keep_their_order():
    x = dt.asarray([2, np.nan, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0])
    assert dt.argsort(x, descending=True)[:4].tolist() == [1, 0, 2, 3]
    assert [dt.top_k(x, k).indices.tolist() for k in (1, 2, 3)] == [[1], [1, 0], [1, 0, 2]]
    assert dt.top_k(x, 2, largest=False).indices.tolist() == [4, 5]
    nans = dt.asarray([np.nan, 1, np.nan])
    assert (len(dt.unique_values(nans)), len(dt.unique(nans))) == (3, 2)


def test_python_floats_are_compared_at_the_tensors_precision():
    for dtype in (dt.float32, dt.float64):
        x = dt.asarray([0.1, 0.7], dtype)
        assert dt.isin(x, [0.1]).tolist() == dt.isin(x, {0.1}).tolist() == [True, False]
        assert [int(dt.searchsorted(x, 0.7, side)) for side in ("left", "right")] == [1, 2]
        assert dt.digitize(x, [0.1, 0.7]).tolist() == [1, 2]


@pytest.mark.parametrize("bins", [3, 7, "auto", [0, 2, 9]])
def test_a_histogram_of_ints_is_numpys(bins):
    data = np.random.default_rng(0).integers(0, 10, 200)
    for ours, theirs in zip(
        dt.histogram(dt.asarray(data), bins), np.histogram(data, bins), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
