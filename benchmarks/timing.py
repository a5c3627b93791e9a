"""Races contestants in interleaved turns, and prints how they compare."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import numpy as np

OURS = "dimtensor"

Turn: TypeAlias = Callable[[], float]
"""Does the work, and returns the seconds that one unit of it took."""


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    llama_cpp: list[Path]


def repeated(work: Callable[[], object], batch: int = 1, seconds: float = 0.25) -> Turn:
    """A turn of calls, timed `batch` at a time. The first batch only wakes threads and caches."""

    def turn() -> float:
        times: list[float] = []
        while len(times) < 2 or sum(times[1:]) < seconds:
            start = time.perf_counter()
            for _ in range(batch):
                work()
            times.append(time.perf_counter() - start)
        return median(times[1:]) / batch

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
    """The seconds of each contestant in each round. Every other round runs them backwards."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for number in range(rounds):
        for name in list(turns)[:: -1 if number % 2 else 1]:
            settle()
            times[name].append(turns[name]())
    return times


def report(
    work: str,
    times: Mapping[str, list[float]],
    targets: Mapping[str, float],
    share: Callable[[float], str] = lambda seconds: "",
) -> None:
    """Print a line for each peer in `targets`, from the fastest of its configurations.

    A contestant is named "peer" or "peer: configuration".
    """
    ours = median(times[OURS])
    print(f"{work}: {show_seconds(ours)}{share(ours)}")
    for peer, target in targets.items():
        entered = [name for name in times if name.partition(": ")[0] == peer]
        best = min(entered, key=lambda name: median(times[name]))
        ratios = [theirs / mine for theirs, mine in zip(times[best], times[OURS], strict=True)]
        verdict = "met" if median(ratios) >= target else "MISSED"
        print(
            f"  {median(ratios):5.2f} [{min(ratios):.2f}, {max(ratios):.2f}]  {best}, "
            f"{show_seconds(median(times[best]))}; target {target:g} {verdict}",
            flush=True,
        )


def show_seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"


def check_agreement(outputs: Mapping[str, Any], tolerance: float) -> None:
    """Stop unless every contestant's output is within `tolerance` of ours."""
    ours = np.asarray(outputs[OURS])
    for name, output in outputs.items():
        np.testing.assert_allclose(np.asarray(output), ours, 0, tolerance, err_msg=name)
