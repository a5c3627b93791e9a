"""`softmax(q @ k.mT * scale) @ v` becomes the attention kernel, which never holds the scores."""

from __future__ import annotations

from typing import Any

import numpy as np

import dimtensor as dt
from dimtensor.core.access import is_tracked
from dimtensor.graph.ir import Node, Value
from dimtensor.graph.rewrites.arithmetic import is_float, terms
from dimtensor.graph.rewrites.engine import Builder, made_by
from dimtensor.graph.rewrites.products import scaled_product

HIDDEN = -1e9
"""A score at or below this has a weight of exactly 0 beside any ordinary score."""


def fuse_attention(node: Node, builder: Builder) -> Value | None:
    """The scores may have a bias added, and then be masked with `where`."""
    (result,) = node.results
    outer = made_by(result, "matmul")
    weights = outer and builder.private(outer["x1"], "softmax")
    if not weights or not is_float(result) or len(result.shape) < 2:
        return None
    scores, v, shape = weights["x"], outer["x2"], outer["x1"].shape
    if weights["axis"] not in (-1, len(shape) - 1):
        return None
    scores, masking = _unmasked(scores, builder)
    parts = terms(scores, builder.private)
    found = [scaled_product(term, builder) for term in parts]
    biases = [term for term, product in zip(parts, found, strict=True) if product is None]
    if len(parts) - len(biases) != 1 or [factor for factor, _ in biases] not in ([], [1]):
        return None
    scale, q, keys = next(filter(None, found))
    operands = (q, keys, v)
    if not all(is_float(x) and x.dtype == result.dtype and len(x.shape) > 1 for x in operands):
        return None
    if shape != (*q.shape[:-1], keys.shape[-1]) or any(
        x.shape[:-2] != shape[:-2] for x in operands
    ):
        return None
    bias = biases[0][1] if biases else None
    return builder.add(
        attention, result.spec, q=q, keys=keys, v=v, scale=scale, bias=bias, **masking
    )


def _unmasked(scores: Value, builder: Builder) -> tuple[Value, dict[str, Any]]:
    """The scores under a `where` that hides some of them, and how it does."""
    if made := builder.private(scores, "where"):
        mask, *branches = made.values()
        for keep in (True, False):
            shown, fill = branches if keep else branches[::-1]
            fill = (made_by(fill, "full") or {}).get("fill_value", fill)
            hides = isinstance(fill, float) and fill <= HIDDEN
            if (
                hides
                and isinstance(mask, Value)
                and is_float(shown)
                and shown.dtype == scores.dtype
            ):
                return shown, {"mask": mask, "keep": keep, "fill": fill}
    return scores, {}


def attention(
    q: Any,
    keys: Any,
    v: Any,
    scale: float,
    bias: Any = None,
    mask: Any = None,
    keep: bool = True,
    fill: float = 0.0,
) -> Any:
    """`softmax(where(mask == keep, q @ keys * scale + bias, fill)) @ v`.

    `dt.attention` gives zeros for a row with nothing to attend to, and this formula does not, so a
    call that has such a row is computed as it was written.
    """
    mask = mask if mask is None or keep else ~mask
    causal = _causal(q.shape[-2], keys.shape[-1], bias, mask)
    if not causal and not _every_row_attends(bias, mask):
        scores = q @ keys * scale if bias is None else q @ keys * scale + bias
        return dt.softmax(scores if mask is None else dt.where(mask, scores, fill)) @ v
    rank = max(q.ndim, 3)

    def padded(x: Any) -> Any:
        """`x` with the kernel's rank, and without names, which `@` may have paired otherwise."""
        return None if x is None else x.realize(x.shape)[(None,) * (rank - x.ndim)]

    options = {"causal": True} if causal else {"bias": padded(bias), "mask": padded(mask)}
    result = dt.attention(*map(padded, (q, keys.mT, v)), scale=scale, **options)
    return result[0] if rank > q.ndim else result


def _visible(bias: Any, mask: Any) -> Any:
    visible = True if bias is None else bias._data > HIDDEN
    return np.atleast_1d(visible if mask is None else visible & mask._data)


def _every_row_attends(bias: Any, mask: Any) -> bool:
    return bool(_visible(bias, mask).any(axis=-1).all())


def _causal(queries: int, keys: int, bias: Any, mask: Any) -> bool:
    """Whether the mask and the bias do no more than hide later keys, which the kernel can skip."""
    visible = _visible(bias, mask)
    if queries > keys or visible.shape[-2:] != (queries, keys) or visible.size != queries * keys:
        return False
    if bias is not None and (is_tracked(bias) or np.where(visible, bias._data, 0).any()):
        return False
    return bool((visible == np.tri(queries, keys, keys - queries, dtype=bool)).all())
