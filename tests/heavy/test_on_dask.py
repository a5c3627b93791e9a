"""Dask's arrays inside tensors, in this process. test_cluster.py has worker processes."""

import dask
import dask.array as da
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.libraries import table
from tests.libraries.behaviour import *  # noqa: F403
from tests.libraries.behaviour import Batch, assert_close, values
from tests.libraries.table import nothing_computed


@pytest.fixture
def device():
    with dask.config.set(scheduler="synchronous"):
        yield "dask"


@pytest.mark.parametrize("row", table.ROWS, ids=table.name_of)
def test_the_table_of_ops(row, device):
    table.check_row(row, device)


def test_what_needs_values_is_refused_and_nothing_is_computed(device):
    x = dt.asarray(da.ones((10**6, 10**6), chunks=10**5))
    with nothing_computed(device):
        assert "..." in repr(dt.softmax(x @ x.T))
        with pytest.raises(dt.ShapeError, match="inner dims differ"):
            x @ x[1:]
        with pytest.raises(NotImplementedError, match="index: Dask cannot do this"):
            x[x > 0]
        with pytest.raises(NotImplementedError, match="allclose: Dask cannot do this"):
            dt.allclose(x, x)
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            dt.asarray(x.unwrap()[0][x.unwrap()[0] > 0])


def test_map_chunks(device):
    layer, seen = nn.Linear(6, 4), []

    def function(x, *, scale, shift):
        seen.append((x.device, repr(x.dims[0])))
        return layer(x) * scale + shift

    data, scale = values(7, 6), values(7, 1, seed=1)
    x = dt.asarray(da.from_array(data, chunks=(4, 2))).realize((Batch(7), 6))
    scales = dt.asarray(da.from_array(scale, chunks=5)).realize((Batch(7), 1))
    with nothing_computed(device):
        y = dt.map_chunks(function, x, scale=scales, shift=dt.ones(4))
    assert repr(y.dims) == "(Batch(7), Const(4))"
    seen.clear()
    assert_close(y, layer(dt.asarray(data)) * scale + 1, device)
    assert sorted(seen) == [("cpu", f"Batch({n})") for n in (1, 2, 4)]


def test_map_chunks_refuses_before_any_work(device):
    x = dt.asarray(da.ones((6, 3), dtype=np.float32, chunks=2))
    with nothing_computed(device):
        for error, text, arguments in [
            (dt.ShapeError, "linear", (nn.Linear(4, 2), x)),
            (dt.ShapeError, "must begin with the batch", (lambda x: x.sum(axis=0), x)),
            (dt.ShapeError, "the batches", (dt.add, x, x[1:])),
            (dt.ShapeError, "depends on data", (lambda x: x[:, x[0] > 0], x)),
            (TypeError, "must return a tensor", (lambda x: (x, x), x)),
            (TypeError, "keep its weights on NumPy", (nn.Linear(3, 2).to_device("dask"), x)),
            (TypeError, "no argument is on Dask", (dt.abs, dt.ones(3))),
        ]:
            with pytest.raises(error, match=text):
                dt.map_chunks(*arguments)
    with pytest.raises(dt.ShapeError, match="a chunk of 2 gave"):
        np.asarray(dt.map_chunks(lambda x: x @ x.T, x))
