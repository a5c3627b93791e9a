"""The cache saves work, and never changes a result."""

import os

import pytest

from dimtensor.analysis.project import Project
from dimtensor.tools import cache
from tests.tools.folders import BUG, USER, helper, notebook


@pytest.fixture
def checked(monkeypatch):
    """The names of the files that have been analysed."""
    names, check = [], Project.check

    def spy(self, path):
        names.append(os.path.basename(path))
        return check(self, path)

    monkeypatch.setattr(Project, "check", spy)
    return names


def test_only_what_an_edit_reaches_is_checked_again(project, checked):
    project.write({"a.py": USER, "b.ipynb": notebook(BUG), "helper.py": helper(3)})
    first = project.run("check", "--color=always")
    checked.clear()
    assert project.run("check", "--color=always") == first and not checked
    times = os.stat("helper.py")
    project.write({"helper.py": helper(4)})
    os.utime("helper.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert project.paths() == ["b.ipynb"] and checked == ["a.py", "helper.py"]


def test_an_init_ties_a_file_only_to_what_it_uses(project, checked):
    project.write(
        {
            "a.py": USER.replace("helper", "kit"),
            "b.py": USER.replace("helper import make", "kit import other as make"),
            "kit/__init__.py": "from .one import make\nfrom .two import make as other\n",
            "kit/one.py": helper(4),
            "kit/two.py": helper(4),
        }
    )
    assert project.paths() == []
    checked.clear()
    project.write({"kit/one.py": helper(3)})
    assert project.paths() == ["a.py"] and "b.py" not in checked


@pytest.mark.parametrize(
    "middle",
    [
        "from .one import make",
        "from .one import *",
        "from .one import make as own\nmake = own",
        "from .one import make\nmake = [make][0]",
        "from .one import *\nown = [make]\nfrom .two import *",
        "from . import one\ndef make():\n    return one.make()",
        "import kit.one\ndef make():\n    return kit.one.make()",
        "def make():\n    from .one import make\n    return make()",
        "from .one import make as own\nclass A:\n    f = staticmethod(own)\nmake = A.f",
        "from .one import make as own\ndef use(_):\n    return own\n@use\ndef make(): ...",
    ],
)
def test_a_file_depends_on_what_an_earlier_one_worked_out(project, middle):
    user = USER.replace("helper", "kit")
    files = {"kit/__init__.py": "from .middle import *", "kit/middle.py": middle, "kit/two.py": ""}
    project.write({"a.py": user, "b.py": user, "kit/one.py": helper(4), **files})
    assert project.paths() == []
    project.write({"kit/one.py": helper(3)})
    assert project.paths() == ["a.py", "b.py"]


def test_a_module_that_comes_and_goes_is_seen(project):
    project.write({"a.py": USER})
    for text, expected in [(None, []), (helper(3), ["a.py"]), ("def", []), (helper(3), ["a.py"])]:
        project.write({"helper.py": text} if text else {})
        assert project.paths("a.py") == expected
    os.remove("helper.py")
    assert project.paths("a.py") == []


def test_a_package_without_an_init_is_seen(project):
    project.write({"a.py": USER.replace("helper", "space.helper")})
    assert project.paths() == []
    project.write({"space/helper.py": helper(3)})
    assert project.paths() == ["a.py"]


def test_a_folder_that_stops_being_a_package_is_seen(project):
    project.write({"sub/a.py": USER, "sub/helper.py": helper(3), "sub/__init__.py": ""})
    assert project.paths() == []
    os.remove("sub/__init__.py")
    assert project.paths() == ["sub/a.py"]


def test_a_module_that_is_installed_or_shadowed_is_seen(project):
    site = ".venv/lib/python3.13/site-packages"
    project.write({"a.py": USER, f"{site}/other.py": ""})
    assert project.paths() == []
    project.write({f"{site}/helper.py": helper(3)})
    assert project.paths() == ["a.py"]
    project.write({"helper.py": helper(4)})
    assert project.paths() == []


def test_settings_and_our_own_version_count(project, monkeypatch, checked):
    project.write({"a.py": USER, "libs/helper.py": helper(3)})
    assert project.paths("a.py") == []
    assert project.paths("a.py", "--search-path=libs", "--disable=shape") == []
    assert project.paths("a.py", "--search-path=libs") == ["a.py"] and len(checked) == 2
    monkeypatch.setattr(cache, "own_version", lambda: "next")
    assert project.paths("a.py", "--search-path=libs") == ["a.py"] and len(checked) == 3


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b.replace(b'ignored": false', b'ignored": true')],
)
def test_a_damaged_record_does_no_harm(project, damage):
    project.write({"a.py": BUG})
    first = project.run("check")
    (record,) = (project.path / cache.FOLDER).glob("[0-9a-f]*")
    damaged = damage(record.read_bytes())
    assert damaged != record.read_bytes()
    record.write_bytes(damaged)
    assert project.run("check") == first


def test_it_does_without_a_folder(project):
    project.write({"a.py": BUG})
    assert project.paths("--no-cache") == project.paths("--cache-dir=a.py/cache") == ["a.py"]
    assert sorted(os.listdir()) == ["a.py", "pyproject.toml"]
