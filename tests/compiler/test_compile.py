"""`dt.compile`: when it traces again, and what it refuses."""

import math
import tracemalloc

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.compiler import compiling, entries


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def counted(function):
    """The compiled function, and its traces."""
    compiled = dt.compile(function)
    return compiled, compiled._entries


def numbers(*dims):
    return dt.arange(math.prod(dims), dtype=dt.float32).reshape(dims)


def assert_same(found, wanted):
    assert (found.dtype, repr(found.dims)) == (wanted.dtype, repr(wanted.dims))
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_a_new_size_needs_no_new_trace():
    def function(x):
        b, s = x.shape
        return (x.reshape(b * s) / s + dt.arange(b * s))[: 2 * b] * dt.ones(x.dims).sum() ** (1 / b)

    compiled, calls = counted(function)
    for b, s in [(2, 3), (5, 7), (1, 2), (2, 3)]:
        x = numbers(Batch(b), dt.dyn(s))
        assert_same(compiled(x), function(x))
    assert len(calls) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] > 2 else x - 1,
        lambda x: x / math.sqrt(x.shape[0]),
        lambda x: x / len(x),
        lambda x: sum(row for row in x),
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: x * {2: 1.0, 3: 2.0, 4: 3.0}[x.shape[0]],
        lambda x: x * np.sqrt(x.shape[0]),
        lambda x: x * np.prod(x.shape),
        lambda x: x + np.arange(x.shape[0])[:, None],
        lambda x: x.sum() * np.array(x.shape),
        lambda x: x * (np.float32(2) * x.size),
        lambda x: x * int(f"{x.shape[0]}"),
        lambda x: x * max(x.shape),
        lambda x: dt.zeros((Seq(x.shape[0]), dt.dyn(x.shape[0]))),
        lambda x: x * x.reshape(x.shape).nbytes,
    ],
)
def test_a_size_that_python_reads_is_never_stale(function):
    compiled = dt.compile(function)
    for size in (2, 4, 3, 2):
        x = numbers(Batch(size), 3)
        assert_same(compiled(x), function(x))


def test_a_mismatch_that_the_function_catches():
    def function(x):
        try:
            return x.reshape(2, -1)
        except dt.ShapeError:
            return x

    compiled = dt.compile(function)
    assert [compiled(numbers(Batch(n))).shape for n in (3, 4, 5)] == [(3,), (2, 2), (5,)]


def test_other_arguments_count_by_type_and_value():
    compiled = dt.compile(lambda x, k: x * k)
    ids = dt.asarray([1, 2])
    for k in (1, 1.0, 2, 0.0, -0.0, Batch(3), Batch(4)):
        assert repr(compiled(ids, k)) == repr(ids * k)


def test_weights_modes_and_closures_are_seen():
    scale = 2.0
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5))
    compiled, calls = counted(lambda x: model(x) * scale)
    x = numbers(4, 3)

    def check():
        dt.random.seed(1)
        found = compiled(x)
        dt.random.seed(1)
        assert_same(found, model(x) * scale)

    check()
    model[0].weight[...] = 1.0
    check()
    assert len(calls) == 1
    model.eval()
    check()
    model[0].bias = nn.parameter(dt.ones(3))
    check()
    scale = 3.0
    check()
    model.astype(dt.float64)
    x = x.astype(dt.float64)
    check()


def test_random_numbers_are_drawn_anew():
    compiled = dt.compile(
        lambda: dt.random.normal(0.0, 1.0, (4,)) - dt.random.normal(0.0, 1.0, (4,))
    )
    first, second = compiled(), compiled()
    assert (first != 0).all() and (first != second).all()


def test_writes_reach_inputs_and_views():
    def function(x):
        y = dt.zeros(x.shape)
        view, twin = y[0], dt.zeros(x.shape)
        y += x
        x[0] = -1
        return view + twin

    x = numbers(2, 2)
    assert dt.compile(function)(x).tolist() == [[0, 1], [0, 1]]
    assert x.tolist() == [[-1, -1], [2, 3]]


def test_running_statistics_are_updated():
    eager, other = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    compiled = dt.compile(other)
    for size in (4, 6):
        assert_same(compiled(numbers(Batch(size), 3)), eager(numbers(Batch(size), 3)))
    assert repr(other.state_dict()) == repr(eager.state_dict())


def test_under_a_tape():
    layer = nn.Linear(3, 3)

    def function(x):
        y = x + 1
        y += nn.gelu(layer(x))
        return (y * y).sum()

    compiled, x = dt.compile(function), numbers(2, 3)
    compiled(x)
    results = []
    for candidate in (function, compiled):
        with dt.Tape() as tape:
            tape.watch(x)
            loss = candidate(x)
        grads = tape.gradients(loss)
        results.append([grads[x], grads[layer.weight]])
    for found, wanted in zip(*results, strict=True):
        assert_same(found, wanted)


def test_methods_nesting_and_inference():
    class Net(nn.Module):
        def __init__(self):
            self.layer = dt.compile(nn.Linear(3, 2))

        @dt.compile
        def __call__(self, x):
            return self.layer(x)

    net, x = Net(), numbers(5, 3)
    assert list(net.state_dict()) == ["layer.weight", "layer.bias"]
    assert_same(net(x), nn.linear(x, net.layer.weight, net.layer.bias))
    assert dt.infer_shape(net, dt.spec((Batch, 3))).shape == (Batch, 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "values .* are needed"),
        (lambda x: np.asarray(x), "values .* are needed"),
        (lambda x: x[x > 0].mean(), "depends on the data"),
        (lambda x: x / x[x > 0].shape[0], "depends on the data"),
        (lambda x: x[x > 0].shape, "depends on the data"),
        (lambda x: iter([x]), "cannot return a list_iterator"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises(dt.TraceError, match=message):
        dt.compile(function)(numbers(3))


def test_a_module_that_stores_a_tensor():
    class Summing(nn.Module):
        def __init__(self):
            self.total = dt.ones(3)

        def __call__(self, x):
            self.total = self.total + x
            return self.total

    module = Summing()
    compiled = dt.compile(module)
    assert [compiled(numbers(3))[2].item() for _ in range(3)] == [3, 5, 7]
    assert module.total.tolist() == [1, 4, 7]


def test_the_caches_are_bounded():
    compiled = dt.compile(lambda x, k: x * k)
    for k in range(100):
        compiled.graph(numbers(Batch(2)), k)
    for size in range(100):
        compiled(numbers(Batch(size)), 99)
    assert len(compiled._entries) == compiling.MAX_TRACES
    assert all(len(entry.replays) <= entries.MAX_GRAPHS for entry in compiled._entries)


def test_a_chain_of_arithmetic_takes_one_buffer_and_spares_what_others_see():
    compiled, x = dt.compile(lambda x: dt.sqrt((x + 1) * 2 - x) / 3), dt.ones(1 << 18)
    compiled(x)
    tracemalloc.start()
    result = compiled(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes
    np.testing.assert_allclose(result, 3**0.5 / 3, rtol=1e-6)

    def viewed(x):
        y = x + 1
        return y[:2], y * 5, dt.asarray(x) * 7

    assert [part[0].item() for part in dt.compile(viewed)(x)] == [2, 10, 7]
    assert (x == 1).all()


def test_a_write_under_a_tape_reaches_a_custom_op_through_a_view():
    steep = dt.custom_op(x=lambda g: 7 * g)(lambda x: x * 1)
    weight = nn.parameter(dt.ones(3))

    def function(x):
        y = x * 1
        row = y[0]
        y += weight
        return steep(row).sum()

    compiled = dt.compile(function)
    with dt.Tape() as tape:
        loss = compiled(numbers(2, 3))
    assert len(compiled._entries) == 1
    assert (loss.item(), tape.gradients(loss)[weight].tolist()) == (6, [7, 7, 7])


def test_sizes_that_do_not_come_again_get_no_graph_once_there_are_many(monkeypatch):
    monkeypatch.setattr(entries, "MAX_GRAPHS", 3)
    monkeypatch.setattr(entries, "CALLS_TO_DISPLACE", 4)
    compiled = dt.compile(lambda x: x * 2)

    def sizes_with_graphs(*sizes):
        for size in sizes:
            assert compiled(dt.ones(dt.dyn(size))).tolist() == [2] * size
        (entry,) = compiled._entries
        return [runner.graph.inputs[0].shape[0] for runner in entry.replays.values()]

    assert sizes_with_graphs(*range(2, 12), 9, 9, 9) == [2, 3, 4]
    assert "rare" in compiled.graph(dt.ones(dt.dyn(20)))
    assert sizes_with_graphs(9) == [3, 4, 9]
