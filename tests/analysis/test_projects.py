"""Code in several files, in installed packages and in notebooks."""

import json
from textwrap import dedent

import pytest

from dimtensor.analysis.project import Project
from tests.analysis.marks import analyse, differences

LAYERS = """
    import torch
    WIDTH = 6
    def flip(x):
        return x.mT
    class Head(torch.nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.out = torch.nn.Linear(WIDTH, classes)
        def forward(self, x):
            return self.out(x)
"""


@pytest.fixture
def check(tmp_path):
    """Writes files, and compares the last of them with its marks. site/ is for installed ones."""

    def check(files):
        for name, text in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))
        report = analyse(path, project=Project([str(tmp_path / "site")]))
        assert not differences(path.read_text(), report)

    return check


@pytest.mark.parametrize(
    ("statement", "head"),
    [
        ("from app.parts.layers import Head", "Head"),
        ("import app.parts.layers", "app.parts.layers.Head"),
        ("import app.parts.layers as parts", "parts.Head"),
        ("from .parts import layers", "layers.Head"),
        ("from . import parts", "parts.Renamed"),
        ("from .parts.layers import *", "Head"),
        ("from app.parts import Renamed as Again", "Again"),
        ("from vendor import Head", "Head"),
    ],
)
def test_each_form_of_import(check, statement, head):
    main = f"""
        import torch
        {statement}
        y = {head}(2)(torch.ones(4, 6))  # S: (4, 2)
        y = {head}(2)(torch.ones(4, 5))  # E: shape: in Head.forward (layers.py:11)
    """
    check(
        {
            "site/vendor/__init__.py": "from vendor.layers import Head",
            "site/vendor/layers.py": LAYERS,
            "app/__init__.py": "",
            "app/parts/__init__.py": "from ..parts.layers import Head as Renamed",
            "app/parts/layers.py": LAYERS,
            "app/main.py": main,
        }
    )


def test_constants_aliases_and_base_classes_cross_files(check):
    names = """
        from jaxtyping import Float as Real
        from torch import Tensor
        Batch = Real[Tensor, "b 6"]
    """
    main = """
        from typing import TYPE_CHECKING
        import torch
        from layers import WIDTH, Head
        if TYPE_CHECKING:
            from names import Batch, Real
        class Twice(Head):
            def forward(self, x: "Batch") -> "Real[torch.Tensor, 'b classes']":
                y = super().forward(x)  # S: (b, classes)
                return y
        def f(x: "Batch"):
            from layers import flip
            y = flip(x)  # S: (6, b)
            return x + torch.ones(WIDTH + 1)  # E: shape
    """
    check({"layers.py": LAYERS, "names.py": names, "main.py": main})


def test_modules_may_import_each_other(check):
    other = "import main\nfrom main import LOOP\nM = 2 * main.N"
    main = """
        import numpy as np
        N = 3
        import other
        from other import LOOP
        y = np.ones(other.M)  # S: (6,)
        y = np.ones((LOOP, 2)).sum(0)  # S: (2,)
    """
    check({"other.py": other, "main.py": main})


def test_what_cannot_be_imported_is_unknown(check):
    main = """
        import torch, absent, broken
        from ....above import thing
        x = torch.ones(2, 3)
        y = absent.f(x) @ broken.f(x) @ thing(x)  # S: ?
        y = x @ x  # E: shape
    """
    check({"broken.py": "def f(:", "main.py": main})


def test_a_bug_in_another_file_is_reported_only_there(check):
    wrong = "import numpy as np\ndef f():\n    return np.ones(2) + np.ones(3)  # E: shape"
    check({"wrong.py": wrong})
    check({"main.py": "import wrong\ny = wrong.f()"})


SETTINGS = """
    import numpy as np
    N, TABLE = 3, {"n": 3}
    class Sizes:
        n = 3
    def make():
        return np.zeros(N), np.zeros(Sizes.n), np.zeros(TABLE["n"])
"""


@pytest.mark.parametrize(
    ("change", "shapes"),
    [
        ("pass", "(3,), (3,), (3,)"),
        ("settings.N = 5", "?, (3,), (3,)"),
        ("setattr(settings, 'N', 5)", "?, (3,), (3,)"),
        ("mock.patch('settings.N', 5).start()", "?, (3,), (3,)"),
        ("Renamed.n = 5", "(3,), ?, (3,)"),
        ("settings.TABLE['n'] = 5", "(3,), (3,), ?"),
    ],
)
def test_a_change_to_another_module_counts_in_every_function(check, change, shapes):
    main = f"""
        from unittest import mock
        import settings
        from settings import Sizes as Renamed
        def read():
            return settings.make()  # S: {shapes}
        def prepare():
            {change}
    """
    check({"settings.py": SETTINGS, "main.py": main})


def test_a_module_that_is_imported_may_change_another(check):
    main = "import settings, tuning\ny = settings.make()  # S: ?, (3,), (3,)"
    check(
        {"settings.py": SETTINGS, "tuning.py": "import settings\nsettings.N = 5", "main.py": main}
    )


@pytest.mark.parametrize(
    "change", ["exec(open('more.py').read())", "globals().update(N=5)", "from more import *"]
)
def test_a_script_may_assign_its_globals_by_name(check, change):
    main = f"""
        import numpy as np
        N = 3
        {change}
        np.zeros(N) + np.zeros(5)
        def read():
            np.zeros(N) + np.zeros(5)
    """
    check({"more.py": "N = 5", "main.py": main})


def test_no_code_is_run(check, tmp_path):
    trace = tmp_path / "trace"
    touch = f"open({str(trace)!r}, 'w')"
    main = f"""
        import numpy as np
        import vendor
        from helper import N
        from jaxtyping import Float
        {touch}
        exec("{touch}"), eval("{touch}"), __import__("helper")
        def f(x: {touch}, y: "{touch}", z: Float[np.ndarray, "{{n}}"], n={touch}):
            return f"{{{touch}}}"
        y = np.ones((N, vendor.N))  # S: (2, 2)
    """
    module = f"{touch}\nN = 2"
    check({"helper.py": module, "site/vendor.py": module, "main.py": main})
    assert not trace.exists()


def notebook(*cells):
    kinds = ["markdown" if cell.startswith("#") else "code" for cell in cells]
    listed = [
        {"cell_type": kind, "source": cell.splitlines(keepends=True)}
        for kind, cell in zip(kinds, cells, strict=True)
    ]
    return analyse("/n.ipynb", json.dumps({"cells": listed}))


def places(report):
    return [(f.span.cell, f.span.line, f.code) for f in report.findings]


def test_cells_share_their_variables():
    report = notebook(
        "# A title",
        "%matplotlib inline\n!ls\nimport numpy as np",
        "%%bash\necho $(",
        "%%time\nx = np.ones((2, 3))",
        "np.ones?\ndef f(a):\n    return a @ np.ones(2)",
        "%time y = x.T\nf(y)\nf(x)",
    )
    assert places(report) == [(6, 3, "shape")]
    assert "in f (cell 5, line 3)" in report.findings[0].message


def test_a_broken_cell_does_not_stop_the_others():
    report = notebook("import numpy as np", "x = 1\ny = (", "np.ones(2) + np.ones(3)")
    assert places(report) == [(2, 2, "syntax"), (3, 1, "shape")]


def test_a_shell_command_replaces_a_variable():
    report = notebook("import numpy as np\nx = np.ones(2)", "x = !ls\nx + np.ones(3)")
    assert not report.findings
