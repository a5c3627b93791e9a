"""Lists of sizes, as in `widths=(8, 16, 32)`. Little follows from a list of any length, so what has
one as a default is checked once more, with that."""

from __future__ import annotations

from dataclasses import dataclass, field

from dimtensor.analysis.state.values import ITEMS, Instance, List, Value


@dataclass
class Defaults:
    """Those that the check of one class has met."""

    are_taken: bool = False
    lists: dict[str, Value] = field(default_factory=dict)
    """By the name of a parameter, or of a field, as `config.widths`."""
    configs: list[Instance] = field(default_factory=list)
    """The objects that the constructor has been given."""

    def note(self, name: str, default: Value) -> None:
        if type(default) is not int and _text(default):
            self.lists[name] = default

    def choose(self, name: str, default: Value, anything: Value) -> Value:
        """The value of a parameter of the constructor."""
        if not self.are_taken:
            self.note(name, default)
            self.configs += [anything] * (type(anything) is Instance)
        elif name in self.lists:
            return _copy(default)
        elif type(anything) is Instance:
            for label, value in self.lists.items():
                if label.startswith(f"{name}."):
                    anything.lazy[label.partition(".")[2]] = _copy(value)
        return anything

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={_text(value)}" for name, value in self.lists.items())
        return f"the default{'s' * (len(self.lists) > 1)} {listed}"


def _text(value: Value) -> str | None:
    """None unless it is an int, or holds some and nothing else."""
    items = value.slots[ITEMS] if type(value) is List else value
    if type(items) is not tuple:
        return str(value) if type(value) is int else None
    parts = [*filter(None, map(_text, items))]
    if not parts or len(parts) < len(items):
        return None
    inner = ", ".join(parts)
    return f"[{inner}]" if type(value) is List else f"({inner}{',' * (len(parts) == 1)})"


def _copy(value: Value) -> Value:
    if type(value) is List:
        return List(_copy(value.slots[ITEMS]))
    return tuple(map(_copy, value)) if type(value) is tuple else value
