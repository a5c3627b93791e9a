"""`dt.compile` and the Python around the ops: it is followed or refused, and never stale."""

import copy
import functools
import pickle
import types
from dataclasses import dataclass

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.compiler.test_compile import Batch, assert_same, counted, numbers

MASK = np.array([True, False, True])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * dt.asarray([1.0, 2.0, 3.0]),
        lambda x: dt.asarray([x.sum(), x.max()]) * dt.asarray(x.shape),
        lambda x: x[[0, 1]] + x[:, [2, 0, 1]].sum(),
        lambda x: x[:, MASK] * x[:, [False, True, True]],
        lambda x: dt.arange(0.0, x.shape[0], 0.3) * 2,
        lambda x: x[dt.triu_indices(2)] * 2,
        lambda x: dt.repeat(x, [1, 0, 2], axis=1) * 2,
        lambda x: dt.delete(x, [0, 0], axis=0) * 2,
        lambda x: dt.split(x, np.array([1]))[1] * 2,
        lambda x: dt.linalg.lstsq(x, x[:, 0]).solution * 2,
        lambda x: x[x > 3],
    ],
)
def test_sizes_that_a_rule_leaves_open(function):
    compiled, calls = counted(function)
    for size in (4, 5):
        assert_same(compiled(numbers(Batch(size), 3)), function(numbers(Batch(size), 3)))
    assert len(calls) == 1


def test_a_captured_array_that_numpy_computes_with():
    scales = np.ones(3, np.float32)
    compiled = dt.compile(lambda x: x * (scales * 2) + scales[0])
    compiled(dt.ones(3))
    scales[:] = 5
    assert compiled(dt.ones(3)).tolist() == [15, 15, 15]


def test_an_array_that_the_function_makes_is_new_in_each_call():
    shared = np.zeros(2, np.float32)

    @dt.compile
    def function(x):
        own, seen = dt.asarray(np.zeros(2, np.float32)), dt.asarray(shared)
        own += x
        seen += x
        return own

    assert [function(dt.ones(2)).tolist() for _ in range(2)] == [[1, 1], [1, 1]]
    assert shared.tolist() == [2, 2]


def test_a_modules_setting_that_only_a_helper_reads():
    settings = types.ModuleType("settings")
    settings.first, settings.second = 1, 2
    helpers = [[lambda: settings.second]]
    compiled = dt.compile(lambda x: x * settings.first * helpers[0][0]())
    compiled(dt.ones(1))
    settings.second = 5
    assert compiled(dt.ones(1)).item() == 5


def test_a_memo_keeps_no_traced_tensor():
    ramp = functools.cache(lambda n: dt.arange(n))
    assert dt.compile(lambda x: x + ramp(3))(dt.ones(3)).tolist() == [1, 2, 3]
    assert ramp(3).tolist() == [0, 1, 2]


WEIGHT = dt.ones(())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * float(WEIGHT), "values .* are needed"),
        (lambda x: x * WEIGHT.item(), "values .* are needed"),
        (lambda x: x if WEIGHT else -x, "values .* are needed"),
        (lambda x: x * np.asarray(WEIGHT).sum(), "values .* are needed"),
    ],
)
def test_the_values_of_a_captured_tensor_are_refused(function, message):
    with pytest.raises(dt.TraceError, match=message):
        dt.compile(function)(numbers(3))


@dataclass
class Pair:
    left: dt.Tensor
    right: dt.Tensor


def test_dataclasses_go_in_and_out():
    compiled, calls = counted(lambda pair: Pair(pair.right, pair.left * 2))
    for value in (1.0, 2.0):
        result = compiled(Pair(dt.full((), value), dt.zeros(())))
        assert (type(result), result.left.item(), result.right.item()) == (Pair, 0, 2 * value)
    assert len(calls) == 1


def test_a_change_to_an_argument_reaches_the_caller():
    log, state, pair, x = [], {"h": dt.ones(3)}, Pair(dt.ones(3), dt.ones(3)), numbers(3)
    append = dt.compile(lambda x, log: log.append(x))
    update = dt.compile(lambda x, state: state.update(h=state["h"] + x))
    assign = dt.compile(lambda x, pair: setattr(pair, "left", pair.left + x))
    for _ in range(3):
        append(x, log), update(x, state), assign(x, pair)
    assert [item is x for item in log] == [True] * 3
    assert state["h"].tolist() == pair.left.tolist() == [1, 4, 7]


def test_a_custom_op_keeps_its_gradient():
    straight_through = dt.custom_op(x=lambda g: g)(lambda x: dt.round(x))

    @dt.custom_op(x=lambda g: 7 * g)
    def relu(x):  # named like an op that would be fused
        return -x

    compiled = dt.compile(lambda x: relu(straight_through(x * 0.4) @ dt.eye(3)).sum())
    for size in (2, 3):
        x = numbers(Batch(size), 3)
        with dt.Tape() as tape:
            tape.watch(x)
            loss = compiled(x)
        assert loss.item() == compiled(x).item() == -np.round(np.asarray(x) * 0.4).sum()
        np.testing.assert_allclose(tape.gradients(loss)[x], 2.8, rtol=1e-6)


@dt.compile
def doubled(x):
    return x * 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_runs_on_its_own_weights(clone):
    model, x = nn.Sequential(dt.compile(nn.Linear(3, 2)), doubled), numbers(2, 3)
    before = model(x)
    twin = clone(model)
    assert_same(twin(x), before)
    for weight in twin.parameters():
        weight[...] = 0
    assert (twin(x) == 0).all()
    assert_same(model(x), before)


def test_a_compiled_module_stands_for_the_module(tmp_path):
    model = nn.Sequential(nn.Linear(3, 2))
    compiled = dt.compile(model)
    assert compiled.eval() is compiled and not model.training
    compiled.training = True
    assert model.training and compiled[0] is model[0]
    assert nn.summary(compiled, dt.spec((Batch, 3))).parameters == 8
    assert "0: Linear" in repr(nn.Sequential(compiled))
    other = dt.compile(nn.Sequential(nn.Linear(3, 2)))
    other(numbers(1, 3))
    nn.save(compiled, tmp_path / "model.safetensors")
    nn.load(other, tmp_path / "model.safetensors")
    assert_same(other(numbers(1, 3)), model(numbers(1, 3)))


@pytest.mark.parametrize("layer", [nn.SinusoidalPositions(4), nn.RotaryEmbedding(4)])
def test_positions_need_no_new_trace(layer):
    compiled, calls = counted(layer)
    for size in (1, 3, 2):
        x = numbers(*[1] * (1 + isinstance(layer, nn.RotaryEmbedding)), dt.dyn(size), 4)
        wanted = layer(x)
        assert_same(compiled(x), wanted)
    assert len(calls) == 1


def test_a_layers_own_checks_hold_for_each_size():
    layer = nn.SinusoidalPositions(4)
    compiled, x = dt.compile(layer), numbers(1, 2, dt.dyn(4))
    assert_same(layer(x), compiled(x))
    with pytest.raises(dt.ShapeError, match="features differ"):
        compiled(numbers(1, 2, dt.dyn(1)))
