"""Files that are broken, odd or past a bound."""

import pytest

from dimtensor.analysis import checking
from dimtensor.analysis.project import Project
from dimtensor.analysis.reading import sources
from tests.analysis.marks import analyse

START = "import numpy as np\nx = np.ones((2, 3))\n"
BUG = "np.ones(2) + np.ones(3)\n"


def found(source, path="/f.py"):
    return [(f.span.line, f.code) for f in analyse(path, source).findings]


@pytest.mark.parametrize(
    ("source", "line", "code"),
    [
        (b"x = 1\ndef f(:\n", 2, "syntax"),
        (b"if 1:\nx = 1\n", 2, "syntax"),
        (b"x = 1\n\nprint 'a'\n", 3, "syntax"),
        (b"x = 1\0\n", 1, "syntax"),
        (b"x = 1\ny = 2\nz = '\xe9'\n", 3, "unreadable"),
        (b"# coding: klingon\n", 1, "unreadable"),
        ("x = 1\n".encode("utf-16"), 1, "unreadable"),
    ],
)
def test_what_python_refuses(source, line, code):
    assert found(source) == [(line, code)]


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"cells": [1]}', '{"cells": [{}]}'])
def test_what_is_no_notebook(text):
    assert found(text, "/f.ipynb") == [(1, "unreadable")]


def test_what_is_no_file(tmp_path):
    assert found(None, tmp_path / "absent.py") == found(None, tmp_path) == [(1, "unreadable")]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("latin-1", "\n")]
)
def test_places_count_characters_in_any_encoding(encoding, newline):
    first = "# coding: latin-1" if encoding == "latin-1" else "# \f\u2028"
    source = f"{first}\n{START}é = 'éé'; {BUG}".replace("\n", newline)
    (finding,) = analyse("/f.py", source.encode(encoding)).findings
    assert (finding.span.line, finding.span.column) == (4, 11)


@pytest.mark.parametrize("axes", ["a, b", "*a *b", "... ...", "a+", "(a b", "a**", "#", "2b"])
def test_a_malformed_axis_string(axes):
    source = f"from jaxtyping import Float\n{START}def f(x: Float[np.ndarray, {axes!r}]):\n {BUG}"
    assert found(source) == [(4, "shape-annotation"), (5, "shape")]


def test_two_malformed_axis_strings_on_a_line():
    head = "def f(x: Float[np.ndarray, 'a, b'], y: Float[np.ndarray, '*a *b']): ..."
    assert found(f"from jaxtyping import Float\n{START}{head}") == [(4, "shape-annotation")] * 2


@pytest.mark.parametrize(
    "call",
    [
        "np.einsum('i1->i', x)",
        "np.einsum('ij->k', x)",
        "np.einsum('ij,jk', x)",
        "einops.rearrange(x, 'a b')",
        "einops.rearrange(x, 'a (b -> a b')",
        "einops.rearrange(x, 'a a -> a')",
    ],
)
def test_a_malformed_pattern(call):
    assert found(f"import einops\n{START}{call}\n") == [(4, "shape")]


def nested(opening, depth, body):
    lines = [" " * level + opening.format(level) for level in range(depth)]
    return "\n".join([*lines, " " * depth + body])


ENDLESS = {
    "recursion": "def f(x): return f(x[None]) + f(x)\nf(x)",
    "mutual recursion": "def f(x): return g(x.T)\ndef g(x): return f(x) if x.any() else x\nf(x)",
    "a class that holds itself": "class A:\n def __init__(s): s.a = A()\nA().a.a",
    "a property that reads itself": "class A:\n @property\n def p(s): return s.p\nA().p",
    "bases in a ring": "class A(B): pass\nclass B(A): pass\nA().f(x)",
    "aliases in a ring": "A = list['B']\nB = list['A']\ndef f(a: A, b: 'B'): return a",
    "a list that holds itself": "a = []\na.append(a)\nnp.array(a)",
    "a loop that adds axes": "while x.any():\n x = x[None]",
    "a loop that doubles": "a = (x,)\nfor i in range(10**12):\n a = a + a",
    "huge numbers": "np.ones(9 ** 9 ** 9), [x] * 10**12, 'a' * 10**12, 1 << 10**12",
    "a long sum": "y = " + " + ".join(["x"] * 900),
    "a long chain of methods": "y = x" + ".T" * 900,
    "deep brackets": "y = np.array(" + "[" * 90 + "1" + "]" * 90 + ")",
    "deep branches": nested("if x.sum() > {}:", 90, "x = x.T"),
    "deep loops": nested("for i{} in range(3):", 18, "x = x.T"),
    "deep functions": nested("def f{}():", 60, "return x"),
    "many branches": "".join(f"if x.sum() > {i}: x = x[None]\n" for i in range(60)),
    "calls that fan out": "def f0(x): return x\n"
    + "".join(f"def f{i + 1}(x): return f{i}(x) + f{i}(x) + f{i}(x)\n" for i in range(9)),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_checking_ends_and_goes_on(name):
    source = f"{START}{ENDLESS[name]}\n{BUG}"
    findings = [row for row in found(source) if row[1] != "limit"]
    assert findings == [(source.count("\n"), "shape")]


def test_nesting_that_python_cannot_parse():
    assert found("x = " + "-" * 100_000 + "1") == [(1, "limit")]


def test_a_long_script_is_checked_to_its_end():
    assert found(START + "x = x.T\n" * 2000 + "x @ x\n") == [(2003, "shape")]


def test_a_huge_file_is_refused():
    (finding,) = analyse("/f.py", "#" * (sources.MAX_BYTES + 1)).findings
    assert (finding.code, finding.severity) == ("limit", "error")
    assert f"{sources.MAX_BYTES:,} bytes" in finding.message


def test_a_fault_of_ours_is_an_error_at_its_line(monkeypatch):
    def fail(*args):
        raise ZeroDivisionError

    monkeypatch.setattr(checking, "STRICT", False)
    monkeypatch.setattr(checking, "check_at_each_rank", fail)
    source = f"{START}def f():\n pass\n{BUG}"
    ours, theirs = Project(unsaved={"/f.py": source.encode()}).check("/f.py").findings
    assert (ours.span.line, ours.code, ours.severity) == (3, "internal", "error")
    assert "ZeroDivisionError" in ours.message
    assert (theirs.span.line, theirs.code) == (5, "shape")
