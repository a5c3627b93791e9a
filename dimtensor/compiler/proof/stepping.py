"""Calls a function before each instruction of a frame.

From Python 3.12 a debugger's opcode events are switched on for code and not for a frame, and any
other thread that runs the code may switch them off. So `sys.monitoring` gives them there.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from dimtensor.system.forks import held_over_forks

Event = Callable[[FrameType, str, Any], Any]

if sys.version_info < (3, 12):

    class Stepper:
        def add(self, frame: FrameType, event: Event) -> None:
            frame.f_trace_opcodes = True

        def remove(self, frame: FrameType) -> None:
            pass

        def close(self) -> None:
            pass

else:
    _TOOL = 4  # one of the two ids that are not meant for a kind of tool
    _LOCK = held_over_forks(threading.RLock())
    _EVENTS: dict[FrameType, Event] = {}
    _USERS: dict[int, set[Stepper]] = {}  # of each code object, by its id

    def _instruction(code: CodeType, offset: int) -> None:
        if event := _EVENTS.get(frame := sys._getframe(1)):
            event(frame, "opcode", None)

    class Stepper:
        def __init__(self) -> None:
            self._codes: dict[int, CodeType] = {}
            self._frames: set[FrameType] = set()

        def add(self, frame: FrameType, event: Event) -> None:
            tools, code = sys.monitoring, frame.f_code
            with _LOCK:
                if not _USERS:
                    tools.use_tool_id(_TOOL, "dimtensor.compile")
                    tools.register_callback(_TOOL, tools.events.INSTRUCTION, _instruction)
                self._codes[id(code)] = code
                _USERS.setdefault(id(code), set()).add(self)
                tools.set_local_events(_TOOL, code, tools.events.INSTRUCTION)
            self._frames.add(frame)
            _EVENTS[frame] = event

        def remove(self, frame: FrameType) -> None:
            self._frames.discard(frame)
            _EVENTS.pop(frame, None)

        def close(self) -> None:
            for frame in list(self._frames):
                self.remove(frame)
            with _LOCK:
                for key, code in self._codes.items():
                    _USERS[key].remove(self)
                    if not _USERS[key]:
                        del _USERS[key]
                        sys.monitoring.set_local_events(_TOOL, code, 0)
                if self._codes and not _USERS:
                    sys.monitoring.free_tool_id(_TOOL)
