"""The two ops that hold most of a model's weights: the linear map and the lookup of rows."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dimtensor import kernels
from dimtensor.backends.devices import checked
from dimtensor.core.facts import (
    like,
    over_last_axis,
)
from dimtensor.core.fast import OnTensors
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import AnyTensor, IntTensor, Tensor
from dimtensor.dims import ShapeIndexError
from dimtensor.ops.accumulation import total
from dimtensor.ops.fused import as_rows, at_least_float32, narrowed, widened
from dimtensor.ops.indexing.scatter import scatter_add
from dimtensor.shapes.rules import layers as rules
from dimtensor.shapes.spec import Spec
from dimtensor.system.forks import uses_blas

__all__ = ["embedding", "linear"]

_FLOAT32 = np.dtype(np.float32)
_OPTIONAL = (Tensor, type(None))


def _matrix(x: Tensor) -> Tensor:
    return x.reshape(as_rows(x))


def native_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: kernels.Activation | None = None,
    residual: Tensor | None = None,
    transposed: bool = False,
) -> Array | None:
    """`activation(x @ weight.T + bias) + residual` in one kernel, or None if none applies.

    The tensors hold NumPy data, and their shapes are already checked: `weight` is `[Out, In]`, or
    `[In, Out]` if `transposed`, `bias` is `[Out]`, and `residual` has the shape of the result.
    A weight that is a parameter is packed where it may be.
    """
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor) and isinstance(bias, _OPTIONAL)):
        return None
    if x._spec.dtype != _FLOAT32:
        return None
    if isinstance(weight, Parameter):
        matrix = weight._for_product(transposed)
    else:
        matrix = weight._data.T if transposed else weight._data
    # Packing 16-bit weights for this one call takes half the memory of widening them.
    if isinstance(matrix, np.ndarray) and matrix.itemsize == 2:
        matrix = kernels.pack(matrix) or matrix
    shift = None if bias is None else bias._data
    if shift is not None and shift.itemsize == 2:
        shift = shift.astype(_FLOAT32)
    return kernels.linear(
        x._data, matrix, shift, activation, None if residual is None else residual._data
    )


def linear_launch(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: kernels.Activation | None = None,
    residual: Any = None,
    transposed: bool = False,
) -> Any:
    """How to repeat `native_linear`, for stand-ins. Outside a plan, only on a packed weight."""
    plain = bias is None or getattr(bias, "dtype", None) == _FLOAT32
    if not (plain and type(x) is type(weight) is kernels.StandIn):
        return None
    if weight.planned and not weight.packed:
        operands: Any = x, weight if transposed else weight.T, bias, activation, residual
        return kernels.matmul(*operands)
    if weight.transposed != transposed:
        return None
    attribute = "_settled_transpose" if transposed else "_settled"
    shape = weight.shape[::-1] if transposed else weight.shape
    settled = kernels.StandIn(weight.place, attribute, shape, count=2)
    return kernels.linear_launch(x, settled, bias, activation, residual)


def _on_packed_weights(x: Any, weight: Any, bias: Any = None) -> OnTensors:
    return OnTensors(native_linear, linear_launch(x, weight, bias))


def _input_gradient(g: Tensor, weight: Tensor) -> Any:
    return linear(g, weight.T)


def _weight_gradient(g: Tensor, x: Tensor) -> Any:
    return linear(_matrix(g).T, _matrix(x).T)  # `@` would wake BLAS's threads beside the pool's


@op(
    lambda x: Spec(x.dims[-1:], x.kind),
    Does.REDUCE,
    grad=Grad.MISSING,
    fast=kernels.column_sums,
    dtype=at_least_float32,
)
def column_sums(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """The sum over all axes but the last."""
    return total(xp, xp.reshape(widened(xp, x), as_rows(x)), 0)


@op(
    rules.linear,
    Does.COMPUTE,
    fast=_on_packed_weights,
    grad={
        "x": _input_gradient,
        "weight": _weight_gradient,
        "bias": lambda g: column_sums(g),
    },
    cost=over_last_axis,
    dtype=like("x"),
)
@uses_blas
def linear(xp: Namespace, x: Tensor, /, weight: Tensor, bias: Tensor | None = None) -> AnyTensor:
    """`x @ weight.T + bias`: from `[*B, In]`, `[Out, In]` and `[Out]` to `[*B, Out]`.

    A weight that is stored as float16 or bfloat16 takes float32 input.

    >>> dt.nn.linear(dt.zeros((Batch(2), 3)), dt.zeros((5, 3))).dims
    (Batch(2), Const(5))
    """
    rows = xp.reshape(widened(xp, x), as_rows(x))  # one GEMM, where matmul would loop over a batch
    y: Array = xp.matmul(rows, xp.matrix_transpose(widened(xp, weight)))
    if bias is not None:
        y += widened(xp, bias)
    return xp.reshape(narrowed(xp, y, x), (*x.shape[:-1], weight.shape[0]))


@op(
    lambda g, count, **_: Spec((count, g.dims[-1]), g.kind),
    Does.COMPUTE,
    grad=Grad.MISSING,
    fast=kernels.lookup_backward,
)
def embedding_backward(
    xp: Namespace, g: Tensor, ids: IntTensor, count: int, skipped: int, /
) -> AnyTensor:
    """For each id below `count` but `skipped`, the sum of the rows of `g` that have it."""
    rows, flat = xp.reshape(g, as_rows(g)), xp.reshape(ids, (math.prod(ids.shape),))
    if skipped >= 0:
        rows = xp.where(flat[:, None] == skipped, 0.0, rows)
    if xp is not NUMPY:
        return scatter_add(xp, (count, rows.shape[1]), (flat,), rows)  # type: ignore[no-any-return]
    sums: Array = np.zeros((count, rows.shape[1]), rows.dtype)
    order = np.argsort(flat, kind="stable")
    present, starts = np.unique(flat[order], return_index=True)
    sums[present] = np.add.reduceat(rows[order], starts, axis=0)
    return sums  # type: ignore[no-any-return]


def _embedding_gradient(g: Tensor, ids: Any, weight: Tensor, padding_idx: int | None) -> Any:
    count = weight.shape[0]
    return embedding_backward(g, ids, count, -1 if padding_idx is None else padding_idx % count)


def _rows(ids: Any, /, weight: Any, padding_idx: int | None = None) -> Array | None:
    """A table that is packed, as one that is quantized or under a tied head, stays so."""
    if not (isinstance(ids, Tensor) and isinstance(weight, Tensor)):
        return None
    count, index = weight._spec.shape[0], ids._data
    if padding_idx is not None:
        check_padding_idx(padding_idx, count)
    if isinstance(weight, Parameter) and weight._quantized:
        weight._for_product(False)  # which takes it back to its levels after a read
    held = weight._packed if isinstance(weight, Parameter) else None
    if held is not None and not held[1]:
        rows = held[0].gather(index)
        if rows is None:
            check_ids(NUMPY, index, count)
        return widened(NUMPY, rows)
    table = weight._data
    return kernels.lookup(table, index) if table.flags.aligned else None


def _fast_rows(ids: Any, /, weight: Any, padding_idx: int | None = None) -> OnTensors:
    planned = kernels.are_planned(ids, weight)
    launch: Any = None
    if planned and not weight.packed:
        launch = kernels.lookup(weight, ids)
    elif planned and not weight.transposed:
        launch = kernels.gather_launch(ids, weight.shape, weight.member("_settled", count=2))
    return OnTensors(_rows, launch)


@op(
    rules.embedding,
    Does.COMPUTE,
    fast=_fast_rows,
    grad={"weight": _embedding_gradient},
    dtype=at_least_float32,
)
def embedding(
    xp: Namespace, ids: IntTensor, /, weight: Tensor, padding_idx: int | None = None
) -> AnyTensor:
    """The rows of `weight` `[V, D]` that `ids` `[*B]` name, as `[*B, D]`.

    An id outside `range(V)` is an error. The row `padding_idx` gets no gradient. Rows that are
    stored as float16 or bfloat16 come back as float32.

    >>> dt.nn.embedding(dt.asarray([2, 0]), dt.asarray([[1.0], [2.0], [3.0]])).tolist()
    [[3.0], [1.0]]
    """
    count, width = weight.shape
    flat = xp.reshape(ids, (math.prod(ids.shape),))
    flat = checked(xp, flat, functools.partial(check_ids, count=count))
    if padding_idx is not None:
        check_padding_idx(padding_idx, count)
    rows = xp.take(weight, xp.astype(flat, xp.int64, copy=False), axis=0)
    return xp.reshape(widened(xp, rows), (*ids.shape, width))


def check_ids(xp: Namespace, ids: Array, count: int) -> None:
    """Raise unless every id is in `range(count)`."""
    for extreme in (xp.min(ids), xp.max(ids)) if math.prod(ids.shape) else ():
        if not 0 <= int(extreme) < count:
            raise ShapeIndexError(
                f"embedding: the id {int(extreme)} is out of range for a table of {count} rows"
            )


def check_padding_idx(padding_idx: int, count: int) -> None:
    if not -count <= padding_idx < count:
        raise ShapeIndexError(
            f"embedding: padding_idx {padding_idx} is out of range for a table of {count} rows"
        )
