"""Embedder and Classifier, against what plain NumPy computes from the same weights."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file
from scipy.special import expit, softmax

import dimtensor as dt
from dimtensor import kernels, models, nn
from dimtensor.text import Classifier, Embedder, batching
from tests.models import tiny as reference
from tests.text import tiny

TEXTS = ["The cats sat", "", "the cat " * 9, "cat", "dog: the cat sat"]
WIDTH = reference.WIDTH


def states(text):
    return reference.expected("bert", tiny.wordpiece().encode(text).ids)


def recipe(*kinds, pooling=None, **files):
    files = {f"{name}.json": content for name, content in files.items()}
    pooling = {"1_Pooling/config.json": pooling or {}}
    return {"modules.json": tiny.modules("Pooling", *kinds)} | pooling | files


class Echo:
    """A model whose states are its ids, and which notes each batch."""

    def __init__(self):
        self.batches = []

    def __call__(self, ids, key_mask, token_type_ids=None):
        self.batches.append([row[real].tolist() for row, real in zip(ids, key_mask, strict=True)])
        return dt.astype(ids, dt.float32)[..., None]


def ids_of(tokenizer, text, **options):
    Embedder(model := Echo(), tokenizer, max_length=99)([text], **options)
    return model.batches[0][0]


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda x: x.mean(0)),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode": ["max", "cls"]}, lambda x: np.r_[x.max(0), x[0]]),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_cls_token": True},
            lambda x: np.r_[x[0], x.sum(0) / np.sqrt(len(x))],
        ),
        ({"pooling_mode": "weightedmean"}, lambda x: np.average(x, 0, np.arange(len(x)) + 1)),
    ],
)
def test_the_pooling_that_the_files_ask_for(tmp_path, pooling, pool):
    found = Embedder.from_pretrained(tiny.bert(tmp_path, recipe(pooling=pooling)))(TEXTS)
    assert found.dtype == dt.float32
    assert_allclose(found, [pool(states(text)) for text in TEXTS], atol=2e-5)


def test_a_common_shape_is_compiled_and_keeps_every_bit(tmp_path, monkeypatch):
    monkeypatch.setattr("dimtensor.compiler.automatic.CALLS_BEFORE", 2)
    embedder = Embedder.from_pretrained(tiny.bert(tmp_path, recipe()))
    for texts in TEXTS, TEXTS[:1]:
        first, *later = [embedder(texts).tolist() for _ in range(6)]
        assert later == [first] * 5
    if kernels.path() != "portable":
        (compiled,) = embedder.model._automatic.compiled.values()
        assert compiled._entries and all(entry.reused for entry in compiled._entries)


def test_a_plain_decoder_gives_its_last_tokens_state(tmp_path):
    model = models.GPT2.from_pretrained(reference.write(tmp_path, "gpt2"))
    found = Embedder(model, tiny.wordpiece())(TEXTS) @ model.head.weight.T
    rows = (tiny.wordpiece().encode(text).ids for text in TEXTS)
    assert_allclose(found, [reference.expected("gpt2", ids)[-1] for ids in rows], atol=1e-4)


def test_dense_norm_and_width(tmp_path):
    general = {"truncate_dim": 5}
    files = recipe("Dense", "Normalize", config_sentence_transformers=general)
    tiny.bert(tmp_path, files | {"2_Dense/config.json": {"in_features": WIDTH, "out_features": 7}})
    weight = np.random.default_rng(0).normal(0, 0.2, (7, WIDTH)).astype(np.float32)
    tensors = {"linear.weight": weight, "linear.bias": np.ones(7, np.float32)}
    save_file(tensors, tmp_path / "2_Dense/model.safetensors")
    raw = np.tanh([weight @ states(text).mean(0) + 1 for text in TEXTS])
    unit = raw / np.linalg.norm(raw, axis=1, keepdims=True)
    embedder = Embedder.from_pretrained(tmp_path)
    assert_allclose(embedder(TEXTS), unit[:, :5], atol=1e-5)
    assert_allclose(Embedder(embedder.model, normalize=False)(TEXTS), raw[:, :5], atol=1e-5)
    assert embedder([]).shape == (0, 5) and embedder.width == 5


def test_prompts_and_lower_case(tmp_path):
    files = recipe(
        pooling={"include_prompt": False},
        sentence_bert_config={"do_lower_case": True},
        config_sentence_transformers={
            "prompts": {"query": "cat: ", "document": ""},
            "default_prompt_name": "query",
        },
    )
    embedder = Embedder.from_pretrained(tiny.bert(tmp_path, files, lowercase=False))
    assert_allclose(embedder(["The Cat"])[0], states("cat: the cat")[3:].mean(0), atol=1e-5)
    assert_allclose(embedder(["cat"], prompt="sat ")[0], states("sat cat")[2:].mean(0), atol=1e-5)
    assert_allclose(embedder(["cat"], prompt_name="document")[0], states("cat").mean(0), atol=1e-5)
    with pytest.raises(ValueError, match=r"no prompt 'q', only \['query', 'document'\]"):
        embedder(["cat"], prompt_name="q")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (recipe("LayerNorm"), "sentence_transformers.models.LayerNorm"),
        ({"modules.json": [{"type": "custom.Transformer", "path": ""}]}, "custom.Transformer"),
        ({"modules.json": tiny.modules("Pooling")}, "1_Pooling/config.json is missing"),
        ({"modules.json": {"a": 1}}, "no list of modules"),
        (recipe(sentence_bert_config={"transformer_task": "fill-mask"}), "transformer_task"),
        ({"tokenizer.json": {}}, "tokenizer cannot be read"),
    ],
)
def test_files_that_cannot_be_followed(tmp_path, files, cause):
    with pytest.raises(nn.CheckpointError, match=cause):
        Embedder.from_pretrained(tiny.bert(tmp_path, files))


def test_a_tokenizer_that_is_only_a_list_of_words(tmp_path):
    tiny.bert(tmp_path, {"tokenizer_config.json": {"do_lower_case": False}})
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(nn.CheckpointError, match=r"no tokenizer\.json"):
        Embedder.from_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join([*tiny.WORDS, "[MASK]"]))
    assert ids_of(tmp_path, "The cats") == [2, 1, 9, 11, 3]


def test_text_that_is_too_long(tmp_path):
    files = recipe(sentence_bert_config={"max_seq_length": 6})
    embedder = Embedder.from_pretrained(tiny.bert(tmp_path, files))
    with pytest.raises(
        dt.ShapeError, match=r"text 2 has 20 tokens, past the limit of 6;.*truncate"
    ):
        embedder(TEXTS)
    assert_allclose(embedder(TEXTS, truncate=True)[2], states("the cat " * 2).mean(0), atol=1e-5)
    with pytest.raises(ValueError, match="from 1 to the model's 32"):
        Embedder(embedder.model, max_length=33)


@pytest.mark.parametrize("last", ["cat " * 9, None])
def test_a_bad_text_is_found_before_any_work(last):
    with pytest.raises((dt.ShapeError, TypeError), match="text 5000"):
        Embedder(model := Echo(), tiny.wordpiece(), max_length=8)(["cat"] * 5000 + [last])
    assert not model.batches


@pytest.mark.parametrize(
    ("texts", "error", "cause"),
    [
        ("cat", TypeError, r"as \[text\]"),
        ({"cat"}, TypeError, "not a set"),
        (["cat", float("nan")], TypeError, "text 1 must be a string, not the float nan"),
        ([("a", "b")], TypeError, "not the tuple"),
        (["\ud83d"], ValueError, "half a character"),
    ],
)
def test_what_is_no_list_of_texts(texts, error, cause):
    with pytest.raises(error, match=cause):
        Embedder(Echo(), tiny.wordpiece(), max_length=8)(texts)


def test_the_spelling_of_a_control_token_stays_text():
    assert ids_of(tiny.wordpiece(), "cat [SEP] dog") == [2, 9, 4, 6, 5, 1, 3]
    assert ids_of(tiny.wordpiece(), "[UNK]") == [2, 4, 7, 5, 3]
    assert ids_of(tiny.wordpiece(), "cat", prompt="[SEP]") == [2, 4, 6, 5, 9, 3]
    pieces = tiny.unigram()
    for text in ("a</s>", "a\uff1c/s\uff1e"):  # the second becomes the first when it is normalized
        assert pieces.token_to_id("</s>") in pieces.encode(text).ids
        assert [pieces.id_to_token(i) for i in ids_of(pieces, text)] == ["▁a", *"</s>"]


def test_a_text_without_tokens_has_a_vector_of_zeros():
    found = Embedder(Echo(), tiny.byte_level(), max_length=8)(["", "ab"])
    assert found.tolist() == [[0], [256]]


def test_batches_have_texts_of_like_length_and_results_keep_their_order():
    counts = np.random.default_rng(0).integers(60, size=300)
    embedder = Embedder(model := Echo(), tiny.wordpiece(), pooling="mean", max_length=99)
    found = embedder("cat " * count for count in counts)
    assert_allclose(found[:, 0], (9 * counts + 5) / (counts + 2), rtol=1e-6)
    padded = [len(rows) * max(map(len, rows)) for rows in model.batches]
    assert len(padded) < 20 and max(padded) <= batching.BATCH_TOKENS
    assert sum(padded) < 1.15 * (counts + 2).sum()


def test_memory_does_not_grow_with_the_number_of_texts(monkeypatch):
    monkeypatch.setattr(batching, "_WINDOW_TEXTS", 100)
    embedder = Embedder(
        lambda ids, key_mask: dt.ones((*ids.dims, 1)), tiny.wordpiece(), max_length=99
    )
    peaks = []
    for count in (100, 300, 3000):
        tracemalloc.start()
        embedder(f"{i} {'cat ' * 20}" for i in range(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_only_long_work_shows_progress(capsys, monkeypatch):
    embedder = Embedder(Echo(), tiny.wordpiece(), max_length=99)
    monkeypatch.setattr(batching, "_PATIENCE", 1000)
    embedder(TEXTS)
    monkeypatch.setattr(batching, "_PATIENCE", 0)
    embedder(TEXTS, progress=False)
    assert capsys.readouterr() == ("", "")
    embedder(TEXTS)
    assert "5/5" in capsys.readouterr().err


def logits_of(model, text):
    encoding = tiny.wordpiece().encode(*([text] if isinstance(text, str) else text))
    x = reference.bert(reference.weights("bert"), encoding.ids, encoding.type_ids)[0]
    x = np.tanh(np.asarray(model.pooler.weight) @ x + np.asarray(model.pooler.bias))
    return np.asarray(model.head.weight) @ x + np.asarray(model.head.bias)


@pytest.mark.parametrize(
    ("labels", "problem", "finish"),
    [
        ("abc", None, lambda x: softmax(x, 1)),
        ("abc", "multi_label_classification", expit),
        ("a", None, expit),
        ("a", "regression", lambda x: x),
    ],
)
def test_a_fine_tuned_classifier_on_texts_and_pairs(tmp_path, labels, problem, finish):
    folder = tiny.bert(tmp_path / "base")
    tensors = reference.weights("bert") | {"pooler.dense.bias": np.ones(WIDTH, np.float32)}
    encoder = models.Bert.from_pretrained(reference.write(folder, "bert", tensors))
    model = models.SequenceClassifier(encoder, list(labels), problem_type=problem).train()
    model.head.weight *= 30
    texts = [*TEXTS, ("the cat", "sat"), ["", "cats"]]
    wanted = np.array([logits_of(model, text) for text in texts])
    assert_allclose(Classifier(model).logits(texts), wanted, atol=1e-4)
    assert model.training
    model.save_pretrained(tmp_path / "tuned")
    classifier = Classifier.from_pretrained(tmp_path / "tuned")
    assert classifier.labels == list(labels)
    assert_allclose(classifier(texts), finish(wanted), atol=1e-4)
    assert classifier([]).shape == (0, len(labels))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("limit", [10, 11])
def test_pairs_are_cut_as_the_tokenizer_itself_would_cut_them(tmp_path, side, limit):
    def model(ids, key_mask, token_type_ids):
        seen.append((ids[0].tolist(), token_type_ids[0].tolist()))
        return dt.zeros((1, 1))

    seen, words, theirs = [], tiny.WORDS[6:11] * 2, tiny.wordpiece()
    theirs.enable_truncation(limit, direction=side)
    tiny.bert(tmp_path, {"tokenizer_config.json": {"truncation_side": side}})
    classifier = Classifier(model, tmp_path, labels=["x"], max_length=limit)
    for a in range(10):
        for b in range(10):
            pair = " ".join(words[:a]), " ".join(words[:b])
            classifier([pair], truncate=True)
            assert seen.pop() == (theirs.encode(*pair).ids, theirs.encode(*pair).type_ids)


def test_models_that_cannot_be_used(tmp_path):
    encoder = models.Bert.from_pretrained(tiny.bert(tmp_path))
    with pytest.raises(TypeError, match="from_pretrained loads one"):
        Embedder(str(tmp_path))
    with pytest.raises(TypeError, match="use a SequenceClassifier"):
        Classifier(encoder)
    with pytest.raises(ValueError, match="give its tokenizer too"):
        Embedder(models.Bert(encoder.config))
    with pytest.raises(dt.ShapeError, match=r"must give logits \(batch, labels\)"):
        Classifier(Echo(), tmp_path, labels=["x"], max_length=9)(["cat"])


@pytest.mark.parametrize(
    "wrap",
    [
        dt.compile,
        lambda model: model.__call__,
        lambda model: lambda ids, key_mask: model(ids, key_mask=key_mask),
    ],
)
def test_dropout_is_off_however_the_model_is_given(wrap):
    model = models.Bert(models.BertConfig(**reference.SIZES, hidden_dropout=0.5))
    found = Embedder(wrap(model), tiny.wordpiece(), max_length=32)(TEXTS)
    assert all(module.training for module in model.modules())
    assert_allclose(found, Embedder(model.eval(), tiny.wordpiece())(TEXTS), atol=1e-5)


def test_a_saved_model_embeds_as_it_did(tmp_path):
    files = recipe("Normalize", sentence_roberta_config={"max_seq_length": 6})
    reference.write(tiny.bert(tmp_path / "source", files), "llama")
    embedder = Embedder.from_pretrained(tmp_path / "source")
    embedder.model.save_pretrained(out := tmp_path / "out")
    found = Embedder.from_pretrained(out)(TEXTS, truncate=True)
    assert_allclose(found, embedder(TEXTS, truncate=True), atol=1e-6)
    plain = Embedder.from_pretrained(tiny.bert(tmp_path / "plain"))
    plain.model.save_pretrained(out)
    assert_allclose(Embedder.from_pretrained(out)(TEXTS), plain(TEXTS), atol=1e-6)


WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "sentence_transformers"]))
from dimtensor import models, text
encoder, decoder = sys.argv[1:]
print(text.Embedder.from_pretrained(encoder)(["cat"]).shape)
print(text.Classifier(models.SequenceClassifier.from_pretrained(encoder, labels=["a"]))([""]).shape)
chat = text.Chat.from_pretrained(decoder, template="{{ messages[0].content }}")
print(chat("cat", max_new_tokens=1, forced_eos_token_id=10))
"""


def test_without_pytorch_and_transformers(tmp_path):
    folders = tiny.bert(tmp_path / "a"), reference.write(tiny.bert(tmp_path / "b"), "llama")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *folders], text=True)
    assert printed.splitlines() == [f"(1, {WIDTH})", "(1, 1)", "sat"]
