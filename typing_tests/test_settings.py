"""What changes with mypy's settings, and what must not change with its cache or its daemon."""

import subprocess
import sys
import textwrap

import pytest

from typing_tests.running import ROOT, disagreements, environment, parse, run_mypy

HEADER = """\
from typing import Generic, TypeVar, assert_type
import dimtensor as dt
from dimtensor import Const, Div, Dyn, Mul, Size, Tensor, nn
B = TypeVar("B"); D = TypeVar("D"); H = TypeVar("H")
"""

DYN = """
    # mypy: enable-error-code="shape-dyn"
    def f(x: Tensor[B, D], loose: Tensor[Dyn, D], n: int, layer: nn.Linear[Const[3], H]) -> None:
        x @ x.T
        loose * 2
        picked = x[:n]  # E: shape-dyn: (Dyn, D)
        x + loose  # E: shape-dyn: only run time checks
        layer(loose.T)  # E: shape-dyn: only run time checks x (D, Dyn)
        picked.realize((len(x), 3))
"""

FIXED_VARIABLES = """
    # mypy: allow-redefinition=False
    def f(x: Tensor[B, D]) -> None:
        y = x * 2
        y = y.T  # E: shape: set allow_redefinition
        n = len(x)
        n = n * 2
        assert_type(dt.zeros(n), Tensor[Mul[B, Const[2]]])
        rows, _ = x.shape
        rows, _ = x.T.shape
        assert_type(dt.zeros(rows), Tensor[D])
"""

ONE_CODE_OFF = """
    # mypy: disable-error-code="shape-transpose"
    def f(x: Tensor[B, D]) -> Tensor[D, B]:
        x.transpose(0, 1)
        x + x.T  # type: ignore[shape]
        x @ x  # E: shape
        return x  # type: ignore[shape]
"""


def write(path, source):
    path.write_text(HEADER + textwrap.dedent(source))
    return path


def huge_dims():
    """Annotations and expressions far past the algebra's limits."""
    nested = "B"
    for _ in range(40):
        nested = f"Mul[dt.Add[{nested}, D], dt.FloorDiv[H, dt.Add[B, Const[1]]]]"
    return f"""
        def f(x: Tensor[{nested}], b: Size[B], d: Size[D], h: Size[H]) -> None:
            assert_type(x, Tensor[Dyn])
            n = {" * ".join(["(b + d + h + 1)"] * 60)}
            assert_type(dt.zeros(n), Tensor[Dyn])
            assert_type(dt.zeros({" * ".join(["10 ** 18"] * 50)}), Tensor[Dyn])
            dt.zeros(3){"[None]" * 40}.sum(tuple(range(n)))
            {"nn.gelu(" * 12}x{")" * 12}
    """


def test_settings_of_one_file(tmp_path):
    sources = {"dyn": DYN, "fixed": FIXED_VARIABLES, "off": ONE_CODE_OFF, "huge": huge_dims()}
    paths = [write(tmp_path / f"{name}.py", source) for name, source in sources.items()]
    messages = run_mypy(*paths)
    problems = [problem for path in paths for problem in disagreements(path, messages)]
    assert not problems, "\n".join(problems)


def test_type_parameter_syntax(tmp_path):
    """The case is kept as text, since Python 3.11 cannot parse it."""
    path = tmp_path / "new_syntax.py"
    path.write_text((ROOT / "typing_tests" / "new_syntax.py.txt").read_text())
    assert not disagreements(path, run_mypy("--python-version", "3.13", "--native-parser", path))


INNER = """
    class Inner(nn.Module, Generic[D, H]):
        def __init__(self, width: Size[D], heads: Size[H], stride: Size[B] = 2) -> None:
            self.weight = dt.zeros((width, heads)){}
"""
OUTER = """
    import inner
    class Outer(nn.Module, Generic[D, H]):
        def __init__(self, width: Size[D], heads: Size[H]) -> None:
            self.layers = [inner.Inner(width, heads)]
    def strided(x: Tensor[D], stride: Size[H] = 2) -> Tensor[Mul[D, H]]:
        return dt.repeat(x, stride)
"""
MAIN = """
    import outer
    def build() -> None:
        outer.Outer(768, 7)
        assert_type(outer.strided(dt.zeros(3)), Tensor[Const[6]])
"""
SPLIT = "[:, 0].reshape(heads, -1)"


@pytest.fixture
def daemon(tmp_path):
    def dmypy(*arguments):
        command = [sys.executable, "-m", "mypy.dmypy", "--status-file", tmp_path / "status"]
        done = subprocess.run(
            [*command, *arguments], cwd=ROOT, env=environment(), capture_output=True, text=True
        )
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return parse(done.stdout)

    yield lambda *paths: dmypy("run", "--timeout", "120", "--", *paths)
    dmypy("kill")


@pytest.mark.parametrize("runner", ["cache", "daemon"])
def test_a_division_two_modules_away_is_checked_after_each_edit(tmp_path, runner, request):
    check = request.getfixturevalue("daemon") if runner == "daemon" else run_mypy
    inner = write(tmp_path / "inner.py", INNER.format(""))
    paths = inner, write(tmp_path / "outer.py", OUTER), write(tmp_path / "main.py", MAIN)
    assert not check(*paths)
    write(inner, INNER.format(SPLIT))
    (error,) = check(*paths)
    assert (error.path.name, error.code) == ("main.py", "shape")
    assert "768 is not divisible by 7, but Outer.layers.weight needs D/H" in error.text
    write(paths[2], MAIN + "    print(1)\n")  # now only this file is checked, the others are cached
    assert check(*paths) == [error]
    write(inner, INNER.format(""))
    assert not check(*paths)
