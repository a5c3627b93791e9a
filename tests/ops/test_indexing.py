"""Indexing: values against NumPy on many keys, the names that survive, and the errors."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.ops.indexing.keys import getitem
from dimtensor.ops.indexing.scatter import sum_at
from tests.ops.named import Batch, Seq, dims, sample
from tests.table.indexing import a_key, a_slice
from tests.table.row import Draw, call


def test_any_key_picks_what_numpy_picks():
    draw = Draw(np.random.default_rng(0))
    for _ in range(3000):
        data = draw.array(draw.shape(0, 4))
        key = a_key(draw, data.shape)
        picked = call(data, key).tensors()(getitem)
        assert picked.dims == np.shape(data[key]), key
        np.testing.assert_array_equal(np.asarray(picked), data[key], err_msg=str(key))


def test_a_key_for_another_shape_fails_where_numpy_fails():
    draw, failures = Draw(np.random.default_rng(1)), 0
    for _ in range(1500):
        data = draw.array(draw.shape(0, 3, least=1))
        key = a_key(draw, draw.shape(0, 3, least=1))
        try:
            expected = data[key]
        except IndexError:
            failures += 1
            with pytest.raises(IndexError) as caught:
                call(data, key).tensors()(getitem)
            assert isinstance(caught.value, dt.ShapeError)
        else:
            if expected.size:  # NumPy does not check the bounds of what it does not read
                assert call(data, key).tensors()(getitem).shape == expected.shape
    assert failures > 300


def test_keys_of_one_form_get_the_names_that_the_rule_gives():
    draw, x = Draw(np.random.default_rng(2)), sample()

    def entry():
        size = draw.choice(int, dt.dyn, Seq, np.int64)(draw.integer(0, 6))
        return draw.choice(
            a_slice(draw),
            slice(size),
            slice(size, None),
            draw.choice(int, np.int8)(draw.integer(-2, 1)),
            None,
        )

    for _ in range(3000):
        key = tuple(entry() for _ in range(draw.integer(0, 2)))
        assert dims(x[key]) == dims(getitem.op.run((x, key), {})), key


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (np.s_[0], "Seq(5) Const(6)"),
        (np.s_[..., 1:], "Batch(2) Seq(5) Const(5)"),
        (np.s_[:, 1:], "Batch(2) Dyn(4) Const(6)"),
        (np.s_[:, ::-1, None], "Batch(2) Seq(5) Const(1) Const(6)"),
        (np.s_[..., : Seq(5)], "Batch(2) Seq(5) Seq(5)"),
        (np.s_[:, :, [0, 1]], "Batch(2) Seq(5) Dyn(2)"),
        (np.s_[0, :, dt.arange(Batch(2))], "Batch(2) Seq(5)"),
        (np.s_[:, dt.arange(Seq(5)) > 2], "Batch(2) Dyn(2) Const(6)"),
        (np.s_[np.int64(1), dt.asarray(2), : dt.asarray(3)], "Dyn(3)"),
    ],
)
def test_names_survive_on_untouched_axes(key, expected):
    assert dims(sample()[key]) == expected


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (np.s_[2], r": \(Batch=2, Seq=5, 6\): index 2 is out of range for axis 0, of Batch=2"),
        (np.s_[..., -7], "index -7 is out of range for axis 2"),
        (np.s_[:, [0, 5]], "index 5 is out of range for axis 1"),
        (np.s_[:, dt.asarray([0, 5])], r"\(2, 5, 6\): index 5 is out of bounds for axis 1"),
        (np.s_[0, 0, 0, 0], "too many indices, 4 for rank 3"),
        (np.s_[..., 0, ...], "only one"),
        (np.s_[dt.ones(Seq(2), dt.bool)], "of the mask differ, Batch=2 and Seq=2"),
        (np.s_[dt.arange(2), dt.arange(3)], "do not broadcast"),
        (np.s_[10**30], "out of range"),
    ],
)
def test_a_bad_index_is_a_shape_error_and_an_index_error(key, message):
    x = sample()
    x[0], x[..., 0]  # keys of the same forms have been seen
    for act in (lambda: x[key], lambda: x.__setitem__(key, 0)):
        with pytest.raises(dt.ShapeError, match=message) as caught:
            act()
        assert isinstance(caught.value, IndexError)


@pytest.mark.parametrize("key", [1.0, dt.zeros(2), [0.0], np.s_[:1.5], "a"])
def test_an_index_that_is_not_whole_is_refused(key):
    with pytest.raises(TypeError, match="ints"):
        sample()[key]


def test_a_slice_is_a_view_and_an_element_is_a_copy():
    x = dt.arange(4)
    x[1:][0] = 9
    x[0], x[3] = x[3], x[0]
    x[2] += 5
    assert x.tolist() == [3, 9, 7, 0]
    assert type(x[0]) is dt.IntTensor
    assert x[0].shape == ()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (0, dt.zeros((6, 5)), r"\(Batch=2, Seq=5, 6\).*does not fit \(Seq=5, 6\).*transpose"),
        (np.s_[:, 0], dt.zeros((Seq(2), 6)), "Seq=2 and Batch=2"),
        (0, dt.zeros((2, 5, 6)), "more axes"),
        (np.s_[0, 0], [1, 2], r"\(2,\) into shape \(6,\)"),
        (sample() < 3, dt.zeros(2), "2 input values to the 3"),
    ],
)
def test_a_value_that_does_not_fit_writes_nothing(key, value, message):
    x = sample()
    with pytest.raises(dt.ShapeError, match=message):
        x[key] = value
    assert dt.array_equal(x, sample())


@pytest.mark.parametrize("value", [0.5, float("nan"), 1e30, dt.asarray([1.0, 2.5]), [1, 1.5], 1j])
def test_assignment_never_truncates(value):
    ids = dt.zeros(2, dt.int32)
    with pytest.raises(TypeError, match="does not fit"):
        ids[:] = value
    ids[1] = 3.0
    assert ids.tolist() == [0, 3]


def test_assignment_never_wraps_around():
    small = dt.zeros(2, dt.uint8)
    with pytest.raises(OverflowError):
        small[0] = 256
    assert small.tolist() == [0, 0]


def test_a_broadcast_view_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        dt.broadcast_to(dt.zeros(3), (2, 3))[0] = 1


def test_a_write_after_the_tape_has_closed_does_not_reach_the_gradient():
    x, weights = dt.ones(3), dt.ones((2, 3))
    with dt.Tape() as tape:
        tape.watch(x)
        loss = (x * weights).sum()
    weights[1, 2] = 5
    assert tape.gradients(loss)[x].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "act",
    [
        lambda x: dt.take(x, dt.asarray([6]), axis=2),
        lambda x: dt.take(x, [60]),
        lambda x: dt.take_along_axis(x, dt.full((1, 1, 1), -7)),
        lambda x: dt.one_hot(dt.asarray([-1]), 3),
        lambda x: dt.one_hot(dt.asarray([3]), 3),
    ],
)
def test_index_tensors_are_checked(act):
    with pytest.raises(IndexError, match="out of range"):
        act(sample())


def test_portable_sums_at_repeated_positions():
    rng = np.random.default_rng(0)
    for count in range(40):
        positions, values = rng.integers(0, 7, count), rng.normal(size=count)
        expected = np.bincount(positions, values, 9)
        np.testing.assert_allclose(sum_at(np, positions, values, 9), expected, atol=1e-12)
