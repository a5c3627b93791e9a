"""The elementwise functions of einx and its `get_at`: patterns say how the operands line up."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from dimtensor.analysis.libraries.einops.functions import transformed
from dimtensor.analysis.libraries.table import Library, Operand
from dimtensor.shapes.rules.basics import as_size
from dimtensor.shapes.rules.einsum import pattern_text
from dimtensor.shapes.rules.shaping.rearranging import solved
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Extent, Undecided

LIBRARY = Library("einx")

_NAME = re.compile(r"[A-Za-z]\w*")
_BEYOND_EINOPS = re.compile(r"[^\w\s(),.]|[\w)]\.\.\.|\b_|\([^)]*\(")
"""Brackets, sums, named ellipses, blanks and nested groups."""


def _lined_up(
    pattern: Any,
    tensors: tuple[Any, ...],
    sizes: dict[str, Any],
    kind: Kind,
    indexed: Sequence[str] = (),
) -> Spec:
    left, arrow, right = pattern_text(pattern).partition("->")
    parts = left.split(",")
    if _BEYOND_EINOPS.search(left + right) or len(parts) != len(tensors) or "," in right:
        raise Undecided
    shapes = [tensor.dims if isinstance(tensor, Spec) else () for tensor in tensors]
    if any(isinstance(tensor, list | tuple | None) for tensor in tensors):
        raise Undecided
    for part, dims in zip(parts, shapes, strict=True):
        if "..." in part:
            if "(" in part:
                raise Undecided
            run = " ".join(f"axis{i}_" for i in range(len(dims) - len(part.split()) + 1))
            *parts, right = (side.replace("...", run) for side in (*parts, right))
            break
    known: dict[str, Extent] = {name: as_size(size) for name, size in sizes.items()}
    for part, dims in zip(parts, shapes, strict=True):
        names = _NAME.findall(part)
        if len(set(names)) < len(names) or (len(parts) > 1 and "(" in part):
            raise Undecided  # a diagonal, or a group that a later operand may solve
        found = solved(f"{part} ->", dims, {n: known[n] for n in names if n in known}, "reduce")[2]
        known |= {name: found[name] for name in names}
    known = {name: size for name, size in known.items() if name not in indexed}
    if not arrow:
        right = max(parts, key=lambda part: len(_NAME.findall(part)))
    if "..." in right or set(_NAME.findall(right)) != set(known):
        raise Undecided
    return transformed(Spec([*known.values()], kind), f"{' '.join(known)} -> {right}", {}, "repeat")


@LIBRARY.function("add subtract multiply divide true_divide floor_divide maximum minimum where")
def arithmetic(description: Any, *tensors: Operand, **parameters: Extent) -> Spec:
    return _lined_up(description, tensors, parameters, Kind.ANY)


@LIBRARY.function("equal not_equal less less_equal greater greater_equal logical_and logical_or")
def comparison(description: Any, *tensors: Operand, **parameters: Extent) -> Spec:
    return _lined_up(description, tensors, parameters, Kind.BOOL)


@LIBRARY.function("get_at")
def get_at(description: Any, *tensors: Operand, **parameters: Extent) -> Spec:
    """With one tensor of indices for each axis in brackets."""
    own, comma, rest = pattern_text(description).partition(",")
    indexed = " ".join(re.findall(r"\[([\w ]*)\]", own)).split()
    if len(indexed) != len(tensors) - 1 or "->" not in rest:
        raise Undecided
    pattern = re.sub(r"[][]", " ", own) + comma + rest
    return _lined_up(pattern, tensors, parameters, Kind.ANY, indexed)
