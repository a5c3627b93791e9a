"""Each file in cases/ is a program, with `assert_type` calls and its expected errors inline."""

import ast
import re
from pathlib import Path

from tests.table import all_rows
from typing_tests.running import disagreements, run_mypy

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
HEADER = """\
from typing import Any, TypeVar, assert_type

import numpy as np

import dimtensor as dt
import dimtensor.fft, dimtensor.linalg, dimtensor.random
from dimtensor import Add, BoolTensor, Const, Div, Dyn, FloorDiv, IntTensor, Mul, Size, Sub
from dimtensor import Tensor, nn

B = TypeVar("B"); S = TypeVar("S"); D = TypeVar("D"); H = TypeVar("H"); N = TypeVar("N")
"""


def parameters(expression):
    """The parameters that a row's expression needs: see `tests.table.row.Row`."""
    classes = {"": "Tensor", "int_": "IntTensor", "bool_": "BoolTensor", "size_": "Size"}
    names = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    for name in sorted(names):
        if name != "nn" and (found := re.fullmatch(r"(int_|bool_|size_|)([bsdhn]+)", name)):
            yield f"{name}: {classes[found[1]]}[{', '.join(found[2].upper())}]"


def test_cases():
    messages = run_mypy(*CASES)
    problems = [problem for path in CASES for problem in disagreements(path, messages)]
    assert not problems, "\n".join(problems)


def test_each_row_of_the_table_has_its_type(tmp_path):
    lines = HEADER.splitlines()
    for i, row in enumerate(all_rows()):
        expression, expected = row.typed
        lines.append(f"def row_{i}({', '.join(parameters(expression))}) -> None:")
        lines.append(f"    assert_type({expression}, {expected})")
    path = tmp_path / "rows.py"
    path.write_text("\n".join(lines))
    messages = run_mypy(path)
    assert not messages, "\n".join(f"{lines[m.line - 1].strip()}: {m.text}" for m in messages)
