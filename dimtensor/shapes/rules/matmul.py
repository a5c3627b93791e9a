"""The rules of matrix products and attention."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import equal
from dimtensor.shapes.rules.basics import (
    as_size,
    axis_index,
    axis_indices,
    floating,
    listed,
    need_rank,
    promoted,
    tensor_spec,
    unify,
)
from dimtensor.shapes.rules.broadcasting import broadcast, broadcast_operands, stretch
from dimtensor.shapes.spec import Kind, KindError, Spec, operand, show, show_shape
from dimtensor.shapes.unknown import Extent


def matmul(x1: Any, x2: Any) -> Spec:
    """`[*B, M, K] @ [*B, K, N]`. The batches broadcast, and a vector lacks its M or its N."""
    a, b = operand(x1), operand(x2)
    if not (a.rank and b.rank):
        raise ShapeError("a scalar has no axis to multiply along; use * instead")
    inner = b.dims[max(b.rank - 2, 0)]
    transposed = b.rank > 1 and equal(a.dims[-1], b.dims[-1]) and not equal(a.dims[-1], inner)
    unify(a.dims[-1], inner, "the inner dims", "is .mT missing on the right?" * bool(transposed))
    try:
        batch = broadcast(a.dims[:-2], b.dims[:-2])
    except ShapeError as reason:
        batches = f"{show_shape(a.dims[:-2])} and {show_shape(b.dims[:-2])}"
        raise ShapeError(f"the batches {batches} do not broadcast: {reason}") from None
    return Spec((*batch, *a.dims[-2:-1], *b.dims[1:][-1:]), promoted(a.kind, b.kind))


def gemm(a: Any, b: Any, z: Any, **_: Any) -> Spec:
    """`a @ b` and `z` broadcast against each other."""
    product = matmul(a, b)
    if z is None:
        return Spec(product.dims, floating(product.kind))
    return Spec(broadcast_operands(product, z), floating(product.kind, operand(z).kind))


def attention(
    q: Spec, k: Spec, v: Spec, mask: Any, key_mask: Any, bias: Any, window: Any, **_: Any
) -> Spec:
    """q `[*B, H, Q, Dh]`, k `[*B, G, K, Dh]` and v `[*B, G, K, Dv]` give `[*B, H, Q, Dv]`."""
    if not tensor_spec(q).rank == tensor_spec(k).rank == tensor_spec(v).rank >= 3:
        raise ShapeError("q, k and v must all be (*batch, heads, length, head size)")
    if Kind.COMPLEX in (q.kind, k.kind, v.kind):
        raise KindError("q, k and v must be real")
    if window is not None and isinstance(size := as_size(window), int) and size < 1:
        raise ShapeError("window must be at least 1, or None for all the keys")
    batch = [
        unify(unify(a, b, "the batch dims of q and k"), c, "the batch dims of q and v")
        for a, b, c in zip(q.dims[:-3], k.dims, v.dims, strict=False)
    ]
    heads, queries, head_size = q.dims[-3:]
    groups = unify(k.dims[-3], v.dims[-3], "the heads of k and v")
    keys = unify(k.dims[-2], v.dims[-2], "the lengths of k and v")
    unify(head_size, k.dims[-1], "the head sizes of q and k")
    if isinstance(heads, int) and isinstance(groups, int) and (not groups or heads % groups):
        raise ShapeError(f"the {show(groups)} heads of k do not divide the {show(heads)} of q")
    for name, value in (("mask", mask), ("key_mask", key_mask)):
        if value is not None and tensor_spec(value).kind not in (Kind.BOOL, Kind.ANY):
            fix = (
                "pass additive scores as bias" if value.kind is Kind.FLOAT else f"pass {name} != 0"
            )
            raise KindError(f"{name} must be a BoolTensor, True where to attend; {fix}")
    if bias is not None and tensor_spec(bias).kind in (Kind.BOOL, Kind.COMPLEX):
        raise KindError("bias is added to the scores and must be real; pass booleans as mask")
    for name, value in (("mask", mask), ("bias", bias)):
        if value is not None:
            _fits_scores(name, value, [*batch, heads, queries, keys])
    if key_mask is not None:
        if key_mask.rank != len(batch) + 1:
            raise ShapeError(f"key_mask must be (*batch, keys), {show_shape([*batch, keys])}")
        for axis, (have, want) in enumerate(zip(key_mask.dims, [*batch, keys], strict=True)):
            unify(have, want, f"axis {axis} of key_mask and (*batch, keys)")
    return Spec((*batch, heads, queries, v.dims[-1]), Kind.FLOAT)


def dropout_seeds(q: Spec, k: Spec) -> tuple[Spec, Spec]:
    """An int for each query and for each key. What does not fit is for `attention` to refuse."""
    return Spec(q.dims[:-1], Kind.INT), Spec(k.dims[-2:-1], Kind.INT)


def _fits_scores(name: str, value: Spec, scores: list[Extent]) -> None:
    if value.rank not in (2, len(scores)):
        forms = f"{show_shape(scores[-2:])} or {show_shape(scores)}"
        raise ShapeError(f"{name} must be {forms}; for padding, use key_mask")
    try:
        stretch(value.dims, scores)
    except ShapeError as reason:
        raise ShapeError(f"{name} must fit the scores, {show_shape(scores)}: {reason}") from None


def tensordot(x1: Any, x2: Any, axes: Any) -> Spec:
    """The axes of `x1`, then those of `x2`, that are not summed over."""
    a, b = operand(x1), operand(x2)
    left, right = contracted_axes(a.rank, b.rank, axes)
    for i, j in zip(left, right, strict=True):
        unify(a.dims[i], b.dims[j], f"the dims of the summed axes {i} and {j}")
    kept = [dim for i, dim in enumerate(a.dims) if i not in left]
    return Spec(
        kept + [d for j, d in enumerate(b.dims) if j not in right], promoted(a.kind, b.kind)
    )


def contracted_axes(rank1: int, rank2: int, axes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of each operand that `tensordot` sums over."""
    if not isinstance(axes, tuple | list):
        if not 0 <= axes <= min(rank1, rank2):
            raise ShapeError(f"cannot sum over {axes} axes")
        return tuple(range(rank1 - axes, rank1)), tuple(range(axes))
    if len(axes) != 2 or len(listed(axes[0])) != len(listed(axes[1])):
        raise ShapeError("axes must be a count, or two equally long sequences of axes")
    return axis_indices(axes[0], rank1), axis_indices(axes[1], rank2)


def dot(x1: Any, x2: Any) -> Spec:
    """The last axis of `x1` against the last but one, or the only one, of `x2`."""
    a, b = operand(x1), operand(x2)
    return tensordot(a, b, (-1, max(b.rank - 2, 0)) if a.rank and b.rank else 0)


def inner(x1: Any, x2: Any) -> Spec:
    """The last axis of `x1` against the last of `x2`."""
    a, b = operand(x1), operand(x2)
    return tensordot(a, b, (-1, -1) if a.rank and b.rank else 0)


def outer(x1: Any, x2: Any) -> Spec:
    """Two vectors make a matrix."""
    a, b = operand(x1), operand(x2)
    if a.rank != 1 or b.rank != 1:
        raise ShapeError("both operands must be vectors; flatten them first")
    return tensordot(a, b, 0)


def vecdot(x1: Any, x2: Any, axis: Any) -> Spec:
    """One axis of each, which does not broadcast, is summed over. The others broadcast."""
    a, b = operand(x1), operand(x2)
    need_rank(a, 1, "x1")
    need_rank(b, 1, "x2")
    if not isinstance(axis, int):
        axis = -1 - axis_index(axis, max(a.rank, b.rank)) if a.rank == b.rank else int(axis)
    left, right = list(a.dims), list(b.dims)
    summed = left.pop(axis_index(axis, a.rank)), right.pop(axis_index(axis, b.rank))
    unify(*summed, "the summed dims")
    return Spec(broadcast(left, right), promoted(a.kind, b.kind))


def kron(x1: Any, x2: Any) -> Spec:
    """Each dim is the product of the operands' dims, which line up from the last."""
    a, b = operand(x1), operand(x2)
    shared = min(a.rank, b.rank)
    leading = a.dims[: a.rank - shared] + b.dims[: b.rank - shared]
    products = [a.dims[axis] * b.dims[axis] for axis in range(-shared, 0)]
    return Spec((*leading, *products), promoted(a.kind, b.kind))
