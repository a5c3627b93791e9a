"""mypy says the same of code without tensors with the plugin as without it.

    python -m typing_tests.neutral cases [--count N]     mypy's own test cases, which it downloads
    python -m typing_tests.neutral rich pydantic         installed packages, or Python's modules

Each file is copied with `import dimtensor` at its end, so that all of the plugin is at work on it.
"""

import argparse
import ast
import importlib.metadata
import importlib.util
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

from typing_tests.running import ROOT, environment

# Other installed packages would only make each run longer.
CONFIG = f"""\
[mypy]
strict = true
warn_unreachable = true
show_column_numbers = true
no_site_packages = true
ignore_missing_imports = true
mypy_path = {ROOT}
cache_dir = .{{name}}
{{plugins}}
[mypy-dimtensor.*]
ignore_errors = true
"""
FILES_A_RUN = 200
_CASE = re.compile(r"^\[case (\w+)[^\n]*\n(.*?)(?=^\[[a-z]|\Z)", re.M | re.S)
_PLACE = re.compile(r"^([\w/]+\.pyi?)(?::\d+)*: error", re.M)


def cases_of_mypy(folder, count=None):
    """The main program of each case that is valid Python, by its name; or a seeded sample."""
    wanted = f"mypy=={importlib.metadata.version('mypy')}"
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary=mypy"]
    subprocess.run([*command, "--dest", folder, wanted], check=True)
    cases = {}
    with tarfile.open(next(folder.glob("mypy-*.tar.gz"))) as archive:
        for member in archive:
            if re.search(r"test-data/unit/check-[\w-]+\.test$", member.name):
                text = archive.extractfile(member).read().decode()
                cases |= {
                    name: re.sub(r"(?m)^--.*", "", code) for name, code in _CASE.findall(text)
                }
    names = sorted(name for name, code in cases.items() if _is_python(code))
    return {name: cases[name] for name in random.Random(0).sample(names, count or len(names))}


def _is_python(code):
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(ast.parse(code, type_comments=True), "case", "exec")
    except SyntaxError:
        return False
    return True


def write_cases(folder, count=None):
    with tempfile.TemporaryDirectory() as scratch:
        for name, code in cases_of_mypy(Path(scratch), count).items():
            (folder / f"{name}.py").write_text(code, encoding="utf-8")


def write_packages(folder, names):
    """A module of Python's own gets another name, or it would hide the real one."""
    for name in names:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            shutil.copytree(origin.parent, folder / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(origin, folder / f"plain_{origin.name}")


def compare(folder):
    """The numbers of files and of messages, and the messages that only one of the runs gives."""
    names = sorted(path.name for path in folder.iterdir())
    for path in folder.rglob("*.py"):
        path.write_bytes(path.read_bytes() + b"\nimport dimtensor\n")
    without, with_it = set(), set()
    for start in range(0, len(names), FILES_A_RUN):
        batch = names[start : start + FILES_A_RUN]
        while (bare := _mypy(folder, "bare", "", batch)).returncode == 2:
            # Some cases are about errors that stop mypy. The last that it prints is one.
            stopper = _PLACE.findall(bare.stdout + bare.stderr)[-1]
            batch.remove(stopper)
            (folder / stopper).unlink()
        plugged = _mypy(folder, "plugged", "plugins = dimtensor.mypy_plugin", batch)
        without.update((bare.stdout + bare.stderr).splitlines())
        with_it.update((plugged.stdout + plugged.stderr).splitlines())
    only = [f"- {line}" for line in without - with_it] + [f"+ {line}" for line in with_it - without]
    return len([*folder.rglob("*.py")]), len(without), sorted(only, key=lambda line: line[2:])


def _mypy(folder, name, plugins, files):
    (folder / f"{name}.ini").write_text(CONFIG.format(name=name, plugins=plugins))
    command = [sys.executable, "-m", "mypy", f"--config-file={name}.ini", "--no-error-summary"]
    variables = environment() | {"DIMTENSOR_PLUGIN_DEBUG": "", "PYTHONHASHSEED": "0"}
    return subprocess.run(
        command + files, cwd=folder, env=variables, capture_output=True, text=True
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m typing_tests.neutral", description=__doc__)
    parser.add_argument("names", nargs="+", help="`cases`, or the names of packages")
    parser.add_argument("--count", type=int, help="how many of the cases; by default all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.names == ["cases"]:
            write_cases(Path(scratch), options.count)
        else:
            write_packages(Path(scratch), options.names)
        files, messages, differences = compare(Path(scratch))
    print(*differences, f"{files} files, {messages} messages, {len(differences)} differ", sep="\n")
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(main())
