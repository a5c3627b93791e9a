"""Ints that are held in tensors without axes, as `lengths.max()` is, and then used as sizes."""

from __future__ import annotations

import operator
import re
from dataclasses import replace

from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.aliases import rebind
from dimtensor.analysis.ops.uses import Use
from dimtensor.analysis.state.origins import Origin, Standing, new_size
from dimtensor.analysis.state.values import Array
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.spec import Kind

_ARITHMETIC = {"__add__": operator.add, "__sub__": operator.sub, "__mul__": operator.mul}
_ARITHMETIC |= {"__radd__": operator.add, "__rmul__": operator.mul}
_IN_PLACE = re.compile(r"__i(?!nvert)\w+__|__setitem__|[a-z]\w*_|fill")


def with_item(m: Machine, scalar: Array, name: str) -> Array:
    """A tensor without axes, as a variable holds it. If it is an int, that gets the name."""
    if scalar.item is not None or scalar.kind is not Kind.INT or scalar.library == "dimtensor":
        return scalar
    origin = Origin(Standing.FREE, made_in=m.now, varies=True, label=name)
    return replace(scalar, item=new_size("", origin))


def note_item(use: Use, result: Array) -> None:
    """Follow such an int through `n + 1`, and forget it where it is changed in place."""
    m, name = use.m, use.entry.name
    operands = [m.narrow(operand) for operand in use.call.args]
    if not any(type(one) is Array and one.item is not None for one in operands):
        return
    sizes = [one.item if type(one) is Array else one for one in operands]
    if name in _ARITHMETIC and all(type(size) in (int, Poly) for size in sizes):
        result.item = _ARITHMETIC[name](*map(m.resolve, sizes))
    elif _IN_PLACE.fullmatch(name) and type(operands[0]) is Array:
        rebind(m, operands[0], replace(operands[0], item=None))
