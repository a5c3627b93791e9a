"""The arithmetic that an op takes, in FLOPs. A multiplication and an addition count as two."""

from __future__ import annotations

import math
import re
from typing import Any

from dimtensor.core.op import Kwargs, Op
from dimtensor.shapes.unknown import Extent

_PER_ELEMENT = frozenset(
    {"activation", "arithmetic", "exponentials", "normalization", "rotary", "softmax"}
    | {
        "special",
        "trigonometry",
        "reduction",
        "statistics",
        "quantiles",
        "pooling",
        "rectifiers",
        "losses",
        "class_losses",
    }
)


def count(x: Any) -> Extent:
    """The number of elements of a tensor, or 1 for a number."""
    return math.prod(x._spec.dims) if hasattr(x, "_spec") else 1


def flops(op: Op, arguments: Kwargs, result: Any) -> Extent:
    """Products count in full, other arithmetic once an element, and moving data not at all."""
    operands: list[Any] = [*arguments.values(), None, None]
    first, second = operands[:2]
    if op.name in ("dot", "gemm", "inner", "linear", "matmul", "vecdot"):
        return 2 * count(result) * math.prod(_dims(first)[-1:])
    if op.name == "attention":
        keys = _dims(second)[-2]
        return 2 * keys * (count(first) + count(result))
    if op.name.startswith("conv") and "weight" in arguments:
        source = first if "transpose" in op.name else result
        return 2 * count(source) * math.prod(_dims(arguments["weight"])[1:])
    if op.name == "einsum":
        return 2 * _einsum_terms(first, second)
    if op.body.__module__.rpartition(".")[2] in _PER_ELEMENT or op.writes:
        return count(first if len(_dims(first)) > len(_dims(result)) else result)
    return 0


def _dims(x: Any) -> tuple[Extent, ...]:
    return x._spec.dims if hasattr(x, "_spec") else ()


def _einsum_terms(pattern: str, operands: tuple[Any, ...]) -> Extent:
    """The product of the sizes of all distinct labels."""
    sizes: dict[object, Extent] = {}
    for labels, operand in zip(pattern.partition("->")[0].split(","), operands, strict=True):
        before, _, after = re.sub(r"\s", "", labels).partition("...")
        dims = _dims(operand)
        batch = range(len(before) + len(after) - len(dims), 0)
        sizes |= {k: d for k, d in zip([*before, *batch, *after], dims, strict=True) if d != 1}
    return math.prod(sizes.values())
