"""Cuts a program that the analysis is wrong about down to the lines that show it."""

import re

from typing_tests.programs import audit
from typing_tests.programs.dialects import dialect_of
from typing_tests.programs.judge import Report
from typing_tests.programs.writer import write


def shrink(seed):
    """The lines that are left of a seed's program, and then its failure."""
    program = write(seed, dialect_of(seed))
    lines, before = audit.lines_of(program), None
    failure = _failure(program, lines)
    while failure and lines != before:
        before = lines
        for at in reversed(range(len(lines))):
            for fewer in _cuts(lines, at):
                found = _failure(program, fewer)
                if found.split(":")[1:2] == failure.split(":")[1:2]:
                    lines, failure = fewer, found
                    break
    return [*lines, failure or "this program has no failure"]


def _failure(program, lines):
    audit.check_programs([program], [lines], report := Report())
    return next(iter(report.failures), "")


def _cuts(lines, at):
    """The lines without one and its block, without one but for its block, or with a plainer one."""
    end = at + 1
    while end < len(lines) and _indent(lines[end]) > _indent(lines[at]):
        end += 1
    yield lines[:at] + lines[end:]
    if re.match(r" +(if|for|while|else)", lines[at]):
        yield lines[:at] + [line[4:] for line in lines[at + 1 : end]] + lines[end:]
    elif match := re.fullmatch(r"( +(?:\S+ =|return) )(.*)", lines[at]):
        for name in sorted(set(re.findall(r"\bv\d+", match[2])) - {match[2]}):
            yield [*lines[:at], match[1] + name, *lines[at + 1 :]]


def _indent(line):
    return len(line) - len(line.lstrip())
