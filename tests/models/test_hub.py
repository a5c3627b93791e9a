"""from_pretrained against a hub of the tests' own, on a local port."""

import hashlib
import http.server
import json
import sys
import threading

import huggingface_hub.constants
import huggingface_hub.file_download
import pytest
from safetensors.numpy import save_file

from dimtensor import nn
from dimtensor.models import GPT2, Bert
from tests.models import tiny


class Hub(http.server.HTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.downloads, self.drops = root, [], False

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        parts = self.path.split("/")  # /owner/model/resolve/revision/file
        path = self.server.root / parts[2] / parts[-1]
        content = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if content else 404)
        if not content:
            absent = "Entry" if path.parent.is_dir() else "Repo"
            self.send_header("X-Error-Code", f"{absent}NotFound")
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.server.downloads += [self.path.rpartition("/")[2]] * ("/resolve/" in self.path)
        content = self.do_HEAD()
        drops = self.server.drops and self.path.endswith(".safetensors")
        self.wfile.write(content[:100] if drops else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
        # Older clients copy some of them when this module is imported.
        monkeypatch.setattr(huggingface_hub.file_download, name, value, raising=False)
    tiny.write(tmp_path / "tiny", "gpt2")
    (tmp_path / "tiny" / "pytorch_model.bin").write_bytes(b"not needed")
    yield server
    server.stop()


def test_only_what_is_needed_is_downloaded_and_then_works_offline(hub):
    online = GPT2.from_pretrained("tests/tiny").generate([[1]], max_new_tokens=3)
    assert hub.downloads == ["config.json", "model.safetensors"]
    hub.stop()
    assert GPT2.from_pretrained("tests/tiny").generate([[1]], max_new_tokens=3) == online


def test_shards_are_downloaded(hub):
    folder, tensors = hub.root / "tiny", tiny.weights("gpt2")
    (folder / "model.safetensors").unlink()
    shards = {key: f"{key[0]}.safetensors" for key in tensors}
    for shard in set(shards.values()):
        save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    model = GPT2.from_pretrained("tests/tiny")
    assert model.tokens.weight.tolist() == tensors["wte.weight"].tolist()


def test_the_wrong_architecture_is_refused_before_its_weights_are_downloaded(hub):
    with pytest.raises(nn.CheckpointError, match="a 'gpt2' model, not 'bert'; use GPT2"):
        Bert.from_pretrained("tests/tiny")
    assert hub.downloads == ["config.json"]


def test_a_model_with_only_pickled_weights(hub):
    (hub.root / "tiny" / "model.safetensors").unlink()
    with pytest.raises(nn.CheckpointError, match=r"has no model\.safetensors.*pickled"):
        GPT2.from_pretrained("tests/tiny")


def test_an_unknown_name(hub):
    with pytest.raises(FileNotFoundError, match=r"^tests/other is neither a folder nor a model.*$"):
        GPT2.from_pretrained("tests/other")


def test_no_network(hub):
    hub.stop()
    with pytest.raises(ConnectionError, match=r"^cannot download tests/tiny: .*be reached.*$"):
        GPT2.from_pretrained("tests/tiny")


def test_a_download_that_breaks_off_can_be_tried_again(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's own attempts
    hub.drops = True
    with pytest.raises(ConnectionError, match=r"model\.safetensors did not arrive whole"):
        GPT2.from_pretrained("owner/tiny")
    hub.drops = False
    assert not GPT2.from_pretrained("owner/tiny").training


def test_a_missing_extra(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"needs huggingface_hub.*'pretrained' extra"):
        GPT2.from_pretrained("tests/tiny")
    assert GPT2.from_pretrained(hub.root / "tiny").config.vocab_size == tiny.VOCABULARY
