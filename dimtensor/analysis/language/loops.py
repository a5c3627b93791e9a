"""Loops. A short one of known length is unrolled; any other runs until its variables are steady.

A loop over something of unknown length is taken to run at least once, unless that length is a
difference, as in `range(n - 1)`. What only some paths add to known items may also be missing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dimtensor.analysis.language import sequences
from dimtensor.analysis.machine import Exits, Machine
from dimtensor.analysis.state.joins import as_items, join, renew
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.store import Place
from dimtensor.analysis.state.values import CLOCK, ITEMS, MISSING, Many, Pass, Unknown, Value
from dimtensor.shapes.algebra import ONE, Poly
from dimtensor.shapes.spec import Run
from dimtensor.shapes.unknown import UNKNOWN, Extent

MAX_UNROLLED = 16
MAX_UNROLLED_NUMBERS = 8
MAX_UNROLLED_LATE = 3
MAX_PASSES = 4
"""After so many, what still changes is unknown."""


def over(
    m: Machine,
    items: Sequence[Value],
    body: Callable[[Value], object],
    otherwise: Callable[[], object] = lambda: None,
) -> None:
    """Run `body` on each item, and then `otherwise` unless it broke off."""
    limit = MAX_UNROLLED_NUMBERS if all(type(item) is int for item in items) else MAX_UNROLLED
    if len(items) > (limit if m.steps < m.ceiling else MAX_UNROLLED_LATE):
        items = [Many(sequences.standing_for(m, items), sequences.length(m, items))]
    breaks = Exits(m.mark(), len(m.open))

    def on_any(like: Value) -> None:
        body(sequences.any_item(m, [like]))

    def run() -> None:
        for item in items:
            if type(item) is Run:
                item = Many(UNKNOWN, is_extra=True)
            if type(item) is Many:
                again = functools.partial(on_any, item.item)
                _until_steady(m, again, breaks, item.count, item.is_extra and len(items) > 1)
            else:
                _one_pass(m, lambda one=item: body(one), breaks)  # type: ignore[misc]
        m.frame.ending.append(breaks)
        try:
            otherwise()
        finally:
            m.frame.ending.pop()

    _gather(m, breaks, run)


def forever(m: Machine, body: Callable[[], object], is_certain: Callable[[], bool]) -> None:
    """Run `body` until it breaks off. The first passes that are certain to run are unrolled."""
    breaks = Exits(m.mark(), len(m.open))

    def run() -> None:
        for _ in range(MAX_UNROLLED_NUMBERS):
            if m.steps > m.budget or not is_certain():
                break
            _one_pass(m, body, breaks)
        _until_steady(m, body, breaks, UNKNOWN)
        raise Dead(left=True)

    _gather(m, breaks, run)


def leave(m: Machine, is_break: bool) -> None:
    """`break` or `continue`."""
    if m.frame.loops:
        exits = m.frame.loops[-1][0 if is_break else 1]
        m.unwind(len(m.frame.loops))
        m.exit(exits, None, [*m.frame.ending, *m.frame.loops[-1][1:] * is_break])
    raise Dead(left=True)


def _gather(m: Machine, exits: Exits, run: Callable[[], object]) -> None:
    """Go on from the end of `run` and from its early exits."""
    try:
        run()
        if not exits.outcomes:
            return
        exits.outcomes.append(m.outcome(exits.mark, exits.depth, None))
    except Dead:
        if not exits.outcomes:
            raise
    m.undo(exits.mark)
    m.merge(exits.mark, exits.outcomes)


def _one_pass(m: Machine, body: Callable[[], object], breaks: Exits) -> None:
    frame, continues = m.frame, Exits(m.mark(), len(m.open))
    frame.loops.append((breaks, continues))
    try:
        _gather(m, continues, body)
    finally:
        frame.loops.pop()


def _until_steady(
    m: Machine, body: Callable[[], object], breaks: Exits, count: Extent, is_extra: bool = False
) -> None:
    """`count` and `is_extra` are those of a `Many`."""
    mark, outer, returns = m.mark(), m.now, m.frame.returns.outcomes
    broken, returned, shown, known = len(breaks.outcomes), len(returns), len(m.shown), len(m.faults)
    steady: dict[Place, Value] = {}
    for attempt in range(MAX_PASSES + 1):
        m.now = this = Pass(outer.depth + 1)
        first_read = next(CLOCK)
        try:
            for (cell, key), value in steady.items():
                m.set(cell, key, value if key is ITEMS else renew(m, value))
            _one_pass(m, body, breaks)
        finally:
            m.now, this.over = outer, True
        if is_extra and attempt:
            del m.faults[known:]
        elif attempt:  # a branch like `if i == 3` is taken once, and never sees what it leaves
            m.faults[known:] = [
                fault
                for fault in m.faults[known:]
                if not any(fork.test.equal and fork.test.made_in is this for fork in fault.forks)
            ]
        before, grown, is_steady = m.originals(mark), {}, True
        for (cell, key), new in m.changes(mark).items():
            old: Any = steady.get((cell, key), before[cell, key])
            if cell is m.known or cell.born > mark.clock or old is MISSING:
                continue
            if (
                not attempt
                and key is ITEMS
                and _is_longer(new, old)
                and getattr(cell, "last_read", 0) < first_read
            ):
                # no pass depends on what was added
                grown[cell] = old, new[len(old) :]
            if (both := join(m, old, new)) is not old:
                if breaks.outcomes[broken:] or returns[returned:] or m.faults[known:]:
                    both = _join_unlearned(m, before, old, new)
                both = Unknown("it changes in a loop") if attempt >= MAX_PASSES - 1 else both
                steady[cell, key] = as_items(both) if key is ITEMS else both
                is_steady &= cell in grown
        if is_steady or attempt == MAX_PASSES:
            break
        # What fails on the first pass whatever the path does fail. The other passes say it again.
        depth = len(m.forks())
        m.faults[known:] = [f for f in m.faults[known:] if not attempt and len(f.forks) <= depth]
        known = len(m.faults)
        del breaks.outcomes[broken:], returns[returned:], m.shown[shown:]
        m.undo(mark)
    count = UNKNOWN if len(breaks.outcomes) > broken else m.resolve(count)
    if is_extra or (isinstance(count, Poly) and count.terms.get(ONE, 0) < 0):
        for (cell, key), value in steady.items():
            m.set(cell, key, value if key is ITEMS else renew(m, value))
    for cell, (old, added) in grown.items():
        total = count * sequences.length(m, added)
        m.set(cell, ITEMS, (*old, Many(sequences.standing_for(m, added), total, is_extra)))
    for (cell, key), value in m.changes(mark).items():
        if (
            cell is not m.known
            and key is not ITEMS
            and cell.born < mark.clock
            and (own := renew(m, value)) is not value
            and type(value) is not Unknown
        ):
            m.set(cell, key, own)


def _join_unlearned(m: Machine, before: dict[Place, Value], old: Value, new: Value) -> Value:
    """A join without what a pass has shown, which does not hold if it was left or failed."""
    slots = m.known.slots
    earlier = slots | {key: value for (cell, key), value in before.items() if cell is m.known}
    m.known.slots = {key: value for key, value in earlier.items() if value is not MISSING}
    try:
        return join(m, old, new)
    finally:
        m.known.slots = slots


def _is_longer(new: Any, old: Any) -> bool:
    if not (type(new) is type(old) is tuple and len(new) > len(old)):
        return False
    return all(a is b for a, b in zip(old, new, strict=False))
