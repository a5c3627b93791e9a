"""A slow function is first answered without its calls. Nothing that is shown blinks."""

import pytest

from dimtensor.tools.lsp import workspace
from dimtensor.tools.lsp.texts import Buffer, Text
from dimtensor.tools.settings import Flags

TEXT = """\
import numpy as np
def make():
    x = np.ones((2, 3))
    return x
def f():
    a = make()
    b = a @ a
    c = np.ones(5)
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Gives, for each view of a text, the lines of its findings and the shapes in `f`."""
    monkeypatch.setattr(workspace, "FIRST_STEPS", 0)
    path, views = tmp_path / "a.py", []
    space = workspace.Workspace(Flags(), "utf-16", lambda v, _: views.append(v), lambda: False)

    def edit(text):
        views.clear()
        space.take_up({str(path): Buffer(str(path), (Text(path.as_uri(), text),))})
        while space.step():
            pass
        return [
            (
                [finding.span.line for finding in view.findings],
                [one.text for one in view.shapes if one.is_tensor and one.span.line > 5],
            )
            for view in views
        ]

    assert edit(TEXT) == [([7], ["(2, 3)", "(5,)"])]
    return edit


def test_the_first_answer_only_adds(edit):
    views = edit(f"{TEXT}    d = c[1:]\n    e = c + d\n    g = a.T\n")
    assert views[0] == ([7, 10], ["(2, 3)", "(5,)", "(4,)"])
    assert views[-1] == ([7, 10], ["(2, 3)", "(5,)", "(4,)", "(3, 2)"])


def test_a_finding_on_the_edited_line_waits_for_the_calls(edit):
    assert {tuple(lines) for lines, _ in edit(TEXT.replace("b =", "z ="))} == {(7,)}
    assert {tuple(lines) for lines, _ in edit(TEXT.replace("@ a", "@ a.T"))} == {()}
