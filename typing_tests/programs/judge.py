"""Has mypy check many programs at once, and holds what it says against what running them gave."""

import random
import re
import tempfile
import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from typing_tests.programs import revealed
from typing_tests.programs.dialects import PRELUDE
from typing_tests.programs.writer import Statement, write
from typing_tests.running import CACHE, run_mypy

PER_MODULE = 25
RERUNS = 30
# These flag code that runs, by design.
LEGAL = ("shape-broadcast", "shape-order", "shape-transpose")


@dataclass
class Report:
    """`failures` must stay empty. A `missed` fault had static shapes, yet mypy let it pass."""

    counts: Counter = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    templates: set = field(default_factory=set)


def check(seeds, folder, report, cache=CACHE):
    """Write the programs of `seeds` into `folder`, and add what is found to `report`."""
    programs = [write(seed) for seed in seeds]
    owners, files = {}, []
    for start in range(0, len(programs), PER_MODULE):
        files.append((folder / f"programs_{programs[start].seed}.py").resolve())
        lines = PRELUDE.splitlines()
        for program in programs[start : start + PER_MODULE]:
            for line, owner in render(program):
                lines.append(line)
                owners[files[-1], len(lines)] = (program.seed, *owner)
        files[-1].write_text("\n".join([*lines, ""]))
    said = defaultdict(lambda: defaultdict(list))
    off = [f"--disable-error-code={code}" for code in LEGAL]
    for message in run_mypy(*off, *files, cache=cache):
        if (message.path, message.line) in owners:
            seed, *owner = owners[message.path, message.line]
            said[seed][tuple(owner)].append(message)
        elif message.path in files:
            report.failures.append(f"error in the prelude: {message}")
    for program in programs:
        _judge(program, said[program.seed], report)


def check_afresh(seeds):
    """A report on the programs of some seeds, from a mypy with no cache."""
    with tempfile.TemporaryDirectory() as name:
        check(seeds, Path(name), report := Report(), Path(name, "cache"))
    return report


def render(program, *, reveal=True):
    """A program's lines, each with the place of its statement and the variable that it reveals."""
    for place, statement in enumerate(program.statements):
        yield from ((line, (place, None)) for line in statement.helpers.splitlines())
    end = (len(program.statements), None)
    parameters, opening = program.dialect.opening(program.parameters)
    name, annotation = program.result or ("None", "None")
    yield f"def program_{program.seed}({', '.join(parameters)}) -> {annotation}:", end
    yield from ((f"    {line}", end) for line in opening)
    for place, statement in enumerate(program.statements):
        for line in textwrap.indent(statement.source, "    ").splitlines():
            yield line + "  # the fault" * statement.fault, (place, None)
        yield from ((f"    reveal_type({made})", (place, made)) for made in statement.made * reveal)
    yield f"    return {name}", end


def _judge(program, said, report):
    types = {p.name: str(p) for p in program.parameters}
    report.counts["programs"] += 1
    report.failures += [f"seed {program.seed}: crash: {crash}" for crash in program.crashes]

    def describe(what, statement):
        given = [types.get(name, name) for name in sorted(statement.reads)]
        source = textwrap.indent(statement.helpers + statement.source, "    ")
        return "\n".join([f"seed {program.seed}: {what}", *(f"    {t}" for t in given), source])

    for place, statement in enumerate(program.statements):
        errors = [f"{m.text} [{m.code}]" for m in said[place, None] if _is_error(m)]
        if statement.fault:
            _judge_fault(statement, errors, types, report, describe)
            if errors:
                continue
            return  # a Dyn now counts as the dim that the fault needs, which no run bears out
        report.templates.add(statement.template)
        report.counts["statements"] += 1
        if errors:
            rng = random.Random(program.seed)
            if all(program.runs(statement, rng) for _ in range(RERUNS)):
                report.failures.append(describe(f"false error: {errors[0]}", statement))
            else:
                report.counts["errors that other sizes bear out"] += 1
            return
        for name in statement.made:
            notes = [message.revealed for message in said[place, name]]
            if not any(notes):
                report.failures.append(describe("mypy took it for unreachable", statement))
                return
            text = next(filter(None, notes))
            types[name] = f"{name}: {text}"
            report.counts["types"] += 1
            report.counts["types with no Dyn"] += not revealed.is_dynamic(text)
            for sizes, found in statement.facts[name]:
                if not revealed.admits(text, sizes, found):
                    known = {key: size for key, size in sizes.items() if key != "flags"}
                    what = f"wrong type: {types[name]}, but it is {found} where {known}"
                    report.failures.append(describe(what, statement))
                    return
    for message in said[len(program.statements), None]:
        if message.severity != "error" or "|" in types[program.result[0]]:
            continue  # a branch may give another shape, though a later statement fails on it
        if program.returns(random.Random(program.seed), RERUNS):
            last = Statement(f"return {program.result[0]}  # as {program.result[1]}")
            report.failures.append(describe(f"false error: {message.text}", last))


def _is_error(message):
    """No reshape here moves data, unless it splits an axis that was merged in another order."""
    merged = re.match(r"reshape: [^:]*[\w)]\*[\w(]", message.text)
    return message.severity == "error" and not (message.code == "shape-reshape" and merged)


def _judge_fault(statement, errors, types, report, describe):
    given = [types.get(name, "Any") for name in statement.reads]
    static = not any(map(revealed.is_dynamic, given)) and not re.search(
        r"dyn|Dyn|realize|np\.ones|flags|\bfor\b", statement.helpers + statement.source
    )
    report.counts["faults"] += 1
    report.counts["faults flagged"] += bool(errors)
    report.counts["faults with static shapes"] += static
    report.counts["faults with static shapes flagged"] += static and bool(errors)
    if static and not errors:
        report.missed.append(describe("missed fault", statement))
    elif static and len(errors) > 1:
        report.missed.append(describe(f"several errors: {errors}", statement))
