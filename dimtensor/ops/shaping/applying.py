"""Calls a Python function on each line of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dimtensor.core.tensor import AnyTensor, Data
from dimtensor.dims import ShapeError
from dimtensor.ops.constructors.data import asarray
from dimtensor.ops.shaping.axes import moveaxis

__all__ = ["apply_along_axis"]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Data, *args: Any, **kwargs: Any
) -> AnyTensor:
    """`func1d(line, *args, **kwargs)` for each vector along `axis`, whose place its result takes.

    This is a Python loop, and the function decides the shape, so the analysis does not know it.

    >>> dt.apply_along_axis(lambda line: line.max() - line.min(), 1, [[1, 5], [2, 3]]).tolist()
    [4, 1]
    """
    lines = moveaxis(asarray(arr), axis, -1)
    outer, axis = lines.dims[:-1], axis % lines.ndim
    if 0 in outer:
        raise ShapeError(f"apply_along_axis: {lines.shape}: no line tells the shape of the result")
    flat = lines.reshape(math.prod(outer), lines.dims[-1])
    results = asarray([func1d(line, *args, **kwargs) for line in flat])
    inner = results.dims[1:]
    moved = list(range(len(outer), len(outer) + len(inner)))
    return moveaxis(results.reshape((*outer, *inner)), moved, list(range(axis, axis + len(inner))))
