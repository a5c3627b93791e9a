"""Checks many files, on several cores and in bounded memory.

Neighbouring files import the same modules, so a batch of them shares one `Project`. Each batch has
a process of its own, whose end gives its memory back.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dimtensor.analysis.project import Project
from dimtensor.tools.discovery import Target
from dimtensor.tools.outcomes import Outcome, examine, failure

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

MAX_JOBS = 8
MIN_BATCH_BYTES = 100_000
MAX_BATCH_BYTES = 800_000  # some 20,000 lines
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Batch(NamedTuple):
    search_paths: tuple[str, ...]
    paths: list[str]


def check_all(targets: Sequence[Target], jobs: int | None) -> Generator[Outcome]:
    """The outcome of each file, as it becomes known."""
    jobs = jobs or min(_cores(), MAX_JOBS)
    batches = split(targets, jobs)
    yield from _in_processes(batches, jobs) if len(batches) > 1 else _check(batches[0])


def split(targets: Sequence[Target], jobs: int) -> list[Batch]:
    """Runs of neighbours. They shrink towards the end, so that the workers finish together."""
    sizes = {target.path: _size(target.path) for target in targets}
    left = sum(sizes.values())
    batches: list[Batch] = []
    for search_paths, group in itertools.groupby(targets, lambda one: one.settings.search_paths):
        room = 0
        for target in group:
            if room <= 0:
                batches.append(Batch(search_paths, []))
                room = min(max(left // (2 * jobs - 1), MIN_BATCH_BYTES), MAX_BATCH_BYTES)
            batches[-1].paths.append(target.path)
            room -= sizes[target.path]
            left -= sizes[target.path]
    return batches


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _check(batch: Batch) -> Iterator[Outcome]:
    project = Project(batch.search_paths)
    for path in batch.paths:
        yield examine(project, path)[0]


def _in_processes(batches: Sequence[Batch], jobs: int) -> Iterator[Outcome]:
    import multiprocessing.connection

    context: Any = multiprocessing.get_context(START_METHOD)
    os.environ["PYTHONSAFEPATH"] = "1"  # a spawned Python would import from the current folder
    waiting = deque(batches)
    running: dict[Any, tuple[Any, Batch]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                batch = waiting.popleft()
                reader, writer = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(batch, reader, writer), daemon=True)
                with _ctrl_c_put_off():
                    process.start()
                    running[reader] = process, batch
                writer.close()
            ready: list[Any] = multiprocessing.connection.wait(list(running))
            for reader in ready:
                process, batch = running[reader]
                try:
                    outcome = reader.recv()
                except (EOFError, OSError):
                    del running[reader]
                    reader.close()
                    process.join()
                    if batch.paths:
                        yield failure(batch.paths.pop(0), _cause_of_death(process.exitcode))
                    if batch.paths:
                        waiting.appendleft(batch)
                else:
                    del batch.paths[0]
                    yield outcome
    finally:
        for process, _ in running.values():
            process.kill()
            process.join()


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """Python drops a `KeyboardInterrupt` that is raised in one of the hooks around a fork."""
    pressed: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if pressed:
        signal.raise_signal(signal.SIGINT)


def _work(batch: Batch, reader: Connection, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    gc.disable()  # as in the command itself
    reader.close()  # so that the pipe breaks if the parent is killed
    with contextlib.suppress(BrokenPipeError):
        for outcome in _check(batch):
            writer.send(outcome)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its process exited with code {code}"
    hint = ", perhaps for lack of memory; try fewer --jobs" * (-code == signal.SIGKILL)
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
