"""Optimizers, schedules and batches. tests/heavy compares their arithmetic with PyTorch's."""

import functools
import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn, optim
from tests.autograd.test_tape import Batch, gradients, parameter

OPTIMIZERS = [
    functools.partial(optim.SGD, lr=0.05, momentum=0.8, dampening=0.1),
    functools.partial(optim.SGD, lr=0.05, momentum=0.8, nesterov=True),
    functools.partial(optim.RMSprop, lr=0.01, momentum=0.5, centered=True),
    functools.partial(optim.Adam, lr=0.1, amsgrad=True),
    functools.partial(optim.AdamW, lr=0.1),
]


def descend(optimizer, steps):
    """Towards weights of 1."""
    for _ in range(steps):
        optimizer.step(gradients(lambda: sum(((p - 1) ** 2).sum() for p in optimizer.parameters)))


@pytest.mark.parametrize("dtype", [dt.float16, dt.float32, dt.float64])
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_it_finds_the_minimum(make, dtype):
    weights = [nn.parameter(dt.zeros(shape, dtype=dtype)) for shape in [(), (2, 3), (0,)]]
    descend(make(weights), 100)
    for w in weights:
        assert w.dtype == dtype
        np.testing.assert_allclose(np.asarray(w), 1, atol=0.03)


def test_adamw_first_step_by_hand():
    w = parameter(2, -2)
    optim.AdamW([w], lr=0.1, weight_decay=0.5).step(gradients(lambda: (w * 7).sum()))
    assert w.tolist() == pytest.approx([2 * 0.95 - 0.1, -2 * 0.95 - 0.1])


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_resuming_is_exact(make):
    a = parameter(3, -2)
    unbroken = make([a])
    fresh = {key: (x.shape, x.dtype) for key, x in unbroken.state_dict().items()}
    unbroken.lr /= 3
    descend(unbroken, 3)
    state, b = unbroken.state_dict(), nn.parameter(a)
    assert {key: (x.shape, x.dtype) for key, x in state.items()} == fresh
    descend(unbroken, 3)
    resumed = make([b])
    resumed.load_state_dict(state)
    descend(resumed, 3)
    assert (b.tolist(), resumed.steps, resumed.lr) == (a.tolist(), 6, unbroken.lr)


HALVES = [dt.float16, ml_dtypes.bfloat16]


def push(optimizer, steps):
    """Along a gradient that is the same in every dtype."""
    for _ in range(steps):
        optimizer.step(gradients(lambda: sum(p.sum() for p in optimizer.parameters)))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_updates_too_small_for_16_bits_add_up(make, half):
    starts = [dt.asarray([[1.0, -3.0]]), dt.asarray(2.0)]
    narrow, wide = ([nn.parameter(x.astype(d)) for x in starts] for d in (half, dt.float32))
    push(make(narrow, lr=1e-4), 200)
    push(make(wide, lr=1e-4), 200)
    for start, found, expected in zip(starts, narrow, wide, strict=True):
        assert found.tolist() == expected.astype(half).tolist() != start.tolist()


@pytest.mark.parametrize("half", HALVES)
def test_a_write_between_steps_holds(half):
    w = nn.parameter(dt.ones(2, half))
    optimizer = optim.SGD([w], lr=2**-13)
    push(optimizer, 1)
    w[0] = 0
    push(optimizer, 31)
    assert w.tolist() == [-31 * 2**-13, 1 - 32 * 2**-13]


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_resuming_in_16_bits_is_exact(make, half, tmp_path):
    def build():
        model = nn.Linear(8, 8).astype(half)
        return model, make(model.parameters(), lr=1e-4)

    (a, unbroken), (b, resumed) = build(), build()
    descend(unbroken, 5)
    descend(resumed, 1)
    nn.save(a, tmp_path / "run", optimizer=unbroken)
    nn.load(b, tmp_path / "run", optimizer=resumed)
    descend(unbroken, 5)
    descend(resumed, 5)
    first, second = (
        {key: x.tolist() for key, x in (model.state_dict() | optimizer.state_dict()).items()}
        for model, optimizer in ((a, unbroken), (b, resumed))
    )
    assert first == second

    wide = nn.Linear(8, 8)
    nn.load(wide, tmp_path / "run", optimizer=(widened := make(wide.parameters())))
    descend(widened, 1)
    assert (widened.steps, "0.master" in widened.state_dict()) == (6, False)


def test_a_state_with_no_kind_and_no_float32_copies_opens(tmp_path):
    w = nn.parameter(dt.ones(2, ml_dtypes.bfloat16))
    optimizer = optim.AdamW([w], lr=2**-10, weight_decay=0)
    push(optimizer, 1)
    state = optimizer.state_dict()
    del state["kind.AdamW"], state["0.master"]
    nn.save({"w": w}, tmp_path / "run", optimizer=SimpleNamespace(state_dict=lambda: state))
    nn.load({"w": w}, tmp_path / "run", optimizer=optimizer)
    push(optimizer, 1)
    assert optimizer.steps == 2
    assert optimizer.state_dict()["0.master"].tolist() == pytest.approx([1 - 2**-10] * 2)


@pytest.mark.parametrize(
    ("saver", "loader"),
    list(itertools.permutations([optim.SGD, optim.RMSprop, optim.Adam, optim.AdamW], 2)),
)
def test_the_state_of_another_kind_is_refused(saver, loader, tmp_path):
    w = parameter(1)
    descend(saved := saver([w]), 1)
    nn.save({"w": w}, tmp_path / "run", optimizer=saved)
    optimizer = loader([w])
    with pytest.raises(ValueError, match=f"the state is that of {saver.__name__};"):
        optimizer.load_state_dict(saved.state_dict())
    with pytest.raises(nn.CheckpointError, match=f"the state is that of {saver.__name__};"):
        nn.load({"w": w}, tmp_path / "run", optimizer=optimizer)
    assert optimizer.steps == 0


def test_state_that_does_not_fit_changes_nothing():
    other = optim.Adam([parameter(1, 2), parameter(3)])
    descend(other, 1)
    optimizer = optim.Adam([parameter(1)])
    with pytest.raises(ValueError, match=r"0.exp_avg is float32 \(2,\).*1.step is unexpected"):
        optimizer.load_state_dict(other.state_dict())
    assert optimizer.steps == 0


def test_frozen_and_unused_parameters_do_not_decay():
    used, unused, frozen = parameter(1), parameter(1), parameter(1)
    grads = gradients(lambda: (used * frozen).sum())
    frozen.trainable = False
    optim.AdamW([used, unused, frozen], weight_decay=0.5).step(grads)
    assert used.item() < unused.item() == frozen.item() == 1


def test_a_tied_parameter_is_updated_once():
    w = parameter(0)
    optim.SGD([w, w], lr=1).step(gradients(w.sum))
    assert w.tolist() == [-1]


def test_groups_keep_their_ratio_to_lr():
    a, b = parameter(0), parameter(0)
    optimizer = optim.SGD([{"params": [a]}, {"params": b, "lr": 0.5}], lr=1)
    for optimizer.lr in (0, 4):
        optimizer.step(gradients(lambda: (a + b).sum()))
    assert (a.item(), b.item()) == (-4, -2)
    optimizer.param_groups[1]["lr"] = 0
    optimizer.step(gradients(lambda: (a + b).sum()))
    assert (a.item(), b.item()) == (-8, -2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda w: optim.SGD([]), ValueError, "no parameters"),
        (lambda w: optim.SGD(w), TypeError, "model.parameters"),
        (lambda w: optim.SGD(nn.Linear(1, 1)), TypeError, "model.parameters"),
        (lambda w: optim.SGD([dt.arange(2)]), TypeError, "int64"),
        (lambda w: optim.SGD([w], lr=-1), ValueError, "lr must be"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), ValueError, "betas"),
        (lambda w: optim.Adam([{"params": [w], "decay": 1}]), ValueError, "got params, decay"),
        (lambda w: optim.Adam([{"params": [w]}] * 2), ValueError, "more than one group"),
        (lambda w: optim.Adam([w]).step(w), TypeError, "tape.gradients"),
        (lambda w: setattr(optim.Adam([w]), "lr", float("nan")), ValueError, "lr must be"),
        (lambda w: optim.cosine_schedule(1, total_steps=1, warmup_steps=2), ValueError, "includes"),
        (lambda w: optim.Batches(3, 4), ValueError, "drop_last=False"),
        (lambda w: optim.Batches(3, 0), ValueError, "batches of 0"),
    ],
)
def test_misuse_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make(parameter(1))


def epoch(batches):
    return [rows.tolist() for rows in batches]


def test_each_epoch_is_a_new_order_of_all_examples():
    batches = optim.Batches(20, 6, drop_last=False, seed=1)
    first, second = epoch(batches), epoch(batches)
    assert [len(rows) for rows in first] == [6, 6, 6, 2]
    assert first != second
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(20))
    assert (len(batches), batches.epoch) == (4, 2)
    assert epoch(optim.Batches(5, 2, shuffle=False)) == [[0, 1], [2, 3], [4]]
    dropping, resumed = (optim.Batches(5, 2, shuffle=False, drop_last=x) for x in (True, None))
    resumed.load_state_dict(dropping.state_dict())
    assert epoch(dropping) == epoch(resumed) == [[0, 1], [2, 3]]


def test_batches_carry_their_dim():
    def dims(size, **options):
        return [repr(rows.dims[0]) for rows in optim.Batches(5, size, **options)]

    assert dims(3) == ["Const(3)"]
    assert dims(3, drop_last=False) == ["Dyn(3)", "Dyn(2)"]
    assert dims(Batch(3), drop_last=False) == ["Batch(3)", "Batch(2)"]


def test_the_global_seed_fixes_the_order():
    def order(seed):
        dt.random.seed(seed)
        return epoch(optim.Batches(20, 5))

    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize("taken", [0, 2, 4, 5])
def test_batches_resume_where_they_were(taken):
    unbroken, resumed = optim.Batches(20, 5, seed=1), optim.Batches(20, 5, seed=2)
    for _ in range(taken):
        next(unbroken)
    resumed.load_state_dict(unbroken.state_dict())
    assert [epoch(resumed), epoch(resumed)] == [epoch(unbroken), epoch(unbroken)]
    with pytest.raises(ValueError, match="batch_size=5, not 4"):
        optim.Batches(20, 4).load_state_dict(unbroken.state_dict())


@pytest.mark.parametrize("saved_frozen", [False, True])
@pytest.mark.parametrize("loaded_frozen", [False, True])
def test_frozen_weights_have_no_moments_and_resume_anyway(saved_frozen, loaded_frozen, tmp_path):
    def build(frozen):
        model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        optimizer = optim.Adam(model.parameters(), lr=0.1)
        model[0].freeze() if frozen else None
        step(model, optimizer)
        return model, optimizer

    def step(model, optimizer):
        optimizer.step(gradients(lambda: (model(dt.ones(2)) ** 2).sum()))
        return [p.tolist() for p in model.parameters()]

    (a, first), (b, second) = build(saved_frozen), build(loaded_frozen)
    assert ("0.exp_avg" in first.state_dict()) is not saved_frozen
    nn.save(a, tmp_path / "run", optimizer=first)
    nn.load(b, tmp_path / "run", optimizer=second)
    assert step(a.unfreeze(), first) == step(b.unfreeze(), second)


def test_the_moments_of_an_updated_parameter_cannot_be_left_out():
    plain = optim.SGD([parameter(1)])
    descend(plain, 1)
    with pytest.raises(ValueError, match=r"0\.momentum_buffer is missing"):
        optim.SGD([parameter(1)], momentum=0.9).load_state_dict(plain.state_dict())


def test_the_gradients_of_another_model_get_a_warning():
    with pytest.warns(UserWarning, match="the loss used none of its parameters"):
        optim.SGD([parameter(1)]).step(gradients(parameter(2).sum))


def test_a_schedule_is_no_rate():
    with pytest.raises(TypeError, match=r"optimizer\.lr = schedule"):
        optim.SGD([parameter(1)], lr=optim.warmup_schedule(0.1, warmup_steps=2))


def test_a_gradient_can_be_replaced():
    w = parameter(1, 1)
    grads = gradients(w.sum)
    grads[w] *= dt.asarray([0.0, 3.0])
    with pytest.raises(dt.ShapeError):
        grads[w] = dt.ones(1)
    optim.SGD([w], lr=1).step(grads)
    assert w.tolist() == [1, -2]


@pytest.mark.parametrize("data", [dt.zeros((8, 2)), [1, 2, 3]])
def test_batches_take_a_count_and_not_the_data(data):
    with pytest.raises(TypeError, match=r"pass len\(data\)"):
        dt.optim.Batches(data, 2)
