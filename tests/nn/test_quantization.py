"""`nn.quantize`: what it rounds, how an example guides it, and that weights stay quantized."""

import copy
import pickle
import threading

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, models, nn
from dimtensor.core.parameter import Parameter
from tests.models import tiny
from tests.nn.quantized import bits_of, is_small, values_of

NATIVE = kernels.path() != "portable"
RNG = np.random.default_rng(0)
MAIN = RNG.normal(size=(2, 96))


def inputs(count):
    return dt.asarray(
        (RNG.normal(size=(count, 2)) @ MAIN * 5 + RNG.normal(size=(count, 96))).astype("f4")
    )


def mlp():
    return nn.Sequential(nn.Linear(96, 64), nn.BatchNorm1d(64), nn.Dropout(0.5), nn.Linear(64, 40))


class Tiny(nn.Module):
    def __init__(self, tied):
        self.tokens, self.mix = nn.Embedding(300, 64), nn.MixtureOfExperts(64, 48, 3, 2)
        self.norm, self.head = nn.LayerNorm(64), nn.Linear(64, 300, bias=False)
        if tied:
            self.head.weight = self.tokens.weight

    def __call__(self, ids):
        return self.head(self.norm(self.mix(self.tokens(ids))))


def test_4_bits_give_each_group_16_levels():
    layer = nn.Linear(64, 5)
    before = np.array(layer.weight).reshape(10, 32)
    after = np.array(nn.quantize(layer, bits=4).weight).reshape(10, 32)
    assert all(8 < len(set(group)) <= 16 for group in after)
    assert (abs(after - before) <= abs(before).max(axis=1, keepdims=True) / 7.9).all()


@pytest.mark.parametrize("bits", [2, 16, "4", 4.0, True, None])
def test_other_bits_are_refused(bits):
    with pytest.raises(ValueError, match="quantize: bits must be 8 or 4"):
        nn.quantize(nn.Linear(2, 2), bits=bits)


@pytest.mark.parametrize("tied", [True, False])
def test_heads_and_routers_keep_8_bits_and_adapters_stay_floats(tied):
    model = Tiny(tied)
    nn.LoRA(model, rank=2, targets=["up_proj"])
    found = bits_of(nn.quantize(model, bits=4, example=dt.arange(40)))
    wide = {"mix.gate.weight", "tokens.weight" if tied else "head.weight"}
    assert {name for name, bits in found.items() if bits == 8} == wide
    floats = {name for name, x in model.named_parameters() if x.ndim == 2} - found.keys()
    assert floats == {f"mix.experts.{i}.up_proj.adapter.{x}" for i in range(3) for x in "ab"}


def test_a_head_is_closest_where_its_norm_is_loudest():
    model = Tiny(tied=True)
    model.norm.weight[7] = 100.0
    before = np.array(model.head.weight)
    errors = ((np.array(nn.quantize(model).head.weight) - before) ** 2).mean(axis=0)
    assert errors[7] < np.median(errors) / 10


def test_an_example_lowers_the_error_and_changes_nothing_else():
    exact, x = mlp(), inputs(300)
    blind, guided = nn.quantize(copy.deepcopy(exact), bits=4), copy.deepcopy(exact)
    state = dt.random.get_state()
    nn.quantize(guided, bits=4, example=inputs(200))
    assert guided.training and dt.random.get_state() == state
    assert values_of(guided[1]) == values_of(exact[1])
    errors = [float(((m.eval()(x) - exact.eval()(x)) ** 2).mean()) for m in (blind, guided)]
    assert errors[1] < errors[0] / 3


def test_an_example_may_be_several_arguments_and_a_bad_one_changes_nothing():
    layer = nn.MultiheadAttention(32, 2, kdim=96)
    before = values_of(layer)
    with pytest.raises(dt.ShapeError, match="float64 copy of the model"):
        nn.quantize(layer, bits=4, example=dt.ones((1, 3, 31)))
    for queries in (dt.zeros((0, 3, 32)), dt.full((1, 3, 32), np.nan)):
        with pytest.raises(ValueError, match="cannot guide"):
            nn.quantize(layer, bits=4, example=(queries, dt.tile(queries, (1, 1, 3))))
    assert values_of(layer) == before
    blind = nn.quantize(copy.deepcopy(layer), bits=4)
    nn.quantize(layer, bits=4, example=(dt.zeros((1, 3, 32)), inputs(50)[None]))
    assert values_of(layer)["k_proj_weight"] != values_of(blind)["k_proj_weight"]
    assert values_of(layer)["q_proj_weight"] == values_of(blind)["q_proj_weight"]  # it saw zeros


class Indirect(nn.Module):
    def __init__(self, layers):
        self.layers, self.identity = layers, dt.eye(96)
        self.run = lambda x: self.layers(x)

    def __call__(self, batch):
        batch["x"] *= 2
        return self.run(nn.linear(batch["x"], self.identity))


def test_an_example_passes_through_lambdas_and_constants_and_stays_as_it_was():
    model, x = Indirect(mlp()), inputs(50)
    expected = values_of(nn.quantize(copy.deepcopy(model.layers), bits=4, example=2 * x))
    batch, state = {"x": x.copy()}, dt.random.get_state()
    assert values_of(nn.quantize(model, bits=4, example=batch).layers) == expected
    assert all(layer.training for layer in model.modules()) and dt.random.get_state() == state
    np.testing.assert_array_equal(batch["x"], x)


def test_an_example_may_be_an_ndarray_and_the_model_compiled():
    model, x = mlp(), inputs(50)
    expected = values_of(nn.quantize(copy.deepcopy(model), bits=4, example=x))
    nn.quantize(dt.compile(model), bits=4, example=np.array(x))
    assert values_of(model) == expected


def test_only_a_bundled_model_is_copied_for_its_own_example(tmp_path):
    served = nn.Sequential(models.from_pretrained(tiny.write(tmp_path, "gpt2")))
    served.lock = threading.Lock()
    nn.quantize(served, bits=4)
    assert values_of(served[0]) == values_of(models.from_pretrained(tmp_path, bits=4))


@pytest.mark.parametrize("bits", [8, 4])
def test_quantizing_again_changes_nothing(bits):
    model, floats = nn.quantize(mlp(), bits, example=inputs(50)), mlp()
    values = {name: np.array(x) for name, x in model.state_dict().items()}
    nn.load(floats, values)
    assert not bits_of(floats)
    for again in nn.quantize(floats, bits), nn.quantize(model, bits), nn.quantize(model):
        assert set(bits_of(again).values()) == {bits}
        np.testing.assert_equal({k: np.array(x) for k, x in again.state_dict().items()}, values)


def test_a_load_can_quantize(tmp_path):
    model, x, path = mlp(), inputs(50), tmp_path / "floats.safetensors"
    model(x)  # which moves its statistics
    nn.save(model, path)
    with nn.uninitialized():
        blank = mlp()
    nn.load(blank, path, bits=4, example=x)
    assert is_small(blank) and values_of(blank) == values_of(nn.quantize(model, 4, example=x))
    broken = {key: np.array(x) for key, x in mlp().state_dict().items()}
    broken["3.weight"][-1, -1] = np.inf
    with pytest.raises(ValueError, match=r"load: 3\.weight holds NaN"):
        nn.load(blank, broken, bits=4, example=x)
    with pytest.raises(TypeError, match="pass bits"):
        nn.load(blank, path, example=x)
    assert values_of(blank) == values_of(model)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_small_and_their_own(duplicate):
    model = nn.quantize(Tiny(tied=True), bits=4)
    other = duplicate(model)
    assert is_small(model) and is_small(other) and other.head.weight is other.tokens.weight
    assert (values_of(other), bits_of(other)) == (values_of(model), bits_of(model))
    assert other.head.weight.dims == model.head.weight.dims
    other.head.weight[0, 0] = 5.0
    assert model.head.weight[0, 0] != 5.0


def test_a_pickle_and_a_summary_have_its_own_size():
    layer = nn.quantize(nn.Linear(256, 256, bias=False), bits=4)
    assert nn.summary(layer, dt.spec((1, 256))).parameter_bytes == 256 * 256 * 4.5 / 8
    assert len(pickle.dumps(layer)) < 256 * 256 * 4.7 / 8 and is_small(layer)


def test_a_weight_that_the_first_release_pickled_as_int8_is_quantized():
    values = np.array(nn.quantize(nn.Linear(40, 3)).weight)
    changed = values + np.float32(1e-4)
    for data in values, changed:
        x = object.__new__(Parameter)
        x.__setstate__({"_data": data.copy(), "_spec": dt.asarray(data).dims, "_int8": True})
        assert bool(x._levels()) == (data is values)
        np.testing.assert_array_equal(x, data)


@pytest.mark.skipif(not NATIVE, reason="without the kernels, a weight in use is float32")
@pytest.mark.parametrize("read", [np.asarray, repr, dt.sum, lambda x: x[0].tolist()])
def test_reading_every_weight_leaves_one_or_two_expanded_until_the_next_call(read):
    model, ids = nn.quantize(Tiny(tied=False), bits=4), dt.arange(200)
    first, matrices = np.asarray(model(ids)), [x for x in model.parameters() if x.ndim == 2]
    for x in matrices:
        read(x)
    assert sum(x._plain is not None for x in matrices) <= 2
    held = [np.asarray(x) for x in matrices]
    del held
    np.testing.assert_array_equal(model(ids), first)
    assert is_small(model) and len(bits_of(model)) == len(matrices)


def test_a_write_through_an_old_view_is_kept_while_other_weights_are_read():
    model = nn.quantize(Tiny(tied=False), bits=4)
    view = np.asarray(model.tokens.weight)
    for _ in range(2):
        for x in model.parameters():
            dt.sum(x)
        model(dt.arange(3))
        if view is not None:
            view[1], view = 0.123, None
    np.testing.assert_array_equal(model.tokens(dt.asarray(1)), np.full(64, 0.123, "f4"))
    assert "tokens.weight" not in bits_of(model)


def test_training_starts_from_the_rounded_values_and_is_not_rounded():
    layer, x = nn.quantize(nn.Linear(96, 40, bias=False), bits=4), inputs(3)
    before = np.array(copy.deepcopy(layer).weight)
    with dt.Tape() as tape:
        loss = layer(x).sum()
    dt.optim.SGD(layer.parameters(), lr=1e-4).step(tape.gradients(loss))
    np.testing.assert_allclose(layer.weight, before - 1e-4 * np.asarray(x).sum(axis=0), atol=1e-7)
    assert not bits_of(layer)
