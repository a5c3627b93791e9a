"""Small projects, and the command run on them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from dimtensor.tools.command import main

ROOT = Path(__file__).parents[2]

HEAD = "import numpy as np\n"
WRONG = "np.ones((2, 3)) @ np.ones((4, 5))"
BUG = f"{HEAD}y = {WRONG}\n"
CLEAN = f"{HEAD}y = np.ones((2, 3)) @ np.ones((3, 5))\n"
# This is a bug only if `helper` is found.
USER = f"{HEAD}from helper import make\ny = make() @ np.ones((4, 5))\n"


def helper(columns):
    return f"{HEAD}def make():\n    return np.ones((2, {columns}))\n"


def notebook(*cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": ["# Title"]}, *code]})


class Run(NamedTuple):
    code: int
    out: str
    err: str


class Folder:
    def __init__(self, path, capsys):
        self.path, self._capsys = path, capsys

    def write(self, files):
        for name, content in files.items():
            (file := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)

    def configure(self, text):
        self.write({"pyproject.toml": f"[tool.dimtensor]\n{text}\n"})

    def run(self, *arguments):
        return Run(main([*map(str, arguments)]), *self._capsys.readouterr())

    def findings(self, *arguments):
        run = self.run("check", "--format=json", *arguments)
        assert run.out, run.err
        return json.loads(run.out)["findings"]

    def paths(self, *arguments):
        return [finding["path"] for finding in self.findings(*arguments)]

    def lines(self, *arguments):
        return [finding["line"] for finding in self.findings(*arguments)]

    def start(self, *arguments, **options):
        """A Python of its own, which finds this checkout."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.Popen([sys.executable, *arguments], env=variables, **pipes | options)
