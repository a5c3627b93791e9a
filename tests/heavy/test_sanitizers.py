"""The C extension, built with sanitizers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SANITIZE = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


@pytest.fixture
def project(tmp_path):
    """A copy of the project with the tests of its C, and nothing built."""
    built = shutil.ignore_patterns("*.so", "__pycache__")
    for folder in "dimtensor", "tests/kernels":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=built)
    (tmp_path / "tests/core").mkdir()
    core = [f"tests/core/{name}.py" for name in ("__init__", "test_shortcuts", "test_packing")]
    (tmp_path / "tests/compiler").mkdir()
    programs = [f"tests/compiler/{name}.py" for name in ("__init__", "test_native")]
    tests = "tests/__init__.py", *core, *programs
    for name in "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", *tests:
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def python(folder, *args, **variables):
    env = os.environ | {"PYTHONPATH": str(folder), "DIMTENSOR_KERNELS": ""} | variables
    done = subprocess.run([sys.executable, *args], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-8000:]
    return done.stdout.decode().strip()


def test_kernels_under_address_and_undefined_behaviour_sanitizers(project):
    flags = f"{SANITIZE} -Wall -Wextra -Werror"
    python(project, "setup.py", "build_ext", "-i", CC="gcc", CFLAGS=flags, LDFLAGS=SANITIZE)
    assert list(project.glob("dimtensor/kernels/_native*.so")), f"no build with {flags}"
    asan = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    # The sanitizer's own bookkeeping upsets a count of resident pages, and its locks a fork.
    left_out = "return_their_memory or score_matrix or middle_of_a_job"
    tests = ["tests", "-k", f"not ({left_out})"]
    python(
        project,
        "-m",
        "pytest",
        "-xqs",
        *tests,
        LD_PRELOAD=asan,
        ASAN_OPTIONS="detect_leaks=0",
        PYTHONMALLOC="malloc",
    )
