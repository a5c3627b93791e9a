"""Ignore comments and the baseline."""

import json

import pytest

from tests.tools.folders import BUG, CLEAN, HEAD, WRONG, notebook

BASELINE = "dimtensor-baseline.json"


@pytest.mark.parametrize(
    ("text", "is_ignored"),
    [
        ("y = WRONG  # dimtensor: ignore[shape]", True),
        ("y = WRONG  #dimtensor:ignore [shape-order, shape] on purpose", True),
        ("y = WRONG  # noqa: E501  # dimtensor: ignore", True),
        ("y = WRONG  # type: ignore[misc,shape]", True),
        ("y = (  # dimtensor: ignore[shape]\n    WRONG\n)", True),
        ("y = (\n    WRONG\n)  # dimtensor: ignore[shape]", True),
        ("y = WRONG, \\\n  '''\n'''  # dimtensor: ignore[shape]", True),
        ("if (\n    WRONG\n).any():  # dimtensor: ignore\n    pass", True),
        ("x = '\x0c\u2028'\n\n# text\ny = WRONG  # dimtensor: ignore", True),
        ("y = WRONG\n# dimtensor: ignore-file[shape]", True),
        ("y = WRONG\n# dimtensor: ignore-file[shape-order]", False),
        ("y = WRONG  # dimtensor: ignore[shape-reshape]", False),
        ("y = WRONG  # dimtensor: ignore[shape-reshape", False),
        ("y = WRONG  # dimtensor: ignored", False),
        ("y = WRONG  # type: ignore", False),
        ("y = WRONG, '# dimtensor: ignore'", False),
        ("y = WRONG, '''\n# dimtensor: ignore-file\n'''", False),
        ("# dimtensor: ignore\ny = WRONG\nz = 1  # dimtensor: ignore", False),
        ("def f():  # dimtensor: ignore\n    return WRONG", False),
    ],
)
def test_comments(project, text, is_ignored):
    project.write({"a.py": HEAD + text.replace("WRONG", WRONG)})
    code, out, _ = project.run("check")
    assert (code, "1 finding ignored by comments" in out) == (not is_ignored, is_ignored), out


def test_a_comment_holds_in_its_own_cell_after_shell_commands(project):
    ignored = f"!echo don't (\ny = {WRONG}  # dimtensor: ignore"
    project.write({"a.ipynb": notebook(HEAD, ignored, f"x = 1\ny = {WRONG}")})
    assert [finding["cell"] for finding in project.findings()] == [4]


def function(name, line=WRONG):
    return f"def {name}():\n    return {line}\n"


def test_the_baseline_survives_moves_and_shows_what_is_new(project, monkeypatch):
    project.write({"sub/a.py": HEAD + function("old")})
    assert project.run("check", "--write-baseline").code == 0
    project.write({"sub/a.py": f"{HEAD}\n\n{function('renamed', WRONG.replace(' ', ''))}"})
    monkeypatch.chdir("sub")
    code, out, _ = project.run("check")
    assert code == 0 and "1 finding in the baseline" in out
    assert project.lines("--no-baseline") == [5]
    project.write({"sub/a.py": HEAD + function("copy") + function("old")})
    assert project.lines() == [3]
    project.write({"sub/a.py": HEAD + function("old", WRONG.replace("4", "7"))})
    code, out, _ = project.run("check")
    assert code == 1 and "1 finding no longer found" in out


def test_writing_keeps_what_the_run_did_not_see(project):
    project.write(
        dict.fromkeys(["broken.py", "deleted.py", "mended.py", "off.py", "other.py"], BUG)
    )
    project.run("check", "--write-baseline")
    project.write({"broken.py": "def", "mended.py": CLEAN})
    (project.path / "deleted.py").unlink()
    assert project.run("check", "broken.py", "mended.py", "--write-baseline").code == 1
    project.run("check", "off.py", "--disable=shape", "--write-baseline")
    files = json.loads((project.path / BASELINE).read_text())["files"]
    entry = {"code": "shape", "source": WRONG, "scope": ""}
    assert files == {"broken.py": [entry], "off.py": [entry], "other.py": [entry]}


def test_each_project_that_needs_one_has_its_own_baseline(project):
    project.write({"a/setup.py": BUG, "b/setup.py": CLEAN})
    project.run("check", "--write-baseline")
    assert [file.parent.name for file in project.path.rglob(BASELINE)] == ["a"]
    assert project.paths("a") == []


def test_a_baseline_cannot_hide_an_unread_file(project):
    entries = [{"code": code, "source": "", "scope": ""} for code in ("unreadable", "syntax")]
    files = {"a.py": entries, "b.py": entries}
    project.write(
        {"a.py": b"\xff", "b.py": "def", BASELINE: json.dumps({"format": 1, "files": files})}
    )
    assert project.paths() == ["a.py", "b.py"]


@pytest.mark.parametrize(
    "text", ["<<<<<<< HEAD", "[]", '{"format": 2}', '{"format": 1, "files": 1}']
)
def test_what_is_no_baseline_is_refused_and_kept(project, text):
    project.write({"a.py": BUG, BASELINE: text})
    code, _, err = project.run("check", "--write-baseline")
    assert code == 2 and err.startswith(f"dimtensor: error: {BASELINE} ")
    assert (project.path / BASELINE).read_text() == text
