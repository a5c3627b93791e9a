"""Writes in place, as steps of the graph.

A write gives a new value to a region of memory. The tensors over that memory are not known, so
each catches up when it is next used: it is what it was, overlaid with what was written since.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dimtensor import _api as dt
from dimtensor.autograd.backward import Node
from dimtensor.autograd.recipe import Formula, Needs
from dimtensor.core.arguments import unwrap
from dimtensor.core.namespace import Array
from dimtensor.core.op import Args, Kwargs, Op
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.core.weights.formulas import mapped


class Region(NamedTuple):
    """Where an array's elements are. It does not keep them alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @staticmethod
    def of(data: Array) -> Region:
        address = data.__array_interface__["data"][0]
        return Region(address, data.shape, data.strides, data.itemsize)

    def bounds(self) -> tuple[int, int]:
        reach = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        return self.address + below, self.address + above + self.itemsize

    def is_dense(self) -> bool:
        """Whether its elements fill its bounds, each in a place of its own."""
        axes = [(abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if n > 1]
        expected = self.itemsize
        for stride, size in sorted(axes):
            if stride != expected:
                return False
            expected *= size
        return True

    def may_overlap(self, other: Region) -> bool:
        (start, end), (first, last) = self.bounds(), other.bounds()
        return start < last and first < end and 0 not in (*self.shape, *other.shape)

    def within(self, cells: Array, start: int, unit: int) -> Array:
        """The like view of `cells`, which has an element for every `unit` bytes from `start`."""
        strides = [stride // unit * cells.itemsize for stride in self.strides]
        offset = (self.address - start) // unit * cells.itemsize
        return np.ndarray(self.shape, cells.dtype, cells, offset, strides)


class Write(NamedTuple):
    time: int
    region: Region
    value: Node | None  # it broadcasts to the region; None if it is a constant


def overlay(whole: Region, written: Region) -> Needs:
    """How the gradient of a tensor is shared between its `old` self and a written `value`."""

    def gradients(g: Tensor) -> tuple[Tensor | None, Tensor]:
        if whole == written:
            return None, g
        starts, ends = zip(whole.bounds(), written.bounds(), strict=True)
        start, unit = min(starts), min(whole.itemsize, written.itemsize)
        count = (max(ends) - start) // unit
        if whole.is_dense() and math.prod(whole.shape) == count:
            cells = np.empty(count, g.dtype)  # the usual case: a part of it was written
            whole.within(cells, start, unit)[...] = g._data
            part = written.within(cells, start, unit)
            taken, part[...] = part.copy(), 0
            return tensor(whole.within(cells, start, unit)), tensor(taken)
        places, size = np.full(count, -1), math.prod(written.shape)
        written.within(places, start, unit)[...] = np.arange(size).reshape(written.shape)
        seen = whole.within(places, start, unit)
        sums = np.bincount(seen[seen >= 0], g._data[seen >= 0].astype(float), size)
        kept = np.where(seen < 0, g._data, g.dtype.type(0))
        return tensor(kept), tensor(sums.astype(g.dtype).reshape(written.shape))

    return Needs((Formula(gradients, ("old", "value"), True, ("g",), (), ()),))


def scattered(x: Tensor, value: Any, write: Callable[[Array, Array], object]) -> Tensor:
    """What `write(x, value)` would make of `x`, in ops that have gradients.

    The write is tried on the places of the value's elements, so NumPy settles where each lands.
    """
    flat = dt.asarray(value, dtype=x.dtype, device=x.device)
    places = np.full(x.shape, -1)
    write(places, np.arange(flat.size).reshape(flat.shape))
    if not flat.size:
        return x
    sources = dt.asarray(places, device=x.device)
    picked = flat.reshape(()) if flat.size == 1 else dt.take(flat, dt.maximum(sources, 0))
    return dt.where(sources >= 0, picked, x)


def result_of(op: Op, args: Args, kwargs: Kwargs) -> Tensor:
    """The new value of the tensor that an op writes to, which is left as it is."""
    x = args[0]
    if op.out_of_place:
        result: Tensor = op.out_of_place(*args)
        return result if result.dtype == x.dtype else result.astype(x.dtype)
    bound = op.signature.bind(*args, **kwargs)
    name = next((name for name in ("value", "values") if name in bound.arguments), None)
    if name is None:
        raise RuntimeError(
            f"{op.name}: a tape cannot follow this in place; index with a permutation, or use "
            "x.detach() if no gradient is to flow"
        )

    def write(places: Array, numbers: Array) -> None:
        bound.arguments.update({key: on_host(item) for key, item in others.items()})
        bound.arguments.update({first: places, name: numbers})
        op.body(np, *bound.args, **bound.kwargs)

    first = next(iter(bound.arguments))
    others = {key: item for key, item in bound.arguments.items() if key not in (first, name)}
    return scattered(x, bound.arguments[name], write)


def assigned(x: Tensor, key: Any, value: Tensor) -> Tensor:
    """`x` after `x[key] = value`. A key of None stands for all of `x`, in order."""
    if key is None:
        return value.reshape(x.shape)
    return scattered(x, value, functools.partial(_assign, on_host(key)))


def _assign(key: Any, x: Array, value: Array) -> None:
    x[key] = value


def on_host(argument: Any) -> Any:
    return mapped(argument, lambda x: np.asarray(x._data) if isinstance(x, Tensor) else unwrap(x))
