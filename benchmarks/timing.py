"""Races contestants in interleaved turns, and prints how they compare."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple, TypeAlias

import numpy as np

OURS = "dimtensor"
WARM_UP = 300  # steps before any is timed: a model compiles its step once it has made some tens

Turn: TypeAlias = Callable[[], float]
"""Does the work, and returns the seconds that one unit of it took."""

Share: TypeAlias = Callable[[float], tuple[float, str]]
"""From the seconds of one unit, its share of the machine's limit, and that limit in words."""


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    only: tuple[str, ...] = ()

    def wants(self, work: str) -> bool:
        return all(words in work for words in self.only)


class Result(NamedTuple):
    work: str
    seconds: float
    share: str
    ratios: dict[str, list[float]]  # for each peer, of each round


RESULTS: list[Result] = []
"""All that has been reported."""


def repeated(work: Callable[[], object], batch: int = 1, seconds: float = 0.25) -> Turn:
    """A turn of calls, timed `batch` at a time.

    The first batch only wakes threads and caches, unless it is too long for that to matter.
    """

    def timed() -> float:
        start = time.perf_counter()
        for _ in range(batch):
            work()
        return time.perf_counter() - start

    def turn() -> float:
        first = timed()
        times = [first if first > 0.1 else timed()]
        while sum(times) < seconds:
            times.append(timed())
        return median(times) / batch

    return turn


def per_step(start: Callable[[], Callable[[], object]], steps: int) -> Turn:
    """A turn of decoding. `start` reads the prompt, off the clock, and returns the step."""

    def turn() -> float:
        step = start()
        began = time.perf_counter()
        for _ in range(steps):
            step()
        return (time.perf_counter() - began) / steps

    return turn


def settle() -> None:
    """Wait until the last contestant's threads have stopped spinning, for 2 s at most."""
    gc.collect(1)
    for _ in range(100):
        busy = time.process_time()
        time.sleep(0.02)
        if time.process_time() - busy < 0.001:
            return
    print("  warning: some thread is still spinning, and takes time from the next turn")


def race(turns: Mapping[str, Turn], rounds: int) -> dict[str, list[float]]:
    """The seconds of each contestant in each round. Every other round runs them backwards.

    A contestant is named "peer" or "peer: configuration". After two rounds, a configuration is
    left out if even its best time is a tenth above the worst of another of that peer.
    """
    times: dict[str, list[float]] = {name: [] for name in turns}
    for number in range(rounds):
        if number == 2:
            for names in _by_peer(times).values():
                bar = 1.1 * min(max(times[name]) for name in names)
                times = {n: t for n, t in times.items() if n not in names or min(t) <= bar}
        for name in list(times)[:: -1 if number % 2 else 1]:
            settle()
            times[name].append(turns[name]())
    return times


def _by_peer(times: Mapping[str, list[float]]) -> dict[str, list[str]]:
    peers: dict[str, list[str]] = {}
    for name in times:
        peers.setdefault(name.partition(": ")[0], []).append(name)
    return peers


def report(work: str, times: Mapping[str, list[float]], share: Share | None = None) -> None:
    """Print our time, and a line for each peer, from the fastest of its configurations."""
    ours = median(times[OURS])
    limit = "{:.0%} of {}".format(*share(ours)) if share else ""
    print(f"{work}: {show_seconds(ours)}{limit and ', '}{limit}")
    result = Result(work, ours, limit, {})
    for peer, names in _by_peer(times).items():
        if peer == OURS:
            continue
        best = min(names, key=lambda name: median(times[name]))
        ratios = [theirs / mine for theirs, mine in zip(times[best], times[OURS], strict=True)]
        result.ratios[peer] = ratios
        print(
            f"  {median(ratios):5.2f} [{min(ratios):.2f}, {max(ratios):.2f}]  {best}, "
            f"{show_seconds(median(times[best]))}",
            flush=True,
        )
    RESULTS.append(result)


def show_seconds(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-4 else (seconds * 1e6, "us")
    return f"{value:,.{2 if value < 100 else 0}f} {unit}"


def check_agreement(outputs: Mapping[str, Any], tolerance: float) -> None:
    """Stop unless every contestant's output is within `tolerance` of ours."""
    ours = np.asarray(outputs[OURS])
    for name, output in outputs.items():
        np.testing.assert_allclose(np.asarray(output), ours, 0, tolerance, err_msg=name)
