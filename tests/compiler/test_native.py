"""A compiled graph's kernels as one native call, beside the function run as written."""

import copy
import gc
import random
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, models, nn
from dimtensor.kernels._runtime import runtime

pytestmark = pytest.mark.skipif(kernels.path() == "portable", reason="it needs the kernels")
RNG = np.random.default_rng(0)


def normal(*shape):
    return dt.asarray(RNG.standard_normal(shape, np.float32))


def runs_of(compiled):
    return [run for x in compiled._entries for r in x.replays.values() if r for run in r.runs]


def warmed(function, *args):
    compiled = dt.compile(function)
    for _ in range(3):
        compiled(*args)
    assert runs_of(compiled) and not any(run.declined for run in runs_of(compiled))
    return compiled


def assert_equal(found, wanted):
    assert (type(found), found.dtype, repr(found.dims)) == (
        type(wanted),
        wanted.dtype,
        repr(wanted.dims),
    )
    np.testing.assert_array_equal(found, wanted)


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 3))


def python_calls(function, *args):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(note)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return count


def test_the_python_of_a_replay_does_not_grow_with_the_layers():
    def calls(layers):
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
        config = models.BertConfig(
            vocab_size=50, num_hidden_layers=layers, max_position_embeddings=8, **sizes
        )
        model, ids = models.Bert(config).eval(), dt.asarray([[1, 2, 3]])
        compiled = warmed(model, ids)
        assert_equal(compiled(ids), model(ids))
        (run,) = runs_of(compiled)
        return python_calls(compiled, ids), run._program.scratch_bytes

    assert calls(2) == calls(6)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b[0],
    lambda a, b: 2 - a,
    lambda a, b: a / 3.0,
    lambda a, b: a.mT,
    lambda a, b: a[::-1],
    lambda a, b: a[:, :, ::-1],
    lambda a, b: a.swapaxes(0, 1).reshape(8, 32).reshape(a.shape),
    lambda a, b: a.reshape(-1).reshape(a.shape),
    lambda a, b: dt.broadcast_to(a[:, 2:3], a.shape),
    lambda a, b: dt.concat(dt.split(a, [3], axis=-1)[::-1], axis=-1),
    lambda a, b: nn.layer_norm(a),
    lambda a, b: nn.swiglu(a, b),
    lambda a, b: nn.linear(a, b[1]),
    lambda a, b: dt.softmax(a),
    lambda a, b: dt.attention(a, b, b, causal=True),
    lambda a, b: dt.tanh(a),
    lambda a, b: a * dt.arange(8, dtype=dt.float32),
    lambda a, b: a.astype(dt.float32),
]


def write(a, b):
    c = a * 1
    c[0] = b[1]
    view = c.reshape(-1)
    c[1] *= 0.5
    return view.reshape(a.shape)


def write_the_input(a, b, x):
    x[0, 0] = 0.25
    return a


@pytest.mark.parametrize("seed", [*range(40), 179, 305, 371])
def test_drawn_functions_keep_their_values_and_their_aliases(seed):
    draw = random.Random(seed)
    menu = STEPS + [write, write_the_input] * (seed % 2)
    steps = [
        (draw.choice(menu), draw.randint(1, min(3, i + 1)), draw.randint(0, i)) for i in range(14)
    ]
    kept = draw.sample(range(1, 14), 3)

    def function(x):
        values = [x]
        for step, back, other in steps:
            more = [x] if step is write_the_input else []
            values.append(step(values[-back], values[other], *more))
        return [values[i] for i in (*kept, -1)]

    def sharing(arrays):
        return [np.shares_memory(a, b) for a in arrays for b in arrays]

    compiled, earlier = dt.compile(function), []
    for order in "CCCCFC":
        given = np.asarray(RNG.standard_normal((4, 8, 8), np.float32), order=order)
        ours, theirs = dt.asarray(given.copy("K")), dt.asarray(given.copy("K"))
        earlier.append(([ours, *compiled(ours)], [theirs, *function(theirs)]))
    assert compiled._entries
    for found, wanted in earlier:  # no later call has written over a result
        for a, b in zip(found, wanted, strict=True):
            assert repr(a.dims) == repr(b.dims)
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
        assert sharing([x._data for x in found]) == sharing([x._data for x in wanted])


def test_each_change_to_a_weight_is_seen_and_the_native_call_comes_back():
    model, x = mlp(), normal(5, 32)
    compiled, views = warmed(model, x), []

    def step():
        with dt.Tape() as tape:
            loss = model(x).sum()
        dt.optim.SGD(model.parameters(), lr=0.1).step(tape.gradients(loss))

    def write_through_a_view():
        views.append(np.asarray(model[0].weight))
        views[0][...] *= 2

    def write_again():
        views[0][...] += 1

    changes = [step, write_through_a_view, write_again, views.clear, lambda: nn.quantize(model)]
    for change in changes:
        change()
        for _ in range(70):
            np.testing.assert_allclose(compiled(x), model(x), rtol=1e-5, atol=1e-6)
        assert runs_of(compiled) and not any(run.declined for run in runs_of(compiled))


def test_a_square_weight_that_is_packed_the_other_way_is_not_misread():
    weight, x = nn.parameter(normal(32, 32)), normal(2, 32)
    plain = np.array(weight)
    straight = warmed(lambda x: nn.layer_norm(nn.linear(x, weight)), x)
    turned = dt.compile(lambda x: nn.layer_norm(x @ weight))
    for function, matrix in [(turned, plain), (straight, plain.T)] * 2:
        for _ in range(20):
            wanted = nn.layer_norm(dt.asarray(np.asarray(x) @ matrix))
            np.testing.assert_allclose(function(x), wanted, atol=1e-5)


def test_a_plan_holds_no_array_of_a_weight_or_of_an_input():
    model, x = mlp(), normal(5, 32)
    compiled = warmed(model, x)
    arrays = [weakref.ref(model[0].weight._packed[0].data), weakref.ref(x._data)]
    model[0].weight[...] = 0
    del x
    gc.collect()
    assert all(array() is None for array in arrays) and runs_of(compiled)


@pytest.mark.parametrize("dtype", [dt.float32, dt.float16, "tied", "int8"])
def test_a_bad_id_is_the_ops_own_error(dtype):
    table, head = nn.Embedding(40, 32), nn.Linear(32, 40, bias=False)
    head.weight = table.weight if dtype != dt.float32 else head.weight
    model = nn.Sequential(table, nn.RMSNorm(32), head)
    if dtype == "int8":
        nn.quantize(model)
    elif dtype == dt.float16:
        head.astype(dtype)
    ids = dt.asarray([[0, 39]])
    compiled = warmed(model, ids)
    for bad in 40, -1:
        with pytest.raises(IndexError, match=f"the id {bad} is out of range"):
            compiled(dt.asarray([[0, bad]]))
    assert_equal(compiled(ids), model(ids))


def test_an_overflow_warns_and_a_nan_comes_through():
    compiled = warmed(lambda x: nn.relu(x * x) + 1, dt.asarray([1.0, 2.0]))
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert compiled(dt.asarray([1e30, 2.0])).tolist() == [np.inf, 5]
    assert np.isnan(compiled(dt.asarray([np.nan, 2.0]))).tolist() == [True, False]


def test_a_tape_sees_the_ops_of_a_graph_that_has_a_plan():
    model, x = mlp(), normal(5, 32)

    def gradient(function):
        with dt.Tape() as tape:
            loss = function(x).sum()
        return tape.gradients(loss)[model[0].weight]

    np.testing.assert_allclose(gradient(warmed(model, x)), gradient(model), atol=1e-5)


def test_threads_share_a_plan():
    model, xs = mlp(), [normal(5, 32) for _ in range(4)]
    compiled, wrong = warmed(model, xs[0]), []

    def work(x, wanted):
        wrong.extend(i for i in range(200) if not np.array_equal(compiled(x), wanted))

    threads = [threading.Thread(target=work, args=(x, model(x))) for x in xs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_ctrl_c_ends_a_program_of_many_short_kernels():
    x = np.ones((64, 4096), np.float32)
    whole = kernels.Part("out", kernels.Geometry.of(x))
    softmax = runtime.native.softmax, [whole, kernels.Whole(0, None)]
    last = runtime.native.softmax, [kernels.Whole(1, None), whole]
    program = kernels.Program([*[softmax] * 20_000, last], 2, {"out": whole.geometry}, [])
    out = np.zeros_like(x)

    def ctrl_c(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, ctrl_c)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            program((x, out))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert not out.any()


@pytest.mark.parametrize("quantized", [False, True])
def test_a_weight_that_was_plain_for_the_plan_is_packed_when_it_would_be(quantized):
    model = nn.Sequential(nn.Embedding(9, 32), nn.Linear(32, 64), nn.Linear(64, 32))
    model = nn.quantize(model) if quantized else model
    twin, ids = copy.deepcopy(model), dt.asarray([[1, 8]])
    views = [np.asarray(x) for x in model.parameters()]
    compiled = warmed(model, ids)
    views.clear()
    for _ in range(30):
        assert_equal(compiled(ids), twin(ids))
    forms = [[x._packed is None for x in m.parameters()] for m in (model, twin)]
    assert forms[0] == forms[1] and not any(run.declined for run in runs_of(compiled))


def test_an_argument_may_be_a_parameter_in_one_call_and_not_in_the_next():
    def function(x, weight):
        return nn.layer_norm(nn.linear(x, weight))

    x, plain = normal(2, 32), normal(32, 32)
    compiled = dt.compile(function)
    for weight in [nn.parameter(plain)] * 3 + [plain] * 3:
        assert_equal(compiled(x, weight), function(x, weight))


def test_a_weight_that_is_also_read_plain_does_not_change_back_and_forth():
    weight, x = nn.parameter(normal(32, 32)), normal(2, 32)
    compiled = dt.compile(lambda x: nn.layer_norm(nn.linear(x, weight)) + weight[3])
    for call in range(40):
        compiled(x)
        assert call < 2 or [run.declined for run in runs_of(compiled)] == [0]
