"""The methods that Tensor has from NumPy. Each forwards to the op of its name."""

# `self` is declared to be the one subclass, which mypy would refuse.
# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.forwarding import ops

if TYPE_CHECKING:
    from dimtensor.core.tensor import (
        AnyTensor,
        Axes,
        BoolTensor,
        Count,
        IntTensor,
        Operand,
        Scalar,
        SortKind,
        Tensor,
    )


class TensorMethods:
    """A base of `Tensor` and of nothing else."""

    __slots__ = ()

    def astype(self: Tensor, dtype: DTypeLike, *, copy: bool = True) -> AnyTensor:
        """See `dimtensor.astype`."""
        return ops.astype(self, dtype, copy=copy)

    def copy(self: Tensor) -> AnyTensor:
        """See `dimtensor.copy`."""
        return ops.copy(self)

    def detach(self: Tensor) -> AnyTensor:
        """The same data, as a tensor that no tape tracks."""
        return ops.detach(self)

    def conj(self: Tensor) -> AnyTensor:
        """See `dimtensor.conj`."""
        return ops.conj(self)

    def clip(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> AnyTensor:
        """See `dimtensor.clip`."""
        return ops.clip(self, min, max)

    def round(self: Tensor, decimals: Count = 0) -> AnyTensor:
        """See `dimtensor.round`."""
        return ops.round(self, decimals)

    def reshape(self: Tensor, *shape: Any, copy: bool | None = None) -> AnyTensor:
        """See `dimtensor.reshape`. The sizes are one tuple, or one argument each."""
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)

    def flatten(self: Tensor, start_axis: int = 0, end_axis: int = -1) -> AnyTensor:
        """See `dimtensor.flatten`."""
        return ops.flatten(self, start_axis, end_axis)

    def ravel(self: Tensor) -> AnyTensor:
        """See `dimtensor.ravel`."""
        return ops.ravel(self)

    def squeeze(self: Tensor, axis: int | tuple[int, ...]) -> AnyTensor:
        """See `dimtensor.squeeze`."""
        return ops.squeeze(self, axis)

    def transpose(self: Tensor, *axes: Any) -> AnyTensor:
        """See `dimtensor.transpose`. The axes are one tuple, or one argument each."""
        whole = len(axes) == 1 and (axes[0] is None or isinstance(axes[0], tuple | list))
        return ops.transpose(self, axes[0] if whole else axes or None)

    def swapaxes(self: Tensor, axis1: int, axis2: int, /) -> AnyTensor:
        """See `dimtensor.swapaxes`."""
        return ops.swapaxes(self, axis1, axis2)

    def repeat(self: Tensor, repeats: Any, axis: int | None = None) -> AnyTensor:
        """See `dimtensor.repeat`."""
        return ops.repeat(self, repeats, axis=axis)

    def take(self: Tensor, indices: Any, axis: int | None = None) -> AnyTensor:
        """See `dimtensor.take`."""
        return ops.take(self, indices, axis=axis)

    def diagonal(self: Tensor, offset: Count = 0, axis1: int = 0, axis2: int = 1) -> AnyTensor:
        """See `dimtensor.diagonal`."""
        return ops.diagonal(self, offset=offset, axis1=axis1, axis2=axis2)

    def trace(self: Tensor, offset: Count = 0, axis1: int = 0, axis2: int = 1) -> AnyTensor:
        """See `dimtensor.trace`."""
        return ops.trace(self, offset=offset, axis1=axis1, axis2=axis2)

    def nonzero(self: Tensor) -> tuple[IntTensor, ...]:
        """See `dimtensor.nonzero`."""
        return ops.nonzero(self)

    def dot(self: Tensor, other: Operand, /) -> AnyTensor:
        """See `dimtensor.dot`."""
        return ops.dot(self, other)

    def sum(
        self: Tensor, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.sum`."""
        return ops.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self: Tensor, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.prod`."""
        return ops.prod(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self: Tensor, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> AnyTensor:
        """See `dimtensor.mean`."""
        return ops.mean(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def var(
        self: Tensor,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> AnyTensor:
        """See `dimtensor.var`."""
        return ops.var(self, axis=axis, correction=correction, ddof=ddof, keepdims=keepdims)

    def std(
        self: Tensor,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> AnyTensor:
        """See `dimtensor.std`."""
        return ops.std(self, axis=axis, correction=correction, ddof=ddof, keepdims=keepdims)

    def min(self: Tensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
        """See `dimtensor.min`."""
        return ops.min(self, axis=axis, keepdims=keepdims)

    def max(self: Tensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
        """See `dimtensor.max`."""
        return ops.max(self, axis=axis, keepdims=keepdims)

    def any(self: Tensor, axis: Axes = None, *, keepdims: bool = False) -> BoolTensor:
        """See `dimtensor.any`."""
        return ops.any(self, axis=axis, keepdims=keepdims)

    def all(self: Tensor, axis: Axes = None, *, keepdims: bool = False) -> BoolTensor:
        """See `dimtensor.all`."""
        return ops.all(self, axis=axis, keepdims=keepdims)

    def argmin(self: Tensor, axis: int | None = None, *, keepdims: bool = False) -> IntTensor:
        """See `dimtensor.argmin`."""
        return ops.argmin(self, axis=axis, keepdims=keepdims)

    def argmax(self: Tensor, axis: int | None = None, *, keepdims: bool = False) -> IntTensor:
        """See `dimtensor.argmax`."""
        return ops.argmax(self, axis=axis, keepdims=keepdims)

    def argsort(
        self: Tensor,
        axis: int | None = -1,
        *,
        descending: bool = False,
        stable: bool = True,
        kind: SortKind | None = None,
    ) -> IntTensor:
        """See `dimtensor.argsort`."""
        return ops.argsort(self, axis=axis, descending=descending, stable=stable, kind=kind)

    def cumsum(
        self: Tensor, axis: int | None = None, *, dtype: DTypeLike | None = None
    ) -> AnyTensor:
        """See `dimtensor.cumsum`."""
        return ops.cumsum(self, axis=axis, dtype=dtype)

    def cumprod(
        self: Tensor, axis: int | None = None, *, dtype: DTypeLike | None = None
    ) -> AnyTensor:
        """See `dimtensor.cumprod`."""
        return ops.cumprod(self, axis=axis, dtype=dtype)

    def searchsorted(
        self: Tensor, values: Any, /, side: Literal["left", "right"] = "left"
    ) -> IntTensor:
        """See `dimtensor.searchsorted`."""
        return ops.searchsorted(self, values, side=side)

    def sort(self: Tensor, axis: int = -1) -> None:
        """Sort in place, as an ndarray does. `dimtensor.sort` makes a new tensor."""
        ops.setitem(self, ..., ops.sort(self, axis=axis))

    def fill(self: Tensor, value: Scalar | Tensor[()], /) -> None:
        """Set every element, in place."""
        ops.setitem(self, ..., value)
