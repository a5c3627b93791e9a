"""Runs the light tests on other Pythons, and with the oldest dependencies that are allowed.

`python -m tests.heavy.versions [oldest] [3.12] [3.13]` runs all of them in each environment.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

from tests.heavy import environments
from typing_tests.running import ROOT

# "oldest" is Python 3.11 with each dependency at its lower bound. The others take the newest.
NAMES = ("oldest", "3.12", "3.13")


def requirements(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + extras["mypy"] + extras["jaxtyping"] + extras["pretrained"]
    if name == "oldest":
        wanted = [requirement.replace(">=", "==") for requirement in wanted]
    return [*wanted, "-r", ROOT / "requirements" / "test.txt"]


def run_tests(name, folder, *selection):
    """Run pytest in a new environment, on a copy of the project with its extension as built."""
    base = environments.find_python("3.11" if name == "oldest" else name)
    python = environments.create(folder / "venv", *requirements(name), python=base)
    project = environments.copy_project(folder / "project", built=True)
    return environments.run(python, "-m", "pytest", "-q", "-n", "auto", *selection, cwd=project)


def passes(name):
    print(f"{name}: installing and testing", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = run_tests(name, Path(folder))
        except FileNotFoundError as absent:
            print(absent)
            return False
    print(done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1])
    return done.returncode == 0


if __name__ == "__main__":
    failed = [name for name in sys.argv[1:] or NAMES if not passes(name)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else None)
