"""`%load_ext dimtensor` in a real Jupyter kernel, on the cells that the manual shows."""

import re
import sys

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from typing_tests.running import ROOT

COLOUR = re.compile(r"\x1b\[[\d;]*m")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a cell, and gives its messages as pairs of a kind and a text."""
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(connection_file=str(folder / "kernel.json"))
    manager._kernel_spec = KernelSpec(
        argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        env={"IPYTHONDIR": str(folder), "PYTHONPATH": str(ROOT)},
    )
    manager.start_kernel(cwd=str(folder))
    client = manager.client()
    client.start_channels()

    def run(cell):
        messages = []
        client.execute_interactive(cell, output_hook=messages.append, timeout=120)
        kept = (m for m in messages if m["msg_type"] not in ("status", "execute_input"))
        return [
            (m["content"].get("name", m["msg_type"]), COLOUR.sub("", m["content"].get("text", "")))
            for m in kept
        ]

    try:
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_manuals_session(run):
    page = (ROOT / "docs" / "notebooks.md").read_text(encoding="utf-8")
    session = "".join(re.findall(r"```text\n(In \[.*?)```", page, re.DOTALL))
    cells = re.findall(r"(?m)^In \[\d+\]: (.*\n(?: +\.\.\.:.*\n)*)((?:(?!In \[).*\n)*)", session)
    assert len(cells) >= 4
    for cell, shown in cells:
        messages = run(re.sub(r"(?m)^ +\.\.\.: ?", "", cell))
        assert "error" not in dict(messages)
        assert "".join(text for _, text in messages).strip() == shown.strip()


def test_a_finding_comes_first_and_the_cell_still_runs(run):
    run("%reload_ext dimtensor\nimport numpy as np\nx = np.ones((7, 3))")
    messages = run("print('began', flush=True)\nx @ x")
    assert [kind for kind, _ in messages] == ["stderr", "stdout", "error"]
    assert "line 2: error: matmul: (7, 3) @ (7, 3)" in messages[0][1]


def test_markup_in_a_cell_stays_text(run):
    run("%reload_ext dimtensor\nimport numpy as np\nx = np.ones((7, 3))")
    cell = "y = x @ x  # <img src=a onerror=alert(1)> \x1b]8;;a\x07"
    messages = [*run(f"%%shapes\n{cell}"), *run(cell)[:-1]]
    assert {kind for kind, _ in messages} == {"stdout", "stderr"}
    assert sum("<img src=a onerror=alert(1)> \\x1b]8;;a\\x07" in text for _, text in messages) == 2
