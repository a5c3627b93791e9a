"""The IPython extension: `%load_ext dimtensor`, and `%%shapes`.

All that it shows is plain text on a stream, so no front end takes the user's code for markup.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dimtensor.analysis.findings import CODES, OFF_BY_DEFAULT, Report
from dimtensor.analysis.notebook.cells import Notebook
from dimtensor.analysis.notebook.texts import Cell
from dimtensor.analysis.reading.sources import Source, Unreadable
from dimtensor.tools import formats
from dimtensor.tools.exits import UsageError
from dimtensor.tools.ignores import Ignores
from dimtensor.tools.outcomes import Entry
from dimtensor.tools.settings import Flags, Projects
from dimtensor.tools.shapes import listing
from dimtensor.tools.terminal import Style, inert

MAX_SECONDS = 1.0
"""The CPU time after which a cell is no longer kept waiting."""

_OF_CELLS = re.compile(r"ipython-input-|ipykernel_\d")  # IPython 7, as on Colab, gives them a time
_LOADED: dict[Any, Extension] = {}


def load(shell: Any) -> None:
    from IPython.core.magic import no_var_expand

    unload(shell)
    extension = _LOADED[shell] = Extension(shell)

    @no_var_expand  # type: ignore[untyped-decorator]  # IPython would evaluate each {...} and $x
    def shapes(line: str, cell: str | None = None) -> None:
        """Show the shapes in a cell, or in one line, without running it."""
        extension.show(line, cell)

    shell.register_magic_function(shapes, "line_cell")
    for event, hook in extension.hooks.items():
        shell.events.register(event, hook)


def unload(shell: Any) -> None:
    if extension := _LOADED.pop(shell, None):
        for event, hook in extension.hooks.items():
            shell.events.unregister(event, hook)
        for magics in shell.magics_manager.magics.values():
            magics.pop("shapes", None)


class Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._inputs = Inputs(shell)
        self._notebook = Notebook(shell.user_global_ns, self._inputs)
        self.hooks: dict[str, Callable[..., None]] = {
            "pre_execute": self._go_last,
            "pre_run_cell": self.check,
            "post_execute": self._inputs.count,
        }
        self._codes_in: dict[Path, frozenset[str]] = {}

    def _go_last(self) -> None:
        """Check after the other hooks, as that of `%autoreload` changes what is alive."""
        self._shell.events.unregister("pre_run_cell", self.check)
        self._shell.events.register("pre_run_cell", self.check)

    def check(self, info: Any) -> None:
        """Print what is found in the cell that is about to run. Nothing here may stop it."""
        try:
            _, _, entries = self._examine(info.raw_cell, MAX_SECONDS)
            for entry in entries:
                place = self._style.paint(f"dimtensor: line {entry.finding.span.line}:", "bold")
                said = f"{place} {formats.said(entry.finding, self._style)}"
                print(said, formats.excerpt(entry, self._style), sep="\n", file=sys.stderr)
            sys.stderr.flush()
        except Unreadable:
            pass  # IPython reports it, or it is no Python
        except Exception as error:
            _apologize(error)

    def show(self, line: str, cell: str | None) -> None:
        try:
            text, above = (line, "") if cell is None else (cell, "\n")  # the magic is line 1
            source, report, entries = self._examine(text, above=above)
        except Unreadable as error:
            said = formats.said(error.finding, self._style)
            print(f"dimtensor: line {error.finding.span.line}: {said}", file=sys.stderr)
        except Exception as error:
            _apologize(error)
        else:
            lines = [*listing(source, report.shapes, entries, self._style)]
            print(*lines[cell is not None :], sep="\n")

    def _examine(
        self, text: str, seconds: float = float("inf"), above: str = ""
    ) -> tuple[Source, Report, list[Entry]]:
        """`above` is put before the text, once that is rid of prompts and indentation."""
        lines = text.splitlines(keepends=True)
        blank = next((place for place, line in enumerate(lines) if line.strip()), 0)
        for clean in self._shell.input_transformer_manager.cleanup_transforms:
            lines = clean(lines)
        source, report = self._notebook.check(above + "\n" * blank + "".join(lines), seconds)
        codes, ignores = self._codes(), Ignores(source)
        kept = (f for f in report.findings if f.code in codes and not ignores.covers(f))
        return source, report, [Entry(finding, source.line_at(finding.span)) for finding in kept]

    def _codes(self) -> frozenset[str]:
        """Those that the settings of the current folder switch on."""
        if (folder := Path.cwd()) not in self._codes_in:
            try:
                self._codes_in[folder] = Projects(Flags()).settings(folder).codes
            except UsageError as error:
                self._codes_in[folder] = frozenset(CODES) - OFF_BY_DEFAULT
                print(f"dimtensor: using the defaults: {inert(str(error))}", file=sys.stderr)
        return self._codes_in[folder]

    @property
    def _style(self) -> Style:
        is_shown = hasattr(self._shell, "kernel") or sys.stderr.isatty()
        is_wanted = self._shell.colors.lower() != "nocolor" and not os.environ.get("NO_COLOR")
        return Style(color=is_shown and is_wanted, shows_source=True)


class Inputs:
    """The cells that have been run. IPython keeps them in `linecache`, as files without a time."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._dropped = 0
        """The inputs that `%reset` has taken from the history, though their numbers stay used."""

    def count(self) -> None:
        self._dropped = self._shell.execution_count - len(self._texts)

    @property
    def _texts(self) -> list[str]:
        texts: list[str] = self._shell.history_manager.input_hist_parsed
        return texts

    def cell(self, filename: str) -> Cell | None:
        return next(self._numbered([filename]), None)

    def cells(self) -> list[Cell]:
        return sorted(self._numbered(list(linecache.cache)), key=lambda cell: cell.number)[::-1]

    def _numbered(self, filenames: list[str]) -> Iterator[Cell]:
        numbers = {text.strip(): n for n, text in enumerate(self._texts, start=self._dropped)}
        for filename in filenames:
            match linecache.cache.get(filename):
                case (_, time, list() as lines, _) if time is None or _OF_CELLS.search(filename):
                    text = "".join(lines)
                    yield Cell(numbers.get(text.strip(), 0), text)


def _apologize(error: Exception) -> None:
    last = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{error!r} at {os.path.basename(last.filename)}:{last.lineno}"
    print(f"dimtensor: not checked, by a fault of ours: {inert(cause)}", file=sys.stderr)
