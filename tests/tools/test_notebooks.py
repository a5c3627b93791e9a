"""`%load_ext dimtensor`, on NumPy and dimtensor. PyTorch and a real kernel are in tests/heavy."""

import gc
import os
import sys
import weakref

import pytest

from dimtensor.analysis.notebook.cells import Notebook
from dimtensor.tools import ipython
from tests.tools.shells import shell as shell

DATA = "x, w = np.ones((7, 3)), np.ones((3, 5))"


def test_a_finding_comes_before_the_cell_runs_and_does_not_stop_it(shell):
    shell.run(DATA)
    shell.fails("began = True\ny = w @ x", "dimtensor: line 2: error: matmul", "5 and 7", "^^^^^")
    assert shell.real.user_ns["began"]
    assert "[shape-broadcast]" in shell.said("a, b = x[:, :1], x[:, 0]\nloss = a - b")
    assert shell.real.user_ns["loss"].shape == (7, 7)


def test_shapes_shows_a_cell_without_running_it(shell):
    shell.run(DATA, "%%shapes\ny = x @ w\nz = y.sum(0)\ny.T\nw @ x")
    assert shell.out.splitlines()[:3] == [
        "2  y = x @ w       (7, 5)",
        "3  z = y.sum(0)    (5,)",
        "4  y.T             (5, 7)",
    ]
    assert "^ error: matmul" in shell.out
    assert "y" not in shell.real.user_ns
    assert "[syntax]" in shell.said("%%shapes\ny = (")


def test_what_is_alive_counts_and_not_what_the_source_said(shell):
    shell.run("x = np.frombuffer(bytes(96)).reshape(-1, 4)", "x.shape = (2, 6)")
    shell.knows("x.T")
    shell.real.user_ns["x"] = shell.real.user_ns["x"][0]
    shell.knows("x")


def test_numbers_and_containers(shell):
    shell.run(
        DATA,
        "from collections import OrderedDict, namedtuple\nfrom types import SimpleNamespace",
        "n, k, size, cut, steps = 4, np.int64(6), x.shape, slice(1, 3), range(9)",
        "batch = {'x': x, 'more': [w, (x, w)]}\nordered = OrderedDict(w=w)",
        "pair = namedtuple('Pair', 'a b')(x, w)\nargs = SimpleNamespace(width=11, w=w)",
        "rows, losses, ids = [x] * 600, [0.5] * 5000, list(range(700))\nloop = [x]\nloop += [loop]",
        "rng = np.random.default_rng(0)\nkind = np.dtype('int32')",
    )
    shell.knows(
        *("np.zeros((n, k))", "np.zeros(size)", "x[cut]", "np.zeros(len(steps))"),
        *("batch['x'] @ batch['more'][1][1]", "ordered['w']", "pair.a @ pair[1]"),
        *("np.zeros(args.width)", "args.w", "np.stack(rows)", "np.array(losses)", "np.array(ids)"),
        *("loop[1][0]", "rng.normal(size=(n, 2))", "x[np.zeros(2, kind)]"),
    )


def test_names_that_were_imported(shell):
    shell.run(DATA, "from numpy import exp, newaxis, stack as pile\nfrom numpy.linalg import svd")
    shell.run("from numpy.random import randn\nfrom math import prod\nfrom numpy import linalg")
    shell.knows("exp(x)[:, newaxis]", "pile([x, x])", "svd(x)[0]", "randn(2, prod(x.shape))")
    shell.knows("linalg.norm(x, axis=0)")
    shell.fails("from numpy import dot as exp\nexp(w, x)")


def test_functions_from_earlier_cells(shell):
    shell.run(DATA, "def project(a):\n    return a @ w")
    shell.knows("project(x)")
    shell.fails("project(w)", "in project (cell 4, line 2): matmul")
    shell.run("w = np.ones((5, 2))", "project(np.ones((4, 5)))")
    shell.run("w = np.ones((7, 2))\nproject(x.T)")
    shell.fails("w = x\nproject(x)")


def test_a_function_is_the_one_that_is_bound_at_that_line(shell):
    shell.run(DATA, "def f(a):\n    return a.T", "old = f")
    shell.run("f(x) @ x\ndef f(a):\n    return a\nf(x) @ w")
    shell.knows("old(x)", "f(x)")


def test_defaults_closures_and_partials_are_those_of_their_time(shell):
    shell.run(
        "import functools\nn = 3",
        "def made(size=n, *, rows=n):\n    return np.zeros((rows, size))",
        "def maker(k):\n    return lambda: np.zeros(k)\nfive, six = maker(5), maker(6)",
        "def flipped(f):\n    @functools.wraps(f)\n    def inner():\n        return f()[None]\n"
        "    return inner\nwrapped = flipped(five)",
        "wide = functools.partial(made, rows=8)\nn = 4",
    )
    shell.knows("made()", "five()", "six()", "wrapped()", "wide()")


CLASSES = """
from dataclasses import dataclass

@dataclass
class Config:
    width: int = n

class Base:
    def apply(self, a):
        return a @ self.w

class Dense(Base):
    rows = 3
    def __init__(self, width):
        self.w = np.ones((self.rows, width))
    @property
    def wide(self):
        return self.w.T
"""


def test_classes_and_their_objects(shell):
    shell.run(DATA, "n = 9", CLASSES, "layer, config = Dense(5), Config(6)\napply = layer.apply")
    shell.run("n = 1")
    shell.knows("layer.apply(x)", "apply(x)", "layer.wide", "Dense(config.width).apply(x)")
    shell.knows("Dense(Config().width).apply(x)")
    shell.fails("layer.apply(w)", "in Base.apply (cell 5, line 9)")
    shell.run("class Base:\n    def apply(self, a):\n        return a", "Dense.rows = 7")
    shell.knows("layer.apply(x)", "Dense(2).apply(x.T)")
    shell.run("Dense.rows = 3\nDense(2).apply(x)")
    shell.run("def apply(self, a):\n    return a.T\nDense.apply = apply")
    shell.knows("layer.apply(x)")


def test_a_definition_is_checked_by_itself_and_once(shell):
    buggy = "def f(a):\n    return np.zeros((n, 2)) @ np.zeros((n, 2))\n"
    shell.run("n = 3")
    assert shell.said(buggy).count("error:") == shell.said(f"{buggy}f(1)").count("error:") == 1


TYPED = """
from typing import Generic, TypeVar
from dimtensor import Size, Tensor, nn
N, D, F = TypeVar("N"), TypeVar("D"), TypeVar("F")
class Batch(dt.Dim): ...
Square = Tensor[N, N]
"""
BLOCK = """
class Block(nn.Module, Generic[D, F]):
    def __init__(self, width: Size[D], out: Size[F]) -> None:
        self.up = nn.Linear(width, out)
    def __call__(self, x: Tensor[N, D]) -> Tensor[N, F]:
        return self.up(x)

def first(x: Tensor[Batch, D]) -> Tensor[Batch]:
    return x[:, 0]
"""


def test_dimtensor(shell):
    shell.run(TYPED, BLOCK, "x, y = dt.zeros((Batch(7), 3)), dt.asarray(np.ones((2, 3), 'f'))")
    shell.run("block, gate = Block(3, 5), nn.SwiGLU(3, 4)")
    shell.run("chain = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2, bias=False))")
    shell.knows("block(x)", "gate(y)", "chain(x)", "block.up.weight.T", "first(x)", "first(y)")
    shell.knows("x + dt.zeros((7, 3))", "dt.zeros((Batch(2), 3)) + y", "Block(3, 2)(x)")
    shell.knows("y.realize(Tensor[Batch, dt.Const[3]])")
    shell.run("a: Tensor[Batch, dt.Dyn] = x\nb: Tensor[Batch, dt.Dyn] = y")
    shell.run("class Seq(dt.Dim): ...\ny.realize(Tensor[Seq, dt.Dyn]) + dt.zeros((Seq(2), 3)) + y")
    for cell in ("block(x.T)", "gate(x.T)", "chain(x.T)", "x + y", "first(x[0])"):
        shell.fails(cell)
    assert "error" in shell.said("def f(a: Tensor[N, D]) -> Square[N]:\n    return a.T @ a")
    assert "error" in shell.said("def g(a: Tensor[Batch, D]) -> Tensor[D]:\n    return a[:, 0]")


def test_jaxtyping_aliases(shell):
    shell.run(DATA, "from jaxtyping import Float\nSquare = Float[np.ndarray, 'n n']")
    shell.run("def trace(a: Square):\n    return np.linalg.inv(a)")
    shell.fails("trace(x)")


LONG = "    pass\n" * 70


@pytest.mark.parametrize(
    "cells",
    [
        ["def f():\n    return x @ x", "x = np.ones((3, 3))\nf()"],
        ["if np.random.rand() > 2:\n    x = w\nx @ w"],
        ["for i in range(30):\n    y = x @ w\n    x = y @ w.T"],
        ["x.resize((5, 7), refcheck=False)\nw @ x"],
        ["def load():\n    global x\n    x = np.ones((5, 2))", "load()\nw @ x"],
        [f"def load():\n    global x\n{LONG}    x = np.ones((5, 2))", "load()\nw @ x"],
        [f"def fill():\n{LONG}    rows.append(x)", "rows = [x]", "fill()\na, b = np.stack(rows)"],
        ["%%time\ndef load():\n    global x\n    x = w.T", "load()\nw @ x"],
        ["open('s.py', 'w').write('import numpy\\nx = numpy.ones((5, 2))')", "%run s.py\nw @ x"],
        ["def load():\n    global x\n    x = w.T\n    yield\nsteps = load()", "next(steps)\nw @ x"],
        ["exec('x = w.T')\nw @ x"],
        ["globals().update(x=w.T)\nw @ x"],
        ["%time x = w.T\nw @ x"],
        ["x = !echo a\nnp.array(x).reshape(1)"],
        ["from numpy import *\nsum(x, 0) @ w"],
        ["try:\n    w @ x\nexcept ValueError:\n    pass"],
        ["%%timeit -n1 -r1 x = w.T\nw @ x"],
        ["class C:\n    n = 2\ndef grow():\n    C.n = 3", "grow()\nnp.ones(C.n) @ w"],
        ["class D(dict): ...\nd = D(n=2)\nd.__dict__ = d", "d['n'] = 3\nnp.ones(d.n) @ w"],
        ["m = x.view(np.matrix)", "m * w"],
        ["import scipy.sparse\ns = scipy.sparse.csr_matrix(x)", "(s * w) @ w.T"],
        ["import argparse\nargs = argparse.Namespace(n=2)", "args.n = 3\nnp.ones(args.n) @ w"],
        ["import argparse\na = argparse.Namespace(n=2)", "vars(a).update(n=3)\nnp.ones(a.n) @ w"],
        ["import argparse\na = argparse.Namespace(n=2)", "setattr(a, 'n', 3)\nnp.ones(a.n) @ w"],
        [
            "import argparse\na, p = argparse.Namespace(n=2), argparse.ArgumentParser()",
            "p.add_argument('-n', type=int);",
            "p.parse_args(['-n3'], a)\nnp.ones(a.n) @ w",
        ],
        [
            "from scipy.stats import gaussian_kde\nk = gaussian_kde(np.random.rand(9))",
            "k.__init__(np.random.rand(3))\nk.dataset @ w",
        ],
        [
            f"class Model:\n    def fit(self, a):\n{LONG.replace('pass', '    pass')}"
            "        self.w = np.ones(a)\nmodel = Model()\nmodel.fit(2)",
            "model.fit(3)\nmodel.w @ w",
        ],
        ["class C:\n    n = 2\nc = C()\nc.n = 2", "c.__dict__['n'] = 3\nnp.ones(c.n) @ w"],
        ["class C:\n    n = 2\nc = C()\nc.n = 2", "vars(c).update(n=3)\nnp.ones(c.n) @ w"],
    ],
    ids=lambda cells: cells[-1][:24],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_value_that_may_have_changed_gives_no_error(shell, cells):
    shell.run(DATA, *cells)


def test_a_module_is_what_was_imported(shell, tmp_path, monkeypatch):
    file = tmp_path / "own_code.py"
    text = "import numpy as np\nN = 3\ndef f(a):\n    return a{} @ np.ones((N, 2))\n"
    file.write_text(text.format(""))
    monkeypatch.setitem(sys.modules, "own_code", None)
    del sys.modules["own_code"]
    shell.run(DATA)
    shell.fails("import own_code\nown_code.f(w)", "in f (own_code.py:4)")
    shell.run("own_code.N = 5\nown_code.f(w)", "from own_code import f\nf(w)")
    shell.knows("own_code.f(w)")
    file.write_text(text.format(".T"))
    shell.run("f(w)", "from own_code import f\nf(w)")
    assert "has changed since it ran" in shell.shape("f(w)")
    shell.run("%load_ext autoreload", "%autoreload 2")
    file.write_text(text.format("[None]").replace("(N,", "(3,"))
    os.utime(file, (2**32, 2**32))
    shell.fails("own_code.f(w)")
    shell.knows("own_code.f(x)")


def test_a_module_that_changes_within_the_cell(shell, tmp_path, monkeypatch):
    file = tmp_path / "own_sizes.py"
    file.write_text("M = 2\nN = 2\ndef grow():\n    global M\n    M = 3\n")
    monkeypatch.setitem(sys.modules, "own_sizes", None)
    del sys.modules["own_sizes"]
    shell.run(DATA, "import importlib, own_sizes", "own_sizes.grow()\nnp.ones(own_sizes.M) @ w")
    file.write_text("N = 3\n")
    shell.fails("np.ones(own_sizes.N) @ w")
    shell.run("importlib.reload(own_sizes)\nnp.ones(own_sizes.N) @ w")


SPIES = """
import collections, importlib.util, sys, types
calls = []
def spy(name):
    def method(*args, **kwargs):
        calls.append(name)
        raise RuntimeError(name)
    return method
SPECIAL = "getattr len iter getitem bool eq repr str index array call instancecheck".split()
spies = {f"__{name}__": spy(name) for name in SPECIAL} | {"__hash__": spy("hash")}
spies |= {name: property(spy(name)) for name in ("shape", "dtype", "ndim", "__wrapped__")}
Meta = type("Meta", (type,), {n: spies[n] for n in ("__eq__", "__hash__", "__getattr__")})
class Own:
    def __getattr__(self, name): calls.append(name)
    @property
    def __class__(self): calls.append("class")
    @property
    def __dict__(self): calls.append("dict")
    @property
    def w(self): calls.append("w")
class Key(str):
    def __hash__(self): return calls.append("hash") or 1
things = [
    Own(),
    type("Plain", (), spies)(),
    type("Sly", (), {"__getattribute__": spy("getattribute")})(),
    Meta("WithMeta", (), {})(),
    np.ones(3).view(type("Array", (np.ndarray,), {n: spies[n] for n in ("shape", "dtype")})),
    *(type("Sub", (base,), spies)() for base in (list, dict, tuple, int, float, str)),
    type("Module", (types.ModuleType,), {"__getattribute__": spy("module")})("lazy"),
    type("Number", (np.float64,), {"item": spy("item")})(),
    type("Size", (dt.Dim,), {"__index__": spy("index")})(3),
    type("Layer", (dt.nn.Linear,), {"__getattr__": spy("layer")})(2, 3),
    {Key("a"): 1},
    collections.OrderedDict({Key("a"): 1}),
    collections.defaultdict(spy("factory")),
    (spy("generator")() for _ in range(2)),
]
things += [type(thing) for thing in things]
"""


def test_no_code_of_the_users_is_run_to_look(shell):
    shell.run(SPIES)
    calls, things = shell.real.user_ns["calls"], shell.real.user_ns["things"]
    uses = "a = t\nb = t.w\nc = t['a']\nd = t(1)\ne = np.ones(t)\nf = [*t]\ng = len(t) + t.shape[0]"
    calls.clear()
    for thing in things:
        shell.real.user_ns["t"] = thing
        shell.run(f"%%shapes\n{uses}\nh = things\ndef later():\n    return t")
    shell.run("%shapes {calls.append('braces')}")
    assert calls == []


def test_a_value_that_follows_its_weights_is_not_computed(shell, monkeypatch):
    shell.run("layer = dt.nn.Linear(3, 5)\nlayer.tied = layer.weight.T * 2\nlayer.weight += 1")
    monkeypatch.setattr(type(shell.real.user_ns["layer"].tied), "_update", None)
    assert shell.shape("layer.tied") == "(3, 5)"


def test_nothing_is_kept_alive(shell):
    shell.run(DATA, "import types\nbox = types.SimpleNamespace(x=x)")
    ref = weakref.ref(shell.real.user_ns["x"])
    gc.disable()
    try:
        shell.run("y = box.x @ w", "del x, box")
        assert ref() is None
    finally:
        gc.enable()


def test_a_fault_of_ours_does_not_stop_the_cell(shell, monkeypatch):
    monkeypatch.setattr(Notebook, "check", lambda *_: 1 / 0)
    assert "not checked, by a fault of ours: ZeroDivisionError" in shell.said("ran = True")
    assert shell.result.success and shell.real.user_ns["ran"]


def test_a_check_that_takes_too_long_says_where_it_stops(shell, monkeypatch):
    shell.run(DATA)
    monkeypatch.setattr(ipython, "MAX_SECONDS", -1)
    assert "line 1: warning: checking stops here" in shell.said("y = x @ w")
    shell.run("%%shapes\ny.T")
    assert "(5, 7)" in shell.out


def test_cells_that_are_not_plain_python(shell):
    shell.run(DATA, "pwd", "x?", "%%writefile a.txt\nw @ x", "import asyncio", "# nothing")
    assert not shell.said("y = (")
    shell.fails("%%time\ny = w @ x", "line 2")
    shell.fails("\n    y = x\n    w @ y", "line 3")
    shell.fails(">>> y = x\n>>> w @ y", "line 2")
    shell.fails("await asyncio.sleep(0)\né = 'é'; w @ x", "\n      |          ^^^^^")


def test_comments_and_settings_silence_a_finding(shell, tmp_path):
    shell.run("a, b = np.ones((7, 1)), np.ones(7)", "a - b  # dimtensor: ignore[shape-broadcast]")
    for name, table in (("quiet", "disable = ['shape-broadcast']"), ("wrong", "disable = 1")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pyproject.toml").write_text(f"[tool.dimtensor]\n{table}")
    shell.run("%cd quiet", "a - b", "%cd ../wrong")
    assert "must be a list of strings" in (said := shell.said("a - b")) and "error:" in said
    shell.run("a + a")


def test_unloading_and_reloading(shell):
    shell.run(DATA, "%reload_ext dimtensor", "%reload_ext dimtensor")
    assert shell.said("w @ x").count("error:") == 1
    shell.knows("dt.matmul(dt.asarray(x), dt.asarray(w))")
    shell.run("%unload_ext dimtensor")
    assert not shell.said("w @ x")
    assert "not found" in shell.said("%%shapes\nx")
    shell.run("%load_ext dimtensor", "%reset -f", "import numpy as np", DATA)
    shell.run("def f():\n    return w @ x")
    shell.fails("f()", f"in f (cell {shell.result.execution_count}, line 2)")
