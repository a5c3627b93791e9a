"""Keeps the findings and shapes of the open files, and of their dependants, up to date.

An edit is answered first from the function that it is in. Then its file is checked, as far as the
edit reaches, and then each file that has read it.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dimtensor.analysis.findings import Finding, Shown, Span
from dimtensor.analysis.live import LiveProject
from dimtensor.analysis.recording import Overtaken
from dimtensor.tools import discovery
from dimtensor.tools.baseline import Baseline
from dimtensor.tools.exits import UsageError
from dimtensor.tools.lsp.dependants import Importers
from dimtensor.tools.lsp.drafts import Cell, Draft
from dimtensor.tools.lsp.pages import Moves, Page
from dimtensor.tools.lsp.texts import Buffer, Text
from dimtensor.tools.outcomes import Outcome, examine, outcome_of
from dimtensor.tools.settings import Flags, Projects, Settings

MAX_SKETCHED_LINES = 200
"""A larger edit waits for the check of its file."""
FIRST_STEPS = 1000
"""The expressions, some 0.1 s of them, after which the first answer to an edit follows no calls."""
SETTINGS = "settings"
"""The code of a finding that stands for a fault in the settings or the baseline."""


class View(NamedTuple):
    """What the editor is to show on one version of a file or a cell."""

    text: Text
    findings: Sequence[Finding] = ()
    shapes: Sequence[Shown] = ()
    syntax: Finding | None = None
    """Why those are from an earlier version."""


@dataclass(eq=False)
class File:
    """One that is open, or that may import one that has been edited."""

    path: str
    draft: Draft | None = None
    is_dependant: bool = False
    pages: dict[str, Page] = field(default_factory=dict)
    is_checked: bool = True
    """As `Outcome.is_checked`."""
    project: LiveProject | None = None
    read: frozenset[str] = frozenset()
    views: dict[str, View] = field(default_factory=dict)
    answers: dict[Any, Any] = field(default_factory=dict)
    """Quick fixes, for as long as nothing changes."""

    @property
    def is_answered(self) -> bool:
        """Whether its pages are for the latest text."""
        texts = self.draft.texts.values() if self.draft else ()
        return all(t.uri in self.pages and self.pages[t.uri].lines == t.lines for t in texts)


class Workspace:
    """It belongs to one thread.

    Args:
        show: Told each new view, and whether it only refines one of the same text.
        is_overtaken: Whether newer work is waiting, for which `Overtaken` is raised.
    """

    def __init__(
        self,
        flags: Flags,
        encoding: str,
        show: Callable[[View, bool], None],
        is_overtaken: Callable[[], bool],
    ) -> None:
        self.files: dict[str, File] = {}
        self._flags, self._encoding = flags, encoding
        self._show, self._is_overtaken = show, is_overtaken
        self._folders: Sequence[Path] = ()
        self._settings = Projects(flags)
        self._baselines: dict[Path, Baseline] = {}
        self._projects: dict[tuple[str, ...], LiveProject] = {}
        self._importers = Importers()
        self._due: dict[str, None] = {}
        self._edited: set[str] = set()
        self._unexplored: dict[str, None] = {}
        """The edited files whose dependants are still to be found."""
        self._is_synced = True

    def take_up(self, buffers: Mapping[str, Buffer]) -> None:
        """Answer the edits that have led to these open files."""
        for path, file in [*self.files.items()]:
            if file.draft and path not in buffers:
                self._close(file)
        for path, buffer in buffers.items():
            file = self.files.setdefault(path, File(path))
            if not file.draft or file.draft.buffer is not buffer:
                if not file.draft:
                    file.pages = {}
                elif path not in self._edited and not buffer.is_notebook:
                    self._edited.add(path)
                    self._unexplored[path] = None
                file.draft, file.answers = Draft.of(buffer, file.draft), {}
                self._is_synced, self._due = False, {path: None} | self._due
        edited = [file for file in self.files.values() if file.draft and not _is_shown(file)]
        for file in edited:
            if file.pages and file.is_checked:
                if len(edited) > 1:  # one may import another
                    self.sync()
                self._sketch(file)

    def look_around(self, folders: Sequence[Path]) -> None:
        """Anything on the disk may have changed, the settings too."""
        self._folders, self._settings, self._baselines = folders, Projects(self._flags), {}
        self._unexplored = dict.fromkeys(self._edited)
        self._is_synced = False
        for file in self.files.values():
            if file.project is not self.project_of(file):
                self._due[file.path] = None
            elif file.pages:
                self._publish(file)
        used = [self.project_of(file) for file in self.files.values()]
        self._projects = {key: one for key, one in self._projects.items() if one in used}

    def step(self) -> bool:
        """Do the most pressing thing that is left, if there is one."""
        self.sync()
        due = sorted(map(self.files.__getitem__, self._due), key=lambda file: file.draft is None)
        unexplored = [*self._unexplored]
        if unexplored and not (due and due[0].draft):
            with _crossing_off(self._unexplored, unexplored[0]):
                self._explore(unexplored[0])
        elif due:
            self.check(due[0])
        return bool(due or unexplored)

    def is_due(self, path: str) -> bool:
        """Whether a check of a file is still to come."""
        return path in self._due

    def sync(self, anyway: bool = False) -> None:
        """Tell the projects of the latest texts, open or on the disk, if an open one is new."""
        if self._is_synced and not anyway:
            return
        self._is_synced = True
        for key, project in [*self._projects.items()]:
            try:
                changed = project.update(self._unsaved())
            except Exception:  # a new one is right whatever went wrong
                del self._projects[key]
                changed = {file.path for file in self.files.values()}
            for file in self.files.values():
                if file.project is project and not changed.isdisjoint(file.read):
                    self._due[file.path], file.answers = None, {}

    def check(self, file: File) -> None:
        self.sync()
        with _crossing_off(self._due, file.path):
            if file.draft or os.path.isfile(file.path):
                self._check(file)
            else:
                file.is_dependant = False
                self._close(file)

    def _check(self, file: File) -> None:
        file.project = project = self.project_of(file)
        outcome, shapes = examine(project, file.path)
        texts = file.draft.texts if file.draft else {}
        if not file.draft:
            source, uri = project.source(file.path), Path(file.path).as_uri()
            texts[None], shapes = Text(uri, source.text if source else ""), ()
        file.pages, file.is_checked = _pages(texts, outcome, shapes), outcome.is_checked
        file.read = frozenset([file.path, *outcome.read])
        self._publish(file)

    def project_of(self, file: File) -> LiveProject:
        try:
            paths = self._settings_of(file.path).search_paths
        except (UsageError, OSError):
            paths = ()
        if paths not in self._projects:
            self._projects[paths] = LiveProject(paths, self._is_overtaken)
            self._projects[paths].update(self._unsaved())
        return self._projects[paths]

    def _unsaved(self) -> dict[str, str]:
        return {path: file.draft.content for path, file in self.files.items() if file.draft}

    def _folder_of(self, path: str) -> Path | None:
        around = [folder for folder in self._folders if Path(path).is_relative_to(folder)]
        return max(around, default=None)

    def _settings_of(self, path: str) -> Settings:
        return self._settings.settings(Path(path).parent, self._folder_of(path))

    def _sketch(self, file: File) -> None:
        assert file.draft is not None
        texts, source, blank = file.draft.texts, file.draft.source, Page([""])
        old = {cell: file.pages.get(text.uri, blank) for cell, text in texts.items()}
        places = [
            (cell, min(line, len(text.lines)))
            for cell, text in texts.items()
            for line in Moves(old[cell].lines, text.lines).touched()
        ]
        if not places:
            return self._publish(file)
        if source is None or len(places) > MAX_SKETCHED_LINES:
            return
        for steps in (FIRST_STEPS, math.inf):
            try:
                sketch = self.project_of(file).sketch(source, places, steps=steps)
            except Exception:  # the check of the file reports it
                return
            new = _pages(texts, outcome_of(file.path, sketch.report, source), sketch.report.shapes)
            pages = {
                text.uri: old[cell].filled(new[text.uri])
                if sketch.is_hurried
                else old[cell].mended(new[text.uri], _in_cell(sketch.covers, cell))
                for cell, text in texts.items()
            }
            if all(pages.values()):
                file.pages = {uri: page for uri, page in pages.items() if page}
                self._publish(file)
            if not sketch.is_hurried:
                return

    def _explore(self, path: str) -> None:
        def candidates(folder: Path) -> Iterator[str]:
            with contextlib.suppress(UsageError, OSError):
                for target in discovery.walk(folder, self._settings):
                    if self._is_overtaken():
                        raise Overtaken
                    yield from [target.path] * target.path.endswith(".py")

        every = (other for folder in self._folders for other in candidates(folder))
        for other in self._importers.of(path, every):
            if other not in self.files:
                self.files[other], self._due[other] = File(other), None
            self.files[other].is_dependant = True

    def _close(self, file: File) -> None:
        file.draft, file.pages, self._is_synced = None, {}, False
        self._edited.discard(file.path)
        self._due[file.path] = None
        self._show_only(file, {})
        if not file.is_dependant:
            del self.files[file.path], self._due[file.path]

    def _publish(self, file: File) -> None:
        texts: dict[Cell, Text] = file.draft.buffer.texts if file.draft else {}
        for uri, page in () if file.draft else file.pages.items():
            texts[None] = Text(uri, "\n".join(page.lines), None, self._encoding)
        pages = {c: file.pages.get(t.uri, Page(t.lines)).moved(t.lines) for c, t in texts.items()}
        entries = [
            replace(entry, finding=replace(entry.finding, span=replace(entry.finding.span, cell=c)))
            for c, page in pages.items()
            for entry in page.entries
        ]
        try:
            findings = self._reported(Outcome(file.path, entries, file.is_checked))
        except (UsageError, OSError) as error:
            start = Span(next(iter(texts), None), 1, 1, 1, 2)
            findings = [Finding(start, SETTINGS, str(error))] * bool(file.draft)
        views = {}
        for cell, text in texts.items():
            own = sorted((f for f in findings if f.span.cell == cell), key=lambda f: f.span)
            syntax = file.draft.errors.get(cell) if file.draft else None
            shapes = sorted(pages[cell].shapes, key=lambda shown: shown.span.line)
            views[text.uri] = View(text, own, shapes, syntax)
        self._show_only(file, views)

    def _show_only(self, file: File, views: dict[str, View]) -> None:
        earlier, file.views = file.views, views
        for uri in earlier.keys() - views.keys():
            self._show(View(Text(uri, "")), False)
        for uri, view in views.items():
            old = earlier.get(uri)
            if old != view and (file.draft or view.findings or (old and old.findings)):
                self._show(view, old is not None and old.text is view.text)

    def _reported(self, outcome: Outcome) -> list[Finding]:
        """What the command would print of a file, had it come upon it in a folder."""
        settings, path = self._settings_of(outcome.path), Path(outcome.path)
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        if is_installed or discovery.is_excluded(path, settings):
            return []
        if settings.baseline not in self._baselines:
            baseline = Baseline(settings.baseline, must_exist=settings.names_baseline)
            self._baselines[settings.baseline] = baseline
        entries = sorted(outcome.reported(settings.codes), key=lambda entry: entry.finding.span)
        loose = [entry for entry in entries if not outcome.is_firm(entry)]
        new = self._baselines[settings.baseline].sift(outcome.path, loose)[0]
        return [entry.finding for entry in (*filter(outcome.is_firm, entries), *new)]


@contextlib.contextmanager
def _crossing_off(tasks: dict[str, None], path: str) -> Iterator[None]:
    """A task that is overtaken stays. One that fails goes, or it would hold up the others."""
    try:
        yield
    except Exception:
        tasks.pop(path, None)
        raise
    tasks.pop(path, None)


def _is_shown(file: File) -> bool:
    assert file.draft is not None
    return [view.text for view in file.views.values()] == [*file.draft.buffer.texts.values()]


def _in_cell(covers: Callable[[Span], bool], cell: Cell) -> Callable[[Span], bool]:
    """A cell's number changes as others come and go."""
    return lambda span: covers(replace(span, cell=cell))


def _pages(
    texts: Mapping[Cell, Text], outcome: Outcome, shapes: Sequence[Shown]
) -> dict[str, Page]:
    """What is about a whole notebook goes on its first cell."""
    first = next(iter(texts), None)
    return {
        text.uri: Page(
            text.lines,
            [entry for entry in outcome.entries if (entry.finding.span.cell or first) == cell],
            [shown for shown in shapes if shown.span.cell == cell],
        )
        for cell, text in texts.items()
    }
