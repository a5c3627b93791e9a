"""Runs and type-checks the code in README.md and docs/: `python -m typing_tests.samples PAGE`.

- A page's `python` blocks are one program, run in an empty folder. `>>>` blocks are doctests.
- `# error: text`, on a line or alone under it, is the one error that mypy gives there, with `...`
  for any text. Only a statement that has such a line may raise.
- A comment that is a type, as in `y = f(x)  # Tensor[Batch]`, is the type of `y`.
- A block under the line `<!-- heavy -->` needs a download or a large package.
- A `py` block, or an indented one, is not run: it must be a quotation from the library's source.
"""

import ast
import doctest
import re
import subprocess
import sys
import tempfile
import types
from dataclasses import dataclass
from pathlib import Path

from typing_tests.running import ROOT, environment, run_mypy

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^(<!-- heavy -->\n+)?```py(?:thon|con)\n(.*?)^```", re.M | re.S)
_ERROR = re.compile(r"(.*?)# error\b:? ?(.*)")
_TYPED = re.compile(r"( *(\w+) = .*?)  # (\w+\[[^#]*\])")
_TYPE_NAMES = "Add, BoolTensor, Const, Div, Dyn, FloorDiv, IntTensor, Mul, Size, Sub, Tensor"


@dataclass(frozen=True)
class Block:
    offset: int  # the number of lines above it on the page
    text: str
    heavy: bool

    @property
    def is_doctest(self):
        return self.text.startswith(">>>")

    def source(self):
        """Its lines as Python: without a doctest's prompts, and with its output blanked."""
        lines = self.text.splitlines()
        if self.is_doctest:
            return [line[4:] if line.startswith((">>> ", "... ")) else "" for line in lines]
        return lines


def blocks(page, heavy):
    """A page's code blocks, with or without the heavy ones."""
    text = page.read_text(encoding="utf-8")
    found = [
        Block(text.count("\n", 0, m.start(2)), m[2], bool(m[1])) for m in _BLOCK.finditer(text)
    ]
    return [block for block in found if heavy or not block.heavy]


def program(page, heavy):
    """A page's code, each line under its number on the page."""
    lines = []
    for block in blocks(page, heavy):
        lines += [""] * (block.offset - len(lines)) + block.source()
    return lines


def marked_errors(lines):
    """The text that mypy's error must hold, by line number."""
    marks = ((number, _ERROR.fullmatch(line)) for number, line in enumerate(lines, start=1))
    return {number - (not m[1].strip()): m[2] for number, m in marks if m}


def typed_program(page, heavy):
    """What mypy is given: the program, with the types in its comments asserted."""
    lines = [
        f"{m[1]}; assert_type({m[2]}, {m[3]})" if (m := _TYPED.fullmatch(line)) else line
        for line in program(page, heavy)
    ]
    header = f"from typing import assert_type; from dimtensor import {_TYPE_NAMES}"
    return "\n".join([header, *lines[1:]]) + "\n"


def disagreements(page, heavy, messages):
    """Where mypy's errors for a page's program are not the marked ones."""
    expected = marked_errors(program(page, heavy))
    problems = []
    for error in (message for message in messages if message.severity == "error"):
        said, mark = f"{error.text}  [{error.code}]", expected.pop(error.line, None)
        if mark is None or not re.search(".*".join(map(re.escape, mark.split("..."))), said):
            problems.append(f"{page.name}:{error.line}: unexpected: {said}")
    return problems + [f"{page.name}:{n}: no error: {text}" for n, text in expected.items()]


def type_check(pages, folder, heavy):
    """Check the pages in one run of mypy, and list what is not as they say."""
    files = {page: folder.resolve() / f"page_{page.stem.replace('-', '_')}.py" for page in pages}
    for page, file in files.items():
        file.write_text(typed_program(page, heavy), encoding="utf-8")
    messages = run_mypy("--strict", *files.values())
    problems = [str(m) for m in messages if m.path not in files.values() and m.severity == "error"]
    for page, file in files.items():
        problems += disagreements(page, heavy, [m for m in messages if m.path == file])
    return problems


def execute(page, heavy):
    """Run a page in this process."""
    from dimtensor import ShapeError

    module = sys.modules["page"] = types.ModuleType("page")
    marked = marked_errors(program(page, heavy))
    for block in blocks(page, heavy):
        if block.is_doctest:
            test = doctest.DocTestParser().get_doctest(
                block.text, {}, page.name, str(page), block.offset
            )
            test.globs = vars(module)
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
            assert not runner.run(test, clear_globs=False).failed
            continue
        for statement in ast.parse("\n" * block.offset + block.text, page).body:
            try:
                exec(compile(ast.Module([statement], []), page, "exec"), vars(module))
            except (ShapeError, TypeError):
                if not any(statement.lineno <= line <= statement.end_lineno for line in marked):
                    raise


def run(page, folder, heavy):
    """Run a page in a process of its own, and return its output if it fails, else ""."""
    script = "import sys, pathlib, typing_tests.samples as s; "
    script += f"s.execute(pathlib.Path(sys.argv[1]), heavy={heavy})"
    command = [sys.executable, "-c", script, page.resolve()]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""


if __name__ == "__main__":
    chosen = list(map(Path, sys.argv[1:])) or PAGES
    with tempfile.TemporaryDirectory() as scratch:
        faults = [run(page, Path(scratch), heavy=True) for page in chosen]
        faults += type_check(chosen, Path(scratch), heavy=True)
    sys.exit("\n".join(filter(None, faults)) or None)
