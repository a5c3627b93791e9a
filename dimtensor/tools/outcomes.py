"""What the command keeps of a file's report: all that it prints, whatever the settings."""

from __future__ import annotations

import ast
import os
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dimtensor.analysis.findings import Finding, Report, Shown, Span
from dimtensor.analysis.reading.sources import Source
from dimtensor.tools.ignores import Ignores

if TYPE_CHECKING:
    from dimtensor.analysis.project import Project

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_START = Span(None, 1, 1, 1, 2)


@dataclass(frozen=True)
class Entry:
    finding: Finding
    line: str = ""
    """The source line on which it starts."""
    scope: str = ""
    """The definitions that it is in, as `Attention.forward`."""
    is_ignored: bool = False


@dataclass
class Outcome:
    path: str
    entries: list[Entry]
    is_checked: bool = True
    """False if the file could not be read or parsed, or if we failed on all of it."""
    known: int = 0
    unknown: int = 0
    unfollowed: int = 0
    """The values of which it is not even known whether they are tensors."""
    read: dict[str, str | None] = field(default_factory=dict)

    @property
    def is_our_fault(self) -> bool:
        return any(entry.finding.code == "internal" for entry in self.entries)

    def is_firm(self, entry: Entry) -> bool:
        """Whether it says that code went unchecked, which nothing may silence."""
        return not self.is_checked or entry.finding.code == "internal"

    def reported(self, codes: frozenset[str]) -> list[Entry]:
        """The entries that neither a setting nor a comment silences."""
        return [
            entry
            for entry in self.entries
            if self.is_firm(entry) or (entry.finding.code in codes and not entry.is_ignored)
        ]


def examine(project: Project, path: str) -> tuple[Outcome, Sequence[Shown]]:
    """Check a file. A fault of ours becomes a finding."""
    try:
        report = project.check(path)
        return outcome_of(path, report, project.source(path)), report.shapes
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        return failure(path, f"{error!r} at {os.path.basename(last.filename)}:{last.lineno}"), ()


def failure(path: str, reason: str) -> Outcome:
    message = f"dimtensor failed on this file, which is not checked: {reason}"
    return Outcome(path, [Entry(Finding(_START, "internal", message))], is_checked=False)


def outcome_of(path: str, report: Report, source: Source | None) -> Outcome:
    if source is None:
        return Outcome(path, [Entry(finding) for finding in report.findings], is_checked=False)
    entries = []
    if report.findings:
        ignores, scopes = Ignores(source), _scopes(source)
        for finding in report.findings:
            scope = scopes.get((finding.span.cell, finding.span.line), "")
            entries.append(
                Entry(finding, source.line_at(finding.span), scope, ignores.covers(finding))
            )
    tensors = [shown.known for shown in report.shapes if shown.is_tensor]
    others = len(report.shapes) - len(tensors)
    return Outcome(path, entries, True, sum(tensors), tensors.count(False), others, report.read)


def _scopes(source: Source) -> dict[tuple[int | None, int], str]:
    """The dotted name of the innermost definition around each line."""
    names: dict[tuple[int | None, int], str] = {}
    pending: list[tuple[ast.AST, str]] = [(source.tree, "")]
    while pending:
        node, name = pending.pop()
        if isinstance(node, _DEFINITIONS):
            name = f"{name}.{node.name}".lstrip(".")
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            names |= dict.fromkeys(map(source.place, lines), name)
        pending += ((c, name) for c in ast.iter_child_nodes(node) if not isinstance(c, ast.expr))
    return names
