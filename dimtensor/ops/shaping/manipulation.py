"""Ops that reshape, stretch, repeat or shift a tensor's elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dimtensor.core.facts import by_trial
from dimtensor.core.fast import always
from dimtensor.core.namespace import NUMPY, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Axes, Count, Data, Operand, ShapeLike, Tensor
from dimtensor.dims import ShapeError
from dimtensor.ops.constructors.data import as_operand
from dimtensor.ops.indexing.keys import unindex
from dimtensor.ops.shaping.axes import reshaped_back
from dimtensor.shapes.rules.basics import as_shape, listed
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.rules.shaping import axes, reshaping, resizing
from dimtensor.shapes.spec import Kind

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "flatten",
    "flip",
    "pad",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "tile",
]


def _reshape_numpy(x: Any, shape: Any, copy: bool | None = None) -> Any:
    return x.reshape(shape) if copy is None and type(x) is np.ndarray else None


@op(reshaping.reshape, Does.VIEW, grad={"x": reshaped_back}, fast=always(_reshape_numpy))
def reshape(xp: Namespace, x: Data, /, shape: ShapeLike, *, copy: bool | None = None) -> AnyTensor:
    """The same elements in a new shape. One size may be -1. An untouched axis keeps its name.

    >>> dt.reshape(dt.zeros((Batch(2), 6)), (2, 3, -1)).dims
    (Batch(2), Const(3), Const(2))
    """
    return xp.reshape(x, tuple(listed(shape)), copy=copy)


def _merged(xp: Namespace, x: Any, first: int, last: int, copy: bool | None) -> AnyTensor:
    shape = list(x.shape or (1,))
    span = slice(first % len(shape), last % len(shape) + 1)
    shape[span] = [math.prod(shape[span])]
    return xp.reshape(x, tuple(shape), copy=copy)


@op(resizing.flatten, Does.MAKE, grad={"x": reshaped_back})
def flatten(xp: Namespace, x: Tensor, /, start_axis: int = 0, end_axis: int = -1) -> AnyTensor:
    """A copy of `x` with the axes from `start_axis` to `end_axis`, both included, merged.

    >>> dt.flatten(dt.zeros((Batch(2), 3, 4)), 1).dims
    (Batch(2), Const(12))
    """
    return _merged(xp, x, start_axis, end_axis, copy=True)


@op(resizing.flatten, Does.VIEW, grad={"x": reshaped_back})
def ravel(xp: Namespace, x: Data, /) -> AnyTensor:
    """The elements of `x` as a vector, which is a view where the strides allow."""
    return _merged(xp, x, 0, -1, copy=None)


def _with_unit_axes(x: Any, shape: Any) -> Any:
    """A broadcast that stretches nothing, for which NumPy's takes several times as long."""
    if type(x) is not np.ndarray or type(shape) is not tuple or x.size != math.prod(shape):
        return None
    view = x.reshape(shape)
    view.setflags(write=False)
    return view


@op(resizing.broadcast_to, Does.VIEW, grad={"x": lambda g: g}, fast=always(_with_unit_axes))
def broadcast_to(xp: Namespace, x: Operand, /, shape: ShapeLike) -> AnyTensor:
    """A read-only view of `x` stretched to `shape`. Nothing is copied.

    >>> dt.broadcast_to(dt.zeros(3), (Batch(2), 3)).dims
    (Batch(2), Const(3))
    """
    return xp.broadcast_to(as_operand(xp, x), tuple(listed(shape)))


@op(resizing.broadcast_arrays, Does.CONVERT, grad={"arrays": lambda g: g})
def broadcast_arrays(xp: Namespace, *arrays: Operand) -> tuple[AnyTensor, ...]:
    """Views of the tensors, stretched to their common shape."""
    operands = [as_operand(xp, array) for array in arrays]
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return tuple(x if x.shape == shape else xp.broadcast_to(x, shape) for x in operands)


def broadcast_shapes(*shapes: ShapeLike) -> tuple[int, ...]:
    """The shape that all of `shapes` stretch to, as plain ints.

    >>> dt.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    try:
        return tuple(map(int, broadcast(*map(as_shape, shapes))))
    except ShapeError as error:
        raise ShapeError(f"broadcast_shapes: {', '.join(map(str, shapes))}: {error}") from None


@op(axes.along, Does.VIEW, grad={"x": lambda xp, g, axis: xp.flip(g, axis=axis)})
def flip(xp: Namespace, x: Data, /, axis: Axes = None) -> AnyTensor:
    """A view of `x` with the order of its elements reversed along `axis`, or along all axes."""
    return xp.flip(x, axis=axis)


def _rolled_back(xp: Any, g: Any, shift: Any, axis: Any) -> Any:
    return xp.roll(g, tuple(-s for s in listed(shift)), axis=axis)


@op(resizing.roll, Does.MAKE, grad={"x": _rolled_back})
def roll(xp: Namespace, x: Data, /, shift: ShapeLike, axis: Axes = None) -> AnyTensor:
    """`x` shifted along `axis`, or in flat order. What leaves at one end enters at the other."""
    x = xp.asarray(x)
    return xp.roll(x, shift, axis=axis) if x.ndim else xp.asarray(x, copy=True)


def _repeats_summed(xp: Any, g: Any, x: Any, repeats: Any, axis: int | None) -> Any:
    x = xp.asarray(x)
    source = (x.size,) if axis is None else x.shape
    axis = (axis or 0) % len(source)
    if isinstance(repeats, int):
        shape = (*source[: axis + 1], repeats, *source[axis + 1 :])
        return g.reshape(shape).sum(axis=axis + 1).reshape(x.dims)
    origins = xp.repeat(xp.arange(xp.dyn(source[axis])), repeats)
    return unindex(g, source, (*[slice(None)] * axis, origins)).reshape(x.dims)


@op(resizing.repeat, Does.MAKE, grad={"x": _repeats_summed}, sizes=by_trial, validates=Kind.INT)
def repeat(
    xp: Namespace,
    x: Data,
    /,
    repeats: int | Tensor | Sequence[int],
    axis: int | None = None,
) -> AnyTensor:
    """Each element along `axis`, or of the flattened `x`, `repeats` times in a row.

    An axis `B` repeated `H` times is `B * H`, with `B` outermost. With a count for each element
    it is Dyn. PyTorch equivalent: `repeat_interleave`.

    >>> np.asarray(dt.repeat(dt.arange(2), 2)).tolist()
    [0, 0, 1, 1]
    """
    if not isinstance(repeats, int):
        repeats = xp.asarray(repeats, dtype=xp.int64)
    return xp.repeat(as_operand(xp, x), repeats, axis=axis)


def _tiles_summed(g: Any, x: Any, reps: Any) -> Any:
    counts = [*[1] * g.ndim, *listed(reps)][len(listed(reps)) :]
    sizes = [*[1] * g.ndim, *x.shape][x.ndim :]
    shape = tuple(int(n) for pair in zip(counts, sizes, strict=True) for n in pair)
    return g.reshape(shape).sum(axis=tuple(range(0, len(shape), 2))).reshape(x.dims)


@op(resizing.tile, Does.MAKE, grad={"x": _tiles_summed})
def tile(xp: Namespace, x: Data, /, reps: ShapeLike) -> AnyTensor:
    """The whole of `x`, so many times along each axis. The counts line up with the last axes.

    An axis `B` tiled `H` times is `H * B`, with `H` outermost. PyTorch equivalent: `x.repeat`.

    >>> np.asarray(dt.tile(dt.arange(2), 2)).tolist()
    [0, 1, 0, 1]
    """
    return xp.tile(x, tuple(listed(reps)))


def _padding_sources(xp: Namespace, size: int, start: int, stop: int, mode: str) -> Any:
    """For each position from `start` to `stop`, the one inside the axis whose value it takes."""
    positions: Any = xp.arange(start, stop)
    if size == 0:
        raise ShapeError(f"pad: an empty axis has no values for mode {mode!r}")
    if mode == "edge" or size == 1:
        return xp.clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % size
    period = 2 * size - 2 * (mode == "reflect")
    positions = positions % period
    return xp.where(positions < size, positions, period - (mode == "symmetric") - positions)


_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@op(resizing.pad, Does.MAKE, grad=Grad.DERIVED)
def pad(
    xp: Namespace,
    x: Data,
    /,
    pad_width: int | Sequence[Count] | Sequence[Sequence[Count]],
    mode: str = "constant",
    *,
    constant_values: complex | Tensor[()] = 0,
) -> AnyTensor:
    """`x` with each axis lengthened: `S` padded by `(1, 2)` is `S + 3`.

    Args:
        pad_width: One width, one `(before, after)`, or one such pair for each axis.
        mode: "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
        constant_values: The one value that "constant" pads with.

    >>> dt.pad(dt.zeros((Batch(2), 3)), ((0, 0), (1, 2))).dims
    (Batch(2), Const(6))
    """
    x = xp.asarray(x)
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_PAD_MODES)}, got {mode!r}")
    if isinstance(constant_values, list | tuple):
        raise TypeError("pad: constant_values must be one number")
    widths = resizing.pad_widths(pad_width, x.ndim)
    if xp is NUMPY and x.size and x.ndim:  # makes one array, where the loop makes one an axis
        fill = {"constant_values": xp.full((), constant_values, dtype=x.dtype)}
        return xp.pad(x, widths, mode, **(fill if mode == "constant" else {}))
    result: Any = x
    for axis, (before, after) in enumerate(widths):
        if not (before or after):
            continue
        shape, size = result.shape, x.shape[axis]
        if mode == "constant":
            first, last = (
                xp.full((*shape[:axis], n, *shape[axis + 1 :]), constant_values, dtype=x.dtype)
                for n in (before, after)
            )
        else:
            first, last = (
                xp.take(result, _padding_sources(xp, size, start, stop, mode), axis=axis)
                for start, stop in ((-before, 0), (size, size + after))
            )
        result = xp.concat([first, result, last], axis=axis)
    return xp.asarray(result, copy=True if result is x else None)
