"""`dimtensor shapes`."""

from __future__ import annotations

import argparse
import dataclasses
import gc
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from dimtensor.analysis.findings import Shown
from dimtensor.analysis.project import Project
from dimtensor.analysis.reading.sources import Source
from dimtensor.tools import formats
from dimtensor.tools.discovery import find
from dimtensor.tools.exits import Exit
from dimtensor.tools.files import shown
from dimtensor.tools.outcomes import Entry, examine
from dimtensor.tools.settings import Flags, Projects
from dimtensor.tools.summary import Summary
from dimtensor.tools.terminal import Style, inert, source_text, width
from dimtensor.tools.workers import split

MAX_COLUMN = 80
"""Shapes line up at this column at most. After a longer line they follow directly."""


def run(options: argparse.Namespace) -> Exit:
    found = find(options.paths, Projects(Flags.of(options)), options.force_exclude)
    codes = {target.path: target.settings.codes for target in found}
    style, summary, code = Style.of(sys.stdout, options.color), Summary(), Exit.CLEAN
    data: dict[str, list[dict[str, Any]]] = {"shapes": [], "findings": []}
    for batch in split(found, jobs=1):
        project = Project(batch.search_paths)
        gc.collect()  # the last project, as the command has the collector off
        for path in batch.paths:
            outcome, shapes = examine(project, path)
            entries = outcome.reported(codes[path])
            summary.add(outcome, entries, codes[path])
            if any(map(outcome.is_firm, entries)):
                code = max(code, Exit.FAILED if outcome.is_our_fault else Exit.ERRORS)
            if options.format == "json":
                data["shapes"] += (_as_json(path, shape) for shape in shapes)
                data["findings"] += (formats.as_json(path, entry.finding) for entry in entries)
            elif outcome.is_checked and (source := project.source(path)):
                if len(found) > 1:
                    print(style.paint(inert(shown(path)), "bold"))
                print(*listing(source, shapes, entries, style), "", sep="\n")
            else:
                print(*(formats.as_text(path, entry, style) for entry in entries), "", sep="\n")
    if options.format == "json":
        print(json.dumps({**data, "summary": vars(summary)}, indent=2))
    else:
        print(summary.text(style))
    return code


def _as_json(path: str, shape: Shown) -> dict[str, Any]:
    what = {"known": shape.known, "is_tensor": shape.is_tensor, "reason": shape.reason}
    return {"path": shown(path), **dataclasses.asdict(shape.span), "shape": shape.text, **what}


def listing(
    source: Source, shapes: Sequence[Shown], entries: Sequence[Entry], style: Style
) -> Iterator[str]:
    """Each line, with its shapes beside it and its findings below."""
    beside, below = defaultdict(list), defaultdict(list)
    for shape in shapes:
        text = style.paint(inert(shape.text), "shape" if shape.known else "warning")
        reason = f"  {style.paint(inert(shape.reason), 'faint')}" * bool(shape.reason)
        beside[shape.span.cell, shape.span.line].append(text + reason)
    for entry in entries:
        span = entry.finding.span
        indent = " " * min(width(source_text(entry.line[: span.column - 1])), MAX_COLUMN)
        below[span.cell, span.line].append(f"{indent}^ {formats.said(entry.finding, style)}")

    own = source.lines[:-1] if source.text.endswith("\n") and not source.cells else source.lines
    lines = {source.place(n): source_text(line.rstrip()) for n, line in enumerate(own, start=1)}
    widths = (width(line) for place, line in lines.items() if place in beside)
    column = max((one for one in widths if one <= MAX_COLUMN), default=0)
    digits = len(str(max(number for _, number in lines)))
    for (cell, number), line in lines.items():
        if cell is not None and number == 1:
            yield style.paint(f"cell {cell}", "bold")
        if notes := beside.get((cell, number)):
            line += " " * (column - width(line)) + "    " + "; ".join(notes)
        yield f"{style.paint(f'{number:{digits}}', 'faint')}  {line}".rstrip()
        yield from (" " * (digits + 2) + note for note in below.get((cell, number), ()))
