"""Reads float arithmetic as sums and products, so that a pattern matches in any spelling."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from dimtensor.compiler.ir import Value
from dimtensor.compiler.rewrites.engine import made_by

Term = tuple[float, Value | None]
"""A coefficient and a value, or None for a constant."""

Opens = Callable[[Any, str], Any]
"""`made_by`, or `Builder.private` to look only into values that nothing else needs."""

MAX_DEPTH = 8


def is_float(value: Any) -> bool:
    return isinstance(value, Value) and value.dtype in (np.float32, np.float64)


def number(item: Any) -> float | None:
    """The finite real number that an operand is, if it is one."""
    if (made := made_by(item, "full")) and not item.shape and is_float(item):
        item = made["fill_value"]
    elif (made := made_by(item, "array", "asarray")) and is_float(item):
        item = None if isinstance(made["obj"], Value) else made["obj"]
    elif (made := made_by(item, "sqrt")) and is_float(item):
        item = math.sqrt(square) if (square := number(made["x"])) and square > 0 else None
    if not isinstance(item, int | float | np.integer | np.floating):
        return None
    return float(item) if math.isfinite(item) else None


def _operands(value: Any, opens: Opens, name: str) -> list[Any] | None:
    """The operands of an op that makes `value`, if it converts none of them."""
    if not is_float(value) or (arguments := opens(value, name)) is None:
        return None
    found = list(arguments.values())
    plain = (
        x.dtype == value.dtype if isinstance(x, Value) else number(x) is not None for x in found
    )
    return found if all(plain) else None


def terms(value: Any, opens: Opens = made_by, depth: int = MAX_DEPTH) -> list[Term]:
    """`value` as a sum, through +, -, and multiplication and division by numbers."""
    if (constant := number(value)) is not None:
        return [(constant, None)]

    def scaled(item: Any, by: float) -> list[Term]:
        return [(by * coefficient, part) for coefficient, part in terms(item, opens, depth - 1)]

    for name, signs in (("add", (1, 1)), ("subtract", (1, -1)), ("negative", (-1,))):
        if depth and (found := _operands(value, opens, name)):
            return [
                term for item, sign in zip(found, signs, strict=True) for term in scaled(item, sign)
            ]
    if depth and (found := _operands(value, opens, "multiply")):
        for item, other in (found, found[::-1]):
            if factor := number(other):  # not 0, which must still turn an infinity into NaN
                return scaled(item, factor)
    if depth and (found := _operands(value, opens, "divide")) and (divisor := number(found[1])):
        return scaled(found[0], 1 / divisor)
    return [(1.0, value)]


def factors(
    value: Any, stop: Any = None, depth: int = MAX_DEPTH
) -> tuple[float, dict[Value, float]]:
    """`value` as a number times powers of values. The value `stop` is not looked into."""
    if constant := number(value):
        return constant, {}
    parts: list[tuple[Any, float]] = []
    if depth and value is not stop:
        for name, powers in _POWERS.items():
            if found := _operands(value, made_by, name):
                parts = list(zip(found, powers, strict=True))
        found = _operands(value, made_by, "pow")
        if found and (power := number(found[1])) and abs(power) <= MAX_DEPTH:
            parts = [(found[0], power)]
    coefficient, total = 1.0, defaultdict[Value, float](float)
    for item, power in parts:
        if number(item) == 0 or (power % 1 and not isinstance(item, Value)):
            return 1.0, {value: 1}
        # A root is not taken apart: sqrt(x * x) is not x.
        scale, inner = (1.0, {item: 1.0}) if power % 1 else factors(item, stop, depth - 1)
        coefficient *= scale**power
        for part, exponent in inner.items():
            total[part] += exponent * power
    return (coefficient, dict(total)) if parts else (1.0, {value: 1})


_POWERS = {
    "multiply": (1, 1),
    "divide": (1, -1),
    "square": (2,),
    "sqrt": (0.5,),
    "reciprocal": (-1,),
}


def polynomial(value: Any, x: Value, depth: int = MAX_DEPTH) -> dict[float, float] | None:
    """The coefficient of each power of `x` in `value`, if it depends on nothing else."""
    if value is x or value is None:
        return {int(value is x): 1.0}
    total = defaultdict[float, float](float)
    for outer, term in terms(value, lambda item, name: None if item is x else made_by(item, name)):
        coefficient, powers = (1.0, {}) if term is None else factors(term, x)
        product = [(0.0, outer * coefficient)]
        for part, power in powers.items():
            inner = {power: 1.0} if part is x else None
            if inner is None and depth and part is not value and power == 1:
                inner = polynomial(part, x, depth - 1)
            if inner is None:
                return None
            product = [(a + b, c * d) for a, c in product for b, d in inner.items()]
        for power, coefficient in product:
            total[power] += coefficient
    return dict(total)
