"""Losses of scores `[*B, V]` against class indices `[*B]`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.backends.devices import checked
from dimtensor.core.facts import (
    like,
)
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, IntTensor, Tensor
from dimtensor.dims import ShapeIndexError
from dimtensor.ops.accumulation import cast_to, total
from dimtensor.ops.neural.losses import Reduction, reduced, weighted
from dimtensor.shapes.rules import losses as rules
from dimtensor.shapes.spec import Spec

__all__ = ["cross_entropy", "nll_loss"]


def _check_targets(classes: int, ignore_index: int, xp: Any, targets: Array) -> None:
    wrong = (targets < 0) | (targets >= classes)
    if xp.any(wrong):
        raise ShapeIndexError(
            f"target {int(targets[wrong][0])} is out of range for {classes} classes, "
            f"and is not ignore_index, {ignore_index}"
        )


class _Targets:
    """Checked class indices, with what each row counts for. All its arrays are `[*B]`."""

    def __init__(
        self,
        xp: Any,
        shape: tuple[int, ...],
        dtype: Any,
        targets: Array,
        weight: Array,
        ignore_index: int,
    ) -> None:
        self.xp = xp
        self.classes = shape[-1]
        self.dtype = xp.result_type(dtype, xp.float32)
        targets = cast_to(xp, xp.asarray(targets), xp.int64)
        self.kept = targets != ignore_index
        check = functools.partial(_check_targets, self.classes, ignore_index)
        self.index = checked(xp, xp.where(self.kept, targets, 0), check)
        self.class_weight = None if weight is None else cast_to(xp, weight, self.dtype)
        self.weight: Array = xp.astype(self.kept, self.dtype)
        if self.class_weight is not None:
            taken = xp.take(self.class_weight, xp.reshape(self.index, (-1,)))
            self.weight = self.weight * xp.reshape(taken, targets.shape)

    def pick(self, scores: Array) -> Array:
        """Each row's score of its target."""
        return self.xp.take_along_axis(scores, self.index[..., None], axis=-1)[..., 0]

    def reduce(self, losses: Array, reduction: str, dtype: Any) -> AnyTensor:
        xp = self.xp
        return reduced(xp, xp.where(self.kept, losses, 0.0), reduction, dtype, xp.sum(self.weight))

    def spread(self, g: Array, reduction: str) -> Array:
        """The gradient of each row's loss, given that of the reduced one."""
        xp, g = self.xp, cast_to(self.xp, g, self.dtype)
        if reduction == "mean":
            count = xp.sum(self.weight)
            g = g / xp.where(count == 0, 1.0, count)
        return xp.where(self.kept, g, 0.0)

    def scatter(self, values: Array) -> Array:
        """Rows `[*B, V]` of zeros, each with its value at its target."""
        hit = self.index[..., None] == self.xp.arange(self.classes)
        return self.xp.where(hit, values[..., None], 0.0)


def _nll_gradient(
    xp: Namespace,
    g: Tensor,
    log_probs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
) -> Array:
    rows = _Targets(xp, log_probs.shape, log_probs.dtype, target, weight, ignore_index)
    return rows.scatter(-rows.spread(g, reduction) * rows.weight)


@op(rules.classification, Does.REDUCE, grad={"log_probs": _nll_gradient}, dtype=like("log_probs"))
def nll_loss(
    xp: Namespace,
    log_probs: Tensor,
    target: IntTensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """The negative log-likelihood of classes `[*B]` under log-probabilities `[*B, V]`.

    The other arguments are those of `cross_entropy`.
    """
    rows = _Targets(xp, log_probs.shape, log_probs.dtype, target, weight, ignore_index)
    losses = weighted(xp, rows.weight, -cast_to(xp, rows.pick(log_probs), rows.dtype))
    return rows.reduce(losses, reduction, log_probs.dtype)


def _log_softmax(xp: Namespace, logits: Array) -> Array:
    """As `log_softmax`, but a logit of +inf takes all the probability, as it does in the limit."""
    peak = xp.max(logits, axis=-1, keepdims=True)
    with np.errstate(invalid="ignore", over="ignore"):
        shifted = logits - peak
    if xp is not NUMPY or xp.any(peak == math.inf):
        shifted = xp.where(logits == math.inf, 0.0, shifted)
    return shifted - xp.log(total(xp, xp.exp(shifted), -1, True))


def _row_losses(rows: _Targets, logits: Array, smoothing: float) -> Array:
    xp, weight = rows.xp, rows.class_weight
    if xp is NUMPY and weight is None:
        fused = kernels.cross_entropy(logits, np.asarray(rows.index), -1, smoothing)
        if fused is not None and np.isfinite(fused[rows.kept]).all():
            return fused
    surprise = 0.0 - _log_softmax(xp, logits)
    losses = weighted(xp, rows.weight * (1 - smoothing), rows.pick(surprise))
    if smoothing:
        surprise = surprise if weight is None else weighted(xp, weight, surprise)
        losses = losses + total(xp, surprise * (smoothing / rows.classes), -1)
    return losses


def _row_gradients(rows: _Targets, logits: Array, smoothing: float, scale: Array) -> Array:
    """`softmax * sum(q) - q`, where `q` is the scaled, weighted and smoothed one-hot target."""
    xp, weight = rows.xp, rows.class_weight
    if xp is NUMPY and weight is None:
        targets = np.where(rows.kept, rows.index, -1)
        fused = kernels.cross_entropy_backward(scale, logits, targets, -1, smoothing)
        if fused is not None and np.isfinite(fused[..., :1]).all():  # a NaN fills its whole row
            return fused
    mass = scale * rows.weight * (1 - smoothing)
    q = rows.scatter(mass)
    if smoothing:
        share = scale[..., None] * (smoothing / rows.classes)
        q = q + (share if weight is None else share * weight)
        mass = xp.sum(q, axis=-1)
    softmax = xp.exp(_log_softmax(xp, logits))
    return xp.where(rows.kept[..., None], softmax * mass[..., None] - q, 0.0)


def _in_one_kernel(
    g: Any,
    logits: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The loss; or, given `g`, its gradient."""
    if weight is not None or reduction not in ("mean", "sum") or type(ignore_index) is not int:
        return None
    settings = ignore_index, label_smoothing, reduction == "mean"
    return kernels.total_cross_entropy(g, logits, target, *settings)


@op(
    lambda logits, **_: Spec(logits.dims, logits.kind),
    Does.COMPUTE,
    grad=Grad.MISSING,
    fast=_in_one_kernel,
    dtype=lambda _, logits, **__: np.result_type(logits.dtype, np.float32),
)
def cross_entropy_backward(
    xp: Namespace,
    g: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    /,
) -> AnyTensor:
    """The gradient of `cross_entropy`."""
    rows = _Targets(xp, logits.shape, logits.dtype, target, weight, ignore_index)
    scores, scale = cast_to(xp, logits, rows.dtype), rows.spread(g, reduction)
    result: AnyTensor = _row_gradients(rows, scores, float(label_smoothing), scale)
    return result


def _cross_entropy_gradient(
    g: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    settings = ignore_index, reduction, label_smoothing
    return cross_entropy_backward(g, logits, target, weight, *settings)


@op(
    rules.classification,
    Does.REDUCE,
    grad={"logits": _cross_entropy_gradient},
    fast=functools.partial(_in_one_kernel, None),
    dtype=like("logits"),
)
def cross_entropy(
    xp: Namespace,
    logits: Tensor,
    target: IntTensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> AnyTensor:
    """The cross-entropy of logits `[*B, V]` against class indices `[*B]`.

    Args:
        weight: `[V]`, a factor for each class. The mean is then weighted by the targets' factors.
        ignore_index: A target that counts for nothing, such as that of padding.
        reduction: "mean" or "sum" for a scalar, or "none" for each row's loss, `[*B]`.
        label_smoothing: The share of each target that is spread evenly over all classes.

    PyTorch equivalent: `cross_entropy(logits.movedim(-1, 1), target)`.

    >>> logits = dt.asarray([[0.0, -dt.inf], [0.0, 1000.0]])
    >>> dt.nn.cross_entropy(logits, dt.asarray([0, 0]), reduction="none").tolist()
    [0.0, 1000.0]
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    rows = _Targets(xp, logits.shape, logits.dtype, target, weight, ignore_index)
    losses = _row_losses(rows, cast_to(xp, logits, rows.dtype), float(label_smoothing))
    return rows.reduce(losses, reduction, logits.dtype)
