"""Making tensors: dtypes, shared memory, dims, and files."""

import array
import io

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from tests.ops.named import Batch, Seq, dims, sample


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return np.zeros((2, 3))


@pytest.mark.parametrize(
    ("data", "dtype", "shape"),
    [
        (1.5, "float32", ()),
        (Batch(3), "int64", ()),
        ([], "float32", (0,)),
        ([[1, 2.5]], "float32", (1, 2)),
        ([0.5] * 300, "float32", (300,)),
        ([1, 2j], "complex64", (2,)),
        ((True, False), "bool", (2,)),
        (range(3), "int64", (3,)),
        (np.float64(1), "float64", ()),
        (np.zeros(2, "f2"), "float16", (2,)),
        (np.zeros(2, ">i4"), "int32", (2,)),
        ([np.zeros(2), [1.0, 2.0]], "float64", (2, 2)),
        ([dt.asarray(1.0), 2.0], "float32", (2,)),
        ([dt.zeros(2, dt.int64), dt.zeros(2)], "float32", (2, 2)),
        (array.array("d", [1.0]), "float64", (1,)),
        (Foreign(), "float64", (2, 3)),
    ],
)
def test_data_has_dyn_dims_and_python_floats_are_float32(data, dtype, shape):
    with dt.Tape():
        recorded = dt.asarray(data)
    for x in (dt.asarray(data), dt.array(data), recorded):
        assert (x.dtype, x.shape) == (dtype, shape)
        assert x.ndim == 0 or x.dims[0].is_dyn


def test_asarray_shares_memory_and_array_copies():
    data = np.zeros(3)
    shared, copies = dt.asarray(data), (dt.array(data), dt.asarray(data, copy=True))
    through_dlpack = dt.from_dlpack(data)
    data[0] = 1
    assert [float(x[0]) for x in (shared, through_dlpack, *copies)] == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="copy"):
        dt.asarray(data, dt.float32, copy=False)


def test_tensors_keep_their_dims():
    x = sample()
    assert dims(dt.asarray(x, dt.int32)) == dims(dt.zeros_like(x)) == "Batch(2) Seq(5) Const(6)"
    assert dims(dt.asarray([x[0], x[1]])) == "Dyn(2) Seq(5) Const(6)"
    assert dims(dt.zeros(x.dims)) == dims(x)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: dt.asarray([[1], [1, 2]]), dt.ShapeError, "one shape"),
        (lambda: dt.asarray([dt.zeros(2), dt.zeros(3)]), dt.ShapeError, "one shape"),
        (lambda: dt.asarray([dt.zeros(Seq(2)), dt.zeros(Batch(2))]), dt.ShapeError, "Seq=2"),
        (lambda: dt.asarray("text"), TypeError, "numbers"),
        (lambda: dt.asarray([None]), TypeError, "numbers"),
        (lambda: dt.zeros(-1), dt.ShapeError, "negative"),
        (lambda: dt.zeros((2, 3.0)), TypeError, "must be an int"),
        (lambda: dt.zeros(2, 3), TypeError, r"one tuple"),
        (lambda: dt.zeros(2, device="cuda"), ValueError, "cpu"),
        (lambda: dt.full(2, dt.zeros(3)), dt.ShapeError, "3 and 2"),
        (lambda: dt.arange(0, 5, 0), dt.ShapeError, "step"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_ranges():
    assert dims(dt.arange(Seq(3))) == dims(dt.linspace(0, 1, Seq(3))) == "Seq(3)"
    assert dims(dt.arange(2, 7)) == "Const(5)"
    assert dims(dt.arange(Seq(3), Seq(3) + 2)) == dims(dt.arange(0, 1, 0.5)) == "Dyn(2)"
    np.testing.assert_array_equal(dt.arange(0, 1e4, 0.1), np.arange(0, 1e4, 0.1).astype("f4"))


def test_a_file_round_trip_is_numpys(tmp_path):
    x = sample().swapaxes(0, 2)
    dt.save(tmp_path / "x", x)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), x, strict=True)
    assert dims(dt.load(tmp_path / "x.npy")) == "Dyn(6) Dyn(5) Dyn(2)"
    stream = io.BytesIO()
    dt.save(stream, x > 3)
    stream.seek(0)
    assert dt.array_equal(dt.load(stream), x > 3)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(stream, *_, **__):
        stream.write(b"half")
        raise OSError("no space left")

    path = tmp_path / "x.npy"
    dt.save(path, dt.arange(3))
    with pytest.raises(TypeError, match="bfloat16"):
        dt.save(path, dt.zeros(2, ml_dtypes.bfloat16))
    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        dt.save(path, dt.arange(5))
    assert list(tmp_path.iterdir()) == [path]
    assert dt.load(path).tolist() == [0, 1, 2]


def truncated(stream):
    np.save(stream, np.zeros(100))
    stream.truncate(200)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda stream: np.save(stream, np.array([{}])), "Object arrays"),
        (lambda stream: np.save(stream, np.array(["text"])), "bools or numbers"),
        (lambda stream: np.savez(stream, np.zeros(2)), "archive"),
        (lambda stream: stream.write(b"1.0, 2.0, 3.0"), "magic"),
        (lambda stream: None, "EOF"),
        (truncated, "100"),
    ],
)
def test_a_file_that_is_not_numbers_is_refused(tmp_path, write, message):
    with open(tmp_path / "x.npy", "wb") as stream:
        write(stream)
    with pytest.raises(ValueError, match=rf"load: cannot read .*x\.npy.*{message}"):
        dt.load(tmp_path / "x.npy")
