"""The way in: checks one cell, before it runs."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from dimtensor.analysis import checking
from dimtensor.analysis.findings import Report
from dimtensor.analysis.language import modules
from dimtensor.analysis.machine import Problem, Site
from dimtensor.analysis.notebook import layers
from dimtensor.analysis.notebook.kernel import Kernel
from dimtensor.analysis.notebook.running import OutOfTime, Present, Runner, Timed
from dimtensor.analysis.notebook.texts import Files, History, Script
from dimtensor.analysis.project import Precedents, Project, Result, units_of, with_room
from dimtensor.analysis.reading.sources import Source
from dimtensor.analysis.state.values import MISSING, Array, Dict, List, Unknown, Value

_PACKAGES = {"dimtensor.core.tensor": "dimtensor", "numpy": "numpy", "torch": "torch"}


class Notebook:
    """The cells of one kernel.

    Args:
        namespace: Its variables.
    """

    def __init__(self, namespace: Mapping[str, Any], history: History) -> None:
        self._namespace, self._history, self._files = namespace, history, Files()

    def check(self, text: str, seconds: float = float("inf")) -> tuple[Source, Report]:
        """What is found in a cell within so much CPU time. Raises `Unreadable`."""
        packages = [package for module, package in _PACKAGES.items() if module in sys.modules]
        script = Script(os.path.abspath("<cell>"), text, packages)
        present = Present(self._namespace, script, self._history, self._files)
        later = _Later(self._namespace, script, self._history, self._files)
        with contextlib.closing(present), contextlib.closing(later):
            return script.cell, with_room(lambda: _Cell().run(present, later, seconds))


class _Cell(Project):
    """The top level runs on what is alive now. What it defines is checked by itself."""

    def run(self, present: Present, later: _Later, seconds: float) -> Report:
        results, deadline = {}, time.thread_time() + seconds
        for unit in units_of(present.script.source):
            m, stopped = Runner(present) if type(unit) is ast.Module else Timed(later), []
            m.deadline = deadline
            try:
                if type(unit) is ast.Module:
                    checking.check_script(m, present.main, present.start())
                else:
                    checking.check_definition(m, unit, modules.scope_of(later.main))
            except OutOfTime:
                message = f"checking stops here, after {seconds:g} s; %%shapes has no limit"
                site = Site(present.main, m.statement, None)
                stopped.append(Problem((site,), "limit", message, "warning"))
            problems = [fault.what for fault in m.faults if fault.is_certain()]
            results[unit] = Result(problems + stopped, m.shown, Precedents({}), not stopped)
            if stopped:
                break
        return self._report(present.main, results)

    def _problems_around(self, site: Site, at_hand: Mapping[ast.AST, Result]) -> list[Problem]:
        """A fault in code from elsewhere is reported at the call, as nothing else shows it."""
        return [problem for result in at_hand.values() for problem in result.problems]


class _Later(Kernel):
    """The kernel as a function that the cell defines may find it, whenever it is called."""

    def variable(self, name: str) -> Value:
        if name in modules.index_of(self.main).bindings:
            return MISSING
        value = super().variable(name)
        parts = value if isinstance(value, tuple) else [value]
        is_data = value is None or any(type(part) in (Array, List, Dict) for part in parts)
        if is_data or name in self.rebound or layers.is_layer(self.namespace.get(name)):
            return Unknown(f"{name} may change before the function is called")
        return value
