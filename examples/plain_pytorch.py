"""Attention in plain PyTorch, with a bug that runs without a word: it scrambles the heads.

`dimtensor check examples/plain_pytorch.py` finds it, and needs no PyTorch to do so.
"""

from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Config:
    width: int = 768
    heads: int = 12


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)

    def split(self, x: torch.Tensor) -> torch.Tensor:
        b, s, d = x.shape
        return x.view(b, s, self.heads, d // self.heads).transpose(1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        b, s, d = x.shape
        q, k, v = (self.split(part) for part in self.qkv(x).chunk(3, dim=-1))
        scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
        y = scores.softmax(dim=-1) @ v
        return self.out(y.reshape(b, s, d))
