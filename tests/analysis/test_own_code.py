"""The analysis on dimtensor's own code, and on the cases that mypy is tested with."""

import re
import sys
from pathlib import Path

import pytest

from dimtensor.analysis.project import Project
from tests.analysis.marks import analyse

ROOT = Path(__file__).parents[2]
TYPING_CASES = sorted((ROOT / "typing_tests" / "cases").glob("[!_]*.py"))


@pytest.fixture(scope="module")
def project():
    return Project([str(ROOT)])


def disagreements(path, project):
    report, wrong = analyse(path, project=project), []
    for number, line in enumerate(path.read_text().split("\n"), start=1):
        found = [finding.code for finding in report.findings if finding.span.line == number]
        mark = re.search(r"# E: (shape[a-z-]*|assert-type(?!: Expression))", line)
        if found != ([mark[1]] if mark else []):
            wrong.append(f"{number}: {line.strip()} => {found}")
    return wrong


@pytest.mark.parametrize("path", TYPING_CASES, ids=lambda path: path.stem)
def test_it_finds_what_mypy_does(path, project):
    assert not disagreements(path, project)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="the case has defaults of type parameters")
def test_type_parameter_syntax(project):
    assert not disagreements(ROOT / "typing_tests" / "new_syntax.py.txt", project)


@pytest.mark.parametrize("folder", ["dimtensor/models", "dimtensor/nn", "examples"])
def test_our_own_code_is_clean(folder, project):
    paths = [path for path in (ROOT / folder).glob("*.py") if path.name != "plain_pytorch.py"]
    reports = {path.name: analyse(path, project=project) for path in sorted(paths)}
    assert not {name: report.findings for name, report in reports.items() if report.findings}
    assert sum(shown.known for report in reports.values() for shown in report.shapes) > 20
