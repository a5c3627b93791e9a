import json
import pathlib
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dimtensor as dt
from dimtensor import models, nn
from dimtensor.models import Llama, LlamaConfig
from tests.models import tiny

TOKENIZER = {"tokenizer.json": "{1}", "tokenizer_config.json": "{2}", "chat_template.jinja": "é"}
TOKENIZER["additional_chat_templates/tools.jinja"] = "3"


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def has(folder, files):
    return {name: text.encode() for name, text in files.items()}.items() <= contents(folder).items()


@pytest.fixture
def model(tmp_path):
    return models.from_pretrained(put(tiny.write(tmp_path / "source", "llama"), TOKENIZER))


@pytest.mark.parametrize(
    ("kind", "prefix"), [("gpt2", "transformer."), ("bert", ""), ("llama", "")]
)
def test_the_weights_are_those_that_were_loaded(tmp_path, kind, prefix):
    model = models.from_pretrained(tiny.write(tmp_path, kind))
    model(dt.asarray([[1, 2]]))  # which packs them
    model.save_pretrained(out := tmp_path / "a" / "b")
    wanted = {prefix + k: x for k, x in tiny.weights(kind).items() if not k.endswith(".attn.bias")}
    wanted |= {"pooler.dense.bias": np.zeros(tiny.WIDTH)} if kind == "bert" else {}
    np.testing.assert_equal(load_file(out / "model.safetensors"), wanted)
    assert models.from_pretrained(out).config.hidden_size == tiny.WIDTH


def test_the_tokenizer_goes_along_even_if_its_folder_is_gone(tmp_path, model):
    shutil.rmtree(tmp_path / "source")
    model.save_pretrained(out := tmp_path / "out")
    assert has(out, TOKENIZER)
    own = {"config.json", "generation_config.json", "model.safetensors"}
    assert contents(out).keys() == own | TOKENIZER.keys()


def test_the_files_of_sentence_transformers_go_with_an_encoder_alone(tmp_path):
    steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "../out": "Dense"}
    files = {"modules.json": json.dumps([{"path": p, "type": t} for p, t in steps.items()])}
    files |= {"1_Pooling/config.json": "1", "2_Dense/model.safetensors": "2"}
    put(tmp_path / "out", {"config.json": "not the model's"})
    encoder = models.from_pretrained(put(tiny.write(tmp_path / "source", "bert"), files))
    encoder.save_pretrained(tmp_path / "a")
    assert contents(tmp_path / "a").keys() == {"config.json", "model.safetensors", *files}
    models.TokenClassifier(encoder, ["no", "yes"]).save_pretrained(tmp_path / "b")
    assert contents(tmp_path / "b").keys() == {"config.json", "model.safetensors"}


def test_the_users_files_stay_and_so_does_a_tokenizer_of_theirs(tmp_path, model):
    mine = {"notes.txt": "a", "logs/run.txt": "b", "best.safetensors": "c", "tokenizer.json": "d"}
    out = put(tmp_path / "out", mine)
    for _ in range(2):
        model.save_pretrained(out)
        assert has(out, mine)
        assert not (out / "tokenizer_config.json").exists()
    model.save_pretrained(out, tokenizer=tmp_path / "source")
    assert has(out, mine | TOKENIZER)


def test_a_model_that_was_there_is_replaced_whole(tmp_path, model):
    out = put(tiny.write(tmp_path / "out", "gpt2"), {"vocab.json": "old", "README.md": "mine"})
    (out / "model.safetensors").rename(out / "1.safetensors")
    put(out, {"model.safetensors.index.json": '{"weight_map": {"a": "1.safetensors"}}'})
    model.save_pretrained(out)
    model.save_pretrained(tmp_path / "new")
    assert contents(out).keys() == {"README.md", *contents(tmp_path / "new")}
    other = put(tiny.write(tmp_path / "other", "llama"), {"tokenizer.json": "other"})
    models.from_pretrained(other).save_pretrained(out)
    assert contents(out).keys() & TOKENIZER.keys() == {"tokenizer.json"}
    assert has(out, {"tokenizer.json": "other"})
    with pytest.warns(UserWarning, match="has other tokenizer files"):
        model.save_pretrained(other)


def test_links_into_the_hubs_cache_are_replaced_and_not_written_through(tmp_path, model):
    (out := tmp_path / "out").mkdir()
    for name in ("config.json", "model.safetensors"):
        (out / name).symlink_to(tmp_path / "source" / name)
    before = contents(tmp_path / "source")
    model.norm.weight[...] = 3.0
    model.save_pretrained(out)
    assert contents(tmp_path / "source") == before
    assert models.from_pretrained(out).norm.weight.tolist() == [3.0] * tiny.WIDTH


def test_whichever_step_fails_the_folder_is_as_it_was(tmp_path, model, monkeypatch):
    out = put(tiny.write(tmp_path / "out", "gpt2"), {"vocab.json": "old", "notes.txt": "mine"})
    before, replace, steps = contents(out), pathlib.Path.replace, []

    def failing(path, target):
        steps.append(path)
        if len(steps) == last:
            raise OSError("the disk is full")
        replace(path, target)
        if (out / "config.json").exists():  # what a kill would leave is never a mix
            models.from_pretrained(out)

    monkeypatch.setattr(pathlib.Path, "replace", failing)
    for last in range(1, 12):  # noqa: B007
        steps.clear()
        with pytest.raises(OSError, match="disk is full"):
            model.save_pretrained(out)
        assert contents(out) == before
    last = 1
    steps.clear()
    with pytest.raises(OSError, match="disk is full"):
        model.save_pretrained(tmp_path / "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config.json": '{"learning_rate": 1}'}, "no model's config"),
        ({"adapter_config.json": "{}"}, "holds a PEFT adapter"),
    ],
)
def test_a_folder_that_is_for_something_else(tmp_path, model, files, cause):
    with pytest.raises(FileExistsError, match=cause):
        model.save_pretrained(out := put(tmp_path / "out", files))
    assert contents(out).keys() == files.keys()
    with pytest.raises(NotADirectoryError, match="it is a file"):
        model.save_pretrained(out / next(iter(files)))


def test_a_run_that_can_be_resumed_is_not_written_over(tmp_path, model):
    nn.save(model, tmp_path / "model.safetensors", optimizer=dt.optim.AdamW(model.parameters()))
    with pytest.raises(FileExistsError, match="state of a training run"):
        model.save_pretrained(tmp_path)


def test_what_transformers_could_not_be_is_refused(tmp_path, model):
    model.extra, model.head = nn.Linear(1, 1), nn.Linear(tiny.WIDTH, 5, bias=False)
    with pytest.raises(ValueError, match=r"head.weight is \(5, 24\).*no place for extra.weight"):
        model.save_pretrained(tmp_path / "out")
    for settings in ({"sliding_window": 4}, {"mlp_bias": True, "model_type": "qwen2"}):
        with pytest.raises(ValueError, match=f"cannot be this model: .*{next(iter(settings))}"):
            Llama(LlamaConfig(**tiny.SIZES, **settings)).save_pretrained(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_ties_are_saved_as_they_now_are(tmp_path, model):
    model.head.weight, model.blocks[1] = model.tokens.weight, model.blocks[0]
    for tied in (True, False):
        model.save_pretrained(tmp_path / "out")
        again, ids = models.from_pretrained(tmp_path / "out"), dt.asarray([[1, 2, 3]])
        assert again.config.tie_word_embeddings is tied
        np.testing.assert_allclose(np.asarray(again(ids)), model(ids), atol=1e-5)
        model.head.weight = nn.parameter(-model.tokens.weight)


def test_settings_that_point_at_the_old_files_are_dropped(tmp_path):
    save_file(tiny.weights("gpt2"), tmp_path / "tuned.safetensors")
    settings = {"transformers_weights": "tuned.safetensors", "auto_map": {"AutoModel": "a.B"}}
    model = models.from_pretrained(tiny.write(tmp_path, "gpt2", note=1, **settings), plain=True)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()).keys() & {"note", *settings} == {
        "note"
    }


def test_a_tokenizer_that_was_asked_for_stays_at_the_next_save(tmp_path, model):
    mine = {"tokenizer.json": "mine"}
    model.save_pretrained(out := tmp_path / "out", tokenizer=put(tmp_path / "mine", mine))
    model.save_pretrained(out)
    assert has(out, mine)
