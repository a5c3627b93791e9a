"""What changes with mypy's settings and dimtensor's, and with comments."""

import json
import subprocess
import sys
import textwrap

from typing_tests.running import ROOT, disagreements, environment, run_mypy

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
        picked = x[x[:, 0] > 0]  # E: shape-dyn: the result's shape is not known
        x + loose  # E: shape-dyn: only run time checks
        layer(loose.T)  # E: shape-dyn: only run time checks
        picked.realize((len(x), 3))
"""

REDEFINED = """
    # mypy: allow-redefinition
    def f(x: Tensor[B, D]) -> None:
        y = x * 2
        y = y.T
        shape = y.shape
        shape = shape[1:]
        assert_type(shape, tuple[Size[B]])
        y + x  # E: shape: (D, B) + (B, D)
"""

COMMENTS = """
    # mypy: disable-error-code="shape-transpose"
    def f(x: Tensor[B, D]) -> Tensor[D, B]:
        x.transpose(0, 1)
        x + x.T  # type: ignore[shape]
        x + x.T  # type: ignore
        x + x.T  # dimtensor: ignore[shape]
        x + x.T  # dimtensor: ignore[shape-order]  # E: shape: differ, B and D
        x + x  # type: ignore[shape]  # E: unused-ignore: Unused
        print(
            x @ x,
        )  # type: ignore[shape]
        return x  # type: ignore[shape]
"""


def write(path, source, header=HEADER):
    path.parent.mkdir(exist_ok=True)
    path.write_text(header + textwrap.dedent(source))
    return path


def huge_dims():
    """Annotations and expressions far past the algebra's limits."""
    nested = "B"
    for _ in range(40):
        nested = f"Mul[dt.Add[{nested}, D], dt.FloorDiv[H, dt.Add[B, Const[1]]]]"
    return f"""
        def f(x: Tensor[{nested}], b: Size[B], d: Size[D], h: Size[H]) -> None:
            reveal_type(x)  # R: Tensor[Dyn]
            n = {" * ".join(["(b + d + h + 1)"] * 60)}
            reveal_type(dt.zeros(n))  # R: Tensor[Dyn]
            reveal_type(dt.zeros({" * ".join(["10 ** 18"] * 50)}))  # R: Tensor[Dyn]
            dt.zeros(3){"[None]" * 40}.sum(tuple(range(n)))
            {"nn.gelu(" * 12}x{")" * 12}
    """


def assert_as_marked(paths, messages):
    problems = [problem for path in paths for problem in disagreements(path, messages)]
    assert not problems, "\n".join(problems)


def test_settings_of_one_file(tmp_path):
    sources = {"dyn": DYN, "redefined": REDEFINED, "comments": COMMENTS, "huge": huge_dims()}
    paths = [write(tmp_path / f"{name}.py", source) for name, source in sources.items()]
    paths.append(
        write(tmp_path / "whole.py", "dt.ones(2) + dt.ones(3)", "# type: ignore\n" + HEADER)
    )
    assert_as_marked(paths, run_mypy(*paths))


THREE_BUGS = """
    def f(x: Tensor[B, D]) -> None:
        x + x.T
        x.transpose(0, 1)
        x[x > 0]
"""


def test_the_settings_and_the_baseline_of_the_command(tmp_path):
    tables = {
        "usual": "",
        "chosen": 'disable = ["shape-transpose"]\nenable = ["shape-dyn"]',
        "excluded": 'exclude = ["*.py"]',
        "accepted": "",
        "wrong": 'disable = ["shapes"]',
    }
    paths = {name: write(tmp_path / name / f"set_{name}.py", THREE_BUGS) for name in tables}

    def configure():
        for name, table in tables.items():
            (tmp_path / name / "pyproject.toml").write_text(f"[tool.dimtensor]\n{table}")

    def codes():
        messages = run_mypy(*paths.values())
        return {name: [m.code for m in messages if m.path == path] for name, path in paths.items()}

    configure()
    accepted = {"code": "shape", "source": "x + x.T", "scope": "f"}
    baseline = tmp_path / "accepted" / "dimtensor-baseline.json"
    baseline.write_text(json.dumps({"format": 1, "files": {"set_accepted.py": [accepted]}}))
    usual = ["shape", "shape-transpose"]
    assert codes() == {
        "usual": usual,
        "chosen": ["shape", "shape-dyn"],
        "excluded": [],
        "accepted": ["shape-transpose"],
        "wrong": ["misc"],
    }
    tables = dict.fromkeys(tables, "")  # mypy's cache must not hide the change
    configure()
    baseline.unlink()
    assert codes() == dict.fromkeys(tables, usual)


def test_code_that_is_in_no_file(tmp_path):
    bug = "import dimtensor as dt\nreveal_type(dt.ones(2))\ndt.ones(2) + dt.ones(3)\n"
    saved, unsaved = write(tmp_path / "saved.py", ""), write(tmp_path / "unsaved.txt", bug, "")
    for arguments in (["-c", bug], ["--shadow-file", str(saved), str(unsaved), saved]):
        note, error = run_mypy(*arguments)
        assert (note.revealed, error.line, error.code) == ("Tensor[Const[2]]", 3, "shape")


def test_type_parameter_syntax(tmp_path):
    """The case is kept as text, since Python 3.11 cannot parse it. Only mypy can, there."""
    path = tmp_path / "new_syntax.py"
    path.write_text((ROOT / "typing_tests" / "new_syntax.py.txt").read_text())
    messages = run_mypy("--python-version", "3.13", "--native-parser", path)
    if sys.version_info >= (3, 13):
        assert_as_marked([path], messages)
    else:
        (error,) = messages
        assert error.text.startswith("shapes are not checked in this file") and "3.1" in error.text


def test_mypy_says_what_the_command_says():
    paths = [
        ROOT / "examples" / "plain_pytorch.py",
        *(ROOT / "typing_tests" / "cases").glob("b*.py"),
    ]
    command = [sys.executable, "-m", "dimtensor", "check", "--no-cache", "--format=json", *paths]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    found = json.loads(done.stdout)["findings"]
    wanted = [(ROOT / f["path"], f["line"], f["message"], f["code"]) for f in found]
    said = [(m.path, m.line, m.text, m.code) for m in run_mypy(*paths) if "shape" in (m.code or "")]
    assert len({path for path, *_ in wanted}) == len(paths)
    assert sorted(said) == sorted(wanted)
