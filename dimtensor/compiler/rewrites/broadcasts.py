"""Operands that only repeat their elements are not made, where an elementwise op can stretch them.

The trace was checked as written, so the shape check that such an operand implied has been made.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor import _api as dt
from dimtensor.compiler.ir import Node, Value
from dimtensor.compiler.rewrites.engine import Builder, made_by
from dimtensor.core.op import Does
from dimtensor.core.tensor import Tensor
from dimtensor.dims import DynDim
from dimtensor.infer.placeholders import Outline

FILLS = {"zeros": 0, "zeros_like": 0, "ones": 1, "ones_like": 1, "full": None, "full_like": None}


def expand(x: Tensor, shape: tuple[int, ...]) -> Any:
    """`x` stretched to `shape`, in memory of its own."""
    return dt.broadcast_to(x, shape).copy()


def drop_idle_broadcast(node: Node, builder: Builder) -> Value | None:
    """A `broadcast_to` of a `broadcast_to` stretches the first one's operand directly."""
    outer = made_by(node.results[0], "broadcast_to")
    inner = outer and made_by(outer["x"], "broadcast_to")
    if not inner:
        return None
    return builder.add(dt.broadcast_to, node.results[0].spec, x=inner["x"], shape=outer["shape"])


def shrink_stretched_operands(node: Node, builder: Builder) -> Value | None:
    """`x * broadcast_to(y, big)` is `x * y`, and `x + ones(big)` is `x + 1`, then stretched."""
    (result,) = node.results
    if node.does is not Does.MAP or not all(isinstance(size, int) for size in result.shape):
        return None
    arguments = {name: _unstretched(item, builder) for name, item in node.arguments.items()}
    if all(arguments[name] is item for name, item in node.arguments.items()):
        return None
    shapes = [x.shape if isinstance(x, Value) else np.shape(x) for x in arguments.values()]
    if (shape := np.broadcast_shapes(*shapes)) == result.shape:
        return builder.add(node.function, result.spec, **arguments)
    small = builder.add(node.function, Outline(map(DynDim, shape), result.dtype), **arguments)
    return builder.add(expand, result.spec, x=small, shape=result.shape)


def _unstretched(item: Any, builder: Builder) -> Any:
    if (source := made_by(item, "broadcast_to", "expand")) and isinstance(source["x"], Value):
        return source["x"]
    if (fill := _fill(item)) is not None and item.shape:
        # A scalar tensor takes part in promotion as the operand did; a number would not.
        scalar = Outline((), item.dtype)
        return builder.add(dt.full, scalar, shape=(), fill_value=fill, dtype=item.dtype)
    return item


def _fill(item: Any) -> Any:
    """The number that all of an operand's elements were made from, if there is one."""
    node = item.node if isinstance(item, Value) else None
    if node and node.is_rewritable and node.does in (Does.VIEW, Does.INDEX):
        return _fill(next(iter(node.arguments.values())))
    if not (made := made_by(item, *FILLS)):
        return None
    fill = made.get("fill_value", FILLS[item.node.name])
    return fill if isinstance(fill, int | float | complex | np.generic) else None
