"""The rules of ops that make a tensor."""

from __future__ import annotations

from typing import Any

from dimtensor.shapes.rules.basics import as_shape, dtype_kind
from dimtensor.shapes.spec import Kind, Spec, operand


def from_shape(shape: Any, dtype: Any, **_: Any) -> Spec:
    """A tensor of the given shape, float unless `dtype` says otherwise."""
    return Spec(as_shape(shape), dtype_kind(dtype, Kind.FLOAT))


def from_data(obj: Any, dtype: Any, **_: Any) -> Spec:
    """A tensor keeps its dims; any other data has Dyn ones."""
    spec = operand(obj)
    return Spec(spec.dims, dtype_kind(dtype, spec.kind))
