"""Ops that make a tensor from a shape. Without `dtype`, floats are as in `asarray`."""

from __future__ import annotations

from typing import Any

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.facts import as_data
from dimtensor.core.namespace import Namespace
from dimtensor.core.narrowing import LARGE
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Count, Data, Operand, ShapeLike
from dimtensor.ops.constructors.data import as_operand
from dimtensor.shapes.rules import creation as rules

__all__ = [
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]


def or_float32(xp: Namespace, dtype: Any) -> Any:
    """`dtype`, or else the default float."""
    return xp.float32 if dtype is None else dtype


@op(rules.from_shape, Does.MAKE, grad=Grad.ZERO)
def zeros(
    xp: Namespace, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """A tensor of zeros. A plain int in `shape` is Const, and a named size keeps its name.

    >>> dt.zeros((Batch(2), 3)).dims
    (Batch(2), Const(3))
    """
    return xp.zeros(shape, dtype=or_float32(xp, dtype), device=device)


@op(rules.from_shape, Does.MAKE, grad=Grad.ZERO)
def ones(
    xp: Namespace, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """A tensor of ones."""
    return xp.ones(shape, dtype=or_float32(xp, dtype), device=device)


@op(rules.from_shape, Does.MAKE, grad=Grad.ZERO)
def empty(
    xp: Namespace, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """A tensor whose values are not set."""
    return xp.empty(shape, dtype=or_float32(xp, dtype), device=device)


@op(rules.full, Does.MAKE, grad={"fill_value": lambda g: g}, dtype=as_data("fill_value"))
def full(
    xp: Namespace,
    shape: ShapeLike,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """A tensor filled with one value, whose type decides the dtype.

    >>> dt.full((2, 3), 7).dtype, dt.full((2, 3), 0.5).dtype
    (dtype('int64'), dtype('float32'))
    """
    if dtype is None and not isinstance(fill_value, int):
        value = float(fill_value) if isinstance(fill_value, float) else fill_value
        small = type(value) is float and abs(value) < LARGE
        dtype = xp.float32 if small else as_operand(xp, value).dtype
    return xp.full(shape, fill_value, dtype=dtype, device=device)


@op(rules.like, Does.MAKE, grad=Grad.ZERO)
def zeros_like(
    xp: Namespace, x: Data, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """Zeros with the dims of `x`, and with its dtype unless `dtype` is given."""
    x = as_operand(xp, x)
    return xp.zeros(x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.like, Does.MAKE, grad=Grad.ZERO)
def ones_like(
    xp: Namespace, x: Data, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """Ones with the dims of `x`, and with its dtype unless `dtype` is given."""
    x = as_operand(xp, x)
    return xp.ones(x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.like, Does.MAKE, grad=Grad.ZERO)
def empty_like(
    xp: Namespace, x: Data, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """Unset values with the dims of `x`, and with its dtype unless `dtype` is given."""
    x = as_operand(xp, x)
    return xp.empty(x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.like, Does.MAKE, grad={"x": lambda: None, "fill_value": lambda g: g})
def full_like(
    xp: Namespace,
    x: Data,
    /,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """One value with the dims of `x`, and with its dtype unless `dtype` is given."""
    x = as_operand(xp, x)
    return xp.full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.matrix, Does.MAKE, grad=Grad.ZERO)
def eye(
    xp: Namespace,
    n_rows: Count,
    n_cols: Count | None = None,
    /,
    k: Count = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """A matrix `[Rows, Cols]` with ones on diagonal `k`, above the main one if positive."""
    return xp.eye(n_rows, n_cols, k=k, dtype=or_float32(xp, dtype), device=device)


@op(rules.matrix, Does.MAKE, grad=Grad.ZERO)
def identity(
    xp: Namespace, n_rows: Count, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """The identity matrix, `[N, N]`."""
    return xp.eye(n_rows, dtype=or_float32(xp, dtype))


@op(rules.matrix, Does.MAKE, grad=Grad.ZERO)
def tri(
    xp: Namespace,
    n_rows: Count,
    n_cols: Count | None = None,
    /,
    k: Count = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """A matrix `[Rows, Cols]` with ones on and below diagonal `k`, as in a causal mask."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    return xp.tril(xp.ones(shape, dtype=or_float32(xp, dtype)), k=k)
