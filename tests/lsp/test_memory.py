"""Edits leave nothing behind. `make bench` measures the whole process over 10,000."""

import ast
import gc
import sys
from collections import Counter

from dimtensor.analysis.reading.reads import Part
from dimtensor.analysis.state.values import Class, Function, Module
from dimtensor.tools.lsp import garbage
from dimtensor.tools.lsp.pages import Page
from dimtensor.tools.lsp.texts import Buffer, Text
from dimtensor.tools.lsp.workspace import Workspace
from dimtensor.tools.settings import Flags

TEXT = """\
import numpy as np
from helper import make
SIZE_{0} = 3
class Holder_{0}:
    def get(self):
        return make() @ np.ones((SIZE_{0}, 2))
"""


def test_the_trees_and_values_of_old_texts_are_let_go(tmp_path):
    (tmp_path / "helper.py").write_text("import numpy as np\nmake = lambda: np.ones((2, 4))")
    path, views, counts = tmp_path / "a.py", [], []
    workspace = Workspace(Flags(), "utf-16", lambda view, _: views.append(view), lambda: False)
    for count in range(40):
        text = Text(path.as_uri(), "\n" * (count % 2) + TEXT.format(count))
        workspace.take_up({str(path): Buffer(str(path), (text,))})
        while workspace.step():
            pass
        assert [finding.code for finding in views.pop().findings] == ["shape"]
        views.clear()
        if count in (9, 39):
            gc.collect()
            kinds = (ast.AST, Part, Class, Function, Module, Page, Text)
            counts.append(Counter(type(o) for o in gc.get_objects() if issubclass(type(o), kinds)))
    assert not counts[1] - counts[0]


def test_what_was_left_out_of_collections_is_collected_in_the_end(monkeypatch):
    monkeypatch.setattr(garbage, "WHEN_IDLE", 0)
    monkeypatch.setattr(garbage, "MAX_SCANNED", 1000)
    gone = []

    class Loop(list):
        def __del__(self):
            gone.append(True)

    try:
        collector, loop = garbage.Collector(), Loop()
        loop.append(loop)
        collector.tidy(is_idle=True)
        del loop
        collector.tidy(is_idle=True)
        assert not gone
        kept = [[] for _ in range(gc.get_freeze_count() + 2000)]
        collector.tidy(is_idle=True)
        assert gone and kept
    finally:
        gc.unfreeze()
        gc.enable()


def test_a_collection_holds_nothing_that_another_thread_is_building(monkeypatch):
    """Python cannot finish a tuple to which there is a second reference."""
    monkeypatch.setattr(garbage, "WHEN_IDLE", 0)
    monkeypatch.setattr(garbage, "MAX_SCANNED", 1000)
    witness, holders = [], []
    try:
        collector, usual = garbage.Collector(), sys.getrefcount(witness)
        # Another thread may get its turn after any call.
        sys.setprofile(lambda *_: holders.append(sys.getrefcount(witness)))
        collector.tidy(is_idle=True)
    finally:
        sys.setprofile(None)
        gc.unfreeze()
        gc.enable()
    assert set(holders) == {usual}
