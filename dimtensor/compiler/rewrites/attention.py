"""`softmax(q @ k.mT * scale) @ v` becomes the attention kernel, which never holds the scores."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import numpy as np

from dimtensor import _api as dt
from dimtensor.compiler.ir import Node, Value
from dimtensor.compiler.rewrites.arithmetic import is_float, terms
from dimtensor.compiler.rewrites.engine import Builder, made_by
from dimtensor.compiler.rewrites.products import scaled_product
from dimtensor.core.access import is_tracked
from dimtensor.dims import ShapeError

MASKING = -1e3
"""A fill at or below this is meant to hide a score. Whether it does is checked in each call."""

UNDERFLOW = 128
"""A score that is so far below another has no weight beside it."""


def formula_at(node: Node, builder: Builder) -> dict[str, Any] | None:
    """The arguments of `attention`. The scores may have a bias added, and then be masked."""
    (result,) = node.results
    outer = made_by(result, "matmul")
    weights = outer and builder.private(outer["x1"], "softmax")
    if not weights or not is_float(result) or len(result.shape) < 2:
        return None
    scores, v, shape = weights["x"], outer["x2"], outer["x1"].shape
    if weights["axis"] not in (-1, len(shape) - 1) or 0 in shape[:-2]:  # attention needs a head
        return None
    factor = 1.0
    match terms(scores, builder.private):
        case [(scaled_by, Value() as masked)] if scaled_by > 0 and made_by(masked, "where"):
            factor, scores = scaled_by, masked
    scores, masking = _unmasked(scores, factor, builder)
    if (found := _product_and_bias(scores, builder)) is None:
        return None
    (scale, q, keys), bias = found
    if bias is not None and factor != 1:
        return None
    scale *= factor
    operands = (q, keys, v)
    if not all(is_float(x) and x.dtype == result.dtype and len(x.shape) > 1 for x in operands):
        return None
    if shape != (*q.shape[:-1], keys.shape[-1]) or any(
        x.shape[:-2] != shape[:-2] for x in operands
    ):
        return None
    return {"q": q, "keys": keys, "v": v, "scale": scale, "bias": bias, **masking}


def fuse_attention(node: Node, builder: Builder, *, only_to_the_op: bool = False) -> Value | None:
    if (found := formula_at(node, builder)) is None:
        return None
    spec = node.results[0].spec
    if (causal := _plainly_causal(**found)) is not None and (k := untransposed(found["keys"])):
        with contextlib.suppress(ShapeError):  # the formula has another rank, or pairs other names
            q, v, scale = found["q"], found["v"], found["scale"]
            return builder.add(dt.attention, spec, q=q, k=k, v=v, causal=causal, scale=scale)
    return None if only_to_the_op else builder.add(attention, spec, **found)


def _plainly_causal(
    q: Value,
    keys: Value,
    bias: Value | None,
    mask: Any = None,
    keep: bool = True,
    fill: float = -math.inf,
    **_: Any,
) -> bool | None:
    """True if the later keys are hidden in every call, False if none is, and else None."""
    if bias is not None:
        return None
    if mask is None:
        return False if keys.shape[-1] else None
    if not mask.fixed or fill != -math.inf:
        return None
    return _is_causal(q.shape[-2], keys.shape[-1], mask.captured._data == keep, None) or None


def untransposed(keys: Value) -> Value | None:
    rank = len(keys.shape)
    if made := made_by(keys, "swapaxes"):
        last = {made["axis1"] % rank, made["axis2"] % rank} == {rank - 2, rank - 1}
        return made["x"] if last else None
    if made := made_by(keys, "transpose", "permute_dims"):
        axes = made.get("axes")
        order = isinstance(axes, tuple | list) and [axis % rank for axis in axes]
        return made["x"] if order == [*range(rank - 2), rank - 1, rank - 2] else None
    return (made_by(keys, "matrix_transpose") or {}).get("x")


def _product_and_bias(scores: Value, builder: Builder) -> tuple[Any, Value | None] | None:
    added = list((builder.private(scores, "add") or {}).values())
    for product, bias in [(scores, None), *([added, added[::-1]] if added else [])]:
        fits = bias is None or (is_float(bias) and bias.dtype == scores.dtype)
        match terms(product, builder.private):
            case [term] if fits and (found := scaled_product(term, builder)):
                return found, bias
    return None


def _unmasked(scores: Value, factor: float, builder: Builder) -> tuple[Value, dict[str, Any]]:
    """The scores under a `where` that hides some, and how it does once scaled by `factor`."""
    if made := builder.private(scores, "where"):
        mask, *branches = made.values()
        for keep in (True, False):
            shown, fill = branches if keep else branches[::-1]
            fill = (made_by(fill, "full") or {}).get("fill_value", fill)
            real = isinstance(fill, int | float | np.floating)
            hides = real and float(fill) * factor <= MASKING
            if (
                hides
                and isinstance(mask, Value)
                and is_float(shown)
                and shown.dtype == scores.dtype
            ):
                return shown, {"mask": mask, "keep": keep, "fill": float(fill) * factor}
    return scores, {}


def attention(
    q: Any,
    keys: Any,
    v: Any,
    scale: float,
    bias: Any = None,
    mask: Any = None,
    keep: bool = True,
    fill: float = -math.inf,
) -> Any:
    """`softmax(where(mask == keep, q @ keys * scale + bias, fill)) @ v`.

    `dt.attention` gives zeros for a row with nothing to attend to, and this formula does not, so a
    call that has such a row, or scores as far out as `fill`, is computed as it was written.
    """
    mask = mask if mask is None or keep else ~mask
    visible = _visible(q, keys, scale, bias, mask, fill)
    causal = _is_causal(q.shape[-2], keys.shape[-1], visible, bias)
    if not causal and not visible.any(axis=-1).all():
        scores = q @ keys * scale if bias is None else q @ keys * scale + bias
        return dt.softmax(scores if mask is None else dt.where(mask, scores, fill)) @ v
    rank = max(q.ndim, 3)

    def padded(x: Any) -> Any:
        """`x` with the kernel's rank, and without names, which `@` may have paired otherwise."""
        if x is not None and any(dim.name for dim in x.dims):
            x = x.realize(x.shape)
        return x if x is None or x.ndim == rank else x[(None,) * (rank - x.ndim)]

    options = {"causal": True} if causal else {"bias": padded(bias), "mask": padded(mask)}
    result = dt.attention(*map(padded, (q, keys.mT, v)), scale=scale, **options)
    return result[0] if rank > q.ndim else result


def _visible(q: Any, keys: Any, scale: float, bias: Any, mask: Any, fill: float) -> Any:
    """Which scores can have a weight. None are given if `fill` may fail to hide one."""
    visible = np.atleast_1d(True if mask is None else mask._data)
    if bias is None and fill == -math.inf:
        return visible
    hidden = -2 * abs(scale) * q.shape[-1] * _reach(q._data) * _reach(keys._data) - UNDERFLOW
    lowest = 0.0 if bias is None or mask is None else float(bias._data.min(initial=0))
    if not fill <= hidden + lowest:  # also if there is a NaN
        return np.zeros(1, bool)
    return visible if bias is None else visible & ~(bias._data <= np.float64(hidden))


def _reach(data: Any) -> float:
    return float(np.maximum(data.max(initial=0), -data.min(initial=0)))


def _is_causal(queries: int, keys: int, visible: Any, bias: Any) -> bool:
    """Whether the mask and the bias do no more than hide later keys, which the kernel can skip."""
    if queries > keys or visible.shape[-2:] != (queries, keys) or visible.size != queries * keys:
        return False
    if bias is not None and (is_tracked(bias) or np.where(visible, bias._data, 0).any()):
        return False
    return bool(visible.tobytes() == _causal_mask(queries, keys))


@functools.lru_cache(maxsize=1)
def _causal_mask(queries: int, keys: int) -> bytes:
    return np.tri(queries, keys, keys - queries, dtype=bool).tobytes()
