"""The sum, the mean or the maximum of each bag of rows of a table."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from dimtensor.backends.devices import checked
from dimtensor.core.arguments import unwrap
from dimtensor.core.facts import count, dims_of
from dimtensor.core.fast import always
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, op, op_of
from dimtensor.core.tensor import AnyTensor, IntTensor, Tensor, tensor
from dimtensor.dims import ShapeError, ShapeIndexError
from dimtensor.ops.accumulation import total as total_of
from dimtensor.ops.fused import widened
from dimtensor.ops.indexing.scatter import scatter_add
from dimtensor.ops.neural.linear import check_ids, check_padding_idx, embedding
from dimtensor.shapes.cases import truth
from dimtensor.shapes.rules import layers as rules
from dimtensor.shapes.rules.basics import tensor_spec, unify_shapes
from dimtensor.shapes.spec import Kind, KindError, Spec

__all__ = ["embedding_bag"]

Mode: TypeAlias = Literal["sum", "mean", "max"]


def check_mode(mode: str) -> None:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', got {mode!r}")


def _rule(
    ids: Any, weight: Any, offsets: Any, per_sample_weights: Any, include_last_offset: Any, **_: Any
) -> Spec:
    width = rules.embedding(ids, weight).dims[-1]
    if per_sample_weights is not None:
        shares = rules.floats(per_sample_weights, "per_sample_weights")
        unify_shapes(ids.dims, shares.dims, "per_sample_weights has one weight for each id")
    if offsets is None:
        return Spec((rules.of_rank(ids, "bags, ids", "without offsets, ids")[0], width), Kind.FLOAT)
    if tensor_spec(offsets).kind not in (Kind.INT, Kind.ANY):
        raise KindError("offsets must be integers; convert them with astype")
    rules.of_rank(ids, "ids", "with offsets, ids")
    (bags,) = rules.of_rank(offsets, "bags", "offsets")
    if truth(include_last_offset):
        if bags == 0:
            raise ShapeError("with include_last_offset, there must be at least one offset")
        bags -= 1
    return Spec((bags, width), Kind.FLOAT)


def _check_places(xp: Namespace, steps: Array) -> None:
    if xp.any(steps < 0):
        raise ShapeIndexError(
            "embedding_bag: offsets must start at 0, and ascend to at most the number of ids"
        )


class _Bags:
    """The ids in a row, each with its bag. One that is padding, or in no bag, is not `real`."""

    def __init__(
        self, xp: Namespace, ids: Array, weight: Array, offsets: Array, last: bool, padding: Any
    ) -> None:
        self.xp, total = xp, math.prod(ids.shape)
        self.ids = xp.reshape(xp.astype(ids, xp.int64), (total,))
        self.weight, self.dtype = weight, np.result_type(weight.dtype, np.float32)
        self.places: Array = xp.arange(total, device=ids.device)
        end: Array = xp.full((1,), total, dtype=xp.int64, device=ids.device)
        if offsets is None:
            edges: Array = xp.arange(ids.shape[0] + 1, device=ids.device) * ids.shape[1]
        else:
            given: Array = xp.astype(offsets, xp.int64)
            ends: Array = xp.concat([given, end])
            steps = xp.concat([-xp.abs(given[:1]), ends[1:] - given])
            # A lazy array is checked only if what follows is computed from it.
            given = given + 0 * checked(xp, steps, _check_places)[: given.shape[0]]
            edges = given if last else xp.concat([given, end])
        self.starts, self.count = edges[:-1], edges.shape[0] - 1
        self.bags: Array = xp.searchsorted(edges[1:], self.places, side="right")
        real = self.bags < self.count
        if padding is not None:
            check_padding_idx(padding, weight.shape[0])
            real = real & (self.ids != padding % weight.shape[0])
        self.real = real[:, None]

    @functools.cached_property
    def rows(self) -> Array:
        return op_of(embedding).body(self.xp, self.ids, self.weight)

    def sum(self, rows: Array) -> Array:
        kept = self.xp.where(self.real, rows, 0.0)
        return scatter_add(self.xp, (self.count + 1, rows.shape[1]), (self.bags,), kept)[:-1, :]

    def sizes(self) -> Array:
        return self.sum(self.xp.astype(self.real, self.dtype))

    def max(self, rows: Array, least: Any = -math.inf) -> Array:
        """Each run's maximum reaches its first row by doubling. An empty bag gets any value."""
        xp, total = self.xp, rows.shape[0]
        rows = xp.where(self.real, rows, least)
        for step in (2**i for i in range(max(total - 1, 0).bit_length())):
            same = (self.bags[step:] == self.bags[:-step])[:, None]
            if xp is NUMPY and not same.any():
                break
            larger = xp.maximum(rows[:-step, :], xp.where(same, rows[step:, :], least))
            rows = xp.concat([larger, rows[-step:, :]])
        return xp.take(self._with_blank(rows), self.starts, axis=0)

    def spread(self, per_bag: Array) -> Array:
        """For each id, its bag's row, or zeros if it is not real."""
        rows = self.xp.take(self._with_blank(per_bag), self.bags, axis=0)
        return self.xp.where(self.real, rows, self.xp.zeros_like(rows))

    def _with_blank(self, rows: Array) -> Array:
        blank = self.xp.zeros((1, rows.shape[1]), dtype=rows.dtype, device=rows.device)
        return self.xp.concat([rows, blank])

    def column(self, shares: Array) -> Array:
        return self.xp.reshape(self.xp.astype(shares, self.dtype), (self.ids.shape[0], 1))


def _by_size(
    ids: Array,
    /,
    weight: Array,
    offsets: Array = None,
    *,
    mode: Mode = "mean",
    per_sample_weights: Array = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array | None:
    """Bags of one size are one block of rows, and N ids make fewer than `sqrt(2N)` sizes."""
    if per_sample_weights is not None or mode not in get_args(Mode):
        return None
    bags = _Bags(NUMPY, ids, weight, offsets, include_last_offset, padding_idx)
    check_ids(NUMPY, bags.ids, len(weight))
    real = bags.real[:, 0]
    ids, sizes = bags.ids[real], np.bincount(bags.bags[real], minlength=bags.count)
    starts, result = np.cumsum(sizes) - sizes, np.zeros((bags.count, weight.shape[1]), bags.dtype)
    for size in np.unique(sizes[sizes > 0]).tolist():
        chosen = np.flatnonzero(sizes == size)
        rows = widened(NUMPY, weight.take(ids[starts[chosen, None] + np.arange(size)], axis=0))
        pooled = rows.max(axis=1) if mode == "max" else total_of(NUMPY, rows, axis=1)
        result[chosen] = pooled / size if mode == "mean" else pooled
    return result


def _gradients(
    g: Any,
    ids: Any,
    weight: Any,
    offsets: Any,
    mode: Mode,
    per_sample_weights: Any,
    include_last_offset: bool,
    padding_idx: int | None,
    wanted: Any,
) -> Any:
    xp, g = g._spec.xp, g._data
    bags = _Bags(xp, ids._data, weight._data, unwrap(offsets), include_last_offset, padding_idx)
    each = bags.spread(g / xp.clip(bags.sizes(), 1.0, None) if mode == "mean" else g)
    if mode == "max":  # of equal values, the first gets it all
        earliness, none = -bags.places[:, None], -bags.rows.shape[0]
        best = xp.where(bags.rows == bags.spread(bags.max(bags.rows)), earliness, none)
        each = xp.where(earliness == bags.spread(bags.max(best, none)), each, 0.0)
    of_shares = None
    if per_sample_weights is not None:
        products = xp.where(bags.real, each * bags.rows, 0.0)
        of_shares = tensor(xp.reshape(xp.sum(products, axis=1), ids.shape))
        each = each * bags.column(per_sample_weights._data)
    of_weight = tensor(scatter_add(xp, weight.shape, (bags.ids,), each)) if wanted[0] else None
    return of_weight, of_shares


@op(
    _rule,
    Does.COMPUTE,
    fast=always(_by_size),
    grad={("weight", "per_sample_weights"): _gradients},
    cost=lambda out, ids, weight, **_: count(ids) * dims_of(weight)[1],
    dtype=lambda _, weight, **others: np.result_type(weight.dtype, np.float32),
)
def embedding_bag(
    xp: Namespace,
    ids: IntTensor,
    /,
    weight: Tensor,
    offsets: IntTensor | None = None,
    *,
    mode: Mode = "mean",
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> AnyTensor:
    """For each bag of ids, the sum, mean or maximum of their rows of `weight` `[V, D]`.

    Each row of `ids` `[B, N]` is a bag. Or `ids` is `[N]`, and `offsets` `[B]` says where each bag
    starts; with `include_last_offset`, one more says where the last ends. The result is `[B, D]`.
    `padding_idx` does not count, and an empty bag gives zeros. `per_sample_weights`, for "sum",
    has a factor for each id.

    >>> table = dt.asarray([[1.0], [2.0], [4.0]])
    >>> dt.nn.embedding_bag(dt.asarray([0, 1, 2]), table, dt.asarray([0, 2, 2])).tolist()
    [[1.5], [0.0], [4.0]]
    """
    check_mode(mode)
    if per_sample_weights is not None and mode != "sum":
        raise ValueError("embedding_bag: per_sample_weights are for mode='sum'")
    bags = _Bags(xp, ids, weight, offsets, include_last_offset, padding_idx)
    if mode == "max":
        return xp.where(bags.sizes() > 0, bags.max(bags.rows), 0.0)
    shares = per_sample_weights
    total: AnyTensor = bags.sum(bags.rows if shares is None else bags.rows * bags.column(shares))
    return total / xp.clip(bags.sizes(), 1.0, None) if mode == "mean" else total
