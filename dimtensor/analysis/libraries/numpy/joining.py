"""The functions that join arrays, or cut one into several."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    arraylike,
    integer,
    into,
    kind_of,
    like,
    numpy,
)
from dimtensor.analysis.libraries.table import Effect, Operand, Specs
from dimtensor.shapes.rules import grids
from dimtensor.shapes.rules.basics import need_rank
from dimtensor.shapes.rules.shaping import joining
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Undecided


def _inputs(arrays: list[Spec]) -> list[Spec]:
    if not arrays:
        raise Undecided
    return [array or Spec((), Kind.ANY) for array in arrays]


def _typed(joined: Spec, dtype: Any, out: Any = None) -> Spec:
    return into(out, like(joined, kind_of(dtype, joined.kind)))


@numpy.function("concatenate concat")
def concatenate(
    arrays: Specs, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Spec:
    return _typed(joining.concat(_inputs(arrays), axis), dtype, out)


@numpy.function("stack", effect=Effect.ALIKE)
def stack(
    arrays: Specs, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Spec:
    return _typed(joining.stack(_inputs(arrays), integer(axis)), dtype, out)


def _enter_stack(names: str, rule: Callable[..., Spec]) -> None:
    @numpy.function(names)
    def stacked(tup: Specs, *, dtype: Any = None, casting: Any = None) -> Spec:
        return _typed(rule(_inputs(tup)), dtype)


_enter_stack("hstack", joining.stacked_along(1, 1))
_enter_stack("vstack", joining.stacked_along(0, 2))
_enter_stack("dstack", joining.stacked_along(2, 3))
_enter_stack("column_stack", joining.column_stack)


@numpy.function("append")
def append(arr: Spec, values: Spec, axis: Any = None) -> Spec:
    return concatenate([arr, values], axis)


def _depth(blocks: Any) -> int:
    return 1 + _depth(blocks[0]) if isinstance(blocks, list) and blocks else 0


def _leaves(blocks: Any) -> list[Spec]:
    if isinstance(blocks, list):
        return [leaf for item in blocks or [None] for leaf in _leaves(item)]
    return [arraylike(blocks)]


@numpy.function("block")
def block(arrays: Operand) -> Spec:
    """The innermost lists are joined along the last axis, the next along the one before it."""
    rank = max(_depth(arrays), *(leaf.rank for leaf in _leaves(arrays)))

    def joined(blocks: Any) -> Spec:
        if isinstance(blocks, list):
            return joining.concat(list(map(joined, blocks)), -_depth(blocks))
        leaf = arraylike(blocks)
        return Spec([*[1] * (rank - leaf.rank), *leaf.dims], leaf.kind)

    return joined(arrays)


def _pieces(key: Any) -> tuple[Any, ...]:
    if any(isinstance(entry, slice) and entry.stop is None for entry in grids.entries(key)):
        raise Undecided
    return tuple(e if isinstance(e, slice) else arraylike(e) for e in grids.entries(key))


@numpy.function("r_.__getitem__")
def rows(key: Operand) -> Spec:
    return grids.rows(_pieces(key))


@numpy.function("c_.__getitem__")
def columns(key: Operand) -> Spec:
    return grids.columns(_pieces(key))


@numpy.function("split")
def split(ary: Spec, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    return list(joining.split(ary, indices_or_sections, integer(axis)))


@numpy.function("array_split")
def array_split(ary: Spec, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    return list(joining.array_split(ary, indices_or_sections, integer(axis)))


@numpy.function("hsplit")
def hsplit(ary: Spec, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, int(ary.rank > 1))


@numpy.function("vsplit")
def vsplit(ary: Spec, indices_or_sections: Any) -> list[Any]:
    need_rank(ary, 2)
    return split(ary, indices_or_sections, 0)


@numpy.function("dsplit")
def dsplit(ary: Spec, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


@numpy.function("unstack")
def unstack(x: Spec, *, axis: Any = 0) -> tuple[Any, ...]:
    return joining.unstack(x, integer(axis))
