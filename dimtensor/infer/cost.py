"""The arithmetic that an op takes, in FLOPs. A multiplication and an addition count as two."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.core.op import Kwargs, Op
from dimtensor.infer.trees import leaves
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.rules.einsum import labelled
from dimtensor.shapes.unknown import Extent

_PER_RESULT = frozenset(
    {"activation", "arithmetic", "cumulative", "exponentials", "rectifiers", "rotary", "rounding"}
    | {"selection", "special", "trigonometry"}
)
_PER_INPUT = frozenset(
    {"class_losses", "losses", "nan_reduction", "normalization", "pooling", "quantiles"}
    | {"reduction", "softmax", "statistics", "unit_length"}
)
"""Families of ops that count once for each element of their result, or of their first operand."""


def count(x: Any) -> Extent:
    """The number of elements of a tensor, or 1 for a number."""
    return math.prod(_dims(x))


def flops(op: Op, arguments: Kwargs, result: Any) -> Extent:
    """Products count in full, other arithmetic once an element, and moving data not at all."""
    if terms := _TERMS.get(op.name):
        return 2 * terms(result, *arguments.values(), **arguments)
    if op.name == "einsum":
        return _einsum(*arguments.values())
    family, first = op.body.__module__.rpartition(".")[2], next(iter(arguments.values()), None)
    if family in _PER_INPUT:
        return count(first)
    return count(leaves(result)[0]) if family in _PER_RESULT or (op.writes and op.symbol) else 0


def _dims(x: Any) -> tuple[Extent, ...]:
    if isinstance(x, list | tuple | range):
        return (len(x), *(_dims(x[0]) if x else ()))
    return x._spec.dims if hasattr(x, "_spec") else x.shape if isinstance(x, np.ndarray) else ()


def _over_last_axis(out: Any, a: Any, b: Any, /, *_: Any, **__: Any) -> Extent:
    return count(out) * (_dims(a)[-1] if _dims(a) and _dims(b) else 1)


def _tensordot(out: Any, a: Any, /, *_: Any, axes: Any, **__: Any) -> Extent:
    summed = range(-axes, 0) if isinstance(axes, int | np.integer) else np.ravel(axes[0])
    return count(out) * math.prod(_dims(a)[axis] for axis in summed)


def _vecdot(out: Any, a: Any, b: Any, /, *_: Any, axis: int, **__: Any) -> Extent:
    return count(out) * max(_dims(a), _dims(b), key=len)[axis]


def _attention(out: Any, q: Any, k: Any, /, *_: Any, **__: Any) -> Extent:
    return _dims(k)[-2] * (count(q) + count(out))


def _convolve(out: Any, a: Any, v: Any, /, *_: Any, mode: str, **__: Any) -> Extent:
    n, m = count(a), count(v)
    return n * m if mode == "full" else count(out) * (n if at_least(m, n) else m)


def _matrix_power(out: Any, x: Any, n: int, /, **_: Any) -> Extent:
    """It squares for each bit after the first, and multiplies for each that is set."""
    products = abs(n).bit_length() + abs(n).bit_count() - 2 if n else 0
    return products * count(out) * _dims(x)[-1]


def _covariance(out: Any, x: Any, /, *_: Any, rowvar: bool, **__: Any) -> Extent:
    return count(out) * _dims(x)[-1 if rowvar else 0]


def _filtered(x: Any, weight: Any) -> Extent:
    return count(x) * math.prod(_dims(weight)[1:])


_TERMS: dict[str, Callable[..., Extent]] = {
    **dict.fromkeys(("dot", "gemm", "inner", "linear", "matmul"), _over_last_axis),
    **dict.fromkeys(("attention", "dropped_attention"), _attention),
    **dict.fromkeys(("convolve", "correlate"), _convolve),
    **dict.fromkeys(("corrcoef", "cov"), _covariance),
    **dict.fromkeys(("kron", "outer"), lambda out, /, *_, **__: count(out)),
    **dict.fromkeys(("conv1d", "conv2d"), lambda out, /, *_, weight, **__: _filtered(out, weight)),
    "conv_transpose2d": lambda out, x, /, *_, weight, **__: _filtered(x, weight),
    "attention_weights": lambda out, q, /, *_, **__: count(out) * _dims(q)[-1],
    "cross": lambda out, /, *_, **__: 2 * count(out),
    "matrix_power": _matrix_power,
    "polyval": lambda out, p, /, *_, **__: count(out) * count(p),
    "tensordot": _tensordot,
    "vdot": lambda out, a, /, *_, **__: count(a),
    "vecdot": _vecdot,
}
"""How many terms a product sums in all, from its result and its arguments by place and by name."""


def _einsum(subscripts: str, operands: tuple[Any, ...], *_: Any) -> Extent:
    """Operands are multiplied in pairs, the cheapest first where the sizes tell."""
    shapes = [_dims(x) for x in operands]
    inputs, output = labelled(subscripts, tuple(map(len, shapes)))
    pairs = (pair for x in zip(inputs, shapes, strict=True) for pair in zip(*x, strict=True))
    sizes = {label: dim for label, dim in pairs if dim != 1}
    terms = [set(labels) for labels in inputs]

    def work(labels: set[str]) -> Any:
        return math.prod(sizes.get(label, 1) for label in labels)

    def rank(pair: tuple[int, int]) -> tuple[bool, float]:
        a, b = (terms[i] for i in pair)
        return a.isdisjoint(b), work(a | b) if isinstance(work(a | b), int) else math.inf

    total = work(terms[0]) if len(terms) == 1 and terms[0] != set(output) else 0
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=rank)
        joined = terms.pop(j) | terms.pop(i)
        total += 2 * work(joined)
        terms.append(joined & set(output).union(*terms))
    return total
