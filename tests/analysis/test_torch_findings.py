"""What the analysis says of PyTorch code. tests/heavy/analysis compares it with PyTorch."""

import pytest

from dimtensor.analysis.project import Project

PRELUDE = """
import torch, torch.nn as nn, torch.nn.functional as F
from jaxtyping import Float, Int

def f(x: Float[torch.Tensor, "b s d"], ids: Int[torch.Tensor, "b s"], y: Float[torch.Tensor, "b"]):
    b, s, d = x.shape
    column = x.sum(2).mean(1, keepdim=True)
    return """


def analysed(expression):
    report = Project(unsaved={"/f.py": (PRELUDE + expression).encode()}).check("/f.py")
    findings = [finding for finding in report.findings if finding.code != "shape-dyn"]
    return findings, report.shapes[-1].text


@pytest.mark.parametrize(
    ("expression", "code", "advice"),
    [
        ("x - x.mean(-1)", "shape", "keepdim=True"),
        ("x.gather(-1, ids)", "shape", "index[..., None]"),
        ("x.permute(1, 2)", "shape", "use transpose"),
        ("x.repeat(2, 1)", "shape", "repeat_interleave"),
        ("x[:, ::-1]", "shape", "flip"),
        ("torch.stack([x, x[:, 0]])", "shape", "; cat joins"),
        ("nn.Conv1d(d, 4, 3)(x)", "shape", "is a transpose missing?"),
        ("nn.Linear(s, 4)(x)", "shape", "features go last"),
        ("F.cross_entropy(x, ids)", "shape", "the classes go on axis 1"),
        ("F.binary_cross_entropy(column, y)", "shape", "the target must be (b, 1)"),
        ("nn.GRU(d, 8, batch_first=True)(x, torch.zeros(1, s, 8))", "shape", "batch is second"),
        ("nn.MultiheadAttention(d, 2)(x, x, x, ids > 0)", "shape", "batch_first=False"),
        ("x.view(s, b, d)", "shape-reshape", ".transpose(0, 1)"),
        ("F.mse_loss(column, y)", "shape-broadcast", "to (b, b)"),
        ("nn.L1Loss()(x.sum((1, 2)).view(-1, 1), y)", "shape-broadcast", "to (b, b)"),
    ],
)
def test_a_bug_is_told_in_pytorchs_words(expression, code, advice):
    (finding,), _ = analysed(expression)
    assert finding.code == code
    assert advice in finding.message


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("F.mse_loss(x, x.mean(0), reduction='none')", "(b, s, d)"),
        ("F.l1_loss(y[:, None], y[None], reduction='none')", "(b, b)"),
        ("y.T", "(b,)"),
        ("x.T", "(d, s, b)"),
        ("column.squeeze()", "(b,)"),
        ("x[0, :, ids[0]]", "(s, s)"),
        ("x[..., None][0, :, ids[:, 0]]", "(s, b, 1)"),
        ("torch.cat([torch.empty(0), x], 1)", "(b, s, d)"),
        ("torch.cat(x.chunk(2, -1)[::-1], -1)", "(b, s, d)"),
        ("x.repeat(1, 1, 3).split(d, -1)", "(b, s, d), (b, s, d), (b, s, d)"),
        ("nn.Conv1d(s, 4, 3, padding=1)(x)", "(b, 4, d)"),
        ("x.clamp(min=torch.finfo(x.dtype).min)", "(b, s, d)"),
    ],
)
def test_what_pytorch_allows_is_no_finding(expression, shape):
    assert analysed(expression) == ([], shape)
