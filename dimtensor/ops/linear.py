"""The two ops that hold most of a model's weights: the linear map and the lookup of rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from dimtensor import kernels
from dimtensor.core.devices import checked
from dimtensor.core.layout import Cache, Layout
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import ACTIVE, OPEN_TAPES, op
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import AnyTensor, IntTensor, Tensor, with_layout
from dimtensor.dims import ShapeIndexError
from dimtensor.ops.fused import as_rows, gradient_kernel, narrowed, widened
from dimtensor.ops.indexing import unindex
from dimtensor.shapes.rules import layers as rules

__all__ = ["embedding", "linear"]

F = TypeVar("F", bound=Callable[..., Any])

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
    *,
    transposed: bool = False,
) -> Array | None:
    """`activation(x @ weight.T + bias) + residual` in one kernel, or None if none applies.

    The tensors hold NumPy data, and their shapes are already checked: `weight` is `[Out, In]`, or
    `[In, Out]` if `transposed`, `bias` is `[Out]`, and `residual` has the shape of the result.
    A weight that is a parameter is packed where it may be.
    """
    data = x._data
    if data.dtype != _FLOAT32:
        return None
    if isinstance(weight, Parameter):
        matrix = weight._for_product(transposed)
    else:
        matrix = weight._data.T if transposed else weight._data
    # Packing 16-bit weights for this one call takes half the memory of widening them.
    if matrix.dtype.itemsize == 2 and not isinstance(matrix, kernels.PackedMatrix):
        matrix = kernels.pack(matrix) or matrix
    shift = None if bias is None else bias._data
    if shift is not None and shift.itemsize == 2:
        shift = shift.astype(_FLOAT32)
    return kernels.linear(
        data, matrix, shift, activation, None if residual is None else residual._data
    )


def _linear(x: Any, /, weight: Any, bias: Any = None) -> Array | None:
    if isinstance(x, Tensor) and isinstance(weight, Tensor) and isinstance(bias, _OPTIONAL):
        return native_linear(x, weight, bias)
    return None


def _input_gradient(g: Tensor, weight: Tensor) -> Any:
    return linear(g, weight.T)


def _weight_gradient(g: Tensor, x: Tensor) -> Any:
    columns, rows = _matrix(g).T, _matrix(x)
    found = gradient_kernel(kernels.matmul, columns, rows)  # BLAS's threads would fight the pool's
    return columns @ rows if found is None else found


def _quick_on_packed_weights(general: F) -> F:
    """Repeat a call that has been checked in a few steps: most ops of a decoded token are this."""
    seen: Cache[object, Layout] = Cache()

    @functools.wraps(general)
    def entry(x: Any, /, weight: Any, bias: Any = None) -> Any:
        held = weight._packed if type(weight) is Parameter else None
        plain = isinstance(x, Tensor) and isinstance(bias, _OPTIONAL)
        if held is None or held[1] or not plain or ACTIVE.get() is not None or OPEN_TAPES:
            return general(x, weight, bias)
        case = x._spec, weight._spec, None if bias is None else bias._spec
        if (layout := seen.get(case)) is not None:
            weight._uses += 1
            data = kernels.linear(x._data, held[0], None if bias is None else bias._data)
            if data is not None:
                return with_layout(data, layout)
        result = general(x, weight, bias)
        seen.keep(case, result._spec)
        return result

    return cast(F, entry)


@_quick_on_packed_weights
@op(
    rules.linear,
    native=_linear,
    grad={
        "x": _input_gradient,
        "weight": _weight_gradient,
        "bias": lambda g: _matrix(g).sum(axis=0),
    },
)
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


def _summed_by_id(g: Array, ids: Array, count: int) -> Array:
    """For each id below `count`, the sum of the rows of `g` that have it."""
    total = np.zeros((count, g.shape[1]), g.dtype)
    order = np.argsort(ids, kind="stable")
    present, starts = np.unique(ids[order], return_index=True)
    total[present] = np.add.reduceat(g[order], starts, axis=0)
    return total


def _embedding_gradient(
    xp: Any, g: Tensor, ids: Tensor, weight: Tensor, padding_idx: int | None
) -> Any:
    count, rows, ids = weight.shape[0], _matrix(g), ids.reshape(math.prod(ids.shape))
    if padding_idx is not None:
        rows = xp.where(ids[:, None] == padding_idx % count, 0.0, rows)
    if (total := gradient_kernel(_summed_by_id, rows, ids, count)) is not None:
        return total
    return unindex(rows, (count, rows.shape[1]), (ids,))


def _rows(ids: Any, /, weight: Any, padding_idx: int | None = None) -> Array | None:
    """A table that is also a packed weight, as under a tied head, stays packed."""
    if not (isinstance(ids, Tensor) and isinstance(weight, Tensor)):
        return None
    count, index = weight.shape[0], ids._data
    if padding_idx is not None:
        check_padding_idx(padding_idx, count)
    held = weight._packed if isinstance(weight, Parameter) else None
    if held is not None and not held[1]:
        rows = held[0].gather(index)
    else:  # as unsigned, a negative id is too large as well
        fits = index.dtype == np.int64 and index.size and index.view(np.uint64).max() < count
        rows = weight._data.take(index, axis=0) if fits else None
    if rows is None:
        check_ids(NUMPY, index, count)
    return widened(NUMPY, rows)


@op(rules.embedding, native=_rows, grad={"weight": _embedding_gradient})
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
