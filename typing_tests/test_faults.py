"""A fault of ours, or a mypy that the plugin cannot work with, is never passed over in silence."""

import shutil
import subprocess
import sys
import tomllib

import pytest

from dimtensor.mypy_plugin import faults, plugin
from typing_tests.running import ROOT, environment, parse

SOURCE = "import torch\ndef f() -> None:\n    torch.ones(2).sum()  # type: ignore\n1 + ''\n"
CONFIG = "[mypy]\nplugins = broken.py\n[mypy-torch.*]\nfollow_imports = skip\n"
CONFIG += "ignore_missing_imports = True\n"
BREAK = """\
from dimtensor.analysis.interpreter import Interpreter
from dimtensor.mypy_plugin import checks, faults, hooks, internals, plugin
{}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs mypy with a part of the plugin replaced. Its cache outlives that."""
    folder = tmp_path_factory.mktemp("faults")
    (folder / "main.py").write_text(SOURCE)
    (folder / "mypy.ini").write_text(CONFIG)
    (folder / "broken.py").write_text(BREAK.format("import os; exec(os.environ['BREAK'])"))

    def run(change):
        for kept in folder.glob(".mypy_cache/*/@dimtensor/@outcomes"):  # or nothing is analysed
            shutil.rmtree(kept)
        variables = environment() | {"BREAK": change, "DIMTENSOR_PLUGIN_DEBUG": ""}
        command = [sys.executable, "-m", "mypy", "main.py"]
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("change", "line", "advice"),
    [
        ("checks.Checks.report = None", 1, "please report"),
        ("Interpreter.attribute = None", 3, "please report"),
        ("checks.Checks.report = None; faults.NEWEST = (2, 0)", 1, "may be too new"),
    ],
)
def test_a_fault_is_an_error_and_mypy_goes_on(run, change, line, advice):
    fault, other = parse(run(change).stdout)
    assert (fault.line, fault.code, other.code) == (line, "internal", "operator")
    assert "by a fault of its own" in fault.text and advice in fault.text


@pytest.mark.parametrize(
    "change", ["hooks.FIRST_QUESTION = 'another'", "internals.BuildManager = int"]
)
def test_a_mypy_that_has_changed_inside_is_refused(run, change):
    done = run(change)
    assert done.returncode and "cannot work with mypy" in done.stderr, done.stdout + done.stderr


def test_an_old_mypy_is_refused_and_a_new_one_is_tried():
    with pytest.raises(SystemExit, match=r"mypy 1\.19\.1: it is too old.*mypy-tested"):
        plugin("1.19.1")
    assert plugin("99.0.0+dev.abc") is plugin("2.2.0")


def test_the_extras_name_the_tested_versions():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    oldest, (major, minor) = "{}.{}".format(*faults.OLDEST), faults.NEWEST
    assert extras["mypy"] == [f"mypy>={oldest}"]
    assert extras["mypy-tested"] == [f"mypy>={oldest},<{major}.{minor + 1}"]
