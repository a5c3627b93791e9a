"""Each way to install gives a package that runs and checks the README's example."""

import re
import sys
import tarfile
import zipfile

import pytest

from tests.heavy import environments
from tests.heavy.environments import output
from typing_tests import samples
from typing_tests.running import ROOT, parse

README = ROOT / "README.md"
HAS_EXTENSION = "import importlib.util as u; print(bool(u.find_spec('dimtensor.kernels._native')))"
EVERY_MODULE = "from dimtensor import fft, linalg, models, nn, optim, random, testing, text\n"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """A folder with an sdist, and the wheel that was built from it."""
    project = environments.copy_project(tmp_path_factory.mktemp("build") / "project")
    output(sys.executable, "-m", "build", cwd=project)
    return project / "dist"


@pytest.fixture
def sdist(dist):
    (path,) = dist.glob("*.tar.gz")
    return path


@pytest.fixture
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture
def repository(tmp_path):
    folder = environments.copy_project(tmp_path / "repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        output(*git, *command, cwd=folder)
    return folder


def sources(*patterns):
    found = (path for pattern in patterns for path in (ROOT / "dimtensor").rglob(pattern))
    return {path.relative_to(ROOT).as_posix() for path in found}


def test_the_wheel_holds_the_package_with_its_types_and_nothing_else(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert "dimtensor/py.typed" in names
    assert names == sources("*.py", "*.pyi", "py.typed") | {"dimtensor/kernels/_native.abi3.so"}


def test_the_sdist_holds_the_c_sources(sdist):
    with tarfile.open(sdist) as archive:
        assert sources("*.[ch]") <= {name.partition("/")[2] for name in archive.getnames()}


@pytest.mark.parametrize(
    ("source", "compiler"),
    [("wheel", True), ("repository", False)],  # the wheel was compiled from the sdist
    ids=["wheel", "git, with no compiler"],
)
def test_an_install_runs_and_checks_the_readme(tmp_path, request, source, compiler):
    url = request.getfixturevalue(source).as_uri()
    if source == "repository":
        url = url.replace("file://", "git+file://localhost")  # older pips need a host
    variables = {} if compiler else {"CC": str(tmp_path / "no-such-compiler")}
    # With its cache, pip could reuse the wheel that the compiler built.
    wanted = [f"dimtensor[mypy] @ {url}", *["--no-cache-dir"] * (not compiler)]
    python = environments.create(tmp_path / "venv", *wanted, **variables)

    project = tmp_path / "project"
    project.mkdir()
    settings = re.search(r"```toml\n(.*?)```", README.read_text(), re.S)[1]
    (project / "pyproject.toml").write_text(settings)
    (project / "example.py").write_text("\n".join(samples.program(README, heavy=False)))
    (project / "modules.py").write_text(EVERY_MODULE)

    assert output(python, "-c", HAS_EXTENSION, cwd=project).strip() == str(compiler)
    for script in ("example.py", "modules.py"):
        output(python, script, cwd=project)
    checked = environments.run(python, "-m", "mypy", "--strict", ".", cwd=project)
    assert checked.returncode == 1 and not checked.stderr, checked.stdout + checked.stderr
    assert not samples.disagreements(README, False, parse(checked.stdout))
