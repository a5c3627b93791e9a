"""from_pretrained against a hub of the tests' own, on a local port."""

import collections
import hashlib
import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading

import huggingface_hub.constants
import huggingface_hub.file_download
import pytest
from safetensors.numpy import save_file

from dimtensor import nn
from dimtensor.models import GPT2, Bert, download
from tests.models import tiny


class Hub(http.server.HTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.downloads, self.drops = root, [], False
        self.commit, self.mirror, self.requests = "0" * 40, False, []
        self.refusals = collections.defaultdict(list)  # statuses, and error codes, by file

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        parts = self.path.split("/")  # /owner/model/resolve/revision/file
        server, file = self.server, "/".join(parts[5:])
        server.requests.append(tuple(parts[4:]))
        path = server.root / parts[2] / file
        status, code = 200, None
        if server.refusals[file]:
            status, code = server.refusals[file].pop()
        elif not path.is_file():
            absent = "Entry" if (server.root / parts[2]).is_dir() else "Repo"
            status, code = 404, None if server.mirror else f"{absent}NotFound"
        content = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", server.commit)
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
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's own attempts
    tiny.write(tmp_path / "tiny", "gpt2")
    (tmp_path / "tiny" / "pytorch_model.bin").write_bytes(b"not needed")
    yield server
    server.stop()


def test_only_what_is_needed_is_downloaded_and_then_works_offline(hub):
    online = GPT2.from_pretrained("tests/tiny").generate([[1]], max_new_tokens=3)
    assert hub.downloads == ["config.json", "model.safetensors"]
    hub.stop()
    assert GPT2.from_pretrained("tests/tiny").generate([[1]], max_new_tokens=3) == online


def test_quantized_weights_win_over_the_floats_that_an_upload_left(hub, tmp_path):
    model = GPT2.from_pretrained(hub.root / "tiny", bits=8)
    model.save_pretrained(tmp_path / "small", quantized=True)
    shutil.copytree(tmp_path / "small", hub.root / "tiny", dirs_exist_ok=True)
    assert GPT2.from_pretrained("tests/tiny").tokens.weight.tolist() == model.tokens.weight.tolist()
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize("mirror", [False, True])
def test_shards_are_downloaded(hub, mirror):
    hub.mirror = mirror
    folder, tensors = hub.root / "tiny", tiny.weights("gpt2")
    (folder / "model.safetensors").unlink()
    shards = {key: f"{key[0]}.safetensors" for key in tensors}
    for shard in set(shards.values()):
        save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    model = GPT2.from_pretrained("tests/tiny")
    assert model.tokens.weight.tolist() == tensors["wte.weight"].tolist()
    hub.stop()
    assert GPT2.from_pretrained("tests/tiny").config == model.config


def test_an_adapter_on_the_hub_is_noticed_before_the_weights_are_fetched(hub):
    (hub.root / "tiny" / "adapter_config.json").write_text("{}")
    with pytest.raises(nn.CheckpointError, match="has a PEFT adapter"):
        GPT2.from_pretrained("tests/tiny")
    assert "model.safetensors" not in hub.downloads


FILES = ("config.json", "generation_config.json", "model.safetensors")


@pytest.fixture
def steered(hub):
    (hub.root / "tiny" / "generation_config.json").write_text('{"suppress_tokens": [3]}')
    return hub


@pytest.mark.parametrize("file", FILES)
def test_a_passing_fault_is_retried(steered, file):
    steered.refusals[file] = [(503, None), (500, None)]
    assert GPT2.from_pretrained("tests/tiny").generation_defaults == {"suppress_tokens": [3]}


@pytest.mark.parametrize(
    "refusal", [(401, None), (403, None), (403, "GatedRepo"), (404, "RepoNotFound"), (503, None)]
)
def test_the_cache_serves_when_the_hub_refuses(steered, refusal):
    GPT2.from_pretrained("tests/tiny")
    steered.refusals.update({file: [refusal] * 99 for file in FILES})
    assert GPT2.from_pretrained("tests/tiny").generation_defaults == {"suppress_tokens": [3]}


@pytest.mark.parametrize("file", FILES[1:])
@pytest.mark.parametrize("status", [401, 403, 503])
def test_a_file_that_cannot_be_had_is_not_taken_to_be_absent(steered, file, status):
    steered.refusals[file] = [(status, None)] * 99
    with pytest.raises(ConnectionError, match=f"{file} is not cached.*{status}"):
        GPT2.from_pretrained("tests/tiny")


def test_a_gated_model_and_an_unknown_revision(hub):
    hub.refusals["config.json"] = [(404, "RevisionNotFound"), (403, "GatedRepo")]
    with pytest.raises(ConnectionError, match="it is gated"):
        GPT2.from_pretrained("tests/tiny")
    with pytest.raises(FileNotFoundError, match="at revision v2"):
        GPT2.from_pretrained("tests/tiny", revision="v2")


def test_all_files_come_from_one_commit_and_a_new_one_is_noticed(hub):
    GPT2.from_pretrained("tests/tiny")
    assert {revision for revision, file in hub.requests if file != "config.json"} == {hub.commit}
    hub.requests.clear()
    GPT2.from_pretrained("tests/tiny")
    assert hub.requests == [("main", "config.json")]
    tensors = {key: -value for key, value in tiny.weights("gpt2").items()}
    tiny.write(hub.root / "tiny", "gpt2", tensors)
    hub.commit = "1" * 40
    model = GPT2.from_pretrained("tests/tiny")
    assert model.tokens.weight.tolist() == tensors["wte.weight"].tolist()


def test_an_index_that_the_config_names_in_a_subfolder(hub):
    folder, tensors = hub.root / "tiny" / "tuned", tiny.weights("gpt2")
    tiny.write(folder.parent, "gpt2", transformers_weights="tuned/a.safetensors.index.json")
    tensors["wte.weight"] *= 2
    folder.mkdir()
    save_file(tensors, folder / "b.safetensors")
    index = {"weight_map": dict.fromkeys(tensors, "b.safetensors")}
    (folder / "a.safetensors.index.json").write_text(json.dumps(index))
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


@pytest.mark.parametrize("mirror", [False, True])
def test_an_unknown_name(hub, mirror):
    hub.mirror = mirror
    with pytest.raises(FileNotFoundError, match=r"^tests/other is neither a folder nor a model.*$"):
        GPT2.from_pretrained("tests/other")


def test_no_network(hub):
    hub.stop()
    with pytest.raises(ConnectionError, match=r"^cannot download tests/tiny: .*be reached.*$"):
        GPT2.from_pretrained("tests/tiny")


def test_a_download_that_breaks_off_can_be_tried_again(hub):
    hub.drops = True
    with pytest.raises(ConnectionError, match=r"model\.safetensors did not arrive whole"):
        GPT2.from_pretrained("owner/tiny")
    hub.drops = False
    assert not GPT2.from_pretrained("owner/tiny").training


def test_in_a_process_that_has_not_used_the_client(hub):
    settings = {
        "HF_ENDPOINT": huggingface_hub.constants.ENDPOINT,
        "HF_HOME": str(hub.root / "home"),
    }
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    code = "import dimtensor.models as m; m.GPT2.from_pretrained('tests/tiny')"
    subprocess.run([sys.executable, "-c", code], env=others | settings, check=True)
    assert hub.downloads == ["config.json", "model.safetensors"]


def test_a_missing_extra(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"needs huggingface_hub.*'pretrained' extra"):
        GPT2.from_pretrained("tests/tiny")
    assert GPT2.from_pretrained(hub.root / "tiny").config.vocab_size == tiny.VOCABULARY


def test_the_tokenizer_is_fetched_for_saving_which_works_without_the_hub_too(hub, tmp_path):
    (hub.root / "tiny" / "tokenizer.json").write_text("{}")
    model = pickle.loads(pickle.dumps(GPT2.from_pretrained("tests/tiny")))
    hub.refusals["tokenizer.json"] = [(503, None)] * 99
    with pytest.warns(UserWarning, match=r"only those in the cache are saved \(none\)"):
        model.save_pretrained(tmp_path / "out")
    assert GPT2.from_pretrained(tmp_path / "out").config == model.config
    hub.refusals.clear()
    model.save_pretrained(tmp_path / "out")
    assert (tmp_path / "out" / "tokenizer.json").read_text() == "{}"


def test_a_tokenizer_without_a_model_is_found_in_the_cache_too(hub, tmp_path):
    (hub.root / "words").mkdir()
    (hub.root / "words" / "vocab.txt").write_text("a")
    model = GPT2.from_pretrained(hub.root / "tiny")
    for out in (tmp_path / "first", tmp_path / "second"):
        model.save_pretrained(out, tokenizer="tests/words")
        assert (out / "vocab.txt").read_text() == "a"


def test_download_gives_a_folder_for_a_model_of_ones_own(hub):
    (hub.root / "tiny" / "vocab.txt").write_text("a")
    folder = download("tests/tiny", "vocab.txt")
    assert {path.name for path in folder.iterdir()} == {*FILES[::2], "vocab.txt"}
    with pytest.raises(FileNotFoundError, match=r"has no merges\.txt"):
        download(folder, "merges.txt")
