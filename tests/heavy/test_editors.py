"""Real clients of the language server. These tests fail if `nvim` or `npm` is missing."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

from tests.heavy.environments import output
from typing_tests.running import ROOT

VISIT = Path(__file__).with_name("neovim_visit.lua")


def program(name):
    found = shutil.which(name)
    assert found, f"{name} is not on PATH: .ci/run shows how to get it"
    return found


def test_neovim_with_the_lines_that_the_manual_shows(tmp_path):
    page = (ROOT / "docs" / "editors.md").read_text(encoding="utf-8")
    (settings,) = re.findall(r"```lua\n(.*?)```", page, re.DOTALL)
    (tmp_path / "init.lua").write_text(settings)
    (tmp_path / "pyproject.toml").touch()
    source = (ROOT / "examples" / "plain_pytorch.py").read_text()
    buggy = "return self.out(y.reshape(b, s, d))"
    (tmp_path / "model.py").write_text(source.replace(buggy, f"'é𝑥'; {buggy}"), "utf-8")
    homes = {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    output(
        *(program("nvim"), "--headless", "-n", "-u", "init.lua", "-l", VISIT),
        cwd=tmp_path,
        PATH=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        PYTHONPATH=str(ROOT),
        **homes,
    )
    seen = json.loads((tmp_path / "seen.json").read_text("utf-8"))
    assert seen["marked"] == [["shape-reshape", "y.reshape(b, s, d)"]]
    assert any("scores =" in line and "(b, heads, s, s)" in hint for line, hint in seen["hints"])
    assert "scores: (b, heads, s, s)" in seen["hover"] and "s is axis 1 of x" in seen["hover"]
    assert seen["fixed"].endswith("; return self.out(y.transpose(1, 2).reshape(b, s, d))")
    assert "matmul" in seen["typed"]
    assert seen["exit"] == 0


def test_the_vs_code_extension_passes_its_tests_and_builds(tmp_path):
    built = shutil.ignore_patterns("node_modules", "dist", "*.vsix")
    folder = shutil.copytree(ROOT / "editors" / "vscode", tmp_path / "vscode", ignore=built)
    assert re.search(r"\bpass [1-9]", output(program("npm"), "test", cwd=folder))
    output(program("npm"), "--prefix", "vscode", "run", "vsix", cwd=tmp_path)
    with zipfile.ZipFile(folder / "dimtensor.vsix") as archive:
        manifest = json.loads(archive.read("extension/package.json"))
        assert b"textDocument/inlayHint" in archive.read(f"extension/{manifest['main']}")
        assert b"vscode-languageclient" in archive.read("extension/dist/NOTICES.txt")
