"""A packed weight is never stale, and never a second copy."""

import copy
import pickle
import sys
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, nn
from dimtensor.core.parameter import PATIENCE, Parameter
from dimtensor.ops.neural.linear import native_linear

NATIVE = kernels.path() != "portable"
X = dt.asarray(np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32))


def is_packed(weight):
    """Whether it is packed, and has no other form. Without kernels nothing ever is."""
    return weight._packed is not None and weight._plain is None


def product(weight):
    return np.asarray(X, np.float64) @ np.asarray(weight, np.float64).T


def assert_computes_with(layer, weight):
    np.testing.assert_allclose(layer(X), product(weight), rtol=1e-4, atol=1e-5)


@pytest.fixture
def layer():
    dt.random.seed(0)
    return nn.Linear(40, 70, bias=False)


@pytest.fixture
def before(layer):
    """The layer's weights. It has since been used so often that C reads the packed form."""
    values = np.array(layer.weight)
    for _ in range(PATIENCE + 1):
        assert_computes_with(layer, values)
    assert is_packed(layer.weight) == (layer.weight._settled is not None) == NATIVE
    return values


def double_by_sgd(layer):
    with dt.Tape() as tape:
        loss = -(layer.weight**2).sum() / 2
    dt.optim.SGD(layer.parameters(), lr=1.0).step(tape.gradients(loss))


def double_in_float64(layer):
    layer.astype(dt.float64).weight *= 2
    layer.astype(dt.float32)


DOUBLINGS = {
    "operator": lambda layer: layer.weight.__imul__(2),
    "item": lambda layer: layer.weight.__setitem__(..., layer.weight * 2),
    "view": lambda layer: layer.weight.T[::-1].__imul__(2),
    "detach": lambda layer: layer.weight.detach().__imul__(2),
    "numpy": lambda layer: np.asarray(layer.weight).__imul__(2),
    "ufunc": lambda layer: np.multiply(layer.weight, 2, out=layer.weight),
    "dlpack": lambda layer: np.from_dlpack(layer.weight).__imul__(2),
    "load": lambda layer: nn.load(layer, {"weight": layer.weight * 2}),
    "replace": lambda layer: setattr(layer, "weight", nn.parameter(layer.weight * 2)),
    "optimizer": double_by_sgd,
    "astype": double_in_float64,
}


@pytest.mark.parametrize("route", DOUBLINGS)
def test_a_change_after_packing_is_seen_and_packed_again(layer, before, route):
    DOUBLINGS[route](layer)
    assert_computes_with(layer, 2 * before)
    assert is_packed(layer.weight) == NATIVE


HOLDS = {
    "view": lambda weight: weight[:],
    "view of a view": lambda weight: weight.T.reshape(40, 70).T,
    "numpy": np.asarray,
    "memoryview": lambda weight: memoryview(np.asarray(weight)),
    "dlpack": np.from_dlpack,
}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("route", HOLDS)
def test_storage_that_others_see_is_not_packed(layer, route, loaded):
    values = np.array(layer.weight)
    if loaded:  # then the storage is itself a view
        nn.load(layer, {"weight": values})
    held = HOLDS[route](layer.weight)
    assert_computes_with(layer, values)
    assert not is_packed(layer.weight)
    np.asarray(held)[...] *= 3
    assert_computes_with(layer, 3 * values)
    del held
    assert_computes_with(layer, 3 * values)
    assert is_packed(layer.weight) == NATIVE


def test_the_plain_form_is_freed(layer):
    plain = weakref.ref(layer.weight._data)
    layer(X)
    assert (plain() is None) == NATIVE


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_storage_of_its_own(layer, before, duplicate):
    twin = duplicate(layer.freeze())
    layer.weight *= 2
    assert_computes_with(twin, before)
    assert (twin.weight.dims, twin.weight.trainable) == (layer.weight.dims, False)


def test_a_pickle_buffer_that_the_caller_keeps_is_not_consumed(layer):
    buffers = []
    data = pickle.dumps(layer, 5, buffer_callback=buffers.append)
    twin = pickle.loads(data, buffers=buffers)
    twin(X)
    assert not is_packed(twin.weight)


def test_save_writes_the_plain_values(layer, before, tmp_path):
    nn.save(layer, tmp_path / "w.safetensors")
    twin = nn.Linear(40, 70, bias=False)
    nn.load(twin, tmp_path / "w.safetensors")
    np.testing.assert_array_equal(twin.weight, before)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_tied_embedding_reads_the_packed_rows(layer, dtype):
    table = nn.Embedding(70, 40)
    table.weight = layer.astype(dtype).weight
    values = np.array(layer.weight).astype(np.float32)
    assert_computes_with(layer, values)
    rows = table(dt.asarray([[69, 0], [5, 5]]))
    assert rows.dtype == dt.float32
    np.testing.assert_array_equal(rows, values[[[69, 0], [5, 5]]])
    for wrong in (70, -1):
        with pytest.raises(dt.ShapeError, match=f"the id {wrong} is out of range"):
            table(dt.asarray([wrong]))
    assert is_packed(layer.weight) == NATIVE
    assert not NATIVE or layer.weight._packed[0].format == np.dtype(dtype).name


def test_nothing_is_packed_under_a_tape(layer):
    with dt.Tape():
        layer.freeze()(X)
    assert not is_packed(layer.weight)


def test_a_tape_keeps_its_saved_weight_through_an_evaluation(layer, before):
    with dt.Tape() as tape:
        tape.watch(X)
        loss = layer(X).sum()
    layer(X)
    np.testing.assert_allclose(tape.gradients(loss)[X][0], before.sum(axis=0), atol=1e-5)


def test_a_weight_that_is_read_between_products_stops_being_packed(layer, before):
    for _ in range(PATIENCE + 1):
        layer.weight.sum()
        assert_computes_with(layer, before)
    assert not is_packed(layer.weight)
    for _ in range(PATIENCE):
        layer(X)
    assert is_packed(layer.weight) == NATIVE


def test_a_weight_is_packed_in_either_orientation():
    values = np.random.default_rng(1).normal(size=(40, 40)).astype(np.float32)
    weight = nn.parameter(dt.asarray(values))
    for transposed in (True, True, False, False, True):
        found = native_linear(X, weight, None, "relu", X, transposed=transposed)
        assert (found is not None) == NATIVE
        if NATIVE:
            expected = np.maximum(product(values.T if transposed else values), 0) + np.asarray(X)
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(weight, values)


def test_threads_that_read_and_multiply_see_whole_weights():
    layer = nn.Linear(40, 2000, bias=False)  # large enough for packing to give pages back
    values, faults = np.array(layer.weight), []

    def work(reads):
        for _ in range(100):
            layer.weight._wasted = 0
            same = np.array_equal(np.asarray(layer.weight), values) if reads else True
            faults.append(not (same and np.allclose(layer(X), product(values), atol=1e-4)))

    threads = [threading.Thread(target=work, args=(n % 2,)) for n in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert faults == [False] * 400


@pytest.mark.parametrize("after_the_write", [False, True])
def test_an_interrupt_while_packing_loses_nothing(monkeypatch, after_the_write):
    layer = nn.Linear(40, 2000, bias=False)
    values, write = np.array(layer.weight), kernels.PackedMatrix.write

    def interrupted(*args, **kwargs):
        if after_the_write:
            write(*args, **kwargs)
        raise KeyboardInterrupt

    monkeypatch.setattr(kernels.PackedMatrix, "write", interrupted)
    if NATIVE:
        with pytest.raises(KeyboardInterrupt):
            layer(X)
    np.testing.assert_array_equal(layer.weight, values)


def test_a_blank_parameter_takes_no_memory_until_it_is_used():
    huge = Parameter(dt.broadcast_to(dt.zeros(()), (1 << 24, 1 << 24)), blank=True)
    assert huge.nbytes == 1 << 50
    small = Parameter(dt.ones((2, 3)), blank=True)
    small[0] += 1
    assert small.tolist() == [[1, 1, 1], [0, 0, 0]]


class TestQuantize:
    def test_weights_move_by_at_most_half_a_level(self, layer, before):
        rounded = np.array(nn.quantize(layer).weight)
        for group in (slice(0, 32), slice(32, 40)):
            step = np.abs(before[:, group]).max(axis=1, keepdims=True) / 127
            assert (np.abs(rounded - before)[:, group] <= 0.505 * step).all()
        assert not np.array_equal(rounded, before)

    def test_a_read_changes_neither_the_size_nor_the_results(self, layer):
        first = np.asarray(nn.quantize(layer)(X))
        assert_computes_with(layer, np.array(layer.weight))
        np.testing.assert_array_equal(layer(X), first)
        assert not NATIVE or layer.weight._packed[0].format == "int8"

    def test_a_wide_layer_rounds_its_input_but_its_gradient_does_not(self):
        layer = nn.quantize(nn.Linear(256, 64, bias=False))
        x = dt.asarray(np.random.default_rng(3).standard_normal((5, 256), np.float32))
        found = np.asarray(layer(x))
        with dt.Tape() as tape:
            tape.watch(x)
            loss = layer(x).sum()
        gradient, weight = tape.gradients(loss)[x], np.array(layer.weight, np.float64)
        np.testing.assert_allclose(gradient[0], weight.sum(axis=0), atol=1e-5)
        expected = np.asarray(x) @ weight.T
        error = (found - expected).std() / expected.std()
        assert 1e-6 < error < 0.007 if NATIVE else error < 1e-6

    def test_a_write_is_not_rounded(self, layer, before):
        nn.quantize(layer).weight[...] = dt.asarray(before)
        assert_computes_with(layer, before)
        np.testing.assert_array_equal(layer.weight, before)

    def test_only_the_matrices_of_products_change(self):
        model = nn.Sequential(nn.Embedding(9, 8), nn.MultiheadAttention(8, 2), nn.Linear(8, 3))
        old = {name: np.array(x) for name, x in model.state_dict().items()}
        new = nn.quantize(model).state_dict()
        changed = [name for name in old if not np.array_equal(old[name], new[name])]
        assert changed == ["1.in_proj_weight", "1.out_proj.weight", "2.weight"]

    def test_bad_weights_are_refused_and_nothing_changes(self, layer, before):
        model = nn.Sequential(layer, nn.Linear(70, 2))
        model[1].weight[0, 0] = np.nan
        with pytest.raises(ValueError, match=r"1\.weight holds NaN"):
            nn.quantize(model)
        np.testing.assert_array_equal(layer.weight, before)
        with pytest.raises(TypeError, match="float64"):
            nn.quantize(layer.astype(dt.float64))


def test_a_model_of_70_billion_weights_builds_on_any_machine():
    config = dt.models.LlamaConfig(
        vocab_size=128256,
        hidden_size=8192,
        num_attention_heads=64,
        num_key_value_heads=8,
        intermediate_size=28672,
        num_hidden_layers=80,
        max_position_embeddings=8192,
    )
    tracemalloc.start()
    try:
        with nn.uninitialized():
            model = dt.models.Llama(config)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(p.size for p in model.parameters()) > 70e9
    assert peak < 16 << 20
