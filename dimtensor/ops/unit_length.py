"""Scaling vectors to a length of 1."""

from __future__ import annotations

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.accumulation import norm_of
from dimtensor.ops.fused import narrowed, widened
from dimtensor.shapes.rules import reduction as rules

__all__ = ["normalize"]


@op(lambda x, axis, eps: rules.normalized(x, axis), Does.REDUCE, grad=Grad.DERIVED)
def normalize(xp: Namespace, x: Tensor, /, *, axis: int = -1, eps: float = 1e-12) -> AnyTensor:
    """`x / max(norm(x), eps)`, by the Euclidean norm along `axis`.

    The product of two such vectors is their cosine similarity.

    >>> dt.nn.normalize(dt.asarray([[0.0, -3.0], [0.0, 0.0]])).tolist()
    [[0.0, -1.0], [0.0, 0.0]]
    """
    x = as_float(xp, x)
    wide = widened(xp, x)
    norm = norm_of(xp, wide, axis, True)
    return narrowed(xp, wide / xp.clip(norm, float(eps), None), x)
