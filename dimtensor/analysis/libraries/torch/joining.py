"""The functions that join tensors, or cut one into several."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from dimtensor.analysis.libraries.table import Effect, Sizes, Specs
from dimtensor.analysis.libraries.torch.conventions import position, ranked, resized, spread, torch
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import as_size, need_rank, product, promoted, unify
from dimtensor.shapes.rules.shaping import joining
from dimtensor.shapes.rules.shaping.joining import MAX_LISTED, Parts
from dimtensor.shapes.spec import Kind, Run, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided


@torch.function("cat concat concatenate")
def cat(tensors: Specs, dim: Any = 0, *, axis: Any = None, out: Any = None) -> Spec:
    """An empty vector joins anything, and adds nothing."""
    if not tensors:
        raise Undecided  # a list that a loop fills may look empty
    rank = max(tensor.rank for tensor in tensors)
    kept = [tensor for tensor in tensors if tensor.dims != (0,)]
    kind = promoted(*(tensor.kind for tensor in tensors))
    if not kept:
        return Spec([0], kind)
    joined = joining.concat(kept, position(dim if axis is None else axis, rank))
    return Spec(joined.dims, kind, spelled=joined.spelled)


@torch.function("stack", effect=Effect.ALIKE)
def stack(tensors: Specs, dim: Any = 0, *, axis: Any = None, out: Any = None) -> Spec:
    if not tensors:
        raise Undecided
    return joining.stack(tensors, position(dim if axis is None else axis, tensors[0].rank + 1))


def _enter_stack(names: str, rank: int, axis: int) -> None:
    @torch.function(names)
    def stacked(tensors: Specs) -> Spec:
        raised = [Spec(joining.padded_shape(t.dims, rank), t.kind) for t in tensors]
        return cat(raised, min(axis, raised[0].rank - 1) if raised else 0)


_enter_stack("hstack", 1, 1)
_enter_stack("vstack row_stack", 2, 0)
_enter_stack("dstack", 3, 2)


@torch.function("column_stack")
def column_stack(tensors: Specs) -> Spec:
    return cat([Spec(joining.column_shape(t.dims), t.kind) for t in tensors], 1)


@torch.function("block_diag")
def block_diag(first: Spec, *others: Spec) -> Spec:
    blocks = [joining.padded_shape(ranked(t, 0, 1, 2, what="a block"), 2) for t in (first, *others)]
    return Spec(
        map(_total, zip(*blocks, strict=True)), promoted(first.kind, *(t.kind for t in others))
    )


def _vectors(tensors: Iterable[Any], *ranks: int) -> tuple[list[Extent], Kind]:
    """The lengths of vectors, and their kind."""
    lengths, kind = [], Kind.ANY
    for tensor in tensors:
        if isinstance(tensor, Spec):
            lengths.append(product(ranked(tensor, *ranks, what="each tensor")))
            kind = min(kind, tensor.kind)
        else:
            lengths.append(UNKNOWN)
    return lengths, kind


@torch.function("meshgrid")
def meshgrid(*tensors: Any, indexing: Any = None) -> tuple[Spec, ...]:
    dims, kind = _vectors(spread(tensors), 0, 1)
    if indexing is SOMETHING:
        dims[:2] = [UNKNOWN] * len(dims[:2])
    elif indexing == "xy":
        dims[:2] = dims[1::-1]
    return (Spec(dims, kind),) * len(dims)


@torch.function("cartesian_prod")
def cartesian_prod(*tensors: Any) -> Spec:
    lengths, kind = _vectors(tensors, 1)
    return Spec([product(lengths), len(lengths)][: len(lengths)], kind)


@torch.function("unbind", method=True)
def unbind(input: Spec, dim: Any = 0) -> Parts:
    return joining.unstack(input, position(dim, input.rank))


def _total(sizes: Iterable[Extent]) -> Extent:
    return functools.reduce(operator.add, sizes, 0)


def _cutter(input: Spec, dim: Any) -> tuple[Extent, Callable[[Extent], Spec]]:
    """The length of the axis that is cut, and what makes a part of some length."""
    need_rank(input, 1)
    axis = position(dim, input.rank)
    return input.dims[axis], lambda size: resized(input, axis, [size])


def _pieces(length: Extent, size: Extent, count: Extent, part: Callable[[Extent], Spec]) -> Parts:
    """`count` parts of one size, of which the last has what is left."""
    last = length - size * (count - 1)
    if isinstance(count, int) and count <= MAX_LISTED:
        return (*[part(size)] * (count - 1), part(last))
    return (Run(part(size if last == size else UNKNOWN)),)


@torch.function("split")
def split(tensor: Spec, split_size_or_sections: Sizes, dim: Any = 0) -> Parts:
    length, part = _cutter(tensor, dim)
    if isinstance(split_size_or_sections, tuple | list):
        sizes = [as_size(size) for size in split_size_or_sections]
        unify(_total(sizes), length, "the sum of the sizes and the axis")
        return tuple(map(part, sizes))
    size = as_size(split_size_or_sections)
    if length == 0:
        return (part(0),)
    if size == 0:
        raise ShapeError("the size of a part cannot be 0")
    count = length // size
    return _pieces(
        length, size, count if count * size == length else (length - 1) // size + 1, part
    )


@torch.function("split_with_sizes", method=True)
@torch.method("split")
def split_method(input: Spec, split_size: Sizes, dim: Any = 0) -> Parts:
    return split(input, split_size, dim)


@torch.function("chunk", method=True)
def chunk(input: Spec, chunks: Extent, dim: Any = 0) -> Parts:
    """A short axis gives fewer chunks. One whose length is not known is taken to be long enough."""
    length, part = _cutter(input, dim)
    if as_size(chunks) == 0:
        raise ShapeError("the number of chunks cannot be 0")
    size = length // chunks
    if size * chunks != length:
        size = (length + chunks - 1) // chunks
    if isinstance(length, int) and isinstance(size, int) and size:
        chunks = (length - 1) // size + 1
    return _pieces(length, size, chunks, part)


@torch.function("tensor_split", method=True)
def tensor_split(input: Spec, indices_or_sections: Any, dim: Any = 0) -> Parts:
    need_rank(input, 1)
    return joining.array_split(input, indices_or_sections, position(dim, input.rank))
