"""A finding as text, as JSON, and as an annotation of GitHub Actions."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from dimtensor.analysis.findings import Finding
from dimtensor.tools.files import shown
from dimtensor.tools.outcomes import Entry
from dimtensor.tools.terminal import Style, inert, source_text, width

MAX_EXCERPT = 160
"""The most characters that are shown of a source line."""

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def as_text(path: str, entry: Entry, style: Style) -> str:
    text = (
        f"{style.paint(inert(_place(path, entry.finding)), 'bold')}: {said(entry.finding, style)}"
    )
    return f"{text}\n{excerpt(entry, style)}" if style.shows_source and entry.line else text


def said(finding: Finding, style: Style) -> str:
    """A finding without its place."""
    severity = style.paint(f"{finding.severity}:", finding.severity)
    return f"{severity} {inert(finding.message)}  {style.paint(f'[{finding.code}]', 'faint')}"


def as_json(path: str, finding: Finding) -> dict[str, Any]:
    what = {"severity": finding.severity, "code": finding.code, "message": finding.message}
    return {"path": shown(path), **dataclasses.asdict(finding.span), **what}


def as_github(path: str, finding: Finding) -> str:
    """The message repeats the place, as the log shows nothing else."""
    span, workspace = finding.span, os.environ.get("GITHUB_WORKSPACE")
    file = os.path.relpath(path, workspace) if workspace else shown(path)
    properties: dict[str, object] = {"title": f"dimtensor ({finding.code})"}
    properties["file"] = file.replace(os.sep, "/")
    if span.cell is None:  # GitHub counts the lines of a notebook's JSON
        properties |= {"line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:
            properties |= {"col": span.column, "endColumn": span.end_column}
    head = ",".join(f"{k}={str(v).translate(_IN_PROPERTY)}" for k, v in properties.items())
    message = f"{_place(path, finding)}: {finding.message}  [{finding.code}]"
    return inert(f"::{finding.severity} {head}::{message.translate(_IN_MESSAGE)}")


def _place(path: str, finding: Finding) -> str:
    span = finding.span
    cell = "" if span.cell is None else f"cell {span.cell}:"
    return f"{shown(path)}:{cell}{span.line}:{span.column}"


def excerpt(entry: Entry, style: Style) -> str:
    """The source line, with marks under the finding."""
    span, line = entry.finding.span, entry.line.rstrip()
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    first = max(start - MAX_EXCERPT // 4, 0) if len(line) > MAX_EXCERPT else 0
    last = first + MAX_EXCERPT
    before = "..." * bool(first) + source_text(line[first:start])
    marked = source_text(line[start : min(end, last)])
    after = source_text(line[end:last]) + "..." * (len(line) > last)
    marks = style.paint("^" * max(width(marked), 1), entry.finding.severity)
    number = f"{span.line:5}"
    numbered, blank = (style.paint(f"{text} |", "faint") for text in (number, " " * len(number)))
    return f"{numbered} {before}{marked}{after}\n{blank} {' ' * width(before)}{marks}"
