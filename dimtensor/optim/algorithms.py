"""The optimizers, with PyTorch's names, defaults and arithmetic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.namespace import Array
from dimtensor.optim.optimizer import Group, Optimizer, Params


def _xp(w: Array) -> Any:
    return getattr(w, "xp", np)


def _decayed(g: Array, w: Array, group: Group) -> Array:
    """The gradient with that of an L2 penalty added."""
    return g + group["weight_decay"] * w if group["weight_decay"] else g


def _average(mean: Array, value: Array, keep: float) -> None:
    """Move an exponential moving average towards `value`, in place."""
    mean *= keep
    mean += (1 - keep) * value


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    >>> w = dt.nn.parameter(dt.ones((2,)))
    >>> optimizer = dt.optim.SGD([w], lr=0.25)
    >>> with dt.Tape() as tape:
    ...     loss = (w * w).sum()
    >>> optimizer.step(tape.gradients(loss))
    >>> w.tolist()
    [0.5, 0.5]
    """

    _kind = "SGD"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        *,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )

    def _check(self, settings: Group) -> None:
        super()._check(settings)
        if settings["nesterov"] and (not settings["momentum"] or settings["dampening"]):
            raise ValueError("SGD: nesterov needs a momentum, and no dampening")

    def _moment_names(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def _update(
        self, w: Array, g: Array, moments: dict[str, Array], count: int, group: Group
    ) -> None:
        g = _decayed(g, w, group)
        if momentum := group["momentum"]:
            velocity = moments["momentum_buffer"]
            velocity *= momentum
            velocity += (1 - group["dampening"]) * g if group["dampening"] and count > 1 else g
            g = g + momentum * velocity if group["nesterov"] else velocity
        w -= group["lr"] * g


class RMSprop(Optimizer):
    """Divides each gradient by the root of a moving average of its squares."""

    _kind = "RMSprop"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        *,
        centered: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )

    def _moment_names(self, group: Group) -> list[str]:
        kept = {
            "square_avg": 1,
            "grad_avg": group["centered"],
            "momentum_buffer": group["momentum"],
        }
        return [name for name, needed in kept.items() if needed]

    def _update(
        self, w: Array, g: Array, moments: dict[str, Array], count: int, group: Group
    ) -> None:
        g = _decayed(g, w, group)
        variance = moments["square_avg"]
        _average(variance, g * g, group["alpha"])
        if group["centered"]:
            mean = moments["grad_avg"]
            _average(mean, g, group["alpha"])
            variance = _xp(w).maximum(variance - mean * mean, 0)  # rounding may leave it below 0
        change = g / (_xp(w).sqrt(variance) + group["eps"])
        if group["momentum"]:
            velocity = moments["momentum_buffer"]
            velocity *= group["momentum"]
            velocity += change
            change = velocity
        w -= group["lr"] * change


class Adam(Optimizer):
    """Adam. Its `weight_decay` is an L2 penalty that joins the gradient; see also `AdamW`."""

    _kind = "Adam"
    _decoupled = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad
        )

    def _moment_names(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"])]

    def _in_one_kernel(
        self, w: Array, g: Array, factor: float, moments: dict[str, Array], count: int, group: Group
    ) -> bool:
        if group["amsgrad"]:
            return False
        if (decay := group["weight_decay"]) and not self._decoupled:
            g, factor, decay = np.asarray(_decayed(g * factor, w, group)), 1.0, 0.0
        return kernels.adamw(
            w,
            moments["exp_avg"],
            moments["exp_avg_sq"],
            g,
            step=count,
            lr=group["lr"],
            betas=group["betas"],
            eps=group["eps"],
            weight_decay=decay,
            factor=factor,
        )

    def _update(
        self, w: Array, g: Array, moments: dict[str, Array], count: int, group: Group
    ) -> None:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        mean, square = moments["exp_avg"], moments["exp_avg_sq"]
        decay = group["weight_decay"] if self._decoupled else 0.0
        g = g if self._decoupled else _decayed(g, w, group)
        if decay:
            w *= 1 - lr * decay
        _average(mean, g, beta1)
        _average(square, g * g, beta2)
        if group["amsgrad"]:
            largest = moments["max_exp_avg_sq"]
            largest[...] = square = _xp(w).maximum(largest, square)
        spread = _xp(w).sqrt(square) / math.sqrt(1 - beta2**count) + group["eps"]
        w -= lr / (1 - beta1**count) * (mean / spread)


class AdamW(Adam):
    """Adam with decoupled weight decay: each step shrinks the weights by `lr * weight_decay`."""

    _kind = "AdamW"
    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad=amsgrad)
