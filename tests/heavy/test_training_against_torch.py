"""Losses, optimizers, schedules and clipping against PyTorch, in values and gradients."""

import numpy as np
import pytest
import torch
import transformers

import dimtensor as dt
from dimtensor import nn, optim
from tests.table.losses import ROWS


def torch_loss(name, prediction, target, *args, **options):
    if name in ("cross_entropy", "nll_loss"):  # PyTorch has the classes on axis 1
        weight = None if args[0] is None else args[0].to(prediction.dtype)
        flat = prediction.reshape(-1, prediction.shape[-1]), target.reshape(-1).long(), weight
        losses = getattr(torch.nn.functional, name)(*flat, **options)
        return losses.reshape(target.shape) if losses.ndim else losses
    return getattr(torch.nn.functional, name)(prediction, target, *args, **options)


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_loss(row):
    for call in row.calls(100):
        ours, theirs = call.tensors(), call.map(lambda array: torch.tensor(array.copy()))
        pairs = [(x, t) for x, t in zip(ours.args[:2], theirs.args, strict=False)]
        pairs = [(x, t.requires_grad_()) for x, t in pairs if t.is_floating_point()]
        expected = torch_loss(row.name, *theirs.args, **theirs.kwargs)
        weights = torch.linspace(0.5, 1.5, expected.numel()).reshape(expected.shape)
        (expected * weights).sum().backward()
        with dt.Tape() as tape:
            tape.watch(*(x for x, _ in pairs))
            losses = ours(row.function)
            total = (losses * dt.asarray(weights.numpy())).sum()
        grads = tape.gradients(total)
        np.testing.assert_allclose(losses, expected.detach(), rtol=1e-4, atol=1e-5)
        if not expected.isnan().any():
            for x, t in pairs:
                np.testing.assert_allclose(grads[x], t.grad, rtol=1e-4, atol=1e-5)


CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.05, "betas": (0.8, 0.5), "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.3}),
    ("AdamW", {"lr": 0.05, "betas": (0.8, 0.5), "amsgrad": True}),
]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-12)])
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_optimizer_with_groups_a_schedule_and_clipping(name, settings, dtype, tolerance, compiled):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in [(5, 37), (3,), ()]]
    ours = [nn.parameter(dt.asarray(array)) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]

    def groups(params):
        return [{"params": params[:1]}, {"params": params[1:], "lr": 0.02, "weight_decay": 0.2}]

    optimizer = getattr(optim, name)(groups(ours), **settings)
    reference = getattr(torch.optim, name)(groups(theirs), **settings)
    schedule = optim.cosine_schedule(optimizer.lr, total_steps=20, warmup_steps=4)
    scheduler = transformers.get_cosine_schedule_with_warmup(reference, 4, 20)

    def learn(used, scale):
        with dt.Tape() as tape:
            loss = sum((dt.sin(p) * p).sum() for p in ours[:used]) * scale
        optimizer.lr = schedule(optimizer.steps)
        optimizer.step(tape.gradients(loss).clip_norm(2.0))

    learn = dt.compile(learn) if compiled else learn
    for step in range(20):
        used, scale = 2 + step % 2, float(rng.uniform(0, 0.3))  # the last one in odd steps only
        learn(used, dt.asarray(scale, dtype=dtype))
        reference.zero_grad()
        (sum((p.sin() * p).sum() for p in theirs[:used]) * scale).backward()
        torch.nn.utils.clip_grad_norm_(theirs, 2.0)
        reference.step()
        scheduler.step()
    assert not compiled or len(learn._entries) == 2
    for p, t in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(p, t.detach(), rtol=tolerance, atol=tolerance)
