"""The weights of attention, which the fused op never holds."""

from __future__ import annotations

from typing import Any

from dimtensor.core.facts import (
    count,
    dims_of,
    like,
)
from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, BoolTensor, Tensor
from dimtensor.matmul.scores import Scores
from dimtensor.ops.fused import narrowed, widened
from dimtensor.shapes.rules import layers as rules
from dimtensor.shapes.unknown import Extent

__all__ = ["attention_weights"]


def _gradients(xp: Any, g: Any, out: Any, q: Any, k: Any, scale: float | None) -> Any:
    scores = out * (g - (g * out).sum(axis=-1, keepdims=True))
    *batch, heads, queries, width = q.shape
    groups, keys = k.shape[-3:-1]
    rows = (*batch, groups, heads // groups * queries)
    factor = Scores(xp, q, k, None, None, None, False, scale).factor
    grouped = scores.reshape((*rows, keys))
    seen = xp.where(xp.isfinite(k), k, 0)  # a masked key may hold anything
    return (
        (grouped @ seen).reshape(q.shape) * factor,
        grouped.mT @ q.reshape((*rows, width)) * factor,
        scores,
    )


def _cost(out: Any, q: Any, **_: Any) -> Extent:
    return 2 * count(out) * dims_of(q)[-1]


@op(
    rules.attention_weights,
    Does.COMPUTE,
    grad={("q", "k", "bias"): _gradients},
    cost=_cost,
    dtype=like("q"),
)
def attention_weights(
    xp: Namespace,
    q: Tensor,
    k: Tensor,
    *,
    mask: BoolTensor | None = None,
    key_mask: BoolTensor | None = None,
    bias: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
) -> AnyTensor:
    """How much each query attends to each key, `[*B, H, Q, K]`. See `dimtensor.attention`.

    >>> dt.nn.attention_weights(dt.zeros((1, 2, 4)), dt.zeros((1, 2, 4)), causal=True).tolist()
    [[[1.0, 0.0], [0.5, 0.5]]]
    """
    q = as_float(xp, q)
    scores = Scores(xp, widened(xp, q), widened(xp, k), mask, key_mask, bias, causal, scale, window)
    whole = scores.block(slice(0, q.shape[-2]), slice(0, k.shape[-2]))
    return narrowed(xp, scores.weights(whole), q)
