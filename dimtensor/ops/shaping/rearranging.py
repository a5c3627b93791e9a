"""`rearrange`: a reshape and a transpose, written as a pattern."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.dims import ShapeError
from dimtensor.ops.shaping.joining import alike
from dimtensor.shapes.rules.shaping import rearranging as rules

__all__ = ["rearrange"]


@functools.lru_cache(maxsize=1024)
def _steps(pattern: str, shape: tuple[int, ...], sizes: tuple[tuple[str, int], ...]) -> list[Any]:
    try:
        return [tuple(map(int, step)) for step in rules.recipe(pattern, shape, dict(sizes))]
    except ShapeError as error:  # from a size that the rule could not read
        raise ShapeError(f"rearrange: {shape}: {error}") from None


@op(rules.rearrange, Does.VIEW, grad=Grad.DERIVED)
def rearrange(
    xp: Namespace, tensor: Tensor | Sequence[Tensor], pattern: str, /, **sizes: int
) -> AnyTensor:
    """Split, reorder and merge axes by an einops pattern. A list of tensors is stacked first.

    Parentheses hold the parts of one axis, outermost first; `sizes` gives all but one of them.
    `...` is any number of axes, and `1` or `()` an axis of size 1. The result is typed if the
    pattern is a literal: "b s (h d) -> b h s d" makes `[B, H, S, Div[D, H]]` of `[B, S, D]`.

    >>> dt.rearrange(dt.zeros((Batch(2), Seq(5), 12)), "b s (h d) -> b h s d", h=3).dims
    (Batch(2), Const(3), Seq(5), Const(4))
    """
    x: Any = xp.stack(alike(xp, tensor)) if isinstance(tensor, list | tuple) else tensor
    given = tuple((name, operator.index(size)) for name, size in sizes.items())
    parts, order, result = _steps(pattern, tuple(x.shape), given)
    return xp.reshape(xp.permute_dims(xp.reshape(x, parts), order), result)
