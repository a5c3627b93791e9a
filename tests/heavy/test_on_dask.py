"""Dask's arrays inside tensors, in this process. test_cluster.py has worker processes."""

import functools

import dask
import dask.array as da
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.backends import table
from tests.backends.behaviour import *  # noqa: F403
from tests.backends.behaviour import Batch, assert_close, values
from tests.backends.hazards import *  # noqa: F403
from tests.backends.table import nothing_computed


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


GLOBAL_LAYER = nn.Linear(3, 2)


def with_global_layer(x):
    return GLOBAL_LAYER(x)


class Pipeline:
    def __init__(self, layer):
        self.layers = {"only": layer}

    def predict(self, x):
        return self.layers["only"](x)


def test_map_chunks_keeps_what_it_was_called_with(device):
    layer, data, scale, shift = GLOBAL_LAYER, values(4, 3), 1.0, np.zeros(2, np.float32)
    x, expected = table.placed(data, device), layer(dt.asarray(data))
    results = [
        dt.map_chunks(layer, x),
        dt.map_chunks(with_global_layer, x),
        dt.map_chunks(lambda x: with_global_layer(x) * scale + shift, x),
        dt.map_chunks(lambda x, layers=(layer,): layers[0](x), x),
        dt.map_chunks(Pipeline(layer).predict, x),
        dt.map_chunks(functools.partial(nn.linear, weight=layer.weight, bias=layer.bias), x),
        dt.map_chunks(nn.linear, x, layer.weight, layer.bias),
        dt.map_chunks(dt.compile(layer), x),
    ]
    layer.weight[...] += 1
    scale, shift[:], x[0] = 2.0, 5.0, 7.0
    for result in results:
        assert_close(result, expected, device)


def test_map_chunks_refuses_a_change_to_what_it_could_not_copy(device):
    class Holder:
        weight = dt.ones(3)

    lazy = dt.map_chunks(lambda x: x * Holder.weight, dt.ones((2, 3), device=device))
    assert_close(lazy, np.ones((2, 3)), device)
    Holder.weight[0] = 2.0
    with pytest.raises(RuntimeError, match="written to after the call"):
        np.asarray(lazy)


@pytest.mark.parametrize("chunks", [((2, 0, 1), (0, 4)), ((0, 0, 3), (1, 3, 0))])
def test_empty_chunks(device, chunks):
    data = values(3, 4)
    x = dt.asarray(da.from_array(data, chunks=chunks))
    for function in (
        lambda x: dt.cumulative_sum(x, axis=0),
        lambda x: dt.cumulative_prod(x[:, ::3], axis=1),
        lambda x: dt.softmax(x, axis=-1),
        lambda x: x.reshape(2, 6).argmax(axis=1),
        lambda x: x - x[:1],
        lambda x: x @ x.T,
        lambda x: dt.cumulative_sum(dt.concat([x[:0], x, x[3:]]), axis=0),
        lambda x: x[:0].sum(axis=0),
    ):
        assert_close(function(x), function(dt.asarray(data)), device)
    assert_close(dt.map_chunks(dt.exp, x), np.exp(data), device)


def test_what_is_computed_is_a_copy(device):
    x = dt.ones(3, device=device)
    for y in (x, dt.asarray([1.0] * 3, device=device), dt.asarray(x.unwrap().persist())[:]):
        np.asarray(y)[0] = np.from_dlpack(y)[1] = 5
        assert y.tolist() == [1, 1, 1]
    with pytest.raises(BufferError, match="copy is False"):
        np.from_dlpack(x, copy=False)


def test_a_mask_is_not_dropped():
    with pytest.raises(ValueError, match=r"dask\.array\.ma\.filled"):
        dt.asarray(da.ma.masked_less(da.arange(3.0), 1))
