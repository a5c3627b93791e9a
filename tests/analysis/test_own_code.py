"""The analysis on dimtensor's own code, and on the cases that mypy is tested with."""

import re
import sys
from pathlib import Path

import pytest

from dimtensor.analysis.project import Project
from tests.analysis.marks import analyse, differences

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
    paths = [path for path in (ROOT / folder).rglob("*.py") if path.name != "plain_pytorch.py"]
    reports = {path: analyse(path, project=project) for path in sorted(paths)}
    assert not {name: report.findings for name, report in reports.items() if report.findings}
    assert sum(shown.known for report in reports.values() for shown in report.shapes) > 20


STUB = """
from typing import TypeVar, overload
from dimtensor import Size, Tensor
B = TypeVar("B"); D = TypeVar("D")
def flip(x: Tensor[B, D], n: Size[B] = ...) -> Tensor[D, B]: ...
def loose(x: object) -> object: ...
@overload
def norm(x: Tensor[D]) -> float: ...
@overload
def norm(x: Tensor[B, D]) -> Tensor[B]: ...
"""
WITH_STUBS = """
import dimtensor as dt
import alone, beside, plain
x = dt.zeros((2, 3))
a = alone.flip(x)  # S: (3, 2)
b = beside.flip(x)  # S: (3, 2)
c = plain.flip(x)  # S: (3, 2)
d = alone.norm(x)  # S: (2,)
alone.norm(x[0])
if alone.loose(x) is not None:
    beside.flip(x[0])  # E: shape: the ranks differ
"""


def test_a_stub_for_dimtensor_stands_for_its_module(tmp_path):
    files = {"alone.pyi": STUB, "beside.pyi": STUB, "beside.py": "from native import *"}
    files |= {"plain.pyi": "def flip(x): ...", "plain.py": "def flip(x): return x.T"}
    for name, text in (files | {"main.py": WITH_STUBS}).items():
        (tmp_path / name).write_text(text)
    assert not differences(WITH_STUBS, analyse(tmp_path / "main.py"))
