"""Programs that say in comments what the analysis must find in them.

    # E: code: part of the text     an error on this line; the text may be left out
    # W: code: part of the text     a warning
    # S: (b, d)                     the shape of this assignment or return

A line with no `E` or `W` must have no finding.
"""

import re
from pathlib import Path
from unittest import mock

from dimtensor.analysis import checking
from dimtensor.analysis.findings import OFF_BY_DEFAULT
from dimtensor.analysis.project import Project

CASES = sorted((Path(__file__).parent / "cases").glob("*.py.txt"))
PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py.txt"))
BUG = re.compile(r"(.*)  # bug: (.*) -> ?(.*)")
FINDING = re.compile(r"# ([EW]): ([a-z-]+)(?:: (.*))?$")
SHAPE = re.compile(r"# S: (.*?)(?:  #|$)")


def analyse(path, source=None, project=None):
    """The report on a file, or on `source` in its place. A fault of ours is raised."""
    if isinstance(source, str):
        source = source.encode()
    project = project or Project(unsaved={} if source is None else {str(path): source})
    with mock.patch.object(checking, "STRICT", True):
        report = project.check(path)
    report.findings = [one for one in report.findings if one.code not in OFF_BY_DEFAULT]
    return report


def differences(source, report):
    """Where a report is not what the comments of its source say."""
    shapes = {shown.span.line: shown.text for shown in report.shapes}
    wrong = []
    for number, line in enumerate(source.split("\n"), start=1):
        found = [
            f"{one.severity[0].upper()}: {one.code}: {one.message}"
            for one in report.findings
            if one.span.line == number
        ]
        if mark := FINDING.search(line):
            start, text = f"{mark[1]}: {mark[2]}: ", mark[3] or ""
            fits = len(found) == 1 and found[0].startswith(start) and text in found[0]
        else:
            fits = not found
        if not fits:
            wrong.append(f"{number}: {line.strip()} => {found}")
        if (mark := SHAPE.search(line)) and shapes.get(number) != mark[1]:
            wrong.append(f"{number}: {line.strip()} => {shapes.get(number)}")
    return wrong


def with_each_bug(source):
    """For each line that ends in `# bug: old -> new`, the line and the source with that edit."""
    lines = source.split("\n")
    for place, line in enumerate(lines):
        if mark := BUG.fullmatch(line):
            code, old, new = mark.groups()
            assert old in code, line
            yield line, "\n".join([*lines[:place], code.replace(old, new, 1), *lines[place + 1 :]])


def without_main(path):
    return path.read_text().partition("if __name__")[0]


def missed_bugs(path, step=1):
    """The lines of a program whose bug gives no error."""
    bugs = [*with_each_bug(without_main(path))][::step]
    assert bugs
    return [
        line
        for line, source in bugs
        if not any(finding.severity == "error" for finding in analyse(path, source).findings)
    ]


def name_of(path):
    return path.name.partition(".")[0]
