import pytest

from tests.lsp.editor import Editor


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("editor"))
    yield editor
    assert editor.end() == 0


@pytest.fixture
def editor(running, tmp_path):
    """One server for most tests, each with a workspace folder of its own."""
    folders = [{"uri": tmp_path.as_uri(), "name": tmp_path.name}]
    running.notify("workspace/didChangeWorkspaceFolders", event={"added": folders, "removed": []})
    running.folder = tmp_path
    running.write({"pyproject.toml": ""})
    running.request("dimtensor/idle")
    running.heard.clear()
    yield running
    for name in [*running.texts]:
        running.close(name)
    running.notify("workspace/didChangeWorkspaceFolders", event={"added": [], "removed": folders})
