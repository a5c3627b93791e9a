import copy
import pickle

import numpy as np
import pytest

import dimtensor as dt
from conftest import Batch
from dimtensor import nn
from dimtensor.nn.lora import merged_state


class Net(nn.Module):
    def __init__(self):
        self.attention = nn.MultiheadAttention(32, 4, num_kv_heads=2)
        self.recall = nn.MultiheadAttention(32, 4)
        self.narrow = nn.MultiheadAttention(32, 4, kdim=8)
        self.mlp = nn.SwiGLU(32, 32)
        self.head = nn.Linear(32, 3)

    def __call__(self, x):
        x = x + self.attention(x, causal=True)
        x = x + self.recall(x, x * 2) + self.narrow(x, x[..., :8])
        return self.head(x + self.mlp(x))


@pytest.fixture
def model():
    dt.random.seed(0)
    return Net()


X = dt.asarray(np.random.default_rng(0).normal(size=(2, 5, 32)), dtype=dt.float32)


def train(model, optimizer, steps=2):
    for _ in range(steps):
        with dt.Tape() as tape:
            loss = ((model(X) - 1) ** 2).mean()
        optimizer.step(tape.gradients(loss))


def by_hand(model, base):
    """A model without adapters, whose weights have `scale * b @ a` added in NumPy."""
    plain, rows = copy.deepcopy(base), {"q": 0, "k": 1, "v": 2}
    for (_, layer), (name, twin) in zip(
        [x for x in model.named_modules() if "adapter" not in x[0]],
        plain.named_modules(),
        strict=True,
    ):
        held = getattr(layer, "adapters", None) or {"": getattr(layer, "adapter", None)}
        for part, adapter in held.items():
            if adapter is None:
                continue
            change = adapter.alpha / adapter.rank * np.asarray(adapter.b) @ np.asarray(adapter.a)
            if part == "in_proj" or not part or name == "narrow":
                getattr(twin, f"{part}_weight".lstrip("_"))[...] += change
            else:
                start = [0, 32, 48 if name == "attention" else 64][rows[part[0]]]
                twin.in_proj_weight[start : start + len(change)] += change
    return plain


@pytest.mark.parametrize("targets", [("q_proj", "v_proj"), ["in_proj", "k_proj"], "*", "mlp.*"])
@pytest.mark.parametrize("prepare", ["plain", "compiled", "quantized", "float16"])
def test_every_path_sees_the_adapters_as_they_are_now(model, targets, prepare):
    model = {"quantized": nn.quantize, "float16": lambda m: m.astype(dt.float16)}.get(
        prepare, lambda m: m
    )(model)
    base = copy.deepcopy(model).astype(dt.float32)
    run = dt.compile(model) if prepare == "compiled" else model
    before = [run(X) for _ in range(10)][-1]  # which packs the weights, and finds the fast paths
    lora = nn.LoRA(run, targets, rank=2, alpha=6)
    np.testing.assert_allclose(run(X), before, atol=1e-6)
    optimizer = dt.optim.Adam(lora.parameters(), lr=0.03)
    for _ in range(2):
        train(run, optimizer)
        expected = by_hand(model, base)(X)
        assert abs(expected - before).max() > 0.01
        for _ in range(3):
            np.testing.assert_allclose(run(X), expected, atol=2e-5)
    assert run is model or not run.graph(X).startswith("not compiled")
    promised = merged_state(model)
    lora.merge()
    assert list(model.state_dict()) == list(base.state_dict()) == list(promised)
    assert all(dt.array_equal(x, promised[key]) for key, x in model.state_dict().items())
    assert not model.parameters(trainable=False)
    for _ in range(3):
        np.testing.assert_allclose(run(X), expected, atol=2e-5)


def test_training_resumes_from_the_adapters_alone(model, tmp_path):
    def start(model):
        lora = nn.LoRA(model, rank=2, dropout=0.2, whole="head")
        model.mlp.up_proj.unfreeze()
        return lora, dt.optim.Adam(lora.parameters(), lr=0.01)

    twin, path = copy.deepcopy(model), tmp_path / "lora.safetensors"
    lora, optimizer = start(model)
    assert {*map(id, lora.parameters())} == {*map(id, model.parameters(trainable=True))}
    assert [key for key in lora.state_dict() if key[-2] != "."] == [
        *("mlp.up_proj.weight", "head.weight", "head.bias")
    ]
    train(model, optimizer)
    nn.save(lora, path, optimizer=optimizer)
    train(model, optimizer)
    lora, optimizer = start(twin)
    nn.load(lora, path, optimizer=optimizer)
    train(twin, optimizer)
    np.testing.assert_array_equal(twin.eval()(X), model.eval()(X))


def test_removing_gives_the_model_back(model):
    model.head.freeze()
    before, lora = model(X), nn.LoRA(model, "*")
    train(model, dt.optim.Adam(lora.parameters(), lr=0.01))
    twin, its_lora = pickle.loads(pickle.dumps((model, lora)))
    np.testing.assert_allclose(twin(X), model(X), atol=1e-6)
    its_lora.remove()
    np.testing.assert_allclose(twin(X), before, atol=1e-6)
    assert len(twin.parameters(trainable=False)) == 2
    with pytest.raises(RuntimeError, match="merged or removed"):
        its_lora.state_dict()


def test_merging_into_a_tied_head_leaves_the_embedding_alone():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5, bias=False))
    model[1].weight = model[0].weight
    lora, ids = nn.LoRA(model, "1"), dt.arange(5)
    lora.parameters()[1][...] = 1.0
    expected = model(ids)
    lora.merge()
    np.testing.assert_allclose(model(ids), expected, atol=1e-5)


@pytest.mark.parametrize("width", [8, dt.dyn(8), Batch(8)], ids=repr)
def test_dims_stay_as_they_were(width):
    layer, x = nn.TransformerEncoderLayer(width, 2, width).eval(), dt.ones((2, 3, width))
    dims = repr(layer(x).dims)
    nn.LoRA(layer, ["*", "in_proj"])
    assert repr(layer(x).dims) == dims


def test_misuse_is_refused_and_changes_nothing(model):
    class Own(nn.Linear):
        def __call__(self, x):
            return x @ self.weight.T

    model.own = Own(2, 2)
    for options, message in [
        ({"targets": ["q_proj", "query"]}, "nothing is named 'query'; targets can end in down_"),
        ({"whole": "classifier"}, "nothing is named 'classifier'"),
        ({"targets": "head", "whole": "head"}, "outside those that are trained whole"),
        ({"targets": "*"}, "would pass over an adapter"),
        ({"rank": 0}, "rank must be"),
        ({"dropout": 2}, "probability"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            nn.LoRA(model, **options)
    assert not model.parameters(trainable=False)
    nn.LoRA(model)
    with pytest.raises(ValueError, match="adapters already"):
        nn.LoRA(model, "head")


def test_running_statistics_go_with_the_adapters():
    lora = nn.LoRA(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), "0")
    assert {"1.running_mean", "1.running_var"} < lora.state_dict().keys()


@pytest.mark.parametrize("held", ["a view", "a result", "a list", "a closure"])
def test_merging_leaves_other_uses_of_a_weight_alone(held):
    class Tied(nn.Module):
        def __init__(self):
            self.encode = nn.Linear(4, 4)
            w = self.encode.weight
            uses = {"a view": w.T, "a result": 2 * w, "a list": [w], "a closure": lambda: w}
            self.other = uses[held]

        def __call__(self, x):
            other = self.other() if callable(self.other) else self.other
            return self.encode(x) @ (other[0] if held == "a list" else other)

    model = Tied()
    lora = nn.LoRA(model, "encode")
    lora.parameters()[1][...] = 1.0
    expected = model(dt.eye(4))
    lora.merge()
    np.testing.assert_allclose(model(dt.eye(4)), expected, atol=1e-5)
    assert len(model.state_dict()) == 3


def test_a_frozen_weight_stays_frozen_when_a_merge_unties_it():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    nn.LoRA(model.freeze(), "1").merge()
    assert not model.parameters(trainable=True)


def test_an_optimizer_of_the_whole_model_trains_the_merged_weights(model):
    optimizer = dt.optim.SGD(model.parameters(), lr=0.1)
    nn.LoRA(model, "*").merge()
    assert [*map(id, optimizer.parameters)] == [*map(id, model.parameters(trainable=True))]


@pytest.mark.parametrize("whole", [[], ["head"]])
def test_an_earlier_optimizer_does_not_pass_over_the_adapters_in_silence(model, whole):
    early, before = dt.optim.SGD(model.parameters(), lr=0.1), model(X).tolist()
    lora = nn.LoRA(model, "q_proj", whole=whole)
    with pytest.raises(RuntimeError, match=r"make it after nn\.LoRA"):
        train(model, early)
    np.testing.assert_allclose(model(X), before, atol=1e-5)
    late = dt.optim.SGD(lora.parameters(), lr=0.1)
    train(model, early)  # the two may share the work
    train(model, late)
    assert not np.allclose(model(X), before, atol=1e-3)


def test_a_module_may_hold_its_lora(model):
    keys = list(model.state_dict(tied=True))
    model.lora = nn.LoRA(model, "head")
    assert list(model.eval().state_dict(tied=True)) == [*keys, "head.adapter.a", "head.adapter.b"]
    others = nn.Module()
    others.lora = model.lora
    assert list(others.state_dict()) == ["lora.head.a", "lora.head.b"]
    model.lora.merge()
    assert list(model.eval().state_dict(tied=True)) == keys
    assert not others.state_dict()


def test_what_was_unfrozen_is_saved_after_it_is_frozen_again(model):
    lora = nn.LoRA(model)
    model.head.unfreeze()
    train(model, dt.optim.Adam(lora.parameters()))
    model.freeze()
    assert "head.weight" in lora.state_dict()
