"""What dimtensor costs on top of NumPy: tiny ops, large ops, and the import."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import dimtensor as dt
from benchmarks.timing import OURS, Settings, check_agreement, race, repeated, report

Work = Callable[[Any, Any, Any], Any]

TINY: dict[str, Work] = {
    "add, 4 x 4": lambda xp, a, b: a + b,
    "matmul, 4 x 4": lambda xp, a, b: a @ b,
}
LARGE: dict[str, Work] = {
    "add": lambda xp, a, b: a + b,
    "multiply by a row": lambda xp, a, b: a * b[0],
    "exp": lambda xp, a, b: xp.exp(a),
    "sum along an axis": lambda xp, a, b: xp.sum(a, axis=1),
    "matmul": lambda xp, a, b: a @ b,
}
IMPORTS = {
    OURS: "import dimtensor as dt; dt.ones(3) + 1",
    "NumPy": "import numpy as np; np.ones(3) + 1",
}


def compare(label: str, work: Work, size: int, peer: str, xp: Any, settings: Settings) -> None:
    arrays = np.random.default_rng(0).random((2, size, size), np.float32)
    calls = {
        name: functools.partial(work, library, *map(library.asarray, arrays))
        for name, library in {OURS: dt, peer: xp}.items()
    }
    check_agreement({name: call() for name, call in calls.items()}, 1e-3)
    turns = {name: repeated(call, 1000 if size < 100 else 1, 0.05) for name, call in calls.items()}
    report(label, race(turns, settings.rounds))


def import_seconds(code: str, cache: str) -> float:
    """In a new process, with cached bytecode, until the first result."""
    timed = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
    env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", timed], env=env))


def run(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    for label, work in TINY.items():
        compare(label, work, 4, "PyTorch", torch, settings)
    for label, work in LARGE.items():
        compare(f"{label}, 1000 x 1000", work, 1000, "NumPy", np, settings)
    with tempfile.TemporaryDirectory() as cache:
        turns = {n: functools.partial(import_seconds, code, cache) for n, code in IMPORTS.items()}
        turns[OURS]()  # compiles the bytecode, as installing does
        report("import and first use", race(turns, settings.rounds))
