"""A notebook's cells are checked as one script."""

import pytest

CELLS = {
    "cell:title": "# x @ y",
    "cell:a": "%matplotlib inline\nimport numpy as np\nx = np.ones((2, 3))",
    "cell:sql": "select (",
    "cell:b": "def f(a):\n    return a.T\ny = x - x.sum(1)\nz = f(x)",
}
LANGUAGES = {"cell:title": "markdown", "cell:sql": "sql"}


def cell(name):
    return {"kind": 1 if name == "cell:title" else 2, "document": name}


@pytest.fixture
def change(editor):
    """Opens the notebook, and sends changes to its cells."""
    about = {"uri": editor.uri("n.ipynb"), "version": 1}
    editor.notify(
        "notebookDocument/didOpen",
        notebookDocument=about | {"notebookType": "jupyter-notebook", "cells": [*map(cell, CELLS)]},
        cellTextDocuments=[editor.item(n, t, LANGUAGES.get(n, "python")) for n, t in CELLS.items()],
    )

    def change(**cells):
        editor.notify("notebookDocument/didChange", notebookDocument=about, change={"cells": cells})

    yield change
    closed = [{"uri": name} for name in editor.texts]
    editor.notify("notebookDocument/didClose", notebookDocument=about, cellTextDocuments=closed)
    editor.texts.clear()
    assert editor.found("cell:b") == []


def typed(editor, name, old, new):
    document, changes = editor.change(name, old, new)
    return [{"document": document, "changes": changes}]


def test_cells_have_findings_hints_hovers_and_fixes(editor, change):
    assert editor.capabilities["notebookDocumentSync"]
    assert [editor.found(name) for name in CELLS] == [[], [], [], [(3, "shape")]]
    assert editor.hints("cell:b")["z = f(x)"] == "(3, 2)"
    assert editor.hover("cell:b", "f(^x)") == ["x: (2, 3)"]
    assert editor.hints("cell:sql") == {} and editor.hover("cell:sql", "^select") is None
    assert "sum(1, keepdims=True)" in editor.actions("cell:b", "^y =")["Add keepdims=True"]
    change(textContent=typed(editor, "cell:a", "(2, 3)", "(3, 3)"))
    assert editor.found("cell:b") == [] and editor.hints("cell:b")["z = f(x)"] == "(3, 3)"


def test_a_half_typed_cell_keeps_what_it_defined(editor, change):
    editor.found("cell:b")
    change(textContent=typed(editor, "cell:a", "as np", "as np\nw = ("))
    assert (editor.found("cell:a"), editor.found("cell:b")) == ([(3, "syntax")], [(3, "shape")])
    change(textContent=typed(editor, "cell:b", "sum(1)", "sum(0)"))
    assert editor.found("cell:b") == []
    assert editor.hints("cell:a") == {"x = np.ones((2, 3))": "(2, 3)"}


def test_cells_come_and_go(editor, change):
    new = editor.item("cell:new", "x = x.T @ x\nx @ np.ones(2)")
    array = {"start": 2, "deleteCount": 0, "cells": [cell("cell:new")]}
    change(structure={"array": array, "didOpen": [new]})
    assert (editor.found("cell:new"), editor.found("cell:b")) == ([(2, "shape")], [])
    change(structure={"array": {"start": 2, "deleteCount": 1}, "didClose": [{"uri": "cell:new"}]})
    assert (editor.found("cell:new"), editor.found("cell:b")) == ([], [(3, "shape")])


def test_a_fix_may_lie_in_an_earlier_cell(editor, change):
    change(textContent=typed(editor, "cell:a", "3))", "3))\nm = x.sum(1)"))
    change(textContent=typed(editor, "cell:b", "x.sum(1)", "m"))
    at = editor.at("cell:b", "^y =")
    range, context = {"start": at, "end": at}, {"diagnostics": []}
    first, *_ = editor.ask("codeAction", "cell:b", range=range, context=context)
    (edited,) = first["edit"]["documentChanges"]
    assert edited["textDocument"]["uri"] == "cell:a"
    assert edited["edits"][0]["range"]["start"] == editor.at("cell:a", "sum(1^)")


def test_cells_are_moved(editor, change):
    new, order = editor.item("cell:new", "x = x.T @ x"), [cell("cell:b"), cell("cell:new")]
    change(
        structure={"array": {"start": 4, "deleteCount": 0, "cells": order[1:]}, "didOpen": [new]}
    )
    assert editor.found("cell:b") == [(3, "shape")]
    change(structure={"array": {"start": 3, "deleteCount": 2, "cells": order[::-1]}})
    assert editor.found("cell:b") == []
    same = {"start": 3, "deleteCount": 1, "cells": order[1:]}
    change(structure={"array": same, "didClose": [{"uri": "cell:new"}], "didOpen": [new]})
    assert (editor.found("cell:b"), editor.hints("cell:new")) == ([], {"x = x.T @ x": "(3, 3)"})
