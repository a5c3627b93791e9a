"""Checks many files, on several cores and in bounded memory.

Neighbouring files import the same modules, so a batch of them goes to one process. That takes more
batches with the same `Project`, until it has had its share. Its end gives its memory back.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from dimtensor.analysis.project import Project
from dimtensor.tools.discovery import Target
from dimtensor.tools.outcomes import Outcome, examine, failure

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

MAX_JOBS = 8
MIN_BATCH_BYTES = 100_000
MAX_BATCH_BYTES = 800_000  # some 20,000 lines
MAX_WORKER_BYTES = 2_400_000
LAST_BYTES = 250_000
"""No process is started for so little, as it would have to read all the imports again."""
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Batch(NamedTuple):
    search_paths: tuple[str, ...]
    paths: list[str]


@dataclass
class _Worker:
    process: Any
    batch: Batch
    """The files that it has yet to check."""
    room: int
    """The bytes that it may still be given."""


def check_all(targets: Sequence[Target], jobs: int | None) -> Generator[Outcome]:
    """The outcome of each file, as it becomes known."""
    jobs = jobs or min(_cores(), MAX_JOBS)
    batches = split(targets, jobs)
    yield from _in_processes(batches, jobs) if len(batches) > 1 else _check(batches)


def split(targets: Sequence[Target], jobs: int) -> list[Batch]:
    """Runs of neighbours. They shrink towards the end, so that the workers finish together."""
    sizes = {target.path: _size(target.path) for target in targets}
    left = sum(sizes.values())
    batches: list[Batch] = []
    for search_paths, group in itertools.groupby(targets, lambda one: one.settings.search_paths):
        room = 0
        for target in group:
            if room <= 0:
                least = MIN_BATCH_BYTES if len(batches) < jobs else 0  # it starts a process
                batches.append(Batch(search_paths, []))
                room = min(max(left // (2 * jobs - 1), least), MAX_BATCH_BYTES)
            batches[-1].paths.append(target.path)
            room -= sizes[target.path]
            left -= sizes[target.path]
    return batches


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _check(batches: Iterable[Batch]) -> Iterator[Outcome]:
    """They have the same search paths."""
    project = None
    for batch in batches:
        project = project or Project(batch.search_paths)
        for path in batch.paths:
            yield examine(project, path)[0]
            project.release(path)


def _in_processes(batches: Sequence[Batch], jobs: int) -> Iterator[Outcome]:
    import multiprocessing.connection

    context: Any = multiprocessing.get_context(START_METHOD)
    os.environ["PYTHONSAFEPATH"] = "1"  # a spawned Python would import from the current folder
    waiting = deque(batches)
    running: dict[Any, _Worker] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                batch = waiting.popleft()
                ours, theirs = context.Pipe()
                process = context.Process(target=_work, args=(batch, ours, theirs), daemon=True)
                with _ctrl_c_put_off():
                    process.start()
                    running[ours] = _Worker(process, batch, MAX_WORKER_BYTES)
                theirs.close()
            ready: list[Any] = multiprocessing.connection.wait(list(running))
            for pipe in ready:
                worker = running[pipe]
                paths = worker.batch.paths
                try:
                    outcome = pipe.recv()
                except (EOFError, OSError):
                    del running[pipe]
                    pipe.close()
                    worker.process.join()
                    if paths:
                        yield failure(paths.pop(0), _cause_of_death(worker.process.exitcode))
                    if paths:
                        waiting.appendleft(worker.batch)
                else:
                    worker.room -= _size(paths.pop(0))
                    if not paths:
                        with contextlib.suppress(ConnectionError):  # `recv` will tell of its death
                            pipe.send(_next_batch(worker, waiting))
                    yield outcome
    finally:
        for worker in running.values():
            worker.process.kill()
            worker.process.join()


def _next_batch(worker: _Worker, waiting: deque[Batch]) -> Batch | None:
    if not waiting or waiting[0].search_paths != worker.batch.search_paths:
        return None
    if worker.room <= 0 and sum(_size(p) for batch in waiting for p in batch.paths) > LAST_BYTES:
        return None
    worker.batch = waiting.popleft()
    return worker.batch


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


def _work(first: Batch, parents: Connection, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    gc.disable()  # as in the command itself
    parents.close()  # so that the pipe breaks if the parent is killed
    with contextlib.suppress(ConnectionError, EOFError):
        for outcome in _check(itertools.chain([first], iter(pipe.recv, None))):
            pipe.send(outcome)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its process exited with code {code}"
    hint = ", perhaps for lack of memory; try fewer --jobs" * (-code == signal.SIGKILL)
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
