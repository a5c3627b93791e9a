"""The modules of a running Python, as the analysis reads them: source with live globals."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dimtensor.analysis.interpreter import Interpreter
from dimtensor.analysis.language import modules
from dimtensor.analysis.machine import Exits, Frame, Machine
from dimtensor.analysis.notebook import peeking
from dimtensor.analysis.notebook.names import has_table
from dimtensor.analysis.notebook.texts import Files, History, Script, Stretch, is_installed
from dimtensor.analysis.notebook.values import Values
from dimtensor.analysis.reading import surveys
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.state.values import (
    MISSING,
    Call,
    External,
    Instance,
    Module,
    Native,
    Unknown,
    Value,
)

_GLOBALS = re.compile(r"\bglobal +([\w, ]+)")


class Globals(dict[str, Value]):
    """`Module.values`, in which the live globals come before what the source says."""

    def __init__(self, read: Callable[[str], Value]) -> None:
        super().__init__()
        self._read = read

    def get(self, name: str, default: Any = None, /) -> Value:
        value = self._read(name)
        return super().get(name, default) if value is MISSING else value


class Kernel(Loader):
    """What one run of the interpreter sees. `variable` gives the notebook's own globals."""

    def __init__(
        self, namespace: Mapping[str, Any], script: Script, history: History, files: Files
    ) -> None:
        super().__init__([os.path.abspath(path) for path in sys.path if type(path) is str], {})
        self.namespace, self.script, self.history, self.files = namespace, script, history, files
        self.values = Values(self)
        self.main = Module("__main__", script.source.path, script.source)
        self.main.values = Globals(self.variable)
        self.assigned: set[str] = set()
        """The attributes that have been assigned on a module, which is not followed."""
        self.reloaded: set[str] = set()
        """The files that the cell has imported anew, of which the source now counts."""
        self.machine: Machine = Interpreter(self)
        """It makes values, and reports nothing."""
        self.machine.muted = 1
        scope = modules.scope_of(self.main)
        self.machine.frames.append(Frame(scope, None, Exits(self.machine.mark(), 0)))
        self._live = {id(namespace): self.main}

    def variable(self, name: str) -> Value:
        """A global of the notebook, or `MISSING`."""
        if name == "_" or name not in self.namespace:  # a magic is parsed as a call of `_`
            return MISSING
        return self.values.of(self.namespace[name], name)

    @functools.cached_property
    def rebound(self) -> set[str]:
        """The names that a `global` statement of any cell has."""
        texts = (self.script.cell.text, *(cell.text for cell in self.history.cells()))
        lists = (names for text in texts if "global" in text for names in _GLOBALS.findall(text))
        return {name for names in lists for name in re.findall(r"\w+", names)}

    def load(self, path: str, in_outline: bool = False) -> Module:
        """What an import statement finds: the module that has been imported, if one has."""
        if path not in self.modules:
            self.modules[path] = self._module(path, lambda: self._imported.get(path, {}))
        return self.modules[path]

    @functools.cached_property
    def _imported(self) -> dict[str, dict[str, Any]]:
        """The globals of each module, by its file."""
        every = map(peeking.globals_of, list(sys.modules.values()))
        return {path: live for live in every if (path := _path_of(live))}

    def _module(self, path: str, live: Callable[[], Mapping[str, Any]]) -> Module:
        def read(name: str) -> Value:
            if name in self.assigned or name in surveys.ask(module, surveys.rebound_globals):
                return Unknown(f"the global {name} may be assigned anew")
            is_live = name in live() and path not in self.reloaded
            return self.values.of(live()[name], name) if is_live else MISSING

        folder, stem = os.path.split(path.removesuffix(".py"))
        is_package, file = stem == "__init__", self.files.get(path)
        name = os.path.basename(folder) if is_package else stem
        source = file.source if file else None
        module = Module(name, path, source, (folder,) * is_package, Globals(read))
        return module

    def module_of(self, live: dict[str, Any]) -> Module | External:
        """The module that has some globals."""
        if id(live) not in self._live:
            name, path = live.get("__name__"), _path_of(live)
            if type(name) is not str or has_table(name) or not path:
                return External(name if type(name) is str else "a module")
            self._live[id(live)] = self._module(path, lambda: live)
        return self._live[id(live)]

    def is_own(self, module: str) -> bool:
        """Whether a module is the notebook or one of the user's files."""
        path = _path_of(peeking.globals_of(sys.modules.get(module)))
        return module == "__main__" or bool(path and not (has_table(module) or is_installed(path)))

    def source_of(self, function: types.FunctionType) -> tuple[Module, Any, ast.ClassDef | None]:
        """A function's module, its node unless that is gone or changed, and the node's class."""
        module, code = self.module_of(function.__globals__), function.__code__
        if isinstance(module, External):
            return self.main, None, None
        stretch: Stretch | None
        if module is self.main:
            cell = self.history.cell(code.co_filename)
            stretch = cell and self.script.earlier(cell)
        else:
            stretch = self.files.get(module.path)
        node, owner = stretch.function(code) if stretch else (None, None)
        return module, node, owner

    def sources_in(self, home: str, title: str) -> tuple[Module | None, Iterable[Stretch]]:
        """The sources of a module that may define a class, the latest first."""
        if home == "__main__":
            header = re.compile(rf"class +{re.escape(title)}\b")
            cells = (cell for cell in self.history.cells() if header.search(cell.text))
            return self.main, filter(None, map(self.script.earlier, cells))
        module = self.module_of(peeking.globals_of(sys.modules.get(home)))
        if isinstance(module, Module) and (file := self.files.get(module.path)):
            return module, [file]
        return None, ()

    def why_not(self, name: str, home: str) -> str:
        """Why a function or a class of some module is not followed."""
        if self.is_own(home):
            return f"the source of {name} is gone, or has changed since it ran"
        return f"{name} comes from {home.partition('.')[0] or 'a module'}, which has no rules"

    def unfollowed(self, function: types.FunctionType, name: str) -> Value:
        """A function whose source is not to be had. As a method, it gets its object."""
        reason = self.why_not(name, peeking.home_of(function))
        is_main, is_init = function.__globals__ is self.namespace, name == "__init__"

        def apply(m: Machine, call: Call) -> Value:
            if is_init and type(call.get(0)) is Instance:
                call.args[0].given = True
            if is_main:
                self.lose_track(m, f"{name} may change it")
            return m.call(m.unknown(reason), call)

        return Native(name, apply)

    def lose_track(self, m: Machine, reason: str) -> None:
        """Code of the notebook that is not followed has run."""

    def close(self) -> None:
        """Let go of the real objects at once, as they may fill a GPU."""
        self.values.seen.clear()
        self._live.clear()


def _path_of(live: Mapping[str, Any]) -> str:
    path = live.get("__file__")
    return os.path.abspath(path) if type(path) is str else ""
