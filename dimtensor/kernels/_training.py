"""Gradients, the loss and the optimiser. `grad` is always the gradient of the forward result."""

import functools
from typing import TypeAlias

import numpy as np

from dimtensor.kernels._launch import launch, launch_into
from dimtensor.kernels._memory import FLOAT32, Array, allocator, empty
from dimtensor.kernels._rows import ACTIVATION_CODES, Activation
from dimtensor.kernels._runtime import runtime

Gradients: TypeAlias = tuple[Array, ...]


def _several(
    name: str, shapes: list[tuple[int, ...]], grad: Array, *rest: object
) -> Gradients | None:
    if grad.dtype != FLOAT32:
        return None
    found: Gradients | None = launch_into(name, functools.partial(_each_empty, shapes), grad, *rest)
    return found


def _each_empty(shapes: list[tuple[int, ...]]) -> Gradients:
    return tuple(map(empty, shapes))


def activate_backward(grad: Array, x: Array, activation: Activation) -> Array | None:
    """The gradient of `activate(x, activation)` with respect to x."""
    return launch("activation_backward", x.shape, grad, x, ACTIVATION_CODES[activation])


def swiglu_backward(grad: Array, gate: Array, up: Array) -> Gradients | None:
    """The gradients of `swiglu` with respect to gate and up."""
    return _several("swiglu_backward", [gate.shape, up.shape], grad, gate, up)


def norm_backward(
    grad: Array, x: Array, weight: Array | None, eps: float, centred: bool
) -> Gradients | None:
    """The gradients of `layer_norm`, or else `rms_norm`, with respect to x, weight and bias."""
    shapes = [x.shape, x.shape[-1:], x.shape[-1:]]
    return _several("norm_backward", shapes, grad, x, weight, eps, centred)


def column_sums(x: Array) -> Array | None:
    """The sum over all axes but the last."""
    return launch("column_sums", x.shape[-1:], x)


def lookup_backward(grad: Array, ids: Array, count: int, skipped: int = -1) -> Array | None:
    """The gradient of `lookup` for its table of `count` rows, less the row `skipped`."""
    return launch("lookup_backward", (count, grad.shape[-1]), grad, ids, skipped)


def join(a: Array, b: Array, c: Array | None = None) -> Array | None:
    """The arrays side by side, along their last axis."""
    width = sum(x.shape[-1] for x in (a, b, c) if x is not None)
    return launch("join", (*a.shape[:-1], width), a, b, c)


def squares(x: Array, before: Array | None = None) -> Array | None:
    """The sum of the squares, and of `before`, with no axes."""
    return launch("squares", (), x, before)


def total_cross_entropy(
    grad: Array | None,
    logits: Array,
    targets: Array,
    ignore_index: int,
    label_smoothing: float,
    mean: bool,
) -> Array | None:
    """The sum or the mean of `cross_entropy`; or, given `grad`, the gradient of that.

    None also unless the targets are int64, some are not ignored, and the result is finite.
    """
    if logits.dtype != FLOAT32:
        return None
    allocate = allocator(() if grad is None else logits.shape)
    given = grad, logits, targets, ignore_index, label_smoothing, mean
    found: Array | None = launch_into("total_cross_entropy", allocate, *given)
    return found


def cross_entropy(
    logits: Array, targets: Array, ignore_index: int = -100, label_smoothing: float = 0.0
) -> Array | None:
    """The loss of each row of logits `[*B, V]` against integer targets `[*B]`; 0 where ignored.

    None also if a target is out of range, which leaves the error to the caller.
    """
    return _cross_entropy(targets.shape, None, logits, targets, ignore_index, label_smoothing)


def cross_entropy_backward(
    grad: Array,
    logits: Array,
    targets: Array,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Array | None:
    """The gradient of `cross_entropy` with respect to the logits, given grad `[*B]`."""
    return _cross_entropy(logits.shape, grad, logits, targets, ignore_index, label_smoothing)


def _cross_entropy(
    shape: tuple[int, ...],
    grad: Array | None,
    logits: Array,
    targets: Array,
    ignore_index: int,
    smoothing: float,
) -> Array | None:
    native = runtime.native
    if native is None or logits.dtype != FLOAT32 or targets.dtype.kind not in "iu":
        return None
    out = empty(shape)
    if np.can_cast(targets.dtype, np.int64):  # the kernel declines uint64, which would wrap
        targets = targets.astype(np.int64, copy=False)
    done = native.cross_entropy(out, grad, logits, targets, ignore_index, smoothing)
    return out if done else None


def adamw(
    param: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    grad: Array,
    *,
    step: int,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
    factor: float = 1.0,
) -> bool:
    """Step number `step`, from 1, of PyTorch's AdamW, in place on the first three arrays.

    The gradient is `grad * factor`. Returns False, having changed nothing, unless the three
    are float32 and C-contiguous.
    """
    if (native := runtime.native) is None or param.dtype != FLOAT32:
        return False
    settings = step, lr, *betas, eps, weight_decay, factor
    return native.adamw(param, exp_avg, exp_avg_sq, grad, *settings)
