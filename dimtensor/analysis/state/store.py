"""Writes that can be undone, so that two branches start from one state without a copy of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dimtensor.analysis.state.values import CLOCK, MISSING, Cell, Value

Place = tuple[Cell, Any]


@dataclass(slots=True)
class Mark:
    length: int
    clock: int


class Store:
    def __init__(self) -> None:
        self.trail: list[tuple[Cell, Any, Value]] = []

    def set(self, cell: Cell, key: Any, value: Value) -> None:
        """Write a slot. `MISSING` removes it."""
        slots = cell.slots
        self.trail.append((cell, key, slots.get(key, MISSING)))
        if value is MISSING:
            slots.pop(key, None)
        else:
            slots[key] = value

    def mark(self) -> Mark:
        return Mark(len(self.trail), next(CLOCK))

    def changes(self, mark: Mark) -> dict[Place, Value]:
        """What each slot that was written since `mark` holds now."""
        written = self.trail[mark.length :]
        return {(cell, key): cell.slots.get(key, MISSING) for cell, key, _ in written}

    def originals(self, mark: Mark) -> dict[Place, Value]:
        """What each of those held before."""
        return {(cell, key): old for cell, key, old in reversed(self.trail[mark.length :])}

    def undo(self, mark: Mark) -> None:
        """Restore the cells that there were at `mark`. Newer ones may be part of a result."""
        length, clock = mark.length, mark.clock
        trail, kept = self.trail, []
        while len(trail) > length:
            cell, key, old = entry = trail.pop()
            if cell.born > clock:
                kept.append(entry)
            elif old is MISSING:
                cell.slots.pop(key, None)
            else:
                cell.slots[key] = old
        trail += reversed(kept)

    def release(self, mark: Mark, cell: Cell) -> None:
        """Stop following a cell that was made since `mark`, such as a finished call's variables."""
        self.trail[mark.length :] = [e for e in self.trail[mark.length :] if e[0] is not cell]
