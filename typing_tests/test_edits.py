"""After each edit, mypy's cache and its daemon give what a cold run would."""

import itertools
import os
import subprocess
import sys

import pytest

from typing_tests.running import ROOT, environment, parse
from typing_tests.test_settings import write

# Without the installed packages, which are slow to read and which the analysis does not need.
CONFIG = f"""\
[mypy]
plugins = dimtensor.mypy_plugin
no_site_packages = true
ignore_missing_imports = true
mypy_path = {ROOT}
[mypy-dimtensor.*,make]
ignore_errors = true
"""


@pytest.fixture(params=["cache", "workers", "daemon"])
def check(request, tmp_path):
    """Writes and removes some files, and gives the messages on the folder."""
    (tmp_path / "mypy.ini").write_text(CONFIG)
    clock = itertools.count(1_000_000_000, 10)  # mypy misses an edit that keeps size and second

    def run(*command):
        command = [sys.executable, "-m", *map(str, command)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=120
        )
        assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
        return [(m.path.name, m.line, m.revealed or m.code) for m in parse(done.stdout)]

    def after(**sources):
        for name, source in sources.items():
            path, now = tmp_path / f"{name}.py", next(clock)
            path.unlink() if source is None else os.utime(write(path, source, ""), (now, now))
        if request.param == "daemon":
            return sorted(run("mypy.dmypy", "run", "--timeout", 120, "--", "."))
        workers = ["--num-workers", 2] * (request.param == "workers")
        return sorted(run("mypy", *workers, "."))

    yield after
    if request.param == "daemon":
        subprocess.run(
            [sys.executable, "-m", "mypy.dmypy", "kill"], cwd=tmp_path, capture_output=True
        )


MAKE = """
    from sizes import width
    def rows(n):
        import torch
        return torch.zeros(n, width())
"""
USE = """
    from make import rows
    def unannotated():
        return rows(2) @ rows(3)
"""
BUG = [("use.py", 4, "shape")]


def test_edits_to_bodies_in_other_modules(check):
    assert check(sizes="def width(): return 3", make="def rows(n): ...", use=USE, spare="") == []
    assert check(make=MAKE.replace("width()", "4")) == BUG  # only now does `use` have tensors
    assert check(make=MAKE) == []
    assert check(sizes="def width(): return 5") == BUG
    assert check(spare=None) == BUG
    ignored = USE.replace("rows(3)", "rows(3)  # type: ignore[shape]")
    assert check(use=ignored) == []


INNER = """
    from typing import Generic, TypeVar
    import dimtensor as dt
    D = TypeVar("D"); H = TypeVar("H")
    class Inner(dt.nn.Module, Generic[D, H]):
        def __init__(self, width: dt.Size[D], heads: dt.Size[H]) -> None:
            self.weight = dt.zeros((width, heads)){}
"""
OUTER = """
    from inner import D, H, Generic, Inner, dt
    class Outer(dt.nn.Module, Generic[D, H]):
        def __init__(self, width: dt.Size[D], heads: dt.Size[H]) -> None:
            self.layers = [Inner(width, heads)]
"""
MAIN = """
    from outer import Outer
    def build() -> None:
        models = [Outer(768, 7), Outer(768, 8)]
        reveal_type(models[1].layers[0].weight)
    def first() -> int:
        return Outer(4, 2).layers[0].weight.sum().item()
"""
SPLIT = "[:, 0].reshape(heads, -1).astype(int)"


def test_a_layer_two_modules_away(check):
    plain = [("main.py", 5, "Tensor[Const[768], Const[8]]"), ("main.py", 7, "return-value")]
    split = [("main.py", 4, "shape"), ("main.py", 5, "IntTensor[Const[8], Const[96]]")]
    assert check(inner=INNER.format(""), outer=OUTER, main=MAIN) == plain
    assert check(inner=INNER.format(SPLIT)) == split
    assert check(main=MAIN + "    print(1)\n") == split  # the other two are cached
    assert check(inner=INNER.format("")) == plain


RING = """
    import {}
    def rows():
        import torch
        return torch.zeros(2, {})
"""
SQUARE = "    def square():\n        return a.rows() @ a.rows()\n"


@pytest.mark.parametrize("check", ["cache"], indirect=True)
def test_an_edit_in_an_import_cycle_leaves_the_others_unanalysed(check, tmp_path):
    def records():
        return {(p, p.stat().st_ino) for p in tmp_path.glob(".mypy_cache/*/*/@outcomes/[0-9a-f]*")}

    ring = {"a": RING.format("b", 3), "b": RING.format("c", 3), "c": RING.format("a", 3) + SQUARE}
    assert check(**ring) == [("c.py", 7, "shape")]
    before = records()
    assert check(c=ring["c"] + "    pass\n") == [("c.py", 7, "shape")]
    assert len(before) == 3 and before & records() and before - records()
    assert check(a=RING.format("b", 2)) == []
