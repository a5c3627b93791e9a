"""A call that has come to nothing before is not followed again and again in one file.

Each class of a model is checked by itself, so the bookkeeping of the library that they all use
would be run once for each of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.origins import is_nameless, origin_of
from dimtensor.analysis.state.store import Mark
from dimtensor.analysis.state.values import (
    Array,
    Function,
    Instance,
    Test,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Symbol


def outline(m: Machine, function: Function, arguments: Iterable[Value], is_near: bool) -> Hashable:
    """Enough of a call to tell whether it would come to nothing again."""

    def kind(value: Value) -> object:
        if type(value) in (str, int):
            return value
        return value.cls if is_near and type(value) is Instance else type(value)

    return function.node, m.is_guessing, *(frozenset(map(kind, leaves(a))) for a in arguments)


def came_to_nothing(m: Machine, mark: Mark, result: Value) -> bool:
    """Whether a call told nothing of any size, and left what its caller holds unknown."""
    for (cell, key), value in m.changes(mark).items():
        if cell is m.known:
            if type(key) is Symbol and origin_of(key).serial < mark.clock:
                return False
        elif cell.born < mark.clock and not is_blank(m, value):
            return False
    return is_blank(m, result)


def is_blank(m: Machine, value: Value) -> bool:
    """Whether a value tells nothing of any size."""
    for leaf in leaves(value):
        if type(leaf) is Array:
            says_nothing = all(map(is_nameless, m.resolve_all(leaf.dims))) and bool(leaf.run)
        elif type(leaf) is Unknown:
            says_nothing = not has_failed(leaf)
        elif type(leaf) is tuple:
            says_nothing = all(is_blank(m, item) for item in leaf)
        else:
            says_nothing = (
                leaf is None
                or type(leaf) in (bool, str)
                or (type(leaf) is Test and not leaf.compares)
            )
        if not says_nothing:
            return False
    return True
