"""The rules of ops that draw random numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.basics import (
    as_shape,
    as_size,
    axis_index,
    dtype_kind,
    product,
    tensor_spec,
    unify_shapes,
)
from dimtensor.shapes.rules.broadcasting import broadcast_operands, stretch
from dimtensor.shapes.rules.creation import scalar_or_tensor
from dimtensor.shapes.rules.searching import vector
from dimtensor.shapes.spec import Kind, KindError, Spec, operand, show
from dimtensor.shapes.unknown import SOMETHING, Undecided


def draws(kind: Kind, *parameters: str, whole: bool = True) -> Callable[..., Spec]:
    """The rule of a distribution: its `parameters` broadcast, to `size` if that is given.

    Those of a distribution of ints must be `whole`, if they are its bounds.
    """

    def rule(size: Any, dtype: Any = None, **arguments: Any) -> Spec:
        _check_dtype(dtype, kind)
        values = [arguments[name] for name in parameters if arguments[name] is not None]
        if (
            whole
            and kind is Kind.INT
            and any(scalar_or_tensor(v).kind is Kind.FLOAT for v in values)
        ):
            raise KindError("the bounds must be ints; uniform draws floats")
        if size is None:
            if _looks_like_a_shape(values):
                raise ShapeError(f"the first argument is {parameters[0]}; pass a shape as size=")
            return Spec(broadcast_operands(*values), kind)
        dims = as_shape(size)
        for value in values:
            stretch(scalar_or_tensor(value).dims, dims)
        return Spec(dims, kind, spelled=True)

    return rule


def _check_dtype(dtype: Any, kind: Kind) -> None:
    if dtype_kind(dtype, kind) not in (kind, Kind.ANY):
        raise KindError(f"dtype must be one of the {kind.name.lower()} dtypes")


def _looks_like_a_shape(values: list[Any]) -> bool:
    """Whether the parameters are a tuple of ints and single numbers, as in `normal((2, 3))`."""
    if not values or not isinstance(values[0], tuple):
        return False
    return operand(values[0]).kind is Kind.INT and not any(operand(v).dims for v in values[1:])


def sizes(size: Any, dtype: Any, **_: Any) -> Spec:
    """Floats whose sizes are one argument each, or one tuple."""
    _check_dtype(dtype, Kind.FLOAT)
    return Spec(as_shape(size[0] if len(size) == 1 else size), Kind.FLOAT, spelled=True)


def _population(x: Any) -> Spec:
    """What is drawn from: the items of a tensor or a list, or the ints below a size."""
    if x is SOMETHING:
        raise Undecided
    if isinstance(x, list | tuple) or (isinstance(x, Spec) and x.dims):
        return operand(x)
    return Spec([as_size(x)], Kind.INT)


def permutation(x: Any, axis: Any, **_: Any) -> Spec:
    items = _population(x)
    axis_index(axis, items.rank)
    return Spec(items.dims, items.kind)


def shuffle(x: Spec, axis: Any, **_: Any) -> Spec:
    axis_index(axis, tensor_spec(x).rank)
    return x


def choice(a: Any, size: Any, replace: Any, p: Any, axis: Any, **_: Any) -> Spec:
    items = _population(a)
    axis = axis_index(axis, items.rank)
    count, drawn = items.dims[axis], [] if size is None else as_shape(size)
    if p is not None and p is not SOMETHING:
        unify_shapes(operand(p).dims, [count], "p holds one probability for each item")
    if replace is False and at_least(product(drawn), count + 1):
        raise ShapeError(f"cannot draw {show(product(drawn))} of {show(count)} without replacement")
    return Spec([*items.dims[:axis], *drawn, *items.dims[axis + 1 :]], items.kind)


def categorical(logits: Spec, axis: Any, **_: Any) -> Spec:
    dims = list(tensor_spec(logits).dims)
    if dims.pop(axis_index(axis, logits.rank)) == 0:
        raise ShapeError("there are no classes to draw from")
    return Spec(dims, Kind.INT)


def dirichlet(alpha: Any, size: Any, **_: Any) -> Spec:
    return Spec(
        [*([] if size is None else as_shape(size)), *vector(alpha, "alpha").dims], Kind.FLOAT
    )


def multivariate_normal(mean: Any, cov: Any, size: Any, **_: Any) -> Spec:
    (length,) = vector(mean, "the mean").dims
    unify_shapes(operand(cov).dims, [length, length], "cov has a row and a column for each mean")
    return dirichlet(mean, size)


def multinomial(n: Any, pvals: Any, size: Any, **_: Any) -> Spec:
    as_size(n)
    return Spec(dirichlet(vector(pvals, "pvals"), size).dims, Kind.INT)
