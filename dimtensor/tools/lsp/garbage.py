"""Collects garbage between checks, without a scan of all the syntax trees that are kept.

Python's own collector would scan them every few edits, which takes half a second with one
transformers model open.
"""

from __future__ import annotations

import gc
import operator

from dimtensor.shapes import algebra, ordering

WHEN_IDLE, WHEN_BUSY = 20_000, 1_000_000
"""How many objects are made before a collection."""
MAX_SCANNED = 150_000
"""Once so many have survived, they are left out of later collections."""


class Collector:
    def __init__(self) -> None:
        gc.disable()
        self._frozen = 0
        self._limit = 10 * MAX_SCANNED
        """What is left out may die too, so all is scanned whenever that has doubled."""

    def tidy(self, is_idle: bool) -> None:
        if gc.get_count()[0] < (WHEN_IDLE if is_idle else WHEN_BUSY):
            return
        for memo in (*vars(algebra).values(), *vars(ordering).values()):
            if hasattr(memo, "cache_clear"):  # it is full of the symbols of finished checks
                memo.cache_clear()
        gc.collect()
        if (survivors := _count()) > MAX_SCANNED:
            self._frozen += survivors
            if self._frozen > self._limit:
                gc.unfreeze()
                gc.collect()
                self._frozen = _count()
                self._limit = max(2 * self._frozen, 10 * MAX_SCANNED)
            gc.freeze()


def _count() -> int:
    """How many objects a collection would scan.

    The list of them is made and dropped within one call, in which no other thread runs. A thread
    that found its half-made tuple in that list would fail with a `SystemError`.
    """
    return next(map(len, map(operator.call, [gc.get_objects])))
