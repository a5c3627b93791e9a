"""Elementwise arithmetic, with broadcasting."""

from __future__ import annotations

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import op
from dimtensor.core.promotion import promote
from dimtensor.core.tensor import AnyTensor, Operand
from dimtensor.shapes.rules.basics import promoted
from dimtensor.shapes.rules.broadcasting import elementwise

__all__ = ["add", "multiply"]


@op(elementwise(promoted), symbol="+", grad={"x1": lambda g: g, "x2": lambda g: g})
def add(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 + x2`."""
    return xp.add(*promote(xp, x1, x2))


@op(
    elementwise(promoted), symbol="*", grad={"x1": lambda g, x2: g * x2, "x2": lambda g, x1: g * x1}
)
def multiply(xp: Namespace, x1: Operand, x2: Operand, /) -> AnyTensor:
    """`x1 * x2`."""
    return xp.multiply(*promote(xp, x1, x2))
