"""Has the analysis check many programs at once, and holds what it says against running them."""

import contextlib
import itertools
import random
import re
import warnings
from collections import defaultdict

from dimtensor.analysis.project import Project
from typing_tests.programs import shown, tracing
from typing_tests.programs.dialects import DEFAULTS, TYPED, dialect_of, seeds_of
from typing_tests.programs.judge import LEGAL, Report, render
from typing_tests.programs.running import MAX_ELEMENTS, Run, draw_sizes, draw_tiny_sizes
from typing_tests.programs.writer import write

PER_MODULE = 100
MORE_RUNS = 3
RERUNS = 48
PATH = "/programs.py"
# The programs reshape at random, so they do move data across axes.
IGNORED = (*LEGAL, "shape-reshape", "shape-dyn")


def check(seeds):
    """A report on the programs of some seeds, each in its own dialect."""
    report, modules = Report(), defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            dialect = dialect_of(seed)
            with _noting_crashes(seed, report):
                modules[dialect.prelude].append(write(seed, dialect))
        for programs in modules.values():
            for start in range(0, len(programs), PER_MODULE):
                batch = programs[start : start + PER_MODULE]
                check_programs(batch, list(map(lines_of, batch)), report)
    return report


def assert_agreement(library, count):
    """The test of one library. An analysis that knew nothing would have no failures either."""
    report = check(seeds_of(library, 0, count))
    assert not report.failures, "\n".join(report.failures)
    counts = report.counts
    assert counts["shapes that are known"] > 0.5 * counts["shapes"]
    assert counts["failing programs, flagged"] > 0.25 * counts["failing programs"]


def lines_of(program):
    return [line for line, _ in render(program, reveal=False)]


def check_programs(programs, sources, report):
    """Check programs of one library as one module. `sources` has the lines of each."""
    sources = [programs[0].dialect.prelude.splitlines(), *sources]
    places = [(i, n) for i, lines in enumerate(sources) for n in range(1, len(lines) + 1)]
    text = "\n".join(itertools.chain.from_iterable(sources))
    said = Project(unsaved={PATH: text.encode()}).check(PATH)
    findings, shapes = defaultdict(dict), defaultdict(dict)
    for finding in said.findings:
        if finding.code not in IGNORED:
            owner, line = places[finding.span.line - 1]
            findings[owner][line] = finding
    for shape in said.shapes:
        owner, line = places[shape.span.line - 1]
        shapes[owner][line] = shape
    report.failures += [f"in the prelude: {finding}" for finding in findings[0].values()]
    for i, program in enumerate(programs, 1):
        with _noting_crashes(program.seed, report):
            _Trial(program, sources[i], report).judge(findings[i], shapes[i])


@contextlib.contextmanager
def _noting_crashes(seed, report):
    """One program that cannot be written or judged is a failure, and does not end a long run."""
    try:
        yield
    except Exception as error:
        report.failures.append(f"seed {seed}: not judged: {error!r}")


class _Trial:
    def __init__(self, program, lines, report):
        self.program, self.lines, self.report = program, lines, report
        self.code, self.rng = tracing.compiled(lines), random.Random(f"runs {program.seed}")

    def run(self, sizes):
        program = self.program
        names = Run(program.parameters, sizes, program.seed, program.dialect).names
        limit = MAX_ELEMENTS if program.dialect == TYPED else tracing.MAX_ELEMENTS
        trace = names[tracing.NAME] = tracing.Trace(limit)
        exec(self.code, names)
        code = (function := names[f"program_{program.seed}"]).__code__
        trace.call(function, *(names[name] for name in code.co_varnames[: code.co_argcount]))
        return sizes, trace

    def more_runs(self, count):
        """Runs under new sizes and flags. In one of three, sizes may coincide."""
        draw = draw_sizes if self.program.dialect == TYPED else draw_tiny_sizes
        for i in range(count):
            sizes = draw(self.rng, self.rng.randrange(24), small=i % 3 == 2)
            if "flags" in sizes:
                sizes["flags"] = [self.rng.random() < 0.5 for _ in sizes["flags"]]
            has_defaults = self.program.dialect.style == "config" and i % 3 == 1
            yield self.run(sizes | DEFAULTS if has_defaults else sizes)

    def describe(self, what, line=0):
        dialect = self.program.dialect
        title = f"seed {self.program.seed} ({dialect.library}, {dialect.style}): {what}"
        return "\n".join([title, *[f"    {line}: {self.lines[line - 1].strip()}"] * bool(line)])

    def fail(self, what, line=0):
        self.report.failures.append(self.describe(what, line))

    def judge(self, findings, shapes):
        counts, program = self.report.counts, self.program
        counts["programs"] += 1
        counts["lines"] += len(self.lines)
        for crash in program.crashes:
            self.fail(f"crash: {crash}")
        for line, finding in findings.items():
            if finding.code in ("internal", "limit", "syntax"):
                return self.fail(f"{finding.code}: {finding.message}", line)
        errors = {line: f.message for line, f in findings.items() if f.severity == "error"}
        runs = [*map(self.run, program.sizes)]
        if not any(statement.bounded for statement in program.statements):
            runs += self.more_runs(MORE_RUNS)
        if failure := next((t.error for _, t in runs if tracing.is_about_shapes(t.error)), None):
            for label in ("failing programs", f"failing programs, {program.dialect.style}"):
                counts[label] += 1
                counts[f"{label}, flagged"] += bool(errors)
            if not errors:
                runs = runs[: len(program.sizes)]  # others may pass the fault by a coincidence
                self.report.missed.append(self.describe(f"missed: {failure}"))
        elif errors:
            self._judge_errors(errors)
        return None if errors else self._judge_shapes(shapes, runs)

    def _judge_errors(self, errors):
        """An error is false if no run fails, though each test has gone both ways."""
        line = min(errors)
        self.code = tracing.compiled(self.lines, suspect=line)
        runs = [*map(self.run, self.program.sizes), *self.more_runs(RERUNS)]
        ones = [self.run(sizes | {name: 1}) for sizes, _ in runs[:8] for name in "BSH"]
        tests = set().union(*(trace.tests for _, trace in runs))
        failed = [trace.failed for _, trace in runs + ones]
        if any(line in lines for lines in failed) or not self._returns():
            self.report.counts["errors that other sizes bear out"] += 1
        elif any(isinstance(trace.error, Exception) for _, trace in runs):
            self.report.counts["errors in programs that fail on another line"] += 1
        elif all(t.error for _, t in runs) or any(
            (i, not holds) not in tests for i, holds in tests
        ):
            self.report.counts["errors in programs with a path that no run takes"] += 1
            self.report.missed.append(self.describe(f"not borne out: {errors[line]}", line))
        else:
            self.fail(f"false error: {errors[line]}", line)

    def _returns(self):
        return not self.program.result or self.program.returns(self.rng, RERUNS)

    def _unjudged(self):
        """How many lines at the top, those of its helpers, are shown in terms that no run has.

        A program for mypy gives its helpers type variables of the same names as its own. A class
        is shown as its own methods leave it, whatever other code assigns to its attributes.
        """
        is_set = any(re.match(r" *v\d+\.\w+ \+?= ", line) for line in self.lines)
        count = "".join(statement.helpers for statement in self.program.statements).count("\n")
        return count * (is_set or self.program.dialect == TYPED)

    def _judge_shapes(self, shapes, runs):
        counts, judged = self.report.counts, set()
        first = self._unjudged()
        for sizes, trace in runs:
            # The last line returns what it is declared to, and after an error nothing is promised.
            values = [v[:2] for v in trace.values if v[2] is None or v[2] is not trace.error]
            for line, shape in sorted(
                (v for v in values if first < v[0] < len(self.lines)), key=str
            ):
                if line not in shapes:
                    if shape is not None:
                        return self.fail(f"no shape is shown, but it is {shape}", line)
                elif not shown.admits(shapes[line].text, shape, sizes, trace.scopes):
                    given = {name: size for name, size in sizes.items() if name != "flags"}
                    what = f"wrong shape: {shapes[line].text}, but it is {shape} where {given}"
                    return self.fail(what, line)
                elif shape is not None:
                    judged.add(line)
        counts["shapes"] += len(judged)
        counts["shapes that are known"] += sum(shapes[line].known for line in judged)
        return None
