"""Type checkers that know no plugin find no error in the examples and the models."""

import json
import shutil
import sys

import pytest

from tests.heavy import projects
from typing_tests.running import ROOT

CHECKERS = {
    "pyright": ["pyright", "--pythonpath", sys.executable],
    "pyrefly": ["pyrefly", "check", "--python-interpreter-path", sys.executable],
    "ty": ["ty", "check", "--python", sys.prefix, "--output-format", "concise"],
}
WRONG = "import dimtensor as dt\n\ntext: str = dt.zeros(3)\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name in ("dimtensor", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    (folder / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "standard"}))
    (folder / "pyrefly.toml").write_text('search-path = ["."]\n')
    (folder / "wrong.py").write_text(WRONG)
    return folder


@pytest.mark.parametrize("checker", CHECKERS)
def test_no_error(project, checker):
    done = projects.run(project, *CHECKERS[checker], "examples", "dimtensor/models", PYTHONPATH="")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_checker_does_see_the_types(project, checker):
    done = projects.run(project, *CHECKERS[checker], "wrong.py", PYTHONPATH="")
    assert done.returncode == 1
    assert "wrong.py:3" in done.stdout
