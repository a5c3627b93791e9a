"""Layers that only change a shape: Flatten and Upsample."""

from __future__ import annotations

from typing import Generic, Literal, overload

from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor.core.tensor import Tensor
from dimtensor.dims import Add, Const, Mul, Size
from dimtensor.nn import checks
from dimtensor.nn.module import Module
from dimtensor.ops.neural.resizing import Mode, check_mode, interpolate

__all__ = ["Flatten", "Upsample"]

B = TypeVar("B")
C = TypeVar("C")
T = TypeVar("T")
H = TypeVar("H")
W = TypeVar("W")
Start = TypeVar("Start", default=Const[1])
Rows = TypeVar("Rows", default=Const[0])
F = TypeVar("F", default=Const[0])
Columns = TypeVar("Columns", default=Rows)
F2 = TypeVar("F2", default=F)
Third = TypeVar("Third", default=Rows)
F3 = TypeVar("F3", default=F)


class Flatten(Module, Generic[Start]):
    """Merges the axes from `start_dim` on. For other runs of axes, use `dimtensor.flatten`.

    >>> dt.nn.Flatten()(dt.zeros((Batch(2), 3, 4, 5))).dims
    (Batch(2), Const(60))
    """

    # Any other start is not Dyn in the type, as that would fit the cases of 1 and 2 below.
    @overload
    def __init__(self: Flatten[Const[1]], start_dim: Literal[1] = 1) -> None: ...
    @overload
    def __init__(self: Flatten[Const[2]], start_dim: Literal[2]) -> None: ...
    @overload
    def __init__(self: Flatten[None], start_dim: int) -> None: ...
    def __init__(self, start_dim: int = 1) -> None:
        self.start_dim = start_dim

    @overload
    def __call__(self: Flatten[Const[1]], x: Tensor[B, C]) -> Tensor[B, C]: ...
    @overload
    def __call__(self: Flatten[Const[1]], x: Tensor[B, C, W]) -> Tensor[B, Mul[C, W]]: ...
    @overload
    def __call__(
        self: Flatten[Const[1]], x: Tensor[B, C, H, W]
    ) -> Tensor[B, Mul[C, Mul[H, W]]]: ...
    @overload
    def __call__(self: Flatten[Const[2]], x: Tensor[B, C, H, W]) -> Tensor[B, C, Mul[H, W]]: ...
    @overload
    def __call__(self, x: Tensor) -> Tensor: ...
    def __call__(self, x: Tensor) -> Tensor:
        return dt.flatten(x, self.start_dim)


class Upsample(Module, Generic[Rows, F, Columns, F2, Third, F3]):
    """Resizes the axes after `[B, C]` to `size`, or by a whole `scale_factor`. See `interpolate`.

    In its type, the one of the two that is not given is `Const[0]`.

    >>> dt.nn.Upsample(scale_factor=2)(dt.zeros((Batch(2), 3, 4, 5))).dims
    (Batch(2), Const(3), Const(8), Const(10))
    """

    def __init__(
        self,
        size: Size[Rows]
        | tuple[Size[Rows], Size[Columns]]
        | tuple[Size[Rows], Size[Columns], Size[Third]]
        | None = None,
        scale_factor: Size[F]
        | tuple[Size[F], Size[F2]]
        | tuple[Size[F], Size[F2], Size[F3]]
        | None = None,
        mode: Mode = "nearest",
        align_corners: bool = False,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise dt.ShapeError("Upsample: give either size or scale_factor")
        check_mode(mode, align_corners)
        checks.positive(self, size=size, scale_factor=scale_factor)
        self.size = size
        self.scale_factor = scale_factor
        self.mode: Mode = mode
        self.align_corners = align_corners

    @overload
    def __call__(
        self, x: Tensor[B, C, H, W]
    ) -> Tensor[B, C, Add[Mul[H, F], Rows], Add[Mul[W, F2], Columns]]: ...
    @overload
    def __call__(self, x: Tensor[B, C, W]) -> Tensor[B, C, Add[Mul[W, F], Rows]]: ...
    @overload
    def __call__(
        self, x: Tensor[B, C, T, H, W]
    ) -> Tensor[B, C, Add[Mul[T, F], Rows], Add[Mul[H, F2], Columns], Add[Mul[W, F3], Third]]: ...
    def __call__(self, x: Tensor) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
