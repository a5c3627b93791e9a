"""Losses, gradients, custom ops and batches keep their shapes."""

from typing import TypeVar, assert_type

import dimtensor as dt
from dimtensor import Const, Dim, Dyn, IntTensor, Tensor, nn, optim

B = TypeVar("B")
S = TypeVar("S")
V = TypeVar("V")


class Batch(Dim): ...


def losses(logits: Tensor[B, S, V], ids: IntTensor[B, S], turned: IntTensor[S, B]) -> None:
    assert_type(nn.cross_entropy(logits, ids), Tensor[()])
    assert_type(nn.cross_entropy(logits, ids, reduction="none"), Tensor[B, S])
    nn.cross_entropy(logits, turned)  # E: shape: the dims of axis 0 differ, B and S
    nn.cross_entropy(logits, ids * 0.5)  # E: shape: IntTensor


def regression(prediction: Tensor[B, Const[1]], target: Tensor[B]) -> None:
    assert_type(nn.mse_loss(prediction[:, 0], target, reduction="none"), Tensor[B])
    nn.mse_loss(prediction, target)  # E: shape: a loss never broadcasts


def step(x: Tensor[B, Const[3]]) -> None:
    layer = nn.Linear(3, 5)
    with dt.Tape() as tape:
        tape.watch(x)
        y = layer(x)
        loss = y.sum()
    grads = tape.gradients(loss)
    assert_type(grads[layer.weight], Tensor[Const[5], Const[3]])
    assert_type((0.5 * grads + grads).clip_norm(1.0)[x], Tensor[B, Const[3]])
    groups = [{"params": [layer.weight]}, {"params": [layer.bias], "lr": 0.1}]
    optim.AdamW(groups).step(grads)
    tape.gradients(y)  # E: shape: loss


@dt.custom_op(x=lambda g: g.T)
def flip(x: Tensor[B, S]) -> Tensor[S, B]:
    return x.T


def custom(x: Tensor[Batch, Const[3]]) -> None:
    assert_type(flip(x), Tensor[Const[3], Batch])


def batches(x: Tensor[S, Const[3]], labels: IntTensor[S]) -> None:
    for rows in optim.Batches(len(x), Batch(32)):
        assert_type(x[rows], Tensor[Batch, Const[3]])
        assert_type(labels[rows], IntTensor[Batch])
    assert_type(next(optim.Batches(len(x), 32)), IntTensor[Const[32]])
    assert_type(next(optim.Batches(len(x), 32, drop_last=False)), IntTensor[Dyn])
    assert_type(next(optim.Batches(len(x), 32, shuffle=False)), IntTensor[Dyn])
    assert_type(next(optim.Batches(9, 4, shuffle=False, drop_last=True)), IntTensor[Const[4]])


def any_model(model: nn.Module, x: Tensor[B, Const[3]], parts: list[dt.Gradients]) -> None:
    model(x)
    chosen = [p for name, p in model.named_parameters() if name.endswith("bias")]
    optim.SGD(chosen).step(sum(parts[1:], start=parts[0]))
