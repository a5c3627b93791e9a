"""A real IPython shell in this process. What a cell does when it runs is the oracle."""

import builtins
import re
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from dimtensor.analysis import checking
from dimtensor.tools import ipython


class Shell:
    def __init__(self, real, capsys):
        self.real, self._capsys = real, capsys

    def run(self, *cells):
        """Run cells that work, and about which we must say nothing."""
        for cell in cells:
            said = self.said(cell)
            assert not said, f"{cell}\n{said}"
            self.result.raise_error()

    def said(self, cell):
        """Run a cell, and give what is on stderr."""
        self._capsys.readouterr()
        self.result = self.real.run_cell(cell, store_history=True)
        self.out, said = self._capsys.readouterr()
        return said

    def fails(self, cell, *words):
        """A cell gets an error before it runs, and then does fail."""
        said = self.said(cell)
        assert not self.result.success, f"it runs: {cell}"
        assert ": error: " in said and "[internal]" not in said, f"{cell}\n{said}"
        assert all(word in said for word in words), said

    def shape(self, expression):
        """What `%shapes` says of an expression."""
        self.run(f"%shapes out = {expression}")
        return re.sub(r"^ *1  out = .*?(    |$)", "", self.out.strip("\n"))

    def knows(self, *expressions):
        """The shape that is shown is the one that running gives."""
        for expression in expressions:
            real = tuple(eval(expression, self.real.user_ns).shape)
            assert self.shape(expression) == str(real), f"{self.out} is {real}"


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(checking, "STRICT", True)
    monkeypatch.setattr(ipython, "MAX_SECONDS", float("inf"))
    names = dict(vars(builtins))
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"xmode": "Minimal"})
    real = InteractiveShell.instance(config=config)
    made = Shell(real, capsys)
    made.run("%load_ext dimtensor", "import numpy as np\nimport dimtensor as dt")
    yield made
    ipython.unload(real)
    InteractiveShell.clear_instance()
    for name in vars(builtins).keys() - names.keys():
        delattr(builtins, name)
