"""Checks of a layer's arguments that none of its ops would make, or not in the layer's words."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dimtensor.core.arguments import describe
from dimtensor.core.layout import Cache
from dimtensor.core.op import ACTIVE
from dimtensor.core.tensor import Tensor
from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import as_size, unify
from dimtensor.shapes.rules.layers import floats, weight_for
from dimtensor.shapes.rules.windows import per_axis
from dimtensor.shapes.spec import KindError, show, show_shape

_EXPECTED: Cache[object, bool] = Cache()  # the cases that `expect` has passed


def expect(
    layer: object,
    x: Tensor,
    what: str = "the input",
    /,
    *,
    any_batch: bool = False,
    **axes: int | None,
) -> None:
    """Raise unless `x` has these axes, after any others if `any_batch`. None fits every size."""
    who = type(layer).__name__
    if not isinstance(x, Tensor):
        raise TypeError(f"{who}: expected a tensor, got {type(x).__name__}; use dt.asarray")
    sizes = axes.values()
    # A handler must see the comparisons: `compile` repeats them for each new size.
    case = ACTIVE.get() is None and (x._spec, any_batch, *sizes, *map(type, sizes))
    if case in _EXPECTED:
        return
    try:
        if x.ndim < len(axes) or (x.ndim > len(axes) and not any_batch):
            raise ShapeError(f"{what} must have the axes ({'..., ' * any_batch}{', '.join(axes)})")
        for dim, (name, size) in zip(x.dims[x.ndim - len(axes) :], axes.items(), strict=True):
            if size is not None and (dim != size or type(size) is not int):
                unify(dim, size, f"{what}'s and the layer's {name}")
    except ShapeError as reason:
        raise ShapeError(f"{who}: {show_shape(x.dims)}: {reason}") from None
    if case:
        _EXPECTED.keep(case, True)


def sizes(layer: object, /, **named: int) -> None:
    """Raise unless each argument is a size."""
    for name, size in named.items():
        with _blaming(layer, f"{name}: "):
            as_size(describe(size))


def positive(layer: object, /, **named: int | tuple[int, ...] | None) -> None:
    """Raise unless each argument that is given is a size of at least 1, or a tuple of them."""
    for name, value in named.items():
        if value is not None:
            with _blaming(layer):
                count = len(value) if isinstance(value, tuple | list) else 1
                per_axis(describe(value), count, name)


def holds_floats(layer: object, x: Tensor) -> None:
    """Raise unless `x` is a tensor of real floats."""
    with _blaming(layer):
        floats(describe(x))


def same_dtype(layer: object, x: Tensor, vector: Tensor) -> None:
    """Raise unless one of the layer's vectors computes in the dtype of `x`."""
    with _blaming(layer):
        weight_for(floats(x._spec), vector._spec, "features")


def divides(layer: object, /, **pair: int) -> None:
    """Raise unless the first of two sizes is a multiple of the second."""
    sizes(layer, **pair)
    (whole, total), (part, count) = pair.items()
    if count == 0 or total % count:
        reason = f"{whole} {show(total)} is not divisible by {part} {show(count)}"
        raise ShapeError(f"{type(layer).__name__}: {reason}")


def batch_first(value: bool) -> None:
    """PyTorch's switch is taken, so that its code ports, but only one way."""
    if not value:
        raise ValueError("batch_first must be True; pass x.swapaxes(0, 1) for [S, B, D] data")


def given(size: int | None, default: int) -> int:
    """An optional size. Its type parameter defaults in the same way."""
    return default if size is None else size


def pair(layer: object, name: str, value: int | tuple[int, int], least: int = 1) -> tuple[int, int]:
    """A setting for the height and the width, from one size for both or one for each."""
    with _blaming(layer):
        height, width = per_axis(describe(value), 2, name, least)
    return height, width


def triple(
    layer: object, name: str, value: int | tuple[int, int, int], least: int = 1
) -> tuple[int, int, int]:
    """A setting for the depth, the height and the width."""
    with _blaming(layer):
        depth, height, width = per_axis(describe(value), 3, name, least)
    return depth, height, width


def single(layer: object, name: str, value: int | tuple[int], least: int = 1) -> int:
    """A setting for the one axis of a sequence."""
    with _blaming(layer):
        size: int = per_axis(describe(value), 1, name, least)[0]
    return size


@contextmanager
def _blaming(layer: object, what: str = "") -> Iterator[None]:
    """Put the layer's name in front of a rule's refusal."""
    try:
        yield
    except (ShapeError, KindError) as reason:
        raise type(reason)(f"{type(layer).__name__}: {what}{reason}") from None
