"""The rules of ops that remove axes by combining their elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.shapes.rules.basics import axis_indices, dtype_kind, tensor_spec
from dimtensor.shapes.spec import Kind, Spec


def reduction(kind: Callable[[Kind], Kind]) -> Callable[..., Spec]:
    """The rule of a reduction over `axis`. `kind` maps the input's kind to the result's."""

    def rule(x: Spec, axis: Any, keepdims: bool, dtype: Any = None, **_: Any) -> Spec:
        axes = axis_indices(axis, tensor_spec(x).rank)
        dims = [
            1 if i in axes else dim for i, dim in enumerate(x.dims) if keepdims or i not in axes
        ]
        return Spec(dims, dtype_kind(dtype, kind(x.kind)), spelled=keepdims)

    return rule


def counted(kind: Kind) -> Kind:
    """The kind of a sum, which counts booleans."""
    return max(kind, Kind.INT)
