"""Runs the analysis on a module, as `dimtensor check` does, and hands its findings to mypy."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dimtensor.analysis.findings import OFF_BY_DEFAULT, Finding
from dimtensor.analysis.reading.sources import Source, digest
from dimtensor.mypy_plugin import codes, faults
from dimtensor.mypy_plugin.internals import Build
from dimtensor.tools.baseline import Baseline
from dimtensor.tools.cache import Cache, own_version, state_of
from dimtensor.tools.discovery import Target, is_excluded
from dimtensor.tools.outcomes import Entry, Outcome, outcome_of
from dimtensor.tools.settings import Flags, Projects, Settings

if TYPE_CHECKING:
    from dimtensor.analysis.project import Project
    from dimtensor.mypy_plugin.values import Record

FILES_A_PROJECT = 100
"""A project keeps all that it has parsed, so a new one is made after so many files."""


@dataclass
class Checked:
    """What the analysis says of one module. Of one that is skipped, it says nothing."""

    outcome: Outcome
    read: dict[str, str]
    """The state of each file that it depends on."""
    setup: str
    record: Record | None = None
    statements: dict[Finding, range] = field(default_factory=dict)
    """The lines whose comments hold for each finding that one silences."""
    lenient: set[int] = field(default_factory=set)
    """The lines that expect a failure. A comment may silence it there, though it is no finding."""
    definitions: tuple[str, ...] = ()
    """The names of its functions and classes."""


class Checks:
    """One look at the files: each is read once. A bad setting raises `UsageError`."""

    def __init__(self, build: Build, cache: Path | None) -> None:
        """`cache` is a folder for outcomes, as mypy checks all of an import cycle again."""
        self._build = build
        self._cache = Cache(cache) if cache and not build.texts else None
        self._settings = Projects(Flags()).settings
        self._state = functools.cache(state_of)
        self._baseline = functools.cache(Baseline)
        self._projects: dict[tuple[str, ...], Project] = {}
        self._count = 0

    def stamp(self, path: str, read: Mapping[str, str] | Iterable[str]) -> str:
        """A digest of all that a file's findings depend on. The file itself mypy watches."""
        states = read if isinstance(read, Mapping) else {one: self._state(one) for one in read}
        others = sorted(pair for pair in states.items() if pair[0] != path)
        return digest(ascii((self._setup(path), others)).encode())

    def is_current(self, checked: Checked) -> bool:
        is_same = all(self._state(path) == state for path, state in checked.read.items())
        return is_same and checked.setup == self._setup(checked.outcome.path)

    def skip(self, path: str) -> Checked:
        return Checked(Outcome(path, []), {}, self._setup(path))

    def check(self, path: str, with_values: bool) -> Checked:
        from dimtensor.analysis import checking
        from dimtensor.analysis.language.expecting import lenient_lines
        from dimtensor.analysis.language.modules import top_level
        from dimtensor.mypy_plugin import values

        settings = self._settings(Path(path).parent)
        if is_excluded(Path(path), settings):
            return self.skip(path)
        checking.STRICT |= faults.DEBUG
        project = self._project(settings)
        source, record = project.source(path), None
        target = Target(path, replace(settings, search_paths=self._search_paths(settings)))
        cache = None if with_values else self._cache  # it holds no values
        if (outcome := cache.get(target) if cache else None) is None:
            report = project.check(path, values.describe if with_values else None)
            outcome = replace(outcome_of(path, report, source), read=report.read)
            record = values.Record(source, report) if source and with_values else None
            if cache:
                cache.put(target, outcome)
        read = {one: state or self._state(one) for one, state in outcome.read.items()}
        checked = Checked(outcome, read, self._setup(path), record)
        if source is not None:
            checked.lenient = lenient_lines(source.tree) if "ignore[" in source.text else set()
            ignored = (entry.finding for entry in checked.outcome.entries if entry.is_ignored)
            checked.statements = {one: _statement(source, one.span.line) for one in ignored}
            names = (getattr(statement, "name", "") for statement in top_level(source.tree.body))
            checked.definitions = tuple(name for name in names if name and type(name) is str)
        return checked

    def report(self, checked: Checked) -> None:
        """Hand mypy what neither the settings, a comment nor the baseline silences."""
        outcome, build = checked.outcome, self._build
        settings = self._settings(Path(outcome.path).parent)
        known = codes.BY_DEFAULT | {name: codes.ENABLED[name] for name in settings.codes}
        for finding, lines in checked.statements.items():
            build.use_ignores(lines, known[finding.code])
        for code in (code for name, code in known.items() if name.startswith("shape")):
            build.use_ignores(checked.lenient, code)
        entries = outcome.reported(settings.codes | OFF_BY_DEFAULT)
        baseline = self._baseline(settings.baseline, settings.names_baseline)
        new = baseline.sift(outcome.path, [e for e in entries if not outcome.is_firm(e)])[0]
        for entry in (*filter(outcome.is_firm, entries), *new):
            finding = entry.finding
            # To mypy an `assert_type` fails unless it is known to hold.
            is_note = finding.severity == "warning" and finding.code != "assert-type"
            code, is_firm = known[finding.code], outcome.is_firm(entry)
            build.report(finding.span, _message(entry), code, is_note, is_firm)

    def _search_paths(self, settings: Settings) -> tuple[str, ...]:
        first, last = self._build.search_paths
        paths = (*first, *settings.search_paths, *last)
        return tuple(dict.fromkeys(str(Path(path).absolute()) for path in paths))

    def _setup(self, path: str) -> str:
        settings = self._settings(Path(path).parent)
        chosen = sorted(settings.codes), is_excluded(Path(path), settings)
        baseline = self._state(str(settings.baseline))
        return ascii((own_version(), self._search_paths(settings), chosen, baseline))

    def _project(self, settings: Settings) -> Project:
        from dimtensor.analysis.project import Project

        self._count += 1
        if not self._count % FILES_A_PROJECT:
            self._projects.clear()
        if (paths := self._search_paths(settings)) not in self._projects:
            self._projects[paths] = Project(paths, self._build.texts)
        return self._projects[paths]


def _message(entry: Entry) -> str:
    message, code = entry.finding.message, entry.finding.code
    if code in ("syntax", "unreadable"):
        return f"shapes are not checked in this file: {message}"
    return f"{message}; {faults.HOW_TO_TELL}" if code == "internal" else message


def _statement(source: Source, line: int) -> range:
    """The lines of the statement around a line, or of the head of an `if` or a `def`."""
    found = range(line, line + 1)
    for node in ast.walk(source.tree):  # the outer ones come first
        if isinstance(node, ast.stmt):
            body = getattr(node, "body", None)
            last = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno or 0
            found = range(node.lineno, last + 1) if node.lineno <= line <= last else found
    return found
