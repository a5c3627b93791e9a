"""The time and memory of `dimtensor check`, start included, on copies of transformers' models."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.analysis import corpus

SIZES = (12_500, 25_000, 50_000, 100_000)
FILE_LINES = 1000
ENVIRONMENT = os.environ | {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(corpus.CACHE / "bytecode"),
}
"""An installed dimtensor has its bytecode, so compiling it is left out."""


def measure(folder: Path, jobs: int, *options: str) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and the megabytes of the largest process."""
    command = [sys.executable, "-m", "dimtensor", "check", f"--jobs={jobs}", *options]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as p:
        assert p.stdout is not None
        output = p.stdout.read().decode()
        _, status, usage = os.wait4(p.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or not re.search(r"\d+ files?", output):
        raise SystemExit(f"the command failed:\n{output}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def copy(path: Path, folder: Path) -> Path:
    """A model as a user's own file, which imports the rest from the installed transformers."""
    package = ["transformers", "models", path.parent.name]

    def absolute(found: re.Match[str]) -> str:
        parts = [*package[: len(package) + 1 - len(found[2])], *filter(None, [found[3]])]
        return f"{found[1]}{'.'.join(parts)}"

    target = folder / path.name
    text = re.sub(r"(?m)^( *from )(\.+)([\w.]*)", absolute, path.read_text(encoding="utf-8"))
    target.write_text(text, encoding="utf-8")
    return target


def _show(title: str, runs: Sequence[tuple[float, float, float]]) -> None:
    clock, cpu, memory = map(median, zip(*runs, strict=True))
    print(f"{title:44} {clock:6.2f} s, {cpu:6.2f} s of CPU, {memory:4.0f} MB", flush=True)


def run(jobs: int) -> None:
    models = sorted((corpus.locate("transformers") / "models").glob("*/modeling_*.py"))
    lines = {path: path.read_bytes().count(b"\n") for path in models}
    runs: list[tuple[float, float, float]] = []
    for path in sorted(models, key=lambda path: abs(lines[path] - FILE_LINES))[:5]:
        with tempfile.TemporaryDirectory() as name:
            copy(path, Path(name))
            if not runs:
                measure(Path(name), jobs, "--no-cache")
            runs.append(measure(Path(name), jobs, "--no-cache"))
    _show(f"a file of {FILE_LINES:,} lines (median of {len(runs)})", runs)
    _show("  the slowest of them", [max(runs)])
    with tempfile.TemporaryDirectory() as name:
        folder, total, pending = Path(name), 0, iter(models[::3])
        for size in SIZES:
            while total < size:
                total += lines[path := next(pending)]
                copy(path, folder)
            options = () if size == SIZES[-1] else ("--no-cache",)
            _show(f"{total:,} lines, cold, {jobs} jobs", [measure(folder, jobs, *options)])
        _show("  unchanged", [measure(folder, jobs)])
        runs = []
        for path in sorted(folder.glob("*.py"))[:5]:
            path.write_bytes(path.read_bytes() + b"EDITED = True\n")
            runs.append(measure(folder, jobs))
        _show(f"  after an edit to one file (median of {len(runs)})", runs)
