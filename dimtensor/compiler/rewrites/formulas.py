"""The formulas of norms, activations and softmax become their fused ops."""

from __future__ import annotations

import math
from typing import Any

from dimtensor.compiler.ir import Node, Value
from dimtensor.compiler.rewrites.arithmetic import factors, is_float, number, polynomial, terms
from dimtensor.compiler.rewrites.engine import Builder, made_by
from dimtensor.core.access import RECORDER
from dimtensor.ops.neural.activation import gelu, relu, silu
from dimtensor.ops.neural.normalization import layer_norm, rms_norm
from dimtensor.ops.reductions.softmax import softmax

_ROOT = math.sqrt(2 / math.pi)
_GELU = {"tanh": ("tanh", {1: _ROOT, 3: 0.044715 * _ROOT}), "erf": ("none", {1: math.sqrt(0.5)})}


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-7)


def _row_statistic(value: Any, name: str) -> Any:
    """The operand of a reduction without a correction over the last axis, which is kept."""
    made = made_by(value, name)
    if not made or not is_float(x := made["x"]) or made.get("correction") or made.get("ddof"):
        return None
    return x if made["keepdims"] and x.shape and made["axis"] in (-1, len(x.shape) - 1) else None


def _centred(value: Value) -> Value | None:
    """`x`, if `value` is `x - mean(x)`."""
    made = made_by(value, "subtract")
    return made["x1"] if made and _row_statistic(made["x2"], "mean") is made["x1"] else None


def _per_feature(value: Any, like: Value) -> bool:
    return is_float(value) and (value.shape, value.dtype) == (like.shape[-1:], like.dtype)


def fuse_norm(node: Node, builder: Builder) -> Value | None:
    """`(x - mean) / sqrt(var + eps)` and `x / sqrt(mean(x * x) + eps)`, perhaps weighted."""
    (result,) = node.results
    coefficient, powers = factors(result)
    roots = [value for value, power in powers.items() if power == -0.5]
    others = [value for value, power in powers.items() if power == 1]
    if not _close(coefficient, 1) or len(roots) != 1 or len(others) != len(powers) - 1:
        return None
    match sorted(terms(roots[0]), key=lambda term: term[1] is None):
        case [(1, Value() as spread), (eps, None)] if eps > 0:
            pass
        case _:
            return None
    for rows in others:
        weights = [value for value in others if value is not rows]
        if rows.shape != result.shape or not rows.shape or len(weights) > 1:
            continue
        if weights and not _per_feature(weights[0], result):
            continue
        x, squares = _centred(rows), _row_statistic(spread, "mean")
        of_squares = squares is not None and factors(squares, rows) == (1, {rows: 2})
        options = {"weight": weights[0] if weights else None, "eps": eps}
        if x is not None and (of_squares or _row_statistic(spread, "var") in (x, rows)):
            return builder.add(layer_norm, result.spec, x=x, **options)
        if of_squares:
            return builder.add(rms_norm, result.spec, x=rows, **options)
    return None


def fold_scale_and_shift(node: Node, builder: Builder) -> Value | None:
    """`norm(x) * weight + bias` moves the weight and the bias into the norm."""
    (result,) = node.results
    if not (made := made_by(result, "multiply", "add")):
        return None
    name = "weight" if node.name == "multiply" else "bias"
    norms = ("layer_norm", "rms_norm") if name == "weight" else ("layer_norm",)
    for normed, other in (made.values(), reversed(made.values())):
        given = builder.private(normed, *norms)
        free = given and given.get(name) is None and given.get("bias") is None
        if free and _per_feature(other, normed):
            return builder.add(normed.node.function, result.spec, **{**given, name: other})
    return None


def fuse_softmax(node: Node, builder: Builder) -> Value | None:
    """`e / sum(e)` over the last axis, where `e` is `exp(x - max(x))`."""
    (result,) = node.results
    made = made_by(result, "divide")
    if not made or _row_statistic(made["x2"], "sum") is not made["x1"]:
        return None
    shifted = made_by((made_by(made["x1"], "exp") or {}).get("x"), "subtract")
    if not shifted or _row_statistic(shifted["x2"], "max") is not (x := shifted["x1"]):
        return None
    return builder.add(softmax, result.spec, x=x, axis=-1) if x.dtype == result.dtype else None


def fuse_relu(node: Node, builder: Builder) -> Value | None:
    """`maximum(x, 0)`, but not under a tape, as the two have other gradients at 0."""
    (result,) = node.results
    made = made_by(result, "maximum") if RECORDER.get() is None else None
    for x, floor in (made.values(), reversed(made.values())) if made else ():
        if number(floor) == 0 and is_float(x) and x.dtype == result.dtype:
            return builder.add(relu, result.spec, x=x)
    return None


def fuse_silu(node: Node, builder: Builder) -> Value | None:
    """`x * sigmoid(x)`."""
    (result,) = node.results
    made = made_by(result, "multiply")
    for x, gate in (made.values(), reversed(made.values())) if made else ():
        if is_float(x) and (made_by(gate, "sigmoid") or {}).get("x") is x:
            return builder.add(silu, result.spec, x=x)
    return None


def fuse_gelu(node: Node, builder: Builder) -> Value | None:
    """`x / 2 * (1 + erf(x / sqrt(2)))`, and its approximation with tanh."""
    (result,) = node.results
    coefficient, powers = factors(result)
    if list(powers.values()) != [1, 1]:
        return None
    for x, gate in (powers, reversed(powers)):
        match sorted(terms(gate), key=lambda term: term[1] is None):
            case [(scale, curve), (offset, None)] if scale == offset:
                made = made_by(curve, *_GELU) if _close(coefficient * scale, 0.5) else None
            case _:
                continue
        if made and curve and curve.node and x.shape == result.shape:
            approximate, wanted = _GELU[curve.node.name]
            found = polynomial(made["x"], x) or {}
            if found.keys() == wanted.keys() and all(
                _close(found[p], c) for p, c in wanted.items()
            ):
                return builder.add(gelu, result.spec, x=x, approximate=approximate)
    return None
