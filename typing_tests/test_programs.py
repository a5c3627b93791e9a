"""A quick slice of the random programs, and a check that their judge can fail."""

from dataclasses import replace

import numpy as np
import pytest

from dimtensor.analysis.findings import Finding
from dimtensor.analysis.project import Project
from typing_tests.programs import audit, shown
from typing_tests.programs.judge import Report, check
from typing_tests.programs.revealed import admits


def test_mypy_agrees_with_running(tmp_path):
    report = Report()
    check(range(100), tmp_path, report)
    assert not report.failures, "\n\n".join(report.failures)
    # A plugin that called everything Dyn would have no failures.
    counts = report.counts
    assert counts["types with no Dyn"] > 0.5 * counts["types"]
    assert counts["faults with static shapes flagged"] > 0.8 * counts["faults with static shapes"]


@pytest.mark.parametrize("library", ["dimtensor", "numpy"])
def test_the_analysis_agrees_with_running(library):
    audit.assert_agreement(library, 200)


@pytest.mark.parametrize(
    ("lie", "failure"),
    [
        (lambda said: said.shapes.clear(), "no shape is shown"),
        (lambda said: said.shapes.extend([replace(s, text="(99,)") for s in said.shapes]), "wrong"),
        (
            lambda said: said.findings.append(Finding(said.shapes[-1].span, "shape", "a lie")),
            "false error: a lie",
        ),
    ],
)
def test_a_wrong_analysis_is_found_out(monkeypatch, lie, failure):
    def check(project, path, honest=Project.check):
        lie(said := honest(project, path))
        return said

    monkeypatch.setattr(Project, "check", check)
    assert any(failure in str(audit.check([seed]).failures) for seed in range(1, 60, 3))


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Tensor[B, Const[3]]", ("IntTensor", (6, 3)), ("Tensor", (3, 6))),
        ("IntTensor[Dyn]", ("IntTensor", (9,)), ("Tensor", (9,))),
        ("Tensor[*Bs, Div[B, Const[2]]]", ("Tensor", (2, 5, 3)), ("Tensor", (5, 3))),
        ("Tensor[*tuple[Dyn, ...], B]", ("Tensor", (6,)), ("Tensor", ())),
        ("Tensor[()] | Tensor[B]", ("Tensor", ()), ("Tensor", (5,))),
        ("Tensor[Div[B, Const[4]]] | Tensor[B]", ("Tensor", (6,)), ("Tensor", (1,))),
        ("Size[FloorDiv[Add[B, Const[1]], Const[2]]]", 3, 4),
    ],
)
def test_revealed_types_are_read(text, right, wrong):
    sizes = {"B": 6, "Bs": (2, 5)}
    assert admits(text, sizes, right)
    assert not admits(text, sizes, wrong)


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("(B, 3)", (6, 3), (3, 6)),
        ("(?,)", (9,), ()),
        ("(*Bs, B/2)", (2, 5, 3), (5, 3)),
        ("(*Bs)", (2, 5), (2,)),
        ("(..., B)", (6,), (6, 1)),
        ("() | (B,)", (), (5,)),
        ("((B or n)+1, 2*n//3)", (5, 2), (6, 2)),
        ("(x.shape[-2], -n+B)", (7, 2), (8, 2)),
        ("(B,) | None", None, (5,)),
        ("(B,)", (6,), None),
        ("(B,), (B,)", None, (6,)),
    ],
)
def test_shown_shapes_are_read(text, right, wrong):
    sizes, scopes = {"B": 6, "Bs": (2, 5)}, [{"n": 4}, {"x": np.ones((7, 8))}]
    assert shown.admits(text, right, sizes, scopes)
    assert not shown.admits(text, wrong, sizes, scopes)
