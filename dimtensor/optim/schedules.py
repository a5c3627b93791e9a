"""Learning-rate schedules. Each maps a step to a rate, so it has no state to save."""

from __future__ import annotations

import math
from collections.abc import Callable

from dimtensor.autograd.staging import deferred


def warmup_schedule(lr: float, *, warmup_steps: int) -> Callable[[int], float]:
    """A rate that rises in a line from 0 at step 0 to `lr` at `warmup_steps`, and stays there.

    >>> schedule = dt.optim.warmup_schedule(1.0, warmup_steps=2)
    >>> [schedule(step) for step in range(4)]
    [0.0, 0.5, 1.0, 1.0]
    """
    if warmup_steps < 0:
        raise ValueError(f"warmup_steps must be 0 or more, got {warmup_steps}")

    @deferred(gives=float)
    def schedule(step: int) -> float:
        return lr * step / warmup_steps if step < warmup_steps else lr

    return schedule


def cosine_schedule(
    lr: float, *, total_steps: int, warmup_steps: int = 0, final_lr: float = 0.0
) -> Callable[[int], float]:
    """A warm-up to `lr`, then half a cosine down to `final_lr` at `total_steps`, where it stays.

    Before each step, write `optimizer.lr = schedule(optimizer.steps)`.

    >>> schedule = dt.optim.cosine_schedule(1.0, total_steps=4, warmup_steps=2)
    >>> [schedule(step) for step in range(6)]
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.0]
    """
    warmup = warmup_schedule(lr, warmup_steps=warmup_steps)
    if total_steps < warmup_steps:
        raise ValueError(f"total_steps, {total_steps}, includes the warmup_steps, {warmup_steps}")

    @deferred(gives=float)
    def schedule(step: int) -> float:
        if step < warmup_steps:
            return warmup(step)
        if step >= total_steps:
            return final_lr
        progress = (step - warmup_steps) / (total_steps - warmup_steps)
        return final_lr + (lr - final_lr) * (1 + math.cos(math.pi * progress)) / 2

    return schedule
