"""Pooling layers. Their type parameters are ordered as those of the convolutions."""

from __future__ import annotations

from typing import Generic, overload

from typing_extensions import TypeVar

from dimtensor.core.tensor import Tensor
from dimtensor.dims import Const, Dyn, Size
from dimtensor.nn import checks
from dimtensor.nn.convolutions import Slid
from dimtensor.nn.module import Module
from dimtensor.ops.neural import pooling
from dimtensor.ops.neural.windows import Pair

__all__ = [
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "MaxPool1d",
    "MaxPool2d",
]

B = TypeVar("B")
C = TypeVar("C")
H = TypeVar("H")
W = TypeVar("W")
K = TypeVar("K", default=Dyn)  # kernel
S = TypeVar("S", default=K)  # stride
P = TypeVar("P", default=Const[0])  # padding
D = TypeVar("D", default=Const[1])  # dilation
K2 = TypeVar("K2", default=K)
S2 = TypeVar("S2", default=S)
P2 = TypeVar("P2", default=P)
D2 = TypeVar("D2", default=D)
Rows = TypeVar("Rows", default=Dyn)
Columns = TypeVar("Columns", default=Rows)


class MaxPool1d(Module, Generic[K, S, P, D]):
    """The maximum of each window of sequences `[B, C, L]`. The stride defaults to the kernel."""

    def __init__(
        self,
        kernel_size: Size[K],
        stride: Size[S] | None = None,
        padding: Size[P] = 0,
        dilation: Size[D] = 1,
    ) -> None:
        self.kernel_size: Size[K] = checks.single(self, "kernel_size", kernel_size)
        self.stride: Size[S] = checks.single(self, "stride", checks.given(stride, kernel_size))
        self.padding: Size[P] = checks.single(self, "padding", padding, least=0)
        self.dilation: Size[D] = checks.single(self, "dilation", dilation)

    def __call__(self, x: Tensor[B, C, W]) -> Tensor[B, C, Slid[W, K, S, P, D]]:
        return pooling.max_pool1d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class AvgPool1d(Module, Generic[K, S, P]):
    """The mean of each window of sequences `[B, C, L]`. The stride defaults to the kernel."""

    def __init__(
        self,
        kernel_size: Size[K],
        stride: Size[S] | None = None,
        padding: Size[P] = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size: Size[K] = checks.single(self, "kernel_size", kernel_size)
        self.stride: Size[S] = checks.single(self, "stride", checks.given(stride, kernel_size))
        self.padding: Size[P] = checks.single(self, "padding", padding, least=0)
        self.count_include_pad = count_include_pad

    def __call__(self, x: Tensor[B, C, W]) -> Tensor[B, C, Slid[W, K, S, P, Const[1]]]:
        return pooling.avg_pool1d(
            x, self.kernel_size, self.stride, self.padding, count_include_pad=self.count_include_pad
        )


class _Pool2d(Module, Generic[K, S, P, K2, S2, P2]):
    kernel_size: tuple[Size[K], Size[K2]]
    stride: tuple[Size[S], Size[S2]]
    padding: tuple[Size[P], Size[P2]]

    def _set_window(self, kernel_size: Pair, stride: Pair | None, padding: Pair) -> None:
        self.kernel_size = checks.pair(self, "kernel_size", kernel_size)
        self.stride = checks.pair(self, "stride", kernel_size if stride is None else stride)
        self.padding = checks.pair(self, "padding", padding, least=0)


class MaxPool2d(_Pool2d[K, S, P, K2, S2, P2], Generic[K, S, P, D, K2, S2, P2, D2]):
    """The maximum of each window of images `[B, C, H, W]`. The stride defaults to the kernel.

    >>> dt.nn.MaxPool2d((2, 4))(dt.zeros((Batch(2), 3, 28, 28))).dims
    (Batch(2), Const(3), Const(14), Const(7))
    """

    # The stride of the width is that of the height if one is given, or else the kernel's width.
    @overload
    def __init__(
        self: MaxPool2d[K, K, P, D, K2, K2, P2, D2],
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: None = None,
        padding: Size[P] | tuple[Size[P], Size[P2]] = 0,
        dilation: Size[D] | tuple[Size[D], Size[D2]] = 1,
    ) -> None: ...
    @overload
    def __init__(
        self,
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: Size[S] | tuple[Size[S], Size[S2]],
        padding: Size[P] | tuple[Size[P], Size[P2]] = 0,
        dilation: Size[D] | tuple[Size[D], Size[D2]] = 1,
    ) -> None: ...
    def __init__(
        self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1
    ) -> None:
        self._set_window(kernel_size, stride, padding)
        self.dilation: tuple[Size[D], Size[D2]] = checks.pair(self, "dilation", dilation)

    def __call__(
        self, x: Tensor[B, C, H, W]
    ) -> Tensor[B, C, Slid[H, K, S, P, D], Slid[W, K2, S2, P2, D2]]:
        return pooling.max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class AvgPool2d(_Pool2d[K, S, P, K2, S2, P2]):
    """The mean of each window of images `[B, C, H, W]`. The stride defaults to the kernel."""

    @overload
    def __init__(
        self: AvgPool2d[K, K, P, K2, K2, P2],
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: None = None,
        padding: Size[P] | tuple[Size[P], Size[P2]] = 0,
        *,
        count_include_pad: bool = True,
    ) -> None: ...
    @overload
    def __init__(
        self,
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: Size[S] | tuple[Size[S], Size[S2]],
        padding: Size[P] | tuple[Size[P], Size[P2]] = 0,
        *,
        count_include_pad: bool = True,
    ) -> None: ...
    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        self._set_window(kernel_size, stride, padding)
        self.count_include_pad = count_include_pad

    def __call__(
        self, x: Tensor[B, C, H, W]
    ) -> Tensor[B, C, Slid[H, K, S, P, Const[1]], Slid[W, K2, S2, P2, Const[1]]]:
        return pooling.avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, count_include_pad=self.count_include_pad
        )


class _AdaptivePool2d(Module, Generic[Rows, Columns]):
    output_size: tuple[Size[Rows], Size[Columns]]

    def __init__(self, output_size: Size[Rows] | tuple[Size[Rows], Size[Columns]]) -> None:
        self.output_size = checks.pair(self, "output_size", output_size)


class AdaptiveAvgPool2d(_AdaptivePool2d[Rows, Columns]):
    """Averages images of any size down to `output_size`; 1 is global pooling."""

    def __call__(self, x: Tensor[B, C, H, W]) -> Tensor[B, C, Rows, Columns]:
        return pooling.adaptive_avg_pool2d(x, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool2d[Rows, Columns]):
    """Takes the maxima that bring images of any size to `output_size`; 1 is global pooling."""

    def __call__(self, x: Tensor[B, C, H, W]) -> Tensor[B, C, Rows, Columns]:
        return pooling.adaptive_max_pool2d(x, self.output_size)
