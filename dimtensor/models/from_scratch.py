"""The initial weights of a model that is to be trained from nothing."""

from __future__ import annotations

from dimtensor import nn


def initialize(module: nn.Module, deviation: float) -> None:
    """Draw every matrix from a normal distribution, and zero every bias and padding row.

    The layers' own defaults do not suit a tied head, which would start with huge logits.
    """
    for name, parameter in module.named_parameters():
        if parameter.ndim == 2:
            nn.init.normal_(parameter, std=deviation)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    for layer in module.modules():
        if isinstance(layer, nn.Embedding) and layer.padding_idx is not None:
            nn.init.zeros_(layer.weight[layer.padding_idx])
