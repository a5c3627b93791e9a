"""Findings, hints and hovers, as one types."""

import os
import random
import subprocess
import sys

import pytest

from dimtensor.analysis.project import Project
from dimtensor.tools.command import main
from tests.analysis import test_live
from tests.lsp.editor import ROOT, WHOLE, Editor
from tests.tools.folders import BUG, CLEAN, HEAD, USER, WRONG, helper

MODEL = """\
import xformers
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads: int = 8):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        b, s, d = x.shape
        qkv = self.qkv(x).view(b, s, 3, self.heads, d // self.heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1)
        mixed = xformers.mix(scores)
        y = scores.softmax(dim=-1) @ v
        return self.out(y.reshape(b, s, d))
"""


def test_a_finding_comes_and_goes_in_unsaved_text(editor):
    editor.write({"model.py": ""})
    editor.open("model.py", MODEL)
    (found,) = editor.answer("model.py")
    assert (found["code"], found["severity"], found["source"]) == ("shape-reshape", 1, "dimtensor")
    assert found["message"].endswith("call .transpose(1, 2) first")
    assert editor.covered("model.py", found["range"]) == "y.reshape(b, s, d)"
    editor.replace("model.py", "y.reshape", "y.transpose(1, 2).reshape")
    assert editor.answer("model.py") == editor.diagnostics("model.py") == []
    editor.replace("model.py", "k.transpose(-2, -1)", "k")
    assert [one["code"] for one in editor.answer("model.py")] == ["shape"]
    editor.close("model.py")
    assert editor.diagnostics("model.py") == []


def test_hints_give_each_assignment_and_return(editor):
    editor.open("model.py", MODEL.replace("y.reshape", "y.transpose(1, 2).reshape"))
    assert [*editor.hints("model.py").items()][1:] == [
        ("q, k, v = qkv.permute(2, 0, 3, 1, 4)", "each (b, heads, s, width/heads)"),
        ("scores = q @ k.transpose(-2, -1)", "(b, heads, s, s)"),
        ("y = scores.softmax(dim=-1) @ v", "(b, heads, s, width/heads)"),
        ("return self.out(y.transpose(1, 2).reshape(b, s, d))", "(b, s, width)"),
    ]


def test_hover_tells_where_sizes_came_from_or_why_not(editor):
    editor.open("model.py", MODEL)
    assert editor.hover("model.py", "q ^@ k") == [
        "q @ k.transpose(-2, -1): (b, heads, s, s)",
        "",
        "b is axis 0 of x",
        "heads is a parameter of __init__, 8 by default",
        "s is axis 1 of x",
    ]
    for marked, first in {
        "q, ^k, v": "k: (b, heads, s, width/heads)",
        "k.tra^nspose": "k.transpose(-2, -1): (b, heads, width/heads, s)",
        "d /^/ self.heads": "d // self.heads: width//heads",
        "reshape(b, s, ^d)": "d: width",
        "qkv(^x)": "x: (b, s, d)",
    }.items():
        assert editor.hover("model.py", marked)[0] == first
    assert editor.hover("model.py", "mi^xed") == [
        "mixed: ?",
        "",
        "not known: xformers.mix comes from xformers, which has no rules",
    ]
    for marked in ("^nn.Linear", "cl^ass", "permute(^2"):
        assert editor.hover("model.py", marked) is None


def test_text_in_a_hover_stays_text(editor):
    editor.open("a.py", 'def f(d):\n    return d["```\\n[x](y)<b>\x1b````"]\n')
    contents = editor.ask("hover", "a.py", position=editor.at("a.py", "d^["))["contents"]
    first, *inside, last = contents["value"].split("\n")
    assert (contents["kind"], first, last) == ("markdown", "`````text", "`````")
    assert "[x](y)<b>" in inside[0] and "\x1b" not in inside[0] and "`````" not in "".join(inside)


def test_half_typed_code_keeps_the_last_good_results(editor):
    editor.open("model.py", MODEL)
    hints, start = editor.hints("model.py"), MODEL.index("        scores = ")
    editor.replace("model.py", "", "        \n", start)
    for place, key in enumerate('z = q.sum(dim=-1, dtype="float")'):
        editor.replace("model.py", "", key, start + 8 + place)
        if "(" in (typed := editor.texts["model.py"][start:].split("\n")[0]) and key != ")":
            old, note = editor.answer("model.py")
            assert editor.covered("model.py", old["range"]) == "y.reshape(b, s, d)"
            assert (note["code"], note["severity"]) == ("syntax", 3)
            assert hints.items() <= editor.hints("model.py").items()
    assert editor.hints("model.py")[typed.strip()] == "(b, heads, s)"
    editor.replace("model.py", "import xformers", "import xformers\n\nif (")
    assert editor.hover("model.py", "^scores.softmax")[0] == "scores: (b, heads, s, s)"
    assert editor.actions("model.py", "^y.reshape") == {}


def test_a_long_script_is_answered_from_its_start_and_then_in_full(editor):
    editor.open("a.py", f"{HEAD}x = np.ones((2, 3))\ny = x.T\n{'pass;' * 30}\nz = x @ np.ones(3)\n")
    assert editor.found("a.py") == []
    editor.replace("a.py", "(2, 3)", "(2, 4)")
    assert editor.answer("a.py") == []
    assert editor.found("a.py") == [(5, "shape")]
    assert [*editor.hints("a.py").values()] == ["(2, 4)", "(4, 2)"]


def test_a_file_that_is_opened_broken_has_the_commands_error(editor):
    editor.open("a.py", BUG + "z = (")
    assert [(one["code"], one["severity"]) for one in editor.answer("a.py")] == [("syntax", 1)]
    assert editor.hints("a.py") == {} and editor.hover("a.py", "^y") is None
    editor.replace("a.py", "z = (", "")
    assert editor.found("a.py") == [(2, "shape")]


def test_dependants_follow_unsaved_text_whether_open_or_not(editor):
    far = USER.replace("helper", "kit")
    files = {"helper.py": helper(4), "kit/__init__.py": "from helper import (\n    make,\n)"}
    editor.write(files | {"open.py": USER, "far.py": far, "other.py": BUG})
    editor.open("helper.py", helper(4))
    editor.open("open.py", USER + "z = make()\n")
    assert editor.found("open.py") == [] and editor.hints("open.py")["z = make()"] == "(2, 4)"
    editor.replace("helper.py", "4", "3")
    assert editor.found("open.py") == editor.found("far.py") == [(3, "shape")]
    assert editor.found("other.py") == []
    assert "workspace/inlayHint/refresh" in [message["method"] for message in editor.heard]
    assert editor.hints("open.py")["z = make()"] == "(2, 3)"
    editor.replace("helper.py", "return", "return (")
    assert editor.found("far.py") == [(3, "shape")]
    editor.close("helper.py")
    assert editor.found("open.py") == editor.found("far.py") == []


def test_changes_on_disk_are_seen(editor):
    editor.open("a.py", USER)
    for text, expected in [
        (helper(3), [(3, "shape")]),
        (helper(4), []),
        (helper(3), [(3, "shape")]),
    ]:
        editor.write({"helper.py": text})
        assert editor.found("a.py") == expected
    os.remove(editor.folder / "helper.py")
    editor.notify("textDocument/didSave", textDocument={"uri": editor.uri("a.py")})
    assert editor.found("a.py") == []


def test_changes_on_disk_that_the_editor_does_not_report(editor):
    editor.open("a.py", USER)
    assert editor.found("a.py") == []
    (editor.folder / "helper.py").write_text(helper(3))
    editor.replace("a.py", "y =", "z =")
    assert editor.found("a.py") == [(3, "shape")]
    (editor.folder / "helper.py").write_text(helper(4))
    assert editor.hover("a.py", "^make() @") == ["make(): (2, 4)"]
    assert editor.found("a.py") == []


def test_a_dependant_in_another_folder_of_the_workspace(editor, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    paths = f"search-paths = [{str(editor.folder)!r}]"
    (other / "pyproject.toml").write_text(f"[tool.dimtensor]\n{paths}\n")
    (user := other / "user.py").write_text(USER)
    folders = [{"uri": other.as_uri(), "name": "other"}]
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": folders, "removed": []})
    editor.open("helper.py", helper(4))
    editor.found("helper.py")
    editor.replace("helper.py", "4", "3")
    assert editor.found(user.as_uri()) == [(3, "shape")]
    editor.notify("workspace/didChangeWorkspaceFolders", event={"added": [], "removed": folders})


def test_answers_far_from_an_edit_are_for_the_newest_text(tmp_path):
    """This editor cannot be told to ask for the hints again."""
    editor = Editor(tmp_path, is_plain=True)
    users = "".join(f"def use_{n}():\n    return make().T\n" for n in range(30))
    editor.open("a.py", f"{helper(2)}{users}def last():\n    return make() @ make()\n")
    assert editor.found("a.py") == []
    editor.replace("a.py", "2, 2", "2, 3")
    at = editor.at("a.py", "^make() @")
    where, context = {"start": at, "end": at}, {"diagnostics": []}
    first, _ = editor.ask("codeAction", "a.py", range=where, context=context)
    assert first["title"] == "Add .mT to make()"
    editor.replace("a.py", "2, 3", "2, 7")
    assert editor.hints("a.py")["return make().T"] == "(7, 2)"
    assert editor.end() == 0


def test_a_byte_order_mark_takes_a_column(editor):
    line = "\ufeffimport numpy as np; x = np.ones((2, 3)); y = x - x.mean(0)"
    editor.open("a.py", line)
    editor.replace("a.py", "(0)", "(1)")
    (found,) = editor.diagnostics("a.py")
    assert editor.covered("a.py", found["range"]) == "x - x.mean(1)"
    assert editor.hover("a.py", "; ^y =") is not None and editor.hover("a.py", ";^ y =") is None
    fixed = editor.actions("a.py", "^y =")["Add keepdims=True"]
    assert fixed == line.replace("(0)", "(1, keepdims=True)")


def test_settings_ignores_and_the_baseline_apply(editor, capsys):
    editor.write({"a.py": BUG, "libs/helper.py": helper(3)})
    main(["check", "--write-baseline", "--no-cache", str(editor.folder)])
    lines = f"x = {WRONG.replace('2', '7')}\nz = {WRONG} + 1  # dimtensor: ignore\n"
    editor.open("a.py", BUG + lines)
    editor.open("b.py", USER)
    assert (editor.found("a.py"), editor.found("b.py")) == ([(3, "shape")], [])
    for table, a, b in [
        ('search-paths = ["libs"]', [(3, "shape")], [(3, "shape")]),
        ('search-paths = ["libs"]\nexclude = ["a.py"]', [], [(3, "shape")]),
        ('disable = ["shape"]', [], []),
        ('disable = ["shap"]', [(1, "settings")], [(1, "settings")]),
        ("", [(3, "shape")], []),
    ]:
        editor.write({"pyproject.toml": f"[tool.dimtensor]\n{table}\n"})
        assert (editor.found("a.py"), editor.found("b.py")) == (a, b), table


def test_a_text_without_a_file_is_checked(editor):
    editor.open("untitled:Untitled-1", BUG)
    assert editor.found("untitled:Untitled-1") == [(2, "shape")]


def test_after_a_burst_of_random_edits_it_shows_what_the_command_finds(editor):
    files, rng = test_live.FILES, random.Random(0)
    editor.write(files)
    for name, text in files.items():
        editor.open(name, text)
    for _ in range(4):
        for name in rng.choices([*files], k=12):
            old = editor.texts[name]
            new = test_live.edited(old, rng)
            editor.replace(name, old, new if test_live.parsed(name, new) else files[name])
        unsaved = {str(editor.folder / name): editor.texts[name] for name in files}
        for name in files:
            cold = Project([str(editor.folder)], unsaved).check(editor.folder / name)
            shown = [
                (d["range"]["start"]["line"] + 1, d["message"]) for d in editor.diagnostics(name)
            ]
            assert shown == [
                (f.span.line, f.message) for f in cold.findings if f.code != "shape-dyn"
            ]
            labels = [hint["label"] for hint in editor.ask("inlayHint", name, range=WHOLE)]
            assert labels == [f" # {shown.text}" for shown in cold.shapes if shown.is_tensor]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_positions_after_other_scripts(tmp_path, encoding):
    editor = Editor(tmp_path, encoding)
    assert editor.capabilities["positionEncoding"] == encoding
    line = "s = 'é中😀\u2028\x0c\x85'; größe = np.ones((2, 3)); y = größe - größe.sum(0)"
    editor.open("ü ß.py", f"# coding: latin-1\r\n\x0c\r\n{HEAD}{line}\r\n")
    assert editor.hints("ü ß.py")[line] == "(2, 3)"
    editor.replace("ü ß.py", "sum(0)", "sum(1)")
    (found,) = editor.diagnostics("ü ß.py")
    assert editor.covered("ü ß.py", found["range"]) == "größe - größe.sum(1)"
    hover = editor.ask("hover", "ü ß.py", position=editor.at("ü ß.py", "y = größ^e"))
    assert editor.covered("ü ß.py", hover["range"]) == "größe"
    assert "sum(1, keepdims=True)\r\n" in editor.actions("ü ß.py", "^y =")["Add keepdims=True"]
    assert editor.end() == 0


def test_the_projects_code_is_never_run(tmp_path):
    """The server is started in the project, by an editor that declares no capabilities."""
    trap = f"open({str(tmp_path / 'trace')!r}, 'w')\n"
    names = "pygls lsprotocol attrs cattrs asyncio json difflib numpy torch sitecustomize conftest"
    for name in (*names.split(), "helper", "ujson", "orjson", "exceptiongroup"):
        (tmp_path / f"{name}.py").write_text(trap + helper(3))
    (site := tmp_path / ".venv/lib/python3.13/site-packages").mkdir(parents=True)
    (site / "run.pth").write_text(f"import os; {trap}")
    (python := tmp_path / ".venv/bin/python").parent.mkdir()
    python.write_text(f"#!/bin/sh\ntouch {tmp_path / 'trace'}\n")
    python.chmod(0o755)
    editor = Editor(tmp_path, is_plain=True)
    editor.open("a.py", f"{USER}import dimtensor as dt\nz = dt.zeros((2, 3))\n{trap}")
    assert editor.found("a.py") == [(3, "shape")]
    contents = editor.ask("hover", "a.py", position=editor.at("a.py", "^z = "))["contents"]
    assert contents == {"kind": "plaintext", "value": "z: (2, 3)"}
    assert editor.end() == 0 and not (tmp_path / "trace").exists()


FAULTY = """
import sys
from dimtensor.analysis import project
from dimtensor.tools.command import main
def failing(source, seen, shapes=project._shapes):
    return 1 / 0 if "fails" in source.text else shapes(source, seen)
project._shapes = failing
sys.exit(main(["lsp"]))
"""


def test_a_fault_in_one_file_does_not_end_the_server(tmp_path):
    editor = Editor(tmp_path, start=("-c", FAULTY))
    hostile = {"deep.py": "x = " + "-" * 100_000 + "1", "sum.py": "x = a" + " + a" * 2500}
    for name, text in {"a.py": CLEAN, **hostile, "nul.py": "\0\ud800", "b.py": BUG}.items():
        editor.open(name, text)
    assert editor.found("a.py") == []
    editor.replace("a.py", "y =", "fails =")
    editor.send(method="textDocument/didChange", params={"textDocument": 1})
    assert (editor.found("a.py"), editor.found("b.py")) == ([(1, "internal")], [(2, "shape")])
    assert [editor.found(name)[0][1] for name in (*hostile, "nul.py")] == [
        "limit",
        "limit",
        "syntax",
    ]
    editor.replace("a.py", "fails =", "y =")
    assert editor.found("a.py") == []
    editor.process.stdin.close()
    assert editor.process.wait(60) == 1, "it ends with its editor"


@pytest.mark.parametrize(
    "lack",
    ["sys.modules['pygls'] = None", "import importlib.metadata as m; m.version = lambda _: '1.3'"],
)
def test_without_a_new_pygls_it_says_what_to_install(lack):
    code = f"import sys; {lack}; from dimtensor.tools.command import main"
    command = [sys.executable, "-c", f"{code}; sys.exit(main(['lsp']))"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert 'pip install "pygls>=3"' in run.stderr
