"""Checks many random programs. It exits with 1 on a wrong type, a false error or a crash."""

import argparse
import sys
import tempfile
from pathlib import Path

from typing_tests.programs.judge import Report, check, render
from typing_tests.programs.writer import TEMPLATES, write

PER_RUN = 500

parser = argparse.ArgumentParser(prog="python -m typing_tests.programs", description=__doc__)
parser.add_argument("--count", type=int, default=5000, help="how many programs")
parser.add_argument("--start", type=int, default=0, help="the first seed")
parser.add_argument("--missed", action="store_true", help="list the faults that mypy missed too")
parser.add_argument("--show", type=int, metavar="SEED", help="only print one program")
options = parser.parse_args()
if options.show is not None:
    print("\n".join(line for line, _ in render(write(options.show))))
    sys.exit()

report = Report()
seeds = range(options.start, options.start + options.count)
with tempfile.TemporaryDirectory() as name:
    for start in range(0, len(seeds), PER_RUN):
        shown = len(report.failures)
        check(seeds[start : start + PER_RUN], Path(name), report, Path(name, "cache"))
        progress = f"{report.counts['programs']} programs checked"
        print(*report.failures[shown:], progress, sep="\n\n", flush=True)
print(*report.missed * options.missed, sep="\n\n")
for label, count in report.counts.items():
    print(f"{count:8} {label}")
for template in dict.fromkeys(name for name, _ in TEMPLATES if name not in report.templates):
    print(f"never used: {template}")
print(f"{len(report.failures):8} failures")
sys.exit(bool(report.failures))
