"""The functions that move, add, drop, merge or repeat axes."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Effect, Shape, may_be_one
from dimtensor.analysis.libraries.torch.conventions import (
    like,
    no_more,
    position,
    positions,
    ranked,
    resized,
    spread,
    torch,
)
from dimtensor.dims import ShapeError
from dimtensor.shapes.cases import choose
from dimtensor.shapes.rules.basics import as_shape, as_size, listed, need_rank, unify
from dimtensor.shapes.rules.shaping import axes, diagonals, joining, reshaping, resizing
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Undecided


@torch.function("reshape")
def reshape(input: Spec, shape: Shape) -> Spec:
    return reshaping.reshape(input, shape)


@torch.method("reshape")
def reshape_method(input: Spec, *sizes: Shape, shape: Shape | None = None) -> Spec:
    return reshaping.reshape(input, sizes if shape is None else shape)


@torch.method("view")
def view(input: Spec, *sizes: Shape, size: Shape | None = None, dtype: Any = None) -> Spec:
    if dtype is not None or any(isinstance(item, Kind) for item in sizes):
        # The bytes are read anew, so the last axis depends on the two dtypes' widths.
        dims = [*input.dims[:-1], UNKNOWN][: input.rank]
        return Spec(dims, Kind.ANY)
    return reshaping.reshape(input, sizes if size is None else size)


@torch.method("view_as reshape_as")
def view_as(input: Spec, other: Spec) -> Spec:
    return reshaping.reshape(input, other.dims)


@torch.method("resize_", effect=Effect.RESHAPES)
def resize(input: Spec, *sizes: Shape) -> Spec:
    return Spec(as_shape(sizes), input.kind, spelled=True)


@torch.method("resize_as_", effect=Effect.RESHAPES)
def resize_as(input: Spec, other: Spec) -> Spec:
    return like(other, input.kind)


@torch.function("as_strided", method=True)
def as_strided(input: Spec, size: Shape, stride: Any, storage_offset: Any = None) -> Spec:
    return Spec(as_shape(size), input.kind, spelled=True)


@torch.function("flatten ravel", method=True)
def flatten(input: Spec, start_dim: Any = 0, end_dim: Any = -1) -> Spec:
    return resizing.flatten(input, position(start_dim, input.rank), position(end_dim, input.rank))


@torch.function("unflatten", method=True)
def unflatten(input: Spec, dim: Any, sizes: Shape) -> Spec:
    need_rank(input, 1)
    axis = position(dim, input.rank)
    parts = reshaping.reshape(Spec([input.dims[axis]], input.kind), sizes)
    return Spec(resized(input, axis, parts.dims).dims, input.kind, spelled=True)


@torch.function("unsqueeze", method=True)
@torch.method("unsqueeze_", effect=Effect.RESHAPES)
def unsqueeze(input: Spec, dim: Any) -> Spec:
    return axes.expand_dims(input, position(dim, input.rank + 1))


@torch.function("squeeze", method=True)
@torch.method("squeeze_", effect=Effect.RESHAPES)
def squeeze(input: Spec, *dims: Any, dim: Any = None, axis: Any = None) -> Spec:
    """An axis that is not 1 stays. Where no axis is plainly 1, the user counts on a named one."""
    dim = axis if dim is None else dim
    everywhere = dim is None and not dims
    chosen = range(input.rank) if everywhere else positions(spread(dims, dim), input.rank)
    plain = everywhere and 1 in input.dims

    def goes(size: Extent) -> bool:
        if isinstance(size, int):
            return size == 1
        return (may_be_one(size) or not plain) and choose((True, False))

    kept = [size for i, size in enumerate(input.dims) if not (i in chosen and goes(size))]
    return Spec(kept, input.kind)


@torch.function("transpose swapdims swapaxes", method=True)
@torch.method("transpose_", effect=Effect.RESHAPES)
def transpose(input: Spec, dim0: Any, dim1: Any) -> Spec:
    first, second = position(dim0, input.rank), position(dim1, input.rank)
    swap = {first: second, second: first}
    return axes.reordered(input, [swap.get(axis, axis) for axis in range(input.rank)])


@torch.function("permute", method=True)
def permute(input: Spec, *order: Any, dims: Any = None) -> Spec:
    given = spread(order, dims)
    if len(given) != input.rank:
        hint = "; to exchange two, use transpose" * (len(given) == 2)
        raise ShapeError(f"{len(given)} axes are given for rank {input.rank}{hint}")
    if not all(isinstance(axis, int) for axis in given):
        return Spec([UNKNOWN] * input.rank, input.kind)
    return axes.reordered(input, positions(given, input.rank))


@torch.function("movedim moveaxis", method=True)
def movedim(input: Spec, source: Any, destination: Any) -> Spec:
    old, new = positions(source, input.rank), positions(destination, input.rank)
    return axes.reordered(input, axes.moved_order(max(input.rank, 1), old, new)[: input.rank])


@torch.attribute("T")
def reversed_axes(input: Spec) -> Spec:
    return axes.reordered(input, range(input.rank)[::-1])


@torch.attribute("mT mH")
@torch.function("adjoint", method=True)
def matrix_transpose(input: Spec) -> Spec:
    return transpose(input, -2, -1) if input.rank else input


@torch.attribute("H")
@torch.function("t", method=True)
@torch.method("t_", effect=Effect.RESHAPES)
def t(input: Spec) -> Spec:
    if input.rank > 2:
        raise ShapeError("the input has more than 2 axes; .mT exchanges the last two")
    return reversed_axes(input)


@torch.function("broadcast_to", method=True)
@torch.method("expand")
def expand(input: Spec, *sizes: Shape, size: Shape | None = None) -> Spec:
    asked: list[Any] = list(sizes if size is None else size)
    if len(asked) < input.rank:
        raise ShapeError(f"{len(asked)} sizes are given for {input.rank} axes")
    for axis in range(-input.rank, 0):
        if asked[axis] == -1:
            asked[axis] = input.dims[axis]
    if -1 in asked and not input.rank:
        raise Undecided  # PyTorch does not check a scalar's sizes
    return resizing.broadcast_to(input, asked)


@torch.method("expand_as")
def expand_as(input: Spec, other: Spec) -> Spec:
    return resizing.broadcast_to(input, other.dims)


@torch.method("repeat")
def repeat(input: Spec, *sizes: Shape, repeats: Shape | None = None) -> Spec:
    counts = sizes if repeats is None else repeats
    if len(counts) < input.rank:
        hint = "give one for each axis, or use repeat_interleave"
        raise ShapeError(f"{len(counts)} counts are given for {input.rank} axes; {hint}")
    return resizing.tile(input, counts)


@torch.function("tile", method=True)
def tile(input: Spec, *sizes: Shape, dims: Shape | None = None) -> Spec:
    return resizing.tile(input, sizes if dims is None else dims)


@torch.function("repeat_interleave", method=True)
def repeat_interleave(
    input: Spec, repeats: Any = None, dim: Any = None, *, output_size: Extent | None = None
) -> Spec:
    if repeats is None:
        return Spec([UNKNOWN], Kind.INT)
    if dim is SOMETHING:
        raise Undecided
    if dim is None:
        input, dim = resizing.flatten(input), 0
    need_rank(input, 1)
    if isinstance(repeats, Spec):
        repeats = Spec(ranked(repeats, 0, 1, what="repeats"), Kind.INT)
    return resizing.repeat(input, repeats, position(dim, input.rank))


@torch.function("flip", method=True)
def flip(input: Spec, *axes: Any, dims: Any = None) -> Spec:
    if all(given is not SOMETHING for given in (*axes, dims)):
        positions(spread(axes, dims), input.rank)
    return like(input)


@torch.function("flipud", method=True)
def flipud(input: Spec) -> Spec:
    need_rank(input, 1)
    return like(input)


@torch.function("fliplr tril triu", method=True)
@torch.method("tril_ triu_")
def of_matrices(input: Spec, diagonal: Any = 0) -> Spec:
    need_rank(input, 2)
    return like(input)


@torch.function("roll", method=True)
def roll(input: Spec, shifts: Any, dims: Any = None) -> Spec:
    if dims is not SOMETHING and dims is not None and 0 not in input.dims:
        found = [position(dim, input.rank) for dim in listed(dims)]
        if shifts is not SOMETHING and found and len(listed(shifts)) != len(found):
            raise ShapeError(f"{len(listed(shifts))} shifts are given for {len(found)} axes")
    return like(input)


@torch.function("rot90", method=True)
def rot90(input: Spec, k: Any = 1, dims: Any = (0, 1)) -> Spec:
    need_rank(input, 2)
    plane = positions(dims, input.rank)
    odd = k % 2 if isinstance(k, int) else choose((0, 1))
    return transpose(input, plane[0], plane[-1]) if odd else like(input)


@torch.function("narrow", method=True)
def narrow(input: Spec, dim: Any, start: Any, length: Extent) -> Spec:
    need_rank(input, 1)
    axis = position(dim, input.rank)
    room = -start if isinstance(start, int) and start < 0 else input.dims[axis]
    if isinstance(start, int) and start > 0:
        room -= start
    no_more(length, room, "the length")
    return resized(input, axis, [as_size(length)])


@torch.method("unfold")
def unfold(input: Spec, dimension: Any, size: Extent, step: Extent) -> Spec:
    axis = position(dimension, input.rank)
    if not input.rank:
        return Spec([as_size(size)], input.kind)
    no_more(size, input.dims[axis], "the size")
    if step == 0:
        raise ShapeError("the step cannot be 0")
    windows = resized(input, axis, [(input.dims[axis] - size) // step + 1])
    return Spec([*windows.dims, as_size(size)], input.kind)


@torch.function("diagonal", method=True)
def diagonal(input: Spec, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Spec:
    return diagonals.diagonal(input, offset, position(dim1, input.rank), position(dim2, input.rank))


@torch.function("diag", method=True)
def diag(input: Spec, diagonal: Any = 0) -> Spec:
    return diagonals.diag(input, diagonal)


@torch.function("diagflat", method=True)
def diagflat(input: Spec, offset: Any = 0) -> Spec:
    return diagonals.diag(resizing.flatten(input), offset)


@torch.function("diag_embed", method=True)
def diag_embed(input: Spec, offset: Any = 0, dim1: Any = -2, dim2: Any = -1) -> Spec:
    need_rank(input, 1)
    square = diagonals.diag(Spec(input.dims[-1:], input.kind), offset)
    return movedim(Spec([*input.dims[:-1], *square.dims], input.kind), (-2, -1), (dim1, dim2))


@torch.function("view_as_real")
def view_as_real(input: Spec) -> Spec:
    return Spec([*input.dims, 2], Kind.FLOAT)


@torch.function("view_as_complex")
def view_as_complex(input: Spec) -> Spec:
    need_rank(input, 1)
    unify(input.dims[-1], 2, "the last dim and a complex number's parts")
    return Spec(input.dims[:-1], Kind.COMPLEX)


def _enter_at_least(rank: int) -> None:
    @torch.function(f"atleast_{rank}d")
    def at_least(input: Any) -> Spec:
        if not isinstance(input, Spec):
            raise Undecided  # a sequence gives a tuple
        return joining.at_least(rank)(input)


for _rank in (1, 2, 3):
    _enter_at_least(_rank)
