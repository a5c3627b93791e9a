"""A tensor whose shape changes in place has the new one under all of its names."""

from __future__ import annotations

import functools
import operator
import re
from dataclasses import replace

from dimtensor.analysis.language.changes import cells_in
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.joins import join, renew
from dimtensor.analysis.state.values import Array, Choice, Many, Scope, Unknown, Value

_MAY_GIVE_ITSELF = re.compile(
    r"[a-z]\w*_|as\w*array|as_tensor|contiguous|to|type|type_as|cpu|cuda"
    r"|float|double|half|bfloat16|long|int|bool"
)


@functools.cache
def may_give_itself(op: str) -> bool:
    """Whether its result may be its operand, as that of `x.add_(1)` or `x.float()`."""
    return bool(_MAY_GIVE_ITSELF.fullmatch(op))


def rebind(m: Machine, old: Value, new: Value) -> None:
    """Give a tensor's new shape to the variables, attributes and lists that hold it."""
    if type(old) is not Array:
        return
    first = old.alias or old
    new = replace(new, held=True, alias=first) if type(new) is Array else new

    def renewed(value: Value) -> Value:
        if type(value) is tuple:
            items = tuple(map(renewed, value))
            return value if all(map(operator.is_, items, value)) else items
        if type(value) is Choice:
            yes, no = renewed(value.yes), renewed(value.no)
            return value if yes is value.yes and no is value.no else replace(value, yes=yes, no=no)
        if type(value) is Many:  # only one of them may have changed
            item = join(m, value.item, renewed(value.item))
            return value if item is value.item else replace(value, item=item)
        tensor = value.derived.get(Array) if type(value) is Unknown else value
        if type(tensor) is not Array:
            return value
        if _are_one(tensor, old):
            return new
        return renew(m, join(m, value, new)) if _are_one(tensor.alias or tensor, first) else value

    scopes: list[Scope] = [m.script] if m.script else []
    for frame in m.frames[m.base :]:
        scope: Scope | None = frame.scope
        while scope is not None:
            scopes.append(scope)
            scope = scope.outer
    for cell in [*cells_in(tuple(scopes))]:
        for name, value in list(cell.slots.items()):
            if (changed := renewed(value)) is not value:
                m.set(cell, name, changed)


def _are_one(a: Array, b: Array) -> bool:
    """A tensor is copied where a variable is read, but each op makes dims of its own."""
    return a is b or (bool(a.dims) and a.dims is b.dims)
