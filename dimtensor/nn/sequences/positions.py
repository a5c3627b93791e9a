"""Rotary and sinusoidal positions. Neither has weights, or a limit on the length."""

from __future__ import annotations

from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.backends.devices import device_of
from dimtensor.core.layout import Layout
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import IntTensor, Tensor
from dimtensor.dims import Const, Div, Dyn, Size
from dimtensor.nn import checks
from dimtensor.nn.module import Module
from dimtensor.ops.neural.rotary import rotary
from dimtensor.shapes.rules.basics import is_one
from dimtensor.shapes.rules.layers import half_of

__all__ = ["RotaryEmbedding", "SinusoidalPositions"]

B = TypeVar("B")
H = TypeVar("H")
S = TypeVar("S")
D = TypeVar("D", default=Dyn)


def _frequencies(width: int, base: float) -> Any:
    if not base > 0:
        raise ValueError(f"the base of the frequencies must be positive, got {base}")
    return float(base) ** (-np.arange(0, int(width), 2) / int(width))


def _angles(
    layer: Module, positions: int | Tensor, batch: int, length: int, frequencies: Any, device: str
) -> Tensor:
    """Each position times each frequency, in float64, which far positions need."""
    if isinstance(positions, int | np.integer):
        positions = dt.arange(positions, positions + length, device=device)
    if not isinstance(positions, IntTensor):
        raise TypeError(f"{type(layer).__name__}: positions must be an int or an IntTensor")
    if positions.ndim not in (1, 2):
        shapes = "positions must be an offset, (length,) or (batch, length)"
        raise dt.ShapeError(f"{type(layer).__name__}: {shapes}, got {positions.shape}")
    shared = positions.ndim == 1 or is_one(positions.dims[0])
    checks.expect(
        layer, positions, any_batch=True, **({} if shared else {"batch": batch}), length=length
    )
    return positions[..., None] * dt.asarray(frequencies, device=device)


def _identity(positions: object) -> object:
    """Equal for two sets of positions only if they give the same angles and dims."""
    if isinstance(positions, Tensor):
        return positions.tolist(), positions.shape, *map(type, (positions, *positions.dims))
    return repr(positions)


class RotaryEmbedding(Module, Generic[D]):
    """Turns each pair of a head's features by an angle that grows with the position.

    Pair `i` turns by `base ** (-2i / head_dim)` a position, unless `frequencies` gives the rates.
    The pairs are those of `rotary`.

    >>> dt.nn.RotaryEmbedding(8)(dt.zeros((Batch(2), 4, Seq(5), 8)), positions=100).dims
    (Batch(2), Const(4), Seq(5), Const(8))
    """

    _UNTRACED = ("_last",)  # a memo, which `compile` need not watch

    def __init__(
        self,
        head_dim: Size[D],
        base: float = 10000.0,
        *,
        interleaved: bool = False,
        frequencies: Tensor[Div[D, Const[2]]] | None = None,
    ) -> None:
        checks.sizes(self, head_dim=head_dim)
        half_of(head_dim, "RotaryEmbedding: head_dim")
        self.head_dim = head_dim
        self.interleaved = interleaved
        self._frequencies = _frequencies(head_dim, base)
        if frequencies is not None:
            checks.expect(self, frequencies, frequencies=head_dim // 2)
            self._frequencies = np.array(frequencies, np.float64)
        self._last: tuple[object, tuple[Tensor, Tensor]] | None = None

    def __call__(
        self, x: Tensor[B, H, S, D], positions: int | IntTensor[S] | IntTensor[B, S] = 0
    ) -> Tensor[B, H, S, D]:
        """Rotate queries or keys. `positions` is that of the first, or gives each its own."""
        checks.expect(self, x, batch=None, heads=None, length=None, head_dim=self.head_dim)
        cos, sin = self._turns(positions, x.dims[0], x.dims[2], x._spec)
        return rotary(x, cos, sin, interleaved=self.interleaved)

    def _turns(
        self, positions: int | Tensor, batch: int, length: int, x: Layout
    ) -> tuple[Tensor, Tensor]:
        """The cosines and sines, in the dtype of `x`. The last are kept for the next layer."""
        key, xp = None, x.xp
        # A handler must see how they are computed, and another library's may be lazy or traced.
        if ACTIVE.get() is None and xp is np:
            key = _identity(positions), batch, length, type(batch), type(length), x.dtype
            if (last := self._last) and last[0] == key:
                return last[1]
        # A tracer has a memo of its own, and repeats these comparisons for each new size.
        memo, case = getattr(ACTIVE.get(), "memo", {}), (batch, length, x.dtype, xp)
        if (traced := memo.get(place := (id(self), id(positions)))) and traced[0] == case:
            return traced[1]  # type: ignore[no-any-return]
        angles = _angles(self, positions, batch, length, self._frequencies, device_of(xp))
        if angles.ndim == 3:
            angles = angles[:, None]
        turns = dt.cos(angles).astype(x.dtype), dt.sin(angles).astype(x.dtype)
        if key:
            self._last = key, turns
        memo[place] = case, turns, positions, self
        return turns


class SinusoidalPositions(Module, Generic[D]):
    """Adds the original transformer's positions: sines in the even features, cosines in the odd.

    >>> dt.nn.SinusoidalPositions(4)(dt.zeros((1, 1, 4))).tolist()
    [[[0.0, 1.0, 0.0, 1.0]]]
    """

    def __init__(self, features: Size[D], base: float = 10000.0) -> None:
        checks.sizes(self, features=features)
        self.features = features
        self._frequencies = np.repeat(_frequencies(features, base), 2)[: int(features)]

    def __call__(
        self, x: Tensor[B, S, D], positions: int | IntTensor[S] | IntTensor[B, S] = 0
    ) -> Tensor[B, S, D]:
        """`positions` is that of the first item, or gives each its own."""
        checks.expect(self, x, batch=None, length=None, features=self.features)
        checks.holds_floats(self, x)
        angles = _angles(self, positions, x.dims[0], x.dims[1], self._frequencies, x.device)
        even = dt.arange(x.shape[2], device=x.device) % 2 == 0
        return x + dt.where(even, dt.sin(angles), dt.cos(angles)).astype(x.dtype)
