"""Settings, and where imports are found."""

import pytest

from tests.tools.folders import BUG, USER, helper

SITE = "lib/python3.13/site-packages"


def test_flags_override_codes(project):
    project.write({"a.py": BUG})
    project.configure('disable = ["shape"]')
    assert project.paths() == []
    assert project.paths("--enable", "shape-order,shape") == ["a.py"]
    project.configure("")
    assert project.paths("--disable=shape") == []


def test_the_nearest_table_holds_from_any_folder(project, monkeypatch):
    project.configure('disable = ["shape"]')
    project.write({"a.py": BUG, "own/b.py": BUG, "own/pyproject.toml": "[tool.dimtensor]"})
    project.write({"other/c.py": BUG, "other/pyproject.toml": "{{ a template }}"})
    assert project.paths() == ["own/b.py"]
    assert project.paths("--config=own/pyproject.toml") == ["a.py", "other/c.py", "own/b.py"]
    monkeypatch.chdir("own")
    assert project.paths("..") == ["b.py"]


@pytest.mark.parametrize(
    ("table", "flag", "message"),
    [
        ("search_paths = []", "", "no setting 'search_paths'; did you mean 'search-paths'?"),
        ('exclude = "a"', "", "exclude must be a list of strings, not 'a'"),
        ("enable = [1]", "", "enable must be a list of strings"),
        ('disable = ["shape-reshap"]', "", "did you mean 'shape-reshape'?"),
        ('disable = ["internal"]', "", "internal cannot be switched off"),
        ('search-paths = ["no"]', "", "pyproject.toml: [tool.dimtensor] search-paths: no is not"),
        ('exclude = ["!"]', "", "'!' is not a pattern"),
        ("exclude = = 1", "", "cannot read pyproject.toml: Invalid value (at line 2"),
        ('baseline = "no.json"', "", "cannot read the baseline no.json"),
        ("", "--disable=unreadable", "--disable: unreadable cannot be switched off"),
        ("", "--enable=xyz", "there is no code 'xyz'; there are shape, "),
        ("", "--environment=no", "no is not a Python environment"),
        ("", "--config=no.toml", "cannot read no.toml"),
        ("", "no.py", "cannot read 'no.py': No such file"),
    ],
)
def test_a_wrong_call_names_its_cause(project, table, flag, message):
    project.write({"a.py": BUG})
    project.configure(table)
    code, out, err = project.run("check", *flag.split())
    assert (code, out) == (2, "") and message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("folder", "table", "flag", "variable"),
    [
        (".", "", "", ""),
        ("src", "", "", ""),
        ("libs", 'search-paths = ["libs"]', "", ""),
        ("libs", "", "--search-path=libs", ""),
        ("libs", "", "", "PYTHONPATH"),
        (f".venv/{SITE}", "", "", ""),
        ("venv/Lib/site-packages", "", "", ""),
        (f"libs/{SITE}", 'environment = "libs"', "", ""),
        (f"libs/{SITE}", "", "--environment=libs/bin/python", ""),
        (f"libs/{SITE}", "", "", "VIRTUAL_ENV"),
        (f"libs/{SITE}", "", "", "CONDA_PREFIX"),
    ],
)
def test_imports_are_found(project, monkeypatch, folder, table, flag, variable):
    project.write({"scripts/a.py": USER, "libs/bin/python": ""})
    assert project.paths("scripts", "--no-cache") == []
    project.write({f"{folder}/helper.py": helper(3)})
    project.configure(table)
    if variable:
        monkeypatch.delenv("CONDA_DEFAULT_ENV", raising=False)
        monkeypatch.setenv(variable, str(project.path / "libs"))
    assert project.paths("scripts", "--no-cache", *flag.split()) == ["scripts/a.py"]


def test_the_active_environment_comes_before_the_projects(project, monkeypatch):
    project.write({"a.py": USER, f".venv/{SITE}/helper.py": helper(3)})
    project.write({f"../active/{SITE}/helper.py": helper(4)})
    monkeypatch.setenv("VIRTUAL_ENV", str(project.path.parent / "active"))
    assert project.paths() == []
    assert project.paths("--environment=.venv") == ["a.py"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (f"{SITE}/x.pth", "import os; os.mkdir('ran')\n{0}\n"),
        (
            f"{SITE}/__editable___x_finder.py",
            "MAPPING: dict[str, str] = {{'helper': '{0}/helper'}}",
        ),
        ("pyvenv.cfg", "home = {0}/bin\ninclude-system-site-packages = true\n"),
    ],
)
def test_an_environment_leads_elsewhere(project, name, text):
    project.write(
        {"a.py": USER, "../far/helper.py": helper(3), f"../far/{SITE}/helper.py": helper(3)}
    )
    project.write({f".venv/{name}": text.format(project.path.parent / "far")})
    assert project.paths() == ["a.py"]
    assert not (project.path / "ran").exists()
