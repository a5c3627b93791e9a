"""Dropout, which draws from `dimtensor.random`."""

from __future__ import annotations

from typing import TypeVar, TypeVarTuple

import dimtensor as dt
from dimtensor.core.tensor import BoolTensor, IntTensor, Tensor
from dimtensor.nn import checks
from dimtensor.nn.module import Module

__all__ = ["Dropout", "Dropout2d", "dropout"]

Dims = TypeVarTuple("Dims")
B = TypeVar("B")
C = TypeVar("C")
H = TypeVar("H")
W = TypeVar("W")


def probability(p: float) -> float:
    """`p`, if it is a probability."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: the probability must be from 0 to 1, got {p}")
    return p


def _dropped(x: Tensor[*Dims], p: float, together: int = 0) -> Tensor[*Dims]:
    """`x` after dropout, where the last `together` axes are kept or dropped as a whole."""
    if not isinstance(x, Tensor) or isinstance(x, IntTensor | BoolTensor):
        raise TypeError("dropout: expected a tensor of floats; convert it with asarray or astype")
    units = (*x.dims[: x.ndim - together], *[1] * together)
    kept = dt.random.uniform(0.0, 1.0, units, device=x.device) >= p
    narrow = x.dtype.itemsize < 4  # 16 bits would round the scale, and so shift every mean
    factors: Tensor = kept.astype(dt.float32 if narrow else x.dtype) * (
        1 / (1 - p) if p < 1 else 0.0
    )
    dropped: Tensor[*Dims] = x * factors
    return dropped.astype(x.dtype) if narrow else dropped


def dropout(x: Tensor[*Dims], /, p: float = 0.5, training: bool = True) -> Tensor[*Dims]:
    """Zero each element with probability `p`, and divide the rest by `1 - p`.

    >>> dt.nn.dropout(dt.asarray([1.0, 2.0]), p=1.0).tolist()
    [0.0, 0.0]
    """
    return _dropped(x, p) if probability(p) and training else x


class Dropout(Module):
    """`dropout` in training mode, and nothing otherwise."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def __call__(self, x: Tensor[*Dims]) -> Tensor[*Dims]:
        return dropout(x, self.p) if self.training else x


class Dropout2d(Module):
    """Dropout of whole channels of images."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def __call__(self, x: Tensor[B, C, H, W]) -> Tensor[B, C, H, W]:
        checks.expect(self, x, batch=None, channels=None, height=None, width=None)
        return _dropped(x, self.p, together=2) if self.p and self.training else x
