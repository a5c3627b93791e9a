"""What one method stores for another, as `fit` does for `predict`, or `forward` for `backward`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from dimtensor.analysis.language import classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.syntax import is_named, nodes_in
from dimtensor.analysis.state.values import Function, Instance


def provider(instance: Instance, reader: Function, methods: Sequence[Function]) -> Function | None:
    """The method that has to run before another, as it alone sets attributes which that reads."""
    cls, found = instance.cls, set()
    changing = classes.changeable(cls)
    lacking = {
        name: writers[0]
        for name, writers in changing.items()
        if name.isidentifier() and len(writers) == 1 and instance.slots.get(name) is None
    }
    for node in nodes_in(reader.node) if lacking else ():
        if type(node) is ast.Attribute and node.attr in lacking and is_named(node.value, "self"):
            found.add(lacking[node.attr])
    found -= classes.reached_from(cls, [reader.name] if found else [])
    fitting = [one for one in methods if one.name in found and one.binding == "instance"]
    return fitting[0] if len(found) == len(fitting) == 1 else None


def let_time_pass(m: Machine, instance: Instance, first: Function, second: Function) -> None:
    """Forget what one method has stored, if any but these two may change it in between."""
    cls = instance.cls
    done, due = (classes.reached_from(cls, [method.name]) for method in (first, second))
    for key, writers in classes.changeable(cls).items():
        name = key.removesuffix("[]").partition(".")[0]
        is_open = set(writers) - done - due or classes.is_set_from_outside(cls, name)
        if name in instance.slots and is_open and not done.isdisjoint(writers):
            m.set(instance, name, m.unknown(f"self.{name} may change after {first.name}"))
