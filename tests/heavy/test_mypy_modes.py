"""The plugin says the same however mypy is run, and leaves other code and other plugins alone."""

import importlib.metadata
import re
import shutil
import sys
import tomllib
import venv

import pytest

from tests.heavy import projects
from typing_tests import neutral
from typing_tests.running import ROOT

LAYERS = """
from typing import Generic, TypeVar
from dimtensor import Div, Size, Tensor, nn

B = TypeVar("B"); D = TypeVar("D"); H = TypeVar("H")

class Heads(nn.Module, Generic[D, H]):
    def __init__(self, width: Size[D], heads: Size[H]) -> None:
        self.heads = heads
        self.up = nn.Linear(width, 3 * width)
        self.inner = nn.Linear(width // heads, heads * width + 1)

    def __call__(self, x: Tensor[B, D]) -> Tensor[B, H, Div[D, H]]:
        return x.reshape(len(x), self.heads, -1)
"""
USER = """
import dimtensor as dt
from dimtensor import nn
from layers import Heads

class Batch(dt.Dim): ...

x = dt.zeros((Batch(2), 12))
reveal_type(Heads(12, 4)(x))
reveal_type(Heads(12, 4).up(x))
reveal_type(Heads(12, 4).inner.weight)
reveal_type(nn.Sequential(Heads(12, 4).up, nn.relu, nn.Linear(36, 2))(x))
Heads(12, 5)
Heads(8, 4)(x)
"""
NEIGHBOURS = """
import dataclasses, enum, functools
from pydantic import BaseModel, ConfigDict
import dimtensor as dt

class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)
    width: int

class Color(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: int

def add(a: int, b: str) -> str: return b * a

Settings.model_construct()
Settings(width=1).width = 2
dataclasses.replace(Point(1), x="one")
reveal_type(Color.RED.value)
functools.partial(add, 1)(2)
reveal_type({"a": 1}.get("a", 2) ** 2)
"""
# Real code without tensors, much of it generic, about which strict mypy has a lot to say.
PLAIN = ("argparse", "dataclasses", "fractions", "functools", "statistics", "tomllib._parser")


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    """A Python with the oldest mypy that the project supports."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (mypy,) = project["optional-dependencies"]["mypy"]
    folder = tmp_path_factory.mktemp("oldest")
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    numpy = f"numpy=={importlib.metadata.version('numpy')}"
    wanted = [mypy.replace(">=", "=="), numpy, *project["dependencies"]]
    done = projects.run(folder, "pip", "--python", python, "install", *wanted)
    assert done.returncode == 0, done.stderr
    return python


def make_project(folder):
    folder.mkdir(exist_ok=True)
    projects.configure(folder)
    shutil.copy(ROOT / "typing_tests" / "cases" / "bugs.py", folder)
    (folder / "layers.py").write_text(LAYERS)
    (folder / "user.py").write_text(USER)
    return folder


def said(folder, *args, **how):
    """The messages, less what mypy's own versions spell differently: prefixes and TypeVar ids."""
    found = projects.messages(folder, *args, **how)
    return sorted(
        (m.path.name, m.line, m.code or "", re.sub(r"builtins\.|`-?\d+", "", m.text)) for m in found
    )


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    found = said(make_project(tmp_path_factory.mktemp("cold")), ".")
    assert [code for file, _, code, _ in found if file == "user.py"] == [""] * 4 + ["shape"] * 2
    return found


def touch(path):
    path.write_text(path.read_text() + "# edited\n")


@pytest.fixture(params=["newest", "oldest"])
def python(request):
    return sys.executable if request.param == "newest" else request.getfixturevalue("oldest")


def test_cold_and_warm(tmp_path, python, expected):
    folder = make_project(tmp_path)
    assert said(folder, ".", python=python) == expected
    for name in ("user.py", "layers.py"):  # first with the layer's types read from the cache
        touch(folder / name)
        assert said(folder, ".", python=python) == expected


def test_in_parallel(tmp_path, expected):
    assert said(make_project(tmp_path), "--num-workers", 2, ".") == expected


def test_under_the_daemon(tmp_path, python, expected):
    folder = make_project(tmp_path)
    daemon = {"module": "mypy.dmypy", "python": python}
    try:
        assert said(folder, "run", "--timeout", 120, ".", **daemon) == expected
        (folder / "layers.py").write_text(LAYERS.replace("3 * width", "5 * width"))
        touch(folder / "layers.py")  # dmypy misses an edit that keeps the size and the second
        assert any("Const[60]" in text for *_, text in said(folder, "run", ".", **daemon))
        (folder / "layers.py").write_text(LAYERS)
        touch(folder / "bugs.py")
        assert said(folder, "run", ".", **daemon) == expected
    finally:
        projects.run(folder, "mypy.dmypy", "kill", python=python)


def test_other_plugins_keep_working(tmp_path):
    (tmp_path / "app.py").write_text(NEIGHBOURS)
    found = []
    for plugins in ([], [projects.PLUGIN, "pydantic.mypy"], ["pydantic.mypy", projects.PLUGIN]):
        projects.configure(tmp_path, plugins or ["pydantic.mypy"])
        found.append([entry for entry in said(tmp_path, "app.py") if entry[0] == "app.py"])
    assert len({line for _, line, _, _ in found[0]}) == 6
    assert found[1] == found[2] == found[0]


def test_real_code_without_tensors_gets_the_same_messages(tmp_path):
    neutral.write_packages(tmp_path, PLAIN)
    _, messages, differences = neutral.compare(tmp_path)
    assert messages > 100 and not differences


def test_the_cases_of_mypy_get_the_same_messages(tmp_path):
    neutral.write_cases(tmp_path, count=150)
    _, messages, differences = neutral.compare(tmp_path)
    assert messages > 100 and not differences
