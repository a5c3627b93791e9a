"""Which values of a graph may lie in the same memory, in any call."""

from __future__ import annotations

import numpy as np

from dimtensor.compiler.ir import Value
from dimtensor.core.parameter import Parameter
from dimtensor.core.weights.derived import base_of


def may_share_memory(a: Value, b: Value) -> bool:
    """False only if it is sure that a write to one leaves the other as it is."""
    return any(_may_be_one(x, y) for x in _owners(a) for y in _owners(b))


def _owners(value: Value) -> list[Value]:
    """The new results, the inputs and the captured tensors of which a value may be a view."""
    if value.node is None or value.node.is_fresh:
        return [value]
    return [value, *(x for operand in value.node.operands() for x in _owners(operand))]


def _may_be_one(a: Value, b: Value) -> bool:
    if a is b or a.node or b.node or a.fixed or b.fixed:
        return a is b
    if a.captured is None or b.captured is None:  # the caller may pass anything
        return True
    x, y = base_of(a.captured), base_of(b.captured)
    if x is y or (isinstance(x, Parameter) and isinstance(y, Parameter)):
        return x is y
    return bool(np.may_share_memory(x._data, y._data))
