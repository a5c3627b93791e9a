"""Gradients, the loss and the optimiser. `grad` is always the gradient of the forward result."""

from typing import TypeAlias

import numpy as np

from dimtensor.kernels._memory import FLOAT32, Array, empty
from dimtensor.kernels._rows import ACTIVATION_CODES, Activation
from dimtensor.kernels._runtime import runtime

Gradients: TypeAlias = tuple[Array, ...]


def activate_backward(grad: Array, x: Array, activation: Activation) -> Array | None:
    """The gradient of `activate(x, activation)` with respect to x."""
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    dx = empty(x.shape)
    return dx if native.activation_backward(dx, grad, x, ACTIVATION_CODES[activation]) else None


def swiglu_backward(grad: Array, gate: Array, up: Array) -> Gradients | None:
    """The gradients of `swiglu` with respect to gate and up."""
    if (native := runtime.native) is None or gate.dtype != FLOAT32:
        return None
    results = empty(gate.shape), empty(up.shape)
    return results if native.swiglu_backward(*results, grad, gate, up) else None


def layer_norm_backward(
    grad: Array, x: Array, weight: Array | None, eps: float
) -> Gradients | None:
    """The gradients of `layer_norm` with respect to x, weight and bias."""
    return _norm_backward(grad, x, weight, eps, centred=True)


def rms_norm_backward(grad: Array, x: Array, weight: Array | None, eps: float) -> Gradients | None:
    """The gradients of `rms_norm` with respect to x, weight and bias."""
    return _norm_backward(grad, x, weight, eps, centred=False)


def _norm_backward(
    grad: Array, x: Array, weight: Array | None, eps: float, *, centred: bool
) -> Gradients | None:
    if (native := runtime.native) is None or x.dtype != FLOAT32:
        return None
    results = empty(x.shape), empty(x.shape[-1:]), empty(x.shape[-1:])
    return results if native.norm_backward(*results, grad, x, weight, eps, centred) else None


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
) -> bool:
    """Step number `step`, from 1, of PyTorch's AdamW, in place on the first three arrays.

    Returns False, having changed nothing, unless they are float32 and C-contiguous.
    """
    if (native := runtime.native) is None or param.dtype != FLOAT32:
        return False
    return native.adamw(param, exp_avg, exp_avg_sq, grad, step, lr, *betas, eps, weight_decay)
