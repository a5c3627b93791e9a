"""Ops that remove axes by combining their elements."""

from __future__ import annotations

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Grad, op
from dimtensor.core.tensor import AnyTensor, Axes, Tensor
from dimtensor.shapes.rules.reduction import counted, reduction

__all__ = ["sum"]


@op(reduction(counted), grad=Grad.MISSING)
def sum(xp: Namespace, x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The sum over `axis`, or over all axes."""
    return xp.sum(x, axis=axis, keepdims=keepdims)
