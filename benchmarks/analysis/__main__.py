"""What `dimtensor check` finds in published code, and what it costs.

mutants   the share of planted mistakes that are flagged, of those that fail when run
shapes    inferred shapes against those of real runs: how many are unknown, and any that are wrong
reports   errors, warnings and crashes on the unmodified code
census    the share of calls to PyTorch, NumPy and einops that have an entry
cost      time and memory
editor    how soon the language server answers an edit (latency), and its size over 10,000 (memory)
"""

from __future__ import annotations

import argparse
import importlib
import os
from collections.abc import Sequence

from benchmarks.analysis import corpus, cost, mutants, reports, shapes, verdicts

PARTS = ("mutants", "shapes", "reports", "census", "cost", "editor")
EDITOR_PARTS = ("latency", "memory")
RUNNABLE = (*corpus.ANNOTATED, *corpus.MODELS, *corpus.HELD_OUT)
READABLE = (*corpus.ANNOTATED, *corpus.HELD_OUT_PACKAGES, *corpus.PLAIN)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks analysis",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("part", nargs="?", choices=PARTS, help="default: each in turn")
    add("subjects", nargs="*", help="packages or models; also folders, or the parts of editor")
    add("--list", action="store_true", help="print each miss or report, unless it is held out")
    add("--again", action="store_true", help="only the mutants that were last missed")
    add("--match", default="", metavar="REGEX", help="only the mutants whose listing has this")
    add("--patience", type=float, default=0, metavar="SECONDS", help="then a mutant is a miss")
    add("--every", type=int, default=1, metavar="N", help="only every Nth mutant, for an estimate")
    add("--seed", type=int, default=0, help="chooses the edits and the inputs")
    add("--rerun", action="store_true", help="run the mutants, though their verdicts are kept")
    add("--jobs", type=int, default=2, help="processes, for reports and cost")
    given = parser.parse_intermixed_args(arguments)
    if given.part in PARTS[:2] and (unknown := set(given.subjects) - set(RUNNABLE)):
        parser.error(f"{min(unknown)} cannot be run; choose from {', '.join(RUNNABLE)}")
    if given.part == "editor" and not set(given.subjects) <= set(EDITOR_PARTS):
        parser.error(f"the parts of editor are {' and '.join(EDITOR_PARTS)}")
    if min(given.jobs, given.every) < 1:
        parser.error("--jobs and --every must be at least 1")

    corpus.install()
    runnable, readable = given.subjects or RUNNABLE, given.subjects or READABLE
    if given.part in (None, *PARTS[:2]):
        ran = verdicts.load(runnable, given.seed, given.rerun)
        for one in ran.values():
            one.mutants = one.mutants[:: given.every]
    for part in [given.part] if given.part else PARTS:
        print(f"\n== {part} (load average {os.getloadavg()[0]:.1f})", flush=True)
        match part:
            case "mutants":
                mutants.run(ran, given.list, given.again, given.match, given.patience)
            case "shapes":
                shapes.run(ran, given.list)
            case "reports":
                reports.run(readable, given.list, given.jobs)
            case "census":
                names = given.subjects or [name for name in READABLE if name != "stdlib"]
                importlib.import_module("benchmarks.analysis.census").run(names, given.list)
            case "cost":
                cost.run(given.jobs)
            case "editor":
                for name in given.subjects or EDITOR_PARTS:
                    getattr(importlib.import_module("benchmarks.analysis.editor"), name)()


if __name__ == "__main__":
    main()
