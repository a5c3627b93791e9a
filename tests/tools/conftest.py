import os

import pytest

from tests.tools.folders import Folder

VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NO_COLOR", "FORCE_COLOR")


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    """An empty project as the current folder, in a shell with no settings of its own."""
    for name in (*VARIABLES, "GITHUB_WORKSPACE", "PYTHONSAFEPATH"):
        monkeypatch.setenv(name, "")  # so that it is put back
        del os.environ[name]
    monkeypatch.setenv("TERM", "xterm")
    folder = Folder(tmp_path / "project", capsys)
    folder.write({"pyproject.toml": ""})
    monkeypatch.chdir(folder.path)
    return folder
