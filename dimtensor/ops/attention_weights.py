"""The weights of attention, which the fused op never holds."""

from __future__ import annotations

from typing import Any

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import op
from dimtensor.core.tensor import AnyTensor, BoolTensor, Tensor
from dimtensor.matmul.scores import Scores
from dimtensor.ops.fused import narrowed, widened
from dimtensor.shapes.rules import layers as rules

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


@op(rules.attention_weights, grad={("q", "k", "bias"): _gradients})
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
) -> AnyTensor:
    """How much each query attends to each key, `[*B, H, Q, K]`. See `dimtensor.attention`.

    >>> dt.nn.attention_weights(dt.zeros((1, 2, 4)), dt.zeros((1, 2, 4)), causal=True).tolist()
    [[[1.0, 0.0], [0.5, 0.5]]]
    """
    scores = Scores(xp, widened(xp, q), widened(xp, k), mask, key_mask, bias, causal, scale)
    return narrowed(xp, scores.weights(scores.block(0, q.shape[-2], k.shape[-2])), q)
