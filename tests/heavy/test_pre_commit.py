"""The hook, run by pre-commit itself from a clone, with the configuration that the manual shows."""

import json
import os
import re
import sys

import pytest

from tests.heavy import environments
from tests.heavy.environments import output, run
from typing_tests.running import ROOT

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
CALLER = "import torch\nfrom blocks import project\n\nproject(torch.ones(7, {}))\n"
PACKAGE = "import torch\n\ndef project(x):\n    return x @ torch.ones(3, 5)\n"


def commit_all(folder):
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        output(*GIT, *command, cwd=folder)


def environment(folder):
    """One that has the package `blocks`, which the hook's own lacks."""
    site = folder / "lib" / "python3" / "site-packages"
    site.mkdir(parents=True)
    (site / "blocks.py").write_text(PACKAGE)
    (folder / "pyvenv.cfg").touch()


@pytest.fixture(scope="module")
def configuration(tmp_path_factory):
    clone = environments.copy_project(tmp_path_factory.mktemp("hook") / "dimtensor")
    commit_all(clone)
    page = (ROOT / "docs" / "command.md").read_text(encoding="utf-8")
    (text,) = re.findall(r"```yaml\n(repos:.*?)```", page, re.DOTALL)
    revision = output("git", "rev-parse", "HEAD", cwd=clone).strip()
    return text.replace("path/to/dimtensor", str(clone)).replace("COMMIT", f'"{revision}"')


@pytest.fixture
def hook(configuration, tmp_path, tmp_path_factory):
    """Stages some files in a new project, and runs the hook."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / ".pre-commit-config.yaml").write_text(configuration)
    (folder / ".gitignore").write_text(".venv\n")
    (folder / "pyproject.toml").write_text('[tool.dimtensor]\nexclude = ["old/"]\n')
    commit_all(folder)

    def hook(files, path=os.defpath):
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        output(*GIT, "add", ".", cwd=folder)
        home = str(tmp_path_factory.getbasetemp() / "pre-commit")
        # Without a compiler the install is quick, and the command needs no kernel.
        variables = {"PRE_COMMIT_HOME": home, "CC": "false", "PATH": path}
        done = run(sys.executable, "-m", "pre_commit", "run", cwd=folder, **variables)
        return done.returncode, done.stdout + done.stderr

    hook.folder = folder
    return hook


def test_it_fails_on_a_bug_and_passes_once_that_is_fixed(hook):
    environment(hook.folder / ".venv")
    cell = {"cell_type": "code", "source": CALLER.format(4)}
    bugs = {"model.py": CALLER.format(4), "trial.ipynb": json.dumps({"cells": [cell]})}
    code, said = hook(bugs | {"old/model.py": CALLER.format(4)})
    assert code == 1, said
    assert "model.py:4:1: error: in project (blocks.py:4)" in said
    assert "trial.ipynb:cell 1:4:1: error" in said and "old/" not in said
    code, said = hook({name: text.replace("7, 4", "7, 3") for name, text in bugs.items()})
    assert (code, said.split(".")[-1].strip()) == (0, "Passed"), said
    assert ".dimtensor_cache" not in output("git", "status", "--short", cwd=hook.folder)


def test_it_finds_packages_in_the_environment_that_was_active(hook, tmp_path):
    environment(tmp_path / "active")
    code, said = hook({"model.py": CALLER.format(4)}, f"{tmp_path}/active/bin:{os.defpath}")
    assert code == 1 and "in project (blocks.py:4)" in said, said
