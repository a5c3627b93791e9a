"""Losses that compare a prediction with a target of the same shape, element by element."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from dimtensor.backends.devices import checked
from dimtensor.core.facts import (
    like,
)
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import in_wide_floats
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.accumulation import cast_to
from dimtensor.shapes.rules import losses as rules
from dimtensor.shapes.spec import Kind

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "smooth_l1_loss",
]

Reduction: TypeAlias = Literal["mean", "sum", "none"]

_LEAST_LOG = -100.0  # PyTorch's floor, which keeps a certain and wrong prediction finite


def reduced(
    xp: Namespace, losses: Array, reduction: str, dtype: Any, count: Any = None
) -> AnyTensor:
    """Losses as `reduction` asks for them. The mean is over `count`, or else over all."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if reduction != "none":
        total = xp.sum(losses)
        count = math.prod(losses.shape) if count is None else count
        with np.errstate(invalid="ignore"):  # the mean of nothing is NaN, as in PyTorch
            losses = total / count if reduction == "mean" else total
    result: AnyTensor = cast_to(xp, losses, dtype)
    return result


@op(rules.pointwise, Does.REDUCE, grad=Grad.DERIVED)
def mse_loss(
    xp: Namespace, prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """The mean squared error of two tensors of one shape.

    `reduction` is "mean" or "sum" for a scalar, or "none" for each element's loss.

    >>> dt.nn.mse_loss(dt.asarray([1.0, 3.0]), dt.asarray([1.0, 1.0])).item()
    2.0
    """
    (x, y), dtype = in_wide_floats(xp, prediction, target)
    return reduced(xp, xp.square(x - y), reduction, dtype)


@op(rules.pointwise, Does.REDUCE, grad=Grad.DERIVED)
def l1_loss(
    xp: Namespace, prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """The mean absolute error of two tensors of one shape."""
    (x, y), dtype = in_wide_floats(xp, prediction, target)
    return reduced(xp, xp.abs(x - y), reduction, dtype)


def _huber(xp: Namespace, error: Array, delta: float) -> Array:
    size = xp.abs(error)
    inner = xp.where(size < delta, size, delta)
    return inner * (size - 0.5 * inner)


@op(rules.pointwise, Does.REDUCE, grad=Grad.DERIVED)
def huber_loss(
    xp: Namespace,
    prediction: Tensor,
    target: Tensor,
    *,
    reduction: Reduction = "mean",
    delta: float = 1.0,
) -> AnyTensor:
    """Half the squared error up to an error of `delta`, and a line of slope `delta` beyond it."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be above 0, got {delta}")
    (x, y), dtype = in_wide_floats(xp, prediction, target)
    return reduced(xp, _huber(xp, x - y, float(delta)), reduction, dtype)


@op(rules.pointwise, Does.REDUCE, grad=Grad.DERIVED)
def smooth_l1_loss(
    xp: Namespace,
    prediction: Tensor,
    target: Tensor,
    *,
    reduction: Reduction = "mean",
    beta: float = 1.0,
) -> AnyTensor:
    """`huber_loss` with `delta=beta`, divided by `beta`. With `beta=0` it is `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must be 0 or more, got {beta}")
    (x, y), dtype = in_wide_floats(xp, prediction, target)
    losses = _huber(xp, x - y, float(beta)) / float(beta) if beta else xp.abs(x - y)
    return reduced(xp, losses, reduction, dtype)


def _floored_logs(xp: Namespace, p: Array) -> tuple[Array, Array]:
    """`log(p)` and `log(1 - p)`."""
    with np.errstate(divide="ignore"):
        return xp.clip(xp.log(p), _LEAST_LOG, None), xp.clip(xp.log1p(-p), _LEAST_LOG, None)


def _binary_gradients(
    xp: Namespace,
    g: Tensor,
    prediction: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    wanted: tuple[bool, bool],
) -> tuple[Tensor, Tensor | None]:
    (p, y), _ = in_wide_floats(xp, prediction, target)
    scale = cast_to(xp, g, p.dtype) / (max(p.size, 1) if reduction == "mean" else 1)
    scale = scale if weight is None else scale * weight
    of_prediction = scale * (p - y) / xp.clip(p * (1 - p), 1e-12, None)
    if not wanted[1]:
        return of_prediction, None
    log_yes, log_no = _floored_logs(xp, p)
    return of_prediction, scale * (log_no - log_yes)


def _from_0_to_1(xp: Namespace, x: Array, fault: str) -> Array:
    def check(xp: Namespace, part: Array) -> None:
        if xp.any((part < 0) | (part > 1)):
            raise ValueError(f"binary_cross_entropy: {fault}")

    return checked(xp, x, check)


@op(
    rules.pointwise,
    Does.REDUCE,
    grad={("prediction", "target"): _binary_gradients},
    dtype=like("prediction", "target"),
    validates=Kind.ANY,
)
def binary_cross_entropy(
    xp: Namespace,
    prediction: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """The cross-entropy of probabilities against targets from 0 to 1 of the same shape.

    `weight` broadcasts to that shape. Logarithms stop at -100, as in PyTorch; after a sigmoid,
    `binary_cross_entropy_with_logits` is more exact.
    """
    (p, y), dtype = in_wide_floats(xp, prediction, target)
    hint = "; for logits use binary_cross_entropy_with_logits"
    p = _from_0_to_1(xp, p, f"prediction must be probabilities, from 0 to 1{hint}")
    y = _from_0_to_1(xp, y, "target must be from 0 to 1")
    log_yes, log_no = _floored_logs(xp, p)
    losses = (y - 1) * log_no - y * log_yes
    return reduced(xp, losses if weight is None else losses * weight, reduction, dtype)


def weighted(xp: Namespace, weight: Array, loss: Array) -> Array:
    """`weight * loss`, where a weight of 0 cancels even an infinite loss."""
    return weight * xp.where((weight == 0) & xp.isinf(loss), 0.0, loss)


def _softplus(xp: Namespace, x: Array) -> Array:
    """`log(1 + exp(x))`, in steps whose gradients hold at 0 and at both infinities."""
    positive = x > 0
    return xp.where(positive, x, 0.0) + xp.log1p(xp.exp(xp.where(positive, -x, x)))


@op(rules.pointwise, Does.REDUCE, grad=Grad.DERIVED, dtype=like("logits", "target"))
def binary_cross_entropy_with_logits(
    xp: Namespace,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    pos_weight: Tensor | float | None = None,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """`binary_cross_entropy(sigmoid(logits), target)`, exact on large and infinite logits.

    `weight` scales each loss, and `pos_weight` its positive part. Both broadcast to the shape.

    >>> logits = dt.asarray([dt.inf, -1000.0])
    >>> dt.nn.binary_cross_entropy_with_logits(logits, dt.ones((2,)), reduction="none").tolist()
    [0.0, 1000.0]
    """
    (x, y), dtype = in_wide_floats(xp, logits, target)
    yes, no = (y if pos_weight is None else y * pos_weight), 1 - y
    if weight is not None:
        yes, no = yes * weight, no * weight
    losses = weighted(xp, yes, _softplus(xp, -x)) + weighted(xp, no, _softplus(xp, x))
    return reduced(xp, losses, reduction, dtype)


@op(rules.pointwise, Does.REDUCE, grad=Grad.DERIVED)
def kl_div(
    xp: Namespace,
    log_probs: Tensor,
    target: Tensor,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> AnyTensor:
    """The Kullback-Leibler divergence `target * (log(target) - log_probs)`, of equal shapes.

    `target` holds probabilities, or their logarithms if `log_target`. Where it is 0, so is the
    loss. As in PyTorch, "mean" is over all elements; "batchmean" divides the sum by the size of the
    first axis, and so is the mean divergence of `[B, V]` rows.
    """
    (x, y), dtype = in_wide_floats(xp, log_probs, target)
    p = xp.exp(y) if log_target else y
    never = p == 0
    log_p = xp.where(never, 0.0, y) if log_target else xp.log(xp.where(never, 1.0, y))
    losses = weighted(xp, p, log_p - x)
    if reduction == "batchmean":
        return reduced(xp, losses, "mean", dtype, x.shape[0] if x.ndim else 1)
    return reduced(xp, losses, reduction, dtype)
