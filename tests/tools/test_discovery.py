"""Which files are checked."""

import os
import random
import shutil
import subprocess

import pytest

from dimtensor.tools.discovery import find
from dimtensor.tools.settings import Flags, Projects
from tests.tools.folders import BUG


def test_the_usual_folders_are_left_out(project):
    left_out = [".tox/a.py", "node_modules/a.py", "py311/a.py", "._a.py", "a.txt", "a.pyi"]
    project.write(dict.fromkeys([*left_out, "build/a.py", "env/a.py"], BUG))
    project.write({"py311/pyvenv.cfg": ""})
    os.mkfifo("pipe.py")
    assert project.paths() == ["build/a.py", "env/a.py"]
    assert ".tox/a.py" in project.paths("--exclude=!.tox")


def test_links_make_no_loop_and_no_double(project):
    project.write({"sub/b.py": BUG})
    os.symlink("..", "sub/up")
    os.symlink("sub/b.py", "a.py")
    assert project.paths(".", "sub", "sub/up", "sub/b.py") == ["sub/b.py"]


def test_what_is_named_is_checked(project):
    project.write({"old/a.py": BUG, "out/deep/a.py": BUG, "script": BUG, "b.py": BUG})
    project.write({".gitignore": "out\n", "out/.gitignore": "*\n"})
    project.configure('exclude = ["old"]')
    assert project.paths() == ["b.py"]
    assert project.paths("old", "out/deep", "script") == ["old/a.py", "out/deep/a.py", "script"]
    assert project.paths("--no-respect-gitignore") == ["b.py", "out/deep/a.py"]
    assert project.paths("old/a.py", "b.py", "--force-exclude") == ["b.py"]
    assert project.run("check", "old/a.py", "--force-exclude").code == 0


@pytest.mark.parametrize("text", ["old", "old/", "./old", "../project/old", "{}/old", "old/**"])
def test_exclude_takes_paths_as_a_shell_gives_them(project, text):
    project.write({"old/a.py": BUG, "older/a.py": BUG})
    assert project.paths("--exclude", text.format(project.path)) == ["older/a.py"]


def test_exclude_reaches_outside_the_current_folder(project):
    project.write({"../far/old/a.py": BUG, "../far/b.py": BUG})
    far = project.path.parent / "far"
    assert project.paths(far, "--exclude", far / "old") == [str(far / "b.py")]


def test_a_gitignore_above_applies_up_to_the_repository(project):
    project.write(
        {"../.gitignore": "*\n", ".git/info/exclude": "b.py\n", ".gitignore": "/sub/a.py\r\n"}
    )
    project.write(dict.fromkeys(["sub/a.py", "sub/b.py", "sub/c.py"], BUG))
    assert project.paths("sub") == ["sub/c.py"]


def test_a_folder_that_cannot_be_listed_is_an_error(project, monkeypatch):
    project.write({"locked/a.py": BUG})
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda p: scandir("" if str(p).endswith("locked") else p))
    assert [(one["path"], one["code"]) for one in project.findings()] == [("locked", "unreadable")]


@pytest.mark.skipif(not shutil.which("git"), reason="Git is the reference")
def test_gitignore_means_what_it_does_to_git(project):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    project.write({f"{folder}{name}.py": "" for folder in folders for name in "xy"} | {"z.py": ""})
    subprocess.run(["git", "init", "-q"], check=True)
    rng = random.Random(0)

    def pattern():
        parts = rng.choices(["a", "b", "*", "**", "x.py", "*.py", "[ab]", "?"], k=rng.randint(1, 3))
        return (
            rng.choice(["", "", "/", "!", "!/"]) + "/".join(parts) + rng.choice(["", "", "/", " "])
        )

    for _ in range(100):
        texts = {f"{f}.gitignore": "\n".join(pattern() for _ in range(3)) for f in folders[:2]}
        project.write(texts)
        git = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore", "*.py"]
        expected = subprocess.run(git, capture_output=True, text=True, check=True).stdout.split()
        found = find(["."], Projects(Flags()), force_exclude=True)
        assert sorted(os.path.relpath(one.path) for one in found) == sorted(expected), texts
