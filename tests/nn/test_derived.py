"""Tensors that were computed from a parameter, and stored."""

import copy
import dataclasses
import functools
import gc
import pickle
import traceback
import weakref

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn

MASK = dt.asarray(np.arange(32, dtype=np.float32) % 2)

MADE = {
    "T": lambda w: w.T,
    "slice": lambda w: w[4:36].T[:, ::-1],
    "reshape": lambda w: w.reshape(32, 40),
    "a reshape that copies": lambda w: w.T.reshape(-1).reshape(32, 40),
    "split": lambda w: dt.split(w, 2)[1].T,
    "scaled": lambda w: (w * 2).T,
    "rows": lambda w: w[[3, 1, 1]].T,
    "masked": lambda w: (w * MASK).T,
    "joined": lambda w: dt.concat([w.T, dt.tanh(w.T)], axis=1),
    "normalized": lambda w: nn.normalize(w).T,
}

STORED = {
    "attribute": (lambda x: x, lambda held: held),
    "list": (lambda x: [[x]], lambda held: held[0][0]),
    "dict": (lambda x: {"a": x}, lambda held: held["a"]),
    "partial": (lambda x: functools.partial(dt.multiply, x, 1), lambda held: held()),
    "closure": (lambda x: lambda: x, lambda held: held()),
}


class Tied(nn.Module):
    def __init__(self, made, stored="attribute"):
        self.made, self.stored = made, stored
        self.body = nn.Linear(32, 40, bias=False)
        self.head = STORED[stored][0](MADE[made](self.body.weight))

    def __call__(self, x):
        return x @ STORED[self.stored][1](self.head) + self.body(x).sum()

    def afresh(self, x):
        return x @ MADE[self.made](self.body.weight) + self.body(x).sum()


def gradient(function, x, w):
    with dt.Tape() as tape:
        loss = (function(x) ** 2).mean()
    return tape.gradients(loss)


def assert_current(model, dtype=dt.float32):
    x, w = dt.linspace(-1, 1, 64, dtype=dtype).reshape(2, 32), model.body.weight
    np.testing.assert_allclose(model(x), model.afresh(x), rtol=1e-4, atol=1e-5)
    got, want = gradient(model, x, w), gradient(model.afresh, x, w)
    np.testing.assert_allclose(got[w], want[w], rtol=1e-4, atol=1e-5)
    return got


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("made", MADE)
def test_what_a_constructor_stores_follows_the_parameter(made, stored):
    model = Tied(made, stored)
    assert list(model.state_dict()) == ["body.weight"]
    nn.load(model, Tied(made, stored).state_dict())
    for _ in range(2):
        dt.optim.SGD(model.parameters(), lr=1e-3).step(assert_current(model))
    np.asarray(model.body.weight)[0] = 0.5
    assert_current(model)
    for _ in range(10):  # which packs it, if it may
        model.body(dt.ones((1, 32)))
    model.body.weight[1] = 0.25
    assert_current(nn.quantize(model))
    assert_current(model.astype(dt.float64), dt.float64)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("made", MADE)
def test_a_copy_follows_its_own_parameter(made, clone):
    model = Tied(made, "list")
    other = clone(model)
    other.body.weight *= 0.5
    assert_current(other)
    assert_current(model)


@pytest.mark.parametrize("made", ["T", "scaled"])
def test_under_compile_and_without_initial_values(made):
    with nn.uninitialized():
        model = Tied(made)
    compiled, x = dt.compile(model), dt.ones((2, 32))
    for _ in range(2):
        nn.load(model, Tied(made).state_dict())
        np.testing.assert_allclose(compiled(x), model.afresh(x), rtol=1e-4, atol=1e-5)
        w = model.body.weight
        got, want = gradient(compiled, x, w)[w], gradient(model.afresh, x, w)[w]
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_an_assignment_from_outside_and_a_dataclass():
    @dataclasses.dataclass
    class Doubled(nn.Module):
        w: dt.Tensor

        def __post_init__(self):
            self.twice = [self.w * dt.full(2, 2.0)]

    model = Doubled(nn.parameter(dt.ones(2)))
    model.thrice, model.kept = model.w * 3, model.w.copy()
    model.w += 1
    assert [x.tolist() for x in (*model.twice, model.thrice, model.kept)] == [
        [4, 4],
        [6, 6],
        [1, 1],
    ]


def test_a_state_that_starts_from_a_parameter_may_be_written_to():
    cell = nn.Bias1d(2, 1.0)
    cell.state = dt.tile(cell.bias, (1, 1))
    cell.state += 1
    cell.bias += 5
    assert cell.state.tolist() == [[2, 2]]


def test_nothing_drops_out_of_a_checkpoint(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            self.w = nn.parameter(dt.random.randn(4))
            self.scaled = nn.parameter(dt.random.randn(4)) * 0.1
            self.anchor = self.w.copy()
            self.pruned = self.w * (self.w > 0)
            self.state = dt.zeros_like(self.w)

        def __call__(self):
            return dt.stack([self.scaled, self.anchor, self.pruned])

    model, other = Model(), Model()
    assert sorted(model.state_dict()) == ["anchor", "pruned.source1", "scaled.source", "w"]
    start = model().tolist()
    with dt.Tape() as tape:
        loss = model().sum()
    dt.optim.SGD(model.parameters(), lr=1.0).step(tape.gradients(loss))
    assert model.scaled.tolist() == pytest.approx([x - 0.01 for x in start[0]], abs=1e-6)
    assert model.anchor.tolist() == start[1]
    nn.save(model, tmp_path / "model.safetensors")
    nn.load(other, tmp_path / "model.safetensors")
    assert other().tolist() == model().tolist()


def test_what_is_detached_stays_as_it_was():
    class Model(nn.Module):
        def __init__(self):
            self.w = nn.parameter(dt.ones(1))
            self.twice = self.w * 2
            self.start = self.twice.detach()[:]

        def __call__(self):
            return self.start + self.later

    model = Model()
    model.later = (model.w * 3).detach()
    model.w += 1
    assert (model().tolist(), model.twice.tolist()) == ([5], [4])
    assert list(model.state_dict()) == ["w", "start"]
    with pytest.raises(RuntimeError, match=r"nn\.buffer"):
        nn.init.zeros_(model.twice)


def test_a_parameter_that_only_a_function_holds_is_state():
    w, layer = nn.parameter(dt.ones((2, 2))), nn.Linear(2, 2, bias=False)
    tied = layer.weight
    net = nn.Sequential(lambda x: x @ tied, layer, functools.partial(nn.linear, weight=w))
    assert list(net.state_dict(tied=True)) == ["1.weight", "2.weight"]


def test_a_constructor_computes_with_values_as_any_code_does():
    class Scaled(nn.Module):
        def __init__(self):
            self.w = nn.parameter(dt.asarray([2.0, 4.0]))
            peak = self.w.max()
            self.w /= peak
            self.b = nn.parameter(dt.ones(1) / peak)

    assert [x.tolist() for x in Scaled().state_dict().values()] == [[0.5, 1], [0.25]]


def test_what_a_call_stores_is_a_record_that_no_later_call_computes_with():
    class Caching(nn.Module):
        def __init__(self):
            self.w, self.cached = nn.parameter(dt.ones(1)), None

        def __call__(self, x):
            self.penalty = (self.w**2).sum()
            if self.cached is None:
                self.cached = self.w * 2
            return x * self.cached

    model = Caching()
    model(dt.ones(1))
    assert gradient(model, dt.ones(1), model.w)[model.w].tolist() == [8]
    model.w += 1
    assert float(model.penalty) == 1
    with pytest.raises(RuntimeError, match="has changed since"):
        model(dt.ones(1))


def test_a_variable_keeps_its_value_and_its_gradient_is_never_lost():
    w = nn.parameter(dt.ones(2))
    view, twice, anchor = w[:1], w * 2, w.copy()
    grads = gradient(lambda _: view + twice + anchor + w.detach(), None, w)
    assert grads[w].tolist() == [20, 10]
    w += 1
    assert (view.tolist(), twice.tolist()) == ([2], [2, 2])
    with pytest.raises(RuntimeError, match=r"multiply: .* has changed since"):
        gradient(lambda _: w + twice, None, w)
    assert gradient(lambda _: w + twice.detach(), None, w)[w].tolist() == [4, 4]


def test_a_value_that_is_written_to_is_its_own():
    w = nn.parameter(dt.ones(2))
    twice = w * 2
    twice[:1][0] = 7.0
    w += 1
    assert gradient(lambda _: w * twice, None, w)[w].tolist() == [98, 8]


def test_a_custom_gradient_and_a_random_draw_are_kept():
    @dt.custom_op(x=lambda g: g)
    def straight_through(x):
        return dt.round(x)

    w = nn.parameter(dt.full(64, 2.25))
    rounded, dropped = straight_through(w), nn.dropout(w, 0.5)
    assert gradient(lambda _: rounded * 8, None, w)[w].tolist() == [4] * 64
    assert gradient(lambda _: w * dropped, None, w)[w].tolist() == pytest.approx(
        (2.25 * np.asarray(dropped) ** 2 / 32).tolist()
    )


def test_a_view_of_a_buffer_follows_it():
    norm = nn.BatchNorm1d(4)
    norm.first = norm.running_mean[:2]
    norm.astype(dt.float64).running_mean[0] = 3.0
    assert (norm.first.dtype, norm.first.tolist()) == (dt.float64, [3, 0])


def test_no_intermediate_array_is_kept_and_no_chain_grows():
    w = nn.parameter(dt.ones(3))
    squares = w * w
    total, alive = squares.sum(), weakref.ref(squares._data)
    del squares
    gc.collect()
    assert alive() is None
    view = nn.parameter(dt.zeros(3000))
    for _ in range(2000):
        total, view = total + total * 0, view[1:]
    assert (float(total), view.shape) == (3, (1000,))


def test_a_cache_in_a_dict_or_a_cached_property_is_never_used_stale():
    class InDict(nn.Module):
        def __init__(self):
            self.w, self.cache = nn.parameter(dt.ones(1)), {}

        def __call__(layer, x):
            return x * layer.cache.setdefault("w", layer.w * 2)[:]

    class InProperty(InDict):
        twice = functools.cached_property(lambda self: self.w * 2)

        def __call__(self, x):
            return x * self.twice

    for model in InDict(), InProperty():
        earlier = model.w * 3
        assert model(dt.ones(1)).tolist() == [2]
        model.w += 1
        with pytest.raises(RuntimeError, match="has changed since"):
            model(dt.ones(1))
        assert nn.ReLU()(earlier).tolist() == [3]  # an argument is the caller's business


def test_a_result_that_follows_cannot_be_a_moving_average():
    class Averaged(nn.Module):
        def __init__(self):
            self.w = nn.parameter(dt.ones(1))
            self.result, self.copy = self.w * 1.0, self.w.copy()

    model = Averaged()
    model.w += 1
    model.copy = 0.5 * model.copy + 0.5 * model.w
    assert model.state_dict()["copy"].tolist() == [1.5]
    with pytest.raises(RuntimeError, match=r"Averaged\.result .* nn\.buffer"):
        model.result = 0.5 * model.result + 0.5 * model.w
    model.result = model.w * 3
    assert model.result.tolist() == [6]


def test_a_state_that_starts_as_a_copy_carries_gradients_and_may_change_its_shape():
    class Cell(nn.Module):
        def __init__(self):
            self.w = nn.parameter(dt.full(1, 3.0))
            self.state = self.w.copy()

        def __call__(self, x):
            for _ in range(2):
                self.state = self.state * self.w * x
            return self.state

    for x, keys in (dt.ones(1), ["w", "state"]), (dt.ones((2, 1)), ["w"]):
        cell = Cell()
        assert gradient(cell, x, cell.w)[cell.w].tolist() == [9 * 4 * 3**3]  # of (3 * w**2)**2
        assert list(cell.state_dict()) == keys


@pytest.mark.parametrize("clone", [lambda x: x, copy.deepcopy])
def test_a_view_of_another_modules_parameter_leaves_it_to_that_module(clone):
    class Head(nn.Module):
        def __init__(self, table):
            self.tied, self.bias = table.weight.T, nn.parameter(dt.zeros(3))

    table = nn.Embedding(3, 2)
    table, head = clone((table, Head(table)))
    assert list(head.state_dict()) == ["bias", "tied.source"]
    dt.optim.SGD([{"params": head.parameters()}, {"params": table.parameters()}])
    assert [name for name, _ in head.freeze().named_parameters()] == ["bias"]
    assert table.weight.trainable


def test_a_result_keeps_no_model_alive():
    layer, w = nn.Linear(4, 4), nn.parameter(dt.ones(4))
    results = [(layer.weight**2).sum(), layer.weight.astype(dt.float64), layer.weight * w]
    values, alive = [x.tolist() for x in results], weakref.ref(layer.weight)
    del layer
    assert alive() is None
    assert [x.tolist() for x in pickle.loads(pickle.dumps(results))] == values
    assert gradient(lambda _: w * results[0], None, w)[w].tolist() == pytest.approx(
        [values[0] ** 2 / 2] * 4
    )
    with pytest.raises(RuntimeError, match="has changed since"):  # `w` would lose its share
        gradient(lambda _: results[2] + w, None, w)


def test_a_result_of_a_layer_that_is_gone_is_saved():
    class Scaled(nn.Module):
        def __init__(self):
            self.early = dt.tanh(nn.Linear(2, 2).weight.T) * 0.1

    def build():
        model = Scaled()
        model.late = nn.Linear(2, 2).weight * 0.1
        return model

    model, other = build(), build()
    nn.load(other, model.state_dict())
    assert (other.early.tolist(), other.late.tolist()) == (
        model.early.tolist(),
        model.late.tolist(),
    )


def test_an_error_names_the_layer_in_one_traceback():
    class Net(nn.Module):
        def __init__(self):
            self.blocks = [nn.Linear(4, 5), nn.Sequential(nn.relu, nn.Linear(4, 4))]
            self.norm, self.table = nn.LayerNorm(3), nn.Embedding(2, 2)

        def __call__(self, x, last=None):
            return getattr(self, last)(x) if last else self.blocks[1](self.blocks[0](x))

    for args, path in [
        ((dt.ones((2, 4)),), "Net.blocks.1.1"),
        ((dt.ones((2, 4)), "norm"), "Net.norm"),
        ((dt.asarray([5]), "table"), "Net.table"),
    ]:
        with pytest.raises(dt.ShapeError) as caught:
            Net()(*args)
        assert str(caught.value).endswith(f" (in {path})") and str(caught.value).count("(in ") == 1
        assert "".join(traceback.format_exception(caught.value)).count("Traceback") == 1
