"""The source of dimtensor's random numbers, and what becomes of it in a forked child."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from dimtensor.system.forks import held_over_forks

GENERATOR: Final = np.random.default_rng()
"""What `dimtensor.random` and the layers draw from. Seeding changes its state in place."""

_LOCK = held_over_forks(GENERATOR.bit_generator.lock)  # NumPy holds it during a draw

_FORKS: dict[tuple[int, int], int] = {}
"""How many children were forked at the position where the last one was."""

_forking = threading.local()  # its `seed` is for the child that this thread is forking


class Unseeded(np.random.Generator):
    """A generator that starts from the system's entropy, and does so again in a forked child."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64())
        _UNSEEDED.add(self)


_UNSEEDED: weakref.WeakSet[Unseeded] = weakref.WeakSet()


def current_state() -> dict[str, Any]:
    """NumPy's state of `GENERATOR`, and the count of `forks` if there were any at this position."""
    state = dict(GENERATOR.bit_generator.state)
    forks = _FORKS.get(_position(state))
    return state | {"forks": forks} if forks else state


def restore_state(state: Mapping[str, Any]) -> None:
    forks = int(state.get("forks", 0))
    GENERATOR.bit_generator.state = dict(state)
    _count_forks(_position(state), forks)


def _position(state: Mapping[str, Any]) -> tuple[int, int]:
    return state["state"]["state"], state["state"]["inc"]


def _count_forks(position: tuple[int, int], forks: int) -> None:
    _FORKS.clear()
    _FORKS[position] = forks


def _before_fork() -> None:
    """Choose the child's seed without a draw, so that forks do not change the parent's numbers."""
    with _LOCK:
        position = _position(GENERATOR.bit_generator.state)
        earlier = _FORKS.get(position, 0)
        _count_forks(position, earlier + 1)
    _forking.seed = (*position, earlier)


def _in_child() -> None:
    restore_state(np.random.PCG64(vars(_forking).pop("seed", None)).state)
    for generator in _UNSEEDED:
        generator.bit_generator.state = np.random.PCG64().state


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
