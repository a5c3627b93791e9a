"""Tensor as a Python object: operators, writing in place, conversions, copies and its repr."""

import copy
import operator
import pickle
import tracemalloc

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def named(values, *dims):
    return dt.asarray(np.array(values)).realize(dims)


def test_in_place_operators_write_through_views():
    data = np.ones((2, 3), "f4")
    x = y = dt.asarray(data).realize((Batch(2), 3))
    x += dt.asarray(np.arange(3.0))
    x *= dt.asarray([[1], [2]])
    x[0] -= 1
    assert x is y
    assert (x.dtype, repr(x.dims)) == (dt.float32, "(Batch(2), Const(3))")
    assert data.tolist() == [[0, 1, 2], [2, 4, 6]]


@pytest.mark.parametrize(
    ("x", "update", "other", "error", "words"),
    [
        ([1.0], operator.iadd, [1.0, 2.0], dt.ShapeError, "does not fit in place"),
        ([1.0], operator.iadd, [[1.0]], dt.ShapeError, "does not fit in place"),
        ([1, 2], operator.itruediv, 2, TypeError, "float result does not fit in int"),
        ([1.0], operator.imul, 1j, TypeError, "complex result does not fit in float"),
        ([True], operator.iadd, 1, TypeError, "int result does not fit in bool"),
        ([[1.0, 2.0]], operator.imatmul, [[1.0], [2.0]], dt.ShapeError, "does not fit in place"),
        ([[1.0, 2.0]], operator.imatmul, [1.0, 2.0], dt.ShapeError, "does not fit in place"),
    ],
)
def test_a_result_that_does_not_fit_is_not_written(x, update, other, error, words):
    target = dt.asarray(x)
    with pytest.raises(error, match=words):
        update(target, dt.asarray(other))
    assert target.tolist() == x


def test_in_place_operator_on_a_tracked_tensor_keeps_its_dtype_and_shape():
    x = dt.asarray([1.0, 2.0])
    with dt.Tape() as tape:
        tape.watch(x)
        y, total = x, dt.zeros(2)
        y *= np.array([3.0, 4.0])
        total += y
        loss = total.sum()
        with pytest.raises(dt.ShapeError):
            y += dt.ones((2, 2))
    assert (x.tolist(), y.dtype) == ([3, 8], dt.float32)
    assert tape.gradients(loss)[x].tolist() == [3, 4]


def test_sort_and_fill_work_in_place():
    x = dt.asarray([[3, 1, 2], [0, 9, 5]])
    x.sort()
    x[0].fill(7)
    assert x.tolist() == [[7, 7, 7], [0, 5, 9]]


def test_mean_in_a_wider_dtype():
    assert dt.asarray([2.0**25, 1.0]).mean(dtype=dt.float64).item() == 2**24 + 0.5


def test_equality_with_what_is_no_operand_is_false():
    x = dt.ones(2)
    assert (x == None, x != "a") == (False, True)  # noqa: E711
    assert 1 in x
    assert 2 not in x
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


def test_python_values():
    half, three = dt.asarray(0.5), dt.asarray(3)
    assert (float(half), int(three), complex(half), bool(half)) == (0.5, 3, 0.5, True)
    assert (dt.ones((1, 1)).item(), type(three.item()), "abcd"[three]) == (1.0, int, "d")
    assert (f"{half:.2f}", f"{three}", str(half), round(half * 3)) == ("0.50", "3", "0.5", 2)
    with pytest.raises(TypeError):
        operator.index(half)
    with pytest.raises(dt.ShapeError, match=r"bool: \(2,\): .* use any\(\) or all\(\)"):
        bool(dt.ones(2))
    with pytest.raises(dt.ShapeError, match=r"item: \(Batch=2,\): needs exactly one element"):
        dt.ones(Batch(2)).item()


def test_length_and_iteration():
    x = dt.ones((Batch(2), Seq(3)), dtype=dt.int16)
    assert (len(x), x.size, x.nbytes, x.itemsize) == (2, 6, 12, 2)
    assert [repr(row.dims) for row in x] == ["(Seq(3),)"] * 2
    assert not np.iterable(dt.asarray(1))


def test_repr_shows_dims_by_name():
    assert repr(named([[1, 2], [3, 4]], Batch(2), 2)) == (
        "IntTensor([[1, 2],\n           [3, 4]], dims=(Batch=2, 2), dtype=int64)"
    )
    assert repr(dt.asarray(0.5)) == "Tensor(0.5, dims=(), dtype=float32)"
    assert len(repr(dt.zeros((1000, 1000)))) < 500


COPIERS = [copy.copy, copy.deepcopy] + [
    lambda x, protocol=protocol: pickle.loads(pickle.dumps(x, protocol)) for protocol in (0, 2, 5)
]


@pytest.mark.parametrize("duplicate", COPIERS)
def test_copies_keep_dims_and_own_their_data(duplicate):
    x = dt.ones((Batch(2), 3, dt.dyn(1)), dtype=dt.int8)
    y = duplicate(x)
    y += 1
    assert (type(y), y.dtype, repr(y.dims)) == (dt.IntTensor, dt.int8, repr(x.dims))
    assert (x.sum().item(), y.sum().item()) == (6, 12)


@pytest.mark.parametrize("duplicate", COPIERS)
def test_a_parameter_is_copied_as_one(duplicate):
    weight = nn.parameter(dt.ones((Batch(2), 3)))
    weight.trainable = False
    twin = duplicate(weight)
    assert (type(twin), twin.trainable, repr(twin.dims)) == (type(weight), False, repr(weight.dims))
    assert not np.shares_memory(twin, weight)


def test_deepcopy_keeps_a_name_that_pickle_could_not():
    class Local(dt.Dim): ...

    assert type(copy.deepcopy(dt.ones(Local(2))).dims[0]) is Local


def test_a_broadcast_operand_is_never_copied_out():
    x = dt.ones((Batch(512), 512))
    wide = dt.broadcast_to(dt.ones(512), x.dims)
    tracemalloc.start()
    result = x * wide
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * result.nbytes
    with pytest.raises(dt.ShapeError):
        dt.ones((Seq(512), 512)) * wide


@pytest.mark.parametrize("function", [np.add, np.subtract, np.multiply, np.divide, np.matmul])
@pytest.mark.parametrize("size", [3, 200])
def test_a_repeated_operator_gives_what_it_gave_first(function, size):
    a, b = np.random.default_rng(0).random((2, size, size), np.float32) + 1
    for x, y in (a, b), (a.T, b), (a, b[0]), (a[0], b), (a, b.astype(np.float64)):
        for _ in range(2):
            found = getattr(dt, function.__name__)(dt.asarray(x), dt.asarray(y))
            np.testing.assert_allclose(found, function(x, y), rtol=1e-5, strict=True)
