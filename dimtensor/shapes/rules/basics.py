"""The pieces that rules are made of: DimEq with a reason, axes, sizes and dtype kinds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from dimtensor.dims import ConstDim, Dim, ShapeError, ShapeIndexError, contrast
from dimtensor.shapes.algebra import Need, Negated, Poly, needing
from dimtensor.shapes.cases import choose, warn
from dimtensor.shapes.spec import Kind, KindError, Spec, show
from dimtensor.shapes.unknown import SOMETHING, UNKNOWN, Extent, Symbolic, Undecided


def unify(a: Extent, b: Extent, what: str, hint: str = "", need: Need = Need.EQUAL) -> Extent:
    """The dim that both are, by DimEq. `what` names the two in the error: "the inner dims"."""
    dim = a if isinstance(a, (Dim, Symbolic)) else ConstDim(a)
    try:
        result = dim.dim_eq(b)
    except ShapeError:
        if not hint and isinstance(a, int) and a == b:
            hint = "if they are the same axis, rename one with realize"
        reason = f"{what} differ, {show(a)} and {show(b)}"
        if isinstance(a, Dim) and isinstance(b, Dim):
            reason = f"{what} differ, {contrast(a, b)}"
        raise needing(ShapeError(f"{reason}; {hint}" if hint else reason), need) from None
    if isinstance(a, Poly) and isinstance(b, Poly) and _reordered(a.factors, b.factors):
        warn(
            "shape-order",
            f"{what} were merged in different orders, {show(a)} and {show(b)}; "
            "swap the axes of one before merging them",
        )
    return result


def square_side(rows: Extent, columns: Extent) -> Extent:
    return unify(rows, columns, "the matrix must be square, but its last two dims", "", Need.SQUARE)


def _reordered(a: tuple[Extent, ...], b: tuple[Extent, ...]) -> bool:
    return a != b and sorted(map(show, a)) == sorted(map(show, b))


def unify_shapes(a: Sequence[Extent], b: Sequence[Extent], hint: str = "") -> list[Extent]:
    """The shape that both are, with no broadcasting."""
    if len(a) != len(b):
        reason = f"the ranks differ, {len(a)} and {len(b)}"
        raise ShapeError(f"{reason}; {hint}" if hint else reason)
    pairs = enumerate(zip(a, b, strict=True))
    return [unify(x, y, f"the dims of axis {axis}", hint) for axis, (x, y) in pairs]


def product(dims: Iterable[Extent]) -> Extent:
    """The number of elements in a shape. A single dim keeps its name."""
    dims = list(dims)
    return functools.reduce(operator.mul, dims) if dims else ConstDim(1)


def unmerged(dim: Extent) -> Extent:
    """`dim` without its memory of the axes that were merged into it, or of a minus sign."""
    return (
        Poly(dim.terms)
        if isinstance(dim, Negated) or (isinstance(dim, Poly) and dim.factors)
        else dim
    )


def need_rank(x: Spec, least: int, what: str = "the input") -> None:
    """Raise unless `x` has at least so many axes."""
    if x.rank < least:
        raise ShapeError(f"{what} needs at least {least} {'axis' if least == 1 else 'axes'}")


def axis_index(axis: Any, rank: int) -> int:
    """An axis as a position in `range(rank)`. One that is not known is tried in each position."""
    if isinstance(axis, Symbolic) and rank:
        return choose(range(rank))
    position = operator.index(axis)
    if not -rank <= position < rank:
        raise ShapeIndexError(f"axis {position} is out of range for rank {rank}")
    return position % rank


def axis_indices(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all, as distinct positions in `range(rank)`."""
    if axes is None:
        return tuple(range(rank))
    positions: list[int] = []
    for axis in listed(axes):
        if (position := axis_index(axis, rank)) in positions:
            raise ShapeError(f"axis {position} is given twice")
        positions.append(position)
    return tuple(positions)


def as_size(value: Any) -> Extent:
    """An argument that gives a size. One read from a tensor depends on the data."""
    scalar = isinstance(value, Spec) and not value.dims and value.kind in (Kind.INT, Kind.ANY)
    if scalar or value is SOMETHING:
        return UNKNOWN
    if isinstance(value, Symbolic):
        return unmerged(value)
    if not isinstance(value, int):
        raise KindError(f"a size must be an int, got {value!r}")
    if value < 0:
        raise ShapeError(f"a size cannot be negative, got {value}")
    return value if isinstance(value, Dim) else ConstDim(value)


def as_shape(shape: Any) -> list[Extent]:
    """An argument that gives a shape: one size, or a sequence of them."""
    return [as_size(size) for size in listed(shape)]


def listed(value: Any) -> list[Any]:
    """The items of an argument that is one value or a sequence of them."""
    if value is SOMETHING:
        raise Undecided
    return list(value) if isinstance(value, tuple | list) else [value]


def is_one(dim: Extent) -> bool:
    """Whether a dim is certain to stretch: it is 1, and has no name."""
    return isinstance(dim, int) and dim == 1 and not (isinstance(dim, Dim) and dim.name)


def dtype_kind(dtype: Any, default: Kind) -> Kind:
    """The kind that a `dtype=` argument asks for."""
    if dtype is None:
        return default
    if isinstance(dtype, str):
        name = dtype.removeprefix("u").removeprefix("bf").rstrip("0123456789").upper()
        return Kind.__members__.get(name, Kind.ANY)
    return dtype if isinstance(dtype, Kind) else Kind.ANY


def promoted(*kinds: Kind) -> Kind:
    """The kind of a sum or a product of operands of these kinds."""
    return max(kinds)


def floating(*kinds: Kind) -> Kind:
    """The kind of a result that is never whole, such as a quotient or a mean."""
    return max(*kinds, Kind.FLOAT)


def tensor_spec(value: Any) -> Spec:
    """An argument that must be a tensor."""
    if value is SOMETHING:
        raise Undecided
    if not isinstance(value, Spec):
        raise KindError(f"expected a tensor, got {value!r}; convert it with asarray")
    return value
