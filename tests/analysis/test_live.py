"""A project that follows edits says what a new one would, and checks only what it must."""

import os
import random
import re
from pathlib import Path
from textwrap import dedent

import pytest

from dimtensor.analysis import checking
from dimtensor.analysis.live import LiveProject
from dimtensor.analysis.project import Project
from dimtensor.analysis.reading.sources import Unreadable, read
from dimtensor.analysis.recording import Overtaken

FILES = {
    "kit/__init__.py": "from .sizes import *\nfrom .layers import Head, flip\n",
    "kit/sizes.py": """
        import os
        WIDTH = 6
        INNER = 2 * WIDTH
        ROWS = int(os.environ["ROWS"])
        SHAPES = [(2, 3), (3, 4)]
        class Config:
            depth = 3
            def __init__(self, heads=2):
                self.heads = heads
        config = Config()
    """,
    "kit/layers.py": """
        import torch
        from jaxtyping import Float
        from kit import sizes
        from kit.sizes import WIDTH

        def flip(x):
            return x.mT

        def gram(x: "Float[torch.Tensor, 'n d']", y: "Float[torch.Tensor, 'n, d']"):
            return x @ flip(x)

        class Base(torch.nn.Module):
            scale = 2
            def __init__(self, a, b):
                super().__init__()
                self.extra = 3
                self.mix = torch.nn.Linear(a, b)
            def shift(self):
                return torch.ones(self.extra, Base.scale)
            def forward(self, x):
                y = self.shift()
                return self.mix(x) + x

        class Head(Base):
            def __init__(self, classes):
                super().__init__(WIDTH, WIDTH)
                self.out = torch.nn.Linear(WIDTH, classes)
            def forward(self, x):
                y = torch.ones(sizes.INNER, sizes.Config.depth)
                return self.out(super().forward(x))
    """,
    "main.py": """
        import numpy as np
        import torch
        import kit
        from kit import Head, ROWS, SHAPES, config, flip
        from kit.layers import gram

        def table():
            return torch.ones(ROWS, config.heads)

        def broken():
            return torch.ones(2) + torch.ones(3)

        def run(n: int):
            x = torch.ones(n, 5)
            y = Head(4)(x)
            z = flip(table())
            w = torch.ones(SHAPES[0]) @ torch.ones(SHAPES[1])
            return gram(x, x) @ torch.ones(kit.WIDTH, 2)

        def later():
            x = broken()
            y = extra(torch.ones(2, 3))
            return torch.ones(ROWS) + torch.ones(LIMIT)

        first = flip(torch.ones(2, kit.INNER))
        sizes = (torch.ones(k) for k in range(kit.WIDTH))
    """,
}
FILES = {name: dedent(text).lstrip() for name, text in FILES.items()}
LINES = [
    "",
    "# dimtensor",
    "LIMIT = 4",
    "LIMIT = ROWS + 1",
    "WIDTH = 5",
    "def extra(x):\n    return x.sum(0)",
    "def flip(x):\n    return x",
    "def grow():\n    global WIDTH",
    "def poke(base):\n    base.extra = 5",
    "class Heir(Base):\n    def shift(self): ...",
    "Base.scale = 7",
    "Base(WIDTH, WIDTH)",
    "SHAPES.append((4, 5))",
    "config.heads = 8",
    "from kit.layers import *",
    "from spare import extra",
    "kit = None",
    "def half(",
]


def edited(text, rng):
    lines = text.split("\n")
    tops = [place for place, line in enumerate(lines) if re.match(r"\w|$", line)]
    at, kind = rng.randrange(len(lines)), rng.randrange(7)
    if kind < 2:
        lines.insert(rng.choice(tops), rng.choice(LINES))
    elif kind == 2:
        del lines[at]
    elif kind == 3:
        lines.insert(at, rng.choice(["", lines[at]]))
    elif kind == 4:
        start = rng.choice(tops)
        end = next((top for top in tops if top > start), len(lines))
        moved, lines[start:end] = lines[start:end], []
        lines[0:0] = moved * rng.randrange(2)
    elif found := [*re.finditer(r"\b\d\b|\.mT", text)]:
        old = rng.choice(found)
        new = "" if old[0] == ".mT" else str(rng.randrange(1, 8))
        return text[: old.start()] + new + text[old.end() :]
    return "\n".join(lines) or "\n"


def parsed(path, text):
    try:
        return read(path, text)
    except Unreadable:
        return None


def said(report):
    return report.findings, report.shapes, report.remedies


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def follow_edits(folder, files, rng, count):
    """As an editor does, it keeps each report until a file that it has read changes."""
    write(folder, files)
    patience = [None]

    def is_overtaken():
        patience[0] = patience[0] and patience[0] - 1
        return patience[0] == 0

    live, unsaved, reports = LiveProject([str(folder)], is_overtaken), {}, {}
    paths, distinct = [str(folder / name) for name in files], set()
    for _ in range(count):
        path = rng.choice(paths)
        text = edited(unsaved.get(path) or Path(path).read_text(), rng)
        if not (source := parsed(path, text)) and rng.randrange(4):
            text = files[os.path.relpath(path, folder)]
        if rng.randrange(4):
            unsaved[path] = text
        else:
            unsaved.pop(path, None)
            Path(path).write_text(text)
        if not rng.randrange(15):
            spare = folder / "spare.py"
            spare.unlink() if spare.exists() else spare.write_text("def extra(x):\n    return x.T")
        if source and rng.randrange(2):
            live.sketch(source, [(None, rng.randrange(len(source.lines)) + 1)])
        changed = live.update(unsaved)
        reports = {p: report for p, report in reports.items() if changed.isdisjoint(report.read)}
        for path in rng.sample(paths, len(paths)):
            patience[0] = rng.choice([None, None, rng.randrange(1, 30)])
            try:
                reports[path] = reports.get(path) or live.check(path)
            except Overtaken:
                continue
            finally:
                patience[0] = None
            cold = Project([str(folder)], unsaved).check(path)
            assert said(reports[path]) == said(cold), path
            distinct.add(repr(said(cold)))
    return len(distinct)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIMTENSOR_EDIT_SEEDS", 2))))
def test_after_random_edits_it_says_what_a_new_project_does(tmp_path, seed):
    assert follow_edits(tmp_path, FILES, random.Random(seed), 50) > 20


def test_random_edits_of_a_whole_model(tmp_path):
    text = (Path(__file__).parent / "programs/gpt.py.txt").read_text()
    assert follow_edits(tmp_path, {"gpt.py": text}, random.Random(0), 6) > 2


@pytest.fixture
def checked(monkeypatch):
    """The names of the functions and methods that are checked."""
    names, check = set(), checking.check_function

    def spy(m, function, *rest):
        names.add(f"{function.owner.name}.{function.name}" if function.owner else function.name)
        return check(m, function, *rest)

    monkeypatch.setattr(checking, "check_function", spy)
    return names


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import torch", "\n\nimport torch", set()),
        ("return x @ flip(x)", "return flip(x) @ x", {"run"}),
        ("x.mT", "x.T", {"flip", "run"}),
        ("sizes.INNER", "3", {"Head.__init__", "Head.forward", "run"}),
    ],
)
def test_only_what_an_edit_reaches_is_checked_again(tmp_path, checked, old, new, expected):
    write(
        tmp_path, {name: text.replace("ROWS, config", "7, config") for name, text in FILES.items()}
    )
    write(tmp_path, {"kit/sizes.py": FILES["kit/sizes.py"].replace('int(os.environ["ROWS"])', "7")})
    live, paths = LiveProject([str(tmp_path)]), [tmp_path / "kit/layers.py", tmp_path / "main.py"]
    for unsaved in ({}, {str(paths[0]): FILES["kit/layers.py"].replace(old, new)}):
        checked.clear()
        live.update(unsaved)
        for path in paths:
            live.check(path)
    assert checked - {"gram"} == expected  # it has a finding inside a string, which cannot move


@pytest.mark.parametrize(
    "line",
    [
        "LATE = 4",
        "def grow():\n    global EARLY",
        "ROWS.append(1)",
        "Box.side = 1",
        "box.width = 1",
        "class Heir(Box):\n    def make(self): ...",
    ],
)
def test_a_line_elsewhere_can_change_what_a_function_sees(line):
    text = dedent("""
        import torch
        EARLY, ROWS = 2, [3]
        class Box:
            side = 5
            def __init__(self):
                self.width = 6
            def make(self):
                return torch.ones(self.width)
            def use(self):
                return self.make()
        def f():
            return torch.ones(EARLY, ROWS[0], Box.side, LATE)
    """)
    live, reports = LiveProject(), []
    for content in (text, text + line, text):
        live.update({"/a.py": content})
        reports.append(said(live.check("/a.py")))
        assert reports[-1] == said(Project([], {"/a.py": content}).check("/a.py"))
    assert reports[0] != reports[1]


def test_a_sketch_checks_one_method(tmp_path, checked):
    write(tmp_path, FILES)
    source = read(str(tmp_path / "kit/layers.py"))
    line = source.lines.index("        return self.mix(x) + x") + 1
    report, covers, _ = LiveProject([str(tmp_path)]).sketch(source, [(None, line)])
    assert checked == {"Base.__init__", "Base.forward"}
    whole = Project([str(tmp_path)]).check(source.path)
    assert report.findings == [f for f in whole.findings if covers(f.span)] != []
    assert report.shapes == [s for s in whole.shapes if covers(s.span)] != whole.shapes


def test_sizes_that_a_deleted_function_set_apart_may_be_equal_again(tmp_path):
    head = "import torch\nfrom sizes import N, M\n"
    apart = "def f():\n    return torch.nn.Linear(N, M)\n"
    meet = "def g():\n    return torch.ones(N) + torch.ones(M)\n"
    sizes = "class C:\n    n: int\n    m: int\nc = C()\nN, M = c.n, c.m\nN = c.n"
    write(tmp_path, {"sizes.py": sizes.replace("N, M = c.n, c.m", "M = c.m")})
    live, path, seen = LiveProject([str(tmp_path)]), str(tmp_path / "main.py"), []
    for text in (head + meet, head + apart + meet, head + meet):
        live.update({path: text})
        report = live.check(path)
        assert said(report) == said(Project([], {path: text}).check(path))
        seen.append(len(report.findings))
    assert seen == [0, 1, 0]


def test_what_a_script_does_to_an_imported_object_stays_in_its_file(tmp_path):
    use = "import torch\nfrom kit import config\n{}\ndef f():\n    return torch.ones(config.heads)"
    write(tmp_path, FILES | {"a.py": use.format("config.heads = 8"), "b.py": use.format("")})
    project = Project([str(tmp_path)])
    assert [project.check(tmp_path / n).shapes[-1].text for n in ("a.py", "b.py")] == [
        "(8,)",
        "(2,)",
    ]


def test_a_stub_counts_while_it_is_written_for_dimtensor(tmp_path):
    plain = "def flip(x): ...\n"
    ours = "from dimtensor import Const, Tensor\ndef flip(x: Tensor) -> Tensor[Const[7]]: ...\n"
    main = "import dimtensor as dt\nfrom kit import flip\ny = flip(dt.zeros((2, 3)))\n"
    write(tmp_path, {"kit.py": "def flip(x):\n    return x.T\n", "main.py": main})
    live, seen = LiveProject(), []
    for stub in (plain, ours, plain):
        (tmp_path / "kit.pyi").write_text(stub)
        live.update({})
        seen += (shown.text for shown in live.check(tmp_path / "main.py").shapes)
    assert seen == ["(3, 2)", "(7,)", "(3, 2)"]
