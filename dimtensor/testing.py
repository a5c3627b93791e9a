"""Assertions about tensors, for tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dimtensor._missing import module_hooks
from dimtensor.core.annotations import tensor_type
from dimtensor.core.arguments import unwrap
from dimtensor.core.dtypes import kind_of
from dimtensor.core.tensor import Operand, Tensor
from dimtensor.dims import Dim, DynDim, ShapeError
from dimtensor.shapes.rules.basics import unify_shapes
from dimtensor.shapes.spec import Kind, show, show_shape

__all__ = ["assert_close", "assert_shape"]

if not TYPE_CHECKING:  # a checker would take any name for found
    __getattr__, __dir__ = module_hooks(__name__)

_TOLERANCES = {  # (rtol, atol); PyTorch's defaults
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


def assert_close(
    actual: Operand,
    expected: Operand,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = False,
) -> None:
    """Assert that the shapes agree and `abs(actual - expected) <= atol + rtol * abs(expected)`.

    Nothing is broadcast but a Python number as `expected`, and two tensors' names must agree. The
    default tolerances suit the less precise dtype: `rtol=1.3e-6, atol=1e-5` for float32, 1e-7 for
    float64, and 0 for integers.

    >>> dt.testing.assert_close(dt.asarray([1.0, 2.0]), [1.0, 2.5], rtol=0, atol=0.1)
    Traceback (most recent call last):
    AssertionError: assert_close: 1 of 2 elements differ (rtol=0, atol=0.1)
    The worst is at (1,): 2.0, expected 2.5
    """
    __tracebackhide__ = True
    a, b = np.asarray(unwrap(actual)), np.asarray(unwrap(expected))
    if isinstance(expected, int | float | complex):
        b = np.broadcast_to(b, a.shape)
    dims = [x.dims if isinstance(x, Tensor) else d.shape for x, d in ((actual, a), (expected, b))]
    try:
        unify_shapes(*dims)  # type: ignore[arg-type]
    except ShapeError as reason:
        shapes = f"got {show_shape(dims[0])}, expected {show_shape(dims[1])}"
        raise AssertionError(f"assert_close: {shapes}: {reason}") from None
    if check_dtype and a.dtype != b.dtype:
        raise AssertionError(f"assert_close: got dtype {a.dtype}, expected {b.dtype}")
    defaults = max(_TOLERANCES.get(x.dtype.name, (0.0, 0.0)) for x in (a, b))
    rtol, atol = defaults[0] if rtol is None else rtol, defaults[1] if atol is None else atol
    wrong, distance = _compare(a, b, rtol, atol, equal_nan)
    if wrong.any():
        worst = np.unravel_index(np.argmax(np.where(wrong, distance, -1)), a.shape)
        raise AssertionError(
            f"assert_close: {wrong.sum()} of {a.size} elements differ ({rtol=}, {atol=})\n"
            f"The worst is at {tuple(map(int, worst))}: {a[worst]!s}, expected {b[worst]!s}"
        )


def _compare(a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> tuple[Any, Any]:
    """Where the values differ, and by how much."""
    kind = max(kind_of(a.dtype), kind_of(b.dtype))
    wide_a, wide_b = (x.astype(complex if kind is Kind.COMPLEX else float) for x in (a, b))
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.abs(wide_a - wide_b)
    if kind < Kind.FLOAT and not (rtol or atol):  # float64 cannot tell large integers apart
        return a != b, distance
    return ~np.isclose(wide_a, wide_b, rtol, atol, equal_nan), distance


def assert_shape(x: Tensor, expected: Any, /) -> None:
    """Assert that `x` has a shape, given as a tuple of these or as a type such as `Tensor[Batch]`:

    - `3`: an axis of that size, named or not;
    - `Batch(2)`: an axis of that name and size;
    - `Batch`: an axis of that name;
    - `None` or `Dyn`: any axis;
    - `...`: any number of axes.

    >>> dt.testing.assert_shape(dt.zeros((Batch(2), 5, 3)), (Batch, ..., 3))
    >>> dt.testing.assert_shape(dt.zeros((Batch(2), 3)), (Seq, 3))
    Traceback (most recent call last):
    AssertionError: assert_shape: got (Batch=2, 3), expected (Seq, 3): axis 0 is Batch=2, not Seq
    """
    __tracebackhide__ = True
    if not isinstance(x, Tensor):
        raise AssertionError(f"assert_shape: expected a tensor, got {type(x).__name__}")
    if not isinstance(expected, tuple | list):
        if (annotated := tensor_type(expected, Tensor)) is None:
            raise TypeError(f"assert_shape: {expected!r} is no tuple of dims or tensor type")
        if reason := annotated.__instancecheck_str__(x):
            raise AssertionError(f"assert_shape: {reason}")
        return
    pattern = list(expected)
    if reason := _mismatch(x.dims, pattern):
        wanted = f"({', '.join(map(_label, pattern))}{',' * (len(pattern) == 1)})"
        raise AssertionError(f"assert_shape: got {show_shape(x.dims)}, expected {wanted}: {reason}")


def _mismatch(dims: tuple[Dim, ...], pattern: list[Any]) -> str | None:
    runs = [i for i, item in enumerate(pattern) if item is ...]
    if len(runs) > 1:
        raise TypeError("assert_shape: a shape may hold only one ...")
    rank = len(pattern) - len(runs)
    if len(dims) < rank or (len(dims) > rank and not runs):
        return f"the rank is {len(dims)}, not {rank}{' or more' * len(runs)}"
    if runs:
        pattern = [*pattern[: runs[0]], *[None] * (len(dims) - rank), *pattern[runs[0] + 1 :]]
    for axis, (dim, wanted) in enumerate(zip(dims, pattern, strict=True)):
        if not _fits(dim, wanted):
            return f"axis {axis} is {show(dim)}, not {_label(wanted)}"
    return None


def _fits(dim: Dim, wanted: Any) -> bool:
    if wanted is None or wanted is DynDim:
        return True
    if isinstance(wanted, type) and issubclass(wanted, Dim):
        return type(dim) is wanted
    if not isinstance(wanted, int | np.integer):
        raise TypeError(f"assert_shape: {wanted!r} is not a size or a dim")
    named = isinstance(wanted, Dim) and wanted.name
    return bool(dim == wanted) and (not named or type(dim) is type(wanted))


def _label(item: Any) -> str:
    if item is ...:
        return "..."
    return item.__name__.replace("DynDim", "Dyn") if isinstance(item, type) else show(item)
