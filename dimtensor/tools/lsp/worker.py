"""The thread that does all checking. Edits come first, then questions, then what is left."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dimtensor.analysis.recording import Overtaken
from dimtensor.tools.lsp.garbage import Collector
from dimtensor.tools.lsp.texts import Buffer
from dimtensor.tools.lsp.workspace import View, Workspace
from dimtensor.tools.settings import Flags

T = TypeVar("T")

STACK_BYTES = 64 * 2**20
"""A thread's usual stack is too small for the nesting that the analysis allows."""


class _Question(NamedTuple):
    future: Future[Any]
    work: Callable[[Workspace], Any]
    after: str | None


class Worker:
    def __init__(self, flags: Flags, encoding: str, show: Callable[[View, bool], None]) -> None:
        self._workspace = Workspace(flags, encoding, show, self._is_overtaken)
        self._wake = threading.Event()
        self._buffers: Mapping[str, Buffer] = {}
        self._taken: Mapping[str, Buffer] = self._buffers
        self._folders: deque[Sequence[Path]] = deque(maxlen=1)
        self._questions: deque[_Question] = deque()
        self._put_off: list[_Question] = []
        self._waiting: deque[Future[None]] = deque()
        self._is_in_background = False
        threading.stack_size(STACK_BYTES)
        threading.Thread(target=self._run, daemon=True).start()

    def hand(self, buffers: Mapping[str, Buffer]) -> None:
        """These are the open files now."""
        self._buffers = dict(buffers)
        self._wake.set()

    def look_around(self, folders: Sequence[Path]) -> None:
        self._folders.append(folders)
        self._wake.set()

    def ask(self, question: Callable[[Workspace], T], after: str | None = None) -> Future[T]:
        """It is put after all edits so far are taken up, and again if another comes meanwhile.

        With `after`, it also waits for the check of that file, and lets other questions pass.
        """
        self._questions.append(_Question(future := Future[T](), question, after))
        self._wake.set()
        return future

    def when_idle(self) -> Future[None]:
        self._waiting.append(future := Future[None]())
        self._wake.set()
        return future

    def _is_overtaken(self) -> bool:
        is_asked = self._is_in_background and bool(self._questions)
        return is_asked or self._buffers is not self._taken

    def _run(self) -> None:
        collector = Collector()
        while self._wake.wait():
            self._wake.clear()
            waiting = len(self._waiting)
            while self._step():
                collector.tidy(is_idle=False)
            collector.tidy(is_idle=not self._wake.is_set())
            for future in [self._waiting.popleft() for _ in range(waiting)]:
                if future.set_running_or_notify_cancel():
                    future.set_result(None)

    def _step(self) -> bool:
        self._is_in_background = False
        has_questions = bool(self._questions)  # read first: they follow the edits before them
        try:
            if self._folders:
                self._workspace.look_around(self._folders.popleft())
            elif self._buffers is not self._taken:
                self._taken = self._buffers
                self._workspace.take_up(self._taken)
            elif has_questions:
                self._answer(self._questions[0])
                self._questions.popleft()
            else:
                self._is_in_background = True
                is_busy = self._workspace.step() or bool(self._put_off)
                self._questions += self._put_off
                self._put_off.clear()
                return is_busy
        except Overtaken:
            pass
        except Exception:
            logging.exception("dimtensor failed, by a fault of its own")
        return True

    def _answer(self, question: _Question) -> None:
        future, work, after = question
        if future.cancelled():
            return
        self._workspace.sync(anyway=True)  # not every editor reports changes on the disk
        if after and self._workspace.is_due(after):
            self._put_off.append(question)
        elif future.running() or future.set_running_or_notify_cancel():
            try:
                future.set_result(work(self._workspace))
            except Exception as error:
                future.set_exception(error)
