"""What checking costs: `python benchmarks/checker.py [--rounds N] [--project FOLDER]`.

Each comparison runs its contenders in turn, round after round, and reports medians.
It needs pyrefly, jaxtyping and beartype. With `--project` it only times mypy on that package.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from beartype import beartype
from jaxtyping import Float, jaxtyped

import dimtensor as dt
from dimtensor import Tensor

B = TypeVar("B")
S = TypeVar("S")
D = TypeVar("D")

CALLS = 2000
# About 14,000 lines of real code without tensors.
PLAIN = ("argparse", "dataclasses", "difflib", "fractions", "inspect", "statistics", "tarfile")


def compare(
    title: str, contenders: dict[str, Callable[[], object]], rounds: int, per: int = 1
) -> None:
    """Print each contender's time, and its ratio to the first one's, after a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - start) / per)
    medians = {name: statistics.median(found[1:]) for name, found in times.items()}
    first = next(iter(medians.values()))
    print(title)
    for name, seconds in medians.items():
        shown = f"{seconds:8.3f} s " if per == 1 else f"{seconds * 1e6:8.2f} us"
        print(f"  {name:28}{shown}{seconds / first:8.2f}x")


def tool(folder: Path, *command: str, allowed: tuple[int, ...] = (0, 1)) -> None:
    """Run a checker. An exit status of 1 means that it found errors."""
    environment = {**os.environ, "PYTHONPATH": str(Path(dt.__file__).parent.parent)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in allowed:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")


def configure(folder: Path, name: str, *, plugin: bool) -> str:
    settings = f"[mypy]\nstrict = true\ncache_dir = .{name}\n"
    (folder / f"{name}.ini").write_text(settings + "plugins = dimtensor.mypy_plugin\n" * plugin)
    return f"--config-file={name}.ini"


def edit(path: Path) -> None:
    with path.open("a") as file:
        file.write(f"\nEDIT_{time.time_ns()} = 1\n")


def plugin_overhead(folder: Path, rounds: int) -> None:
    """Every file is checked again each time, while the libraries come from mypy's cache."""
    library = Path(sysconfig.get_path("stdlib"))
    files = [shutil.copy(library / f"{name}.py", folder / f"plain_{name}.py") for name in PLAIN]

    def check(name: str, plugin: bool) -> None:
        for file in files:
            edit(Path(file))
        tool(folder, sys.executable, "-m", "mypy", configure(folder, name, plugin=plugin), ".")

    contenders: dict[str, Callable[[], object]] = {
        "without the plugin": partial(check, "bare", False),
        "with the plugin": partial(check, "plugged", True),
    }
    compare("mypy on code without tensors", contenders, rounds)
    (folder / "main.py").write_text("import dimtensor\n")
    compare("the same, in a project that imports dimtensor elsewhere", contenders, rounds)


def cold_and_warm(folder: Path, package: Path) -> None:
    """The CPU time of single runs, as a cold one is long and steady."""
    copy = Path(shutil.copytree(package, folder / package.name))
    files = sorted(copy.rglob("*.py"), key=lambda path: path.stat().st_size)
    lines = sum(path.read_bytes().count(b"\n") for path in files)
    print(f"mypy on {package.name}, {lines:,} lines: without the plugin, and with it")

    def seconds(name: str) -> float:
        before = sum(os.times()[2:4])
        settings = configure(folder, name, plugin=name == "plugged")
        tool(folder, sys.executable, "-m", "mypy", settings, copy.name)
        return sum(os.times()[2:4]) - before

    for title, edited in {"cold": [], "warm": [], "its largest file edited": files[-1:]}.items():
        for path in edited:
            edit(path)
        print(f"  {title:28}{seconds('bare'):8.2f} s {seconds('plugged'):8.2f} s", flush=True)


def recheck(folder: Path, rounds: int) -> None:
    model = folder / "gpt2.py"
    shutil.copy(Path(dt.__file__).parent / "models" / model.name, model)
    (folder / "pyrefly.toml").touch()
    daemon = (sys.executable, "-m", "mypy.dmypy")
    # The binary itself, so that Pyrefly does not pay for starting Python.
    pyrefly = str(Path(sysconfig.get_path("scripts")) / "pyrefly")

    def after_edit(*command: str) -> None:
        edit(model)
        tool(folder, *command, model.name, allowed=(0,))

    contenders: dict[str, Callable[[], object]] = {
        "pyrefly": partial(
            after_edit, pyrefly, "check", "--python-interpreter-path", sys.executable
        ),
        "dmypy with the plugin": partial(after_edit, *daemon, "check"),
    }
    tool(folder, *daemon, "start", "--", configure(folder, "daemon", plugin=True))
    try:
        compare("models/gpt2.py after an edit", contenders, rounds)
    finally:
        tool(folder, *daemon, "kill")


@dt.checked
def ours(x: Tensor[B, S, D], y: Tensor[S, D], z: Tensor[D]) -> Tensor[B, S, D]:
    return x


@jaxtyped(typechecker=beartype)
def theirs(
    x: Float[Tensor, "b s d"],  # noqa: F722
    y: Float[Tensor, "s d"],  # noqa: F722
    z: Float[Tensor, "d"],  # noqa: F821
) -> Float[Tensor, "b s d"]:  # noqa: F722
    return x


def call_overhead(rounds: int) -> None:
    x, y, z = dt.zeros((2, 3, 5)), dt.zeros((3, 5)), dt.zeros(5)

    def calls(function: Callable[..., Any]) -> None:
        for _ in range(CALLS):
            function(x, y, z)

    contenders: dict[str, Callable[[], object]] = {
        "@dt.checked": partial(calls, ours),
        "@jaxtyped with beartype": partial(calls, theirs),
    }
    compare("a call with three tensors and a result", contenders, 5 * rounds, per=CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--project", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cold_and_warm(Path(folder), options.project or Path(dt.__file__).parent / "models")
    if options.project:
        return
    rounds = options.rounds
    call_overhead(rounds)
    for benchmark in (recheck, plugin_overhead):
        with tempfile.TemporaryDirectory() as folder:
            benchmark(Path(folder), rounds)


if __name__ == "__main__":
    main()
