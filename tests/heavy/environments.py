"""Clean virtual environments, and copies of the project to install into them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from typing_tests.running import ROOT


def run(*command, cwd=None, **variables):
    """Run a command that cannot see the checkout, and return what it did."""
    hidden = ("PYTHONPATH", "MYPYPATH", "DIMTENSOR_", "PYTEST_", "GIT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    command = list(map(str, command))
    return subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)


def output(*command, **how):
    """The output of a command that must succeed."""
    done = run(*command, **how)
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
    return done.stdout


def copy_project(folder, built=False):
    """Copy the sources to a new folder, and with `built` the extension too."""
    ignored = {line.strip("/") for line in (ROOT / ".gitignore").read_text().split()} | {".git"}
    ignored -= {"*.so"} if built else set()
    return shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(*ignored))


def find_python(version):
    """The interpreter of a version such as "3.12": this one, one on PATH, or one of pyenv's."""
    if sys.version.startswith(f"{version}."):
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    name = f"python{version}"
    for python in filter(None, [shutil.which(name), *pyenv.glob(f"versions/*/bin/{name}")]):
        if run(python, "-c", "import ensurepip").returncode == 0:  # a shim may lead nowhere
            return python
    raise FileNotFoundError(
        f"Python {version} is absent: put {name} on PATH, or install it in pyenv"
    )


def create(folder, *requirements, python=sys.executable, **variables):
    """Make an environment that holds only the requirements, and return its interpreter."""
    output(python, "-m", "venv", "--without-pip", folder)
    python = folder / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    output(*install, *requirements, **variables)
    return python
