"""The parts of the analysis's benchmark that need no published package."""

import ast
import random

import numpy as np
import pytest

from benchmarks.analysis import edits, mutants, shapes
from benchmarks.analysis.verdicts import Mutant, Trace
from dimtensor.analysis.findings import Shown, Span

SOURCE = b"""\
import numpy as np

def scores(q: Float[np.ndarray, "s d"], k: Float[np.ndarray, "t d"]):
    label = "\xc3\xa9"; x = (q @
        k.T)
    return x / x.sum(axis=-1, keepdims=True)

def unseen(x):
    return x.T
"""


def planted(source, name):
    (function,) = [node for _, node in edits.definitions(ast.parse(source)) if node.name == name]
    return {edit.kind: edit for edit in edits.edits(function, random.Random(0))}


def test_each_edit_changes_one_expression_and_keeps_the_lines():
    found = planted(SOURCE, "scores")
    assert {kind: edit.new for kind, edit in found.items()} == {
        "operands": "k.T @ q",
        "transpose": "k",
        "keepdim": "x.sum(axis=-1)",
        "axis": "x.sum(axis=-2, keepdims=True)",
    }
    for edit in found.values():
        assert ast.parse(edit.apply(SOURCE)).body[-1].lineno == 8


def test_a_mutant_is_flagged_only_for_an_error_that_the_original_lacks(tmp_path):
    source = SOURCE.replace(b"as np\n", b"as np; from jaxtyping import Float\n")
    (path := tmp_path / "model.py").write_bytes(source)
    found = planted(source, "scores")

    def codes(function, edit):
        return mutants.new_codes(Mutant(str(path), function, edit, ""), is_annotated=True)

    scope = {}
    exec(b"from __future__ import annotations\n" + found["transpose"].apply(SOURCE), scope)
    with pytest.raises(ValueError, match="matmul"):
        scope["scores"](np.ones((2, 3)), np.ones((5, 3)))
    assert codes("scores", found["transpose"]) == {"shape"}
    assert codes("scores", found["axis"]) == set()
    assert codes("unseen", planted(source, "unseen")["transpose"]) == set()

    (path := tmp_path / "wrong.py").write_bytes(source.replace(b"k.T)", b"k  )"))
    assert codes("scores", found["axis"]) == set()


def test_a_method_without_annotations_is_checked_as_the_command_checks_it(tmp_path):
    source = b"""\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        self.w = torch.zeros(3, 5)
    def forward(self, x):
        return x @ self.w @ self.w.T
"""
    (path := tmp_path / "net.py").write_bytes(source)
    mutant = Mutant(str(path), "Net.forward", planted(source, "forward")["transpose"], "")
    assert mutants.new_codes(mutant, is_annotated=False) == {"shape"}


@pytest.mark.parametrize(
    ("text", "shape", "is_wrong"),
    [
        ("(b, 2*s)", [2, 6], False),
        ("(b, 2*s)", [2, 7], True),
        ("(s, b)", [2, 3], True),
        ("(b,)", [2, 3], True),
        ("(..., s)", [5, 7, 3], False),
        ("(*batch, 4)", [5], True),
        ("(?, ?)", [5, 7], False),
        ("(b,) | (b, s)", [2, 3], False),
        ("None", [2], True),
        ("?", [2], False),
    ],
)
def test_a_run_contradicts_a_rank_a_number_or_a_name(text, shape, is_wrong):
    shown = {
        n: Shown(Span(None, n, 1, n, 1), t, True, True) for n, t in enumerate(["(b, s)", text])
    }
    trace = Trace("", [(0, [2, 3]), (1, shape)])
    assert [line for line, _ in shapes.contradictions(trace, shown)] == [1] * is_wrong
