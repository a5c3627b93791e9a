"""Checks many random programs. It exits with 1 on a wrong shape, a false error or a crash."""

import argparse
import multiprocessing
import os
import resource
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from typing_tests.programs import audit, judge
from typing_tests.programs.dialects import LIBRARIES, TYPED, dialect_of, seeds_of
from typing_tests.programs.shrinking import shrink
from typing_tests.programs.writer import TEMPLATES, write

PER_RUN = 300
MAX_BYTES = 3 * 2**30
"""A loop may double a tensor until it fills any memory."""


def main():
    parser = argparse.ArgumentParser(prog="python -m typing_tests.programs", description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help="how many programs")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--library", choices=LIBRARIES, help="only the seeds of this library")
    parser.add_argument("--mypy", action="store_true", help="judge mypy, and not the analysis")
    parser.add_argument("--missed", action="store_true", help="list the faults that pass too")
    parser.add_argument("--show", type=int, metavar="SEED", help="only print one program")
    parser.add_argument("--shrink", type=int, metavar="SEED", help="cut a failing program down")
    options = parser.parse_args()
    if options.shrink is not None:
        print(*shrink(options.shrink), sep="\n")
        return 0
    if (seed := options.show) is not None:
        program = write(seed, TYPED if options.mypy else dialect_of(seed))
        lines = [line for line, _ in judge.render(program, reveal=options.mypy)]
        print(program.dialect.prelude, *lines, sep="\n")
        return 0
    seeds = seeds_of(options.library, options.start, options.count)
    batches = [seeds[start : start + PER_RUN] for start in range(0, len(seeds), PER_RUN)]
    counts, templates, failures = Counter(), set(), 0
    os.environ["OMP_NUM_THREADS"] = "1"  # the tensors are tiny
    limit = resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, resource.setrlimit, limit) as pool:
        check = judge.check_afresh if options.mypy else audit.check
        for report in pool.map(check, batches):
            counts.update(report.counts)
            templates |= report.templates
            failures += len(report.failures)
            progress = f"{counts['programs']} programs checked, {failures} failures"
            print(*report.failures, *report.missed * options.missed, progress, sep="\n", flush=True)
    for label, count in sorted(counts.items()):
        print(f"{count:8} {label}")
    for template in dict.fromkeys(t for t, _ in TEMPLATES if options.mypy and t not in templates):
        print(f"never used: {template}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
