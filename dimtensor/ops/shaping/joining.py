"""Ops that join tensors, or cut one into views."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from dimtensor import kernels
from dimtensor.core.facts import by_trial
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import AnyTensor, Data, Operand, Tensor
from dimtensor.ops.indexing.keys import along, unindex
from dimtensor.ops.shaping.axes import raised
from dimtensor.shapes.rules.shaping import joining as rules
from dimtensor.shapes.spec import Kind, Spec

__all__ = [
    "append",
    "array_split",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]

Cuts: TypeAlias = int | Sequence[int] | Tensor


def alike(xp: Namespace, arrays: Sequence[Any]) -> Sequence[Array]:
    """The items as arrays whose promotion is dimtensor's."""
    dtypes = {getattr(item, "dtype", None) for item in arrays}
    if len(dtypes) == 1 and hasattr(arrays[0], "dtype"):
        return arrays
    operands = promote(xp, *arrays)
    dtype = xp.result_type(*operands)
    return [x if hasattr(x, "dtype") else xp.asarray(x, dtype=dtype) for x in operands]


def _unconcat(xp: Any, g: Any, arrays: Any, axis: int | None) -> Any:
    arrays = [xp.asarray(item) for item in arrays]
    sizes = [x.size if axis is None else x.shape[axis] for x in arrays]
    parts = xp.split(g, list(itertools.accumulate(sizes[:-1])), axis=axis or 0)
    if axis is not None:
        return parts
    return [part.reshape(x.dims) for part, x in zip(parts, arrays, strict=True)]


def _side_by_side(arrays: Any, axis: int | None = 0) -> Any:
    """Only in a plan are the items of a list stand-ins."""
    if not isinstance(arrays, tuple | list) or not 1 < len(arrays) < 4:
        return None
    planned = kernels.are_planned(*arrays)
    return kernels.join(*arrays) if planned and axis in (-1, arrays[0].ndim - 1) else None


@op(rules.concat, Does.MAKE, grad={"arrays": _unconcat}, fast=_side_by_side)
def concat(xp: Namespace, arrays: Sequence[Data], /, axis: int | None = 0) -> AnyTensor:
    """Join tensors along an axis that they have: `[P, D]` and `[T, D]` give `[P + T, D]`.

    With `axis=None` they are flattened first.

    >>> dt.concat([dt.zeros((Batch(2), 3)), dt.ones((Batch(2), 4))], axis=1).dims
    (Batch(2), Const(7))
    """
    return xp.concat(alike(xp, arrays), axis=axis)


concatenate = concat


@op(rules.stack, Does.MAKE, grad={"arrays": lambda xp, g, axis: xp.unstack(g, axis=axis)})
def stack(xp: Namespace, arrays: Sequence[Operand], /, axis: int = 0) -> AnyTensor:
    """Join tensors of one shape along a new axis: three of `[N]` give `[3, N]`."""
    return xp.stack(alike(xp, arrays), axis=axis)


@op(rules.append, Does.MAKE, grad=Grad.DERIVED)
def append(
    xp: Namespace, x: Operand, /, values: Operand | Sequence[Any], axis: int | None = None
) -> AnyTensor:
    """A new tensor of `x` and then `values`, both flattened unless `axis` is given."""
    return xp.concat(alike(xp, (x, values)), axis=axis)


def _stacked_along(xp: Namespace, arrays: Sequence[Any], axis: int, rank: int) -> AnyTensor:
    parts = [raised(xp, x, rank) for x in alike(xp, arrays)]
    return xp.concat(parts, axis=min(axis, parts[0].ndim - 1))


@op(rules.stacked_along(1, 1), Does.MAKE, grad=Grad.DERIVED)
def hstack(xp: Namespace, arrays: Sequence[Operand], /) -> AnyTensor:
    """Join along axis 1, or vectors end to end."""
    return _stacked_along(xp, arrays, 1, 1)


@op(rules.stacked_along(0, 2), Does.MAKE, grad=Grad.DERIVED)
def vstack(xp: Namespace, arrays: Sequence[Operand], /) -> AnyTensor:
    """Join along axis 0, where a vector is one row."""
    return _stacked_along(xp, arrays, 0, 2)


@op(rules.stacked_along(2, 3), Does.MAKE, grad=Grad.DERIVED)
def dstack(xp: Namespace, arrays: Sequence[Operand], /) -> AnyTensor:
    """Join along axis 2, where a matrix is one layer."""
    return _stacked_along(xp, arrays, 2, 3)


def as_columns(xp: Namespace, arrays: Sequence[Array]) -> list[Array]:
    """The arrays, with each vector or scalar as a matrix of one column."""
    return [xp.reshape(x, rules.column_shape(x.shape)) for x in arrays]


@op(rules.column_stack, Does.MAKE, grad=Grad.DERIVED)
def column_stack(xp: Namespace, arrays: Sequence[Operand], /) -> AnyTensor:
    """Join along axis 1, where a vector is one column: `[N]` and `[N, D]` give `[N, D + 1]`."""
    return xp.concat(as_columns(xp, alike(xp, arrays)), axis=1)


@op(rules.unstack, Does.VIEW, grad={"x": lambda xp, g, axis: xp.stack(g, axis=axis)})
def unstack(xp: Namespace, x: Tensor, /, axis: int = 0) -> tuple[AnyTensor, ...]:
    """The items along an axis, as views: `[3, N]` gives three of `[N]`."""
    data: Array = x
    return tuple(data[along(axis, x.ndim, i)] for i in range(x.shape[axis]))


def _slices(size: int, cuts: Any) -> list[slice]:
    if isinstance(cuts, list | tuple | range) or getattr(cuts, "shape", None):
        points = [int(cut) for cut in cuts]
    else:
        each, extra = divmod(size, int(cuts))
        points = [i * each + min(i, extra) for i in range(1, int(cuts))]
    return [slice(*pair) for pair in itertools.pairwise([None, *points, None])]


def _cut(x: Array, cuts: Any, axis: int, *, equal: bool = True) -> tuple[AnyTensor, ...]:
    if getattr(cuts, "shape", None) == ():  # a count in a tensor, which the rule could not check
        rules.split(Spec(x.shape, Kind.ANY), int(cuts), axis, equal=equal)
    return tuple(x[along(axis, x.ndim, part)] for part in _slices(x.shape[axis], cuts))


def _uncut(xp: Any, g: Any, x: Any, indices_or_sections: Any, axis: int) -> Any:
    shape = x.shape  # read out here, where the tape sees that it need not save `x`
    if sum(part.shape[axis] for part in g) == shape[axis]:
        return xp.concat(g, axis=axis)
    parts = zip(g, _slices(shape[axis], indices_or_sections), strict=True)  # they overlap
    return sum(unindex(part, shape, along(axis, len(shape), span)) for part, span in parts)


def _cut_again(x: Any, indices_or_sections: int, axis: int = 0) -> Any:
    if not isinstance(indices_or_sections, int):
        return None
    keys = [along(axis, x.ndim, part) for part in _slices(x.shape[axis], indices_or_sections)]
    return lambda x, *_, **__: tuple([x[key] for key in keys])


@op(rules.split, Does.VIEW, grad={"x": _uncut}, fast=_cut_again, sizes=by_trial)
def split(
    xp: Namespace, x: Data, /, indices_or_sections: Cuts, axis: int = 0
) -> tuple[AnyTensor, ...]:
    """Cut `x` along `axis` into so many equal parts, or at a sequence of indices.

    An axis `D` in three parts is `Div[D, Const[3]]`. PyTorch equivalent: `tensor_split`.

    >>> [part.dims for part in dt.split(dt.zeros((Batch(2), 6)), 2, axis=-1)]
    [(Batch(2), Const(3)), (Batch(2), Const(3))]
    """
    return _cut(x, indices_or_sections, axis)


@op(rules.array_split, Does.VIEW, grad={"x": _uncut}, sizes=by_trial)
def array_split(
    xp: Namespace, x: Data, /, indices_or_sections: Cuts, axis: int = 0
) -> tuple[AnyTensor, ...]:
    """As `split`, but the parts need not be equal: the first ones are longer by one."""
    return _cut(x, indices_or_sections, axis, equal=False)


@op(rules.hsplit, Does.VIEW, grad=Grad.DERIVED, sizes=by_trial)
def hsplit(xp: Namespace, x: Data, /, indices_or_sections: Cuts) -> tuple[AnyTensor, ...]:
    """`split` along axis 1, or along a vector's only axis."""
    return _cut(x, indices_or_sections, min(1, xp.asarray(x).ndim - 1))


@op(rules.vsplit, Does.VIEW, grad=Grad.DERIVED, sizes=by_trial)
def vsplit(xp: Namespace, x: Data, /, indices_or_sections: Cuts) -> tuple[AnyTensor, ...]:
    """`split` along axis 0."""
    return _cut(x, indices_or_sections, 0)


@op(rules.dsplit, Does.VIEW, grad=Grad.DERIVED, sizes=by_trial)
def dsplit(xp: Namespace, x: Data, /, indices_or_sections: Cuts) -> tuple[AnyTensor, ...]:
    """`split` along axis 2."""
    return _cut(x, indices_or_sections, 2)
