"""Runs mypy with the plugin, and compares what it says with what a file's comments expect."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".mypy_cache"

_LINE = re.compile(r"(.+?):(\d+): (error|note): (.*?)(?:  \[([a-z-]+)\])?")
_EXPECTED = re.compile(r"# E: ([a-z-]+)(?:: (.+))?$")
_REVEALED = re.compile(r"# R: (.*)$")
_QUALIFIER = re.compile(r"\b(?:\w+\.)+(?=\w)|`-?\d+")


@dataclass(frozen=True)
class Message:
    path: Path
    line: int
    severity: str
    text: str
    code: str | None

    def __str__(self):
        return f"{self.path.name}:{self.line}: {self.text} [{self.code or self.severity}]"

    @property
    def revealed(self):
        """The type that a `reveal_type` note shows, without module names; else None."""
        found = re.fullmatch(r'Revealed type is "(.*)"', self.text)
        return found and _QUALIFIER.sub("", found[1])


def environment():
    """The variables under which mypy finds the plugin, and a fault in it is a crash."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "DIMTENSOR_PLUGIN_DEBUG": "1"}


def parse(output):
    """The messages in mypy's output."""
    matches = filter(None, map(_LINE.fullmatch, output.splitlines()))
    return [Message((ROOT / m[1]).resolve(), int(m[2]), m[3], m[4], m[5]) for m in matches]


def run_mypy(*arguments, cache=CACHE, config=ROOT / "pyproject.toml", python=sys.executable):
    """Check files or folders in one run, by default with the project's own settings."""
    command = [python, "-m", "mypy", "--config-file", config, "--cache-dir", cache]
    command += ["--show-traceback", "--no-error-summary", *arguments]
    done = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=environment(), capture_output=True, text=True
    )
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    # For a file that it has cached from another temporary folder, mypy repeats that folder's path.
    given = [path.resolve() for path in arguments if isinstance(path, Path)]
    temporary = {path.name: path for path in given if not path.is_relative_to(ROOT)}
    return [
        m
        if m.path in given or m.path.is_relative_to(ROOT)
        else replace(m, path=temporary.get(m.path.name, m.path))
        for m in parse(done.stdout)
    ]


def disagreements(path, messages):
    """Where mypy's errors in a file are not those of its `# E: code: part of the text` comments.

    A line with such a comment must have exactly one error, and any other line none. A line with
    `# R: type` must reveal just that type.
    """
    own = [m for m in messages if m.path == path.resolve()]
    errors = [m for m in own if m.severity == "error"]
    problems = []
    for number, source in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        found = [error for error in errors if error.line == number]
        expected = _EXPECTED.search(source)
        if expected and not expected[2]:
            problems.append(f"{path.name}:{number}: give a part of the error's text")
        elif expected and found and found[0].code == expected[1]:
            found = found[expected[2] in found[0].text :]
        elif expected:
            problems.append(f"{path.name}:{number}: missing {expected[0]}")
        problems += [f"unexpected {error}" for error in found]
        if wanted := _REVEALED.search(source):
            shown = [m.revealed for m in own if m.line == number and m.revealed]
            problems += [f"{path.name}:{number}: reveals {shown}"] * (shown != [wanted[1]])
    return problems
