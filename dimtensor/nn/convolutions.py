"""Convolutions. The kernel, stride, padding and dilation are type parameters.

Those of a 2-D layer come in the constructor's order, first for the height, then (`K2`, `S2`, ...)
for the width, which defaults to the height: `Conv2d[In, Out, Const[3], Const[2], Const[1]]`.
Those of a 3-D layer come for the depth, the height (`K2`) and the width (`K3`).
"""

from __future__ import annotations

import math
from typing import Generic, Literal, overload

from typing_extensions import TypeAliasType, TypeVar

from dimtensor.core.tensor import Tensor
from dimtensor.dims import Add, Const, Dyn, FloorDiv, Mul, ShapeError, Size, Sub
from dimtensor.nn import checks, defaults
from dimtensor.nn.module import Module
from dimtensor.ops.neural.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
)
from dimtensor.ops.neural.windows import Pair, Triple

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d"]

B = TypeVar("B")
T = TypeVar("T")
H = TypeVar("H")
W = TypeVar("W")
In = TypeVar("In", default=Dyn)
Out = TypeVar("Out", default=Dyn)
K = TypeVar("K", default=Dyn)  # kernel
S = TypeVar("S", default=Const[1])  # stride
P = TypeVar("P", default=Const[0])  # padding
E = TypeVar("E", default=Const[0])  # output padding
D = TypeVar("D", default=Const[1])  # dilation
K2 = TypeVar("K2", default=K)
S2 = TypeVar("S2", default=S)
P2 = TypeVar("P2", default=P)
E2 = TypeVar("E2", default=E)
D2 = TypeVar("D2", default=D)
K3 = TypeVar("K3", default=K)
S3 = TypeVar("S3", default=S)
P3 = TypeVar("P3", default=P)
D3 = TypeVar("D3", default=D)

_N = TypeVar("_N")
_K = TypeVar("_K")
_S = TypeVar("_S")
_P = TypeVar("_P")
_D = TypeVar("_D")
_E = TypeVar("_E")

Slid = TypeAliasType(
    "Slid",
    Add[
        FloorDiv[Sub[Add[_N, Mul[Const[2], _P]], Add[Mul[_D, Sub[_K, Const[1]]], Const[1]]], _S],
        Const[1],
    ],
    type_params=(_N, _K, _S, _P, _D),
)
"""The places that a window takes along an axis: `(N + 2P - D(K - 1) - 1) // S + 1`."""

Grown = TypeAliasType(
    "Grown",
    Add[
        Sub[Mul[Sub[_N, Const[1]], _S], Mul[Const[2], _P]],
        Add[Mul[_D, Sub[_K, Const[1]]], Add[_E, Const[1]]],
    ],
    type_params=(_N, _K, _S, _P, _D, _E),
)
"""The size of an axis after a transposed convolution: `(N - 1)S - 2P + D(K - 1) + E + 1`."""

Same = TypeAliasType("Same", FloorDiv[Mul[_D, Sub[_K, Const[1]]], Const[2]], type_params=(_K, _D))
"""The padding that keeps the size of an axis."""


def _named_padding(name: str, kernel: int, stride: int, dilation: int) -> int:
    if name != "same":
        raise ValueError(f"padding must be a size or 'same', got {name!r}")
    missing = dilation * (kernel - 1)
    if stride != 1 or missing % 2:
        raise ShapeError(
            "padding='same' needs stride 1 and an odd kernel; otherwise pad with dt.pad"
        )
    return missing // 2


class _Convolution(Module, Generic[In, Out]):
    bias: Tensor[Out]

    def _set_channels(self, in_channels: Size[In], out_channels: Size[Out], groups: int) -> None:
        checks.divides(self, in_channels=in_channels, groups=groups)
        checks.divides(self, out_channels=out_channels, groups=groups)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups

    def _set_weights(self, whole: int, grouped: int, kernel: tuple[int, ...], bias: bool) -> None:
        shape = (whole, grouped if self.groups == 1 else grouped // self.groups, *kernel)
        fan_in = math.prod(shape[1:])
        self.weight: Tensor = defaults.by_fan_in(shape, fan_in)
        self.bias = defaults.by_fan_in((self.out_channels,), fan_in) if bias else defaults.ABSENT


class Conv1d(_Convolution[In, Out], Generic[In, Out, K, S, P, D]):
    """A convolution of sequences `[B, In, L]`.

    >>> dt.nn.Conv1d(2, 4, 3, stride=2)(dt.zeros((Batch(5), 2, 11))).dims
    (Batch(5), Const(4), Const(5))
    """

    weight: Tensor[Out, Dyn, K]

    @overload
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K],
        stride: Size[S] = 1,
        padding: Size[P] = 0,
        dilation: Size[D] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None: ...
    @overload
    def __init__(
        self: Conv1d[In, Out, K, Const[1], Same[K, D], D],
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K],
        stride: Literal[1] = 1,
        *,
        padding: Literal["same"],
        dilation: Size[D] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None: ...
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: int,
        stride: int = 1,
        padding: int | Literal["same"] = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        self.kernel_size: Size[K] = checks.single(self, "kernel_size", kernel_size)
        self.stride: Size[S] = checks.single(self, "stride", stride)
        self.dilation: Size[D] = checks.single(self, "dilation", dilation)
        if isinstance(padding, str):
            padding = _named_padding(padding, self.kernel_size, self.stride, self.dilation)
        self.padding: Size[P] = checks.single(self, "padding", padding, least=0)
        self._set_weights(out_channels, in_channels, (self.kernel_size,), bias)

    def __call__(self, x: Tensor[B, In, W]) -> Tensor[B, Out, Slid[W, K, S, P, D]]:
        return conv1d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class Conv2d(_Convolution[In, Out], Generic[In, Out, K, S, P, D, K2, S2, P2, D2]):
    """A convolution of images `[B, In, H, W]`. Each setting is one size, or a pair.

    >>> dt.nn.Conv2d(3, 8, (3, 5), padding=1)(dt.zeros((Batch(2), 3, 28, 28))).dims
    (Batch(2), Const(8), Const(28), Const(26))
    """

    weight: Tensor[Out, Dyn, K, K2]

    @overload
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: Size[S] | tuple[Size[S], Size[S2]] = 1,
        padding: Size[P] | tuple[Size[P], Size[P2]] = 0,
        dilation: Size[D] | tuple[Size[D], Size[D2]] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None: ...
    @overload
    def __init__(
        self: Conv2d[In, Out, K, Const[1], Same[K, D], D, K2, Const[1], Same[K2, D2], D2],
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: Literal[1] = 1,
        *,
        padding: Literal["same"],
        dilation: Size[D] | tuple[Size[D], Size[D2]] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None: ...
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | Literal["same"] = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        self.kernel_size: tuple[Size[K], Size[K2]] = checks.pair(self, "kernel_size", kernel_size)
        self.stride: tuple[Size[S], Size[S2]] = checks.pair(self, "stride", stride)
        self.dilation: tuple[Size[D], Size[D2]] = checks.pair(self, "dilation", dilation)
        if isinstance(padding, str):
            height, width = zip(self.kernel_size, self.stride, self.dilation, strict=True)
            padding = _named_padding(padding, *height), _named_padding(padding, *width)
        self.padding: tuple[Size[P], Size[P2]] = checks.pair(self, "padding", padding, least=0)
        self._set_weights(out_channels, in_channels, self.kernel_size, bias)

    def __call__(
        self, x: Tensor[B, In, H, W]
    ) -> Tensor[B, Out, Slid[H, K, S, P, D], Slid[W, K2, S2, P2, D2]]:
        return conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class Conv3d(_Convolution[In, Out], Generic[In, Out, K, S, P, D, K2, S2, P2, D2, K3, S3, P3, D3]):
    """A convolution of volumes or videos `[B, In, T, H, W]`. Each setting is one size, or three.

    >>> dt.nn.Conv3d(3, 8, (2, 4, 4), (2, 4, 4))(dt.zeros((Batch(2), 3, 6, 8, 12))).dims
    (Batch(2), Const(8), Const(3), Const(2), Const(3))
    """

    weight: Tensor[Out, Dyn, K, K2, K3]
    kernel_size: tuple[Size[K], Size[K2], Size[K3]]
    stride: tuple[Size[S], Size[S2], Size[S3]]
    padding: tuple[Size[P], Size[P2], Size[P3]]
    dilation: tuple[Size[D], Size[D2], Size[D3]]

    @overload
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K] | tuple[Size[K], Size[K2], Size[K3]],
        stride: Size[S] | tuple[Size[S], Size[S2], Size[S3]] = 1,
        padding: Size[P] | tuple[Size[P], Size[P2], Size[P3]] = 0,
        dilation: Size[D] | tuple[Size[D], Size[D2], Size[D3]] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None: ...
    @overload
    def __init__(
        self: Conv3d[
            In, Out,
            K, Const[1], Same[K, D], D,
            K2, Const[1], Same[K2, D2], D2,
            K3, Const[1], Same[K3, D3], D3,
        ],
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K] | tuple[Size[K], Size[K2], Size[K3]],
        stride: Literal[1] = 1,
        *,
        padding: Literal["same"],
        dilation: Size[D] | tuple[Size[D], Size[D2], Size[D3]] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None: ...  # fmt: skip
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Triple,
        stride: Triple = 1,
        padding: Triple | Literal["same"] = 0,
        dilation: Triple = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        self.kernel_size = checks.triple(self, "kernel_size", kernel_size)
        self.stride = checks.triple(self, "stride", stride)
        self.dilation = checks.triple(self, "dilation", dilation)
        if isinstance(padding, str):
            axes = zip(self.kernel_size, self.stride, self.dilation, strict=True)
            depth, height, width = (_named_padding(padding, *axis) for axis in axes)
            padding = depth, height, width
        self.padding = checks.triple(self, "padding", padding, least=0)
        self._set_weights(out_channels, in_channels, self.kernel_size, bias)

    def __call__(
        self, x: Tensor[B, In, T, H, W]
    ) -> Tensor[B, Out, Slid[T, K, S, P, D], Slid[H, K2, S2, P2, D2], Slid[W, K3, S3, P3, D3]]:
        return conv3d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class ConvTranspose1d(_Convolution[In, Out], Generic[In, Out, K, S, P, E, D]):
    """The adjoint of a `Conv1d`, which lengthens sequences `[B, In, L]`.

    >>> dt.nn.ConvTranspose1d(8, 3, 16, stride=8, padding=4)(dt.zeros((1, 8, 7))).shape
    (1, 3, 56)
    """

    weight: Tensor[In, Dyn, K]

    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K],
        stride: Size[S] = 1,
        padding: Size[P] = 0,
        output_padding: Size[E] = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size[D] = 1,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        self.kernel_size: Size[K] = checks.single(self, "kernel_size", kernel_size)
        self.stride: Size[S] = checks.single(self, "stride", stride)
        self.padding: Size[P] = checks.single(self, "padding", padding, least=0)
        self.output_padding: Size[E] = checks.single(
            self, "output_padding", output_padding, least=0
        )
        self.dilation: Size[D] = checks.single(self, "dilation", dilation)
        self._set_weights(in_channels, out_channels, (self.kernel_size,), bias)

    def __call__(self, x: Tensor[B, In, W]) -> Tensor[B, Out, Grown[W, K, S, P, D, E]]:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose1d(x, self.weight, self.bias, *settings)


class ConvTranspose2d(_Convolution[In, Out], Generic[In, Out, K, S, P, E, D, K2, S2, P2, E2, D2]):
    """The adjoint of a `Conv2d`, which enlarges images `[B, In, H, W]`.

    >>> dt.nn.ConvTranspose2d(8, 3, 4, stride=2, padding=1)(dt.zeros((1, 8, 7, 7))).shape
    (1, 3, 14, 14)
    """

    weight: Tensor[In, Dyn, K, K2]

    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: Size[K] | tuple[Size[K], Size[K2]],
        stride: Size[S] | tuple[Size[S], Size[S2]] = 1,
        padding: Size[P] | tuple[Size[P], Size[P2]] = 0,
        output_padding: Size[E] | tuple[Size[E], Size[E2]] = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size[D] | tuple[Size[D], Size[D2]] = 1,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        self.kernel_size: tuple[Size[K], Size[K2]] = checks.pair(self, "kernel_size", kernel_size)
        self.stride: tuple[Size[S], Size[S2]] = checks.pair(self, "stride", stride)
        self.padding: tuple[Size[P], Size[P2]] = checks.pair(self, "padding", padding, least=0)
        self.output_padding: tuple[Size[E], Size[E2]] = checks.pair(
            self, "output_padding", output_padding, least=0
        )
        self.dilation: tuple[Size[D], Size[D2]] = checks.pair(self, "dilation", dilation)
        self._set_weights(in_channels, out_channels, self.kernel_size, bias)

    def __call__(
        self, x: Tensor[B, In, H, W]
    ) -> Tensor[B, Out, Grown[H, K, S, P, D, E], Grown[W, K2, S2, P2, D2, E2]]:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return conv_transpose2d(x, self.weight, self.bias, *settings)
