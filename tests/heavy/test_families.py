"""Every family against transformers: its checkpoints here, and ours there."""

import json

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import dimtensor as dt
from dimtensor import models, nn
from dimtensor.models import Bert, Llama, SequenceClassifier, TokenClassifier
from dimtensor.models.loading.formats import FORMATS
from tests.models import tiny

AUTO = {
    Bert: AutoModel,
    SequenceClassifier: transformers.AutoModelForSequenceClassification,
    TokenClassifier: transformers.AutoModelForTokenClassification,
    Llama: AutoModelForCausalLM,
    models.GPT2: AutoModelForCausalLM,
}
ENCODERS = ["bert", "roberta", "xlm-roberta", "distilbert"]
LABELS = ("low", "middle", "high")
SLIDING = {"use_sliding_window": True, "sliding_window": 5}
MIXED = ["sliding_attention", "full_attention"]
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0}

IDS = np.random.default_rng(0).integers(tiny.VOCABULARY, size=(2, 19))
IDS[:, 3:5] = 0, 1  # the pad tokens, within a text
MASK = np.arange(19) < [[19], [11]]


def random_model(auto, kind, **settings):
    sizes = dict(tiny.CONFIGS["gpt2"] if kind == "gpt2" else tiny.SIZES)
    if kind == "distilbert":
        sizes["hidden_dim"] = sizes.pop("intermediate_size")
    elif FORMATS[kind].model == "Llama":
        sizes["num_key_value_heads"] = tiny.KV_HEADS
    return randomized(auto.from_config(transformers.AutoConfig.for_model(kind, **sizes | settings)))


def randomized(theirs):
    torch.manual_seed(0)
    for name, parameter in theirs.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm.weight" in name.lower()), std=0.3)
    return theirs.eval()


def assert_same(ours, theirs, ids=IDS, mask=MASK, types=None, tolerance=1e-4):
    given = {} if types is None else {"token_type_ids": types}
    inputs = {name: torch.tensor(x) for name, x in (given | {"attention_mask": mask}).items()}
    with torch.no_grad():
        wanted = theirs(torch.tensor(ids), **inputs)[0].numpy()
    rows = mask if wanted.ndim == 3 else ...
    for _ in range(2):  # a later call takes a fast path
        inputs = {name: dt.asarray(x) for name, x in (given | {"key_mask": mask}).items()}
        found = ours(dt.asarray(ids), **inputs)
        assert found.shape == wanted.shape
        np.testing.assert_allclose(np.asarray(found)[rows], wanted[rows], atol=tolerance)
    if mask[0].all():
        alone = ours(dt.asarray(ids[:1]), **{k: dt.asarray(x[:1]) for k, x in given.items()})
        np.testing.assert_allclose(np.asarray(alone), wanted[:1], atol=tolerance)


def in_transformers(ours, folder):
    ours.save_pretrained(folder)
    theirs, report = AUTO[type(ours)].from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return theirs


def assert_same_gradients(ours, theirs):
    """Every tensor of theirs that has one, so that a fine-tune takes the same steps."""
    wanted = theirs(torch.tensor(IDS))[0]
    weights = np.random.default_rng(1).normal(size=wanted.shape).astype(np.float32)
    wanted.backward(torch.tensor(weights))
    with dt.Tape() as tape:
        loss = (ours(dt.asarray(IDS)) * dt.asarray(weights)).sum()
    found = tape.gradients(loss)
    grads = {name: x.grad for name, x in theirs.named_parameters() if x.grad is not None}
    nn.load(twin := ours._rebuilt(), grads, rename=ours.key_map())
    for x, grad in zip(ours.parameters(), twin.parameters(), strict=True):
        np.testing.assert_allclose(np.asarray(found[x]), np.asarray(grad), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"tie_word_embeddings": False, "activation_function": "gelu"}),
        ("llama", {"head_dim": 10, "attention_bias": True, "mlp_bias": True}),
        ("llama", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 24}}),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 3.0}, "is_causal": False}),
        ("mistral", {"sliding_window": 5, "attention_bias": True}),
        ("mistral", {"sliding_window": None, "head_dim": 10, "hidden_size": 22}),
        ("mistral", {"sliding_window": 5, "layer_types": MIXED}),
        ("qwen2", {"tie_word_embeddings": True, "sliding_window": 5, "max_window_layers": 0}),
        ("qwen2", SLIDING | {"max_window_layers": 1, "mlp_bias": True}),
        ("qwen3", {"head_dim": 10, "rms_norm_eps": 0.1, "tie_word_embeddings": True}),
        ("qwen3", SLIDING | {"head_dim": 4, "layer_types": MIXED, "attention_bias": True}),
        ("qwen3", {"head_dim": 6, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    ],
    ids=str,
)
def test_decoders_both_ways(tmp_path, kind, settings):
    random_model(AutoModelForCausalLM, kind, **settings).save_pretrained(tmp_path / "theirs")
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path / "theirs")
    ours = models.from_pretrained(tmp_path / "theirs")
    assert_same(ours, theirs)
    assert_same_gradients(ours, theirs)
    prompts = [IDS[0, :9].tolist(), [7, 8]]
    alone = [theirs.generate(torch.tensor([p]), max_new_tokens=12)[0].tolist() for p in prompts]
    assert ours.generate(prompts, max_new_tokens=12) == alone
    assert_same(ours, in_transformers(ours, tmp_path / "ours"))
    assert_same(models.from_pretrained(tmp_path / "ours"), theirs)


@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_windows_as_older_files_give_them(tmp_path, kind):
    theirs = random_model(AutoModelForCausalLM, kind, head_dim=6, max_window_layers=1, **SLIDING)
    theirs.save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    del settings["layer_types"]
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert_same(models.from_pretrained(tmp_path), theirs)


@pytest.mark.parametrize("cls", [Bert, SequenceClassifier, TokenClassifier])
@pytest.mark.parametrize("kind", ENCODERS)
def test_encoders_both_ways(tmp_path, kind, cls):
    settings = {"id2label": dict(enumerate(LABELS)), "layer_norm_eps": 0.1}
    theirs = random_model(AUTO[cls], kind, **settings)
    theirs.save_pretrained(tmp_path / "theirs")
    ours = models.from_pretrained(tmp_path / "theirs")
    assert type(ours) is cls
    assert_same(ours, theirs, types=IDS % 2)
    assert_same_gradients(ours, theirs)
    back = in_transformers(ours, tmp_path / "ours")
    assert type(back) is type(theirs)
    torch.testing.assert_close(back.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    assert_same(ours, back)
    if cls is not Bert:
        assert ours.labels == tuple(back.config.id2label.values()) == LABELS


@pytest.mark.parametrize("cls", [Bert, SequenceClassifier, TokenClassifier])
@pytest.mark.parametrize("kind", ENCODERS)
def test_a_step_of_fine_tuning_from_a_masked_language_model(tmp_path, kind, cls):
    random_model(transformers.AutoModelForMaskedLM, kind).save_pretrained(tmp_path)
    assert type(models.from_pretrained(tmp_path)) is Bert
    ours = cls.from_pretrained(tmp_path, **({} if cls is Bert else {"labels": LABELS})).train()
    with dt.Tape() as tape:
        loss = ((ours(dt.asarray(IDS)) - 1) ** 2).mean()
    dt.optim.AdamW(ours.parameters(), lr=0.1).step(tape.gradients(loss))
    assert_same(ours.eval(), in_transformers(ours, tmp_path))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_model_that_was_built_from_a_config(tmp_path, kind):
    dt.random.seed(0)
    name = FORMATS[kind].model
    own = {
        "GPT2": {"layer_norm_eps": 0.1},
        "Bert": {"model_type": kind, "pad_token_id": 1, "gelu_approximation": "tanh"},
        "Llama": {"model_type": kind, "sliding_window": None if kind == "llama" else 4},
    }[name]
    config = getattr(models, f"{name}Config")(**tiny.SIZES, **own, initializer_range=0.3)
    ours = getattr(models, name)(config).eval()
    assert_same(ours, in_transformers(ours, tmp_path))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_other_dtypes_give_the_same_outputs_there(tmp_path, dtype):
    theirs = random_model(AutoModelForCausalLM, "qwen2")
    theirs.to(getattr(torch, dtype)).save_pretrained(tmp_path)
    ours = models.from_pretrained(tmp_path)
    assert_same(ours, in_transformers(ours, tmp_path / "ours"))
    assert models.from_pretrained(tmp_path / "ours").head.weight.dtype.name == dtype


@pytest.mark.parametrize("cls", [SequenceClassifier, TokenClassifier])
@pytest.mark.parametrize("kind", ENCODERS)
def test_dropout_is_where_transformers_has_it(tmp_path, kind, cls, monkeypatch):
    """With a stand-in that scales by the rate, the outputs tell of each place and each rate."""
    rates = {"hidden_dropout_prob": 0.2, "classifier_dropout": 0.4}
    rates |= {"dropout": 0.3, "seq_classif_dropout": 0.5}
    none = {"attention_dropout": 0.0, "attention_probs_dropout_prob": 0.0}
    theirs = random_model(AUTO[cls], kind, **rates | none)
    theirs.save_pretrained(tmp_path)
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x * (1 - self.p))
    monkeypatch.setattr(nn.Dropout, "__call__", lambda self, x: x * (1 - self.p))
    assert_same(models.from_pretrained(tmp_path), theirs)


@pytest.mark.parametrize("kind", FORMATS)
def test_settings_that_a_file_leaves_out(kind):
    ours = FORMATS[kind].read_config({"model_type": kind})
    theirs = transformers.AutoConfig.for_model(kind)
    for key, value in FORMATS[kind].write_config(ours).items():
        if key not in ("eos_token_id", "rope_theta", "rope_scaling"):
            assert getattr(theirs, key, value) == value, key


def test_the_defaults_of_generation_go_along(tmp_path):
    settings = {"eos_token_id": [3, 12], "repetition_penalty": 1.5, "do_sample": True, "top_k": 0}
    (tiny.write(tmp_path, "llama") / "generation_config.json").write_text(json.dumps(settings))
    ours = models.from_pretrained(tmp_path)
    ours.generation_defaults.update(top_p=0.5, seed=1, sequence_bias=[[[4, 5], 2.0]])
    found = in_transformers(ours, tmp_path / "ours").generation_config.to_dict()
    assert (settings | {"top_p": 0.5, "sequence_bias": [[[4, 5], 2.0]]}).items() <= found.items()


TEXTS = ["Angela Merkel loved the <pad> film in Zürich, and said so.", "Dull.", "東京"]


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (SequenceClassifier, "cross-encoder/ms-marco-MiniLM-L6-v2"),
        (SequenceClassifier, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        (Bert, "distilbert/distilroberta-base"),
    ],
)
def test_real_checkpoints_both_ways(tmp_path, cls, name):
    try:
        ours = models.from_pretrained(name)
    except (FileNotFoundError, ConnectionError) as error:
        if cls is Bert:
            pytest.skip(f"the hub does not serve {name}: {error}")
        raise
    back = in_transformers(ours, tmp_path)
    pairs = TEXTS, TEXTS[::-1]
    batch = AutoTokenizer.from_pretrained(name)(*pairs, padding=True)
    assert AutoTokenizer.from_pretrained(tmp_path)(*pairs, padding=True) == batch
    arrays = {key: np.array(rows) for key, rows in batch.items()}
    inputs = arrays["input_ids"], arrays["attention_mask"] != 0, arrays.get("token_type_ids")
    theirs = AUTO[cls].from_pretrained(name)
    assert_same(ours, theirs, *inputs, tolerance=1e-3)
    assert_same(ours, back, *inputs, tolerance=1e-3)
    assert back.config.id2label == theirs.config.id2label
