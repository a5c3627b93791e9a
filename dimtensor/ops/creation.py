"""Ops that make a tensor from a shape or a range. Floats are float32 unless `dtype` is given."""

from __future__ import annotations

from typing import Any

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Grad, op
from dimtensor.core.tensor import AnyTensor, Count, Data, Operand, ShapeLike, Tensor
from dimtensor.ops.data import as_operand
from dimtensor.shapes.rules import creation as rules

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]

Number = float | Tensor


def or_float32(xp: Namespace, dtype: Any) -> Any:
    """`dtype`, or else the default float."""
    return xp.float32 if dtype is None else dtype


def _default_dtype(xp: Namespace, *values: Any) -> Any:
    """The dtype that holds these numbers or arrays, where a Python float is float32."""
    floats = [v.dtype for v in values if hasattr(v, "dtype") and not isinstance(v, float)]
    floats = [d for d in floats if xp.isdtype(d, ("real floating", "complex floating"))]
    if any(isinstance(value, complex) for value in values):
        return xp.result_type(xp.complex64, *floats)
    if floats or any(isinstance(value, float) for value in values):
        return xp.result_type(*floats) if floats else xp.float32
    return None


@op(rules.from_shape, grad=Grad.ZERO)
def zeros(
    xp: Namespace, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """A tensor of zeros. A plain int in `shape` is Const, and a named size keeps its name.

    >>> dt.zeros((Batch(2), 3)).dims
    (Batch(2), Const(3))
    """
    return xp.zeros(shape, dtype=or_float32(xp, dtype), device=device)


@op(rules.from_shape, grad=Grad.ZERO)
def ones(
    xp: Namespace, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """A tensor of ones."""
    return xp.ones(shape, dtype=or_float32(xp, dtype), device=device)


@op(rules.from_shape, grad=Grad.ZERO)
def empty(
    xp: Namespace, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """A tensor whose values are not set."""
    return xp.empty(shape, dtype=or_float32(xp, dtype), device=device)


@op(rules.full, grad={"fill_value": lambda g: g})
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
        dtype = xp.float32 if isinstance(fill_value, float) else as_operand(xp, fill_value).dtype
    return xp.full(shape, fill_value, dtype=dtype, device=device)


@op(rules.like, grad=Grad.ZERO)
def zeros_like(
    xp: Namespace, x: Data, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """Zeros with the dims of `x`, and with its dtype unless `dtype` is given."""
    x = xp.asarray(x)
    return xp.zeros(x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.like, grad=Grad.ZERO)
def ones_like(
    xp: Namespace, x: Data, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """Ones with the dims of `x`, and with its dtype unless `dtype` is given."""
    x = xp.asarray(x)
    return xp.ones(x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.like, grad=Grad.ZERO)
def empty_like(
    xp: Namespace, x: Tensor, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """Unset values with the dims of `x`, and with its dtype unless `dtype` is given."""
    return xp.empty(x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.like, grad={"x": lambda: None, "fill_value": lambda g: g})
def full_like(
    xp: Namespace,
    x: Tensor,
    /,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """One value with the dims of `x`, and with its dtype unless `dtype` is given."""
    return xp.full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


@op(rules.arange, grad=Grad.ZERO)
def arange(
    xp: Namespace,
    start: Number,
    /,
    stop: Number | None = None,
    step: Number = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """The numbers from `start` up to, but not including, `stop`. One argument is the `stop`.

    `arange(n)` is `[N]`, and `arange(p, p + t)` is `[T]`.

    >>> dt.arange(Seq(4)).dims
    (Seq(4),)
    """
    narrow = _default_dtype(xp, start, stop, step)
    if narrow is None:
        return xp.arange(start, stop, step, dtype=dtype, device=device)
    # Counted in float64: NumPy rounds the step to the dtype first, and the error would add up.
    exact = xp.arange(start, stop, step, dtype=xp.float64, device=device)
    return xp.astype(exact, narrow if dtype is None else dtype, copy=False)


def _spaced(xp: Namespace, start: Any, stop: Any, num: Any, endpoint: bool, device: Any) -> Array:
    """Evenly spaced numbers, in double precision whatever the type of the bounds."""
    wide = xp.result_type(_default_dtype(xp, start, stop, 0.0), xp.float64)
    number = complex if wide == xp.complex128 else float
    return xp.linspace(number(start), number(stop), num, device=device, endpoint=endpoint)


def _bounds_gradient(xp: Any, g: Any, num: int, endpoint: bool) -> tuple[Any, Any]:
    share = xp.linspace(0, 1, num, dtype=g.dtype, endpoint=endpoint)
    return xp.sum(g * (1 - share)), xp.sum(g * share)


@op(rules.spaced, grad={("start", "stop"): _bounds_gradient})
def linspace(
    xp: Namespace,
    start: complex | Tensor,
    stop: complex | Tensor,
    /,
    num: Count = 50,
    *,
    dtype: DTypeLike | None = None,
    device: Any = None,
    endpoint: bool = True,
) -> AnyTensor:
    """`num` evenly spaced numbers from `start` to `stop`: `[Num]`.

    >>> np.asarray(dt.linspace(0, 1, 3)).tolist()
    [0.0, 0.5, 1.0]
    """
    points = _spaced(xp, start, stop, num, endpoint, device)
    if dtype is None:
        dtype = _default_dtype(xp, start, stop, 0.0)
    elif xp.isdtype(xp.result_type(dtype), "integral"):
        points = xp.floor(points)
    return xp.astype(points, dtype, copy=False)


@op(rules.spaced, grad=Grad.ZERO)
def logspace(
    xp: Namespace,
    start: float,
    stop: float,
    /,
    num: Count = 50,
    *,
    base: float = 10.0,
    dtype: DTypeLike | None = None,
    device: Any = None,
    endpoint: bool = True,
) -> AnyTensor:
    """`num` numbers from `base ** start` to `base ** stop`, with evenly spaced exponents."""
    powers = base ** _spaced(xp, start, stop, num, endpoint, None)
    return xp.astype(powers, or_float32(xp, dtype), copy=False)


@op(rules.matrix, grad=Grad.ZERO)
def eye(
    xp: Namespace,
    n_rows: Count,
    n_cols: Count | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """A matrix `[Rows, Cols]` with ones on diagonal `k`, above the main one if positive."""
    return xp.eye(n_rows, n_cols, k=k, dtype=or_float32(xp, dtype), device=device)


@op(rules.matrix, grad=Grad.ZERO)
def identity(
    xp: Namespace, n_rows: Count, /, dtype: DTypeLike | None = None, *, device: Any = None
) -> AnyTensor:
    """The identity matrix, `[N, N]`."""
    return xp.eye(n_rows, dtype=or_float32(xp, dtype))


@op(rules.matrix, grad=Grad.ZERO)
def tri(
    xp: Namespace,
    n_rows: Count,
    n_cols: Count | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> AnyTensor:
    """A matrix `[Rows, Cols]` with ones on and below diagonal `k`, as in a causal mask."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    return xp.tril(xp.ones(shape, dtype=or_float32(xp, dtype)), k=k)


@op(rules.meshgrid, grad=Grad.DERIVED)
def meshgrid(xp: Namespace, *arrays: Tensor, indexing: str = "xy") -> tuple[AnyTensor, ...]:
    """Coordinate grids of vectors: `[X]` and `[Y]` give two of `[Y, X]`, or with "ij" `[X, Y]`.

    >>> [grid.shape for grid in dt.meshgrid(dt.arange(2), dt.arange(3))]
    [(3, 2), (3, 2)]
    """
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(arrays[axis].shape[0] for axis in axes)
    lines = [
        xp.reshape(vector, (vector.shape[0], *[1] * (len(axes) - 1 - axis)))
        for vector, axis in zip(arrays, axes, strict=True)
    ]
    return tuple(xp.asarray(xp.broadcast_to(line, shape), copy=True) for line in lines)
