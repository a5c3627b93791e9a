"""A quick slice of the random programs, and a check that their judge can fail."""

import pytest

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


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Tensor[B, Literal[3]]", ("IntTensor", (6, 3)), ("Tensor", (3, 6))),
        ("IntTensor[Any]", ("IntTensor", (9,)), ("Tensor", (9,))),
        ("Tensor[*Bs, Div[B, Literal[2]]]", ("Tensor", (2, 5, 3)), ("Tensor", (5, 3))),
        ("Tensor[*tuple[Any, ...], B]", ("Tensor", (6,)), ("Tensor", ())),
        ("Tensor[()] | Tensor[B]", ("Tensor", ()), ("Tensor", (5,))),
        ("Tensor[Div[B, Literal[4]]] | Tensor[B]", ("Tensor", (6,)), ("Tensor", (1,))),
        ("Size[FloorDiv[Add[B, Literal[1]], Literal[2]]]", 3, 4),
    ],
)
def test_revealed_types_are_read(text, right, wrong):
    sizes = {"B": 6, "Bs": (2, 5)}
    assert admits(text, sizes, right)
    assert not admits(text, sizes, wrong)
