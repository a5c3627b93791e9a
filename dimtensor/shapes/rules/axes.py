"""The rules of ops that move, add or drop axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dimtensor.shapes.rules.basics import axis_index, tensor_spec
from dimtensor.shapes.spec import Spec
from dimtensor.shapes.worlds import warn


def permuted(x: Spec, order: Sequence[int], hint: str) -> Spec:
    """`x` with its axes in this order, and a warning if that is the order they had."""
    if list(order) == list(range(x.rank)):
        warn("shape-transpose", f"this changes nothing; {hint}")
    return Spec([x.dims[axis] for axis in order], x.kind, spelled=x.spelled)


def swapaxes(x: Spec, axis1: Any, axis2: Any) -> Spec:
    order = list(range(tensor_spec(x).rank))
    first, second = axis_index(axis1, x.rank), axis_index(axis2, x.rank)
    order[first], order[second] = second, first
    return permuted(x, order, "both arguments name the same axis")
