"""Checks of a layer's arguments that none of its ops would make, or not in the layer's words."""

from __future__ import annotations

from dimtensor.core.tensor import Tensor
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import as_size, unify
from dimtensor.shapes.spec import show, show_shape


def expect(layer: object, x: Tensor, /, *, any_batch: bool = False, **axes: int | None) -> None:
    """Raise unless `x` has these axes, after any others if `any_batch`. None fits every size."""
    who = type(layer).__name__
    if not isinstance(x, Tensor):
        raise TypeError(f"{who}: expected a tensor, got {type(x).__name__}; use dt.asarray")
    try:
        if x.ndim < len(axes) or (x.ndim > len(axes) and not any_batch):
            raise ShapeError(
                f"the input must have the axes ({'..., ' * any_batch}{', '.join(axes)})"
            )
        for dim, (name, size) in zip(x.dims[x.ndim - len(axes) :], axes.items(), strict=True):
            if size is not None:
                unify(dim, size, f"the input's and the layer's {name}")
    except ShapeError as reason:
        raise ShapeError(f"{who}: {show_shape(x.dims)}: {reason}") from None


def sizes(layer: object, /, **named: int) -> None:
    """Raise unless each argument is a size."""
    for name, size in named.items():
        try:
            as_size(int(size) if hasattr(size, "__index__") else size)
        except (ShapeError, TypeError) as reason:
            raise type(reason)(f"{type(layer).__name__}: {name}: {reason}") from None


def divides(layer: object, /, **pair: int) -> None:
    """Raise unless the first of two sizes is a multiple of the second."""
    sizes(layer, **pair)
    (whole, total), (part, count) = pair.items()
    if count == 0 or total % count:
        raise ShapeError(
            f"{type(layer).__name__}: {whole} {show(total)} is not divisible by {part} {show(count)}"
        )


def given(size: int | None, default: int) -> int:
    """An optional size. Its type parameter defaults in the same way."""
    return default if size is None else size
