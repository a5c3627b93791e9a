"""The initial weights of a model that is to be trained from nothing."""

from __future__ import annotations

import dimtensor as dt
from dimtensor import nn
from dimtensor.nn.state import UNINITIALIZED


def initialize(module: nn.Module, deviation: float) -> None:
    """Draw every matrix from a normal distribution, and zero every bias.

    The layers' own defaults do not suit a tied head, which would start with huge logits.
    """
    if UNINITIALIZED.get():
        return
    for name, parameter in module.named_parameters():
        if parameter.ndim == 2:
            parameter.detach()[...] = dt.random.normal(0.0, deviation, parameter.dims)
        elif name.endswith("bias"):
            parameter.detach()[...] = 0.0
