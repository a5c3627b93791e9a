"""The tape and the optimizers on another library. A test module supplies the `device` fixture."""

import copy
import functools

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import GPT2, Llama
from tests.backends.behaviour import assert_close, values
from tests.models import tiny

OPTIMIZERS = [
    (GPT2, functools.partial(dt.optim.AdamW, lr=0.01, eps=1e-3)),
    (Llama, functools.partial(dt.optim.Adam, lr=0.01, eps=1e-3, amsgrad=True)),
    (GPT2, functools.partial(dt.optim.SGD, lr=0.1, momentum=0.9, nesterov=True)),
    (Llama, functools.partial(dt.optim.RMSprop, eps=1e-2, centered=True, momentum=0.5)),
]


@pytest.mark.parametrize(("cls", "make"), OPTIMIZERS)
def test_training_and_resuming_match_numpy(device, cls, make, tmp_path):
    def step(model, optimizer):
        ids = dt.asarray([[5, 36, 0, 11, 5], [1, 2, 3, 5, 8]], device=model.head.weight.device)
        with dt.Tape() as tape:
            loss = nn.cross_entropy(model(ids[:, :-1]), ids[:, 1:])
        optimizer.step(tape.gradients(loss).clip_norm(1.0))

    model = cls.from_pretrained(tiny.write(tmp_path, cls.__name__.lower()))
    moved, resumed = copy.deepcopy(model), copy.deepcopy(model).to_device(device)
    ours, theirs, later = (make(m.parameters()) for m in (model, moved, resumed))
    step(moved, theirs)
    moved.to_device(device)  # the moments follow
    step(moved, theirs)
    nn.save(moved, tmp_path / "run.safetensors", optimizer=theirs)
    nn.load(resumed, tmp_path / "run.safetensors", optimizer=later)
    step(resumed, later)
    for _ in range(3):
        step(model, ours)
    for found, expected in zip(resumed.parameters(), model.parameters(), strict=True):
        assert_close(found, expected, device, 1e-3)


def test_a_gradient_returns_across_a_move(device):
    x = dt.asarray(values(3))
    with dt.Tape() as tape:
        tape.watch(x)
        loss = dt.square(x.to_device(device)).sum()
        with pytest.raises(RuntimeError, match="unwrap: a tape tracks"):
            loss.unwrap()
    assert_close(tape.gradients(loss)[x], 2 * values(3), "cpu")


def test_a_write_to_a_saved_value_does_not_reach_the_gradient(device):
    w, x = nn.parameter(dt.ones(3, device=device)), dt.asarray(values(3), device=device)
    with dt.Tape() as tape:
        loss = (w * x).sum()
    np.testing.assert_array_equal(tape.gradients(loss, keep=True)[w], values(3))
    x[0] = 5.0
    np.testing.assert_array_equal(tape.gradients(loss)[w], values(3))
