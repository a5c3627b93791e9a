"""Between a width of features and attention's heads, each way in one step."""

from __future__ import annotations

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.shapes.rules import layers as rules

__all__ = ["merge_heads", "split_heads"]


def _swapped(xp: Namespace, x: Tensor) -> AnyTensor:
    last = x.ndim - 1
    return xp.permute_dims(x, (*range(last - 2), last - 1, last - 2, last))


def _split_gradient(g: Tensor) -> Tensor:
    return merge_heads(g)


@op(rules.split_heads, Does.VIEW, grad={"x": _split_gradient})
def split_heads(xp: Namespace, x: Tensor, /, heads: int) -> AnyTensor:
    """From `[*B, S, D]` to `[*B, H, S, Div[D, H]]`.

    >>> dt.nn.split_heads(dt.zeros((Batch(2), Seq(5), 768)), 12).dims
    (Batch(2), Const(12), Seq(5), Const(64))
    """
    return _swapped(xp, xp.reshape(x, (*x.shape[:-1], heads, x.shape[-1] // heads)))


@op(rules.merge_heads, Does.VIEW, grad={"x": lambda g, x: split_heads(g, x.shape[-3])})
def merge_heads(xp: Namespace, x: Tensor, /) -> AnyTensor:
    """From `[*B, H, S, Dh]` to `[*B, S, Mul[H, Dh]]`.

    >>> dt.nn.merge_heads(dt.zeros((Batch(2), 12, Seq(5), 64))).dims
    (Batch(2), Seq(5), Const(768))
    """
    *batch, heads, length, size = x.shape
    return xp.reshape(_swapped(xp, x), (*batch, length, heads * size))
