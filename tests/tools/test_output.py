"""What `check` and `shapes` print, and their exit codes."""

import json
import re
import sys

import pytest

from dimtensor.analysis.findings import Finding, Report, Span
from dimtensor.analysis.project import Project
from dimtensor.tools import progress
from tests.tools.folders import BUG, CLEAN, HEAD, ROOT, WRONG, notebook


def reporting(monkeypatch, *findings):
    monkeypatch.setattr(Project, "check", lambda self, path: Report(list(findings)))


def test_an_error_is_one_line(project):
    project.write({"a.py": BUG, "b.py": CLEAN})
    code, out, err = project.run("check")
    first, found, _ = out.splitlines()
    assert re.fullmatch(r"a\.py:2:5: error: .*\(2, 3\).*\(4, 5\).*  \[shape\]", first)
    assert (code, found, err) == (1, "Found 1 error in 2 files.", "")


def test_the_summary_gives_the_share_that_is_known(project):
    project.write({"a.py": f"{CLEAN}z = y.T\nw = y[y > 0]\n"})
    summary = "Found no errors in 1 file.\nShapes are known for 2 of 3 tensors (66%).\n"
    assert project.run("check") == (0, summary, "")


def test_a_run_that_checked_nothing_says_so(project):
    code, _, err = project.run("check")
    assert code == 2 and "nothing was checked" in err
    project.write({"a.py": "x = 1\n"})
    assert "no shapes were checked" in project.run("check").out
    project.write({"a.py": BUG})
    assert "checked" not in project.run("check").out


def test_bad_files_are_reported_and_the_rest_checked(project):
    project.write(
        {"a.py": "x = 1\ndef f(:\n", "b.py": b"x = 1\n\n'\xff'", "c.ipynb": "{", "e.py": BUG}
    )
    (project.path / "d.py").symlink_to("gone.py")
    found = [(one["path"], one["line"], one["code"]) for one in project.findings()]
    assert found == [
        ("a.py", 2, "syntax"),
        ("b.py", 3, "unreadable"),
        ("c.ipynb", 1, "unreadable"),
        ("d.py", 1, "unreadable"),
        ("e.py", 2, "shape"),
    ]
    code, out, _ = project.run("check")
    assert code == 1 and "(4 files not checked)" in out


def test_warnings_fail_only_on_request(project, monkeypatch):
    project.write({"a.py": CLEAN})
    reporting(monkeypatch, Finding(Span(None, 2, 1, 2, 2), "shape-annotation", "loose", "warning"))
    code, out, _ = project.run("check")
    assert code == 0 and out.startswith("a.py:2:1: warning: loose  [shape-annotation]\n")
    assert project.run("check", "--error-on-warning").code == 1


@pytest.mark.parametrize("crashes", [False, True])
def test_nothing_hides_a_fault_of_ours(project, monkeypatch, crashes):
    project.write({"a.py": "x = 1  # dimtensor: ignore[internal]\n# dimtensor: ignore-file\n"})
    reporting(monkeypatch, Finding(Span(None, 1, 1, 1, 2), "internal", "ours"))
    if crashes:
        monkeypatch.setattr(Project, "check", lambda self, path: 1 / 0)
    for arguments in (["check", "--write-baseline"], ["check"], ["shapes", "a.py"]):
        code, out, _ = project.run(*arguments)
        assert code == 2 and "[internal]" in out
    reporting(monkeypatch)
    assert project.run("check").code == 0  # it was not cached


def test_a_terminal_gets_colour_and_the_source(project, monkeypatch):
    project.write({"a.py": f"{HEAD}if True:\n\t形 = {WRONG}\n"})
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[1;31merror:" in project.run("check").out
    monkeypatch.setenv("NO_COLOR", "1")
    out = project.run("check").out
    assert "\x1b" not in out
    assert out.splitlines()[1:3] == [
        f"    3 |     形 = {WRONG}",
        f"      | {' ' * 9}{'^' * len(WRONG)}",
    ]


def test_a_long_line_is_cut_around_the_finding(project):
    project.write({"a.py": f"{HEAD}y = ['{'a' * 5000}', {WRONG}, '{'b' * 5000}']\n"})
    line = project.run("check", "--color=always").out.splitlines()[1]
    assert WRONG in line and len(line) < 250


@pytest.mark.parametrize("arguments", ["check --color=always", "check --format=github", "shapes ."])
def test_control_characters_stay_inert(project, monkeypatch, arguments):
    attack = "\x1b]0;title\x07\x9b2J\u202e"
    project.write({f"a{attack}\nb.py": f"x = 1  # {attack}\n", "b.py": ""})
    reporting(monkeypatch, Finding(Span(None, 1, 1, 1, 2), "shape", f"{attack}\n::stop-commands::"))
    out = re.sub(r"\x1b\[[\d;]+m", "", project.run(*arguments.split()).out)
    assert r"\x1b]0;title\x07\x9b2J\u202e" in out
    assert all(line.isprintable() and not line.startswith("::stop") for line in out.split("\n"))


def test_github_escapes(project, monkeypatch):
    project.write({"sub/a,b:%.py": CLEAN})
    reporting(monkeypatch, Finding(Span(None, 2, 1, 2, 4), "shape", "n % 2\nnext"))
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.path))
    monkeypatch.chdir("sub")
    assert project.run("check", "--format=github").out.splitlines()[0] == (
        "::error title=dimtensor (shape),file=sub/a%2Cb%3A%25.py,line=2,endLine=2,col=1,endColumn=4"
        "::a,b:%25.py:2:1: n %25 2%0Anext  [shape]"
    )


def test_a_notebook_place_has_its_cell(project):
    project.write({"a.ipynb": notebook(f"%matplotlib inline\n{HEAD}", f"x = 1\ny = {WRONG}")})
    assert project.run("check").out.startswith("a.ipynb:cell 3:2:5: error:")
    (found,) = project.findings()
    assert [found[key] for key in ("cell", "line", "column", "end_column")] == [3, 2, 5, 38]
    assert "file=a.ipynb::a.ipynb:cell 3:2:5:" in project.run("check", "--format=github").out
    assert f"cell 3\n1  x = 1\n2  y = {WRONG}" in project.run("shapes", "a.ipynb").out


def test_progress_goes_to_stderr_and_is_erased(project, monkeypatch):
    project.write({"a.py": CLEAN, "b.py": CLEAN})
    monkeypatch.setattr(progress, "TERMINAL_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, out, err = project.run("check")
    assert "Checked 2 of 2 files" in err and err.endswith("\r\x1b[K") and "Checked" not in out


def test_shapes_stand_beside_the_source(project):
    body = "    x = np.ones((2, 3))\n    y = other.g(x)\n    return x.T\n"
    project.write({"a.py": f"{HEAD}import other\ndef f():\n{body}"})
    code, out, _ = project.run("shapes", "a.py")
    lines = out.splitlines()
    assert code == 0 and lines[0] == "1  import numpy as np"
    assert lines[3] == "4      x = np.ones((2, 3))    (2, 3)"
    assert re.fullmatch(r"5      y = other\.g\(x\) {9}\?  .*other.*", lines[4])
    assert lines[5:7] == ["6      return x.T             (3, 2)", ""]
    shapes = json.loads(project.run("shapes", "a.py", "--format=json").out)["shapes"]
    assert [(one["line"], one["shape"]) for one in shapes] == [
        (4, "(2, 3)"),
        (5, "?"),
        (6, "(3, 2)"),
    ]


def test_shapes_fails_only_for_a_file_that_it_cannot_show(project):
    project.write({"a.py": BUG, "b.py": "def", "empty.py": ""})
    code, out, _ = project.run("shapes", "a.py", "empty.py")
    assert code == 0 and "\n       ^ error: " in out
    code, out, _ = project.run("shapes", "b.py")
    assert code == 1 and "[syntax]" in out


def test_the_demo_file_has_its_bug_and_no_other(project):
    text = (ROOT / "examples" / "plain_pytorch.py").read_text()
    project.write({"a.py": text, "b.py": text.replace("y.reshape", "y.transpose(1, 2).reshape")})
    assert [(one["path"], one["code"]) for one in project.findings()] == [("a.py", "shape-reshape")]
