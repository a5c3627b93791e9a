"""The rule of `index_add`."""

from __future__ import annotations

from typing import Any

from dimtensor.dims import ShapeError
from dimtensor.shapes.rules.basics import promoted, tensor_spec, unify_shapes
from dimtensor.shapes.rules.indexing import take
from dimtensor.shapes.spec import Kind, KindError, Spec, show_shape


def index_add(x: Spec, indices: Any, values: Any, axis: Any) -> Spec:
    taken = take(x, tensor_spec(indices), axis)
    if Kind.BOOL in (x.kind, tensor_spec(values).kind):
        raise KindError("bools do not add up; convert them with astype")
    try:
        unify_shapes(taken.dims, values.dims)
    except ShapeError as reason:
        raise ShapeError(f"the values must be {show_shape(taken.dims)}: {reason}") from None
    return Spec(x.dims, promoted(x.kind, values.kind))
