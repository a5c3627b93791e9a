"""What running a package or a model showed. It is kept, as it does not depend on the analysis."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.analysis import corpus
from benchmarks.analysis.edits import Edit


@dataclass(frozen=True)
class Mutant:
    """An edit that fails when run, where the original passes."""

    path: str
    function: str
    edit: Edit
    failure: str


@dataclass(frozen=True)
class Trace:
    """The shapes of the tensors that one call of an original function assigned or returned."""

    path: str
    shapes: list[tuple[int, list[int]]]
    """Each after its statement's first line."""


@dataclass
class Verdicts:
    functions: int = 0
    reached: int = 0
    tried: int = 0
    mutants: list[Mutant] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))


def place(name: str, seed: int) -> Path:
    return corpus.CACHE / f"{name}-{corpus.version(name)}-seed{seed}.json"


def load(names: Sequence[str], seed: int, rerun: bool = False) -> dict[str, Verdicts]:
    """The verdicts on some subjects, which are first run if they have none."""
    if absent := [name for name in names if rerun or not place(name, seed).exists()]:
        oracle = [sys.executable, "-m", "benchmarks.analysis.oracle", str(seed), *absent]
        subprocess.run(oracle, check=True)
    loaded = {}
    for name in names:
        saved = json.loads(place(name, seed).read_text())
        saved["mutants"] = [Mutant(**m | {"edit": Edit(**m["edit"])}) for m in saved["mutants"]]
        saved["traces"] = [Trace(**trace) for trace in saved["traces"]]
        loaded[name] = Verdicts(**saved)
    return loaded
