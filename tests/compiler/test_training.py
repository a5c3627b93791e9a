"""A compiled training step beside the same step as written, on twin models."""

import contextlib
import copy
import gc
import math
import os
import pickle
import signal
import weakref

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, models, nn
from dimtensor.infer.trees import leaves
from dimtensor.kernels import _program

SIZES = {
    "vocab_size": 37,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 16,
    "intermediate_size": 40,
}


class Batch(dt.Dim): ...


class Other(dt.Dim): ...


def tokens(step, rows=3):
    batch = dt.asarray(np.random.default_rng(step).integers(0, 37, (rows, 6)))
    return batch[:, :-1], batch[:, 1:]


def floats(*shape):
    def draw(step):
        rng = np.random.default_rng(step)
        x = dt.asarray(rng.standard_normal(shape).astype(np.float32))
        return x, dt.asarray(rng.integers(0, 3, shape[0]))

    return draw


def mlp():
    return nn.Sequential(nn.Linear(5, 33), nn.GELU(), nn.Linear(33, 3))


def usual(model, optimizer):
    def step(x, y):
        with dt.Tape() as tape:
            loss = nn.cross_entropy(model(x), y)
        optimizer.step(tape.gradients(loss).clip_norm(1.0))
        return loss

    return step


def momentum(parameters):
    return dt.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=0.1)


def assert_alike(found, expected, tolerance=2e-5):
    for x, y in zip(leaves(found), leaves(expected), strict=True):
        assert type(x) is type(y)
        if isinstance(y, dt.Gradients):
            assert_alike([g for _, g in x.items()], [g for _, g in y.items()], tolerance)
        elif isinstance(y, dt.Tensor):
            assert (repr(x.dims), x.dtype) == (repr(y.dims), y.dtype)
            np.testing.assert_allclose(x.tolist(), y.tolist(), tolerance, tolerance)
        elif y is not None:
            assert x == pytest.approx(y, rel=tolerance)


def compare(
    make=mlp,
    step_of=usual,
    data=floats(4, 5),  # noqa: B008
    optimize=momentum,
    between=lambda number, model, optimizer: None,
    steps=4,
    tolerance=2e-5,
    why=None,
):
    """Both ways must give the same results and states. Returns the compiled step, and its graph."""
    runs = []
    for wrap in (lambda step: step), dt.compile:
        dt.random.seed(0)
        model = make()
        optimizer = optimize(list(model.parameters()))
        step, seen = wrap(step_of(model, optimizer)), []
        for number in range(steps):
            seen += [step(*data(number)), between(number, model, optimizer)]
        state = {name: x.copy() for name, x in model.state_dict().items()}
        runs.append([seen, state, optimizer.state_dict(), dt.random.uniform(0.0, 1.0, (1,))])
    assert_alike(runs[1], runs[0], tolerance)
    graph = step.graph(*data(0))
    if why is None:
        assert "\nreturn " in graph, graph
    else:
        assert graph.startswith("not compiled") and why in graph, graph
    return step, graph


def with_lora(model):
    nn.LoRA(model, rank=2, dropout=0.1)
    return model


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.MaxPool2d(2)),
        *(nn.Dropout2d(0.2), nn.Flatten(), nn.Linear(16, 3)),
    )


class Recurrent(nn.Module):
    def __init__(self):
        self.lstm, self.head = nn.LSTM(5, 6), nn.Linear(6, 3)

    def __call__(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Formulas(nn.Module):
    def __init__(self):
        self.w = nn.parameter(dt.random.normal(0.0, 0.3, (8, 24)))
        self.gain = nn.parameter(dt.ones(8))
        self.head = self.w[:, :3]
        self.doubled = self.gain * 2

    def __call__(self, x):
        h = x / dt.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5) * self.gain
        q, k, v = dt.split(h @ self.w, 3, axis=-1)
        causal = dt.tril(dt.ones((x.shape[1], x.shape[1]), dtype=dt.bool))
        h = dt.softmax(dt.where(causal, q @ k.mT / 3, -math.inf)) @ v
        h = dt.maximum(h, 0) * self.doubled
        h += x
        return h.mean(axis=1) @ self.head


DROPPING = {"embedding_dropout": 0.1, "attention_dropout": 0.2, "hidden_dropout": 0.1}
MODELS = {
    "gpt2": (lambda: models.GPT2(models.GPT2Config(**SIZES, **DROPPING)), tokens),
    "llama": (lambda: models.Llama(models.LlamaConfig(**SIZES, num_key_value_heads=1)), tokens),
    "lora": (lambda: with_lora(models.Llama(models.LlamaConfig(**SIZES))), tokens),
    "convolutional": (convolutional, floats(4, 2, 6, 6)),
    "recurrent": (Recurrent, floats(4, 3, 5)),
    "formulas": (Formulas, floats(4, 6, 8)),
}


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    make, data = MODELS[name]
    step, graph = compare(make, data=data)
    assert len(step._entries) == 1
    if name == "formulas":
        assert "attention_backward" in graph and "norm_backward" in graph


@pytest.mark.skipif(kernels.path() == "portable", reason="there are no kernels")
def test_both_passes_of_a_gpt_are_one_native_call_on_weights_that_stay_plain():
    def is_plain(number, model, optimizer):
        assert all(p._packed is None for p in model.parameters())

    make = lambda: models.GPT2(models.GPT2Config(**SIZES))  # noqa: E731
    step, _ = compare(make, data=tokens, between=is_plain)
    (runner,) = step._entries[0].replays.values()
    names = {kernel.node.name for kernel in runner.runs[0].kernels}
    assert {"embedding", "cross_entropy", "attention_backward", "embedding_backward"} <= names
    assert not any(run.declined for run in runner.runs)


@pytest.mark.parametrize(
    "optimize",
    [
        lambda p: dt.optim.SGD(p, lr=0.1, momentum=0.5, nesterov=True),
        lambda p: dt.optim.RMSprop(p, centered=True, momentum=0.5),
        lambda p: dt.optim.Adam(p, lr=0.01, amsgrad=True, weight_decay=0.1),
        lambda p: dt.optim.Adam(p, lr=0.01, weight_decay=0.1),
        lambda p: dt.optim.AdamW([{"params": p[:1], "lr": 0.1}, {"params": p[1:]}], lr=0.01),
    ],
)
def test_optimizers(optimize):
    compare(optimize=optimize)


@pytest.mark.parametrize("dtype", [dt.float16, dt.float64])
def test_other_dtypes(dtype):
    def data(number):
        x, y = floats(4, 5)(number)
        return (x.astype(dtype) if dtype == dt.float64 else x), y

    def make():
        model = mlp()
        for layer in model[0], model[2]:
            layer.weight, layer.bias = (nn.parameter(p.astype(dtype)) for p in layer.parameters())
        return model

    compare(make, data=data, tolerance=1e-3 if dtype == dt.float16 else 1e-12)


def test_one_trace_serves_every_batch_size_and_keeps_names():
    def data(number):
        x, y = floats(2 + number % 3, 5)(number)
        return x.realize((Batch(len(x)), 5)), y.realize((Batch(len(x)),))

    def step_of(model, optimizer):
        def step(x, y):
            with dt.Tape() as tape:
                tape.watch(x)
                renamed = x.realize((Other(x.shape[0]), 5))
                loss = nn.cross_entropy(model(x), y) + (renamed * renamed).mean()
            grads = tape.gradients(loss)
            optimizer.step(grads / x.shape[0])
            return grads[x]

        return step

    compare(step_of=step_of, data=data, steps=7)
    assert len(compare(data=data, steps=7)[0]._entries) == 1


@pytest.mark.parametrize(
    "schedule",
    [
        dt.optim.cosine_schedule(0.1, total_steps=9, warmup_steps=3),
        dt.optim.warmup_schedule(0.1, warmup_steps=5),
        lambda step: 0.1 * 0.9 ** (step // 2),
    ],
)
def test_a_schedule_inside_the_step_needs_no_new_trace(schedule):
    def step_of(model, optimizer):
        def step(x, y):
            with dt.Tape() as tape:
                loss = nn.cross_entropy(model(x), y) * (1 + optimizer.steps / 10)
            before = optimizer.steps
            optimizer.lr = schedule(optimizer.steps)
            optimizer.step(grads := tape.gradients(loss))
            return {"steps": (before, optimizer.steps), "lr": optimizer.lr, "norm": grads.norm()}

        return step

    assert len(compare(step_of=step_of, steps=11)[0]._entries) == 1


def test_a_rate_that_is_a_tensor():
    def step_of(model, optimizer):
        def step(x, y, lr):
            optimizer.lr = lr
            return usual(model, optimizer)(x, y)

        return step

    def data(number):
        return *floats(4, 5)(number), dt.asarray(0.1 / (1 + number))

    assert len(compare(step_of=step_of, data=data)[0]._entries) == 1


def test_changes_between_steps(tmp_path):
    def between(number, model, optimizer):
        optimizer.lr = 0.1 / (1 + number)
        optimizer.param_groups[0]["momentum"] = 0.9 - number / 50
        if number == 2:
            nn.save(model, tmp_path / "run.safetensors", optimizer=optimizer)
        if number == 3:  # which packs the weights
            model.eval()
            found = [model(tokens(9)[0]) for _ in range(10)]
            model.train()
            return found[-1]
        if number == 5:
            nn.load(model, tmp_path / "run.safetensors", optimizer=optimizer)
        if number in (6, 8):
            model.blocks[0].mlp.up_proj.weight.trainable = number == 8
        if number == 9:
            model.norm.weight[...] = 0.5
        return None

    step, _ = compare(MODELS["gpt2"][0], data=tokens, between=between, steps=12)
    assert len(step._entries) == 3  # one more after `train`, and one for the frozen weight


def gradients_of(model, x, y):
    with dt.Tape() as tape:
        loss = nn.cross_entropy(model(x), y)
    return tape.gradients(loss)


def accumulating(model, optimizer, x, y):
    parts = [gradients_of(model, x[i : i + 2], y[i : i + 2]) for i in (0, 2)]
    optimizer.step((sum(parts) / 2 - parts[0] * 0.1).clip_value(0.2))


def masking(model, optimizer, x, y):
    grads = gradients_of(model, x, y)
    grads[model[0].weight] *= x[0] > 0
    grads[model[0].bias] = grads[model[0].bias] + 1
    optimizer.step(grads)
    return len(grads), model[2].bias in grads


def by_hand(model, optimizer, x, y):
    for p, g in gradients_of(model, x, y).items():
        p -= optimizer.lr * dt.sign(g) + dt.random.normal(0.0, 0.01, p.shape)
    return model(x)


def twice_and_after(model, optimizer, x, y):
    before = model(x)
    for _ in range(2):
        optimizer.step(gradients_of(model, x, y))
    return before * 2, model(x) * 2


def asking_twice(model, optimizer, x, y):
    tape = dt.Tape()
    with tape:
        tape.watch(hidden := model[0](x))
        first, second = model[2](hidden).sum(), (hidden * hidden.detach()).mean()
    one = tape.gradients(first, keep=True)
    optimizer.step(one + (two := tape.gradients(second)))
    return one[hidden], two[hidden], two[model[2].weight]


def returning(model, optimizer, x, y):
    with dt.Tape() as tape:
        loss = (model[0].bias + model[0].weight[:, 0]).sum() + model(x).sum()
        return tape.gradients(loss)


def normalising(model, optimizer, x, y):
    grads = gradients_of(model, x, y)
    optimizer.step(grads * (x.mean() + 2) / grads.norm())


def constant_before(model, optimizer, x, y):
    old, target = model[2].bias.copy(), model(x)
    with dt.Tape() as tape:
        loss = (model(x) * target * old).mean()
    optimizer.step(tape.gradients(loss))


def overwriting(model, optimizer, x, y):
    scale = x * 2
    with dt.Tape() as tape:
        loss = model(scale[:2]).sum()
        scale[0] = 7.0
        loss += model(scale).sum()
    scale[1] = 9.0
    optimizer.step(tape.gradients(loss).clip_norm(0.5))


def regressing(model, optimizer, x, y):
    with dt.Tape() as tape:
        loss = nn.mse_loss(dt.einsum("bi,bj->bij", model(x), x)[:, 0], x)
    optimizer.step(tape.gradients(loss))
    total = loss
    total += 1  # which replaces a scalar
    return loss, total


def clipping_then_writing(model, optimizer, x, y):
    grads = gradients_of(model, x, y)
    clipped = grads.clip_norm(1e-3)
    grads[model[0].bias][...] = 5.0
    optimizer.step(clipped)


def of(function):
    return lambda model, optimizer: lambda x, y: function(model, optimizer, x, y)


@pytest.mark.parametrize(
    "function",
    [
        *(accumulating, masking, by_hand, twice_and_after, asking_twice, returning, normalising),
        *(constant_before, overwriting, regressing, clipping_then_writing),
    ],
)
def test_spellings(function):
    compare(step_of=of(function))


def skipping(model, optimizer, x, y):
    if math.isfinite((grads := gradients_of(model, x, y)).norm()):
        optimizer.step(grads)


def reading_the_loss(model, optimizer, x, y):
    return float(usual(model, optimizer)(x, y))


def reading_first(model, optimizer, x, y):
    scale = x.max().item()
    with dt.Tape() as tape:
        loss = model(x * scale).sum()
    return tape.gradients(loss)


def reading_a_group(model, optimizer, x, y):
    optimizer.lr = optimizer.lr / 2
    return usual(model, optimizer)(x, y) * optimizer.param_groups[0]["lr"]


def derived_before(model, optimizer, x, y):
    doubled = model[0].weight * 2
    with dt.Tape() as tape:
        loss = (x @ doubled.T).sum()
    optimizer.step(tape.gradients(loss))


def writing_tracked(model, optimizer, x, y):
    with dt.Tape() as tape:
        out = dt.zeros((2, 3))
        out[0] = model(x)[1]
        loss = (out * out).sum()
    optimizer.step(tape.gradients(loss))


def stepping_early(model, optimizer, x, y):
    with dt.Tape() as tape:
        loss = model(x).sum()
    optimizer.step(gradients_of(model, x, y))
    return tape.gradients(loss)


def flat(model, optimizer, x, y):
    with dt.Tape() as tape:
        loss = (model[0](x) + dt.sign(model[2].weight[0])).sum()
    optimizer.step(tape.gradients(loss))


halved = dt.custom_op(x=lambda g: g / 2)(lambda x: x + 0)


def custom(model, optimizer, x, y):
    optimizer.step(gradients_of(lambda x: halved(model(x)), x, y))


def another_with(model, optimizer, x, y):
    with contextlib.suppress(KeyError):
        return usual(model, optimizer)(x, y)


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (skipping, "needs the value of a number"),
        (reading_the_loss, "values of a tensor are needed"),
        (reading_first, "values of a tensor are needed"),
        (reading_a_group, "reads the settings of the SGD"),
        (derived_before, "computed from parameters before"),
        (writing_tracked, "writes in place"),
        (stepping_early, "before it has asked"),
        (flat, "gets no gradient"),
        (custom, "custom op"),
        (another_with, "with that is no tape's"),
    ],
)
def test_what_runs_as_written(function, why):
    compare(step_of=of(function), why=why, steps=2)


def test_gradients_from_outside_are_never_traced():
    w = nn.parameter(dt.ones(2))
    kept = dt.Gradients([(w, dt.ones(2))])
    compiled = dt.compile(lambda x: x * kept.norm())
    for value in (3.0, 4.0):
        kept[w] = dt.asarray([value, 0.0])
        assert compiled(dt.ones(())).item() == value


def test_arguments_that_are_parameters_or_captured_too():
    w, c = nn.parameter(dt.full(2, 3.0)), dt.full(2, 5.0)

    @dt.compile
    def slope(x):
        with dt.Tape() as tape:
            tape.watch(x)
            loss = (x * c * w).sum()
        return tape.gradients(loss)[x]

    given = [dt.ones(2), c, w, nn.parameter(dt.ones(2)), dt.ones(2)]
    assert [slope(x)[0].item() for x in given] == [15, 30, 30, 15, 15]

    @dt.compile
    def count(x):
        with dt.Tape() as tape:
            loss = (x * w).sum()
        return len(tape.gradients(loss))

    assert [count(x) for x in (c, nn.parameter(c), c, nn.parameter(c) * 2)] == [1, 2, 1, 2]


def test_results_are_each_calls_own():
    a, b = nn.parameter(dt.ones(600)), nn.parameter(dt.ones(600))

    @dt.compile
    def slopes(x):
        with dt.Tape() as tape:
            loss = ((a + b) * x).sum() * 2
        return tape.gradients(loss)

    found = [slopes(dt.full(600, float(number))) for number in range(4)]
    for number, grads in enumerate(found):
        grads[a][...] = -1.0
        assert grads[b].tolist() == [2 * number] * 600


@pytest.mark.skipif(kernels.path() == "portable", reason="there are no kernels")
def test_steps_of_all_sizes_share_their_memory_until_they_are_dropped(monkeypatch):
    monkeypatch.setattr(_program, "LARGEST_KEPT", 0)
    monkeypatch.setattr(_program, "_LARGE", weakref.WeakValueDictionary())
    step, _ = compare(data=lambda number: floats(4 + number // 3 * 50, 5)(number), steps=6)
    assert len(_program._LARGE[None]) == 1
    del step
    gc.collect()
    assert not _program._LARGE


def test_mistakes_raise_as_they_do_in_eager_code():
    model = mlp()
    step = dt.compile(usual(model, momentum(model.parameters())))
    step(*floats(4, 5)(0))
    with dt.Tape(), pytest.raises(RuntimeError, match="do not nest"):
        step(*floats(4, 5)(0))

    @dt.compile
    def unreduced(x):
        with dt.Tape() as tape:
            loss = model(x)
        return tape.gradients(loss)

    with pytest.raises(dt.ShapeError, match="must be a scalar"):
        unreduced(dt.ones((4, 5)))


def test_a_step_that_fails_is_not_made():
    def between(number, model, optimizer):
        x, y = tokens(number)
        for bad in (x + 37, y), (x, y + 37):
            with pytest.raises(IndexError, match="out of range"):
                steps[-1](*bad)

    def step_of(model, optimizer):
        steps.append(wraps.pop()(usual(model, optimizer)))
        return steps[-1]

    steps, wraps = [], [dt.compile, lambda step: step]
    compare(lambda: models.GPT2(models.GPT2Config(**SIZES)), step_of, tokens, between=between)


def test_a_nan_comes_through():
    def data(number):
        x, y = floats(4, 5)(number)
        return x * (math.nan if number == 2 else 1.0), y

    with np.errstate(invalid="ignore"):
        compare(data=data, optimize=dt.optim.AdamW)


def test_ctrl_c_waits_for_the_whole_update():
    class Interrupted(dt.optim.SGD):
        def _update(self, w, g, moments, count, group):
            if count == 3:
                os.kill(os.getpid(), signal.SIGINT)
            super()._update(w, g, moments, count, group)

    model = mlp()
    twin = copy.deepcopy(model)
    step = dt.compile(usual(model, optimizer := Interrupted(model.parameters(), lr=0.1)))
    written = usual(twin, dt.optim.SGD(twin.parameters(), lr=0.1))
    for number in range(4):
        written(*floats(4, 5)(number))
        with pytest.raises(KeyboardInterrupt) if number == 2 else contextlib.nullcontext():
            step(*floats(4, 5)(number))
    assert_alike(list(model.parameters()), list(twin.parameters()))
    assert pickle.loads(pickle.dumps(vars(optimizer)))["steps"] == 4
    assert step._entries[0].reused
