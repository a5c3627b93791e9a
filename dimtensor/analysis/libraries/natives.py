"""The table of functions and classes that work on the interpreter's own values."""

from __future__ import annotations

from collections.abc import Callable

from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.values import Call, Class, Instance, Native, Value

Apply = Callable[[Machine, Call], Value]

NATIVES: dict[str, Value] = {}
"""By full name: `builtins.len`, `builtins.list.append`, `torch.nn.Module`."""


def native(module: str, names: str) -> Callable[[Apply], Apply]:
    """Enter a function under each of some names in a module, or as methods of a native class."""

    def enter(apply: Apply) -> Apply:
        for name in names.split():
            NATIVES[f"{module}.{name}"] = function = Native(f"{module}.{name}", apply)
            if type(owner := NATIVES.get(module)) is Class:
                owner.members[name] = function
        return apply

    return enter


def native_class(name: str, *bases: Class) -> Class:
    cls = NATIVES[name] = Class(name, bases=bases)
    return cls


def open_class(name: str) -> Class:
    """The class of some function's results, of whose members only a few are known."""
    cls = native_class(name)
    cls.is_open = True
    return cls


def new_object(m: Machine, cls: Class, **attributes: Value) -> Instance:
    made = Instance(cls, m.now)
    made.slots.update(attributes)
    return made
