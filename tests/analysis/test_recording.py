"""The value at each expression, which is recorded only on demand."""

from dimtensor.analysis.project import Project
from dimtensor.analysis.state.display import shape_text
from dimtensor.analysis.state.values import Array

SOURCE = """\
import torch
from jaxtyping import Float

def helper(y):
    return y.T

def scores(x: Float[torch.Tensor, "n d"], steps):
    for row in x:
        x = x + row
    left, right = x, helper(x)
    return (left @ right).sum(0) + x
"""


def shape(m, node, value):
    return shape_text(m, value.dims) if type(value) is Array else None


def test_each_expression_target_and_parameter_has_its_value(tmp_path):
    (path := tmp_path / "model.py").write_text(SOURCE)
    report, lines = Project().check(path, shape), SOURCE.split("\n")
    found = {
        (at.line, lines[at.line - 1][at.column - 1 : at.end_column - 1]): set(kept)
        for at, kept in report.values.items()
    }
    assert found[7, 'x: Float[torch.Tensor, "n d"]'] == {"(n, d)"}
    assert found[8, "row"] == {"(d,)"}
    assert found[10, "right"] == found[10, "helper(x)"] == {"(d, n)"}
    assert found[11, "left @ right"] == {"(n, n)"}
    assert "(d, n)" not in found.get((5, "y.T"), ()), "a callee has no caller's shapes"
    plain = Project().check(path)
    assert (plain.findings, plain.shapes, plain.values) == (report.findings, report.shapes, {})
    assert plain.findings
