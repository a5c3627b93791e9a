"""Long sums that keep their digits, for the bodies of ops.

Each addition rounds, so a running total loses more the longer its chain of terms is: in bfloat16 it
stops growing at 256 ones. 16-bit floats are therefore never added as they are. PyTorch, JAX and
CuPy add float32 in trees. NumPy does so only along the axis that is innermost in memory, and on the
others the chain is cut into short blocks here, whose totals add up in float64.

A body that a tape records has tensors, and gets the op, which comes back here with their data.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dimtensor.backends.arrays import Foreign
from dimtensor.core.dtypes import kind_of
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.tensor import AnyTensor, Axes, Tensor
from dimtensor.shapes.rules.basics import axis_indices
from dimtensor.shapes.spec import Kind

CHAIN = 512
"""So many float32 terms may be added one by one."""

DOT = 8192
"""BLAS may take a dot product of this length: it has many running totals, and needs no threads."""

_BLOCK = 32
_SMALL = 4096  # elements, up to which float64 costs less than cutting blocks
_COMPUTE_IN_NUMPY = ("dask", "array_api_strict")
_DOUBLE = {"f": np.float64, "F": np.complex128}  # by the dtype's character
_add: Any = np.add.reduce


def reduced_count(shape: tuple[int, ...], axis: Axes) -> int:
    """How many elements a reduction combines into each one."""
    return math.prod(shape if axis is None else [shape[i] for i in axis_indices(axis, len(shape))])


def is_half(x: Array) -> bool:
    """Whether `x` holds float16 or bfloat16."""
    return x.dtype.itemsize == 2 and kind_of(x.dtype) is Kind.FLOAT


def summable(xp: Namespace, x: Array) -> Array:
    """`x` in floats that its sums need: float32 would round integers, and float16 overflow."""
    if kind_of(x.dtype) < Kind.FLOAT:
        return xp.astype(x, xp.float64)
    return xp.astype(x, xp.float32) if is_half(x) else x


def cast_to(xp: Namespace, x: Array, dtype: Any) -> AnyTensor:
    """`x`, converted only if it has another dtype."""
    same: AnyTensor = x
    return same if x.dtype == dtype else xp.astype(xp.asarray(x), dtype)


def _accumulator(xp: Namespace, x: Array, count: int) -> Any:
    """The dtype in which to combine `count` elements of `x`, or None if its own will do."""
    half = is_half(x)
    if count > CHAIN and (xp is NUMPY or (type(x) is Foreign and x.xp.name in _COMPUTE_IN_NUMPY)):
        return np.float64 if half else _DOUBLE.get(x.dtype.char)
    return np.float32 if half else None


def accumulated(
    xp: Namespace, function: Callable[..., Any], x: Array, axis: Axes, dtype: Any, **options: Any
) -> AnyTensor:
    """A sum or a product of `xp`, whole or running, that is rounded once to its dtype."""
    x = xp.asarray(x)
    if dtype is None and x.size <= CHAIN and x.dtype.itemsize != 2:
        return function(x, axis=axis, **options)  # type: ignore[no-any-return]
    if dtype is not None and kind_of(dtype) >= Kind.FLOAT:
        x, dtype = cast_to(xp, x, dtype), None
    if dtype is None and (wide := _accumulator(xp, x, reduced_count(x.shape, axis))):
        return cast_to(xp, function(x, axis=axis, dtype=wide, **options), x.dtype)
    result: AnyTensor = function(x, axis=axis, dtype=dtype, **options)
    return result


class _Cut(NamedTuple):
    """Where to cut an ndarray, so that no chain of its sum is long."""

    axis: int  # the longest of those that are added one by one
    first: tuple[int, ...]  # what is added in float32, once that axis is `[blocks, _BLOCK]`
    run: tuple[int, ...]  # the axes that NumPy adds in a tree


@functools.lru_cache(maxsize=1024)
def _cut(shape: tuple[int, ...], strides: tuple[int, ...], axis: Axes) -> _Cut | None:
    axes = [i for i in axis_indices(axis, len(shape)) if shape[i] > 1]
    run: list[int] = []
    for i in sorted((i for i, n in enumerate(shape) if n > 1), key=lambda i: abs(strides[i])):
        joins = not run or strides[i] == strides[run[-1]] * shape[run[-1]]
        if not (i in axes and strides[i] and joins):
            break
        run.append(i)
    chained = [i for i in axes if i not in run]
    if math.prod(shape[i] for i in chained) <= CHAIN:
        return None
    longest = max(chained, key=shape.__getitem__)
    return _Cut(longest, (longest + 1, *(i + (i > longest) for i in run)), tuple(run))


def _in_blocks(x: Array, axis: Axes, keepdims: bool) -> Array:
    """The sum of a float32 or complex64 ndarray, in that dtype or in twice its width."""
    if x.size <= CHAIN or (cut := _cut(x.shape, x.strides, axis)) is None:
        return _add(x, axis, None, None, keepdims)
    if x.size > _SMALL:
        blocks, rest = divmod(x.shape[cut.axis], _BLOCK)
        before, parts = (slice(None),) * cut.axis, []
        if blocks:
            shape = (*x.shape[: cut.axis], blocks, _BLOCK, *x.shape[cut.axis + 1 :])
            whole = x[(*before, slice(blocks * _BLOCK))].reshape(shape)
            parts.append(_add(whole, cut.first, keepdims=True).squeeze(cut.axis + 1))
        if rest:
            last = x[(*before, slice(-rest, None))]
            parts.append(_add(last, (cut.axis, *cut.run), keepdims=True))
        x = parts[0] if len(parts) == 1 else np.concatenate(parts, cut.axis)
    return _add(x, axis, _DOUBLE[x.dtype.char], None, keepdims)


def _unrounded(xp: Namespace, x: Array, axis: Axes, keepdims: bool) -> Array:
    if type(x) is np.ndarray and x.dtype.char in _DOUBLE:
        return _in_blocks(x, axis, keepdims)
    wide = _accumulator(xp, x, reduced_count(x.shape, axis))
    return xp.sum(x, axis=axis, dtype=wide, keepdims=keepdims)


def total(
    xp: Namespace, x: Array, axis: Axes = None, keepdims: bool = False, dtype: Any = None
) -> AnyTensor:
    """`xp.sum`, right to the last digits of its dtype however many the terms are."""
    if type(x) is np.ndarray and dtype is None:
        if x.dtype.char in _DOUBLE:
            found: Array = _in_blocks(x, axis, keepdims)
            return found if found.dtype is x.dtype else found.astype(x.dtype)  # type: ignore[no-any-return]
        if not is_half(x):
            return _add(x, axis, None, None, keepdims)  # type: ignore[no-any-return]
    if isinstance(x, Tensor):
        return xp.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)
    return accumulated(xp, xp.sum, x, axis, dtype, keepdims=keepdims)


def mean_of(xp: Namespace, x: Array, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """`xp.mean` of floats, as exact as `total`."""
    if isinstance(x, Tensor) or not x.size:
        return xp.mean(x, axis=axis, keepdims=keepdims)
    sums = _unrounded(xp, x, axis, keepdims)
    return cast_to(xp, sums / (x.size // sums.size), x.dtype)


def sum_of_squares(
    xp: Namespace, x: Array, axis: Axes, keepdims: bool, *, spare: bool = False
) -> AnyTensor:
    """The `total` of `abs(x) ** 2`, for floats of at least 32 bits. A `spare` x may be spoiled."""
    if x.dtype.kind == "c":
        x = xp.abs(x)
    if type(x) is not np.ndarray or x.size <= _SMALL:
        return total(xp, x * x, axis, keepdims)
    axes = axis_indices(axis, x.ndim)
    lead = max((i + 1 for i in range(x.ndim) if i not in axes), default=0)
    if (length := math.prod(x.shape[lead:])) < _BLOCK or not x.flags.c_contiguous:
        return total(xp, np.square(x, out=x if spare else None), axis, keepdims)
    rows = x.reshape(*x.shape[:lead], length)
    blocks = rows[..., length % DOT :].reshape(*x.shape[:lead], length // DOT, DOT)
    rest = rows[..., : length % DOT]
    sums = _add(np.vecdot(blocks, blocks), -1) + np.vecdot(rest, rest)
    return total(xp, np.reshape(sums, x.shape[:lead] + (1,) * (x.ndim - lead)), axis, keepdims)


def norm_of(
    xp: Namespace, x: Array, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> AnyTensor:
    """`xp.linalg.vector_norm` of floats, as exact as `total`."""
    short = type(x) is np.ndarray and x.size <= DOT and x.dtype.char in "fd"
    if short and axis is None and ord == 2 and not keepdims:
        return xp.sqrt((flat := x.ravel()).dot(flat))
    if isinstance(x, Tensor):
        return xp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if is_half(x):
        return cast_to(xp, norm_of(xp, summable(xp, x), axis, keepdims, ord), x.dtype)
    if ord == 2:
        return xp.sqrt(sum_of_squares(xp, x, axis, keepdims))
    if math.isinf(ord):
        return xp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    sizes, power = xp.abs(x), float(ord)
    if power == 0:
        return cast_to(xp, xp.sum(sizes != 0, axis=axis, keepdims=keepdims), sizes.dtype)
    if power == 1:
        return total(xp, sizes, axis, keepdims)
    return xp.pow(total(xp, sizes**power, axis, keepdims), 1 / power)


def added(terms: Iterable[Array]) -> Array:
    """The sum of one or more arrays, as a tree. It holds only a few partial sums at a time."""
    partial: list[Array] = []
    for count, term in enumerate(terms, 1):
        partial.append(term)
        if count % _BLOCK != 1:
            partial.append(partial.pop(-2) + partial.pop())
        while count % (2 * _BLOCK) == 0:
            partial.append(partial.pop(-2) + partial.pop())
            count //= 2
    return functools.reduce(operator.add, partial)
