"""A layer's summary spares its later runs, and changes no finding."""

import textwrap
from collections import Counter
from unittest import mock

import pytest

from dimtensor.analysis.language import functions, summaries
from tests.analysis.marks import analyse, differences

LAYERS = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, width, inner, out):
        super().__init__()
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, out)
    def forward(self, x, scale=None):
        h = self.up(x)
        if scale is not None:
            h = h * scale
        return self.down(h.relu())

class Stage(nn.Module):
    def __init__(self, channels, stride):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, stride, 1)
    def forward(self, x):
        return self.conv(x).relu()

class Pool(nn.Module):
    def forward(self, x, keep=False):
        return x.mean(1, keepdim=keep)

class Model(nn.Module):
    def __init__(self, vocab, width=8, inner=32, classes=3):
        super().__init__()
        self.embed, self.pool = nn.Embedding(vocab, width), Pool()
        self.block, self.head = Block(width, inner, width), Block(width, inner, classes)
        self.same, self.half = Stage(width, 1), Stage(width, 2)
        self.extra = nn.Parameter(torch.ones(width))
    def forward(self, ids):
        x = self.embed(ids)
"""
OUTER = """
class Outer{0}(nn.Module):
    def __init__(self, vocab, width, inner, classes):
        super().__init__()
        self.model = Model(vocab, width, inner, classes)
    def forward(self, ids):
        return self.model(ids)
"""


def check(body, rest=""):
    """The source and its report, and how often each class's `forward` was run."""
    source, runs, run = LAYERS + textwrap.indent(body, " " * 8) + rest, Counter(), functions.run

    def counted(m, frame, node):
        runs[frame.scope.function.owner.name] += node.name == "forward"
        return run(m, frame, node)

    with mock.patch.object(summaries, "MIN_STEPS", 0), mock.patch.object(functions, "run", counted):
        return source, analyse("/model.py", source), runs


def test_inner_layers_are_not_run_again_for_each_class_around_them():
    body = "return self.head(x + self.block(x))  # S: (..., classes)\n"
    source, report, runs = check(body, "".join(map(OUTER.format, range(5))))
    assert not differences(source, report)
    assert [shown.text for shown in report.shapes[-5:]] == ["(..., classes)"] * 5
    assert runs["Block"] == check(body)[2]["Block"] and runs["Outer0"] == 2


def test_a_layer_with_defaults_is_run_as_its_first_caller_calls_it():
    """Its own check has to allow for a `scale`, and so sees less."""
    own = check("return x")[2]["Block"]
    assert check("return self.block(self.block(x))")[2]["Block"] == own + 1


def test_a_summary_names_the_axes_that_its_run_did():
    """Only an axis that the code speaks of counts for `shape-reshape`."""
    flat = "self.model(ids).view(3, -1)  # E: shape-reshape"
    outers = "".join(map(OUTER.format, range(3))).replace("self.model(ids)", flat)
    outers = outers.replace("inner, classes)\n", "inner, 3)\n")
    source, report, runs = check("batch, length, _ = x.shape\nreturn self.head(x)\n", outers)
    assert not differences(source, report) and runs["Model"] < 8


@pytest.mark.parametrize(
    "body",
    [
        "x = self.block(x)\nreturn self.block(x.mT)  # E: shape: in Block.forward",
        "x = self.block(x)\nreturn self.block(x, self.extra)  # E: shape: in Block.forward",
        "x = self.block(x)\nreturn self.block(self.head(x))  # E: shape: in Block.forward",
        "x = x + self.block(x)\nreturn x + self.head(x)  # E: shape",
        "b, s, d = x.shape\ny = self.pool(x)\nreturn x - self.pool(x, True)",
        "b, s, d = x.shape\ny = self.pool(x, True)\nb, s, d = self.pool(x).shape  # E: shape",
        "b, h, w, d = x.shape\nx = x.permute(0, 3, 1, 2)\nx = x + self.same(x)\n"
        "return self.half(x) + x[:, :, ::2, ::2]",
    ],
)
def test_a_summary_stands_only_for_a_like_layer_on_like_arguments(body):
    source, report, _ = check(body)
    assert not differences(source, report)


def test_a_summary_at_one_rank_does_not_stand_for_an_input_of_another():
    rest = """
class Images(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = Norm(width)
    def forward(self, x):
        return self.norm(x).permute(0, 3, 1, 2)

class Twice(Images):
    def forward(self, x):
        return self.norm(x).permute(0, 3, 1, 2).permute(0, 2, 1)  # E: shape
"""
    norm = """
class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
    def forward(self, x):
        return self.norm(x)
"""
    source, report, _ = check("return x", norm + rest)
    assert not differences(source, report)


def test_a_summary_does_not_stand_for_a_tuple_of_another_length():
    rest = """
class Fill(nn.Module):
    def forward(self, shape):
        return torch.ones(*shape)

class Kernels(nn.Module):
    def __init__(self, rows, columns, taps):
        super().__init__()
        self.fill, self.flat, self.deep = Fill(), (rows, columns), (rows, columns, taps)
    def forward(self, x):
        return self.fill(self.flat).T, self.fill(self.deep).permute(2, 0, 1), x.transpose(0, 1)
"""
    source, report, _ = check("return x", rest)
    assert not differences(source, report)


IMAGES = """
class Images{0}(nn.Module):
    def forward(self, pixels):
        return pixels.transpose(0, 3){1}
"""
SCALARS = """
class Scalars(nn.Module):
    def forward(self, pixels):
        if pixels.dim() % 7:
            raise ValueError
        return pixels
"""


def test_the_rank_that_passed_for_a_name_is_tried_first():
    _, _, runs = check("return x", IMAGES.format(1, "") + IMAGES.format(2, ""))
    assert runs["Images2"] == runs["Images1"] - 1


def test_the_rank_that_passed_for_a_name_changes_no_finding():
    wrong = IMAGES.format(2, " + pixels.transpose(1, 3)")
    reports = [check("return x", first + wrong)[1] for first in ("", IMAGES.format(1, ""), SCALARS)]
    errors = [[one.message for one in r.findings if one.code == "shape"] for r in reports]
    assert len(errors[0]) == 1 and errors[0] == errors[1] == errors[2]
