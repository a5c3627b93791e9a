"""Convolutions, as matrix products against the unfolded input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.core.facts import (
    count,
    dims_of,
    like,
)
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.fused import along_channels, narrowed, on_arrays, sum_per_channel, widened
from dimtensor.ops.neural.windows import Pair, Triple, Window, each_axis
from dimtensor.shapes.rules import windows as rules
from dimtensor.shapes.unknown import Extent
from dimtensor.system.forks import uses_blas

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"]

UNFOLDED = 1 << 21
"""The batch is unfolded in pieces of about this many elements, which bounds the memory."""


class _Convolution:
    """The three products of one convolution, from images `[N, C, *sizes]` to `[N, O, *places]`.

    Where no native kernel applies, each is one GEMM for each group and piece of the batch, between
    two of these matrices: the weight `[O/G, C/G * taps]`, the unfolded images
    `[C/G * taps, N * places]` and the responses `[O/G, N * places]`.
    """

    def __init__(self, sizes: Any, weight_shape: Any, groups: int, *settings: Any) -> None:
        self.window = Window(sizes, weight_shape[2:], *settings)
        self.weight_shape = weight_shape
        self.groups = int(groups)
        self.taps = math.prod(weight_shape[2:])

    @uses_blas
    def responses(self, xp: Namespace, images: Array, weight: Array, bias: Array = None) -> Array:
        outputs, places = self.weight_shape[0], self.window.places
        shape = (images.shape[0], outputs, *places)
        found = self._native(xp, kernels.convolution, shape, images, weight, bias)
        if found is not None:
            return found
        matrix, pieces = self._grouped(xp, weight, 1), []
        for piece in self._pieces(images.shape[0]):
            product = matrix @ self._unfolded(xp, images[piece, ...])
            shape = (outputs, piece.stop - piece.start, *places)
            pieces.append(_swap_leading(xp, xp.reshape(product, shape)))
        return _with_bias(xp, xp.concat(pieces, axis=0), bias)

    @uses_blas
    def images(self, xp: Namespace, responses: Array, weight: Array) -> Array:
        """The adjoint of `responses` in its images."""
        channels = self.groups * self.weight_shape[1]
        shape = (responses.shape[0], channels, *(size for size, _ in self.window.borders))
        found = self._native(xp, kernels.convolution_images, shape, responses, weight)
        if found is not None:
            return found
        matrix, pieces = xp.matrix_transpose(self._grouped(xp, weight, 1)), []
        for piece in self._pieces(responses.shape[0]):
            shape = (channels, self.taps, piece.stop - piece.start, *self.window.places)
            unfolded = xp.reshape(matrix @ self._matrix(xp, responses[piece, ...]), shape)
            pieces.append(_swap_leading(xp, self.window.scatter(xp, xp.unstack(unfolded, axis=1))))
        return xp.concat(pieces, axis=0)

    @uses_blas
    def weight(self, xp: Namespace, responses: Array, images: Array) -> Array:
        """The adjoint of `responses` in its weight."""
        found = self._native(xp, kernels.convolution_weight, self.weight_shape, responses, images)
        if found is not None:
            return found
        total = sum(
            self._matrix(xp, responses[piece, ...])
            @ xp.matrix_transpose(self._unfolded(xp, images[piece, ...]))
            for piece in self._pieces(images.shape[0])
        )
        return xp.reshape(total, self.weight_shape)

    def _native(
        self, xp: Namespace, kernel: Callable[..., Array], shape: Any, *arrays: Array
    ) -> Array | None:
        # An output padding of a whole stride or more leaves room for places that are not taken.
        if xp is not NUMPY or self.window.places != self.window.room:
            return None
        return kernel(shape, *(widened(xp, x) for x in arrays), self.window.slides)

    def _pieces(self, batch: int) -> Iterator[slice]:
        each = self.groups * self.weight_shape[1] * self.taps * math.prod(self.window.places)
        step = max(UNFOLDED // max(each, 1), 1)
        return (slice(start, min(start + step, batch)) for start in range(0, max(batch, 1), step))

    def _grouped(self, xp: Namespace, x: Array, row_axes: int) -> Array:
        rows, columns = math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])
        return xp.reshape(widened(xp, x), (self.groups, rows // self.groups, columns))

    def _matrix(self, xp: Namespace, responses: Array) -> Array:
        return self._grouped(xp, _swap_leading(xp, responses), 1)

    def _unfolded(self, xp: Namespace, images: Array) -> Array:
        taps = self.window.gather(xp, _swap_leading(xp, images))
        return self._grouped(xp, _stacked(xp, taps, axis=1), 2)


class _OfVolumes:
    """The same three products for volumes `[N, C, D, H, W]`, by one convolution of images.

    Each place along the depth is an image of its own, whose channels are the planes under the
    kernel there. So only the depth is unfolded whole, and the native kernels do the rest.
    """

    def __init__(self, sizes: Any, weight_shape: Any, groups: int, *settings: Any) -> None:
        stride, padding, dilation = (each_axis(value, 3) for value in settings)
        outputs, inputs, depth, *plane = self.weight_shape = weight_shape
        along = (stride[0], 1, 1), (padding[0], 0, 0), (dilation[0], 1, 1)
        self.window = Window(sizes, (depth, 1, 1), *along)
        self.flat = (outputs, inputs * depth, *plane)
        self.planes = _Convolution(
            sizes[1:], self.flat, groups, stride[1:], padding[1:], dilation[1:]
        )

    def responses(self, xp: Namespace, images: Array, weight: Array, bias: Array = None) -> Array:
        y = self.planes.responses(
            xp, self._unfolded(xp, images), xp.reshape(weight, self.flat), bias
        )
        return self._as_volumes(xp, y)

    def images(self, xp: Namespace, responses: Array, weight: Array) -> Array:
        planes = self.planes.images(
            xp, self._as_images(xp, responses), xp.reshape(weight, self.flat)
        )
        unfolded, taps = self._as_volumes(xp, planes), len(self.window.taps)
        return self.window.scatter(xp, (unfolded[:, tap::taps, ...] for tap in range(taps)))

    def weight(self, xp: Namespace, responses: Array, images: Array) -> Array:
        flat = self.planes.weight(xp, self._as_images(xp, responses), self._unfolded(xp, images))
        return xp.reshape(flat, self.weight_shape)

    def _unfolded(self, xp: Namespace, volumes: Array) -> Array:
        taps = _stacked(xp, [xp.moveaxis(x, 2, 1) for x in self.window.gather(xp, volumes)], 3)
        batch, places, channels, depth, *plane = taps.shape
        return xp.reshape(taps, (batch * places, channels * depth, *plane))

    def _as_images(self, xp: Namespace, volumes: Array) -> Array:
        batch, channels, places, *plane = volumes.shape
        return xp.reshape(xp.moveaxis(volumes, 2, 1), (batch * places, channels, *plane))

    def _as_volumes(self, xp: Namespace, images: Array) -> Array:
        places = self.window.places[0]
        shape = (images.shape[0] // places, places, *images.shape[1:])
        return xp.moveaxis(xp.reshape(images, shape), 1, 2)


def _products(sizes: Any, *settings: Any) -> _Convolution | _OfVolumes:
    return (_OfVolumes if len(sizes) == 3 else _Convolution)(sizes, *settings)


def _stacked(xp: Any, arrays: list[Array], axis: int) -> Array:
    """`stack`, in C order: NumPy would follow its inputs' order, and a reshape then copy again."""
    if xp is not NUMPY:
        return xp.stack(arrays, axis=axis)
    shape = arrays[0].shape
    out = np.empty((*shape[:axis], len(arrays), *shape[axis:]), arrays[0].dtype)
    return np.stack(arrays, axis, out=out)


def _swap_leading(xp: Namespace, x: Array) -> Array:
    return xp.permute_dims(x, (1, 0, *range(2, x.ndim)))


def _with_bias(xp: Namespace, y: Array, bias: Array) -> Array:
    if bias is not None:
        y += along_channels(xp, bias, y)
    return y


def _convolved(xp: Namespace, x: Array, weight: Array, bias: Array, *settings: Any) -> AnyTensor:
    y = _products(x.shape[2:], weight.shape, *settings).responses(xp, x, weight, bias)
    return narrowed(xp, y, x)


def _gradients(
    g: Any, x: Any, weight: Any, groups: int, stride: Any, padding: Any, dilation: Any, wanted: Any
) -> Any:
    forward = _products(x.shape[2:], weight.shape, groups, stride, padding, dilation)
    return (
        on_arrays(forward.images, g, weight) if wanted[0] else None,
        on_arrays(forward.weight, g, x) if wanted[1] else None,
    )


_GRADIENTS: Any = {("x", "weight"): _gradients, "bias": sum_per_channel}


def _cost(out: Any, weight: Any, **_: Any) -> Extent:
    return 2 * count(out) * math.prod(dims_of(weight)[1:])


@op(rules.convolution(1), Does.COMPUTE, grad=_GRADIENTS, cost=_cost, dtype=like("x"))
def conv1d(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> AnyTensor:
    """Slide kernels `[Out, In / groups, K]` along sequences `[B, In, L]`. See `conv2d`.

    >>> dt.nn.conv1d(dt.asarray([[[1.0, 2.0, 4.0]]]), dt.asarray([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
    return _convolved(xp, x, weight, bias, groups, stride, padding, dilation)


@op(rules.convolution(2), Does.COMPUTE, grad=_GRADIENTS, cost=_cost, dtype=like("x"))
def conv2d(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> AnyTensor:
    """Slide kernels `[Out, In / groups, KH, KW]` over images `[B, In, H, W]`, padded with zeros.

    An axis of size `n` becomes `(n + 2 * padding - dilation * (k - 1) - 1) // stride + 1`.

    >>> dt.nn.conv2d(dt.zeros((Batch(2), 3, 28, 28)), dt.zeros((8, 3, 5, 5)), stride=2).dims
    (Batch(2), Const(8), Const(12), Const(12))
    """
    return _convolved(xp, x, weight, bias, groups, stride, padding, dilation)


@op(rules.convolution(3), Does.COMPUTE, grad=_GRADIENTS, cost=_cost, dtype=like("x"))
def conv3d(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Triple = 1,
    padding: Triple = 0,
    dilation: Triple = 1,
    groups: int = 1,
) -> AnyTensor:
    """Slide kernels `[Out, In / groups, KD, KH, KW]` through `[B, In, D, H, W]`. See `conv2d`.

    >>> dt.nn.conv3d(dt.zeros((1, 3, 4, 8, 8)), dt.zeros((5, 3, 2, 4, 4)), stride=(2, 4, 4)).shape
    (1, 5, 2, 2, 2)
    """
    return _convolved(xp, x, weight, bias, groups, stride, padding, dilation)


def _transposed_gradients(
    g: Any, x: Any, weight: Any, groups: int, stride: Any, padding: Any, dilation: Any, wanted: Any
) -> Any:
    forward = _Convolution(
        g.shape[2:], weight.shape, groups, stride, padding, dilation, x.shape[2:]
    )
    return (
        on_arrays(forward.responses, g, weight) if wanted[0] else None,
        on_arrays(forward.weight, x, g) if wanted[1] else None,
    )


def _transposed(xp: Namespace, x: Array, weight: Array, bias: Array, *settings: Any) -> AnyTensor:
    groups, stride, padding, dilation, extra = settings
    given = (x.shape[2:], weight.shape[2:], stride, padding, dilation, extra)
    axes = zip(*(each_axis(value, x.ndim - 2) for value in given), strict=True)
    sizes = [(n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in axes]
    forward = _Convolution(sizes, weight.shape, groups, stride, padding, dilation, x.shape[2:])
    return narrowed(xp, _with_bias(xp, forward.images(xp, x, weight), bias), x)


_TRANSPOSED: Any = {
    "grad": {("x", "weight"): _transposed_gradients, "bias": sum_per_channel},
    "cost": lambda out, x, weight, **_: _cost(x, weight),
    "dtype": like("x"),
}


@op(rules.transposed_convolution(1), Does.COMPUTE, **_TRANSPOSED)
def conv_transpose1d(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    output_padding: int = 0,
    groups: int = 1,
    dilation: int = 1,
) -> AnyTensor:
    """The adjoint of `conv1d`, for kernels `[In, Out / groups, K]`. See `conv_transpose2d`.

    >>> dt.nn.conv_transpose1d(dt.asarray([[[1.0, 2.0]]]), dt.ones((1, 1, 3)), stride=2).tolist()
    [[[1.0, 1.0, 3.0, 2.0, 2.0]]]
    """
    return _transposed(xp, x, weight, bias, groups, stride, padding, dilation, output_padding)


@op(rules.transposed_convolution(2), Does.COMPUTE, **_TRANSPOSED)
def conv_transpose2d(
    xp: Namespace,
    x: Tensor,
    /,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> AnyTensor:
    """The adjoint of `conv2d`, for images `[B, In, H, W]` and kernels `[In, Out / groups, KH, KW]`.

    An axis of size `n` becomes
    `(n - 1) * stride - 2 * padding + dilation * (k - 1) + output_padding + 1`.

    >>> dt.nn.conv_transpose2d(dt.zeros((1, 8, 7, 7)), dt.zeros((8, 3, 2, 2)), stride=2).shape
    (1, 3, 14, 14)
    """
    return _transposed(xp, x, weight, bias, groups, stride, padding, dilation, output_padding)
